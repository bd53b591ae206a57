//! The files that credentials come from, read as one set.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use weftls::Credentials;
use weftls::pki::{self, Identity, Trust};
use weftls::rustls::pki_types::UnixTime;
use zeroize::Zeroizing;

use super::{Cause, LoadError};

/// The paths of an endpoint's roots, revocation lists, certificates and keys.
#[derive(Clone, Debug)]
#[must_use]
pub struct CredentialFiles {
    roots: PathBuf,
    crls: Vec<PathBuf>,
    identities: Vec<(PathBuf, PathBuf)>,
}

impl CredentialFiles {
    /// Just a bundle of roots.
    pub fn new(roots: impl Into<PathBuf>) -> Self {
        Self {
            roots: roots.into(),
            crls: Vec::new(),
            identities: Vec::new(),
        }
    }

    /// Adds a file of revocation lists.
    pub fn crl(mut self, path: impl Into<PathBuf>) -> Self {
        self.crls.push(path.into());
        self
    }

    /// Adds a chain and its key, which may be the same file.
    pub fn identity(mut self, cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.identities.push((cert.into(), key.into()));
        self
    }

    /// Reads each file once, following links afresh.
    pub(super) fn read(&self) -> Result<Contents<'_>, pki::Error> {
        let identities = self.identities.iter().flat_map(|(cert, key)| [cert, key]);
        let mut contents = Contents::new();
        for path in identities.chain([&self.roots]).chain(&self.crls) {
            if !contents.contains_key(path.as_path()) {
                contents.insert(path, pki::file::read(path)?);
            }
        }
        Ok(contents)
    }

    /// Reads until two passes agree, so that a swap between two files cannot mix old with new.
    pub(super) fn read_settled(&self) -> Result<Contents<'_>, LoadError> {
        let mut contents = self.read()?;
        for _ in 0..MAX_PASSES {
            let again = self.read()?;
            if again == contents {
                return Ok(contents);
            }
            contents = again;
        }
        Err(Cause::Unsettled.into())
    }

    pub(super) fn parse(
        &self,
        contents: &Contents<'_>,
    ) -> Result<(Credentials, Dates), pki::Error> {
        let name = |path: &Path| path.display().to_string();
        let bytes = |path: &Path| contents[path].as_slice();

        let mut trust = Trust::from_bytes(&name(&self.roots), bytes(&self.roots))?;
        for path in &self.crls {
            trust = trust.with_crl_bytes(&name(path), bytes(path))?;
        }
        let mut dates = Dates {
            identities: Vec::new(),
            first_root_expiry: (trust.roots().iter().map(|root| time(root.not_after()))).min(),
            next_crl_update: trust.next_crl_update().map(time),
            warnings: trust.warnings(),
        };

        let mut credentials = Credentials::new(trust);
        for (cert, key) in &self.identities {
            let identity = Identity::from_bytes(&name(cert), bytes(cert), &name(key), bytes(key))?;
            dates.identities.push(Validity {
                file: name(cert),
                algorithm: identity.algorithm().name(),
                not_before: time(identity.leaf().not_before()),
                not_after: time(identity.not_after()),
            });
            credentials = credentials.identity(identity);
        }
        Ok((credentials, dates))
    }

    /// Names the certificate file in an error that is about its contents.
    pub(super) fn blame(&self, error: weftls::Error) -> LoadError {
        match (&error, self.identities.first()) {
            (weftls::Error::ClassicalIdentity(_), Some((cert, _))) => {
                Cause::Classical(cert.clone(), error).into()
            }
            _ => Cause::Endpoint(error).into(),
        }
    }
}

pub(super) type Contents<'a> = BTreeMap<&'a Path, Zeroizing<Vec<u8>>>;

/// When the parts of some credentials run out.
#[derive(Clone, Debug)]
pub(crate) struct Dates {
    pub(crate) identities: Vec<Validity>,
    pub(crate) first_root_expiry: Option<SystemTime>,
    pub(crate) next_crl_update: Option<SystemTime>,
    pub(super) warnings: Vec<String>,
}

/// The validity of one of our own chains.
#[derive(Clone, Debug)]
pub(crate) struct Validity {
    pub(super) file: String,
    pub(crate) algorithm: &'static str,
    pub(super) not_before: SystemTime,
    pub(crate) not_after: SystemTime,
}

impl Validity {
    pub(super) fn check(&self, now: UnixTime) -> Result<(), LoadError> {
        // Whole seconds, as verifiers count them.
        let now = time(now);
        let (problem, limit) = match now {
            _ if now < self.not_before => ("is not valid until", self.not_before),
            _ if now > self.not_after => ("expired at", self.not_after),
            _ => return Ok(()),
        };
        // Without the present time, so that retries give the same message and it is logged once.
        let limit = humantime::format_rfc3339_seconds(limit);
        let message = format!("{}: the certificate {problem} {limit}", self.file);
        Err(Cause::OutOfDate(message).into())
    }
}

fn time(time: UnixTime) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(time.as_secs())
}

const MAX_PASSES: usize = 4;
