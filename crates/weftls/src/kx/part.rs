//! The single algorithms that groups are made of.

use aws_lc_rs::{agreement, kem};
use rustls::{Error, PeerMisbehaved};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Ecdh(Curve),
    MlKem(MlKem),
    Hqc(weftls_hqc::Params),
}

impl Part {
    pub(super) fn generate(self) -> Result<KeyPair, Error> {
        let generated = match self {
            Self::Ecdh(curve) => agreement::PrivateKey::generate(curve.algorithm())
                .and_then(|key| Ok((key.compute_public_key()?, key)))
                .map(|(public, key)| KeyPair::Ecdh(key, public.as_ref().to_vec()))
                .ok(),
            Self::MlKem(set) => kem::DecapsulationKey::generate(set.algorithm())
                .and_then(|key| Ok((key.encapsulation_key()?.key_bytes()?, key)))
                .map(|(public, key)| KeyPair::MlKem(key, public.as_ref().to_vec()))
                .ok(),
            Self::Hqc(params) => weftls_hqc::DecapsulationKey::generate(params)
                .map(KeyPair::Hqc)
                .ok(),
        };
        generated.ok_or(Error::FailedToGetRandomBytes)
    }

    /// The server's side: appends its share to `answer` and the shared secret to `secret`.
    pub(super) fn answer(
        self,
        offer: &[u8],
        own_key: impl FnOnce() -> Result<KeyPair, Error>,
        answer: &mut Vec<u8>,
        secret: &mut Vec<u8>,
    ) -> Result<(), Error> {
        match self {
            Self::Ecdh(_) => {
                let key = own_key()?;
                answer.extend_from_slice(key.public());
                key.finish(offer, secret)?;
            }
            Self::MlKem(set) => {
                let key = kem::EncapsulationKey::new(set.algorithm(), offer).map_err(invalid)?;
                let (ciphertext, shared) = key.encapsulate().map_err(invalid)?;
                answer.extend_from_slice(ciphertext.as_ref());
                secret.extend_from_slice(shared.as_ref());
            }
            Self::Hqc(params) => {
                let key =
                    weftls_hqc::EncapsulationKey::from_bytes(params, offer).map_err(invalid)?;
                let (ciphertext, shared) = key
                    .encapsulate()
                    .map_err(|_| Error::FailedToGetRandomBytes)?;
                answer.extend_from_slice(&ciphertext);
                secret.extend_from_slice(shared.as_bytes());
            }
        }
        Ok(())
    }

    /// Bytes in the client's share.
    pub(super) fn offer_len(self) -> usize {
        match self {
            Self::Ecdh(curve) => curve.point_len(),
            Self::MlKem(MlKem::K768) => 1184,
            Self::MlKem(MlKem::K1024) => 1568,
            Self::Hqc(params) => params.encapsulation_key_len(),
        }
    }

    /// Bytes in the server's share.
    pub(super) fn answer_len(self) -> usize {
        match self {
            Self::Ecdh(curve) => curve.point_len(),
            Self::MlKem(MlKem::K768) => 1088,
            Self::MlKem(MlKem::K1024) => 1568,
            Self::Hqc(params) => params.ciphertext_len(),
        }
    }
}

/// An ephemeral key. It is not `Clone`, and using it consumes it.
pub(super) enum KeyPair {
    Ecdh(agreement::PrivateKey, Vec<u8>),
    MlKem(kem::DecapsulationKey, Vec<u8>),
    Hqc(weftls_hqc::DecapsulationKey),
}

impl KeyPair {
    pub(super) fn public(&self) -> &[u8] {
        match self {
            Self::Ecdh(_, public) | Self::MlKem(_, public) => public,
            Self::Hqc(key) => key.encapsulation_key().as_bytes(),
        }
    }

    /// Appends to `secret` what this key and the peer's share agree on.
    pub(super) fn finish(self, share: &[u8], secret: &mut Vec<u8>) -> Result<(), Error> {
        match self {
            Self::Ecdh(key, _) => {
                // aws-lc reads more forms of a NIST point than TLS 1.3 allows.
                if key.algorithm() != &agreement::X25519 && share.first() != Some(&UNCOMPRESSED) {
                    return Err(INVALID_SHARE);
                }
                let point = agreement::UnparsedPublicKey::new(key.algorithm(), share);
                agreement::agree(&key, point, INVALID_SHARE, |shared| {
                    secret.extend_from_slice(shared);
                    Ok(())
                })?;
            }
            Self::MlKem(key, _) => {
                secret.extend_from_slice(key.decapsulate(share.into()).map_err(invalid)?.as_ref());
            }
            Self::Hqc(key) => {
                secret.extend_from_slice(key.decapsulate(share).map_err(invalid)?.as_bytes());
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Curve {
    X25519,
    P256,
    P384,
    P521,
}

impl Curve {
    fn algorithm(self) -> &'static agreement::Algorithm {
        match self {
            Self::X25519 => &agreement::X25519,
            Self::P256 => &agreement::ECDH_P256,
            Self::P384 => &agreement::ECDH_P384,
            Self::P521 => &agreement::ECDH_P521,
        }
    }

    fn point_len(self) -> usize {
        match self {
            Self::X25519 => 32,
            Self::P256 => 65,
            Self::P384 => 97,
            Self::P521 => 133,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MlKem {
    K768,
    K1024,
}

impl MlKem {
    fn algorithm(self) -> &'static kem::Algorithm {
        match self {
            Self::K768 => &kem::ML_KEM_768,
            Self::K1024 => &kem::ML_KEM_1024,
        }
    }
}

fn invalid<E>(_: E) -> Error {
    INVALID_SHARE
}

/// rustls answers this with an `illegal_parameter` alert.
pub(super) const INVALID_SHARE: Error = Error::PeerMisbehaved(PeerMisbehaved::InvalidKeyShare);
const UNCOMPRESSED: u8 = 4;
