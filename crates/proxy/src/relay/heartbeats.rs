//! When one proxy tells another, over TCP, that the other's bytes are still on their way.
//!
//! TLS libraries accept only a few key updates with no data between them. So the pauses grow with
//! the time that the heartbeats have gone on, and whoever hears them grows as patient.

use std::time::Duration;

use tokio::time::Instant;

/// The heartbeats that were sent, or heard, since the last data.
pub(super) struct Heartbeats {
    count: u8,
    first: Instant,
    last: Instant,
}

impl Heartbeats {
    pub(super) fn new() -> Self {
        let now = Instant::now();
        Self {
            count: 0,
            first: now,
            last: now,
        }
    }

    pub(super) fn note(&mut self) {
        self.last = Instant::now();
        if self.count == 0 {
            self.first = self.last;
        }
        self.count = self.count.saturating_add(1);
    }

    pub(super) fn restart(&mut self) {
        (self.count, self.first) = (0, self.last);
    }

    /// Whether to send the next.
    pub(super) fn is_due(&self, close_timeout: Duration) -> bool {
        let pause = (close_timeout / 2).max(self.span() * 2 / 3);
        self.count < MAX_IN_A_ROW && self.last.elapsed() >= pause
    }

    /// Whether the next may yet be heard. The close timeout starts only after that.
    pub(super) fn may_go_on(&self) -> bool {
        self.last.elapsed() < self.span()
    }

    fn span(&self) -> Duration {
        self.last - self.first
    }
}

/// Go allows 16 messages in a row that carry no data, and two may have been session tickets.
const MAX_IN_A_ROW: u8 = 14;
