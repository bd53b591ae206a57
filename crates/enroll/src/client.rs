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

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use tracing::warn;
use weftls::internal::{CredentialSource, Follower, SourceError};
use weftls::{Credentials, Endpoint};
use weftls_pki::{Algorithm, Identity};

pub use self::error::Error;
use self::member::Member;
use self::options::Options;
use self::round::Occasion;
#[doc(hidden)]
pub use self::secret::Secret;
use self::subscription::{POLL_INTERVAL, Subscription};
pub use crate::wire::Fingerprint;

mod anchor;
mod directory;
mod error;
mod held;
mod line;
#[doc(hidden)]
pub mod lists;
mod member;
mod options;
mod progress;
mod round;
mod schedule;
mod secret;
mod service;
mod subscription;
mod tls;

/// One host's membership of a fleet. Clones share it.
#[derive(Clone)]
pub struct Client {
    member: Arc<Member>,
    interval: Option<Duration>,
}

impl Client {
    /// A client of the CA at `HOST:PORT`, which keeps its identity in `directory`.
    pub fn builder(ca: impl Into<String>, directory: impl Into<PathBuf>) -> Builder {
        let options = Options {
            ca: ca.into(),
            directory: directory.into(),
            ..Options::default()
        };
        let interval = None;
        Builder { options, interval }
    }

    /// The certificate and its key, once the host has joined.
    pub fn identity(&self) -> Option<Identity> {
        self.member.credentials()?.identities().first().cloned()
    }

    /// The identity, roots and revocation lists as they are now.
    pub fn credentials(&self) -> Result<Credentials, Error> {
        let credentials = self.member.credentials().map(Arc::unwrap_or_clone);
        credentials.ok_or_else(|| Error::local("this host has not joined yet"))
    }

    /// Has `endpoint` follow every renewal and revocation, for as long as the result is kept.
    pub fn keep_fresh(&self, endpoint: &Endpoint) -> Result<Renewal, Error> {
        let (member, endpoint) = (self.member.clone(), endpoint.clone());
        let mut applied: Option<Arc<Credentials>> = None;
        let apply = move |refreshed: Result<(), SourceError>| {
            let mut failure = refreshed.err().map(|error| error.cause);
            if let Some(new) = member.credentials()
                && !applied.as_ref().is_some_and(|old| Arc::ptr_eq(old, &new))
            {
                match endpoint.reload(Credentials::clone(&new)) {
                    Ok(()) => applied = Some(new),
                    Err(error) => failure = Some(error.to_string()),
                }
            }
            if let Some(error) = failure {
                warn!(error, "cannot refresh the credentials");
            }
        };
        let follower = Follower::spawn(self.source()?, self.interval, apply);
        let _follower = follower.map_err(Error::local)?;
        Ok(Renewal { _follower })
    }

    /// Fetches the roots and revocation lists, and joins or renews if that is due.
    ///
    /// After an error some of that may still have happened. If the directory could not be written,
    /// [`credentials`](Self::credentials) has the news all the same.
    pub fn refresh(&self) -> Result<(), Error> {
        self.run(Occasion::Due)
    }

    /// Like [`refresh`](Self::refresh), but renews whether or not that is due.
    ///
    /// If the token's file holds another token than the host joined with, it joins with that.
    pub fn renew(&self) -> Result<(), Error> {
        self.run(Occasion::Forced)
    }

    /// Joins unless the host has done so, and keeps trying for as long as the CA is out of reach.
    pub fn join_patiently(&self) -> Result<(), Error> {
        let mut reported = String::new();
        while self.identity().is_none() {
            match self.refresh() {
                // With a certificate that could not be saved we can serve, and save it later.
                Err(error) if self.identity().is_none() => {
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
        let interval = self.interval.unwrap_or(POLL_INTERVAL);
        self.member.schedule().due().min(interval)
    }

    /// This client for one [`Follower`].
    #[doc(hidden)]
    pub fn source(&self) -> Result<Arc<dyn CredentialSource>, Error> {
        let subscription = Subscription::new(self.member.clone());
        Ok(Arc::new(subscription.map_err(Error::local)?))
    }

    fn run(&self, occasion: Occasion) -> Result<(), Error> {
        let round = async { self.member.round(occasion, &mut None).await };
        weftls_http::block_on(round).map_err(Error::local)?
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("directory", &self.member.directory)
            .finish_non_exhaustive()
    }
}

/// The settings of a [`Client`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    options: Options,
    interval: Option<Duration>,
}

impl Builder {
    /// Joins with the token in this file: one from `weftls ca token`, or a Kubernetes one.
    ///
    /// A host that has joined uses it again only if the CA will not renew its certificate, or on
    /// [`Client::renew`] if it is a new one. A Kubernetes token is used for every renewal.
    pub fn token_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.token_file = Some(path.into());
        self
    }

    /// Knows the CA by this fingerprint until the host has joined.
    ///
    /// A Kubernetes token needs this or [`first_roots`](Self::first_roots).
    pub fn fingerprint(mut self, fingerprint: Fingerprint) -> Self {
        self.options.fingerprint = Some(fingerprint);
        self
    }

    /// Knows the CA by the roots in this file until the host has joined.
    pub fn first_roots(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.first_roots = Some(path.into());
        self
    }

    /// Sets the algorithm of new keys. The default is that of the present key, or else ML-DSA-44.
    pub fn algorithm(mut self, algorithm: Algorithm) -> Self {
        self.options.algorithm = Some(algorithm);
        self
    }

    /// Has [`Client::keep_fresh`] look for new roots and lists at least this often.
    ///
    /// It keeps a connection on which the CA tells it of them at once, unless this is over five
    /// minutes.
    pub fn interval(mut self, interval: Duration) -> Self {
        self.interval = Some(interval);
        self
    }

    /// Opens the directory, and joins if it holds no identity. With one, the CA may be down.
    pub fn start(self) -> Result<Client, Error> {
        let client = self.open()?;
        if client.identity().is_none() {
            client.refresh()?;
        }
        Ok(client)
    }

    /// Reads the directory, or else checks the means to join. It sends and writes nothing.
    pub fn open(self) -> Result<Client, Error> {
        Ok(Client {
            member: Arc::new(Member::open(self.options)?),
            interval: self.interval,
        })
    }
}

/// Keeps an endpoint's credentials fresh from a thread, until it is dropped.
#[derive(Debug)]
#[must_use = "renewal stops when this is dropped"]
pub struct Renewal {
    _follower: Follower,
}
