//! Roots and revocation lists.

mod bundle;
mod cache;
mod error;
mod explain;
mod own;
mod path;
mod revocation;
mod rules;
mod stand_in;

use std::path::Path;
use std::sync::Arc;
use std::{fmt, iter, slice};

use rustls::DistinguishedName;
use rustls_pki_types::{CertificateDer, UnixTime};

use bundle::Bundle;
use cache::Verifiers;
pub use error::ChainError;
pub use own::OwnChain;
use path::Search;
use revocation::Lists;
use rules::Rules;
pub use rules::VerifiedChain;

use crate::certificate::{MAX_INTERMEDIATES, Vouched};
use crate::crl::Crl;
use crate::pem::{self, Block, Kind};
use crate::x509::{self, AltNames, Cert};
use crate::{Algorithm, Certificate, Error, file, spiffe, text};

/// The roots that an endpoint accepts, and the revocation lists that it applies.
///
/// Clones share everything, including a bounded memory of the signatures that have verified. That
/// memory holds no decisions: roots, times, usage and revocation are checked for every chain.
#[derive(Clone)]
pub struct Trust {
    own: Arc<Bundle>,
    /// The only SPIFFE trust domain for which `own` vouches, if it is tied to one.
    trust_domain: Option<String>,
    /// Other trust domains, each with the only bundle that vouches for it.
    partners: Vec<(String, Arc<Bundle>)>,
    subjects: Arc<[DistinguishedName]>,
    lists: Lists,
    verifiers: Arc<Verifiers>,
}

/// The role in which a peer presents its certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    /// The peer is a TLS server.
    Server,
    /// The peer is a TLS client.
    Client,
}

impl Usage {
    /// The extended key usage that goes with it.
    fn purpose(self) -> &'static [u8] {
        match self {
            Self::Server => x509::SERVER_AUTH,
            Self::Client => x509::CLIENT_AUTH,
        }
    }
}

impl Trust {
    /// Reads a bundle of roots, PEM or DER. Revocation lists in it are applied.
    ///
    /// An intermediate in the bundle is trusted by itself only if its issuer is not there too. If
    /// another CA there has constraints or a CRL, it must also be labelled `TRUSTED CERTIFICATE`.
    /// A root of an unknown algorithm becomes one of the [`warnings`](Self::warnings), as long as
    /// another root can be used.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        Self::from_bytes(&path.display().to_string(), &file::read(path)?)
    }

    /// Like [`from_file`](Self::from_file), for contents already read. Errors start with `name`.
    pub fn from_bytes(name: &str, bytes: &[u8]) -> Result<Self, Error> {
        let blocks = pem::parse(name, bytes)?;
        let trust = Self::new(Bundle::from_blocks(name, &blocks)?);
        trust.with_crls(name, blocks.iter().filter(|block| block.kind == Kind::Crl))
    }

    /// Adds the contents of another bundle, unless they are only white space.
    pub fn with_root_bytes(mut self, name: &str, bytes: &[u8]) -> Result<Self, Error> {
        if file::to_text(bytes).trim().is_empty() {
            return Ok(self);
        }
        let added = Self::from_bytes(name, bytes)?;
        self.own = Arc::new(self.own.join(&added.own)?);
        self.subjects = distinct_subjects(self.bundles());
        self.lists.extend(added.lists);
        self.lists.match_with(&self.bundles().collect::<Vec<_>>())?;
        Ok(self)
    }

    /// Adds the revocation lists in a file, PEM or DER.
    ///
    /// - A certificate is refused if any list from its issuer names it. An issuer with no list has
    ///   revoked nothing, unless lists are [required](Self::require_crl).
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
        if let Some(other) = blocks.iter().find(|block| block.kind != Kind::Crl) {
            let error = other.kind.misplaced("a file of revocation lists");
            return Err(error.at(other.place(name)));
        }
        self.with_crls(name, blocks.iter())
    }

    /// Sets whether a chain is refused unless each of its issuers has a revocation list.
    pub fn require_crl(mut self, required: bool) -> Self {
        self.lists.required = required;
        self
    }

    /// Has `report` called with a warning the first time that a chain is accepted from an issuer
    /// that has no revocation list while others have one. It runs during a handshake.
    pub fn on_missing_crl(mut self, report: fn(&str)) -> Self {
        self.lists.report = Some(report);
        self
    }

    /// Lets these roots vouch for SPIFFE IDs only in `domain`, such as `example.org`.
    pub fn for_trust_domain(mut self, domain: &str) -> Result<Self, Error> {
        self.trust_domain = Some(self.new_trust_domain(domain)?);
        Ok(self)
    }

    /// Accepts the workloads of a partner's SPIFFE trust `domain`, under the roots of `partner`.
    ///
    /// Those roots vouch for nothing else: not for another domain, and not for the other names in
    /// the partner's certificates. No other root vouches for `domain`.
    pub fn federate(mut self, domain: &str, partner: Self) -> Result<Self, Error> {
        let domain = self.new_trust_domain(domain)?;
        self.partners.push((domain, partner.own));
        self.subjects = distinct_subjects(self.bundles());
        self.lists.extend(partner.lists);
        self.lists.match_with(&Vec::from_iter(self.bundles()))?;
        Ok(self)
    }

    /// Looks for a path from `leaf` to a root on which every certificate is valid at `now`, fit for
    /// `usage`, within its issuers' constraints and not revoked, and every key and signature is
    /// `allowed`. Take the names to check from [`VerifiedChain::peer`].
    pub fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        usage: Usage,
        now: UnixTime,
        allowed: impl Fn(Algorithm) -> bool,
    ) -> Result<VerifiedChain, ChainError> {
        let leaf = Cert::parse(leaf).map_err(ChainError::unreadable)?;
        let rules = Rules {
            is_ca: false,
            usage,
            now,
            allowed: &allowed,
        };
        let verify = |bundle| self.verify_under(bundle, leaf, intermediates, &rules);
        if let Some((domain, partner)) = self.partner_of(&leaf)? {
            let mut chain = verify(partner).map_err(|refusal| {
                match refusal.is_unknown_issuer() && verify(&self.own).is_ok() {
                    true => ChainError::shut_out(&leaf, domain),
                    false => refusal.in_trust_domain(domain),
                }
            })?;
            chain.vouched = Vouched::SpiffeIdOnly;
            return Ok(chain);
        }
        verify(&self.own).map_err(|refusal| {
            let mut partners = self.partners.iter().filter(|_| refusal.is_unknown_issuer());
            match partners.find(|(_, bundle)| verify(bundle).is_ok()) {
                Some((domain, _)) => ChainError::foreign_trust_domain(&leaf, domain),
                None => refusal,
            }
        })
    }

    /// Like [`verify`](Self::verify) for the certificate of a CA: whether a leaf that it issues
    /// for `usage` can be accepted.
    pub fn verify_ca(
        &self,
        ca: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        usage: Usage,
        now: UnixTime,
        allowed: impl Fn(Algorithm) -> bool,
    ) -> Result<VerifiedChain, ChainError> {
        let ca = Cert::parse(ca).map_err(ChainError::unreadable)?;
        let rules = Rules {
            is_ca: true,
            usage,
            now,
            allowed: &allowed,
        };
        let verify = |bundle| self.verify_under(bundle, ca, intermediates, &rules);
        verify(&self.own).or_else(|refusal| {
            let mut partners = self.partners.iter();
            partners.find_map(|(_, it)| verify(it).ok()).ok_or(refusal)
        })
    }

    /// Verifies every certificate's signature every time, as stock rustls does. For benchmarks.
    #[doc(hidden)]
    pub fn without_signature_cache(mut self) -> Self {
        self.verifiers = Arc::new(Verifiers::uncached());
        self
    }

    /// The certificates of the bundle that can be used, each once. A partner's are not among them.
    pub fn roots(&self) -> &[Certificate] {
        &self.own.certificates
    }

    /// The distinct subjects of all roots, for TLS's `certificate_authorities`.
    pub fn subjects(&self) -> &[DistinguishedName] {
        &self.subjects
    }

    /// What an operator should hear of, a line each: parts of the bundle that are not used, roots
    /// and revocation lists that are out of date at this moment, and gaps in revocation so far.
    pub fn warnings(&self) -> Vec<String> {
        let now = UnixTime::now();
        let mut warnings = Vec::new();
        for bundle in self.bundles() {
            warnings.extend_from_slice(&bundle.warnings);
            let expired = bundle.certificates.iter().filter(|it| it.not_after() < now);
            warnings.extend(expired.map(|root| {
                let (root, when) = (root.fields().label(), text::time(root.not_after()));
                format!("the root {root} expired at {when}")
            }));
        }
        warnings.extend(self.lists.warnings(now));
        warnings
    }

    /// When the first root became valid. Before that, no chain verifies.
    pub fn first_root_start(&self) -> Option<UnixTime> {
        let roots = self.bundles().flat_map(|bundle| &bundle.certificates);
        roots.map(|root| root.not_before()).min()
    }

    /// When the first CA in a bundle expires. Of several certificates for one key, the last counts.
    pub fn first_root_expiry(&self) -> Option<UnixTime> {
        let mut by_key = std::collections::HashMap::new();
        for root in self.bundles().flat_map(|bundle| &bundle.certificates) {
            let latest = by_key.entry(root.spki()).or_insert(root.not_after());
            *latest = root.not_after().max(*latest);
        }
        by_key.into_values().min()
    }

    /// When the first of the revocation lists is due to be replaced.
    pub fn next_crl_update(&self) -> Option<UnixTime> {
        self.lists.next_update()
    }

    /// How many revocation lists there are.
    pub fn crl_count(&self) -> usize {
        self.lists.len()
    }

    /// How many lists were signed by no CA in a bundle, nor by any in a chain verified so far.
    pub fn unmatched_crls(&self) -> usize {
        self.lists.unmatched_count()
    }

    /// How many issuers of the chains accepted so far have no list, while others have one.
    pub fn issuers_without_crl(&self) -> usize {
        self.lists.unlisted_count()
    }

    pub(crate) fn of_root(root: &Certificate) -> Result<Self, Error> {
        Bundle::of_anchors(slice::from_ref(root)).map(Self::new)
    }

    fn new(bundle: Bundle) -> Self {
        Self {
            subjects: distinct_subjects(iter::once(&bundle)),
            own: Arc::new(bundle),
            trust_domain: None,
            partners: Vec::new(),
            lists: Lists::default(),
            verifiers: Arc::new(Verifiers::cached()),
        }
    }

    fn with_crls<'a>(
        mut self,
        name: &str,
        blocks: impl Iterator<Item = &'a Block>,
    ) -> Result<Self, Error> {
        for block in blocks {
            let place = block.place(name);
            let crl = Crl::from_der(&block.der).map_err(|error| error.at(&place))?;
            self.lists.add(crl, place);
        }
        self.lists.match_with(&Vec::from_iter(self.bundles()))?;
        Ok(self)
    }

    fn bundles(&self) -> impl Iterator<Item = &Bundle> {
        iter::once(&*self.own).chain(self.partners.iter().map(|(_, bundle)| &**bundle))
    }

    fn new_trust_domain(&self, text: &str) -> Result<String, Error> {
        let domain = spiffe::parse_trust_domain(text)?;
        let partners = self.partners.iter().map(|(known, _)| known);
        match partners.chain(&self.trust_domain).any(|it| *it == domain) {
            true => Err(Error::invalid(format!(
                "the trust domain {domain} has two bundles; join them in one file"
            ))),
            false => Ok(domain),
        }
    }

    /// The partner that has to vouch for `leaf`, or none if our own roots have to.
    fn partner_of(&self, leaf: &Cert<'_>) -> Result<Option<&(String, Arc<Bundle>)>, ChainError> {
        if self.trust_domain.is_none() && self.partners.is_empty() {
            return Ok(None);
        }
        let names = AltNames::parse(leaf.extensions.alt_names);
        let uris = (names.ok_or_else(|| ChainError::unreadable(x509::malformed()))?).uris;
        for domain in uris.iter().filter_map(|uri| spiffe::trust_domain(uri)) {
            if let Some(partner) = self.partners.iter().find(|(known, _)| *known == domain) {
                return match spiffe::fault(leaf, &uris) {
                    Some(fault) => Err(ChainError::not_an_svid(leaf, fault)),
                    None => Ok(Some(partner)),
                };
            }
            if let Some(own) = self.trust_domain.as_ref().filter(|own| **own != domain) {
                return Err(ChainError::untrusted_domain(leaf, &domain, own));
            }
        }
        Ok(None)
    }

    fn verify_under(
        &self,
        bundle: &Bundle,
        first: Cert<'_>,
        intermediates: &[CertificateDer<'_>],
        rules: &Rules<'_>,
    ) -> Result<VerifiedChain, ChainError> {
        let judge = |path: &[Cert<'_>]| {
            let mut chain = rules.apply(path)?;
            bundle.check_for_gap(&path[path.len() - 1], |ca| self.lists.has_list_of(ca))?;
            chain.revocation_checked = self.lists.check(path, bundle)?;
            Ok(chain)
        };
        let search = Search::new(&self.verifiers, bundle, first, intermediates)?;
        match rules.is_ca && search.starts_at_anchor() {
            true => judge(&[first]),
            false => search.run(rules.is_ca, rules.usage, rules.now, judge),
        }
    }
}

impl fmt::Debug for Trust {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trust")
            .field("roots", &self.roots())
            .field("crls", &self.lists.len())
            .finish_non_exhaustive()
    }
}

fn distinct_subjects<'a>(bundles: impl Iterator<Item = &'a Bundle>) -> Arc<[DistinguishedName]> {
    let mut seen = std::collections::HashSet::new();
    let roots = bundles.flat_map(|bundle| &bundle.certificates);
    let subjects = roots.map(|root| root.fields().subject.0);
    let distinct = subjects.filter(|subject| seen.insert(*subject));
    distinct.map(|subject| subject.to_vec().into()).collect()
}
