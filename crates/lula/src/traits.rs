//! The signature type, and the standard and RustCrypto traits. Those use an empty context.

use std::fmt;
use std::str::FromStr;

use signature::hazmat::{PrehashSigner, PrehashVerifier};
use signature::{Keypair, SignatureEncoding, Signer, Verifier};

use crate::error::check_len;
use crate::{Error, Set, SigningKey, VerifyingKey};

/// A signature's bytes, [`Set::signature_len`] of them.
#[derive(Clone, PartialEq, Eq)]
pub struct Signature(pub(crate) Box<[u8]>);

impl AsRef<[u8]> for Signature {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Checks only that some set has signatures of this length.
impl TryFrom<&[u8]> for Signature {
    type Error = Error;

    fn try_from(bytes: &[u8]) -> Result<Self, Error> {
        let lengths = Set::ALL.iter().map(|set| set.signature_len());
        let nearest = lengths.min_by_key(|len| len.abs_diff(bytes.len()));
        check_len("the signature", bytes, nearest.expect("there are sets"))?;
        Ok(Self(bytes.into()))
    }
}

impl From<Signature> for Vec<u8> {
    fn from(signature: Signature) -> Self {
        signature.0.into()
    }
}

impl fmt::Debug for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Signature(")?;
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))?;
        f.write_str(")")
    }
}

impl SignatureEncoding for Signature {
    type Repr = Vec<u8>;
}

impl Keypair for SigningKey {
    type VerifyingKey = VerifyingKey;

    fn verifying_key(&self) -> VerifyingKey {
        self.public
    }
}

impl Signer<Signature> for SigningKey {
    fn try_sign(&self, message: &[u8]) -> signature::Result<Signature> {
        Ok(self.sign_with_context(message, &[])?)
    }
}

impl Verifier<Signature> for VerifyingKey {
    fn verify(&self, message: &[u8], signature: &Signature) -> signature::Result<()> {
        Ok(self.verify_with_context(message, &[], &signature.0)?)
    }
}

/// The prehash must be a SHA-256 digest.
impl PrehashSigner<Signature> for SigningKey {
    fn sign_prehash(&self, prehash: &[u8]) -> signature::Result<Signature> {
        Ok(self.sign_prehashed(sha256(prehash)?, &[])?)
    }
}

/// The prehash must be a SHA-256 digest.
impl PrehashVerifier<Signature> for VerifyingKey {
    fn verify_prehash(&self, prehash: &[u8], signature: &Signature) -> signature::Result<()> {
        Ok(self.verify_prehashed(sha256(prehash)?, &[], &signature.0)?)
    }
}

impl From<Error> for signature::Error {
    fn from(error: Error) -> Self {
        Self::from_source(error)
    }
}

fn sha256(prehash: &[u8]) -> Result<&[u8; 32], Error> {
    prehash.try_into().map_err(|_| Error::Length {
        what: "the SHA-256 digest",
        found: prehash.len(),
        expected: 32,
    })
}

/// Reads what `Display` writes, in either case.
impl FromStr for Set {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let named = |set: &&Self| set.to_string().eq_ignore_ascii_case(name);
        Self::ALL
            .iter()
            .find(named)
            .copied()
            .ok_or(Error::UnknownSet)
    }
}
