//! Gets a certificate from `weftls ca serve`, and keeps it, the roots and the revocation lists fresh.
//!
//! ```no_run
//! use weftls::Endpoint;
//! use weftls_enroll::client::Client;
//!
//! let ca = Client::builder("ca.internal:8443", "/var/lib/weftls")
//!     .token_file("billing.token")
//!     .start()?;
//! let endpoint = Endpoint::builder(ca.credentials()?).build()?;
//! let _renewal = ca.keep_fresh(&endpoint)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Everything here blocks, and needs no runtime. Logs go to [`tracing`].

use std::error::Error as StdError;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, SystemTime};

use tracing::warn;
use weftls::{Credentials, Endpoint};
use weftls_pki::{Algorithm, Identity};
use weftls_proxy::{CredentialFiles, CredentialSource};
use zeroize::Zeroizing;

use self::directory::{CERTIFICATE, Directory, KEY, ROOTS};
pub use self::error::Error;
use self::held::Held;
use self::round::Agent;
use self::schedule::Schedule;
#[doc(hidden)]
pub use self::secret::Secret;
pub use crate::wire::Fingerprint;

mod directory;
mod error;
mod held;
mod round;
mod schedule;
mod secret;
mod service;
mod tls;

/// One host's membership of a fleet. Clones share it.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

impl Client {
    /// A client of the CA at `HOST:PORT`, which keeps its identity in `directory`.
    pub fn builder(ca: impl Into<String>, directory: impl Into<PathBuf>) -> Builder {
        Builder {
            ca: ca.into(),
            directory: directory.into(),
            token_file: None,
            fingerprint: None,
            first_roots: None,
            algorithm: None,
            interval: Duration::from_secs(60),
        }
    }

    /// The certificate and its key, once the host has joined.
    pub fn identity(&self) -> Option<Identity> {
        self.held().map(|held| held.identity.clone())
    }

    /// The identity, roots and revocation lists as they are now.
    pub fn credentials(&self) -> Result<Credentials, Error> {
        let credentials = self.held().map(|held| held.credentials());
        credentials.ok_or_else(|| Error::local("this host has not joined yet"))
    }

    /// Has `endpoint` follow every renewal and revocation, for as long as the result is kept.
    pub fn keep_fresh(&self, endpoint: &Endpoint) -> Result<Renewal, Error> {
        let (client, endpoint) = (self.clone(), endpoint.clone());
        let (stop, stopped) = mpsc::channel();
        let follow = move || {
            let mut applied: Option<Arc<Held>> = None;
            while stopped.recv_timeout(client.pause()) == Err(mpsc::RecvTimeoutError::Timeout) {
                let mut outcome = client.refresh();
                if let Some(held) = client.held().filter(|held| applied.as_ref() != Some(held)) {
                    match held.apply_to(&endpoint) {
                        Ok(()) => applied = Some(held),
                        Err(error) => outcome = Err(error),
                    }
                }
                if let Err(error) = outcome {
                    warn!(error = error.to_string(), "cannot refresh the credentials");
                }
            }
        };
        let thread = thread::Builder::new().name("weftls-enroll".into());
        thread.spawn(follow).map_err(Error::local)?;
        Ok(Renewal { _stop: stop })
    }

    /// Fetches the roots and revocation lists, and joins or renews if that is due.
    ///
    /// After an error some of that may still have happened. If the directory could not be written,
    /// [`credentials`](Self::credentials) has the news all the same.
    pub fn refresh(&self) -> Result<(), Error> {
        self.run(false)
    }

    /// Like [`refresh`](Self::refresh), but renews whether or not that is due.
    pub fn renew(&self) -> Result<(), Error> {
        self.run(true)
    }

    /// Joins unless the host has done so, and keeps trying for as long as the CA is out of reach.
    pub fn join_patiently(&self) -> Result<(), Error> {
        let mut reported = String::new();
        while self.held().is_none() {
            match self.refresh() {
                // With a certificate that could not be saved we can serve, and save it later.
                Err(error) if self.held().is_none() => {
                    if !error.is_transient() {
                        return Err(error);
                    }
                    if reported != error.to_string() {
                        reported = error.to_string();
                        warn!(error = reported, "cannot join yet; trying again");
                    }
                    thread::sleep(self.pause());
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// How long a loop of your own should wait before the next [`refresh`](Self::refresh).
    pub fn pause(&self) -> Duration {
        self.due().min(self.0.interval)
    }

    /// The identity's files, for a [`Reloader`](weftls_proxy::Reloader) that drives this client.
    pub fn files(&self) -> CredentialFiles {
        let path = |name| self.0.directory.join(name);
        CredentialFiles::new(path(ROOTS))
            .identity(path(CERTIFICATE), path(KEY))
            .source(Arc::new(self.clone()))
    }

    fn run(&self, force: bool) -> Result<(), Error> {
        let mut agent = lock(&self.0.agent);
        let may_ask = force || lock(&self.0.schedule).may_ask();
        let report = weftls_http::block_on(agent.round(may_ask, force));
        let (asked, outcome) = report.unwrap_or_else(|cause| (false, Err(Error::local(cause))));
        let held = agent.held();
        lock(&self.0.schedule).record(held.as_deref(), asked, &outcome);
        *lock(&self.0.held) = held;
        outcome
    }

    fn held(&self) -> Option<Arc<Held>> {
        lock(&self.0.held).clone()
    }
}

impl CredentialSource for Client {
    fn is_prepared(&self) -> bool {
        self.held().is_some()
    }

    fn prepare(&self) -> Result<(), Box<dyn StdError + Send + Sync>> {
        Ok(self.join_patiently()?)
    }

    fn refresh(&self) -> Result<(), Box<dyn StdError + Send + Sync>> {
        Ok(self.run(false)?)
    }

    fn due(&self) -> Duration {
        lock(&self.0.schedule).due(SystemTime::now())
    }

    fn read(&self, path: &Path) -> Option<Zeroizing<Vec<u8>>> {
        let held = self.held()?;
        let text = match path.strip_prefix(&self.0.directory).ok()?.to_str()? {
            CERTIFICATE => held.identity.chain_pem(),
            KEY => return Some(held.key_pem()),
            ROOTS => held.trusted.roots_pem() + &held.trusted.lists_pem(),
            _ => return None,
        };
        Some(text.into_bytes().into())
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("directory", &self.0.directory)
            .finish_non_exhaustive()
    }
}

/// The settings of a [`Client`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    ca: String,
    directory: PathBuf,
    token_file: Option<PathBuf>,
    fingerprint: Option<Fingerprint>,
    first_roots: Option<PathBuf>,
    algorithm: Option<Algorithm>,
    interval: Duration,
}

impl Builder {
    /// Joins with the token in this file: one from `weftls ca token`, or a Kubernetes one.
    ///
    /// It is read only when there is no certificate, or the CA will not renew the one there is.
    pub fn token_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.token_file = Some(path.into());
        self
    }

    /// Knows the CA by this fingerprint until the host has joined.
    ///
    /// A Kubernetes token needs this or [`first_roots`](Self::first_roots).
    pub fn fingerprint(mut self, fingerprint: Fingerprint) -> Self {
        self.fingerprint = Some(fingerprint);
        self
    }

    /// Knows the CA by the roots in this file until the host has joined.
    pub fn first_roots(mut self, path: impl Into<PathBuf>) -> Self {
        self.first_roots = Some(path.into());
        self
    }

    /// Sets the algorithm of new keys. The default is that of the present key, or else ML-DSA-44.
    pub fn algorithm(mut self, algorithm: Algorithm) -> Self {
        self.algorithm = Some(algorithm);
        self
    }

    /// Sets how often [`Client::keep_fresh`] fetches roots and lists. The default is a minute.
    pub fn interval(mut self, interval: Duration) -> Self {
        self.interval = interval;
        self
    }

    /// Opens the directory, and joins if it holds no identity. With one, the CA may be down.
    pub fn start(self) -> Result<Client, Error> {
        let client = self.open()?;
        if client.held().is_none() {
            client.refresh()?;
        }
        Ok(client)
    }

    /// Reads the directory, or else checks the means to join. It sends and writes nothing.
    pub fn open(self) -> Result<Client, Error> {
        let (directory, interval) = (self.directory.clone(), self.interval);
        let agent = Agent::open(Directory::new(directory.clone()), self)?;
        Ok(Client(Arc::new(Inner {
            held: Mutex::new(agent.held()),
            agent: Mutex::new(agent),
            schedule: Mutex::default(),
            directory,
            interval,
        })))
    }
}

/// Keeps an endpoint's credentials fresh from a thread, until it is dropped.
#[derive(Debug)]
#[must_use = "renewal stops when this is dropped"]
pub struct Renewal {
    _stop: mpsc::Sender<()>,
}

struct Inner {
    /// Locked for a whole round with the CA. So readers use the copies below.
    agent: Mutex<Agent>,
    held: Mutex<Option<Arc<Held>>>,
    schedule: Mutex<Schedule>,
    directory: PathBuf,
    interval: Duration,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
