//! A certificate's key in the role of Looma's owner key.

use std::sync::Arc;

use arc_swap::ArcSwap;
use rustls::SignatureScheme;
use rustls::sign::SigningKey;
use weftls_looma::{Instance, OwnerId, OwnerKey, Signer};
use weftls_pki::Algorithm;

use crate::error::Error;
use crate::offer::signed_number;

/// One certificate key's one-time keys. It outlives a reload that keeps the key.
#[derive(Debug)]
pub(super) struct Pool {
    pub(super) id: OwnerId,
    pub(super) signer: Signer,
    pub(super) owner: Arc<Owner>,
    pub(super) instance: Arc<Instance>,
}

#[derive(Debug)]
pub(super) struct Owner {
    key: ArcSwap<Arc<dyn SigningKey>>,
    scheme: SignatureScheme,
}

impl Owner {
    pub(super) fn new(key: Arc<dyn SigningKey>, algorithm: Algorithm) -> Result<Self, Error> {
        let signer = key.choose_scheme(algorithm.tls_schemes()).ok_or_else(|| {
            Error::Conflict(format!(
                "the signing key has no TLS 1.3 scheme for {algorithm}"
            ))
        })?;
        Ok(Self {
            key: ArcSwap::from_pointee(key),
            scheme: signer.scheme(),
        })
    }

    /// Switches to another handle on the same key, such as a new session with an HSM.
    pub(super) fn replace(&self, key: Arc<dyn SigningKey>) {
        self.key.store(Arc::new(key));
    }

    pub(super) fn tls_scheme(&self) -> SignatureScheme {
        self.scheme
    }
}

impl OwnerKey for Owner {
    fn scheme(&self) -> u16 {
        signed_number(self.scheme)
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Box<dyn std::error::Error + Send + Sync>> {
        let signer = self.key.load().choose_scheme(&[self.scheme]);
        Ok(signer
            .ok_or("the key no longer has its signature scheme")?
            .sign(message)?)
    }
}
