//! The little HTTP/1.1 that a client of the CA, and a reader of a cluster's keys, need.

use std::error::Error;
use std::time::Duration;
use std::{io, iter, panic, thread};

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Bytes;
use hyper::client::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;
use tokio::time::timeout;

/// Dropping it closes the socket.
pub(crate) struct Connection {
    requests: http1::SendRequest<Full<Bytes>>,
    _driver: JoinSet<hyper::Result<()>>,
}

impl Connection {
    pub(crate) async fn over(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> io::Result<Self> {
        let opened = http1::handshake(TokioIo::new(stream)).await;
        let (requests, connection) = opened.map_err(|error| with_causes(&error))?;
        let mut driver = JoinSet::new();
        driver.spawn(connection);
        Ok(Self {
            requests,
            _driver: driver,
        })
    }

    /// Sends a request, and reads a reply of at most `limit` bytes.
    pub(crate) async fn send(
        &mut self,
        request: Request<Bytes>,
        limit: usize,
    ) -> io::Result<Response<Bytes>> {
        let exchange = async {
            self.requests.ready().await?;
            let reply = self.requests.send_request(request.map(Full::new)).await?;
            let (head, body) = reply.into_parts();
            let body = Limited::new(body, limit).collect().await?.to_bytes();
            Ok::<_, Box<dyn Error + Send + Sync>>(Response::from_parts(head, body))
        };
        exchange.await.map_err(|error| with_causes(&*error))
    }
}

/// Gives `work` a deadline.
pub(crate) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    timeout(limit, work).await.unwrap_or_else(|_| {
        let cause = format!("no answer in {} s", limit.as_secs());
        Err(io::Error::new(io::ErrorKind::TimedOut, cause))
    })
}

/// Runs `work` on a thread of its own, so that the caller needs no runtime and may be inside one.
pub(crate) fn block_on<T: Send>(work: impl Future<Output = T> + Send) -> io::Result<T> {
    let run = || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().build()?;
        let outcome = runtime.block_on(work);
        // A name lookup that timed out may still be running.
        runtime.shutdown_background();
        Ok(outcome)
    };
    thread::scope(|scope| {
        let finished = thread::Builder::new().spawn_scoped(scope, run)?.join();
        finished.unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}

/// hyper's messages leave their causes out.
fn with_causes(error: &dyn Error) -> io::Error {
    let causes = iter::successors(error.source(), |&cause| cause.source());
    io::Error::other(causes.fold(error.to_string(), |text, cause| format!("{text}: {cause}")))
}
