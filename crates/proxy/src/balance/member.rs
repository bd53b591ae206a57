//! One address that a route can connect to: its load, and whether it works.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::{Instrument, info, warn};
use weftls_os::sync::lock;

use crate::address::Address;

/// What a pool needs of a backend or a server.
pub(crate) trait Target: Send + Sync + Sized + 'static {
    fn address(&self) -> &Address;

    /// The same target, at one of the addresses of its name.
    fn at(&self, address: Address) -> Self;

    /// Connects, sends no data, and says what is wrong.
    fn check(&self, depth: Depth) -> impl Future<Output = Result<(), String>> + Send;

    /// The addresses of its name.
    fn resolve(&self) -> impl Future<Output = io::Result<Vec<SocketAddr>>> + Send {
        self.address().resolve()
    }
}

/// How long a check waits for bad news.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Depth {
    /// A moment, because someone is waiting.
    Quick,
    /// For [`HANG_UP_PATIENCE`], and then as long as a server proxy may spend dialling its backend.
    Thorough,
}

/// A target that closes a connection this soon, with nothing sent either way, does not work.
pub(crate) const HANG_UP_PATIENCE: Duration = Duration::from_millis(500);

/// What is known of the target of an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    /// There is no other.
    Alone,
    /// It has been working.
    Proven,
    /// It is new or in doubt, so proof that it works is worth a short wait.
    Unproven,
}

pub(super) struct Member<T> {
    pub(super) target: Arc<T>,
    /// Why it is set aside, and when that was last seen.
    fault: Mutex<Option<(String, Instant)>>,
    /// Whether it has worked since it was new, or last failed or looked as if it had.
    proven: AtomicBool,
    /// False for a route's only target, and for one that the route no longer has. There is no
    /// choice to make about those, so they are not checked in the background.
    has_rivals: AtomicBool,
    is_watched: AtomicBool,
    /// Ends a long pause between checks.
    demand: watch::Sender<()>,
    /// Whether a check is owed to it, even if it has served a caller since.
    needs_check: AtomicBool,
    /// Whether it has broken a connection or left one unanswered, and answered none since. Few
    /// open connections are then no sign that it has room for more.
    has_disappointed: AtomicBool,
    last_attempt: AtomicU64,
    open: AtomicU64,
    connections: AtomicU64,
    failures: AtomicU64,
}

impl<T: Target> Member<T> {
    pub(super) fn new(target: T) -> Arc<Self> {
        Arc::new(Self {
            target: Arc::new(target),
            fault: Mutex::default(),
            proven: AtomicBool::new(false),
            has_rivals: AtomicBool::new(false),
            is_watched: AtomicBool::new(false),
            demand: watch::Sender::default(),
            needs_check: AtomicBool::new(false),
            has_disappointed: AtomicBool::new(false),
            last_attempt: AtomicU64::new(0),
            open: AtomicU64::new(0),
            connections: AtomicU64::new(0),
            failures: AtomicU64::new(0),
        })
    }

    /// The lowest is tried first: a working one, then the least loaded, then the least recent.
    ///
    /// One that has disappointed waits for its turn, which has come if it has had no attempt from
    /// the number `round_start` on.
    pub(super) fn rank(&self, round_start: u64) -> (bool, bool, u64, u64) {
        let (open, last_attempt) = (self.open.load(Relaxed), self.last_attempt.load(Relaxed));
        let must_wait = self.has_disappointed.load(Relaxed) && last_attempt >= round_start;
        (self.is_set_aside(), must_wait, open, last_attempt)
    }

    pub(super) fn lease(self: &Arc<Self>, attempt: u64) -> Lease<T> {
        self.open.fetch_add(1, Relaxed);
        self.last_attempt.store(attempt, Relaxed);
        Lease {
            member: self.clone(),
            standing: if self.is_proven() {
                Standing::Proven
            } else {
                Standing::Unproven
            },
        }
    }

    /// It has taken a caller's connection. A handshake alone is no proof that its backend is up.
    pub(super) fn served(&self, is_proof: bool) {
        self.connections.fetch_add(1, Relaxed);
        if is_proof {
            self.restore();
        }
    }

    pub(super) fn failed(self: &Arc<Self>, cause: String) {
        self.failures.fetch_add(1, Relaxed);
        self.proven.store(false, Relaxed);
        let fault = (cause.clone(), Instant::now());
        let was_working = lock(&self.fault).replace(fault).is_none();
        if was_working && self.has_rivals() {
            let address = self.target.address().to_string();
            warn!(address, error = cause, "target set aside");
        }
        self.watch(FIRST_PAUSE);
    }

    /// A check for the status page. It is too quick to bring back a target that has rivals.
    pub(super) async fn check_quickly(self: Arc<Self>) -> bool {
        // If nobody waits for the end of this check, a thorough one takes over.
        let mut unfinished = Unfinished(Some(&self));
        let outcome = self.target.check(Depth::Quick).await;
        unfinished.0 = None;
        match &outcome {
            Ok(()) if self.has_rivals() => {}
            Ok(()) => self.restore(),
            Err(cause) => self.failed(cause.clone()),
        }
        outcome.is_ok()
    }

    /// Every caller passes here.
    pub(super) fn set_has_rivals(self: &Arc<Self>, has_rivals: bool) {
        self.has_rivals.store(has_rivals, Relaxed);
        if has_rivals && self.is_set_aside() {
            self.demand.send_replace(());
            self.watch(FIRST_PAUSE);
        }
    }

    pub(super) fn has_rivals(&self) -> bool {
        self.has_rivals.load(Relaxed)
    }

    fn is_proven(&self) -> bool {
        self.proven.load(Relaxed)
    }

    pub(super) fn is_set_aside(&self) -> bool {
        lock(&self.fault).is_some()
    }

    pub(super) fn fault(&self) -> Option<String> {
        lock(&self.fault).as_ref().map(|(cause, _)| cause.clone())
    }

    /// Whether its fault is as recent as the checks keep it while there are callers.
    pub(super) fn has_just_failed(&self, connect_timeout: Duration) -> bool {
        let is_recent = |seen: &Instant| seen.elapsed() <= PAUSE_IN_DEMAND + connect_timeout;
        (lock(&self.fault).as_ref()).is_some_and(|(_, seen)| is_recent(seen))
    }

    pub(super) fn report(&self, target: &Address) -> Report {
        Report {
            target: target.to_string(),
            address: self.target.address().to_string(),
            fault: self.fault(),
            open: self.open.load(Relaxed),
            connections: self.connections.load(Relaxed),
            failures: self.failures.load(Relaxed),
        }
    }

    fn restore(&self) {
        self.proven.store(true, Relaxed);
        if lock(&self.fault).take().is_some() && self.has_rivals() {
            info!(
                address = self.target.address().to_string(),
                "target is back"
            );
        }
    }

    /// Checks it after `pause`, and then until it works, unless that is already being done.
    fn watch(self: &Arc<Self>, pause: Duration) {
        if self.has_rivals() && !self.is_watched.swap(true, Relaxed) {
            tokio::spawn(Self::check_until_back(Arc::downgrade(self), pause).in_current_span());
        }
    }

    async fn check_until_back(member: Weak<Self>, mut pause: Duration) -> Option<()> {
        let mut demand = member.upgrade()?.demand.subscribe();
        loop {
            sleep(pause.min(PAUSE_IN_DEMAND)).await;
            // Checks cost a metered link, so they grow rare while nobody calls.
            let _ = timeout(pause.saturating_sub(PAUSE_IN_DEMAND), demand.changed()).await;
            let member = member.upgrade()?;
            let is_due = member.needs_check.swap(false, Relaxed) || !member.is_proven();
            if !is_due || !member.has_rivals() {
                member.is_watched.store(false, Relaxed);
                return None;
            }
            match member.target.check(Depth::Thorough).await {
                Ok(()) => member.restore(),
                Err(cause) => member.failed(cause),
            }
            pause = (2 * pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        }
    }

    fn suspect(self: &Arc<Self>) {
        self.proven.store(false, Relaxed);
        self.check_soon();
    }

    fn check_soon(self: &Arc<Self>) {
        self.needs_check.store(true, Relaxed);
        self.demand.send_replace(());
        self.watch(Duration::ZERO);
    }
}

impl<T> Member<T> {
    /// The route no longer has this address.
    pub(super) fn retire(&self) {
        self.has_rivals.store(false, Relaxed);
    }
}

/// Counts towards a target's load for as long as it is kept.
pub(crate) struct Lease<T> {
    pub(super) member: Arc<Member<T>>,
    pub(super) standing: Standing,
}

impl<T: Target> Lease<T> {
    /// The target has begun to answer.
    pub(crate) fn answered(&self) {
        self.member.has_disappointed.store(false, Relaxed);
    }

    /// The target has said that it cannot serve us.
    pub(crate) fn failed(&self, cause: String) {
        self.member.failed(cause);
    }

    /// The target broke the connection, or never answered. Some do that as a matter of course, so
    /// it is checked once, and gets no more than its turn until it answers again.
    pub(crate) fn disappointed(&self) {
        if !self.member.has_disappointed.swap(true, Relaxed) {
            self.member.check_soon();
        }
    }

    /// The target hung up without a byte, as a server proxy or a port forwarder does that has
    /// nothing behind it. A backend may also do that on purpose, so a check decides.
    pub(crate) fn suspect(&self) {
        self.member.has_disappointed.store(true, Relaxed);
        self.member.suspect();
    }
}

impl<T> Drop for Lease<T> {
    fn drop(&mut self) {
        self.member.open.fetch_sub(1, Relaxed);
    }
}

struct Unfinished<'a, T: Target>(Option<&'a Arc<Member<T>>>);

impl<T: Target> Drop for Unfinished<'_, T> {
    fn drop(&mut self) {
        self.0.inspect(|member| member.suspect());
    }
}

/// One address of one target, for the status page and the metrics.
#[derive(Debug)]
pub(crate) struct Report {
    /// As it was configured.
    pub(crate) target: String,
    pub(crate) address: String,
    pub(crate) fault: Option<String>,
    pub(crate) open: u64,
    pub(crate) connections: u64,
    pub(crate) failures: u64,
}

impl Report {
    /// For a name that has no address.
    pub(super) fn unresolved(name: &Address, fault: Option<String>) -> Self {
        Self {
            target: name.to_string(),
            address: name.to_string(),
            fault,
            open: 0,
            connections: 0,
            failures: 0,
        }
    }
}

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const PAUSE_IN_DEMAND: Duration = Duration::from_secs(4);
const LONGEST_PAUSE: Duration = Duration::from_secs(6 * 60 * 60);
