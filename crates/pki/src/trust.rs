//! Roots and revocation lists.

mod cache;
mod error;
mod path;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use rustls::DistinguishedName;
use rustls_pki_types::{TrustAnchor, UnixTime};

use cache::Verifiers;
pub use error::ChainError;
pub(crate) use path::MAX_INTERMEDIATES;
pub use path::{Usage, VerifiedChain};

use crate::crl::Crl;
use crate::pem::{self, Block, Kind};
use crate::x509::Cert;
use crate::{Certificate, Error, file, text};

/// The roots that an endpoint accepts, and the revocation lists that it applies.
///
/// Clones share everything, including a bounded memory of the signatures that have verified. That
/// memory holds facts of arithmetic and no decisions: roots, times, usage and revocation are
/// checked afresh for every chain.
#[derive(Clone)]
pub struct Trust {
    roots: Arc<Roots>,
    crls: Vec<Arc<Crl>>,
    verifiers: Arc<Verifiers>,
}

#[derive(Default)]
struct Roots {
    certificates: Vec<Certificate>,
    /// One for each certificate, in the same order.
    anchors: Vec<TrustAnchor<'static>>,
    subjects: Vec<DistinguishedName>,
    /// The subject of each root that cannot be used, and why.
    unusable: Vec<(Vec<u8>, Error)>,
    warnings: Vec<String>,
}

impl Trust {
    /// Reads a bundle of roots, PEM or DER. Revocation lists in it are applied.
    ///
    /// A root of an unknown algorithm becomes one of the [`warnings`](Self::warnings), as long as
    /// another root can be used.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        Self::from_bytes(&path.display().to_string(), &file::read(path)?)
    }

    /// Like [`from_file`](Self::from_file), for contents already read. Errors start with `name`.
    pub fn from_bytes(name: &str, bytes: &[u8]) -> Result<Self, Error> {
        let blocks = pem::parse(name, bytes)?;
        let mut roots = Roots::default();
        for block in &blocks {
            let place = block.place(name);
            match block.kind {
                Kind::Certificate => roots.add(&place, &block.der)?,
                Kind::Crl => {}
                other => roots
                    .warnings
                    .push(format!("{place}: {other} among the roots is not used")),
            }
        }
        if roots.certificates.is_empty() {
            return Err(match roots.unusable.pop() {
                Some((_, cause)) => cause.at(format_args!("{name}: no root can be used")),
                None => pem::none_found(name, "certificate", &blocks),
            });
        }
        let mut crls = blocks.iter().filter(|block| block.kind == Kind::Crl);
        crls.try_fold(Self::new(roots), |trust, block| trust.with_crl(name, block))
    }

    /// Adds the revocation lists in a file, PEM or DER.
    ///
    /// - A certificate is refused if any list from its issuer names it. An issuer with no list has
    ///   revoked nothing.
    /// - A list past its next update still applies, and becomes one of the
    ///   [`warnings`](Self::warnings).
    /// - A list with a bad signature is an error here if it names a root as its issuer. If it names
    ///   an intermediate, every chain through that intermediate is refused.
    pub fn with_crl_file(self, path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        self.with_crl_bytes(&path.display().to_string(), &file::read(path)?)
    }

    /// Like [`with_crl_file`](Self::with_crl_file), for contents already read.
    pub fn with_crl_bytes(self, name: &str, bytes: &[u8]) -> Result<Self, Error> {
        let blocks = pem::parse(name, bytes)?;
        blocks
            .iter()
            .try_fold(self, |trust, block| match block.kind {
                Kind::Crl => trust.with_crl(name, block),
                other => Err(other
                    .misplaced("a file of revocation lists")
                    .at(block.place(name))),
            })
    }

    /// Verifies every certificate's signature every time, as stock rustls does. For benchmarks.
    #[doc(hidden)]
    pub fn without_signature_cache(mut self) -> Self {
        self.verifiers = Arc::new(Verifiers::uncached());
        self
    }

    /// The roots that can be used, each once.
    pub fn roots(&self) -> &[Certificate] {
        &self.roots.certificates
    }

    /// The roots' distinct subjects, for TLS's `certificate_authorities`.
    pub fn subjects(&self) -> &[DistinguishedName] {
        &self.roots.subjects
    }

    /// What an operator should hear of, a line each: parts of the bundle that are not used, and
    /// roots and revocation lists that are out of date at this moment.
    pub fn warnings(&self) -> Vec<String> {
        let now = UnixTime::now();
        let expired = self
            .roots()
            .iter()
            .filter(|root| root.not_after() < now)
            .map(|root| {
                let (root, when) = (root.fields().label(), text::time(root.not_after()));
                format!("the root {root} expired at {when}")
            });
        let stale = self.crls.iter().filter_map(|crl| {
            let due = text::time(crl.next_update.filter(|due| *due < now)?);
            let issuer = crl.issuer();
            Some(format!(
                "the revocation list of \"{issuer}\" was due to be replaced at {due}; it still applies"
            ))
        });
        self.roots
            .warnings
            .iter()
            .cloned()
            .chain(expired)
            .chain(stale)
            .collect()
    }

    /// When the first of the revocation lists is due to be replaced.
    pub fn next_crl_update(&self) -> Option<UnixTime> {
        self.crls.iter().filter_map(|crl| crl.next_update).min()
    }

    pub(crate) fn of_root(root: &Certificate) -> Result<Self, Error> {
        let mut roots = Roots::default();
        roots.push(root.clone())?;
        Ok(Self::new(roots))
    }

    fn new(roots: Roots) -> Self {
        Self {
            roots: Arc::new(roots),
            crls: Vec::new(),
            verifiers: Arc::new(Verifiers::cached()),
        }
    }

    fn with_crl(mut self, name: &str, block: &Block) -> Result<Self, Error> {
        let crl = Crl::from_der(&block.der).map_err(|error| error.at(block.place(name)))?;
        let roots = self.roots().iter().map(Certificate::fields);
        let issuers: Vec<_> = roots.filter(|root| crl.claims_to_be_from(root)).collect();
        if !issuers.is_empty() && !issuers.iter().any(|root| crl.is_signed_by(root)) {
            return Err(Error::invalid(error::bad_crl(&issuers[0])).at(block.place(name)));
        }
        self.crls.push(Arc::new(crl));
        Ok(self)
    }
}

impl fmt::Debug for Trust {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trust")
            .field("roots", &self.roots())
            .field("crls", &self.crls.len())
            .finish_non_exhaustive()
    }
}

impl Roots {
    fn add(&mut self, place: &str, der: &[u8]) -> Result<(), Error> {
        let fields = Cert::parse(der).map_err(|error| error.at(place))?;
        if self.certificates.len() == MAX_ROOTS {
            let message = format!("{place}: more than the limit of {MAX_ROOTS} roots");
            return Err(Error::new(crate::ErrorKind::TooLarge, message));
        }
        // A self-signed leaf may stand for itself. `check_root` keeps it from vouching for others.
        let added = match fields.may_issue() || fields.is_self_signed() {
            true => Certificate::from_der(der).and_then(|root| self.push(root)),
            false => Err(Error::invalid("it is not a CA certificate")),
        };
        if let Err(cause) = added {
            let root = fields.label();
            self.warnings
                .push(format!("{place}: the root {root} is not used: {cause}"));
            self.unusable.push((fields.subject.0.to_vec(), cause));
        }
        Ok(())
    }

    fn push(&mut self, root: Certificate) -> Result<(), Error> {
        if self.certificates.contains(&root) {
            return Ok(());
        }
        let anchor = webpki::anchor_from_trusted_cert(root.der())
            .map_err(|cause| Error::invalid(format!("the certificate is malformed ({cause})")))?;
        if !self
            .anchors
            .iter()
            .any(|known| known.subject == anchor.subject)
        {
            self.subjects.push(root.fields().subject.0.to_vec().into());
        }
        self.anchors.push(anchor.to_owned());
        self.certificates.push(root);
        Ok(())
    }
}

const MAX_ROOTS: usize = 4096;
