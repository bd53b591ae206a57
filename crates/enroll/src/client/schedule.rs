//! When to renew, and when to try again. All times scale with the certificate's life.

use std::time::{Duration, Instant, SystemTime};

use super::Error;
use super::error::Kind;
use super::held::Held;

/// A new one is due at once, since the lists on disk may be old.
#[derive(Debug, Default)]
pub(super) struct Schedule {
    renew_at: Option<SystemTime>,
    /// Rounds that have failed in a row.
    failures: u32,
    retry_at: Option<Instant>,
    /// Whether it was a request for a certificate that failed. Other rounds then leave that out.
    backing_off: bool,
}

impl Schedule {
    /// How long until the next round that cannot wait for the regular fetch.
    pub(super) fn due(&self, now: SystemTime) -> Duration {
        let wait = match (self.retry_at, self.renew_at) {
            (Some(retry_at), _) => retry_at.saturating_duration_since(Instant::now()),
            (None, Some(renew_at)) => renew_at.duration_since(now).unwrap_or_default(),
            (None, None) => Duration::ZERO,
        };
        // Timers stand still while a machine sleeps, so the wall clock is read again now and then.
        wait.min(LONGEST_WAIT)
    }

    /// Whether a round may ask for a certificate.
    pub(super) fn may_ask(&self) -> bool {
        !self.backing_off || self.retry_at.is_none_or(|time| time <= Instant::now())
    }

    /// `asked` is whether the round wanted a certificate and was allowed to ask for it.
    pub(super) fn record(&mut self, held: Option<&Held>, asked: bool, outcome: &Result<(), Error>) {
        self.renew_at = held.map(Held::renew_at);
        if !asked && !self.may_ask() {
            return;
        }
        let Err(error) = outcome else {
            (self.failures, self.retry_at, self.backing_off) = (0, None, false);
            return;
        };
        let life = held.map_or(WHILE_JOINING, Held::life);
        let steps = match error.kind {
            Kind::Refused | Kind::Throttled => u32::MAX,
            _ => self.failures,
        };
        let wait = backoff(life, steps).mul_f64(0.5 + fastrand::f64() / 2.0);
        self.failures = self.failures.saturating_add(1);
        self.retry_at = Some(Instant::now() + wait);
        self.backing_off = asked;
    }
}

/// How long after receipt a certificate with `life` left is renewed. `jitter` is from 0 to 1.
pub(super) fn renewal_age(life: Duration, jitter: f64) -> Duration {
    // Certificates get shorter as their issuer nears expiry. The minimum prevents a flood of renewals.
    life.mul_f64(2.0 / 3.0 + jitter / 20.0).max(LEAST_AGE)
}

/// Doubles up to a thirtieth of the life, which leaves some ten attempts before expiry.
fn backoff(life: Duration, steps: u32) -> Duration {
    let first = (life / 1000).clamp(Duration::from_millis(100), Duration::from_secs(1));
    let last = (life / 30).clamp(Duration::from_millis(500), LONGEST_WAIT);
    first.saturating_mul(1 << steps.min(20)).min(last)
}

const LEAST_AGE: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// Stands in for the life of a first certificate, so that attempts are at most 10 s apart.
const WHILE_JOINING: Duration = Duration::from_secs(300);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renewal_and_retries_scale_with_the_life() {
        let (day, seconds) = (Duration::from_secs(86_400), Duration::from_secs);
        let ages = [0.0, 1.0].map(|jitter| renewal_age(day, jitter).as_secs_f64().round());
        assert_eq!(ages, [57_600.0, 61_920.0]);
        assert_eq!(renewal_age(Duration::ZERO, 0.5), LEAST_AGE);
        let waits = [0, 1, 5, u32::MAX].map(|steps| backoff(day, steps));
        assert_eq!(waits, [1, 2, 32, 300].map(seconds));
        assert_eq!(backoff(seconds(30), u32::MAX), seconds(1));
    }

    #[test]
    fn fetches_in_between_neither_repeat_a_refused_request_nor_forget_it() {
        let mut schedule = Schedule::default();
        schedule.record(None, true, &Err(Error::new(Kind::Refused, "no")));
        // Far enough ahead for any machine.
        schedule.retry_at = Some(Instant::now() + LONGEST_WAIT);
        schedule.record(None, false, &Ok(()));
        assert!(!schedule.may_ask());
        schedule.record(None, true, &Ok(()));
        assert!(schedule.may_ask());
    }
}
