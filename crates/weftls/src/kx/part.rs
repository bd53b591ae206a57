//! The single algorithms that groups are made of.

use aws_lc_rs::{agreement, kem};
use rustls::{Error, PeerMisbehaved};
use weftls_os::SecretBox;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use super::graviola;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Ecdh(Curve),
    MlKem(MlKem),
    Hqc(weftls_hqc::Params),
}

impl Part {
    /// Whether its private keys can be kept out of core dumps, as those that wait in a pool must.
    ///
    /// aws-lc keeps an ECDH key on its own heap, and takes as long to import one as to make one.
    pub(super) fn may_be_prepared(self) -> bool {
        match self {
            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
            _ if graviola::has(self) => true,
            Self::Ecdh(_) => false,
            Self::MlKem(_) | Self::Hqc(_) => true,
        }
    }

    pub(super) fn generate(self) -> Result<KeyPair, Error> {
        let generated = match self {
            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
            _ if graviola::has(self) => graviola::Key::generate(self),
            Self::Ecdh(curve) => curve.generate(),
            Self::MlKem(set) => set.generate(),
            Self::Hqc(params) => {
                let key = weftls_hqc::DecapsulationKey::generate(params).ok();
                key.map(|key| KeyPair {
                    public: key.encapsulation_key().as_bytes().to_vec(),
                    private: Private::Hqc(Box::new(key)),
                })
            }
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
                answer.extend_from_slice(&key.public);
                key.finish(offer, secret)?;
            }
            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
            _ if graviola::has(self) => graviola::encapsulate(offer, answer, secret)?,
            Self::MlKem(set) => set.encapsulate(offer, answer, secret)?,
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
pub(super) struct KeyPair {
    pub(super) public: Vec<u8>,
    pub(super) private: Private,
}

pub(super) enum Private {
    Ecdh(agreement::PrivateKey),
    MlKem(MlKem, SecretBox<[u8]>),
    Hqc(Box<weftls_hqc::DecapsulationKey>),
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    Graviola(graviola::Key),
}

impl KeyPair {
    /// Appends to `secret` what this key and the peer's share agree on.
    pub(super) fn finish(self, share: &[u8], secret: &mut Vec<u8>) -> Result<(), Error> {
        match self.private {
            Private::Ecdh(key) => {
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
            Private::MlKem(set, key) => {
                let key = kem::DecapsulationKey::new(set.algorithm(), &key).map_err(invalid)?;
                secret.extend_from_slice(key.decapsulate(share.into()).map_err(invalid)?.as_ref());
            }
            Private::Hqc(key) => {
                secret.extend_from_slice(key.decapsulate(share).map_err(invalid)?.as_bytes());
            }
            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
            Private::Graviola(key) => key.finish(share, secret)?,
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
    pub(super) fn generate(self) -> Option<KeyPair> {
        let key = agreement::PrivateKey::generate(self.algorithm()).ok()?;
        Some(KeyPair {
            public: key.compute_public_key().ok()?.as_ref().to_vec(),
            private: Private::Ecdh(key),
        })
    }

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
    pub(super) fn generate(self) -> Option<KeyPair> {
        let key = kem::DecapsulationKey::generate(self.algorithm()).ok()?;
        let public = key.encapsulation_key().ok()?.key_bytes().ok()?;
        Some(KeyPair {
            public: public.as_ref().to_vec(),
            private: Private::MlKem(self, key.key_bytes().ok()?.as_ref().into()),
        })
    }

    pub(super) fn encapsulate(
        self,
        offer: &[u8],
        answer: &mut Vec<u8>,
        secret: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let key = kem::EncapsulationKey::new(self.algorithm(), offer).map_err(invalid)?;
        let (ciphertext, shared) = key.encapsulate().map_err(invalid)?;
        answer.extend_from_slice(ciphertext.as_ref());
        secret.extend_from_slice(shared.as_ref());
        Ok(())
    }

    fn algorithm(self) -> &'static kem::Algorithm {
        match self {
            Self::K768 => &kem::ML_KEM_768,
            Self::K1024 => &kem::ML_KEM_1024,
        }
    }
}

pub(super) fn invalid<E>(_: E) -> Error {
    INVALID_SHARE
}

/// rustls answers this with an `illegal_parameter` alert.
pub(super) const INVALID_SHARE: Error = Error::PeerMisbehaved(PeerMisbehaved::InvalidKeyShare);
const UNCOMPRESSED: u8 = 4;
