//! The age of a peer's signature.

use std::time::Duration;

use rustls::pki_types::UnixTime;

/// A reading of both clocks, so that neither a step nor a suspension can stretch an age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment {
    pub(crate) monotonic: Duration,
    pub(crate) wall: UnixTime,
}

impl Moment {
    pub(crate) fn age_at(self, now: Self) -> Duration {
        // The wall clock is read in whole seconds, which can add up to one.
        let by_wall = now.wall.as_secs().saturating_sub(self.wall.as_secs() + 1);
        let by_monotonic = now.monotonic.saturating_sub(self.monotonic);
        by_monotonic.max(Duration::from_secs(by_wall))
    }
}
