//! Spreads a route's connections over its targets, and steers clear of those that fail.
//!
//! A caller's bytes are not read until one attempt has won, so none is ever sent twice.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;
use std::time::Duration;

use humantime::format_duration;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::{Instrument, warn};

use self::member::Member;
pub(crate) use self::member::{Depth, Lease, Report, Standing, Target};
use self::names::Name;

mod member;
mod names;

/// The targets of one route.
pub(crate) struct Pool<T> {
    names: Vec<Arc<Name<T>>>,
    connect_timeout: Duration,
    /// Numbers the attempts, so that equally loaded targets take turns.
    attempts: AtomicU64,
    /// How long a successful attempt has lately taken.
    usual_micros: AtomicU64,
    /// The last check of all targets, and when it ended. Held while one runs.
    checked: tokio::sync::Mutex<Option<(Instant, Result<(), String>)>>,
}

impl<T: Target> Pool<T> {
    pub(crate) fn new(targets: impl IntoIterator<Item = T>, connect_timeout: Duration) -> Self {
        Self {
            names: targets.into_iter().map(Name::new).collect(),
            connect_timeout,
            attempts: AtomicU64::new(0),
            usual_micros: AtomicU64::new(0),
            checked: tokio::sync::Mutex::default(),
        }
    }

    /// Runs `attempt` on the best target, and on further ones while that fails or hangs.
    ///
    /// An attempt keeps to the connect timeout and records its own failure.
    pub(crate) async fn connect<C, F: Future<Output = Result<C, String>>>(
        &self,
        attempt: impl Fn(Arc<T>, Standing) -> F,
    ) -> Option<(C, Lease<T>)> {
        let mut members = self.members().await;
        if let [only] = &members[..] {
            let lease = only.lease(0);
            let outcome = attempt(only.target.clone(), Standing::Alone).await;
            let connection = outcome.map_err(|cause| only.failed(cause)).ok()?;
            only.served(true);
            return Some((connection, lease));
        }
        members.sort_by_cached_key(|member| member.rank());
        let outcome = self.race(&members, attempt).await;
        if outcome.is_none() {
            warn!(error = causes(&members), "no target is reachable");
        }
        outcome
    }

    /// Gives each attempt a head start before the next joins it, and keeps the first to succeed.
    async fn race<C, F: Future<Output = Result<C, String>>>(
        &self,
        members: &[Arc<Member<T>>],
        attempt: impl Fn(Arc<T>, Standing) -> F,
    ) -> Option<(C, Lease<T>)> {
        let usual = Duration::from_micros(self.usual_micros.load(Ordering::Relaxed));
        // A short timeout still has to leave room for a second try.
        let head_start = HEAD_START.max(3 * usual).min(self.connect_timeout / 2);
        // Checks in the background have the whole timeout, so a slow target still comes back.
        let limit = match members.first()?.is_set_aside() {
            true => self.connect_timeout.min(4 * head_start),
            false => self.connect_timeout,
        };
        let (started, mut waiting) = (Instant::now(), members.iter());
        let mut running: Vec<(Pin<Box<F>>, Lease<T>, Instant)> = Vec::new();
        let mut timer = pin!(sleep_until(started));
        while started.elapsed() < limit {
            let next = waiting.next();
            if let Some(member) = next {
                let lease = member.lease(self.attempts.fetch_add(1, Ordering::Relaxed) + 1);
                let work = Box::pin(attempt(member.target.clone(), lease.standing));
                running.push((work, lease, Instant::now()));
            } else if running.is_empty() {
                return None;
            }
            let wait = next.map_or(limit, |_| head_start);
            timer.set(sleep_until((Instant::now() + wait).min(started + limit)));
            let ended = poll_fn(|cx| {
                for (place, (work, ..)) in running.iter_mut().enumerate() {
                    if let Poll::Ready(outcome) = work.as_mut().poll(cx) {
                        return Poll::Ready(Some((place, outcome)));
                    }
                }
                timer.as_mut().poll(cx).map(|()| None)
            });
            let Some((place, outcome)) = ended.await else {
                continue;
            };
            let (_, lease, since) = running.remove(place);
            match outcome {
                Err(cause) => lease.member.failed(cause),
                Ok(connection) => {
                    lease.member.served(lease.standing == Standing::Unproven);
                    let micros = (3 * usual + since.elapsed()).as_micros() / 4;
                    self.usual_micros.store(micros as u64, Ordering::Relaxed);
                    // Those that began earlier have been overtaken.
                    give_up(&running[..place], head_start);
                    return Some((connection, lease));
                }
            }
        }
        give_up(&running, head_start);
        None
    }

    /// Tries every target, and fails with each one's cause unless some target works.
    pub(crate) async fn check(&self) -> Result<(), String> {
        let asked = Instant::now();
        let mut last = self.checked.lock().await;
        if let Some((_, outcome)) = last.as_ref().filter(|(ended, _)| *ended > asked) {
            return outcome.clone();
        }
        let members = self.members().await;
        let mut checks = JoinSet::new();
        for member in &members {
            checks.spawn(member.clone().check_quickly().in_current_span());
        }
        let mut works = false;
        while !works && let Some(passed) = checks.join_next().await {
            works = passed.unwrap_or_default();
        }
        // The answer is known, so a target that hangs does not get to hold it up.
        let _ = timeout(HEAD_START, checks.join_all()).await;
        let outcome = works.then_some(()).ok_or_else(|| causes(&members));
        last.insert((Instant::now(), outcome)).1.clone()
    }

    /// The targets as they were last seen.
    pub(crate) fn reports(&self) -> Vec<Report> {
        let reports = |name: &Arc<Name<T>>| {
            let members = name.members().into_iter();
            Vec::from_iter(members.map(|member| member.report(name.address())))
        };
        self.names.iter().flat_map(reports).collect()
    }

    /// Every address of every name, by the latest answer from DNS that comes soon enough.
    async fn members(&self) -> Vec<Arc<Member<T>>> {
        let lookups = Vec::from_iter(self.names.iter().filter_map(Name::refresh));
        if !lookups.is_empty() {
            let all = async {
                for lookup in lookups {
                    let _ = lookup.await;
                }
            };
            let _ = timeout(HEAD_START, all).await;
        }
        let members = Vec::from_iter(self.names.iter().flat_map(|name| name.members()));
        for member in &members {
            member.set_has_rivals(members.len() > 1);
        }
        members
    }
}

/// Sets aside the targets of attempts that have had their head start and not used it.
fn give_up<F, T: Target>(attempts: &[(F, Lease<T>, Instant)], head_start: Duration) {
    for (_, lease, since) in attempts {
        let waited = since.elapsed();
        if waited >= head_start {
            let waited = format_duration(Duration::from_millis(waited.as_millis() as u64));
            lease.member.failed(format!("no answer within {waited}"));
        }
    }
}

fn causes<T: Target>(members: &[Arc<Member<T>>]) -> String {
    let causes = members.iter().map(|member| {
        let cause = member.fault().unwrap_or_else(|| "no answer yet".into());
        format!("{}: {cause}", member.target.address())
    });
    Vec::from_iter(causes).join("; ")
}

/// RFC 8305's delay between one address and the next.
const HEAD_START: Duration = Duration::from_millis(250);

#[cfg(test)]
mod tests;
