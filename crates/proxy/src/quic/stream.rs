//! One TCP connection's bytes on a QUIC stream.
//!
//! They travel in frames, each with a four-byte length, and an empty frame is the clean end. QUIC's
//! own signals would not do: quinn finishes a stream that is dropped, which would make a failure
//! look complete, and a reset discards the bytes that came before it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::timeout;
use weftls::quic::quinn::{ReadError, RecvStream, SendStream, WriteError};
use weftls::quic::to_io_error;

use crate::relay::Leg;

pub(super) struct Stream {
    send: SendStream,
    receive: RecvStream,
    deframer: Deframer,
    /// The part of a frame that quinn has not taken yet.
    unsent: Bytes,
    ended: bool,
}

impl Stream {
    pub(super) fn new(send: SendStream, receive: RecvStream) -> Self {
        Self {
            send,
            receive,
            deframer: Deframer::default(),
            unsent: Bytes::new(),
            ended: false,
        }
    }

    /// Waits until the peer has what was sent, so that closing the tunnel loses nothing.
    pub(super) async fn settle(self, limit: Duration) {
        let Self {
            mut send, receive, ..
        } = self;
        drop(receive);
        let _ = send.finish();
        let _ = timeout(limit, send.stopped()).await;
    }

    fn queue(&mut self, bytes: &[u8]) {
        let mut frame = Vec::with_capacity(4 + bytes.len());
        frame.put_u32(bytes.len() as u32);
        frame.extend_from_slice(bytes);
        self.unsent = frame.into();
    }
}

impl Leg for Stream {}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        output: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self {
            receive, deframer, ..
        } = self.get_mut();
        let read = |buffer: &mut [u8]| receive.poll_read(cx, buffer).map_err(read_error);
        let count = ready!(deframer.read(output.initialize_unfilled(), read))?;
        output.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.as_mut().poll_flush(cx))?;
        let bytes = &bytes[..bytes.len().min(MAX_FRAME)];
        if !bytes.is_empty() {
            self.queue(bytes);
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { send, unsent, .. } = self.get_mut();
        while !unsent.is_empty() {
            let count = ready!(Pin::new(&mut *send).poll_write(cx, unsent)).map_err(write_error)?;
            unsent.advance(count);
        }
        // Frees the frame, so that an idle stream holds no buffer.
        *unsent = Bytes::new();
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.ended {
            ready!(self.as_mut().poll_flush(cx))?;
            self.queue(&[]);
            self.ended = true;
        }
        ready!(self.as_mut().poll_flush(cx))?;
        let _ = self.send.finish();
        Poll::Ready(Ok(()))
    }
}

#[derive(Default)]
struct Deframer {
    header: [u8; 4],
    header_len: usize,
    /// What is left of the current frame.
    remaining: usize,
    ended: bool,
}

impl Deframer {
    /// Reads some payload with `source`. No bytes means the clean end.
    fn read(
        &mut self,
        output: &mut [u8],
        mut source: impl FnMut(&mut [u8]) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let mut read_some = |buffer: &mut [u8]| match ready!(source(buffer)) {
            Ok(0) => Poll::Ready(Err(cut())),
            other => Poll::Ready(other),
        };
        while self.remaining == 0 && !self.ended {
            self.header_len += ready!(read_some(&mut self.header[self.header_len..]))?;
            if self.header_len == self.header.len() {
                self.header_len = 0;
                self.remaining = u32::from_be_bytes(self.header) as usize;
                self.ended = self.remaining == 0;
            }
        }
        let room = output.len().min(self.remaining);
        if room == 0 {
            return Poll::Ready(Ok(0));
        }
        let count = ready!(read_some(&mut output[..room]))?;
        self.remaining -= count;
        Poll::Ready(Ok(count))
    }
}

pub(super) fn read_error(error: ReadError) -> io::Error {
    match error {
        ReadError::ConnectionLost(error) => to_io_error(error),
        _ => cut(),
    }
}

/// Always a broken pipe, which tells the relay that an end read after it is still a true one.
fn write_error(error: WriteError) -> io::Error {
    let cause = match error {
        WriteError::ConnectionLost(error) => to_io_error(error),
        _ => cut(),
    };
    io::Error::new(io::ErrorKind::BrokenPipe, cause)
}

fn cut() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionReset, "the peer cut the stream")
}

const MAX_FRAME: usize = 64 << 10;

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads `wire` in random pieces with random stalls, and says whether it ended cleanly.
    fn deframe(mut wire: &[u8], random: &mut fastrand::Rng) -> (Vec<u8>, bool) {
        let (mut deframer, mut payload) = (Deframer::default(), Vec::new());
        loop {
            let mut output = vec![0; random.usize(1..20)];
            let source = |buffer: &mut [u8]| match random.usize(..5).min(buffer.len()) {
                0 => Poll::Pending,
                count => Poll::Ready(io::Read::read(&mut wire, &mut buffer[..count])),
            };
            match deframer.read(&mut output, source) {
                Poll::Pending => {}
                Poll::Ready(Ok(0)) => return (payload, true),
                Poll::Ready(Ok(count)) => payload.extend(&output[..count]),
                Poll::Ready(Err(_)) => return (payload, false),
            }
        }
    }

    #[test]
    fn only_a_whole_stream_looks_complete() {
        let mut random = fastrand::Rng::with_seed(9000);
        for _ in 0..50 {
            let (mut wire, mut payload) = (Vec::new(), Vec::new());
            for _ in 0..random.usize(..5) {
                let frame = Vec::from_iter((0..random.usize(1..30)).map(|_| random.u8(..2)));
                wire.put_u32(frame.len() as u32);
                wire.extend(&frame);
                payload.extend(frame);
            }
            wire.put_u32(0);
            assert_eq!(deframe(&wire, &mut random), (payload.clone(), true));
            for length in 0..wire.len() {
                let (prefix, complete) = deframe(&wire[..length], &mut random);
                assert!(payload.starts_with(&prefix) && !complete);
            }
        }
    }
}
