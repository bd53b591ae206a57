//! A connection as hyper reads and writes it.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};
use tokio_rustls::TlsStream;

use super::conversation::Conversation;
use crate::buffer::Size;
use crate::handshake::late_refusal;
use crate::metrics::Ending;
use crate::relay::for_whole_buffers;
use crate::shared::Shared;
use crate::socket::Socket;

pub(super) enum Stream {
    Plain(Socket),
    Tls(Box<TlsStream<Socket>>),
}

impl Stream {
    pub(super) fn tls(stream: impl Into<TlsStream<Socket>>) -> Self {
        Self::Tls(Box::new(for_whole_buffers(stream.into())))
    }

    fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        output: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match self {
            Self::Plain(socket) => socket.poll_read_plaintext(cx, output),
            Self::Tls(stream) => {
                // hyper's buffer grows with the speed of the stream.
                let is_fast = output.remaining() > Size::Usual.bytes();
                (stream.get_mut().0).read_ahead_by(if is_fast { Size::Large } else { Size::Usual });
                Pin::new(stream).poll_read(cx, output)
            }
        }
    }

    pub(super) fn io(&mut self) -> Pin<&mut (dyn AsyncWrite + Send + Unpin)> {
        match self {
            Self::Plain(socket) => Pin::new(socket),
            Self::Tls(stream) => Pin::new(&mut **stream),
        }
    }

    fn socket(&mut self) -> &mut Socket {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => stream.get_mut().0,
        }
    }
}

pub(super) struct Transport {
    pub(super) stream: Stream,
    shared: Arc<Shared>,
    end: End,
}

enum End {
    Caller {
        conversation: Arc<Conversation>,
        /// Set once our side is closed.
        linger: Option<Pin<Box<Sleep>>>,
    },
    Target {
        is_http2: bool,
        refusal: Arc<OnceLock<String>>,
    },
}

impl Transport {
    pub(super) fn to_caller(
        stream: Stream,
        shared: &Arc<Shared>,
        conversation: &Arc<Conversation>,
    ) -> Self {
        let end = End::Caller {
            conversation: conversation.clone(),
            linger: None,
        };
        Self::new(stream, shared, end)
    }

    /// If a server turns our certificate down after the handshake, `refusal` says why.
    pub(super) fn to_target(
        mut stream: Stream,
        shared: &Arc<Shared>,
        is_http2: bool,
        refusal: &Arc<OnceLock<String>>,
    ) -> Self {
        stream.socket().keep_alive();
        let refusal = refusal.clone();
        Self::new(stream, shared, End::Target { is_http2, refusal })
    }

    fn new(stream: Stream, shared: &Arc<Shared>, end: End) -> Self {
        let shared = shared.clone();
        Self {
            stream,
            shared,
            end,
        }
    }

    fn note_read_error(&mut self, error: io::Error) -> io::Result<()> {
        if error.kind() == ErrorKind::UnexpectedEof
            && self.shared.limits.allow_unclean_close
            && self.stream.socket().records().is_between()
        {
            return Ok(());
        }
        if let End::Target { refusal, .. } = &self.end
            && let Some(cause) = late_refusal(&error)
            && refusal.set(cause).is_ok()
        {
            self.shared.metrics.closed(Ending::Rejected).inc();
        }
        Err(error)
    }

    fn note_write(
        &mut self,
        written: io::Result<usize>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        if let (Ok(count), Stream::Tls(_)) = (&written, &self.stream) {
            (self.shared.metrics.traffic.encrypted).inc_by(*count as u64);
        }
        if let (Ok(count), End::Caller { conversation, .. }) = (&written, &self.end) {
            conversation.spoke(*count);
        }
        self.note_output(written, cx)
    }

    /// A target may have had its say before it closed on what we were writing.
    fn note_output<T>(
        &mut self,
        outcome: io::Result<T>,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<T>> {
        let has_closed = |error: &io::Error| {
            matches!(
                error.kind(),
                ErrorKind::BrokenPipe | ErrorKind::ConnectionReset
            )
        };
        match self.end {
            _ if !outcome.as_ref().is_err_and(has_closed) => {}
            End::Caller { .. } => {}
            // hyper goes on reading, and finds an early response or else this error.
            End::Target {
                is_http2: false, ..
            } => return Poll::Pending,
            // `h2` reads no more after an error, so look here for an alert.
            End::Target { is_http2: true, .. } => {
                let _ = Pin::new(&mut *self).poll_read(cx, &mut ReadBuf::new(&mut [0]));
            }
        }
        Poll::Ready(outcome)
    }
}

impl AsyncRead for Transport {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        output: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = output.filled().len();
        if let Err(error) = ready!(self.stream.poll_read(cx, output)) {
            return Poll::Ready(self.note_read_error(error));
        }
        let bytes = &output.filled()[start..];
        if let Stream::Tls(_) = self.stream {
            (self.shared.metrics.traffic.decrypted).inc_by(bytes.len() as u64);
        }
        if let End::Caller { conversation, .. } = &self.end {
            conversation.heard(bytes);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Transport {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if matches!(&self.end, End::Caller { conversation, .. } if conversation.is_over()) {
            self.stream.socket().expect_shutdown();
        }
        let length: usize = slices.iter().map(|slice| slice.len()).sum();
        let written = ready!(match (&mut self.stream, slices) {
            // A socket takes one piece with less work, and can send that together with its FIN.
            (Stream::Plain(socket), [_, _, ..]) if length <= SMALL_WRITE => {
                let mut joined = Vec::with_capacity(length);
                slices
                    .iter()
                    .for_each(|slice| joined.extend_from_slice(slice));
                Pin::new(socket).poll_write(cx, &joined)
            }
            (stream, _) => stream.io().poll_write_vectored(cx, slices),
        });
        self.note_write(written, cx)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = ready!(self.stream.io().poll_flush(cx));
        self.note_output(flushed, cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { stream, end, .. } = &mut *self;
        stream.socket().expect_shutdown();
        let End::Caller {
            conversation,
            linger,
        } = end
        else {
            return stream.io().poll_shutdown(cx);
        };
        if linger.is_none() {
            ready!(stream.io().poll_shutdown(cx))?;
            if !conversation.may_send_more() {
                return Poll::Ready(Ok(()));
            }
        }
        let linger = linger.get_or_insert_with(|| Box::pin(sleep(LINGER)));
        let mut discarded = [0; 8 << 10];
        while linger.as_mut().poll(cx).is_pending() {
            let mut discarded = ReadBuf::new(&mut discarded);
            let read = ready!(Pin::new(stream.socket()).poll_read(cx, &mut discarded));
            if read.is_err() || discarded.filled().is_empty() {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}

/// How long a caller that is still sending has to notice its last response.
const LINGER: Duration = Duration::from_secs(5);
const SMALL_WRITE: usize = 4 << 10;
