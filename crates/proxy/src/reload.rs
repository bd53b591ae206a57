//! Keeping an endpoint's credentials in step with their files.

use std::convert::Infallible;
use std::hash::RandomState;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use tracing::{debug, info, warn};
use weftls::internal::SourceError;
use weftls::{Credentials, Endpoint};
use weftls_os::sync::lock;

use self::error::Cause;
pub use self::error::LoadError;
pub use self::files::CredentialFiles;
use self::files::{Parts, Version};
pub use self::source::Feed;
use self::validity::Dates;
pub(crate) use self::validity::time;

mod error;
mod expiry;
mod files;
mod source;
mod validity;

/// An endpoint, and the files that its credentials come from.
///
/// The files are applied together or not at all, and only if their contents have changed. While
/// they do not load, what a source yields is still applied, beside what they last held.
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
        let hasher = RandomState::new();
        let version = contents.version(&hasher);
        let parts = files.parts(contents)?;
        let (credentials, dates) = files.assemble(&parts, version.supplied.as_deref())?;
        let endpoint = build(credentials).map_err(|error| files.blame(error))?;
        dates.log_warnings();
        let loaded = Mutex::new(Loaded::new(&files, version, parts));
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
                source_error: None,
                routes_error: None,
                applied: 0,
                unchanged: 0,
                failed: 0,
            }),
            failed: Notify::new(),
            changes: watch::Sender::new(()),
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
    pub(crate) fn check_validity(&self) -> Result<(), LoadError> {
        self.0.record().dates.check()
    }

    /// Reads the files again. If that fails, the old credentials serve on, the error is logged
    /// and shown by [`Status`](crate::Status), and [`watch`](Self::watch) keeps trying.
    pub async fn reload(&self) {
        self.reload_after(None).await;
    }

    /// Reloads every `interval`, and every second for as long as reloading fails.
    ///
    /// For files beside a source, no interval means a minute.
    pub async fn watch(&self, interval: Option<Duration>) -> Infallible {
        let adds_to_source = self.0.in_use().files.adds_to_source();
        let interval = interval.or(adds_to_source.then_some(SOURCE_INTERVAL));
        let interval = interval.unwrap_or(Duration::MAX);
        loop {
            let failed = self.0.failed.notified();
            if self.0.record().error.is_some() {
                tokio::time::sleep(interval.min(RETRY_INTERVAL)).await;
            } else if timeout(interval, failed).await.is_ok() {
                continue;
            }
            self.reload().await;
        }
    }

    /// Reloads after each refresh of the source. One that fails may still have brought a revocation.
    pub(crate) async fn follow(&self, mut feed: Feed) -> Infallible {
        loop {
            self.reload_after(Some(feed.refreshed().await)).await;
        }
    }

    /// Is marked each time that other credentials or routes have taken effect.
    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.0.changes.subscribe()
    }

    async fn reload_after(&self, refreshed: Option<Result<(), SourceError>>) {
        let inner = self.0.clone();
        let _ = tokio::task::spawn_blocking(move || inner.reload(refreshed)).await;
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
        switched.await.map_err(Cause::Panicked)?
    }

    /// Notes how reloading the routes went, and whether they changed.
    pub(crate) fn record_routes(&self, outcome: Result<bool, String>) {
        let mut record = self.0.record();
        match &outcome {
            Ok(true) => {
                info!("configuration reloaded");
                record.applied += 1;
                self.0.changes.send_replace(());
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
    source_error: Option<String>,
    routes_error: Option<String>,
    pub(crate) applied: u64,
    pub(crate) unchanged: u64,
    pub(crate) failed: u64,
}

impl Record {
    /// Why the routes or the credentials do not load.
    pub(crate) fn failure(&self) -> Option<&str> {
        [&self.routes_error, &self.error, &self.source_error]
            .into_iter()
            .find_map(Option::as_deref)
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

/// The contents in use.
#[derive(Debug)]
struct Loaded {
    version: Version,
    /// Kept only beside a source.
    parts: Option<Parts>,
}

impl Loaded {
    fn new(files: &CredentialFiles, version: Version, parts: Parts) -> Self {
        let parts = files.source().map(|_| parts);
        Self { version, parts }
    }
}

#[derive(Debug)]
struct Inner {
    in_use: Mutex<InUse>,
    endpoint: Endpoint,
    hasher: RandomState,
    /// Held throughout a reload, to keep them in order.
    loaded: Mutex<Loaded>,
    record: Mutex<Record>,
    failed: Notify,
    changes: watch::Sender<()>,
}

impl Inner {
    /// `refreshed` is how the source has fared, if that is the occasion.
    fn reload(&self, refreshed: Option<Result<(), SourceError>>) {
        let mut loaded = lock(&self.loaded);
        let in_use = self.in_use().clone();
        let outcome = self.apply(&in_use, &mut loaded, false);
        let applied = match &outcome {
            Ok(dates) => dates.clone(),
            Err(_) => self.apply_source_alone(&in_use, &mut loaded),
        };
        let mut record = self.record();
        if let Some(dates) = applied {
            info!("credentials reloaded");
            dates.log_warnings();
            record.dates = dates;
            record.applied += 1;
            self.changes.send_replace(());
        }
        if outcome.is_err() {
            self.failed.notify_waiters();
        }
        let is_unchanged = matches!(outcome, Ok(None));
        // Beside a source, a look at the files is half of a reload, and the refresh is counted.
        let is_whole = refreshed.is_some() || in_use.files.source().is_none();
        let was_failing = record.error.is_some() || record.source_error.is_some();
        let mut has_failed = note(&mut record.error, outcome.err());
        if let Some(refreshed) = refreshed {
            has_failed |= note(&mut record.source_error, refreshed.err());
        }
        if has_failed {
            record.failed += 1;
        } else if is_whole {
            match (is_unchanged, was_failing) {
                (true, true) => info!("credentials are readable again, and unchanged"),
                (true, false) => debug!("credentials unchanged"),
                (false, _) => {}
            }
            record.unchanged += u64::from(is_unchanged);
            record.note_success();
        }
    }

    fn switch(&self, next: InUse) -> Result<(), LoadError> {
        let mut loaded = lock(&self.loaded);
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
        loaded: &mut Loaded,
        always: bool,
    ) -> Result<Option<Dates>, LoadError> {
        let contents = in_use.files.read_settled()?;
        let found = contents.version(&self.hasher);
        if found == loaded.version && !always {
            return Ok(None);
        }
        let parts = in_use.files.parts(contents)?;
        let dates = self.install(in_use, &parts, &found)?;
        *loaded = Loaded::new(&in_use.files, found, parts);
        Ok(Some(dates))
    }

    /// A file that does not load must hold back no revocation and no renewal.
    fn apply_source_alone(&self, in_use: &InUse, loaded: &mut Loaded) -> Option<Dates> {
        let mut found = loaded.version.clone();
        found.supplied = in_use.files.supplied();
        let parts = loaded.parts.as_ref().filter(|_| found != loaded.version)?;
        let dates = self.install(in_use, parts, &found).ok()?;
        loaded.version = found;
        Some(dates)
    }

    fn install(&self, in_use: &InUse, parts: &Parts, found: &Version) -> Result<Dates, LoadError> {
        let InUse { files, through } = in_use;
        let (credentials, dates) = files.assemble(parts, found.supplied.as_deref())?;
        let serving = self.record().dates.clone();
        dates.check_replacing(&serving)?;
        let reloaded = through.reload(credentials);
        reloaded.map_err(|error| files.blame(error))?;
        Ok(dates)
    }

    fn in_use(&self) -> MutexGuard<'_, InUse> {
        lock(&self.in_use)
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        lock(&self.record)
    }
}

/// Keeps `error`, logs it if it is new, and returns whether there is one.
fn note(kept: &mut Option<String>, error: Option<impl ToString>) -> bool {
    let error = error.map(|error| error.to_string());
    if error.is_some() && error != *kept {
        warn!(
            error,
            "cannot reload; keeping the old credentials and retrying"
        );
    }
    *kept = error;
    kept.is_some()
}

const SOURCE_INTERVAL: Duration = Duration::from_secs(60);
pub(crate) const RETRY_INTERVAL: Duration = Duration::from_secs(1);
