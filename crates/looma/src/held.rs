//! What a verifier remembers of a peer's batch.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use sha2::{Digest, Sha256};
use weftls_hashsig::Hasher;

use crate::clock::{Now, millis};
use crate::endorsement::{Validity, Value};
use crate::params::MAX_HEIGHT;
use crate::{BatchId, Endorsement, InstanceId, OwnerId, ParameterSet};

pub(crate) struct Held {
    pub(crate) id: BatchId,
    pub(crate) owner: OwnerId,
    pub(crate) instance: InstanceId,
    pub(crate) set: ParameterSet,
    pub(crate) height: u8,
    pub(crate) hasher: Hasher,
    pub(crate) root: Value,
    pub(crate) validity: Validity,
    /// The scheme and the SHA-256 of the endorsement that was checked.
    pub(crate) scheme: u16,
    pub(crate) endorsement_digest: [u8; 32],
    /// On the monotonic clock. The whole validity counts from the moment of holding, so that this
    /// outlasts the signer's use of the batch whatever either wall clock says.
    kept_until: Duration,
    /// In milliseconds of the monotonic clock.
    last_used: AtomicU64,
    spent: [AtomicU64; (1 << MAX_HEIGHT) / 64],
}

impl Held {
    /// `endorsement` must have been authenticated.
    pub(crate) fn new(endorsement: &Endorsement, now: Now) -> Self {
        let header = &endorsement.header;
        let validity = header.validity;
        Self {
            id: endorsement.batch_id(),
            owner: header.owner,
            instance: endorsement.instance_id(),
            set: header.set,
            height: header.height,
            hasher: Hasher::new(&header.seed[..header.set.n()]),
            root: header.root,
            validity,
            scheme: endorsement.scheme(),
            endorsement_digest: Sha256::digest(endorsement.as_bytes()).into(),
            kept_until: now.monotonic
                + Duration::from_secs(validity.not_after - validity.not_before),
            last_used: millis(now.monotonic).into(),
            spent: Default::default(),
        }
    }

    /// Marks a key of this batch as used. False if it was already.
    pub(crate) fn spend(&self, index: u16, now: Now) -> bool {
        self.last_used.store(millis(now.monotonic), Relaxed);
        let bit = 1 << (index % 64);
        self.spent[usize::from(index / 64)].fetch_or(bit, Relaxed) & bit == 0
    }

    pub(crate) fn last_used(&self) -> u64 {
        self.last_used.load(Relaxed)
    }

    pub(crate) fn has_expired_by_both_clocks(&self, now: Now) -> bool {
        self.validity.not_after <= now.wall.as_secs() && self.kept_until <= now.monotonic
    }
}
