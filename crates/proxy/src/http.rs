//! HTTP routes, which choose a target for each request and keep connections for reuse.
//!
//! hyper speaks both versions. `connection` serves one caller, and `exchange` takes each of its
//! requests to a `replica`, over one of that replica's `links`. `head` and `identity` say what
//! changes on the way.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use self::replica::Replica;
use crate::balance::Pool;
use crate::config::Role;
use crate::shared::Shared;

pub(crate) use self::connection::serve;

mod body;
mod caller;
mod connection;
mod conversation;
mod exchange;
mod failure;
mod head;
mod http2;
mod identity;
mod link;
mod links;
mod replica;
mod steward;
mod transport;

/// The targets of one HTTP route.
pub(crate) struct Router {
    pub(crate) pool: Pool<Replica>,
    shared: Arc<Shared>,
}

impl Router {
    pub(crate) fn new(role: &Role, shared: &Arc<Shared>) -> Self {
        // Each class starts at 0.
        shared.metrics.requests();
        Self {
            pool: Pool::new(Replica::all(role, shared), shared.limits.connect_timeout),
            shared: shared.clone(),
        }
    }

    /// The route that began as `first`, unless a reload has made it one of another kind.
    fn latest(latest: &watch::Receiver<impl Revision>, first: &Shared) -> Option<Arc<Self>> {
        let latest = latest.borrow();
        latest
            .router()
            .filter(|router| router.shared.kind == first.kind)
            .cloned()
    }
}

/// A route under one version of its settings.
pub(crate) trait Revision {
    /// Its router, if it is an HTTP route.
    fn router(&self) -> Option<&Arc<Router>>;
}

const MAX_HEAD_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 256;
/// The requests that one HTTP/2 connection carries at once.
const MAX_STREAMS: u32 = 256;
/// What one HTTP/2 stream may have waiting here.
const STREAM_WINDOW: u32 = 512 << 10;
/// Room for every stream, so that those with stalled readers hold up no other.
const CONNECTION_WINDOW: u32 = MAX_STREAMS * STREAM_WINDOW;
/// Fewer, larger frames halve the cost of a large body.
const MAX_FRAME_BYTES: u32 = 128 << 10;
/// How long a connection that has to end stays open for a request that may be on its way.
const GRACE: Duration = Duration::from_secs(1);
