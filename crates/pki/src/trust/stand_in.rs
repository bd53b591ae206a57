//! Lets webpki build paths through certificates that it would refuse for a reason of its own.
//!
//! webpki refuses every name under a URI, e-mail or directory name constraint, and a CA at the
//! start of a path. So it is shown a copy of such a certificate without that part. When it asks
//! for the copy's signature to be verified, the original's is. The finished path is then judged on
//! the originals, with all that they say.

use std::fmt;

use rustls_pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm,
};

use crate::asn1::{self, Reader, explicit};
use crate::constraints::{Constraints, GeneralName};
use crate::x509::{self, Cert, DIRECTORY_NAME, EMAIL, Extension, URI};

/// The signed part of each copy that has been made, with its original.
#[derive(Default)]
pub(super) struct StandIns<'a>(Vec<(Vec<u8>, Cert<'a>)>);

impl<'a> StandIns<'a> {
    /// What webpki is shown of an intermediate: nearly always the certificate itself.
    pub(super) fn for_issuer(&mut self, cert: &Cert<'a>) -> CertificateDer<'a> {
        // A copy of a leaf could be presented as a leaf, which no CA has signed.
        match supported_constraints(cert).filter(|_| cert.extensions.is_ca) {
            Some(supported) => self.copy(cert, x509::NAME_CONSTRAINTS, &supported),
            None => cert.der.into(),
        }
    }

    /// A CA's certificate as if it were a leaf.
    pub(super) fn for_ca(&mut self, cert: &Cert<'a>) -> CertificateDer<'a> {
        self.copy(cert, x509::BASIC_CONSTRAINTS, &asn1::sequence(&[]))
    }

    /// The certificate for which the signed part `body` stands, if it is a copy's.
    ///
    /// A peer can send a copy of its own making. Verifying and judging both go through this one
    /// look-up, so the certificate that is judged is always the one whose signature was verified.
    pub(super) fn original(&self, body: &[u8]) -> Option<&Cert<'a>> {
        let found = self.0.iter().find(|(copy, _)| copy == body);
        found.map(|(_, original)| original)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Copies `cert` with another value in the extension `id`.
    fn copy(&mut self, cert: &Cert<'a>, id: &[u8], value: &[u8]) -> CertificateDer<'a> {
        let mut extensions = Vec::new();
        let mut list = Reader(cert.extensions.all);
        while let Some(old) = Extension::read(&mut list) {
            let value = if old.id == id { value } else { old.value };
            extensions.extend(x509::extension(old.id, old.critical, value));
        }
        let mut body = Vec::new();
        let mut fields = Reader::sequence(cert.signed.body).expect("parsed in `Cert::parse`");
        while let Some(field) = fields.any() {
            body.extend(match field.tag == explicit(3) {
                true => asn1::encode(field.tag, &[&asn1::sequence(&[&extensions])]),
                false => field.encoded.to_vec(),
            });
        }
        let body = asn1::sequence(&[&body]);
        let algorithm = asn1::sequence(&[cert.signed.algorithm]);
        let copy = asn1::sequence(&[&body, &algorithm, &asn1::bits(cert.signed.signature)]);
        self.0.push((body, *cert));
        copy.into()
    }
}

/// The name constraints of `cert` without the kinds that webpki lacks, if it has any of those.
pub(super) fn supported_constraints(cert: &Cert<'_>) -> Option<Vec<u8>> {
    let mut constraints = Constraints::parse(cert.extensions.name_constraints?)?;
    let count = constraints.len();
    let is_supported = |base: &GeneralName| !matches!(base.tag, URI | EMAIL | DIRECTORY_NAME);
    constraints.permitted.retain(is_supported);
    constraints.excluded.retain(is_supported);
    (constraints.len() < count).then(|| constraints.encode())
}

/// Verifies the original when it is given a copy.
pub(super) struct OfOriginal<'a> {
    pub(super) inner: &'a dyn SignatureVerificationAlgorithm,
    pub(super) stand_ins: &'a StandIns<'a>,
}

impl SignatureVerificationAlgorithm for OfOriginal<'_> {
    fn verify_signature(
        &self,
        key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let (message, signature) = match self.stand_ins.original(message) {
            Some(original) => (original.signed.body, original.signed.signature),
            None => (message, signature),
        };
        self.inner.verify_signature(key, message, signature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.inner.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.inner.signature_alg_id()
    }
}

impl fmt::Debug for OfOriginal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
