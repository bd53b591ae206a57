//! The files that credentials come from, read as one set.

use std::collections::BTreeMap;
use std::iter;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tracing::warn;
use weftls::Credentials;
use weftls::pki::{self, Identity, Trust, Usage};
use zeroize::Zeroizing;

use super::error::{Cause, LoadError};
use super::source::CredentialSource;
use super::validity::{CHECK_TRUST, Dates, Validity, time};

/// The paths of an endpoint's roots, revocation lists, certificates and keys.
#[derive(Clone, Debug)]
#[must_use]
pub struct CredentialFiles {
    roots: PathBuf,
    trust_domain: Option<String>,
    /// Other trust domains, and their bundles.
    partners: Vec<(String, PathBuf)>,
    crls: Vec<PathBuf>,
    require_crl: bool,
    usages: Vec<Usage>,
    identities: Vec<(PathBuf, PathBuf)>,
    pub(super) source: Option<Arc<dyn CredentialSource>>,
}

// Callers may rely on this type being unwind-safe, which its `dyn` source would prevent.
impl UnwindSafe for CredentialFiles {}
impl RefUnwindSafe for CredentialFiles {}

impl CredentialFiles {
    /// Just a bundle of roots.
    pub fn new(roots: impl Into<PathBuf>) -> Self {
        Self {
            roots: roots.into(),
            trust_domain: None,
            partners: Vec::new(),
            crls: Vec::new(),
            require_crl: false,
            usages: Vec::new(),
            identities: Vec::new(),
            source: None,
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
        self.parse_trust(&self.read()?)
    }

    /// Adds a chain and its key, which may be the same file.
    pub fn identity(mut self, cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.identities.push((cert.into(), key.into()));
        self
    }

    /// Has `source` supply some of the files, and keep them fresh.
    pub fn source(mut self, source: Arc<dyn CredentialSource>) -> Self {
        self.source = Some(source);
        self
    }

    /// False if a source has yet to [`prepare`](Self::prepare) its files.
    pub fn is_prepared(&self) -> bool {
        self.source.as_ref().is_none_or(|it| it.is_prepared())
    }

    /// Has the source, if any, get its first files. That may block for as long as it is down.
    pub fn prepare(&self) -> Result<(), LoadError> {
        let prepared = self.source.as_ref().map_or(Ok(()), |it| it.prepare());
        Ok(prepared.map_err(Cause::Source)?)
    }

    /// Reads each file once, following links afresh.
    pub(super) fn read(&self) -> Result<Contents<'_>, pki::Error> {
        let identities = self.identities.iter().flat_map(|(cert, key)| [cert, key]);
        let mut contents = Contents::new();
        let bundles = iter::once(&self.roots).chain(self.partners.iter().map(|(_, path)| path));
        for path in identities.chain(bundles).chain(&self.crls) {
            if !contents.contains_key(path.as_path()) {
                let supplied = self.source.as_ref().and_then(|it| it.read(path));
                contents.insert(
                    path,
                    supplied.map_or_else(|| weftls_pki::file::read(path), Ok)?,
                );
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
        let trust = self.parse_trust(contents)?;
        let trust = trust.on_missing_crl(|warning| warn!(warning, "{CHECK_TRUST}"));
        let mut credentials = Credentials::new(trust.clone());
        let mut identities = Vec::new();
        for (cert, key) in &self.identities {
            let [cert_bytes, key_bytes] = [cert, key].map(|path| &contents[path.as_path()]);
            let identity = Identity::from_bytes(&name(cert), cert_bytes, &name(key), key_bytes)?;
            identities.push(Validity::of(&identity, name(cert), &trust, &self.usages));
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

    fn parse_trust(&self, contents: &Contents<'_>) -> Result<Trust, pki::Error> {
        let bundle = |path: &Path| Trust::from_bytes(&name(path), &contents[path]);
        let mut trust = bundle(&self.roots)?.require_crl(self.require_crl);
        if let Some(domain) = &self.trust_domain {
            trust = trust.for_trust_domain(domain)?;
        }
        for (domain, path) in &self.partners {
            trust = trust.federate(domain, bundle(path)?)?;
        }
        for path in &self.crls {
            trust = trust.with_crl_bytes(&name(path), &contents[path.as_path()])?;
        }
        Ok(trust)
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

fn name(path: &Path) -> String {
    path.display().to_string()
}

const MAX_PASSES: usize = 4;
