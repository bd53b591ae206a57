//! A certificate's key in the role of Looma's owner key.

use std::sync::Arc;

use arc_swap::ArcSwap;
use rustls::SignatureScheme;
use rustls::sign::SigningKey;
use weftls_looma::{Instance, OwnerId, OwnerKey, Signer};
use weftls_pki::Identity;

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
    key: ArcSwap<Handle>,
    scheme: SignatureScheme,
}

#[derive(Debug)]
struct Handle {
    key: Arc<dyn SigningKey>,
    /// An application's own key must not hold up forks, because it may be slow or fork itself.
    holds_up_forks: bool,
}

impl Handle {
    fn new(key: Arc<dyn SigningKey>, identity: &Identity) -> Self {
        Self {
            key,
            holds_up_forks: identity.private_key().is_some()
                && !identity.algorithm().signs_slowly(),
        }
    }
}

impl Owner {
    pub(super) fn new(key: Arc<dyn SigningKey>, identity: &Identity) -> Result<Self, Error> {
        let (handle, algorithm) = (Handle::new(key, identity), identity.algorithm());
        let signer = handle
            .key
            .choose_scheme(algorithm.tls_schemes())
            .ok_or_else(|| {
                Error::Conflict(format!(
                    "the signing key has no TLS 1.3 scheme for {algorithm}"
                ))
            })?;
        Ok(Self {
            key: ArcSwap::from_pointee(handle),
            scheme: signer.scheme(),
        })
    }

    /// Switches to another handle on the same key, such as a new session with an HSM.
    pub(super) fn replace(&self, key: Arc<dyn SigningKey>, identity: &Identity) {
        self.key.store(Arc::new(Handle::new(key, identity)));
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
        let handle = self.key.load();
        let signer = handle.key.choose_scheme(&[self.scheme]);
        let signer = signer.ok_or("the key no longer has its signature scheme")?;
        Ok(match handle.holds_up_forks {
            true => weftls_os::without_forks(|| signer.sign(message)),
            false => signer.sign(message),
        }?)
    }
}
