//! The certificate chains that we have promised to hold, and the promises made to us.
//!
//! A chain is opaque bytes here. Holding one vouches for nothing: the caller judges it again in
//! every handshake.

use std::collections::HashMap;
use std::sync::{Arc, RwLock};
use std::time::Duration;

use weftls_os::sync::{read, write};

use crate::clock::{Now, since_1970};
use crate::owner::Presented;
use crate::signature::ChainReceipt;
use crate::{ChainId, InstanceId, OwnerId, Stats};

pub(crate) struct Chains {
    limits: ChainLimits,
    index: RwLock<Index>,
}

/// A promised chain is never evicted, so past the first two bounds no new promise is made.
#[derive(Clone, Copy)]
pub(crate) struct ChainLimits {
    pub(crate) bytes: usize,
    pub(crate) per_owner: usize,
    /// Past this one the peers that have been silent longest are forgotten.
    pub(crate) peers: usize,
}

impl ChainLimits {
    pub(crate) const DEFAULT: Self = Self {
        bytes: 64 << 20,
        per_owner: 8,
        peers: 65_536,
    };
}

impl Chains {
    pub(crate) fn new(limits: ChainLimits) -> Self {
        Self {
            limits,
            index: RwLock::default(),
        }
    }

    /// A copy for the child of a `fork`, or nothing if the parent was in the middle of a change.
    pub(crate) fn for_child(&self) -> Self {
        let index = self.index.try_read().map(|index| index.clone());
        Self {
            limits: self.limits,
            index: RwLock::new(index.unwrap_or_default()),
        }
    }

    /// Records what came with a signature of `peer` that has verified.
    pub(crate) fn meet(
        &self,
        owner: OwnerId,
        peer: InstanceId,
        presented: Option<Presented<'_>>,
        receipt: Option<ChainReceipt>,
        now: Now,
    ) {
        let mut index = write(&self.index);
        index.sweep(now);
        let theirs = presented.and_then(|chain| index.hold(owner, chain, &self.limits, now));
        if index.peers.len() >= self.limits.peers && !index.peers.contains_key(&peer) {
            index.forget_silent_peers();
        }
        let known = index.peers.entry(peer).or_default();
        known.last_seen = now.monotonic;
        known.theirs = theirs;
        if let Some(ChainReceipt { chain, lasts }) = receipt {
            let trusted_for = lasts.min(LONGEST_PROMISE).saturating_sub(MARGIN);
            known.holds_ours = Some((chain, now.plus(trusted_for)));
        }
    }

    /// Our promise for the chain that `peer` last presented. Anyone can claim to be `peer`, so
    /// this changes nothing: only a verified signature extends a promise.
    pub(crate) fn receipt_for(&self, peer: &InstanceId, now: Now) -> Option<ChainReceipt> {
        let index = read(&self.index);
        let chain = index.peers.get(peer)?.theirs?;
        let lasts = now.time_to(index.held.get(&chain)?.until);
        (lasts > MARGIN).then_some(ChainReceipt { chain, lasts })
    }

    pub(crate) fn is_held_by(&self, peer: &InstanceId, chain: &ChainId, now: Now) -> bool {
        let promise = read(&self.index)
            .peers
            .get(peer)
            .and_then(|known| known.holds_ours);
        promise.is_some_and(|(held, until)| held == *chain && !now.time_to(until).is_zero())
    }

    pub(crate) fn get(&self, chain: &ChainId) -> Option<Arc<[u8]>> {
        Some(read(&self.index).held.get(chain)?.bytes.clone())
    }

    pub(crate) fn add_to(&self, stats: &mut Stats, now: Now) {
        let mut index = write(&self.index);
        index.sweep(now);
        stats.held_chains = index.held.len();
        stats.held_chain_bytes = index.bytes;
    }
}

#[derive(Clone, Default)]
struct Index {
    held: HashMap<ChainId, HeldChain>,
    /// The keys of `held`, by owner.
    owners: HashMap<OwnerId, Vec<ChainId>>,
    bytes: usize,
    peers: HashMap<InstanceId, Known>,
    next_sweep: Duration,
}

#[derive(Clone)]
struct HeldChain {
    bytes: Arc<[u8]>,
    /// It is held until both clocks have passed this.
    until: Now,
}

/// A peer instance. Forgetting one breaks no promise, and costs only bytes.
#[derive(Clone, Default)]
struct Known {
    /// The chain that it last presented, if we hold that.
    theirs: Option<ChainId>,
    /// We rely on its promise until either clock has reached this time.
    holds_ours: Option<(ChainId, Now)>,
    last_seen: Duration,
}

impl Index {
    /// Makes or extends the promise for a chain, if there is room.
    fn hold(
        &mut self,
        owner: OwnerId,
        Presented { bytes, expires }: Presented<'_>,
        limits: &ChainLimits,
        now: Now,
    ) -> Option<ChainId> {
        // An expired chain would only take the place of its successors.
        let useful_for = since_1970(expires).saturating_sub(now.wall);
        let until = now.plus(useful_for.saturating_add(MARGIN).min(LONGEST_PROMISE));

        // Comparing with an owner's few chains is far quicker than hashing.
        let owned = self.owners.get(&owner).map_or(&[][..], Vec::as_slice);
        let id = match owned.iter().find(|id| *self.held[id].bytes == *bytes) {
            Some(id) => *id,
            None if owned.len() >= limits.per_owner => return None,
            None if self.bytes + bytes.len() > limits.bytes => return None,
            None => ChainId::of(bytes),
        };
        let held = self.held.entry(id).or_insert_with(|| {
            self.owners.entry(owner).or_default().push(id);
            self.bytes += bytes.len();
            let bytes = bytes.into();
            HeldChain { bytes, until }
        });
        held.until = held.until.latest(until);
        Some(id)
    }

    /// Forgets an eighth of the peers, so that one scan serves many newcomers.
    fn forget_silent_peers(&mut self) {
        let peers = self.peers.iter().map(|(id, known)| (known.last_seen, *id));
        let mut peers: Vec<_> = peers.collect();
        let last = peers.len() / 8;
        peers.select_nth_unstable(last);
        for (_, id) in &peers[..=last] {
            self.peers.remove(id);
        }
    }

    fn sweep(&mut self, now: Now) {
        if now.monotonic < self.next_sweep {
            return;
        }
        self.next_sweep = now.monotonic + SWEEP_INTERVAL;
        self.held.retain(|_, chain| !now.is_past(chain.until));
        self.bytes = self.held.values().map(|chain| chain.bytes.len()).sum();
        self.owners.retain(|_, chains| {
            chains.retain(|id| self.held.contains_key(id));
            !chains.is_empty()
        });
        (self.peers).retain(|_, peer| now.monotonic < peer.last_seen + LONGEST_PROMISE);
    }
}

const LONGEST_PROMISE: Duration = Duration::from_secs(24 * 60 * 60);
/// How long before its end we stop relying on a promise. It covers the handshake that brought the
/// receipt, the one that uses it, and clocks that run at different rates.
const MARGIN: Duration = Duration::from_secs(10 * 60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(5 * 60);
