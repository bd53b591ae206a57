//! Requests to a target in HTTP/2.
//!
//! This uses `h2` itself. hyper's client on top of it cannot reset a stream whose upload is waiting
//! for room, and may report a request as turned away that it then sends.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use h2::client::{Builder, Connection, SendRequest};
use h2::{Reason, SendStream};
use http_body_util::BodyExt;
use hyper::body::{Body, Bytes};
use hyper::{Request, Response};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::body::{Download, RequestBody, SendError};
use super::transport::Transport;
use super::{CONNECTION_WINDOW, MAX_FRAME_BYTES, MAX_HEAD_BYTES, STREAM_WINDOW};

/// Waits for the target's settings, so that no request queues behind a limit that was not known.
pub(super) async fn handshake(
    io: Transport,
) -> Result<(SendRequest<Bytes>, Connection<Transport>), h2::Error> {
    let mut builder = Builder::new();
    builder
        .enable_push(false)
        .initial_max_send_streams(0)
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buffer_size(STREAM_WINDOW as usize)
        .max_frame_size(MAX_FRAME_BYTES)
        .max_header_list_size(MAX_HEAD_BYTES as u32);
    let (sender, mut connection) = builder.handshake(io).await?;
    poll_fn(|cx| match Pin::new(&mut connection).poll(cx) {
        Poll::Ready(ended) => Poll::Ready(ended.and(Err(Reason::REFUSED_STREAM.into()))),
        Poll::Pending if sender.current_max_send_streams() > 0 => Poll::Ready(Ok(())),
        Poll::Pending => Poll::Pending,
    })
    .await?;
    Ok((sender, connection))
}

/// Whether the target has sent GOAWAY, or the connection has failed.
pub(super) fn is_closing(sender: &SendRequest<Bytes>) -> bool {
    let ready = sender
        .clone()
        .poll_ready(&mut Context::from_waker(Waker::noop()));
    matches!(ready, Poll::Ready(Err(_)))
}

/// Sends a request, and leaves its stream in `open`.
pub(super) async fn send(
    sender: &mut SendRequest<Bytes>,
    request: Request<RequestBody>,
    open: &mut Option<OpenStream>,
) -> Result<Response<Download>, SendError> {
    let (head, body) = request.into_parts();
    let is_empty = body.is_end_stream();
    let sent = sender.send_request(Request::from_parts(head, ()), is_empty);
    let (response, stream) = sent.map_err(|error| SendError {
        is_unprocessed: true,
        cause: error.to_string(),
    })?;
    *open = Some(OpenStream::new(stream, (!is_empty).then_some(body)));
    let response = response.await.map_err(|error| SendError {
        is_unprocessed: is_turned_away(&error),
        cause: error.to_string(),
    })?;
    Ok(response.map(Download::Http2))
}

/// A request's stream. Dropping this cancels it.
pub(super) enum OpenStream {
    Sent(Outgoing),
    /// Tells the task that is sending its body that the response was whole.
    Sending(oneshot::Sender<()>),
}

impl OpenStream {
    fn new(stream: SendStream<Bytes>, body: Option<RequestBody>) -> Self {
        let mut stream = Outgoing {
            stream,
            cancels: true,
        };
        let mut upload = Box::pin(async move {
            if let Some(body) = body
                && let Err(error) = stream.upload(body).await
            {
                (stream.stream).send_reset(error.reason().unwrap_or(Reason::INTERNAL_ERROR));
            }
            stream
        });
        if let Poll::Ready(stream) = (upload.as_mut()).poll(&mut Context::from_waker(Waker::noop()))
        {
            return Self::Sent(stream);
        }
        let (sender, mut answered) = oneshot::channel();
        tokio::spawn(async move {
            let stream = tokio::select! {
                stream = &mut upload => answered.await.ok().map(|()| stream),
                answered = &mut answered => {
                    answered.ok()?;
                    timeout(LATE_UPLOAD, upload).await.ok()
                }
            };
            stream.map(Outgoing::release)
        });
        Self::Sending(sender)
    }

    /// The response was whole. The target may still be reading the request.
    pub(super) fn release(self) {
        match self {
            Self::Sent(stream) => stream.release(),
            Self::Sending(answered) => _ = answered.send(()),
        }
    }
}

/// The sending half of a stream.
pub(super) struct Outgoing {
    stream: SendStream<Bytes>,
    /// Whether dropping it resets the stream.
    cancels: bool,
}

impl Outgoing {
    fn release(mut self) {
        self.cancels = false;
    }

    /// The error is the body's. If the target stops reading, its response says why.
    async fn upload(&mut self, mut body: RequestBody) -> Result<(), h2::Error> {
        while let Some(frame) = body.frame().await {
            let is_last = body.is_end_stream();
            let sent = match frame?.into_data() {
                Ok(bytes) => self.send_when_there_is_room(bytes, is_last).await,
                Err(frame) => (frame.into_trailers().ok()).and_then(|trailers| {
                    self.stream.reserve_capacity(0);
                    self.stream.send_trailers(trailers).ok()
                }),
            };
            if is_last || sent.is_none() {
                return Ok(());
            }
        }
        let _ = self.stream.send_data(Bytes::new(), true);
        Ok(())
    }

    async fn send_when_there_is_room(&mut self, bytes: Bytes, is_last: bool) -> Option<()> {
        if !bytes.is_empty() {
            self.stream.reserve_capacity(1);
            while self.stream.capacity() == 0 {
                poll_fn(|cx| self.stream.poll_capacity(cx)).await?.ok()?;
            }
        }
        self.stream.send_data(bytes, is_last).ok()
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        // Left to itself, `h2` would first wait for room to send what it has buffered.
        if self.cancels {
            self.stream.send_reset(Reason::CANCEL);
        }
    }
}

/// The two ways in which a target says that it has not processed a request (RFC 9113, section 8.7).
fn is_turned_away(error: &h2::Error) -> bool {
    let reason = match error.is_go_away() {
        true => Reason::NO_ERROR,
        false => Reason::REFUSED_STREAM,
    };
    error.is_remote() && error.reason() == Some(reason)
}

/// How long an upload may go on after its response has ended.
const LATE_UPLOAD: Duration = Duration::from_secs(60);
