//! LULA Q40, with keys as the raw bytes of `weftls-lula`.

use std::path::Path;
use std::sync::Arc;

use weftls_lula::{Options, Set, SigningKey, VerifyingKey};

use super::Secret;

pub(super) fn generate() -> Option<Arc<SigningKey>> {
    let key = SigningKey::generate(Set::Q40, Options::new()).ok()?;
    Some(Arc::new(key))
}

/// Uses `FILE.cache` if that exists. Creating one unasked would litter, and fail on a read-only
/// mount.
pub(super) fn load(secret: &[u8], file: Option<&str>) -> Option<Arc<dyn Secret>> {
    let cache = file.map(|file| format!("{file}.cache"));
    let cache = cache.filter(|cache| Path::new(cache).is_file());
    let options = cache.into_iter().fold(Options::new(), Options::cache_file);
    let key = SigningKey::from_bytes(Set::Q40, secret, options).ok()?;
    // Finds a damaged key now, and not at its first signature.
    key.prepare().ok()?;
    Some(Arc::new(key))
}

pub(super) fn verify(key: &[u8], message: &[u8], signature: &[u8]) -> bool {
    VerifyingKey::from_bytes(Set::Q40, key)
        .and_then(|key| key.verify_with_context(message, CONTEXT, signature))
        .is_ok()
}

impl Secret for SigningKey {
    fn public_key(&self) -> Vec<u8> {
        self.verifying_key().to_bytes().to_vec()
    }

    fn sign(&self, message: &[u8]) -> Option<Vec<u8>> {
        Some(
            self.sign_with_context(message, CONTEXT)
                .ok()?
                .as_ref()
                .to_vec(),
        )
    }
}

/// Keeps a signature on a file from passing for one on a certificate or a handshake.
const CONTEXT: &[u8] = b"weftls-pki";
