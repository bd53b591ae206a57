//! A token bucket that is one timestamp.

use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub(crate) struct Rate {
    pub(crate) per_second: u32,
    pub(crate) burst: u32,
}

/// The moment at which the bucket will be full again.
#[derive(Clone, Copy)]
pub(crate) struct Bucket(pub(crate) Instant);

impl Bucket {
    /// Takes a token, or says how long it is until there is one.
    pub(crate) fn take(&mut self, rate: Rate, now: Instant) -> Result<(), Duration> {
        let interval = Duration::from_secs(1) / rate.per_second;
        let full_at = self.0.max(now) + interval;
        let wait = (full_at - now).saturating_sub(interval * rate.burst);
        if !wait.is_zero() {
            return Err(wait);
        }
        self.0 = full_at;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allows_a_burst_and_then_the_rate() {
        let (rate, start) = (
            Rate {
                per_second: 10,
                burst: 3,
            },
            Instant::now(),
        );
        let mut bucket = Bucket(start);
        let mut taken_at = |millis| {
            let now = start + Duration::from_millis(millis);
            std::iter::from_fn(|| bucket.take(rate, now).ok()).count()
        };
        assert_eq!(
            [0, 99, 100, 300, 60_000].map(&mut taken_at),
            [3, 0, 1, 2, 3]
        );
    }
}
