//! One caller's connection, from its handshake to its end.

use std::convert::Infallible;
use std::error::Error;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::TRANSFER_ENCODING;
use hyper::service::service_fn;
use hyper::{Request, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tracing::{debug, warn};

use super::caller::{Caller, Upgrade};
use super::conversation::Conversation;
use super::exchange::answer;
use super::link::Authenticated;
use super::steward::Steward;
use super::transport::{Stream, Transport};
use super::{
    CONNECTION_WINDOW, MAX_FRAME_BYTES, MAX_HEAD_BYTES, MAX_HEADERS, MAX_STREAMS, Revision, Router,
    STREAM_WINDOW,
};
use crate::accept::Incoming;
use crate::metrics::Ending;
use crate::relay::{Cut, Tls};
use crate::server::authenticate;
use crate::shared::{Kind, Shared};

/// Serves a connection. Its requests go to the targets that `latest` has when each arrives.
pub(crate) async fn serve(
    router: Arc<Router>,
    latest: watch::Receiver<impl Revision>,
    incoming: Incoming,
) {
    let Incoming {
        socket,
        source,
        mut slot,
    } = incoming;
    let shared = router.shared.clone();
    let (stream, caller) = if shared.kind == Kind::Client {
        socket.reset_unless_finished();
        (Stream::Plain(socket), Caller::local(source))
    } else {
        // Boxed, so that an open connection does not keep the handshake's memory.
        let accepted = Box::pin(authenticate(&shared, socket, source, &mut slot));
        let Some((stream, info, session)) = accepted.await else {
            return;
        };
        stream.get_ref().0.reset_unless_finished();
        let peer = Authenticated::new(session, info);
        (Stream::tls(stream), Caller::authenticated(source, peer))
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
    match (ending, caller.take_upgrade()) {
        (End::Closed, Some(upgrade)) => _ = Box::pin(carry(*upgrade, &caller, &shared)).await,
        (ending, _) => ending.record(&caller, &shared),
    }
}

async fn converse(
    stream: Stream,
    router: Arc<Router>,
    latest: watch::Receiver<impl Revision>,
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
