use std::fmt;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use rustls_pki_types::{CertificateDer, UnixTime};

use crate::name::{COMMON_NAME, ORGANIZATIONAL_UNIT};
use crate::pem::{self, Kind};
use crate::x509::{self, AltNames, Cert};
use crate::{Algorithm, Error, PublicKey, file, text};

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
    not_before: UnixTime,
    not_after: UnixTime,
    common_name: Option<String>,
    organizational_units: Vec<String>,
    alt_names: AltNames,
}

impl Certificate {
    /// Parses one DER certificate.
    pub fn from_der(der: &[u8]) -> Result<Self, Error> {
        let cert = Cert::parse(der)?;
        Ok(Self(Arc::new(Inner {
            algorithm: PublicKey::from_spki(cert.spki)?.algorithm(),
            not_before: cert.not_before,
            not_after: cert.not_after,
            common_name: cert.subject.values(COMMON_NAME).last(),
            organizational_units: cert.subject.values(ORGANIZATIONAL_UNIT).collect(),
            alt_names: AltNames::parse(cert.extensions.alt_names).ok_or_else(x509::malformed)?,
            der: der.to_vec().into(),
        })))
    }

    /// Reads a file that holds one certificate chain in any order, and returns it leaf first.
    pub fn chain_from_file(path: impl AsRef<Path>) -> Result<Vec<Self>, Error> {
        let path = path.as_ref();
        Self::chain_in(&path.display().to_string(), &file::read(path)?)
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
        Algorithm::of_signature(self.fields().signed.algorithm)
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

    /// The first second in which it is valid.
    pub fn not_before(&self) -> UnixTime {
        self.0.not_before
    }

    /// The last second in which it is valid.
    pub fn not_after(&self) -> UnixTime {
        self.0.not_after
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

    pub(crate) fn chain_in(name: &str, bytes: &[u8]) -> Result<Vec<Self>, Error> {
        let all = Self::all_in(name, bytes)?;
        let leaf = all.iter().find(|candidate| {
            let issued = |other: &Self| other.fields().looks_issued_by(&candidate.fields());
            !all.iter().any(|other| other != *candidate && issued(other))
        });
        order(leaf.unwrap_or(&all[0]), &all).map_err(|error| error.at(name))
    }

    /// The certificates in a file, at least one. A private key may share the file.
    pub(crate) fn all_in(name: &str, bytes: &[u8]) -> Result<Vec<Self>, Error> {
        let blocks = pem::parse(name, bytes)?;
        if !blocks.iter().any(|block| block.kind == Kind::Certificate) {
            return Err(pem::none_found(name, "certificate", &blocks));
        }
        let mut all = Vec::new();
        for block in blocks.iter().filter(|block| !block.kind.is_private_key()) {
            let certificate = match block.kind {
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
