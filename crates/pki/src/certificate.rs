use std::fmt;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use once_cell::race::OnceBool;
use rustls_pki_types::{CertificateDer, UnixTime};

use crate::name::{COMMON_NAME, ORGANIZATIONAL_UNIT};
use crate::pem::{self, Kind};
use crate::x509::{self, AltNames, Cert};
use crate::{Algorithm, Error, PublicKey, file, spiffe, text};

/// The most certificates that may follow a leaf, which is also webpki's limit on a path.
pub(crate) const MAX_INTERMEDIATES: usize = 6;

/// An X.509 certificate whose key has a supported algorithm. Clones share it.
///
/// Holding one says nothing about whether to trust it. Apart from [`subject`](Self::subject) and
/// [`issuer`](Self::issuer), names are returned as they stand, for matching: escape them to print
/// them.
#[derive(Clone)]
pub struct Certificate(Arc<Inner>);

struct Inner {
    der: CertificateDer<'static>,
    algorithm: Algorithm,
    signature_algorithm: Option<Algorithm>,
    not_before: UnixTime,
    not_after: UnixTime,
    common_name: Option<String>,
    organizational_units: Vec<String>,
    alt_names: AltNames,
    vouched: Vouched,
    is_self_signed: OnceBool,
}

/// Which of a leaf's names its CAs may give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Vouched {
    All,
    /// The common name lies outside a name constraint.
    AllButCommonName,
    /// The root is a partner's.
    SpiffeIdOnly,
}

impl Certificate {
    /// Parses one DER certificate.
    pub fn from_der(der: &[u8]) -> Result<Self, Error> {
        Self::with_names(der, Vouched::All)
    }

    /// Parses a certificate, and forgets the names that are not `vouched` for.
    pub(crate) fn with_names(der: &[u8], vouched: Vouched) -> Result<Self, Error> {
        let cert = Cert::parse(der)?;
        let mut inner = Inner {
            algorithm: PublicKey::from_spki(cert.spki)?.algorithm(),
            signature_algorithm: Algorithm::of_signature(cert.signed.algorithm),
            not_before: cert.not_before,
            not_after: cert.not_after,
            common_name: cert.subject.values(COMMON_NAME).last(),
            organizational_units: cert.subject.values(ORGANIZATIONAL_UNIT).collect(),
            alt_names: AltNames::parse(cert.extensions.alt_names).ok_or_else(x509::malformed)?,
            der: der.to_vec().into(),
            vouched,
            is_self_signed: OnceBool::new(),
        };
        if vouched != Vouched::All {
            inner.common_name = None;
        }
        if vouched == Vouched::SpiffeIdOnly {
            inner.organizational_units.clear();
            inner.alt_names.dns.clear();
            inner.alt_names.ips.clear();
        }
        Ok(Self(Arc::new(inner)))
    }

    /// Reads a file that holds one certificate chain in any order, and returns it leaf first.
    ///
    /// Beside a leaf, the certificates of unrelated CAs are left out.
    pub fn chain_from_file(path: impl AsRef<Path>) -> Result<Vec<Self>, Error> {
        let name = path.as_ref().display().to_string();
        let mut all = Self::all_in(&name, &file::read(path.as_ref())?)?;
        if let Some(leaf) = all.iter().find(|it| !it.is_ca()).cloned() {
            remove_unrelated_cas(&leaf, &mut all);
        }
        order(lowest(&all), &all).map_err(|error| error.at(name))
    }

    /// The encoding.
    pub fn der(&self) -> &CertificateDer<'static> {
        &self.0.der
    }

    /// The encoding as PEM.
    pub fn to_pem(&self) -> String {
        pem::encode("CERTIFICATE", self.der())
    }

    /// The DER SubjectPublicKeyInfo, with its outer SEQUENCE.
    pub fn spki(&self) -> &[u8] {
        x509::spki(self.der()).expect("parsed in `from_der`")
    }

    /// The subject's key.
    pub fn public_key(&self) -> PublicKey<'_> {
        PublicKey::from_spki(self.spki()).expect("parsed in `from_der`")
    }

    /// The algorithm of the subject's key.
    pub fn algorithm(&self) -> Algorithm {
        self.0.algorithm
    }

    /// The algorithm of the issuer's signature, if it is supported. An ECDSA signature names a
    /// hash and no curve, and is reported as the curve that goes with that hash.
    pub fn signature_algorithm(&self) -> Option<Algorithm> {
        self.0.signature_algorithm
    }

    /// The subject's common name; the last one, if it has several.
    pub fn common_name(&self) -> Option<&str> {
        self.0.common_name.as_deref()
    }

    /// The subject's organizational units.
    pub fn organizational_units(&self) -> &[String] {
        &self.0.organizational_units
    }

    /// The DNS names among the subject's alternative names.
    pub fn dns_names(&self) -> &[String] {
        &self.0.alt_names.dns
    }

    /// The IP addresses among the subject's alternative names.
    pub fn ip_addresses(&self) -> &[IpAddr] {
        &self.0.alt_names.ips
    }

    /// The URIs among the subject's alternative names, such as a SPIFFE ID.
    pub fn uris(&self) -> &[String] {
        &self.0.alt_names.uris
    }

    /// The URIs by which a peer may be admitted.
    ///
    /// A SPIFFE ID is among them only if the certificate follows the X.509-SVID rules: it is the
    /// only URI, and the key may sign neither certificates nor revocation lists.
    pub fn identifying_uris(&self) -> impl Iterator<Item = &str> {
        let is_svid = self.svid_fault().is_none();
        let uris = self.uris().iter().map(String::as_str);
        uris.filter(move |uri| is_svid || spiffe::trust_domain(uri).is_none())
    }

    /// Says why some of a peer's names do not count, if that is so.
    pub fn caveat(&self) -> Option<String> {
        let withheld = match self.0.vouched {
            Vouched::All => None,
            Vouched::AllButCommonName => {
                Some("its common name does not count, being outside the name constraints of its CA")
            }
            Vouched::SpiffeIdOnly => Some("only its SPIFFE ID counts, as its root is a partner's"),
        };
        let fault = self.svid_fault();
        let fault = fault.map(|why| format!("its SPIFFE ID does not count, because {why}"));
        (fault.or(withheld.map(str::to_owned))).or_else(|| self.misplaced_address())
    }

    /// Says so if it has an IP address only as a DNS name.
    pub fn misplaced_address(&self) -> Option<String> {
        let mut addresses = self.dns_names().iter().filter_map(|name| name.parse().ok());
        let address: IpAddr = addresses.find(|address| !self.ip_addresses().contains(address))?;
        Some(format!(
            "the certificate has the IP address {address} written as a DNS name, which does not \
             count as an address; reissue it with IP:{address}"
        ))
    }

    /// Whether it says that it is a CA's, as a self-signed certificate of version 1 is taken to.
    pub fn is_ca(&self) -> bool {
        let cert = self.fields();
        cert.extensions.is_ca || cert.may_issue()
    }

    /// Whether it names itself as its issuer, and is not signed by another key of that name.
    ///
    /// The signature is checked only where key identifiers do not tell.
    pub fn is_self_signed(&self) -> bool {
        self.0.is_self_signed.get_or_init(|| {
            let cert = self.fields();
            let ids = (cert.extensions.authority_key_id).zip(cert.extensions.subject_key_id);
            let can_check = ids.is_none() && self.signature_algorithm().is_some();
            cert.is_self_signed() && (!can_check || self.public_key().has_signed(&cert.signed))
        })
    }

    /// The first second in which it is valid.
    pub fn not_before(&self) -> UnixTime {
        self.0.not_before
    }

    /// The last second in which it is valid.
    pub fn not_after(&self) -> UnixTime {
        self.0.not_after
    }

    /// Whether it has the extension by which its key may sign only handshakes, never Looma batches.
    pub fn forbids_looma(&self) -> bool {
        self.fields().extensions.no_looma
    }

    /// The serial number in upper-case hex, as OpenSSL prints it.
    pub fn serial(&self) -> String {
        text::serial(self.fields().serial)
    }

    /// The subject as text that is safe to print, such as `OU=payments, CN=billing`.
    pub fn subject(&self) -> String {
        self.fields().subject.to_string()
    }

    /// The issuer as text that is safe to print.
    pub fn issuer(&self) -> String {
        self.fields().issuer.to_string()
    }

    pub(crate) fn fields(&self) -> Cert<'_> {
        Cert::parse(self.der()).expect("parsed in `from_der`")
    }

    fn svid_fault(&self) -> Option<&'static str> {
        self.uris()
            .iter()
            .find_map(|uri| spiffe::trust_domain(uri))?;
        spiffe::fault(&self.fields(), self.uris())
    }

    /// The chain in a file that is to be rewritten, and so may hold nothing else but its key.
    #[doc(hidden)]
    pub fn chain_in(name: &str, bytes: &[u8]) -> Result<Vec<Self>, Error> {
        let all = Self::all_in(name, bytes)?;
        let blocks = pem::parse(name, bytes)?;
        if let Some(other) = blocks.iter().find(|block| block.kind.is_harmless()) {
            let cause = format!(
                "{} would be lost; move that to a file of its own",
                other.kind
            );
            return Err(Error::invalid(cause).at(other.place(name)));
        }
        order(lowest(&all), &all).map_err(|error| error.at(name))
    }

    /// The certificates in a file, at least one. What other servers keep with them is passed over.
    #[doc(hidden)]
    pub fn all_in(name: &str, bytes: &[u8]) -> Result<Vec<Self>, Error> {
        let blocks = pem::parse(name, bytes)?;
        if !blocks.iter().any(|block| block.kind == Kind::Certificate) {
            return Err(pem::none_found(name, "certificate", &blocks));
        }
        let mut all = Vec::new();
        for block in &blocks {
            let certificate = match block.kind {
                kind if kind.is_private_key() || kind.is_harmless() => continue,
                Kind::Certificate => Self::from_der(&block.der),
                other => Err(other.misplaced("a certificate chain")),
            };
            all.push(certificate.map_err(|error| error.at(block.place(name)))?);
        }
        check_count(&all).map_err(|error| error.at(name))?;
        Ok(all)
    }
}

impl PartialEq for Certificate {
    fn eq(&self, other: &Self) -> bool {
        self.der() == other.der()
    }
}

impl Eq for Certificate {}

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Certificate")
            .field("subject", &self.subject())
            .field("serial", &self.serial())
            .field("algorithm", &self.algorithm())
            .finish_non_exhaustive()
    }
}

/// Puts `leaf` first and each issuer after what it issued, once. Fails if any is left over.
pub(crate) fn order(leaf: &Certificate, all: &[Certificate]) -> Result<Vec<Certificate>, Error> {
    check_count(all)?;
    let chain = issuers_of(leaf, all);
    match all.iter().find(|certificate| !chain.contains(certificate)) {
        None => Ok(chain),
        Some(stray) => Err(Error::invalid(format!(
            "the certificate {} (serial {}) is not part of the chain of {}; remove it",
            stray.fields().label(),
            stray.serial(),
            leaf.fields().label()
        ))),
    }
}

/// Takes out the CAs that are not above `leaf`, as a bundle appended to a chain has them.
pub(crate) fn remove_unrelated_cas(leaf: &Certificate, all: &mut Vec<Certificate>) {
    let chain = issuers_of(leaf, all);
    all.retain(|certificate| !certificate.is_ca() || chain.contains(certificate));
}

/// `leaf`, and then those of `all` that lie above it.
fn issuers_of(leaf: &Certificate, all: &[Certificate]) -> Vec<Certificate> {
    let mut chain = vec![leaf.clone()];
    let mut next = 0;
    while let Some(child) = chain.get(next).cloned() {
        for issuer in all {
            if child.fields().looks_issued_by(&issuer.fields()) && !chain.contains(issuer) {
                chain.push(issuer.clone());
            }
        }
        next += 1;
    }
    chain
}

/// The first that has issued none of the others. `all` is not empty.
fn lowest(all: &[Certificate]) -> &Certificate {
    let found = all.iter().find(|candidate| {
        let issued = |other: &Certificate| other.fields().looks_issued_by(&candidate.fields());
        !all.iter().any(|other| other != *candidate && issued(other))
    });
    found.unwrap_or(&all[0])
}

/// Keeps the quadratic searches above short.
fn check_count(all: &[Certificate]) -> Result<(), Error> {
    const LIMIT: usize = 64;
    if all.len() > LIMIT {
        return Err(Error::new(
            crate::ErrorKind::TooLarge,
            format!(
                "{} certificates are not one chain; the limit is {LIMIT}, repeats included",
                all.len()
            ),
        ));
    }
    Ok(())
}
