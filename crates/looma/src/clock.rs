//! The two clocks.

use std::time::{Duration, SystemTime};

/// The source of time for an [`Instance`](crate::Instance). Tests supply one that they can move.
pub trait Clock: Send + Sync {
    /// The time of day, which may be stepped either way.
    fn wall(&self) -> SystemTime;

    /// Time since any fixed moment. It never goes back and is never stepped.
    fn monotonic(&self) -> Duration;
}

pub(crate) struct SystemClock;

impl Clock for SystemClock {
    fn wall(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + weftls_os::coarse_wall_time()
    }

    fn monotonic(&self) -> Duration {
        weftls_os::coarse_monotonic_time()
    }
}

/// One reading of both clocks.
#[derive(Clone, Copy)]
pub(crate) struct Now {
    /// Since 1970.
    pub(crate) wall: Duration,
    pub(crate) monotonic: Duration,
}

impl Now {
    pub(crate) fn read(clock: &dyn Clock) -> Self {
        Self {
            wall: since_1970(clock.wall()),
            monotonic: clock.monotonic(),
        }
    }

    pub(crate) fn plus(self, time: Duration) -> Self {
        Self {
            wall: self.wall + time,
            monotonic: self.monotonic + time,
        }
    }

    /// The later reading of each clock.
    pub(crate) fn latest(self, other: Self) -> Self {
        Self {
            wall: self.wall.max(other.wall),
            monotonic: self.monotonic.max(other.monotonic),
        }
    }

    /// The time until either clock reaches `deadline`.
    pub(crate) fn time_to(self, deadline: Self) -> Duration {
        let wall = deadline.wall.saturating_sub(self.wall);
        wall.min(deadline.monotonic.saturating_sub(self.monotonic))
    }

    /// Whether both clocks have reached `deadline`.
    pub(crate) fn is_past(self, deadline: Self) -> bool {
        deadline.wall <= self.wall && deadline.monotonic <= self.monotonic
    }

    /// Milliseconds between the clocks. Only a step, a suspension or a restored snapshot moves it.
    pub(crate) fn offset(&self) -> i64 {
        millis(self.wall) as i64 - millis(self.monotonic) as i64
    }
}

pub(crate) fn millis(time: Duration) -> u64 {
    time.as_secs() * 1000 + u64::from(time.subsec_millis())
}

pub(crate) fn since_1970(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
}

/// `seconds` must be at most [`LAST_SECOND`].
pub(crate) fn system_time(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
}

/// The latest time that the wire format allows. Every platform can represent it.
pub(crate) const LAST_SECOND: u64 = (1 << 40) - 1;
