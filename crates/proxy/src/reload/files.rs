//! The files that credentials come from, read as one set.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tracing::warn;
use weftls::Credentials;
use weftls::internal::CredentialSource;
use weftls::pki::{self, Identity, Trust, Usage};
use zeroize::Zeroizing;

use super::error::{Cause, LoadError};
use super::validity::{CHECK_TRUST, Dates, Validity, time};

/// The paths of an endpoint's roots, revocation lists, certificates and keys.
#[derive(Clone, Debug)]
#[must_use]
pub struct CredentialFiles {
    base: Base,
    extra_roots: Vec<PathBuf>,
    trust_domain: Option<String>,
    /// Other trust domains, and their bundles.
    partners: Vec<(String, PathBuf)>,
    crls: Vec<PathBuf>,
    require_crl: bool,
    usages: Vec<Usage>,
    identities: Vec<(PathBuf, PathBuf)>,
}

impl CredentialFiles {
    /// Just a bundle of roots.
    pub fn new(roots: impl Into<PathBuf>) -> Self {
        Self::on(Base::Roots(roots.into()))
    }

    /// All that `source` yields, to which files can add.
    pub fn of_source(source: Arc<dyn CredentialSource>) -> Self {
        Self::on(Base::Source(source))
    }

    fn on(base: Base) -> Self {
        Self {
            base,
            extra_roots: Vec::new(),
            trust_domain: None,
            partners: Vec::new(),
            crls: Vec::new(),
            require_crl: false,
            usages: Vec::new(),
            identities: Vec::new(),
        }
    }

    /// Whether some root may vouch for SPIFFE IDs in `domain`.
    pub(crate) fn vouch_for(&self, domain: &str) -> bool {
        let is_it = |text: &String| {
            let text = text.trim_start_matches("spiffe://").trim_end_matches('/');
            text.eq_ignore_ascii_case(domain)
        };
        self.trust_domain.as_ref().is_none_or(is_it)
            || self.partners.iter().any(|(partner, _)| is_it(partner))
    }

    /// Adds a file of further roots, which may be empty.
    pub fn extra_roots(mut self, path: impl Into<PathBuf>) -> Self {
        self.extra_roots.push(path.into());
        self
    }

    /// Adds a file of revocation lists.
    pub fn crl(mut self, path: impl Into<PathBuf>) -> Self {
        self.crls.push(path.into());
        self
    }

    /// Sets whether a peer is refused unless each of its issuers has a revocation list.
    pub fn require_crl(mut self, required: bool) -> Self {
        self.require_crl = required;
        self
    }

    /// Ties the roots to a SPIFFE trust domain, as [`Trust::for_trust_domain`] does.
    pub fn trust_domain(mut self, domain: impl Into<String>) -> Self {
        self.trust_domain = Some(domain.into());
        self
    }

    /// Adds the bundle of a partner's SPIFFE trust domain, as [`Trust::federate`] does.
    pub fn trust_bundle(mut self, domain: impl Into<String>, path: impl Into<PathBuf>) -> Self {
        self.partners.push((domain.into(), path.into()));
        self
    }

    /// Adds a role that our own certificates must be fit for. By default either will do.
    pub fn presented_as(mut self, usage: Usage) -> Self {
        self.usages.push(usage);
        self
    }

    /// Reads the roots and the revocation lists.
    pub fn read_trust(&self) -> Result<Trust, pki::Error> {
        let Contents { files, supplied } = self.read()?;
        self.parse_trust(&files, supplied.as_deref())
    }

    /// Adds a chain and its key, which may be the same file.
    pub fn identity(mut self, cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.identities.push((cert.into(), key.into()));
        self
    }

    pub(crate) fn source(&self) -> Option<&Arc<dyn CredentialSource>> {
        match &self.base {
            Base::Roots(_) => None,
            Base::Source(source) => Some(source),
        }
    }

    /// Whether there is a source, and also a file.
    pub(super) fn adds_to_source(&self) -> bool {
        self.source().is_some() && self.paths().next().is_some()
    }

    /// True while a source has no credentials yet.
    pub fn is_joining(&self) -> bool {
        (self.source()).is_some_and(|source| source.credentials().is_none())
    }

    pub(super) fn supplied(&self) -> Option<Arc<Credentials>> {
        self.source()?.credentials()
    }

    /// Reads each file once, following links afresh.
    pub(super) fn read(&self) -> Result<Contents, pki::Error> {
        let supplied = self.supplied();
        let mut files = Files::new();
        for path in self.paths() {
            if !files.contains_key(path) {
                files.insert(path.clone(), weftls_pki::file::read(path)?);
            }
        }
        Ok(Contents { files, supplied })
    }

    fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        let identities = self.identities.iter().flat_map(|(cert, key)| [cert, key]);
        identities.chain(self.trust_paths())
    }

    fn trust_paths(&self) -> impl Iterator<Item = &PathBuf> {
        let roots = match &self.base {
            Base::Roots(path) => Some(path),
            Base::Source(_) => None,
        };
        let partners = self.partners.iter().map(|(_, path)| path);
        let bundles = roots.into_iter().chain(&self.extra_roots).chain(partners);
        bundles.chain(&self.crls)
    }

    /// Reads until two passes agree, so that a swap between two files cannot mix old with new.
    pub(super) fn read_settled(&self) -> Result<Contents, LoadError> {
        let mut contents = self.read()?;
        for _ in 0..MAX_PASSES {
            let again = self.read()?;
            if again.files == contents.files {
                return Ok(again);
            }
            contents = again;
        }
        Err(Cause::Unsettled.into())
    }

    /// Parses the identities, and drops the bytes of their keys.
    pub(super) fn parts(&self, Contents { mut files, .. }: Contents) -> Result<Parts, pki::Error> {
        let mut identities = Vec::new();
        for (cert, key) in &self.identities {
            let identity =
                Identity::from_bytes(&name(cert), &files[cert], &name(key), &files[key])?;
            identities.push((name(cert), identity));
        }
        files.retain(|path, _| self.trust_paths().any(|trusted| trusted == path));
        Ok(Parts { files, identities })
    }

    pub(super) fn assemble(
        &self,
        parts: &Parts,
        supplied: Option<&Credentials>,
    ) -> Result<(Credentials, Dates), pki::Error> {
        let trust = self.parse_trust(&parts.files, supplied)?;
        let trust = trust.on_missing_crl(|warning| warn!(warning, "{CHECK_TRUST}"));
        let mut named = Vec::new();
        if let Some((source, supplied)) = self.source().zip(supplied) {
            let identities = supplied.identities().iter();
            named.extend(identities.map(|identity| (source.to_string(), identity.clone())));
        }
        named.extend_from_slice(&parts.identities);
        let mut credentials = Credentials::new(trust.clone());
        let mut identities = Vec::new();
        for (name, identity) in named {
            identities.push(Validity::of(&identity, name, &trust, &self.usages));
            credentials = credentials.identity(identity);
        }
        let dates = Dates {
            identities,
            first_root_expiry: trust.first_root_expiry().map(time),
            next_crl_update: trust.next_crl_update().map(time),
            lacks_required_crl: self.require_crl && trust.crl_count() == 0,
            trust,
        };
        Ok((credentials, dates))
    }

    fn parse_trust(
        &self,
        files: &Files,
        supplied: Option<&Credentials>,
    ) -> Result<Trust, pki::Error> {
        let bundle = |path: &Path| Trust::from_bytes(&name(path), &files[path]);
        let mut trust = match (&self.base, supplied) {
            (Base::Roots(path), _) => bundle(path)?,
            (Base::Source(_), Some(supplied)) => supplied.trust().clone(),
            (Base::Source(source), None) => {
                let cause = format!("{source}: this host has not joined yet");
                return Err(pki::Error::new(pki::ErrorKind::Invalid, cause));
            }
        };
        trust = trust.require_crl(self.require_crl);
        for path in &self.extra_roots {
            trust = trust.with_root_bytes(&name(path), &files[path])?;
        }
        if let Some(domain) = &self.trust_domain {
            trust = trust.for_trust_domain(domain)?;
        }
        for (domain, path) in &self.partners {
            trust = trust.federate(domain, bundle(path)?)?;
        }
        for path in &self.crls {
            trust = trust.with_crl_bytes(&name(path), &files[path])?;
        }
        Ok(trust)
    }

    /// Names the certificate file in an error that is about its contents.
    pub(super) fn blame(&self, error: weftls::Error) -> LoadError {
        let first_file = || Some(name(&self.identities.first()?.0));
        let certificate = self.source().map(ToString::to_string).or_else(first_file);
        match (&error, certificate) {
            (weftls::Error::ClassicalIdentity(_), Some(certificate)) => {
                Cause::Classical(certificate, error).into()
            }
            _ => Cause::Endpoint(error).into(),
        }
    }
}

/// Where the main roots come from.
#[derive(Clone, Debug)]
enum Base {
    Roots(PathBuf),
    Source(Arc<dyn CredentialSource>),
}

type Files = BTreeMap<PathBuf, Zeroizing<Vec<u8>>>;

/// What the files give to a set of credentials.
pub(super) struct Parts {
    /// Those of roots and revocation lists.
    files: Files,
    identities: Vec<(String, Identity)>,
}

impl fmt::Debug for Parts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.files.keys()).finish()
    }
}

/// The files, and what the source yields, at one moment.
pub(super) struct Contents {
    files: Files,
    supplied: Option<Arc<Credentials>>,
}

impl Contents {
    /// A keyed hash, so that no copy of a key's file has to be kept for comparison.
    pub(super) fn version(&self, hasher: &RandomState) -> Version {
        let files: Vec<_> = self.files.values().map(|bytes| bytes.as_slice()).collect();
        Version {
            files: hasher.hash_one(files),
            supplied: self.supplied.clone(),
        }
    }
}

/// Tells whether [`Contents`] have changed.
#[derive(Clone, Debug)]
pub(super) struct Version {
    files: u64,
    pub(super) supplied: Option<Arc<Credentials>>,
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        let supplied = |version: &Self| version.supplied.as_ref().map(Arc::as_ptr);
        self.files == other.files && supplied(self) == supplied(other)
    }
}

fn name(path: &Path) -> String {
    path.display().to_string()
}

const MAX_PASSES: usize = 4;
