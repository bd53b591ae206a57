//! Results of hashing that a peer's next signature is likely to need again.
//!
//! Each is found by comparing the whole input, so a memo can only save time. A batch's id picks
//! its slot, and nobody waits for a slot that is busy.

use sha2::{Digest, Sha256};

use std::sync::{Mutex, MutexGuard};

use crate::BatchId;

pub(crate) struct Memo {
    slots: Box<[Mutex<Option<Box<Slot>>>]>,
}

#[derive(Default)]
struct Slot {
    endorsement: Box<[u8]>,
    endorsement_digest: Option<[u8; 32]>,
    /// The batch and position of a node that is known to lead to the root.
    node_place: Option<(BatchId, u16)>,
    /// That node, and then the path that leads there.
    node_and_path: Vec<u8>,
}

impl Memo {
    pub(crate) fn new() -> Self {
        Self {
            slots: (0..=u8::MAX).map(|_| Mutex::default()).collect(),
        }
    }

    /// The SHA-256 of `endorsement`, and whether it was remembered.
    pub(crate) fn digest(&self, batch: &BatchId, endorsement: &[u8]) -> ([u8; 32], bool) {
        let same = |slot: &Slot| {
            slot.endorsement_digest
                .filter(|_| *slot.endorsement == *endorsement)
        };
        match self.find(batch, same) {
            Some(digest) => (digest, true),
            None => (Sha256::digest(endorsement).into(), false),
        }
    }

    /// `digest` must be what [`Self::digest`] returned for `endorsement`.
    pub(crate) fn remember_digest(&self, batch: &BatchId, endorsement: &[u8], digest: [u8; 32]) {
        if endorsement.len() <= MAX_ENDORSEMENT_LEN {
            self.change(batch, |slot| {
                slot.endorsement = endorsement.into();
                slot.endorsement_digest = Some(digest);
            });
        }
    }

    /// Whether `path` is known to lead from `node`, at `position` in its level, to the batch's root.
    pub(crate) fn leads_to_root(
        &self,
        batch: &BatchId,
        position: u16,
        node: &[u8],
        path: &[u8],
    ) -> bool {
        let same = |slot: &Slot| {
            let same_values = slot.node_and_path.strip_prefix(node) == Some(path);
            Some(same_values && slot.node_place == Some((*batch, position)))
        };
        self.find(batch, same).unwrap_or(false)
    }

    pub(crate) fn remember_path(&self, batch: &BatchId, position: u16, node: &[u8], path: &[u8]) {
        self.change(batch, |slot| {
            slot.node_place = Some((*batch, position));
            slot.node_and_path.clear();
            slot.node_and_path.extend_from_slice(node);
            slot.node_and_path.extend_from_slice(path);
        });
    }

    fn find<T>(&self, batch: &BatchId, look: impl FnOnce(&Slot) -> Option<T>) -> Option<T> {
        look(self.slot(batch)?.as_deref()?)
    }

    fn change(&self, batch: &BatchId, change: impl FnOnce(&mut Slot)) {
        if let Some(mut slot) = self.slot(batch) {
            change(slot.get_or_insert_default());
        }
    }

    fn slot(&self, batch: &BatchId) -> Option<MutexGuard<'_, Option<Box<Slot>>>> {
        self.slots[usize::from(batch.as_bytes()[0])].try_lock().ok()
    }
}

/// Room for an endorsement by SLH-DSA-128f, and at most 5 MiB in all.
const MAX_ENDORSEMENT_LEN: usize = 20 << 10;
