//! Keeping an endpoint's credentials in step with their files.

use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use tokio::sync::Notify;
use tokio::time::timeout;
use tracing::{debug, info, warn};
use weftls::{Credentials, Endpoint};

use self::error::Cause;
pub use self::error::LoadError;
use self::files::Contents;
pub use self::files::CredentialFiles;
pub use self::source::CredentialSource;
use self::validity::Dates;

mod error;
mod expiry;
mod files;
mod source;
mod validity;

/// An endpoint, and the files that its credentials come from.
///
/// The files are applied together or not at all, and only if their contents have changed.
#[derive(Clone, Debug)]
pub struct Reloader(Arc<Inner>);

impl Reloader {
    /// Reads `files`, and has `build` make the endpoint from them.
    pub fn new(
        files: CredentialFiles,
        build: impl FnOnce(Credentials) -> Result<Endpoint, weftls::Error>,
    ) -> Result<Self, LoadError> {
        // One pass only, so that a key may come through a pipe.
        let contents = files.read()?;
        let (credentials, dates) = files.parse(&contents)?;
        let endpoint = build(credentials).map_err(|error| files.blame(error))?;
        dates.log_warnings();
        let hasher = RandomState::new();
        let loaded = Mutex::new(fingerprint(&hasher, &contents));
        drop(contents);
        Ok(Self(Arc::new(Inner {
            in_use: Mutex::new(InUse {
                files: Arc::new(files),
                through: endpoint.clone(),
            }),
            endpoint,
            hasher,
            loaded,
            record: Mutex::new(Record {
                dates,
                last_success: SystemTime::now(),
                error: None,
                routes_error: None,
                applied: 0,
                unchanged: 0,
                failed: 0,
            }),
            failed: Notify::new(),
        })))
    }

    /// The endpoint that follows the files.
    pub fn endpoint(&self) -> &Endpoint {
        &self.0.endpoint
    }

    /// The [`warnings`](weftls::pki::Trust::warnings) about the roots and revocation lists in use.
    pub fn trust_warnings(&self) -> Vec<String> {
        self.0.record().dates.trust.warnings()
    }

    /// Fails if peers would refuse one of our own certificates, as when it has expired, or if
    /// revocation lists are required and there is none.
    pub fn check_validity(&self) -> Result<(), LoadError> {
        self.0.record().dates.check()
    }

    /// Reads the files again. If that fails, the old credentials serve on, the error is logged
    /// and shown by [`Status`](crate::Status), and [`watch`](Self::watch) keeps trying.
    pub async fn reload(&self) {
        let inner = self.0.clone();
        let _ = tokio::task::spawn_blocking(move || inner.reload()).await;
    }

    /// Reloads every `interval`, and every second for as long as reloading fails.
    ///
    /// With a [`CredentialSource`], no interval means a minute, and the source paces the retries.
    pub async fn watch(&self, interval: Option<Duration>) -> Infallible {
        let source = self.0.in_use().files.source.clone();
        let source = source.as_ref();
        let interval = interval.unwrap_or(source.map_or(Duration::MAX, |_| SOURCE_INTERVAL));
        loop {
            let failed = self.0.failed.notified();
            if let Some(source) = source {
                if timeout(interval.min(source.due()), failed).await.is_ok() {
                    continue;
                }
            } else if self.0.record().error.is_some() {
                tokio::time::sleep(interval.min(RETRY_INTERVAL)).await;
            } else if timeout(interval, failed).await.is_ok() {
                continue;
            }
            self.reload().await;
        }
    }

    /// Takes the credentials from other `files`, if any are given and they load. From then on,
    /// credentials have to suit the policy of the view `through`.
    pub(crate) async fn switch(
        &self,
        files: Option<Arc<CredentialFiles>>,
        through: Endpoint,
    ) -> Result<(), LoadError> {
        let Some(files) = files else {
            self.0.in_use().through = through;
            return Ok(());
        };
        let inner = self.0.clone();
        let switched = tokio::task::spawn_blocking(move || inner.switch(InUse { files, through }));
        switched
            .await
            .map_err(|error| Cause::Source(error.into()))?
    }

    /// Notes how reloading the routes went, and whether they changed.
    pub(crate) fn record_routes(&self, outcome: Result<bool, String>) {
        let mut record = self.0.record();
        match &outcome {
            Ok(true) => {
                info!("configuration reloaded");
                record.applied += 1;
            }
            Ok(false) => {}
            Err(error) => {
                if record.routes_error.as_ref() != Some(error) {
                    warn!(
                        error,
                        "cannot reload; keeping the old configuration and retrying"
                    );
                }
                record.failed += 1;
            }
        }
        record.routes_error = outcome.err();
        record.note_success();
    }

    pub(crate) fn record(&self) -> Record {
        self.0.record().clone()
    }
}

/// What is loaded, and how reloading has gone.
#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub(crate) dates: Dates,
    pub(crate) last_success: SystemTime,
    error: Option<String>,
    routes_error: Option<String>,
    pub(crate) applied: u64,
    pub(crate) unchanged: u64,
    pub(crate) failed: u64,
}

impl Record {
    /// Why the routes or the credentials do not load.
    pub(crate) fn failure(&self) -> Option<&str> {
        self.routes_error.as_deref().or(self.error.as_deref())
    }

    fn note_success(&mut self) {
        if self.failure().is_none() {
            self.last_success = SystemTime::now();
        }
    }
}

/// Where credentials come from, and the endpoint whose policy they have to suit.
#[derive(Clone, Debug)]
struct InUse {
    files: Arc<CredentialFiles>,
    through: Endpoint,
}

#[derive(Debug)]
struct Inner {
    in_use: Mutex<InUse>,
    endpoint: Endpoint,
    hasher: RandomState,
    /// The fingerprint of the contents in use. Held throughout a reload, to keep them in order.
    loaded: Mutex<u64>,
    record: Mutex<Record>,
    failed: Notify,
}

impl Inner {
    fn reload(&self) {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        let in_use = self.in_use().clone();
        // A source that fails to renew may still have brought a revocation.
        let refreshed = in_use
            .files
            .source
            .as_ref()
            .map_or(Ok(()), |it| it.refresh());
        let outcome = self.apply(&in_use, &mut loaded, false);
        let mut record = self.record();
        if let Ok(Some(dates)) = &outcome {
            info!("credentials reloaded");
            dates.log_warnings();
            record.dates = dates.clone();
            record.applied += 1;
        }
        match outcome.and_then(|dates| Ok(refreshed.map(|()| dates).map_err(Cause::Source)?)) {
            Ok(Some(_)) => {}
            Ok(None) => {
                match record.error {
                    Some(_) => info!("credentials are readable again, and unchanged"),
                    None => debug!("credentials unchanged"),
                }
                record.unchanged += 1;
            }
            Err(error) => {
                let error = error.to_string();
                if record.error.as_ref() != Some(&error) {
                    warn!(
                        error,
                        "cannot reload; keeping the old credentials and retrying"
                    );
                }
                record.error = Some(error);
                record.failed += 1;
                return self.failed.notify_waiters();
            }
        }
        record.error = None;
        record.note_success();
    }

    fn switch(&self, next: InUse) -> Result<(), LoadError> {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        // Even the same bytes may now be read differently.
        if let Some(dates) = self.apply(&next, &mut loaded, true)? {
            dates.log_warnings();
            let mut record = self.record();
            (record.dates, record.error) = (dates, None);
        }
        *self.in_use() = next;
        Ok(())
    }

    /// Returns the new credentials' dates, or none if the files are as they were.
    fn apply(
        &self,
        in_use: &InUse,
        loaded: &mut u64,
        always: bool,
    ) -> Result<Option<Dates>, LoadError> {
        let InUse { files, through } = in_use;
        let contents = files.read_settled()?;
        let found = fingerprint(&self.hasher, &contents);
        if found == *loaded && !always {
            return Ok(None);
        }
        let (credentials, dates) = files.parse(&contents)?;
        let serving = self.record().dates.clone();
        dates.check_replacing(&serving)?;
        let reloaded = through.reload(credentials);
        reloaded.map_err(|error| files.blame(error))?;
        *loaded = found;
        Ok(Some(dates))
    }

    fn in_use(&self) -> MutexGuard<'_, InUse> {
        self.in_use.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A keyed hash, so that no copy of a private key has to be kept for comparison.
fn fingerprint(hasher: &RandomState, contents: &Contents<'_>) -> u64 {
    hasher.hash_one(Vec::from_iter(
        contents.values().map(|bytes| bytes.as_slice()),
    ))
}

const SOURCE_INTERVAL: Duration = Duration::from_secs(60);
pub(crate) const RETRY_INTERVAL: Duration = Duration::from_secs(1);
