//! The service: its handle, and the life of one connection.

use std::convert::Infallible;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use weftls::{ConnectionInfo, Endpoint};
use weftls_http::{Limits, Throttle};
use weftls_looma::OwnerId;

use self::hub::Hub;
pub use self::listening::Listening;
use crate::Store;
use crate::wire::IDLE_TIMEOUT;

mod feed;
mod hub;
mod listening;
mod name_list;
mod refusal;
mod routes;

/// A KeyDist service. Clones share it.
///
/// [`listen`](Self::listen) gives it a port. A program that has an accept loop of its own passes
/// connections to [`serve`](Self::serve) instead.
#[derive(Clone)]
pub struct Server {
    shared: Arc<Shared>,
    _upkeep: Arc<JoinSet<Infallible>>,
}

impl Server {
    /// A service that checks records against `endpoint`'s roots and policy, and keeps them in `store`.
    ///
    /// It does not wait for the store, and answers 503 for as long as that is out of reach.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn new(endpoint: Endpoint, store: Store) -> Self {
        let shared = Arc::new(Shared {
            endpoint,
            hub: Arc::new(Hub::new(store.is_embedded())),
            store,
            publishers: Throttle::new(PUBLISHING_BURST, Duration::from_secs(1) / PUBLISHING_RATE),
            published: AtomicU64::new(0),
            refused: AtomicU64::new(0),
        });
        let mut upkeep = JoinSet::new();
        let for_store = shared.clone();
        upkeep.spawn(async move { for_store.store.maintain(&for_store.hub).await });
        Self {
            shared,
            _upkeep: Arc::new(upkeep),
        }
    }

    /// Answers the requests on one connection, whose handshake `info` describes.
    pub async fn serve(&self, stream: impl AsyncRead + AsyncWrite + Unpin, info: &ConnectionInfo) {
        let feed_ended = Arc::new(Notify::new());
        let caller = Arc::new(Caller {
            shared: self.shared.clone(),
            owner: info.peer().map(|peer| OwnerId::from_spki(peer.spki())),
            feed: Mutex::default(),
            feed_ended: feed_ended.clone(),
        });
        let respond = move |request| caller.clone().respond(request);
        weftls_http::serve(stream, LIMITS, feed_ended.notified(), respond).await;
    }

    /// Ends every subscription and refuses new ones, so that clients move on and connections drain.
    pub fn drain(&self) {
        self.shared.hub.drain();
    }

    /// Counters and sizes.
    pub fn stats(&self) -> ServerStats {
        let Shared {
            hub,
            store,
            published,
            refused,
            ..
        } = &*self.shared;
        ServerStats {
            published: published.load(Ordering::Relaxed),
            refused: refused.load(Ordering::Relaxed),
            stored_bytes: store.embedded_bytes(),
            ..hub.stats()
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Server").field(&self.stats()).finish()
    }
}

/// A service's counters, which only grow, and its present sizes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ServerStats {
    /// Why the store is out of reach, if it is.
    pub store_error: Option<String>,
    /// What the embedded store takes up. Zero with another store.
    pub stored_bytes: usize,
    /// Subscriptions that are open.
    pub subscriptions: usize,
    /// Records that were taken from their owners, repeats included.
    pub published: u64,
    /// Requests that were answered with an error.
    pub refused: u64,
    /// New records that were queued for a subscriber.
    pub pushed: u64,
    /// New records that a subscriber missed, because its queue was full.
    pub dropped: u64,
}

struct Shared {
    endpoint: Endpoint,
    store: Store,
    hub: Arc<Hub>,
    /// Keeps one owner from taking the server's time, or its subscribers' budgets.
    publishers: Throttle<OwnerId>,
    published: AtomicU64,
    refused: AtomicU64,
}

/// The other end of one connection.
struct Caller {
    shared: Arc<Shared>,
    owner: Option<OwnerId>,
    /// The task behind its subscription, which goes when the connection does.
    feed: Mutex<JoinSet<()>>,
    feed_ended: Arc<Notify>,
}

const LIMITS: Limits = Limits {
    head_bytes: 16 << 10,
    idle: IDLE_TIMEOUT,
    // A new handshake checks the caller's certificate again, and lets a load balancer choose again.
    age: Duration::from_secs(60 * 60),
    grace: Duration::from_secs(2),
    single_request: false,
};
/// Records a second, which is enough for 50,000 handshakes a second under one key.
const PUBLISHING_RATE: u32 = 50;
const PUBLISHING_BURST: u32 = 256;
