//! What a signer tells a verifier that is to recognise it later.

use std::fmt;

/// The secret from which a TLS client makes its one-time tokens, and how many it has spent.
///
/// Looma only carries it, signed and in the clear. The signature has to travel encrypted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Introduction {
    key: [u8; 16],
    next: u32,
}

impl Introduction {
    /// `next` is the number of the first unspent token.
    pub fn new(key: [u8; 16], next: u32) -> Self {
        Self { key, next }
    }

    /// The secret.
    pub fn key(&self) -> &[u8; 16] {
        &self.key
    }

    /// The number of the first unspent token.
    pub fn next(&self) -> u32 {
        self.next
    }
}

impl fmt::Debug for Introduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Introduction").finish_non_exhaustive()
    }
}
