//! Spreads a route's connections over its targets, and steers clear of those that fail.
//!
//! Only this module resolves the name of a target, and races its addresses.
//! A caller's bytes are not read until one attempt has won, so none is ever sent twice.

use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;
use std::time::Duration;

use humantime::format_duration;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tracing::{Instrument, warn};

use self::member::Member;
pub(crate) use self::member::{Depth, HANG_UP_PATIENCE, Lease, Report, Standing, Target};
use self::names::Name;
pub(crate) use self::watched::Watched;

mod member;
mod names;
mod watched;

/// The targets of one route.
pub(crate) struct Pool<T> {
    names: Vec<Arc<Name<T>>>,
    lookup_ended: Arc<Notify>,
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
            lookup_ended: Arc::default(),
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
    ) -> Result<(C, Lease<T>), Unreachable> {
        let outcome = self.with_members(|members| self.choose(members, &attempt));
        outcome.await.ok_or_else(|| {
            let unreachable = self.unreachable();
            // An only address has been in the log already.
            if unreachable.causes.len() > 1 || !unreachable.has_address {
                warn!(
                    error = unreachable.with_addresses(),
                    "no target is reachable"
                );
            }
            unreachable
        })
    }

    /// Tries every target, and fails with each one's cause unless some target works.
    pub(crate) async fn check(&self) -> Result<(), String> {
        let asked = Instant::now();
        let mut last = self.checked.lock().await;
        if let Some((_, outcome)) = last.as_ref().filter(|(ended, _)| *ended > asked) {
            return outcome.clone();
        }
        let outcome = self.with_members(check_all).await;
        let outcome = outcome.ok_or_else(|| self.unreachable().with_addresses());
        last.insert((Instant::now(), outcome)).1.clone()
    }

    /// The targets as they were last seen.
    pub(crate) fn reports(&self) -> Vec<Report> {
        self.names.iter().flat_map(|name| name.reports()).collect()
    }

    /// Runs `work` on every address, and beside it on any new ones that a slow lookup brings.
    async fn with_members<R, F: Future<Output = Option<R>>>(
        &self,
        work: impl Fn(Members<T>) -> F,
    ) -> Option<R> {
        self.refresh().await;
        let (members, is_final) = self.members();
        if is_final {
            return work(members).await;
        }
        // Boxed, so that the usual case above does not pay for a second attempt's memory.
        let (known, latecomers) = (members.clone(), members);
        Box::pin(async {
            tokio::select! {
                biased;
                Some(result) = work(known) => Some(result),
                Some(result) = self.with_latecomers(latecomers, &work) => Some(result),
                else => None,
            }
        })
        .await
    }

    async fn with_latecomers<R, F: Future<Output = Option<R>>>(
        &self,
        mut known: Members<T>,
        work: impl Fn(Members<T>) -> F,
    ) -> Option<R> {
        let deadline = Instant::now() + self.connect_timeout;
        loop {
            let lookup_ended = self.lookup_ended.notified();
            let (mut members, is_final) = self.members();
            members.retain(|member| !known.iter().any(|old| Arc::ptr_eq(old, member)));
            known.extend_from_slice(&members);
            if let Some(result) = work(members).await {
                return Some(result);
            }
            if is_final || Instant::now() >= deadline {
                return None;
            }
            timeout_at(deadline, lookup_ended).await.ok()?;
        }
    }

    /// Starts the lookups that are due, and waits for as long as they are worth it.
    async fn refresh(&self) {
        let longest_wait = LOOKUP_PATIENCE.min(self.connect_timeout / 2);
        let waits: Vec<_> = (self.names.iter())
            .filter_map(|name| Some((name, name.refresh(&self.lookup_ended, longest_wait)?)))
            .collect();
        for (name, deadline) in waits {
            loop {
                let lookup_ended = self.lookup_ended.notified();
                if !name.is_being_looked_up() || timeout_at(deadline, lookup_ended).await.is_err() {
                    break;
                }
            }
        }
    }

    /// Every address of every name, and whether no lookup that is running could change them.
    fn members(&self) -> (Members<T>, bool) {
        let is_final = !self.names.iter().any(|name| name.is_being_looked_up());
        let members: Vec<_> = self.names.iter().flat_map(|name| name.members()).collect();
        for member in &members {
            member.set_has_rivals(members.len() > 1);
        }
        (members, is_final)
    }

    async fn choose<C, F: Future<Output = Result<C, String>>>(
        &self,
        mut members: Members<T>,
        attempt: impl Fn(Arc<T>, Standing) -> F,
    ) -> Option<(C, Lease<T>)> {
        if let [only] = &members[..]
            && !only.has_rivals()
        {
            let lease = only.lease(0);
            let outcome = attempt(only.target.clone(), Standing::Alone).await;
            let connection = outcome.map_err(|cause| only.failed(cause)).ok()?;
            only.served(true);
            return Some((connection, lease));
        }
        let working = members.iter().filter(|member| !member.is_set_aside());
        let next = self.attempts.load(Ordering::Relaxed) + 1;
        let round_start = (next + 1).saturating_sub(working.count() as u64);
        members.sort_by_cached_key(|member| member.rank(round_start));
        self.race(&members, attempt).await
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
        let limit = match members.first()?.has_just_failed(self.connect_timeout) {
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

    fn unreachable(&self) -> Unreachable {
        let cause = |report: Report| {
            let cause = report.fault.unwrap_or_else(|| "no answer yet".into());
            (report.address, cause)
        };
        Unreachable {
            causes: self.reports().into_iter().map(cause).collect(),
            has_address: self.names.iter().any(|name| !name.members().is_empty()),
        }
    }
}

/// No target took a connection. It reads as the cause for each address.
#[derive(Debug)]
pub struct Unreachable {
    causes: Vec<(String, String)>,
    /// False if there was nothing to try, and so no attempt has recorded the failure.
    pub(crate) has_address: bool,
}

impl Unreachable {
    fn with_addresses(&self) -> String {
        let causes = self.causes.iter();
        let lines: Vec<_> =
            (causes.map(|(address, cause)| format!("{address}: {cause}"))).collect();
        lines.join("; ")
    }
}

impl fmt::Display for Unreachable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.causes[..] {
            [(_, cause)] => f.write_str(cause),
            _ => f.write_str(&self.with_addresses()),
        }
    }
}

/// Succeeds if some member passes a quick check.
async fn check_all<T: Target>(members: Members<T>) -> Option<()> {
    let mut checks = JoinSet::new();
    for member in members {
        checks.spawn(member.check_quickly().in_current_span());
    }
    while !checks.join_next().await?.unwrap_or_default() {}
    // The answer is known, so a target that hangs does not get to hold it up.
    let _ = timeout(HEAD_START, checks.join_all()).await;
    Some(())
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

type Members<T> = Vec<Arc<Member<T>>>;

/// How long a caller waits for DNS before it tries addresses that are long out of date.
const LOOKUP_PATIENCE: Duration = Duration::from_secs(2);
/// RFC 8305's delay between one address and the next.
const HEAD_START: Duration = Duration::from_millis(250);

#[cfg(test)]
mod tests;
