//! A host as a source of credentials: what it does between two rounds.

use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, io, mem};

use tokio::runtime::{self, Runtime};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};
use weftls::Credentials;
use weftls::internal::{CredentialSource, SourceError};
use weftls_os::sync::lock;

use super::directory::CERTIFICATE;
use super::line::Line;
use super::member::Member;
use super::round::Occasion;

pub(super) struct Subscription {
    member: Arc<Member>,
    /// The line's socket belongs to it. It is there until this is dropped.
    runtime: Option<Runtime>,
    state: Mutex<State>,
}

impl Subscription {
    pub(super) fn new(member: Arc<Member>) -> io::Result<Self> {
        let mut runtime = runtime::Builder::new_current_thread();
        Ok(Self {
            runtime: Some(runtime.enable_all().build()?),
            state: Mutex::new(State {
                line: None,
                changes: member.changes(),
                patience: Patience::default(),
            }),
            member,
        })
    }

    fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        let runtime = self.runtime.as_ref();
        runtime.expect("only `drop` takes it").block_on(work)
    }

    /// Waits until a round is due. Returns the line if it has lasted, and so is up to date.
    async fn idle(
        &self,
        line: Option<Line>,
        patience: &mut Patience,
        interval: Option<Duration>,
    ) -> Option<Line> {
        let due = || self.member.schedule().due();
        let holds = interval.is_none_or(|interval| interval <= LONGEST_HOLDING_INTERVAL);
        let poll = interval.unwrap_or(POLL_INTERVAL);
        let pause = match line.filter(|_| holds) {
            Some(mut line) => {
                let (was_stale, tag) = (line.served.lists.is_stale, line.served.lists.tag.clone());
                let time = due()
                    .min(patience.next_wait(was_stale))
                    .min(interval.unwrap_or(Duration::MAX));
                let started = Instant::now();
                let waited = line.wait(time).await;
                patience.record(started.elapsed(), waited.is_err());
                let was_refused =
                    mem::replace(&mut patience.was_refused, matches!(waited, Ok(false)));
                // All hosts of a replica lose it at the same moment.
                let spread = poll.min(RECONNECTING).mul_f64(0.1 + 0.9 * fastrand::f64());
                match waited {
                    Ok(_) if line.served.lists.tag != tag => return Some(line),
                    // A new connection may lead to a replica that is current.
                    Ok(_) if line.served.lists.is_stale => match was_stale {
                        true => spread.max(time.saturating_sub(started.elapsed())),
                        false => return Some(line),
                    },
                    Ok(true) => return Some(line),
                    // One early answer proves nothing: a replica that stops gives one too.
                    Ok(false) if was_refused => poll,
                    Ok(false) | Err(_) => spread,
                }
            }
            // There is a new certificate, with which to open a new line.
            None if holds && !self.member.schedule().is_failing() => {
                *patience = Patience::default();
                poll.min(AFTER_RENEWAL)
            }
            None => poll,
        };
        sleep(pause.min(due())).await;
        None
    }

    /// Timers know nothing of the wall clock, and stand still while a machine sleeps.
    async fn clock_step(&self) {
        while !self.member.schedule().notice_step() {
            let period = self.member.schedule().step_period();
            sleep(period).await;
        }
    }
}

impl CredentialSource for Subscription {
    fn credentials(&self) -> Option<Arc<Credentials>> {
        self.member.credentials()
    }

    fn wait(&self, interval: Option<Duration>, bell: &Notify) {
        let State {
            line,
            changes,
            patience,
        } = &mut *lock(&self.state);
        *line = self.block_on(async {
            tokio::select! {
                line = self.idle(line.take(), patience, interval) => line,
                () = bell.notified() => None,
                // Another thread has refreshed.
                _ = changes.changed() => None,
                () = self.clock_step() => None,
            }
        });
    }

    fn refresh(&self, is_prompted: bool) -> Result<(), SourceError> {
        let occasion = match is_prompted {
            true => Occasion::Prompted,
            false => Occasion::Due,
        };
        let mut state = lock(&self.state);
        let outcome = self.block_on(self.member.round(occasion, &mut state.line));
        state.changes.mark_unchanged();
        Ok(outcome?)
    }
}

impl fmt::Display for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.member.directory.join(CERTIFICATE).display().fmt(f)
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}

impl Drop for Subscription {
    /// This may happen in another runtime, where a plain drop would panic.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

struct State {
    line: Option<Line>,
    changes: watch::Receiver<Option<Arc<Credentials>>>,
    patience: Patience,
}

/// How long one request waits. That shrinks if something on the path cuts idle connections.
struct Patience {
    wait: Duration,
    was_cut: bool,
    /// Whether the last wait was answered early, with no news.
    was_refused: bool,
    /// On how many lines in a row the replica was stale.
    stale_lines: u32,
}

impl Patience {
    /// A stale replica is left ever more slowly, since all of them may have lost their store.
    fn next_wait(&mut self, is_stale: bool) -> Duration {
        if !is_stale {
            self.stale_lines = 0;
            return self.wait;
        }
        self.stale_lines = self.stale_lines.saturating_add(1);
        let seconds = match self.stale_lines {
            // In a failover all hosts hear at once, and many need not leave at all.
            1 => fastrand::u64(5..=15),
            2 => 16,
            _ => 64,
        };
        Duration::from_secs(seconds).min(self.wait)
    }

    fn record(&mut self, waited: Duration, has_failed: bool) {
        if waited < SHORTEST_WAIT {
            return;
        }
        // Once may have been a restart of the CA.
        if has_failed && self.was_cut {
            self.wait = (waited.min(self.wait) / 2).max(SHORTEST_WAIT);
        }
        self.was_cut = has_failed;
    }
}

impl Default for Patience {
    fn default() -> Self {
        Self {
            wait: LONGEST_WAIT,
            was_cut: false,
            was_refused: false,
            stale_lines: 0,
        }
    }
}

/// How often a host asks a CA that does not let it wait.
pub(super) const POLL_INTERVAL: Duration = Duration::from_secs(60);
const LONGEST_HOLDING_INTERVAL: Duration = Duration::from_secs(300);
/// Many gateways forget a connection that has been idle for five minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(285);
const SHORTEST_WAIT: Duration = Duration::from_secs(20);
const RECONNECTING: Duration = Duration::from_secs(3);
const AFTER_RENEWAL: Duration = Duration::from_millis(200);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stale_replicas_are_left_ever_more_slowly() {
        let mut patience = Patience::default();
        let mut first_waits = std::collections::BTreeSet::new();
        fastrand::seed(1);
        for _ in 0..100 {
            first_waits.insert(patience.next_wait(true).as_secs());
            let waits = [true, true, true, false].map(|stale| patience.next_wait(stale));
            assert_eq!(waits, [16, 64, 64, 285].map(Duration::from_secs));
        }
        assert!(first_waits.into_iter().eq(5..=15));
    }

    #[test]
    fn waits_shrink_until_they_fit_between_cuts_but_not_for_one_restart() {
        let (mut patience, seconds) = (Patience::default(), Duration::from_secs);
        for (waited, has_failed) in [(100, true), (1, true), (285, false), (100, true)] {
            patience.record(seconds(waited), has_failed);
        }
        assert_eq!(patience.wait, LONGEST_WAIT);
        // A gateway that says nothing, and then one that resets after 50 s.
        patience.record(seconds(315), true);
        assert_eq!(patience.wait.as_secs(), 142);
        patience.record(seconds(50), true);
        assert_eq!(patience.wait, seconds(25));
    }
}
