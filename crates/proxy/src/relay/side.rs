//! One leg of a relay, and the copying of its bytes to the other.

use std::io::{self, ErrorKind};
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use prometheus_client::metrics::counter::Counter;
use tokio::time::Instant;

use crate::buffer::{Chunk, Size};
use crate::leg::{Input, Leg, Peer};

pub(super) struct Side<'a, L> {
    pub(super) leg: &'a mut L,
    pub(super) health: Health,
    /// Set on the side that went wrong first.
    pub(super) error: Option<io::Error>,
    /// The peer left without a `close_notify`.
    pub(super) unclean: bool,
    allow_unclean_close: bool,
    flow: Flow,
    forwarded: &'a Counter,
    /// How many bytes from this side have been written since the last look.
    written: u64,
    /// The leg's mark at the last look.
    mark: u64,
}

/// What is known of a side's peer. It only ever gets worse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Health {
    Present,
    Left,
    Failed,
}

/// What a look found out about one direction.
pub(super) struct Delivery {
    pub(super) moved: bool,
    pub(super) waiting: bool,
    pub(super) unsent: bool,
    pub(super) timed_since: Option<Instant>,
}

/// The state of the direction that starts at a side.
enum Flow {
    Reading,
    Writing(Chunk),
    Flushing,
    Ending,
    /// Every byte and the end have been passed on.
    Done,
    /// The other side has gone. Reading goes on, since a peer that is stuck in a write might
    /// never read the last bytes that we hold for it.
    Discarding,
    /// Over, with no end passed on.
    Stopped,
}

impl<'a, L: Leg> Side<'a, L> {
    pub(super) fn new(leg: &'a mut L, forwarded: &'a Counter, allow_unclean_close: bool) -> Self {
        Self {
            leg,
            health: Health::Present,
            error: None,
            unclean: false,
            allow_unclean_close,
            flow: Flow::Reading,
            forwarded,
            written: 0,
            mark: 0,
        }
    }

    pub(super) fn is_done(&self) -> bool {
        matches!(self.flow, Flow::Done)
    }

    pub(super) fn is_forwarding(&self) -> bool {
        !matches!(self.flow, Flow::Done | Flow::Discarding | Flow::Stopped)
    }

    /// Does one read from this side or one write to `sink`. Ready means that there may be more.
    pub(super) fn step<S: Leg>(
        &mut self,
        sink: &mut Side<'_, S>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        let writer = Pin::new(&mut *sink.leg);
        let next = match &mut self.flow {
            Flow::Reading => {
                let size = match self.written >= FAST {
                    true => S::LARGEST_WRITE,
                    false => Size::Usual,
                };
                let input = ready!(self.leg.poll_input(size, cx));
                Ok(self.receive(input, sink))
            }
            Flow::Writing(chunk) => match ready!(writer.poll_write(cx, chunk.bytes())) {
                Ok(0) => Err(ErrorKind::WriteZero.into()),
                Ok(count) => {
                    self.forwarded.inc_by(count as u64);
                    self.written += count as u64;
                    if !chunk.consume(count) {
                        return Poll::Ready(());
                    }
                    Ok(Flow::Flushing)
                }
                Err(error) => Err(error),
            },
            Flow::Flushing => ready!(writer.poll_flush(cx)).map(|()| Flow::Reading),
            Flow::Ending => match ready!(writer.poll_shutdown(cx)) {
                // A peer that has finished and left misses nothing by not hearing our end.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(Flow::Done),
                ended => ended.map(|()| Flow::Done),
            },
            Flow::Discarding => {
                match ready!(self.leg.poll_input(Size::Usual, cx)) {
                    // One read for each turn, so that an endless sender delays nothing else.
                    Ok(Input::Bytes(_)) => cx.waker().wake_by_ref(),
                    _ => self.flow = Flow::Stopped,
                }
                return Poll::Pending;
            }
            Flow::Done | Flow::Stopped => return Poll::Pending,
        };
        match next {
            Ok(flow) => self.flow = flow,
            // The sink may have answered before it broke, so its own direction goes on.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                sink.lose(Health::Left, Some(error), self);
            }
            Err(error) => sink.lose(Health::Failed, Some(error), self),
        }
        Poll::Ready(())
    }

    /// Looks at this side's leg, and says how the bytes from `source` are getting on.
    pub(super) fn look(&mut self, source: &mut Side<'_, impl Leg>, ending: bool) -> Delivery {
        let outlook = self.leg.look(ending);
        match outlook.peer {
            Peer::Present => {}
            // This is no fault unless there turns out to be something to write to it.
            Peer::Left => self.health = self.health.max(Health::Left),
            // That is the reset which reading has already found harmless.
            Peer::Failed(_) if self.unclean && self.health == Health::Left => {}
            Peer::Failed(error) => self.lose(Health::Failed, Some(error), source),
        }
        let present = self.health == Health::Present;
        let taken = mem::replace(&mut self.mark, outlook.mark) != outlook.mark;
        let blocked = matches!(
            source.flow,
            Flow::Writing(_) | Flow::Flushing | Flow::Ending
        );
        Delivery {
            moved: mem::take(&mut source.written) > 0 || (present && taken),
            waiting: blocked || (present && outlook.waiting),
            unsent: present && outlook.unsent,
            timed_since: outlook.timed_since,
        }
    }

    fn receive(&mut self, input: io::Result<Input>, sink: &mut Side<'_, impl Leg>) -> Flow {
        self.unclean = matches!(input, Ok(Input::UncleanEnd | Input::UncleanReset));
        match input {
            Ok(Input::Bytes(chunk)) => return Flow::Writing(chunk),
            Ok(Input::End) => return Flow::Ending,
            Ok(Input::UncleanEnd) if self.allow_unclean_close => return Flow::Ending,
            Ok(Input::UncleanEnd | Input::UncleanReset) => self.lose(Health::Left, None, sink),
            Err(error) => {
                // A read error says more than an earlier write error: it may be a TLS alert.
                self.error = None;
                self.lose(Health::Failed, Some(error), sink);
            }
        }
        Flow::Stopped
    }

    /// Records that nothing more can be written to this side.
    fn lose(&mut self, health: Health, error: Option<io::Error>, other: &mut Side<'_, impl Leg>) {
        self.health = self.health.max(health);
        if self.error.is_none() && other.error.is_none() {
            self.error = error;
        }
        if other.is_forwarding() {
            other.flow = Flow::Discarding;
        }
    }
}

/// A direction that moves this much between two looks gets large buffers. It is more than the
/// kernel usually takes for a reader that has stalled.
const FAST: u64 = 4 << 20;
