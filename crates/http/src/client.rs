//! Sending requests on one connection.

use std::convert::Infallible;
use std::error::Error;
use std::time::Duration;
use std::{io, iter, panic, thread};

use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::client::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;
use tokio::time::timeout;

/// A connection for requests with bodies of type `B`. Dropping it closes the socket.
#[derive(Debug)]
pub struct Connection<B = Full<Bytes>> {
    requests: http1::SendRequest<B>,
    _driver: JoinSet<hyper::Result<()>>,
}

impl<B: Body<Data = Bytes, Error = Infallible> + Send + 'static> Connection<B> {
    /// Speaks HTTP/1.1 on `stream`, in a task of the current runtime.
    pub async fn over(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> io::Result<Self> {
        let opening = http1::Builder::new()
            .max_buf_size(MAX_HEAD)
            .handshake(TokioIo::new(stream));
        let (requests, connection) = opening.await.map_err(|error| failure(&error))?;
        let mut driver = JoinSet::new();
        driver.spawn(connection);
        Ok(Self {
            requests,
            _driver: driver,
        })
    }

    /// Sends a request, and returns as soon as the head of the reply has come.
    pub async fn start(&mut self, request: Request<B>) -> io::Result<Response<Incoming>> {
        let exchange = async {
            self.requests.ready().await?;
            self.requests.send_request(request).await
        };
        exchange.await.map_err(|error| failure(&error))
    }
}

impl Connection {
    /// Sends a request, and reads a reply of at most `limit` bytes.
    pub async fn send(
        &mut self,
        request: Request<Bytes>,
        limit: usize,
    ) -> io::Result<Response<Bytes>> {
        let (head, body) = self.start(request.map(Full::new)).await?.into_parts();
        let body = Limited::new(body, limit).collect().await;
        let body = body.map_err(|error| failure(&*error))?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }
}

/// Gives `work` a deadline.
pub async fn within<T, E: From<io::Error>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    timeout(limit, work).await.unwrap_or_else(|_| {
        let cause = format!("no answer in {} s", limit.as_secs());
        Err(io::Error::new(io::ErrorKind::TimedOut, cause).into())
    })
}

/// Runs `work` on a runtime of its own. The caller needs none, and may be inside one.
pub fn block_on<T: Send>(work: impl Future<Output = T> + Send) -> io::Result<T> {
    let run = || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_all().build()?;
        let outcome = runtime.block_on(work);
        // A name lookup that timed out may still be running.
        runtime.shutdown_background();
        Ok(outcome)
    };
    if tokio::runtime::Handle::try_current().is_err() {
        return run();
    }
    thread::scope(|scope| {
        let finished = thread::Builder::new().spawn_scoped(scope, run)?.join();
        finished.unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}

/// An error with its causes, which the messages of hyper and its like leave out.
pub fn describe(error: &dyn Error) -> String {
    let causes = iter::successors(error.source(), |&cause| cause.source());
    causes.fold(error.to_string(), |text, cause| {
        match text.contains(&cause.to_string()) {
            true => text,
            false => format!("{text}: {cause}"),
        }
    })
}

fn failure(error: &dyn Error) -> io::Error {
    io::Error::other(describe(error))
}

const MAX_HEAD: usize = 32 << 10;
