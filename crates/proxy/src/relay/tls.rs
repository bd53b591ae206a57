//! TLS on a socket, as one leg of a relay.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::AsyncWrite;
use tokio::time::Instant;
use tokio_rustls::TlsStream;
use weftls::ConnectionInfo;

use crate::Socket;
use crate::buffer::{Chunk, Size};
use crate::leg::{Input, Leg, Outlook};

pub(crate) struct Tls {
    stream: TlsStream<Socket>,
    /// How many bytes the socket had received when we sent our end.
    received_at_end: Option<u64>,
    /// The peer is a proxy, which resets us if its plaintext side falls silent.
    peer_has_close_timeout: bool,
    /// When we sent such a peer our end.
    timed_since: Option<Instant>,
}

impl Tls {
    pub(crate) fn new(stream: impl Into<TlsStream<Socket>>, info: &ConnectionInfo) -> Self {
        Self {
            received_at_end: None,
            peer_has_close_timeout: info.peer_has_close_timeout(),
            timed_since: None,
            stream: for_whole_buffers(stream.into()),
        }
    }

    fn socket(&mut self) -> &mut Socket {
        self.stream.get_mut().0
    }

    /// A client that closes once it has its answer leaves our `close_notify` unread, and its
    /// kernel then sends a reset. A server's reset is never that harmless: it may stand for an
    /// answer that failed.
    fn reset_is_a_hang_up(&mut self) -> bool {
        let records = self.socket().records();
        matches!(self.stream, TlsStream::Server(_))
            && self.received_at_end == Some(records.bytes())
            && records.is_between()
            && self.socket().has_sent_everything()
    }
}

/// Has rustls encrypt the largest of our buffers in one go.
pub(crate) fn for_whole_buffers(mut stream: TlsStream<Socket>) -> TlsStream<Socket> {
    let limit = Some(Size::Large.bytes());
    match &mut stream {
        TlsStream::Client(stream) => stream.get_mut().1.set_buffer_limit(limit),
        TlsStream::Server(stream) => stream.get_mut().1.set_buffer_limit(limit),
    }
    stream
}

impl Leg for Tls {
    fn poll_input(&mut self, size: Size, cx: &mut Context<'_>) -> Poll<io::Result<Input>> {
        self.socket().read_ahead_by(size);
        let read = ready!(Chunk::poll_read(&mut self.stream, size, cx));
        let error = match read {
            Ok(chunk) => return Poll::Ready(Ok(chunk.map_or(Input::End, Input::Bytes))),
            Err(error) => error,
        };
        Poll::Ready(match error.kind() {
            ErrorKind::UnexpectedEof if self.socket().records().is_between() => {
                Ok(Input::UncleanEnd)
            }
            ErrorKind::UnexpectedEof => Err(io::Error::new(
                ErrorKind::UnexpectedEof,
                "the stream ended inside a TLS record, with no close_notify",
            )),
            ErrorKind::ConnectionReset if self.reset_is_a_hang_up() => Ok(Input::UncleanReset),
            _ => Err(error),
        })
    }

    fn look(&mut self, ending: bool) -> Outlook {
        let mut outlook = self.socket().look(ending);
        // After our end, a slow reader behind the peer would look like silence from here. A proxy
        // sees that reader, and so the timeout is left to it. No reader explains half a record.
        outlook.waiting |= self.timed_since.is_some() && self.socket().records().is_between();
        outlook.timed_since = self.timed_since;
        outlook
    }
}

impl AsyncWrite for Tls {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let received = self.socket().records().bytes();
        self.received_at_end.get_or_insert(received);
        if self.peer_has_close_timeout {
            self.timed_since.get_or_insert_with(Instant::now);
        }
        self.socket().expect_shutdown();
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
