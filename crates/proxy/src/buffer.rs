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
        size: Size,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<Option<Self>>> {
        let mut chunk = Self::empty(size);
        let mut buffer = ReadBuf::new(&mut chunk.buffer[GAP..]);
        ready!(Pin::new(source).poll_read(cx, &mut buffer))?;
        chunk.end += buffer.filled().len();
        Poll::Ready(Ok((chunk.end > GAP).then_some(chunk)))
    }

    pub(crate) fn empty(size: Size) -> Self {
        let spare = SPARE.with_borrow_mut(|spare| spare[size as usize].pop());
        Self {
            buffer: spare.unwrap_or_else(|| vec![0; GAP + size.bytes()].into()),
            start: GAP,
            end: GAP,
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
        let size = match self.buffer.len() == GAP + Size::Usual.bytes() {
            true => Size::Usual,
            false => Size::Large,
        };
        // The lists are gone only while their thread exits.
        let _ = SPARE.try_with(|spare| {
            let spare = &mut spare.borrow_mut()[size as usize];
            if spare.len() * size.bytes() < SPARE_BYTES {
                spare.push(mem::take(&mut self.buffer));
            }
        });
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Size {
    Usual,
    /// For a fast stream, which then needs a quarter of the system calls. A slow one would only
    /// hold more memory, and show its progress in larger steps.
    Large,
}

impl Size {
    pub(crate) const fn bytes(self) -> usize {
        match self {
            Self::Usual => 64 << 10,
            Self::Large => 256 << 10,
        }
    }
}

thread_local! {
    /// Unused buffers of each size.
    static SPARE: RefCell<[Vec<Box<[u8]>>; 2]> = const { RefCell::new([Vec::new(), Vec::new()]) };
}

/// Bytes left unused at the start of a buffer. glibc puts a large one 16 bytes into a page, and Zen 3
/// copies fifteen times more slowly when the target is up to 31 bytes further into its page than the
/// source is. The kernel's buffers often start on a page.
const GAP: usize = 64;
/// What a thread keeps of each size: enough for one QUIC stream's largest window.
const SPARE_BYTES: usize = 2 << 20;
