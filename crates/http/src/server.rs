//! Answering the requests on one connection.

use std::convert::Infallible;
use std::error::Error;
use std::pin::pin;
use std::time::Duration;

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

/// What one connection may take.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The size of a request's head, which is at least 8 KiB.
    pub head_bytes: usize,
    /// The wait for the whole head of the next request.
    pub idle: Duration,
    /// After this long, no further request is read.
    pub age: Duration,
    /// How much longer the request that is under way then gets.
    pub grace: Duration,
    /// Answers only one request, but does so even if the caller has closed its own half.
    pub single_request: bool,
}

/// Answers requests until the caller leaves, a limit is reached or `ending` resolves.
pub async fn serve<B, F>(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    limits: Limits,
    ending: impl Future,
    respond: impl Fn(Request<Incoming>) -> F,
) where
    B: Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>> + 'static,
    F: Future<Output = Response<B>>,
{
    {
        let service = service_fn(move |request| {
            let reply = respond(request);
            async { Ok::<_, Infallible>(reply.await) }
        });
        let mut connection = pin!(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(limits.idle)
                .max_buf_size(limits.head_bytes)
                .keep_alive(!limits.single_request)
                .half_close(limits.single_request)
                .serve_connection(TokioIo::new(&mut stream), service)
        );
        let outstayed = async { drop(timeout(limits.age, ending).await) };
        tokio::select! {
            _ = &mut connection => {}
            () = outstayed => {
                connection.as_mut().graceful_shutdown();
                if timeout(limits.grace, connection).await.is_err() {
                    return;
                }
            }
        }
    }
    // Closing on unread input would reset the connection, and a refusal with it.
    let _ = timeout(LINGER, async {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    })
    .await;
}

/// Reads a request's body of at most `limit` bytes, which has to come within `patience`.
pub async fn read_body(
    body: Incoming,
    limit: usize,
    patience: Duration,
) -> Result<Bytes, BodyError> {
    if body.size_hint().lower() > limit as u64 {
        return Err(BodyError::TooLarge(limit));
    }
    match timeout(patience, Limited::new(body, limit).collect()).await {
        Ok(Ok(whole)) => Ok(whole.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(BodyError::TooLarge(limit)),
        Ok(Err(_)) => Err(BodyError::Broken),
        Err(_) => Err(BodyError::TooSlow(patience)),
    }
}

/// Why a request's body was not read.
#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    /// It has more than so many bytes.
    #[error("the body is larger than the limit of {} KiB", .0 >> 10)]
    TooLarge(usize),
    /// It is not as its head announced.
    #[error("the body is cut short or badly chunked")]
    Broken,
    /// It took longer than this.
    #[error("the body did not arrive within {} s", .0.as_secs())]
    TooSlow(Duration),
}

impl BodyError {
    /// The status of the refusal.
    pub fn status(&self) -> StatusCode {
        match self {
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Broken => StatusCode::BAD_REQUEST,
            Self::TooSlow(_) => StatusCode::REQUEST_TIMEOUT,
        }
    }
}

const LINGER: Duration = Duration::from_secs(2);

#[cfg(test)]
mod tests {
    use http_body_util::Full;
    use tokio::io::AsyncReadExt;
    use tokio::time::{Instant, sleep};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const LIMITS: Limits = Limits {
        head_bytes: 8 << 10,
        idle: Duration::from_secs(30),
        age: Duration::from_secs(60),
        grace: Duration::from_secs(10),
        single_request: false,
    };

    /// Sends `request` to a service that works for `work` seconds and is told to end after `end`.
    /// Returns all that comes back, and after how many seconds that ended.
    async fn exchange(request: &str, work: u32, end: u32) -> (String, u64) {
        let (mut client, server) = tokio::io::duplex(1024);
        let respond = move |request: Request<Incoming>| async move {
            let body = read_body(request.into_body(), 1024, 5 * SECOND).await;
            sleep(work * SECOND).await;
            let text = body.unwrap_or_else(|error| error.to_string().into());
            Response::new(Full::new(text))
        };
        tokio::spawn(serve(server, LIMITS, sleep(end * SECOND), respond));
        let (start, mut reply) = (Instant::now(), String::new());
        client.write_all(request.as_bytes()).await.unwrap();
        client.read_to_string(&mut reply).await.unwrap();
        (reply, start.elapsed().as_secs())
    }

    fn post(length: usize, body: &str) -> String {
        format!("POST / HTTP/1.1\r\ncontent-length: {length}\r\n\r\n{body}")
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_under_way_is_answered_only_within_the_grace() {
        let (reply, seconds) = exchange(&post(2, "hi"), 8, 1).await;
        assert!(reply.ends_with("hi") && seconds == 8, "{reply} {seconds}");
        assert_eq!(exchange(&post(2, "hi"), 99, 1).await, (String::new(), 11));
        assert_eq!(exchange(&post(2, "hi"), 99, 99).await, (String::new(), 70));
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_head_or_body_is_not_waited_for() {
        assert_eq!(exchange("POST / HT", 0, 99).await, (String::new(), 30));
        let (reply, _) = exchange(&post(2, "h"), 0, 99).await;
        assert!(reply.ends_with("did not arrive within 5 s"), "{reply}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_that_sends_too_much_still_hears_why() {
        let flood = "a".repeat(100_000);
        let (reply, _) = exchange(&post(flood.len(), &flood), 0, 99).await;
        assert!(reply.ends_with("larger than the limit of 1 KiB"), "{reply}");
        let (reply, _) = exchange(&format!("GET / HTTP/1.1\r\nx: {flood}"), 0, 99).await;
        assert!(reply.starts_with("HTTP/1.1 431"), "{reply}");
    }
}
