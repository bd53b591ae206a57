//! The system's clocks, moved by a test. The QUIC tests use this too.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant, SystemTime};

pub(crate) struct TestClock {
    started: Instant,
    wall_at_start: SystemTime,
    skipped_seconds: AtomicU64,
}

impl TestClock {
    /// A clock whose time of day is wrong by this much.
    pub(crate) fn off_by(seconds: i64) -> Arc<Self> {
        let (now, error) = (
            SystemTime::now(),
            Duration::from_secs(seconds.unsigned_abs()),
        );
        Arc::new(Self {
            started: Instant::now(),
            wall_at_start: if seconds < 0 {
                now - error
            } else {
                now + error
            },
            skipped_seconds: 0.into(),
        })
    }

    pub(crate) fn skip_minutes(&self, minutes: u64) {
        self.skipped_seconds.fetch_add(60 * minutes, SeqCst);
    }
}

impl weftls_looma::Clock for TestClock {
    fn wall(&self) -> SystemTime {
        self.wall_at_start + self.monotonic()
    }

    fn monotonic(&self) -> Duration {
        self.started.elapsed() + Duration::from_secs(self.skipped_seconds.load(SeqCst))
    }
}
