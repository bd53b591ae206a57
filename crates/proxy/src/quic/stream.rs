//! One TCP connection's bytes on a QUIC stream, as one leg of a relay.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::{Pin, pin};
use std::slice;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use weftls::quic::quinn::{Connection, ReadError, RecvStream, SendStream, WriteError};
use weftls::quic::to_io_error;

use super::channel::{Budget, Channel, Violation};
use crate::buffer::Size;
use crate::leg::{Input, Leg, Outlook, Peer};

/// What the streams of one tunnel share.
pub(crate) struct Link {
    connection: Connection,
    budget: Arc<Budget>,
}

impl Link {
    pub(crate) fn new(connection: &Connection) -> Self {
        Self {
            connection: connection.clone(),
            budget: Arc::default(),
        }
    }

    pub(crate) fn stream(&self, send: SendStream, receive: RecvStream) -> Stream {
        Stream {
            connection: self.connection.clone(),
            send,
            receive,
            channel: Channel::new(&self.budget),
            unsent: Bytes::new(),
            ended: false,
            stop: None,
        }
    }
}

pub(crate) struct Stream {
    connection: Connection,
    send: SendStream,
    receive: RecvStream,
    channel: Channel,
    /// The part of a frame that quinn has not taken yet.
    unsent: Bytes,
    /// Our end has been framed.
    ended: bool,
    /// Why nothing more will arrive.
    stop: Option<Stop>,
}

impl Stream {
    /// Sends the client's request or the server's answer. If that fails, the next read says why.
    pub(crate) async fn send_first_byte(&mut self, byte: u8) {
        self.unsent = vec![byte].into();
        let _ = poll_fn(|cx| self.poll_send(cx)).await;
    }

    /// Waits for the peer's request or answer.
    pub(crate) async fn first_byte(&mut self) -> io::Result<u8> {
        poll_fn(|cx| {
            self.pull(cx);
            match (self.channel.first_byte(), &self.stop) {
                (Some(byte), _) => Poll::Ready(Ok(byte)),
                (None, Some(stop)) => Poll::Ready(Err(stop.to_error())),
                (None, None) => Poll::Pending,
            }
        })
        .await
    }

    /// Waits for payload and throws it away. False means that there will be no more.
    pub(crate) async fn skip_input(&mut self) -> bool {
        let next = poll_fn(|cx| {
            self.upkeep(cx);
            self.poll_input(Size::Usual, cx)
        });
        matches!(next.await, Ok(Input::Bytes(_)))
    }

    /// Ends our direction, and gives the peer up to `patience` to end its own.
    pub(crate) async fn end_quietly(&mut self, patience: Duration) {
        let _ = self.shutdown().await;
        let _ = timeout(patience, async { while self.skip_input().await {} }).await;
    }

    /// Waits until the peer has what was sent, so that closing the tunnel loses nothing.
    pub(crate) async fn settle(self) {
        let mut send = self.into_send();
        let _ = send.finish();
        let _ = send.stopped().await;
    }

    fn into_send(self) -> SendStream {
        self.send
    }

    /// Moves what has arrived from quinn into the channel.
    fn pull(&mut self, cx: &mut Context<'_>) {
        for _ in 0..PIECES_PER_TURN {
            if self.stop.is_some() {
                return;
            }
            let read = pin!(self.receive.read_chunk(Size::Usual.bytes(), false)).poll(cx);
            self.stop = match read {
                Poll::Pending => return,
                Poll::Ready(Ok(Some(piece))) => {
                    let received = self.channel.receive(piece.offset, &piece.bytes);
                    received.err().map(Stop::Violation)
                }
                Poll::Ready(Ok(None)) => Some(Stop::Finished),
                Poll::Ready(Err(error)) => Some(Stop::Lost(error)),
            };
        }
        cx.waker().wake_by_ref();
    }

    /// Hands quinn the rest of the current frame, and any frames about windows that are due.
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            if self.unsent.is_empty() {
                // This also frees the last frame, so that an idle stream holds no buffer.
                self.unsent = self.channel.window_frames().into();
            }
            if self.unsent.is_empty() {
                return Poll::Ready(Ok(()));
            }
            let writing = self.send.write_chunks(slice::from_mut(&mut self.unsent));
            ready!(pin!(writing).poll(cx)).map_err(write_error)?;
        }
    }
}

impl Leg for Stream {
    /// Larger ones would save no packets, and would raise the bound on a tunnel's memory.
    const LARGEST_WRITE: Size = Size::Usual;

    fn poll_input(&mut self, _: Size, cx: &mut Context<'_>) -> Poll<io::Result<Input>> {
        if let Some(chunk) = self.channel.take(|| self.connection.rtt()) {
            // A failure matters only if there is payload to send, and it is reported then.
            let _ = self.poll_send(cx);
            return Poll::Ready(Ok(Input::Bytes(chunk)));
        }
        match &self.stop {
            _ if self.channel.has_ended() => Poll::Ready(Ok(Input::End)),
            Some(stop) => Poll::Ready(Err(stop.to_error())),
            None => Poll::Pending,
        }
    }

    fn look(&mut self, _: bool) -> Outlook {
        let (mark, waiting) = self.channel.look();
        let peer = match &self.stop {
            // Both directions are whole, so the far end has no more use for the stream.
            _ if self.channel.has_ended() && self.ended => Peer::Present,
            Some(_) if self.channel.has_ended() => Peer::Left,
            Some(stop) => Peer::Failed(stop.to_error()),
            None => Peer::Present,
        };
        Outlook {
            mark,
            waiting: waiting && self.stop.is_none(),
            // quinn goes on sending after a stream is dropped.
            unsent: false,
            peer,
            timed_since: None,
        }
    }

    fn report(&mut self, moved: bool, waiting: bool) {
        self.channel.report(moved, waiting);
    }

    fn upkeep(&mut self, cx: &mut Context<'_>) {
        self.pull(cx);
        let _ = self.poll_send(cx);
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if let Some(stop) = &self.stop {
            return Poll::Ready(Err(io::Error::new(ErrorKind::BrokenPipe, stop.to_error())));
        }
        ready!(self.poll_send(cx))?;
        // If there is no room, the frame that makes some wakes the task through `upkeep`.
        let Some((frame, count)) = self.channel.frame(bytes) else {
            return Poll::Pending;
        };
        self.unsent = frame.into();
        Poll::Ready(Ok(count))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_send(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.ended {
            ready!(self.poll_send(cx))?;
            self.unsent = Channel::end_frame().into();
            self.ended = true;
        }
        // The QUIC stream stays open, since it still carries the window of the other direction.
        self.poll_send(cx)
    }
}

enum Stop {
    Finished,
    Lost(ReadError),
    Violation(Violation),
}

impl Stop {
    fn to_error(&self) -> io::Error {
        match self {
            Self::Lost(ReadError::ConnectionLost(error)) => to_io_error(error.clone()),
            Self::Finished | Self::Lost(_) => cut(),
            Self::Violation(violation) => io::Error::new(ErrorKind::InvalidData, *violation),
        }
    }
}

/// Always a broken pipe, since an end that is read after it is still a true one.
fn write_error(error: WriteError) -> io::Error {
    let cause = match error {
        WriteError::ConnectionLost(error) => to_io_error(error),
        _ => cut(),
    };
    io::Error::new(ErrorKind::BrokenPipe, cause)
}

fn cut() -> io::Error {
    io::Error::new(ErrorKind::ConnectionReset, "the peer cut the stream")
}

/// So that one stream cannot keep a thread from its other tasks.
const PIECES_PER_TURN: usize = 1024;
