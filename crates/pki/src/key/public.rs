use std::fmt;

use rustls::{CertificateError, PeerMisbehaved, SignatureScheme};
use rustls_pki_types::{
    AlgorithmIdentifier, CertificateDer, InvalidSignature, SignatureVerificationAlgorithm,
};
use webpki::aws_lc_rs as stock;

use super::{fn_dsa, lula, slh_dsa};
use crate::algorithm::Family;
use crate::asn1::{INTEGER, Reader, SEQUENCE};
use crate::x509::{self, Signed};
use crate::{Algorithm, Error};

/// A borrowed view of a public key. Making one allocates nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PublicKey<'a> {
    algorithm: Algorithm,
    spki: &'a [u8],
    key: &'a [u8],
}

impl<'a> PublicKey<'a> {
    /// Finds the key in a certificate. It says nothing about whether to trust the certificate.
    pub fn of_certificate(certificate: &'a CertificateDer<'_>) -> Result<Self, Error> {
        Self::from_spki(x509::spki(certificate).ok_or_else(x509::malformed)?)
    }

    /// Reads a DER SubjectPublicKeyInfo.
    pub fn from_spki(spki: &'a [u8]) -> Result<Self, Error> {
        let (id, key) =
            split_spki(spki).ok_or_else(|| Error::invalid("the public key is malformed"))?;
        Ok(Self {
            algorithm: Algorithm::of_key(id)?,
            spki,
            key,
        })
    }

    /// The DER SubjectPublicKeyInfo, with its outer SEQUENCE.
    pub fn spki(&self) -> &'a [u8] {
        self.spki
    }

    /// The key's algorithm.
    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    /// Checks a TLS 1.3 signature. `scheme` must be one of the key's
    /// [`tls_schemes`](Algorithm::tls_schemes).
    pub fn verify(
        &self,
        scheme: SignatureScheme,
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), rustls::Error> {
        if !self.algorithm.tls_schemes().contains(&scheme) {
            return Err(PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme.into());
        }
        let added = Added(self.algorithm);
        let verifier = match scheme {
            SignatureScheme::ML_DSA_44 => stock::ML_DSA_44,
            SignatureScheme::ML_DSA_65 => stock::ML_DSA_65,
            SignatureScheme::ML_DSA_87 => stock::ML_DSA_87,
            SignatureScheme::ECDSA_NISTP256_SHA256 => stock::ECDSA_P256_SHA256,
            SignatureScheme::ECDSA_NISTP384_SHA384 => stock::ECDSA_P384_SHA384,
            SignatureScheme::ECDSA_NISTP521_SHA512 => stock::ECDSA_P521_SHA512,
            SignatureScheme::ED25519 => stock::ED25519,
            SignatureScheme::RSA_PSS_SHA256 => stock::RSA_PSS_2048_8192_SHA256_LEGACY_KEY,
            SignatureScheme::RSA_PSS_SHA384 => stock::RSA_PSS_2048_8192_SHA384_LEGACY_KEY,
            SignatureScheme::RSA_PSS_SHA512 => stock::RSA_PSS_2048_8192_SHA512_LEGACY_KEY,
            _ => &added,
        };
        verifier
            .verify_signature(self.key, message, signature)
            .map_err(|_| CertificateError::BadSignature.into())
    }

    /// Whether this key signed a certificate, a request or a revocation list.
    pub(crate) fn has_signed(&self, signed: &Signed<'_>) -> bool {
        verifiers()
            .find(|verifier| {
                verifier.public_key_alg_id() == self.algorithm.key_id()
                    && verifier.signature_alg_id().as_ref() == signed.algorithm
            })
            .is_some_and(|verifier| {
                let result = verifier.verify_signature(self.key, signed.body, signed.signature);
                result.is_ok()
            })
    }

    /// Refuses an RSA key under which no signature would verify.
    pub(crate) fn check_size(&self) -> Result<(), Error> {
        let modulus = || Reader::sequence(self.key)?.contents(INTEGER);
        let Some([first, rest @ ..]) = (self.algorithm == Algorithm::Rsa).then(modulus).flatten()
        else {
            return Ok(());
        };
        let bits = 8 * rest.len() + (8 - first.leading_zeros() as usize);
        let fault = match bits {
            ..2048 => "short",
            2048..=8192 => return Ok(()),
            _ => "long",
        };
        Err(Error::unsupported(format!(
            "its RSA key is too {fault}: it has {bits} bits, and needs 2048 to 8192"
        )))
    }

    /// Refuses a second way of writing a key, by which a revoked key could pass as a new one.
    ///
    /// Keys are compared by their bytes. But aws-lc also verifies under a compressed point, and
    /// under a whole SubjectPublicKeyInfo that stands in the place of the key.
    pub(crate) fn check_usual_encoding(&self) -> Result<(), Error> {
        const UNCOMPRESSED: u8 = 4;
        let wrapped = || {
            let mut fields = Reader(self.key).enter(SEQUENCE)?;
            fields.element(SEQUENCE).and_then(|_| fields.bits())
        };
        match self.algorithm {
            _ if wrapped().is_some() => Err(Error::invalid("the public key is wrapped twice")),
            Algorithm::EcdsaP256 | Algorithm::EcdsaP384 | Algorithm::EcdsaP521
                if self.key.first() != Some(&UNCOMPRESSED) =>
            {
                Err(Error::unsupported(
                    "the public key is a compressed point; convert the key with \
                     `openssl ec -conv_form uncompressed` and make the request again",
                ))
            }
            _ => Ok(()),
        }
    }

    /// RFC 7093, method 1.
    pub(crate) fn identifier(&self) -> Vec<u8> {
        aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, self.key).as_ref()[..20].to_vec()
    }
}

impl fmt::Debug for PublicKey<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PublicKey").field(&self.algorithm).finish()
    }
}

/// Every pairing of key and signature algorithm that X.509 objects may use.
pub(crate) fn verifiers() -> impl Iterator<Item = &'static dyn SignatureVerificationAlgorithm> {
    static ADDED: [Added; Algorithm::ALL.len()] = {
        let mut added = [Added(Algorithm::Lula); Algorithm::ALL.len()];
        let mut index = 0;
        while index < added.len() {
            added[index] = Added(Algorithm::ALL[index]);
            index += 1;
        }
        added
    };
    let added = ADDED
        .iter()
        .filter(|added| !matches!(added.0.family(), Family::MlDsa | Family::Classical));
    // Callers search from the front, so webpki's list is reversed to put ML-DSA there.
    let stock = webpki::ALL_VERIFICATION_ALGS.iter().rev().copied();
    stock.chain(added.map(|added| added as _))
}

pub(crate) fn split_spki(spki: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut fields = Reader::sequence(spki)?;
    let parts = (fields.contents(SEQUENCE)?, fields.bits()?);
    fields.end().map(|()| parts)
}

/// Verifies an algorithm that webpki lacks. Each uses one OID for its keys and its signatures.
#[derive(Clone, Copy, Debug)]
struct Added(Algorithm);

impl SignatureVerificationAlgorithm for Added {
    fn verify_signature(
        &self,
        key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let valid = match self.0.family() {
            Family::FnDsa => fn_dsa::verify(key, message, signature),
            Family::SlhDsa => slh_dsa::verify(self.0, key, message, signature),
            Family::Lula => lula::verify(key, message, signature),
            Family::MlDsa | Family::Classical => false,
        };
        valid.then_some(()).ok_or(InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.0.key_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.0.key_id()
    }
}
