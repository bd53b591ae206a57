//! How long a connection may go without progress.

use std::time::Duration;

use tokio::time::Instant;

/// How near a connection is to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    /// One direction has ended, and both peers are still there.
    HalfClosed,
    /// One peer has gone, and what it sent may well be complete.
    Deserted,
    /// One leg has failed.
    Cut,
}

pub(super) struct Clock {
    close_timeout: Duration,
    phase: Phase,
    /// The timeout counts from here: the last progress, or the start of the phase.
    started: Instant,
    /// Since when bytes have waited for a reader without moving, if any do.
    stalled: Option<Instant>,
    /// The longest such wait that has ended in progress.
    longest_stall: Duration,
}

impl Clock {
    pub(super) fn new(close_timeout: Duration) -> Self {
        Self {
            close_timeout,
            phase: Phase::Open,
            started: Instant::now(),
            stalled: None,
            longest_stall: Duration::ZERO,
        }
    }

    /// The time between looks at the legs.
    pub(super) fn period(&self) -> Duration {
        (self.close_timeout / 4).clamp(MIN_PERIOD, MAX_PERIOD)
    }

    /// Takes in one look: whether bytes have `moved` since the last, and whether some are still
    /// `waiting` for a reader.
    pub(super) fn has_run_out(&mut self, phase: Phase, moved: bool, waiting: bool) -> bool {
        let now = Instant::now();
        if moved && let Some(since) = self.stalled.take() {
            self.longest_stall = self.longest_stall.max(now - since);
        }
        self.stalled = waiting.then(|| self.stalled.unwrap_or(now));

        let longest = self.close_timeout.max(GRACE);
        let limit = match (phase, waiting) {
            // While both peers are there, a reader may take as long as it likes.
            (Phase::Open, _) | (Phase::HalfClosed, true) => None,
            (Phase::HalfClosed | Phase::Deserted, false) => Some(self.close_timeout),
            (Phase::Deserted, true) => Some(longest),
            // TCP shows a slow reader's progress only in large steps, so this allows for its pace.
            (Phase::Cut, _) => Some((2 * self.longest_stall).clamp(GRACE, longest)),
        };
        match limit {
            Some(limit) if !moved && phase == self.phase => now - self.started >= limit,
            _ => {
                (self.phase, self.started) = (phase, now);
                false
            }
        }
    }
}

/// How long the last bytes of a failed connection wait for a reader that takes none.
const GRACE: Duration = Duration::from_secs(5);
const MIN_PERIOD: Duration = Duration::from_millis(10);
const MAX_PERIOD: Duration = Duration::from_secs(1);
