//! The SHA-256 of endorsements seen lately. Comparing one costs a thirtieth of hashing it.

use sha2::{Digest, Sha256};

use crate::BatchId;
use crate::sync::RwLock;

pub(crate) struct DigestMemo {
    slots: Box<[RwLock<Option<Box<Entry>>>]>,
}

struct Entry {
    bytes: Box<[u8]>,
    digest: [u8; 32],
}

impl DigestMemo {
    pub(crate) fn new() -> Self {
        Self {
            slots: (0..=u8::MAX).map(|_| RwLock::default()).collect(),
        }
    }

    /// The SHA-256 of `bytes`, and whether it was remembered. `batch` only says where to look.
    pub(crate) fn digest(&self, batch: &BatchId, bytes: &[u8]) -> ([u8; 32], bool) {
        let slot = self.slot(batch).try_read().ok();
        let entry = slot.as_ref().and_then(|slot| slot.as_ref());
        let remembered = entry
            .filter(|entry| *entry.bytes == *bytes)
            .map(|entry| entry.digest);
        drop(slot);
        match remembered {
            Some(digest) => (digest, true),
            None => (Sha256::digest(bytes).into(), false),
        }
    }

    /// `digest` must be what [`Self::digest`] returned for `bytes`.
    pub(crate) fn remember(&self, batch: &BatchId, bytes: &[u8], digest: [u8; 32]) {
        if bytes.len() <= MAX_LEN
            && let Ok(mut slot) = self.slot(batch).try_write()
        {
            *slot = Some(Box::new(Entry {
                bytes: bytes.into(),
                digest,
            }));
        }
    }

    fn slot(&self, batch: &BatchId) -> &RwLock<Option<Box<Entry>>> {
        &self.slots[usize::from(batch.as_bytes()[0])]
    }
}

/// Room for an endorsement by SLH-DSA-128f, and at most 5 MiB in all.
const MAX_LEN: usize = 20 << 10;
