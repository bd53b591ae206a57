//! When to renew, and when to try again. All times scale with the certificate's life.

use std::time::{Duration, Instant, SystemTime};

use super::error::{Error, Kind};
use super::held::Held;

/// A new one is due at once, since the lists on disk may be old.
#[derive(Debug)]
pub(super) struct Schedule {
    renew_at: Option<SystemTime>,
    /// Rounds that have failed in a row.
    failures: u32,
    retry_at: Option<Instant>,
    /// Whether it was a request for a certificate that failed. Other rounds then leave that out.
    backing_off: bool,
    /// Since when rounds have failed for a certificate's dates.
    doubts_clock: Option<Instant>,
    /// Set if no round can succeed until a clock is corrected.
    clock_fault: Option<Error>,
    /// The two clocks at one moment, to notice when the wall clock is stepped.
    clocks: (Instant, SystemTime),
}

impl Schedule {
    pub(super) fn new() -> Self {
        Self {
            renew_at: None,
            failures: 0,
            retry_at: None,
            backing_off: false,
            doubts_clock: None,
            clock_fault: None,
            clocks: (Instant::now(), SystemTime::now()),
        }
    }

    /// How long until the next round that cannot wait for the regular fetch.
    pub(super) fn due(&self) -> Duration {
        match (self.retry_at, self.renew_at) {
            (Some(retry_at), _) => retry_at.saturating_duration_since(Instant::now()),
            (None, Some(renew_at)) => renew_at
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
            (None, None) => Duration::ZERO,
        }
    }

    pub(super) fn is_failing(&self) -> bool {
        self.retry_at.is_some()
    }

    /// Whether a round may ask for a certificate.
    pub(super) fn may_ask(&self) -> bool {
        !self.backing_off || self.due().is_zero()
    }

    /// Why no round is worth its bytes just now, if none is.
    pub(super) fn clock_fault(&self) -> Option<Error> {
        self.clock_fault.clone().filter(|_| !self.due().is_zero())
    }

    /// Makes a round due if the wall clock has been stepped, or the machine has slept, since the
    /// last call. Returns whether it has.
    pub(super) fn notice_step(&mut self) -> bool {
        let now = (Instant::now(), SystemTime::now());
        let (steady, wall) = std::mem::replace(&mut self.clocks, now);
        let step = (now.1.duration_since(wall + (now.0 - steady)))
            .unwrap_or_else(|backwards| backwards.duration());
        if step > LEAST_STEP {
            (self.failures, self.retry_at) = (0, Some(now.0));
        }
        step > LEAST_STEP
    }

    /// How long until the next call of [`notice_step`](Self::notice_step).
    pub(super) fn step_period(&self) -> Duration {
        // A clock is most often set soon after a start.
        let soon = |since: Instant| (since.elapsed().as_secs() / 30).clamp(1, 10);
        Duration::from_secs(self.doubts_clock.map_or(60, soon))
    }

    /// `asked` is whether the round wanted a certificate and was allowed to ask for it.
    pub(super) fn record(&mut self, held: Option<&Held>, asked: bool, outcome: &Result<(), Error>) {
        self.renew_at = held.map(Held::renew_at);
        let is_clock = (outcome.as_ref()).is_err_and(|error| error.kind == Kind::Clock);
        self.doubts_clock = is_clock.then(|| self.doubts_clock.unwrap_or_else(Instant::now));
        // If our own certificate is within its dates, the CA's clock is the likelier to be wrong.
        let is_hopeless = is_clock && !held.is_some_and(Held::is_current);
        self.clock_fault = outcome.clone().err().filter(|_| is_hopeless);
        if !asked && !self.may_ask() && self.clock_fault.is_none() {
            return;
        }
        let Err(error) = outcome else {
            (self.failures, self.retry_at, self.backing_off) = (0, None, false);
            return;
        };
        let life = held.map_or(WHILE_JOINING, Held::life);
        let wait = match error.kind {
            _ if self.clock_fault.is_some() => match held {
                Some(held) => clock_backoff(life, error.clock_lag, overdue(held), self.failures),
                None => joining_clock_backoff(error.clock_lag, self.failures),
            },
            Kind::Refused | Kind::Throttled => backoff(life, u32::MAX),
            Kind::Unreachable | Kind::Clock => {
                backoff(life, self.failures).min(LONGEST_OUTAGE_WAIT)
            }
            Kind::Untrusted | Kind::Local => backoff(life, self.failures),
        };
        self.failures = self.failures.saturating_add(1);
        self.retry_at = Some(Instant::now() + wait.mul_f64(0.5 + fastrand::f64() / 2.0));
        self.backing_off = asked;
    }
}

/// Doubles up to a thirtieth of the life, which leaves some ten attempts before expiry.
fn backoff(life: Duration, steps: u32) -> Duration {
    let first = (life / 1000).clamp(Duration::from_millis(100), Duration::from_secs(1));
    let last = (life / 30).clamp(Duration::from_millis(500), LONGEST_WAIT);
    first.saturating_mul(1 << steps.min(20)).min(last)
}

/// Grows fourfold up to an eighth of the life. A clock that is known to `lag` is waited out, since
/// setting it ends the wait. Nothing tells us when the CA's clock is set, so waits stay short for as
/// long as the CA would then renew a certificate that is so far `overdue`.
fn clock_backoff(life: Duration, lag: Duration, overdue: Option<Duration>, steps: u32) -> Duration {
    let grown = Duration::from_secs(1 << (2 * steps.min(10)));
    let last = (life / 8).max(Duration::from_secs(1));
    let longest = match overdue {
        Some(overdue) if overdue <= MAX_OUTAGE => LONGEST_WAIT,
        _ => LONGEST_CLOCK_WAIT,
    };
    grown.min(last).max(lag).min(longest)
}

/// Grows by a fifth, so a newcomer waits for a small part of the time that the CA's clock was wrong.
fn joining_clock_backoff(lag: Duration, steps: u32) -> Duration {
    let grown = Duration::from_secs_f64(1.2_f64.powf(steps.min(100).into()));
    grown
        .min(LONGEST_JOINING_WAIT)
        .max(lag)
        .min(LONGEST_CLOCK_WAIT)
}

/// How long ago the certificate expired, if it has.
fn overdue(held: &Held) -> Option<Duration> {
    (held.received + held.life()).elapsed().ok()
}

/// For how long after its expiry the CA renews a certificate that an outage has cost.
const MAX_OUTAGE: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const LEAST_STEP: Duration = Duration::from_secs(5);
const LONGEST_CLOCK_WAIT: Duration = Duration::from_secs(3 * 60 * 60);
const LONGEST_JOINING_WAIT: Duration = Duration::from_secs(60 * 60);
/// An attempt that reaches nobody costs next to nothing.
const LONGEST_OUTAGE_WAIT: Duration = Duration::from_secs(60);
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// Stands in for the life of a first certificate, so that attempts are at most 10 s apart.
const WHILE_JOINING: Duration = Duration::from_secs(300);

#[cfg(test)]
mod tests {
    use super::super::held::tests::{host, root};
    use super::*;

    #[test]
    fn retries_scale_with_the_life() {
        let (day, seconds) = (Duration::from_secs(86_400), Duration::from_secs);
        let waits = [0, 1, 5, u32::MAX].map(|steps| backoff(day, steps));
        assert_eq!(waits, [1, 2, 32, 300].map(seconds));
        assert_eq!(backoff(seconds(30), u32::MAX), seconds(1));
    }

    #[test]
    fn fetches_in_between_neither_repeat_a_refused_request_nor_forget_it() {
        let mut schedule = Schedule::new();
        schedule.record(None, true, &Err(Error::new(Kind::Refused, "no")));
        // Far enough ahead for any machine.
        schedule.retry_at = Some(Instant::now() + LONGEST_WAIT);
        schedule.record(None, false, &Ok(()));
        assert!(!schedule.may_ask());
        schedule.record(None, true, &Ok(()));
        assert!(schedule.may_ask());
    }

    #[test]
    fn a_wrong_clock_costs_few_attempts_a_day() {
        let day = Duration::from_secs(86_400);
        let attempts = |life, lag, overdue| {
            let mut left = day;
            let is_over = |steps: &u32| {
                left = left.saturating_sub(clock_backoff(life, lag, overdue, *steps) / 2);
                left.is_zero()
            };
            (0..).find(is_over).unwrap() + 1
        };
        // With the shortest waits. An attempt takes about 26 KB.
        assert_eq!(attempts(day, day * 20_000, None), 16);
        assert_eq!(attempts(day, Duration::ZERO, Some(day * 8)), 23);
        assert_eq!(joining_clock_backoff(day * 20_000, 0), LONGEST_CLOCK_WAIT);
    }

    #[test]
    fn a_newcomer_waits_for_less_than_half_as_long_as_the_cas_clock_was_wrong() {
        let mut wrong_for = Duration::from_secs(2);
        for steps in (0..200).chain([u32::MAX]) {
            let wait = joining_clock_backoff(Duration::ZERO, steps);
            assert!(wait <= wrong_for / 2 || wait.as_secs() < 5, "{steps}");
            wrong_for += wait / 2;
        }
        assert_eq!(joining_clock_backoff(Duration::ZERO, 45).as_secs(), 3600);
    }

    #[test]
    fn a_ca_whose_clock_is_set_is_found_in_minutes_while_it_would_still_renew() {
        let day = Duration::from_secs(86_400);
        for life in [day, day * 90] {
            for overdue in [Duration::ZERO, day * 3, day * 7] {
                let wait = clock_backoff(life, Duration::ZERO, Some(overdue), u32::MAX);
                assert_eq!(wait, Duration::from_secs(300));
            }
        }
    }

    #[test]
    fn a_step_of_the_clock_ends_the_wait() {
        for step in [|wall, by| wall + by, |wall, by| wall - by] {
            let mut schedule = Schedule::new();
            schedule.failures = 20;
            schedule.record(None, true, &Err(Error::new(Kind::Clock, "not yet")));
            assert!(!schedule.notice_step() && schedule.clock_fault().is_some());
            schedule.clocks.1 = step(schedule.clocks.1, LONGEST_WAIT);
            assert!(schedule.notice_step() && schedule.clock_fault().is_none());
            assert!(schedule.may_ask());
        }
    }

    #[test]
    fn waits_grow_while_the_ca_is_out_of_reach() {
        let (mut schedule, started) = (Schedule::new(), Instant::now());
        for _ in 0..7 {
            schedule.record(None, false, &Err(Error::new(Kind::Unreachable, "down")));
        }
        assert!(schedule.retry_at.unwrap() >= started + Duration::from_secs(5));
        assert!(schedule.is_failing() && schedule.clock_fault().is_none());
        schedule.record(None, false, &Ok(()));
        assert!(!schedule.is_failing());
    }

    #[test]
    fn a_host_whose_certificate_is_valid_goes_on_asking_a_ca_with_a_wrong_clock() {
        let ca = root("root");
        for (end, is_hopeless) in [(1, false), (-1, true)] {
            let (mut schedule, held) = (Schedule::new(), host(&ca, -2, end));
            schedule.record(Some(&held), false, &Err(Error::new(Kind::Clock, "not yet")));
            assert_eq!(schedule.clock_fault.is_some(), is_hopeless);
            assert_eq!(overdue(&held).is_some(), is_hopeless);
        }
    }
}
