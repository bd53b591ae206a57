//! What the relay needs from a stream, whatever carries it.

use std::io;
use std::task::{Context, Poll};

use tokio::io::AsyncWrite;
use tokio::time::Instant;

use crate::buffer::{Chunk, Size};

/// One of the two streams of a proxied connection.
///
/// `poll_shutdown` ends our direction on purpose. Dropping a leg before that must look like a
/// failure to its peer.
pub(crate) trait Leg: AsyncWrite + Unpin + Send {
    /// The largest buffers that are worth filling for this leg.
    const LARGEST_WRITE: Size = Size::Large;

    /// The peer's next bytes, in a buffer of at most `size`, or the way in which they ended.
    fn poll_input(&mut self, size: Size, cx: &mut Context<'_>) -> Poll<io::Result<Input>>;

    /// Finds out what reads and writes do not show, because a stalled relay makes none.
    ///
    /// `ending` says that a timeout depends on the answer, which is then worth a packet.
    fn look(&mut self, ending: bool) -> Outlook;

    /// Tells the peer whether its bytes have `moved` on since the last report, and whether some are
    /// still `waiting`, so that a proxy there does not give up on them.
    fn report(&mut self, _moved: bool, _waiting: bool) {}

    /// Does any work that must go on while the relay neither reads nor writes.
    fn upkeep(&mut self, _cx: &mut Context<'_>) {}
}

pub(crate) enum Input {
    Bytes(Chunk),
    /// The peer ended its direction on purpose.
    End,
    /// The stream ended between TLS records, with no `close_notify`. Anyone on the path could
    /// have caused that.
    UncleanEnd,
    /// The peer reset the connection in answer to our end, which it did not wait to read.
    UncleanReset,
}

/// The state of a leg at one moment.
#[derive(Debug, Default)]
pub(crate) struct Outlook {
    /// A number that changes whenever the peer takes more of our bytes.
    pub(crate) mark: u64,
    /// Some of our bytes are still on their way to whoever reads them.
    pub(crate) waiting: bool,
    /// Dropping the leg now would lose some of them.
    pub(crate) unsent: bool,
    pub(crate) peer: Peer,
    /// Since when the peer may have taken our pauses for silence, if it is one that times them.
    pub(crate) timed_since: Option<Instant>,
}

#[derive(Debug, Default)]
pub(crate) enum Peer {
    #[default]
    Present,
    /// It reads no more, but what it sent may well be complete.
    Left,
    Failed(io::Error),
}
