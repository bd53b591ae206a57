//! TCP and unix streams behind one type.

use std::fmt;
use std::io::{self, ErrorKind, IoSlice};
use std::mem;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::Instant;

use self::records::Records;
use self::wire::KEEPALIVE_TIME;
use crate::buffer::{Chunk, Size};
use crate::leg::{Input, Leg, Outlook, Peer};

pub(crate) use self::wire::{Condition, Setting, Wire, tune};

mod dial;
#[cfg(target_os = "linux")]
mod neighbour;
mod records;
mod wire;

/// A connected TCP or unix stream.
pub struct Socket {
    wire: Box<dyn Wire>,
    /// rustls asks for 4 KiB at a time, which would cost a system call each.
    read_ahead: Option<Chunk>,
    read_size: Size,
    records: Records,
    /// The kernel reports an error only once, and reads then see a false end. So it is kept here.
    failure: Option<ErrorKind>,
    written: u64,
    /// Only the shutdown follows what is being written.
    last_write: bool,
    ended: bool,
    has_keep_alive: bool,
    /// What the last look found.
    seen: Option<Condition>,
    /// Since when the peer has answered nothing that we sent.
    unanswered_since: Option<Instant>,
    /// What a peer on this host had yet to read at the last look, and how often that has changed.
    peer_unread: Option<u32>,
    peer_reads: u64,
}

impl Socket {
    pub(crate) fn new(wire: impl Wire + 'static) -> Self {
        Self {
            wire: Box::new(wire),
            read_ahead: None,
            read_size: Size::Usual,
            records: Records::default(),
            failure: None,
            written: 0,
            last_write: false,
            ended: false,
            has_keep_alive: false,
            seen: None,
            unanswered_since: None,
            peer_unread: None,
            peer_reads: 0,
        }
    }

    /// Makes closing send a reset, until the write side has been shut down in good order.
    ///
    /// The kernel holds this setting, so it covers a killed process too.
    pub(crate) fn reset_unless_finished(&self) {
        self.wire.set(Setting::ResetOnClose(true));
    }

    /// Sends keep-alives after this much silence. Otherwise a relay's first look sets the usual time.
    pub(crate) fn keep_alive_after(&mut self, time: Duration) {
        self.has_keep_alive = true;
        self.wire.set(Setting::KeepAlive(time));
    }

    /// Sends keep-alives after the usual time, unless another has been set.
    pub(crate) fn keep_alive(&mut self) {
        if !self.has_keep_alive {
            self.keep_alive_after(KEEPALIVE_TIME);
        }
    }

    /// Waits for the peer's first byte. False means that it left without sending one.
    pub(crate) async fn has_input(&mut self) -> bool {
        let first = std::future::poll_fn(|cx| self.poll_chunk(cx)).await;
        self.read_ahead = first.ok().flatten();
        self.read_ahead.is_some()
    }

    /// The bytes that have been received, but not yet read.
    pub(crate) fn unread(&self) -> &[u8] {
        self.read_ahead.as_ref().map_or(&[], Chunk::bytes)
    }

    /// The address that the peer connected to.
    pub(crate) fn local_address(&self) -> Option<SocketAddr> {
        self.wire.local_address()
    }

    /// Where the bytes that were read through [`AsyncRead`] stand, if they are TLS.
    pub(crate) fn records(&self) -> Records {
        self.records
    }

    pub(crate) fn has_sent_everything(&self) -> bool {
        !self.wire.examine().queued
    }

    pub(crate) fn read_ahead_by(&mut self, size: Size) {
        self.read_size = size;
    }

    /// Lets the last write share a packet with the FIN, which spares the peer a wake-up.
    pub(crate) fn expect_shutdown(&mut self) {
        self.last_write = true;
    }

    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Chunk>>> {
        if let Some(chunk) = self.read_ahead.take() {
            return Poll::Ready(Ok(Some(chunk)));
        }
        let read = ready!(Chunk::poll_read(&mut self.wire, self.read_size, cx));
        let has_ended = matches!(read, Ok(None));
        Poll::Ready(self.note_read(read, has_ended))
    }

    /// Reads what is not TLS, with no buffer in between unless that saves a system call.
    pub(crate) fn poll_read_plaintext(
        &mut self,
        cx: &mut Context<'_>,
        output: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = output.remaining();
        if room < SMALL_READ || self.read_ahead.is_some() {
            return Pin::new(self).poll_read(cx, output);
        }
        let read = ready!(Pin::new(&mut self.wire).poll_read(cx, output));
        let has_ended = read.is_ok() && output.remaining() == room;
        Poll::Ready(self.note_read(read, has_ended))
    }

    fn note_read<T>(&mut self, read: io::Result<T>, has_ended: bool) -> io::Result<T> {
        match self.failure {
            // A broken pipe means that the peer had ended its stream first.
            Some(failure) if has_ended && failure != ErrorKind::BrokenPipe => Err(failure.into()),
            _ => self.note(read),
        }
    }

    fn note<T>(&mut self, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| _ = self.failure.get_or_insert(error.kind()))
    }

    fn note_write(&mut self, result: io::Result<usize>) -> io::Result<usize> {
        let (before, count) = (self.written, self.note(result)?);
        self.written += count as u64;
        // Most connections are short, and are spared this system call.
        if before < MUCH && self.written >= MUCH {
            self.wire.set(Setting::ShortQueue);
        }
        Ok(count)
    }

    fn watch_for_reads(&mut self) {
        let before = mem::replace(&mut self.peer_unread, self.wire.peer_unread());
        let has_changed = before.zip(self.peer_unread).is_some_and(|(a, b)| a != b);
        self.peer_reads += u64::from(has_changed);
    }

    /// Gives up on a peer that has vanished. Linux would retransmit to it for a quarter of an
    /// hour, and `TCP_USER_TIMEOUT` would also end connections whose reader has merely paused.
    fn watch_for_silence(&mut self, now: Condition) {
        if now.unanswered == 0 || self.seen.is_some_and(|seen| seen.mark != now.mark) {
            self.unanswered_since = None;
            return;
        }
        let since = self.unanswered_since.get_or_insert_with(Instant::now);
        // One lost packet proves nothing, and probes of a full window can be minutes apart.
        if now.unanswered > 1 && since.elapsed() >= VANISHED && self.failure.is_none() {
            self.failure = Some(ErrorKind::TimedOut);
            self.wire.set(Setting::StopReading);
        }
    }
}

impl Leg for Socket {
    fn poll_input(&mut self, size: Size, cx: &mut Context<'_>) -> Poll<io::Result<Input>> {
        self.read_size = size;
        (self.poll_chunk(cx)).map_ok(|chunk| chunk.map_or(Input::End, Input::Bytes))
    }

    fn look(&mut self, ending: bool) -> Outlook {
        let now = self.wire.examine();
        self.keep_alive();
        if ending && self.written >= MUCH && !now.waiting && now.unanswered == 0 {
            self.wire.set(Setting::AskForWindow);
        }
        // Most connections that get a look at all end with the first.
        if ending && self.written > 0 && self.seen.is_some() {
            self.watch_for_reads();
        }
        self.watch_for_silence(now);
        self.seen = Some(now);

        // After our end, the error is the same whether or not the peer finished before it reset.
        // Only reading tells those apart, and only if the error is left in place.
        if now.has_error && !self.ended && self.failure.is_none() {
            self.failure = self.wire.take_error().map(|error| error.kind());
        }
        let peer = match self.failure {
            Some(ErrorKind::BrokenPipe) => Peer::Left,
            Some(failure) => Peer::Failed(failure.into()),
            None if now.has_error || (now.closed && !self.ended) => Peer::Left,
            None => Peer::Present,
        };
        Outlook {
            mark: now.mark + self.peer_reads,
            waiting: now.waiting,
            unsent: now.waiting,
            peer,
            timed_since: None,
        }
    }
}

impl fmt::Debug for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.wire.fmt(f)
    }
}

impl From<TcpStream> for Socket {
    fn from(stream: TcpStream) -> Self {
        Self::new(stream)
    }
}

impl From<UnixStream> for Socket {
    fn from(stream: UnixStream) -> Self {
        Self::new(stream)
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        output: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let Some(mut chunk) = ready!(self.poll_chunk(cx))? {
            let count = chunk.bytes().len().min(output.remaining());
            output.put_slice(&chunk.bytes()[..count]);
            self.records.pass(&chunk.bytes()[..count]);
            if !chunk.consume(count) {
                self.read_ahead = Some(chunk);
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let held = self.last_write.then(|| self.wire.write_held(bytes));
        let written = match held.flatten() {
            Some(written) => written,
            None => ready!(Pin::new(&mut self.wire).poll_write(cx, bytes)),
        };
        Poll::Ready(self.note_write(written))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        // `send` goes straight to the socket, and `writev` through the file layer first.
        if let [only] = slices {
            return self.poll_write(cx, only);
        }
        let written = ready!(Pin::new(&mut self.wire).poll_write_vectored(cx, slices));
        Poll::Ready(self.note_write(written))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // The stream is whole, so the kernel may go on delivering it after we close.
        self.wire.set(Setting::ResetOnClose(false));
        self.ended = true;
        Pin::new(&mut self.wire).poll_shutdown(cx)
    }
}

/// With less than this written to a socket, its reader cannot be far behind.
const MUCH: u64 = 32 << 10;
/// hyper first reads just enough to tell which HTTP a caller speaks.
const SMALL_READ: usize = 1 << 10;
/// How long a peer may leave our packets unanswered.
const VANISHED: Duration = Duration::from_secs(60);
