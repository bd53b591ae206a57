//! One caller's connection, from its handshake to its end.

use std::convert::Infallible;
use std::error::Error;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::header::{HeaderValue, TRANSFER_ENCODING};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tracing::{debug, warn};
use weftls_os::sync::lock;

use super::conversation::Conversation;
use super::exchange::{Route, answer};
use super::link::Authenticated;
use super::links::Owner;
use super::steward::Steward;
use super::transport::{Stream, Transport};
use super::{
    CONNECTION_WINDOW, MAX_FRAME_BYTES, MAX_HEAD_BYTES, MAX_HEADERS, MAX_STREAMS, Router,
    STREAM_WINDOW, identity,
};
use crate::accept::{Incoming, remote};
use crate::metrics::Ending;
use crate::relay::{Cut, Tls};
use crate::server::authenticate;
use crate::serving::Serving;
use crate::shared::{Kind, Shared};

/// Who is at the other end of a connection that a route has accepted.
pub(super) struct Caller {
    source: Option<SocketAddr>,
    /// On a server route, its handshake.
    pub(super) peer: Option<Authenticated>,
    /// What a backend is told, if it has a certificate.
    pub(super) identity: Option<HeaderValue>,
    pub(super) owner: Owner,
    upgrade: Mutex<Option<Box<Upgrade>>>,
}

/// A WebSocket that both ends have agreed on.
pub(super) struct Upgrade {
    pub(super) near: OnUpgrade,
    pub(super) far: OnUpgrade,
    pub(super) route: Route,
}

/// Serves a connection. Its requests go to the targets that `latest` has when each arrives.
pub(crate) async fn serve(
    router: Arc<Router>,
    latest: watch::Receiver<Serving>,
    incoming: Incoming,
) {
    let Incoming {
        socket,
        source,
        mut slot,
    } = incoming;
    let shared = router.shared.clone();
    let mut caller = Caller {
        source,
        peer: None,
        identity: None,
        owner: Owner::Route,
        upgrade: Mutex::default(),
    };
    let stream = if shared.kind == Kind::Client {
        socket.reset_unless_finished();
        Stream::Plain(socket)
    } else {
        // Boxed, so that an open connection does not keep the handshake's memory.
        let accepted = Box::pin(authenticate(&shared, socket, source, &mut slot));
        let Some((stream, info, session)) = accepted.await else {
            return;
        };
        stream.get_ref().0.reset_unless_finished();
        caller.identity = info.peer().map(identity::describe);
        caller.owner = match info.peer() {
            Some(peer) => Owner::Certificate(Sha256::digest(peer.der()).into()),
            None => Owner::Connection(ANONYMOUS.fetch_add(1, Ordering::Relaxed)),
        };
        caller.peer = Some(Authenticated::new(session, info));
        Stream::tls(stream)
    };
    slot.trust();

    let caller = Arc::new(caller);
    let dismissed = async {
        let peer = caller.peer.as_ref()?;
        Some((&peer.session, peer.session.standing.dismissed().await))
    };
    let lifetime = shared.limits.max_lifetime.unwrap_or(Duration::MAX);
    let conversation = Conversation::new();
    let talking = converse(stream, router, latest, &caller, &conversation);
    let ending = tokio::select! {
        biased;
        Some((session, error)) = dismissed => return shared.record_dismissal(session, &error),
        ending = timeout(lifetime, talking) => ending.unwrap_or(End::Overdue(Cut::Lifetime)),
    };
    let upgrade = lock(&caller.upgrade).take();
    match (ending, upgrade) {
        (End::Closed, Some(upgrade)) => _ = Box::pin(carry(*upgrade, &caller, &shared)).await,
        (ending, _) => ending.record(&caller, &shared),
    }
}

async fn converse(
    stream: Stream,
    router: Arc<Router>,
    latest: watch::Receiver<Serving>,
    caller: &Arc<Caller>,
    conversation: &Arc<Conversation>,
) -> End {
    let shared = router.shared.clone();
    let io = TokioIo::new(Transport::to_caller(stream, &shared, conversation));
    let service = service_fn(|request: Request<_>| {
        let is_chunked = request.headers().contains_key(TRANSFER_ENCODING);
        let turn = conversation.begin(request.version(), is_chunked);
        let router = Router::latest(&latest, &shared)
            .filter(|latest| Arc::ptr_eq(latest, &router) || caller.is_admitted_by(&latest.shared))
            .unwrap_or_else(|| router.clone());
        let reply = answer(router, caller.clone(), turn, request);
        async { Ok::<_, Infallible>(reply.await) }
    });
    let builder = builder();
    let mut connection = pin!(builder.serve_connection_with_upgrades(io, service));

    // Leaving early gives its last requests a tenth of its lifetime.
    let lifetime = (shared.limits.max_lifetime).map(|limit| Instant::now() + limit.mul_f32(0.9));
    let fresh_until = caller.peer.as_ref().map(|peer| peer.until);
    let mut steward = Steward {
        conversation,
        shared: &shared,
        leave_at: lifetime.into_iter().chain(fresh_until).min(),
    };
    let outcome = tokio::select! {
        biased;
        outcome = connection.as_mut() => outcome,
        () = steward.await_time_to_close(latest.clone()) => {
            connection.as_mut().graceful_shutdown();
            match steward.await_end(connection).await {
                Some(outcome) => outcome,
                None => return End::Overdue(Cut::Silent),
            }
        }
    };
    outcome.map_or_else(End::Broken, |()| End::Closed)
}

fn builder() -> auto::Builder<TokioExecutor> {
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().max_headers(MAX_HEADERS);
    (builder.http2())
        .max_concurrent_streams(MAX_STREAMS)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buf_size(STREAM_WINDOW as usize)
        .max_frame_size(MAX_FRAME_BYTES)
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        // A caller may cancel all of its requests at once, but not flood us with more.
        .max_pending_accept_reset_streams(MAX_STREAMS as usize);
    builder
}

/// Hands a WebSocket to the relay, which carries it as a TCP route would.
async fn carry(upgrade: Upgrade, caller: &Caller, shared: &Shared) -> Option<()> {
    let near = auto::upgrade::downcast::<TokioIo<Transport>>(upgrade.near.await.ok()?).ok()?;
    let far = (upgrade.far.await.ok()?.downcast::<TokioIo<Transport>>()).ok()?;
    let (mut near_stream, mut far_stream) =
        (near.io.into_inner().stream, far.io.into_inner().stream);
    // hyper may have read beyond the heads.
    for (stream, early) in [
        (&mut far_stream, near.read_buf),
        (&mut near_stream, far.read_buf),
    ] {
        let passing = async {
            stream.io().write_all(&early).await?;
            stream.io().flush().await
        };
        timeout(shared.limits.close_timeout, passing)
            .await
            .ok()?
            .ok()?;
    }
    let peer = caller.peer.as_ref().or(upgrade.route.link.server())?;
    if let (Stream::Tls(tls), Stream::Plain(mut plain))
    | (Stream::Plain(mut plain), Stream::Tls(tls)) = (near_stream, far_stream)
    {
        (shared.forward(&mut Tls::new(*tls, &peer.info), &mut plain, &peer.session)).await;
    }
    Some(())
}

impl Caller {
    pub(super) fn upgrade(&self, upgrade: Upgrade) {
        *lock(&self.upgrade) = Some(Box::new(upgrade));
    }

    /// New targets may have come with new rules.
    fn is_admitted_by(&self, route: &Shared) -> bool {
        (self.peer.as_ref()).is_none_or(|peer| peer.session.standing.check(&route.endpoint).is_ok())
    }

    /// Its address and its name, for the log.
    pub(super) fn names(&self) -> (String, Option<&str>) {
        let name = self.peer.as_ref().map(|peer| peer.session.peer.as_str());
        (remote(self.source), name)
    }
}

enum End {
    Closed,
    Broken(Box<dyn Error + Send + Sync>),
    Overdue(Cut),
}

impl End {
    fn record(self, caller: &Caller, shared: &Shared) {
        let error = match self {
            Self::Closed => {
                shared.metrics.closed(Ending::Clean).inc();
                return;
            }
            Self::Overdue(cut) => {
                shared.metrics.closed(Ending::Timeout).inc();
                let (remote, peer) = caller.names();
                return warn!(remote, peer, error = cut.to_string(), "connection cut");
            }
            Self::Broken(error) => error,
        };
        let (remote, peer) = caller.names();
        let from_hyper = error.downcast_ref::<hyper::Error>();
        let error = weftls_http::describe(&*error);
        if from_hyper.is_some_and(hyper::Error::is_parse) {
            // hyper has answered this one itself.
            let status = StatusCode::BAD_REQUEST.as_u16();
            shared.metrics.requests().record(status, Duration::ZERO);
            shared.metrics.closed(Ending::Cut).inc();
            warn!(remote, peer, error, "request failed");
        } else if from_hyper.is_some_and(hyper::Error::is_user) {
            shared.metrics.closed(Ending::Cut).inc();
            warn!(
                remote,
                peer,
                error = "the target broke off its response",
                "connection cut"
            );
        } else {
            // Leaving is how an HTTP/1.1 caller cancels, and many close with no `close_notify`.
            shared.metrics.closed(Ending::Unclean).inc();
            debug!(remote, peer, error, "connection closed by the caller");
        }
    }
}

/// Numbers the connections of callers that have no certificate.
static ANONYMOUS: AtomicU64 = AtomicU64::new(0);
