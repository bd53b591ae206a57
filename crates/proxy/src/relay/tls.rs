//! TLS on a socket, as one leg of a relay.

use std::io::{self, ErrorKind};
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::AsyncWrite;
use tokio_rustls::TlsStream;

use super::heartbeats::Heartbeats;
use crate::Socket;
use crate::buffer::{Chunk, Size};
use crate::leg::{Input, Leg, Onward, Outlook};

pub(crate) struct Tls {
    stream: TlsStream<Socket>,
    /// How many bytes the socket had received at the last look, and when we sent our end.
    received_at_look: u64,
    received_at_end: Option<u64>,
    sent: Heartbeats,
    heard: Heartbeats,
    /// Whether a `close_notify` came before the peer's FIN, once that is known.
    ends_cleanly: Option<bool>,
}

impl Tls {
    pub(crate) fn new(stream: impl Into<TlsStream<Socket>>) -> Self {
        let mut stream = stream.into();
        // The relay writes one buffer at a time, which rustls should encrypt in one go.
        let limit = Some(Size::Large.bytes());
        match &mut stream {
            TlsStream::Client(stream) => stream.get_mut().1.set_buffer_limit(limit),
            TlsStream::Server(stream) => stream.get_mut().1.set_buffer_limit(limit),
        }
        Self {
            received_at_look: stream.get_ref().0.records().bytes(),
            received_at_end: None,
            sent: Heartbeats::new(),
            heard: Heartbeats::new(),
            ends_cleanly: None,
            stream,
        }
    }

    fn socket(&mut self) -> &mut Socket {
        self.stream.get_mut().0
    }

    /// A TLS library that has sent its `close_notify` answers no key update. One whose socket was
    /// shut down beneath it tries to, fails, and loses the bytes that we have yet to send.
    fn peer_can_take_heartbeats(&mut self) -> bool {
        let socket = self.stream.get_ref().0;
        // The end may be behind bytes that we have no room to decrypt, so its length must do.
        let peek = || socket.records_ahead().may_end_with_alert();
        socket.peer_has_half_closed() && *self.ends_cleanly.get_or_insert_with(peek)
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

impl Leg for Tls {
    fn poll_input(&mut self, size: Size, cx: &mut Context<'_>) -> Poll<io::Result<Input>> {
        self.socket().read_ahead_by(size);
        let read = ready!(Chunk::poll_read(&mut self.stream, size, cx));
        self.heard.restart();
        let error = match read {
            Ok(chunk) => return Poll::Ready(Ok(chunk.map_or(Input::End, Input::Bytes))),
            Err(error) => error,
        };
        Poll::Ready(match error.kind() {
            ErrorKind::UnexpectedEof if self.socket().records().is_between() => {
                self.ends_cleanly = Some(false);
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
        let received = self.socket().records().bytes();
        // Heartbeats yield no plaintext, so this is the only place where they show.
        let has_heard = mem::replace(&mut self.received_at_look, received) != received;
        if has_heard && self.received_at_end.is_some() {
            self.heard.note();
        }
        outlook.waiting |= has_heard || self.heard.may_go_on();
        outlook
    }

    /// A peer that has half closed cannot see its bytes move once they have reached us, and would
    /// take a slow reader here for silence. So we send it heartbeats. TLS 1.3 has none, but every
    /// peer must accept a key update, and it carries no data.
    fn report(&mut self, onward: Onward, cx: &mut Context<'_>) {
        let is_due = (onward.moved || onward.waiting)
            && self.received_at_end.is_none()
            && self.sent.is_due(onward.close_timeout)
            && !self.stream.get_ref().1.wants_write()
            && self.peer_can_take_heartbeats();
        if !is_due {
            return;
        }
        self.sent.note();
        // Whatever goes wrong here shows in the next look.
        let _ = match &mut self.stream {
            TlsStream::Client(stream) => stream.get_mut().1.refresh_traffic_keys(),
            TlsStream::Server(stream) => stream.get_mut().1.refresh_traffic_keys(),
        };
        let _ = Pin::new(&mut self.stream).poll_flush(cx);
    }
}

impl AsyncWrite for Tls {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let count = ready!(Pin::new(&mut self.stream).poll_write(cx, bytes))?;
        self.sent.restart();
        Poll::Ready(Ok(count))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let received = self.socket().records().bytes();
        self.received_at_end.get_or_insert(received);
        self.socket().expect_shutdown();
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
