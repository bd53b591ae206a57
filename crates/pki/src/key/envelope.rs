//! PKCS#8, the envelope of every private key.

use zeroize::Zeroizing;

use crate::asn1::{self, INTEGER, OCTET_STRING, Reader, SEQUENCE};

/// Makes PKCS#8 from the contents of an AlgorithmIdentifier and a key in that algorithm's form.
pub(super) fn wrap(id: &[u8], secret: &[u8]) -> Zeroizing<Vec<u8>> {
    let secret = Zeroizing::new(asn1::encode(OCTET_STRING, &[secret]));
    let id = asn1::sequence(&[id]);
    Zeroizing::new(asn1::sequence(&[&asn1::integer(0), &id, &secret]))
}

pub(super) fn unwrap(pkcs8: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut fields = Reader::sequence(pkcs8)?;
    fields.contents(INTEGER).filter(|v| matches!(v, [0 | 1]))?;
    Some((fields.contents(SEQUENCE)?, fields.contents(OCTET_STRING)?))
}
