//! Whether a signer is used enough for a batch to pay.
//!
//! A batch costs milliseconds to make, and its first signature toward each peer is larger than one by
//! the owner key. An endpoint that signs now and then would pay both every time.

use std::time::Duration;

use crate::params::BATCH_LIFETIME;

/// When a signer makes batches.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Supply {
    /// Copies of this process would go unnoticed.
    Never,
    OnDemand,
    /// The batches are published ahead of their use.
    Always,
}

/// Times are readings of the monotonic clock.
#[derive(Clone, Copy, Default)]
pub(crate) struct Demand {
    /// The latest requests for a key, oldest first.
    requests: [Option<Duration>; ENOUGH_REQUESTS],
}

impl Demand {
    pub(crate) fn note_request(&mut self, now: Duration) {
        self.requests.rotate_left(1);
        self.requests[ENOUGH_REQUESTS - 1] = Some(now);
    }

    pub(crate) fn is_enough(&self, now: Duration) -> bool {
        match self.requests {
            [Some(oldest), .., Some(latest)] => {
                latest < oldest + BATCH_LIFETIME && now < latest + LINGER
            }
            _ => false,
        }
    }
}

/// Within one batch's lifetime. From the third use on, a batch also saves bytes.
const ENOUGH_REQUESTS: usize = 3;
/// Short, so that no batch outlives the last request by much more than its own lifetime.
const LINGER: Duration = Duration::from_secs(30);
