//! How signatures were made and checked, one by one and in total.

use std::time::SystemTime;

use crate::{InstanceId, Introduction};

/// Where a signature's key came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tier {
    /// A one-time key that the background thread had laid out.
    Ready,
    /// A one-time key recomputed from its batch's secret.
    Seed,
    /// The owner's long-term key, because there was no one-time key or the clocks disagree.
    Owner,
}

/// What made a signature believable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Proof {
    /// A one-time key of a batch that was already held.
    Held,
    /// A one-time key of a batch whose endorsement was checked just now.
    Endorsed,
    /// The owner's long-term key itself.
    Owner,
}

/// A signature that has verified.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verified {
    pub(crate) proof: Proof,
    pub(crate) scheme: u16,
    pub(crate) signer_clock: SystemTime,
    pub(crate) wants_receipts: bool,
    pub(crate) signer: InstanceId,
    pub(crate) introduction: Option<Introduction>,
}

impl Verified {
    /// What it rests on.
    pub fn proof(&self) -> Proof {
        self.proof
    }

    /// The scheme of the long-term signature behind it.
    ///
    /// For [`Proof::Held`], an earlier [`Peer`](crate::Peer) approved that scheme. A caller whose
    /// policy may have changed since then checks it again here.
    pub fn scheme(&self) -> u16 {
        self.scheme
    }

    /// The signer's clock when it signed.
    pub fn signer_clock(&self) -> SystemTime {
        self.signer_clock
    }

    /// Whether the signer may have a use for our instance id.
    pub fn wants_receipts(&self) -> bool {
        self.wants_receipts
    }

    /// The instance that signed.
    pub fn signer(&self) -> InstanceId {
        self.signer
    }

    /// What the signer passed to [`Recipient::introduction`](crate::Recipient::introduction).
    pub fn introduction(&self) -> Option<&Introduction> {
        self.introduction.as_ref()
    }
}

/// An instance's counters, which only grow, and its present sizes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Signatures made at [`Tier::Ready`].
    pub signed_ready: u64,
    /// Signatures made at [`Tier::Seed`].
    pub signed_seed: u64,
    /// Signatures made at [`Tier::Owner`].
    pub signed_owner: u64,
    /// One-time signatures that left the endorsement out.
    pub endorsements_omitted: u64,
    /// Handshakes in which our chain was left out.
    pub chains_omitted: u64,
    /// Signatures accepted on [`Proof::Held`].
    pub verified_held: u64,
    /// Signatures accepted on [`Proof::Endorsed`].
    pub verified_endorsed: u64,
    /// Signatures accepted on [`Proof::Owner`].
    pub verified_owner: u64,
    /// Valid signatures refused because their one-time key had been seen before.
    pub reuses_refused: u64,
    /// Batches that the signers have made.
    pub batches_made: u64,
    /// Attempts at a batch that failed, as a rule because the owner key did.
    pub batches_failed: u64,
    /// Keys that are laid out now.
    pub ready_keys: usize,
    /// Unspent keys, ready ones included.
    pub keys_left: usize,
    /// Peers that have batches of their own.
    pub groups: usize,
    /// Peers' batches that have been used in a handshake or receipted, and are still held.
    pub held_batches: usize,
    /// Those of them that are under a receipt.
    pub receipted_batches: usize,
    /// Peers' batches that were preloaded, and have been neither used nor receipted.
    pub preloaded_batches: usize,
    /// Peers' chains that we have promised to hold.
    pub held_chains: usize,
    /// Their size.
    pub held_chain_bytes: usize,
}
