//! Large buffers that a connection borrows only while it has bytes in flight.

use std::cell::RefCell;
use std::io;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};

/// Bytes that were read and are not yet passed on. Never empty while a caller keeps it.
pub(crate) struct Chunk {
    buffer: Box<[u8]>,
    start: usize,
    end: usize,
}

impl Chunk {
    /// Reads once from `source`. `None` is the end of the stream.
    pub(crate) fn poll_read(
        source: &mut (impl AsyncRead + Unpin),
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<Option<Self>>> {
        let mut chunk = Self::empty();
        let mut buffer = ReadBuf::new(&mut chunk.buffer);
        ready!(Pin::new(source).poll_read(cx, &mut buffer))?;
        chunk.end = buffer.filled().len();
        Poll::Ready(Ok((chunk.end > 0).then_some(chunk)))
    }

    pub(crate) fn empty() -> Self {
        let spare = SPARE.with_borrow_mut(Vec::pop);
        Self {
            buffer: spare.unwrap_or_else(|| vec![0; CAPACITY].into()),
            start: 0,
            end: 0,
        }
    }

    /// Appends as many of `bytes` as fit, and returns the rest.
    pub(crate) fn append<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let (fitting, rest) = bytes.split_at(bytes.len().min(self.buffer.len() - self.end));
        self.buffer[self.end..][..fitting.len()].copy_from_slice(fitting);
        self.end += fitting.len();
        rest
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Marks `count` bytes as passed on, and says whether that was the last of them.
    pub(crate) fn consume(&mut self, count: usize) -> bool {
        self.start += count;
        self.start == self.end
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        // The list is gone only while its thread exits.
        let _ = SPARE.try_with(|spare| {
            let mut spare = spare.borrow_mut();
            if spare.len() < SPARES_PER_THREAD {
                spare.push(mem::take(&mut self.buffer));
            }
        });
    }
}

thread_local! {
    static SPARE: RefCell<Vec<Box<[u8]>>> = const { RefCell::new(Vec::new()) };
}

/// Four full TLS records, which is as much as rustls encrypts for one system call.
pub(crate) const CAPACITY: usize = 64 << 10;
/// Enough for one QUIC stream's largest window.
const SPARES_PER_THREAD: usize = 32;
