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
