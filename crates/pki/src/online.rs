//! What an online CA and its clients both have to know about certificates. For `weftls-enroll`.

mod bundle;
pub(crate) mod link;

use aws_lc_rs::digest::{SHA256, digest};

pub use self::bundle::Bundle;
use crate::asn1::{self, OID, Reader};
pub use crate::crl::RevocationList;
use crate::identity::chain_of;
use crate::{Certificate, Error, Identity, PrivateKey, csr};

/// The SHA-256 of `bytes`.
pub fn sha256(bytes: &[u8]) -> [u8; 32] {
    let mut hash = [0; 32];
    hash.copy_from_slice(digest(&SHA256, bytes).as_ref());
    hash
}

/// What pins a root: the SHA-256 of its certificate.
pub fn fingerprint(root: &Certificate) -> [u8; 32] {
    sha256(root.der())
}

/// What pins an issuing CA: the SHA-256 of its SubjectPublicKeyInfo, which a renewal keeps.
pub fn key_hash(certificate: &Certificate) -> [u8; 32] {
    sha256(certificate.spki())
}

/// Whether `issuer`'s key signed `certificate`. Dates and constraints are not looked at.
pub fn is_signed_by(certificate: &Certificate, issuer: &Certificate) -> bool {
    let fields = certificate.fields();
    fields.looks_issued_by(&issuer.fields()) && issuer.public_key().has_signed(&fields.signed)
}

/// A signing request, in DER, that proves `key` and leaves all names to the CA.
pub fn nameless_request(key: &PrivateKey) -> Result<Vec<u8>, Error> {
    key.sign_x509(&csr::body(&asn1::sequence(&[]), key.public_key(), &[]))
}

/// Pairs a chain with a key that is already loaded.
pub fn identity(chain: &[Certificate], key: &PrivateKey) -> Result<Identity, Error> {
    let chain = chain_of(chain, "memory", |public| public == key.public_key())?;
    Identity::assemble(chain, key.signing_key(), Some(key.clone()))
}

/// Whether the extended key usage names `purpose` itself.
pub(crate) fn has_purpose(certificate: &Certificate, purpose: &[u8]) -> bool {
    let mut purposes = Reader(certificate.fields().extensions.purposes.unwrap_or_default());
    std::iter::from_fn(|| purposes.contents(OID)).any(|id| id == purpose)
}
