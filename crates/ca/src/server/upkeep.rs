//! What the service does unasked: it notes that it serves, renews its own certificate, signs lists
//! and prunes.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tracing::{info, warn};
use weftls::Credentials;
use weftls::internal::{CredentialSource, SourceError};
use weftls_os::sync::lock;
use weftls_pki::{Certificate, Error, Identity, Request, Trust};

use super::view::{View, Views};
use crate::directory::Terms;

pub(super) struct Upkeep {
    views: Arc<Views>,
    names: Request,
    lifetime: Duration,
    grace: Duration,
    own: Mutex<Own>,
    /// The last of our certificates that the store has taken. It is held while the store is told.
    on_record: Mutex<Option<Certificate>>,
    /// The start and the first refresh may both come to record it.
    recording: Mutex<()>,
    heartbeat_interval: Duration,
    /// The last heartbeat, unless it failed: when it ended, and how long the CA had served by then.
    heartbeat: Mutex<Option<(Instant, Duration)>>,
    next_signing: Mutex<Instant>,
    next_pruning: Mutex<Instant>,
}

/// The service's identity, and the CA as it was when it signed that.
struct Own {
    identity: Identity,
    chain: Vec<Certificate>,
    credentials: Arc<Credentials>,
    /// When it needs no renewal, in seconds since 1970. The clock may also go back.
    fresh: Range<u64>,
}

impl Upkeep {
    /// The service's certificates last as long as those that it issues, within reason.
    pub(super) fn new(views: Arc<Views>, names: Request, terms: Terms) -> Result<Self, Error> {
        let lifetime = terms.lifetime.clamp(Duration::from_secs(30), 24 * HOUR);
        Ok(Self {
            own: Mutex::new(Own::new(&views.current(), &names, lifetime)?),
            recording: Mutex::default(),
            on_record: Mutex::default(),
            views,
            names,
            lifetime,
            grace: terms.grace,
            heartbeat_interval: (terms.lifetime / 100).clamp(TICK, MAX_HEARTBEAT_INTERVAL),
            heartbeat: Mutex::default(),
            next_signing: Mutex::new(Instant::now()),
            next_pruning: Mutex::new(Instant::now() + FIRST_PRUNING),
        })
    }

    /// Does what should not wait for the first refresh.
    pub(super) fn start(&self) {
        // The caller may be an async task, in which a store cannot wait.
        let view = self.views.current();
        thread::scope(|scope| {
            scope.spawn(|| {
                self.beat(&view);
                self.put_on_record(&view);
            });
        });
        if !view.published.is_upgraded {
            warn!(
                "run `weftls ca upgrade` once no replica runs 0.1.1, or a restore from a backup will lock hosts out"
            );
        }
    }

    /// Time is not served while this replica cannot issue, or its process is stopped.
    fn beat(&self, view: &View) {
        let (mut last, interval) = (lock(&self.heartbeat), self.heartbeat_interval);
        let passed = last.map(|(then, served)| (then.elapsed(), served));
        if view.published.is_retired
            || !is_valid_now(view)
            || passed.is_some_and(|(passed, _)| passed < interval)
        {
            return;
        }
        let unbroken = passed.filter(|(passed, _)| *passed <= 2 * interval + MAX_DELAY);
        let served = unbroken.map(|(passed, served)| served + passed);
        *last = match view.ca.heartbeat(served, interval) {
            Ok(served) => Some((Instant::now(), served)),
            Err(_) => {
                self.views.doubt_writes();
                None
            }
        };
    }

    fn renew(&self, view: &View) -> Result<(), Error> {
        let is_due = {
            let own = lock(&self.own);
            !own.fresh.contains(&view.ca.now().as_secs())
                || own.chain != view.ca.chain()
                || view
                    .published
                    .revoked
                    .contains(&own.identity.leaf().serial())
        };
        if is_due {
            let renewed = Own::new(view, &self.names, self.lifetime)?;
            *lock(&self.own) = renewed;
        }
        Ok(())
    }

    /// Tells the store of the service's certificate and its grace, and returns whether it knows.
    fn put_on_record(&self, view: &View) -> bool {
        let _turn = lock(&self.recording);
        let mut on_record = lock(&self.on_record);
        let leaf = match lock(&self.own).identity.leaf() {
            leaf if on_record.as_ref() == Some(leaf) => return true,
            leaf => leaf.clone(),
        };
        let recorded = (view.ca.keep_for(self.grace)).and_then(|()| view.ca.record_service(&leaf));
        let (who, subject, serial) = ("the service itself", leaf.subject(), leaf.serial());
        match &recorded {
            Ok(()) => info!(target: "audit", who, subject, serial, "certificate issued"),
            Err(error) => {
                warn!(
                    serial,
                    error = error.to_string(),
                    "our certificate has no record yet"
                );
                self.views.doubt_writes();
            }
        }
        *on_record = recorded.is_ok().then_some(leaf);
        recorded.is_ok()
    }

    fn sign_lists(&self, view: &View) {
        // A clock by which the CA itself is invalid would only put wrong dates on them.
        if view.published.needs_signing(view.ca.now())
            && is_valid_now(view)
            && has_come(&self.next_signing, SIGNING_PAUSE)
        {
            match view.ca.refresh_crl(None) {
                Ok(()) => info!("revocation lists signed"),
                Err(error) => warn!(
                    error = error.to_string(),
                    "cannot sign the revocation lists"
                ),
            }
        }
    }

    /// It reads every record, so it has a thread of its own. It may be cut short at any point.
    fn prune(&self, view: &View) {
        if !has_come(&self.next_pruning, HOUR) {
            return;
        }
        let ca = view.ca.clone();
        let _ = thread::Builder::new().spawn(move || match ca.prune_enrolled() {
            Ok(pruned) => info!(pruned.records, pruned.tokens, "pruned what has expired"),
            Err(error) => warn!(error = error.to_string(), "cannot prune"),
        });
    }
}

impl CredentialSource for Upkeep {
    fn credentials(&self) -> Option<Arc<Credentials>> {
        Some(lock(&self.own).credentials.clone())
    }

    fn wait(&self, _interval: Option<Duration>, _bell: &Notify) {
        thread::sleep(TICK);
    }

    fn refresh(&self, _is_prompted: bool) -> Result<(), SourceError> {
        let updated = self.views.update();
        let view = self.views.current();
        let renewed = self.renew(&view);
        self.sign_lists(&view);
        if self.views.fault().is_none() {
            self.beat(&view);
            if self.put_on_record(&view) {
                self.prune(&view);
            }
        }
        Ok(updated.and(renewed)?)
    }
}

impl fmt::Display for Upkeep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the service's own certificate")
    }
}

impl fmt::Debug for Upkeep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upkeep").finish_non_exhaustive()
    }
}

impl Own {
    fn new(view: &View, names: &Request, lifetime: Duration) -> Result<Self, Error> {
        let now = view.ca.now().as_secs();
        let identity = view.ca.service_identity(names, lifetime)?;
        let trust = Trust::from_bytes("the CA's root", view.ca.root().der())?;
        Ok(Self {
            credentials: Credentials::new(trust).identity(identity.clone()).into(),
            identity,
            chain: view.ca.chain().to_vec(),
            fresh: now.saturating_sub(60)..now + lifetime.as_secs() / 2,
        })
    }
}

fn is_valid_now(view: &View) -> bool {
    let own = view.ca.certificate();
    (own.not_before()..=own.not_after()).contains(&view.ca.now())
}

/// Whether `next` has passed. If so, it is put off by `interval`.
fn has_come(next: &Mutex<Instant>, interval: Duration) -> bool {
    let (mut next, now) = (lock(next), Instant::now());
    let has_come = *next <= now;
    if has_come {
        *next = now + interval;
    }
    has_come
}

/// A new token names the new issuer at once after a rotation, so the service must not lag.
const TICK: Duration = Duration::from_millis(250);
const MAX_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(60);
/// A heartbeat that is later than this follows a break.
const MAX_DELAY: Duration = Duration::from_secs(2);
const SIGNING_PAUSE: Duration = Duration::from_secs(2);
const FIRST_PRUNING: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(60 * 60);

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicI64, Ordering};

    use rustls_pki_types::UnixTime;
    use weftls_pki::Algorithm;

    use super::super::metrics::Metrics;
    use super::*;
    use crate::CaDirectory;
    use crate::directory::{Clock, Options};

    /// The upkeep of a root that is valid for ten days on either side, with a clock of its own.
    struct Site {
        upkeep: Upkeep,
        ahead: Arc<AtomicI64>,
        _scratch: tempfile::TempDir,
    }

    impl Site {
        fn new() -> Self {
            let (scratch, ahead) = (tempfile::tempdir().unwrap(), Arc::new(AtomicI64::new(0)));
            let (start, shared) = (UnixTime::now().as_secs(), ahead.clone());
            let at = move |hours: i64| {
                let seconds = start.saturating_add_signed(hours * 3600);
                UnixTime::since_unix_epoch(Duration::from_secs(seconds))
            };
            let names = Request::new("ca").algorithm(Algorithm::Ed25519);
            let options = Options {
                clock: Clock::new(move || at(shared.load(Ordering::Relaxed))),
                ..Options::default()
            };
            let root = names.clone().valid_between(at(-240), at(240));
            let ca = CaDirectory::create_with(scratch.path(), &root, options).unwrap();
            let views = Views::new(ca, Vec::new(), Metrics::new()).unwrap();
            Self {
                upkeep: Upkeep::new(views.into(), names, Terms::default()).unwrap(),
                ahead,
                _scratch: scratch,
            }
        }

        fn refresh_at(&self, hours: i64) {
            self.ahead.store(hours, Ordering::Relaxed);
            self.upkeep.refresh(false).unwrap();
        }

        fn ca(&self) -> Arc<CaDirectory> {
            self.upkeep.views.current().ca.clone()
        }

        /// Makes the last heartbeat `seconds` older, and returns the time served after a refresh.
        fn served_after(&self, seconds: u64, hours: i64) -> Duration {
            if let Some((then, _)) = &mut *lock(&self.upkeep.heartbeat) {
                *then -= Duration::from_secs(seconds);
            }
            self.refresh_at(hours);
            self.ca().heartbeat(None, HOUR).unwrap()
        }
    }

    #[test]
    fn the_services_certificate_is_renewed_at_half_its_life_or_when_the_clock_goes_back() {
        let site = Site::new();
        for (hours, records) in [(0, 1), (11, 1), (13, 2), (13, 2), (12, 3)] {
            site.refresh_at(hours);
            assert_eq!(site.ca().records().unwrap().count(), records, "{hours}");
        }
    }

    #[test]
    fn time_is_served_only_without_a_break_and_while_the_ca_is_valid() {
        let site = Site::new();
        site.upkeep.start();
        let served = site.served_after(60, 0);
        assert!(served.as_secs() >= 60);
        // As when the process was stopped.
        assert_eq!(site.served_after(200, 0), served);
        assert_eq!(site.served_after(60, 241), served);
    }

    #[test]
    fn no_list_is_signed_by_a_clock_at_which_the_ca_is_invalid() {
        let site = Site::new();
        let first = site.ca().published().unwrap().lists;
        for (hours, is_signed) in [(0, false), (-241, false), (-1, true)] {
            site.refresh_at(hours);
            assert_eq!(site.ca().published().unwrap().lists != first, is_signed);
        }
    }

    #[test]
    fn the_service_prunes_and_then_waits_an_hour() {
        let site = Site::new();
        let (ca, names) = (site.ca(), Request::new("web"));
        (ca.add_token(&[1; 32], &names, HOUR, 1, Duration::ZERO)).unwrap();
        ca.heartbeat(Some(2 * HOUR), HOUR).unwrap();
        let started = Instant::now();
        *lock(&site.upkeep.next_pruning) = started;
        site.refresh_at(2);
        assert!(*lock(&site.upkeep.next_pruning) >= started + HOUR);
        while !ca.tokens().unwrap().is_empty() {
            assert!(started.elapsed().as_secs() < 60, "it was never pruned");
            thread::sleep(Duration::from_millis(5));
        }
    }
}
