//! The verifier's table of held batches: its bounds, its evictions and its receipts.

use std::collections::HashMap;
use std::collections::hash_map::Entry as Slot;
use std::sync::{Arc, RwLock};
use std::time::Duration;

use weftls_os::sync::{read, write};

use crate::chains::ChainLimits;
use crate::clock::Now;
use crate::held::Held;
use crate::params::MAX_RECEIPTS;
use crate::signature::Receipts;
use crate::{BatchId, InstanceId, OwnerId, Stats};

pub(crate) struct Table {
    limits: Limits,
    index: RwLock<Index>,
}

/// The most batches of each standing. No standing can crowd out another.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) total: Counts,
    pub(crate) per_owner: Counts,
    pub(crate) chains: ChainLimits,
}

impl Limits {
    pub(crate) const DEFAULT: Self = Self {
        total: [24_576, 24_576, 32_768],
        per_owner: [2_048, 2_048, 8_192],
        chains: ChainLimits::DEFAULT,
    };
}

/// One number for each [`Standing`].
pub(crate) type Counts = [u32; 3];

/// Why a batch is held. A batch only ever moves down this list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    /// Its endorsement came ahead of any signature.
    Preloaded,
    /// A signature of it has verified.
    Used,
    /// We have promised to keep it until it expires.
    Receipted,
}

impl Table {
    pub(crate) fn new(limits: Limits) -> Self {
        Self {
            limits,
            index: RwLock::default(),
        }
    }

    /// A copy for the child of a `fork`, or an empty table if the parent was in the middle of a
    /// change. The child has new ids, under which it has promised nothing.
    pub(crate) fn for_child(&self) -> Self {
        let index = self.index.try_read().map(|index| index.clone());
        Self {
            limits: self.limits,
            index: RwLock::new(index.unwrap_or_default()),
        }
    }

    pub(crate) fn get(&self, id: &BatchId) -> Option<(Arc<Held>, Standing)> {
        let index = read(&self.index);
        index
            .batches
            .get(id)
            .map(|entry| (entry.held.clone(), entry.standing))
    }

    pub(crate) fn preload(&self, held: Held, now: Now) {
        let mut index = write(&self.index);
        if !index.batches.contains_key(&held.id) {
            index.insert(Arc::new(held), Standing::Preloaded, &self.limits, now);
        }
    }

    /// Holds a batch whose signature has verified. Returns the table's own record, which another
    /// thread may have put there first.
    pub(crate) fn hold(&self, held: Arc<Held>, now: Now) -> Arc<Held> {
        let mut index = write(&self.index);
        match index.batches.get(&held.id) {
            Some(entry) if entry.standing != Standing::Preloaded => return entry.held.clone(),
            // A preloaded record is replaced. It has no spent keys to lose, and the signer may be
            // sending another valid endorsement of the same header.
            _ => index.remove(&held.id),
        }
        index.insert(held.clone(), Standing::Used, &self.limits, now);
        held
    }

    /// Promises to keep the latest batches of `peer`, as far as there is room. `None` unless a
    /// signature of that instance has verified here, so a made-up id changes nothing.
    pub(crate) fn receipts_for(&self, peer: &InstanceId) -> Option<Receipts> {
        let index = read(&self.index);
        let latest = &index
            .instances
            .get(peer)
            .filter(|known| known.has_signed)?
            .latest;
        let mut receipts = Receipts::default();
        let mut promotable = Receipts::default();
        for entry in latest.iter().map(|id| &index.batches[id]) {
            if entry.standing == Standing::Receipted {
                receipts.push(entry.held.id);
            } else if index.has_room_for_receipt(&entry.held.owner, &self.limits) {
                promotable.push(entry.held.id);
            }
        }
        drop(index);
        for id in promotable.iter() {
            if write(&self.index).receipt(id, &self.limits) {
                receipts.push(*id);
            }
        }
        Some(receipts)
    }

    pub(crate) fn add_to(&self, stats: &mut Stats, now: Now) {
        let mut index = write(&self.index);
        index.sweep(now);
        let [preloaded, used, receipted] = index.counts.map(|count| count as usize);
        stats.preloaded_batches = preloaded;
        stats.held_batches = used + receipted;
        stats.receipted_batches = receipted;
    }
}

#[derive(Clone, Default)]
struct Index {
    batches: HashMap<BatchId, Entry>,
    counts: Counts,
    /// An owner or an instance is listed here only while `batches` has a batch of it.
    owners: HashMap<OwnerId, Counts>,
    instances: HashMap<InstanceId, Known>,
    inserted: u64,
    next_sweep: Duration,
}

#[derive(Clone)]
struct Entry {
    held: Arc<Held>,
    standing: Standing,
    serial: u64,
}

/// A peer instance.
#[derive(Clone, Default)]
struct Known {
    /// The batches that last arrived or were first used: those that it is likely to use next.
    latest: Vec<BatchId>,
    batches: u32,
    has_signed: bool,
}

impl Index {
    fn insert(&mut self, held: Arc<Held>, standing: Standing, limits: &Limits, now: Now) {
        self.sweep(now);
        let column = standing as usize;
        if self.counts_of(&held.owner)[column] >= limits.per_owner[column] {
            self.evict(standing, Some(&held.owner));
        }
        if self.counts[column] >= limits.total[column] {
            self.evict(standing, None);
        }
        self.counts[column] += 1;
        self.owners.entry(held.owner).or_default()[column] += 1;

        let known = self.instances.entry(held.instance).or_default();
        known.batches += 1;
        known.has_signed |= standing == Standing::Used;
        if known.latest.len() == MAX_RECEIPTS {
            known.latest.remove(0);
        }
        known.latest.reserve_exact(1);
        known.latest.push(held.id);

        self.inserted += 1;
        let serial = self.inserted;
        self.batches.insert(
            held.id,
            Entry {
                held,
                standing,
                serial,
            },
        );
    }

    fn remove(&mut self, id: &BatchId) {
        let Some(Entry { held, standing, .. }) = self.batches.remove(id) else {
            return;
        };
        self.counts[standing as usize] -= 1;
        if let Slot::Occupied(mut counts) = self.owners.entry(held.owner) {
            counts.get_mut()[standing as usize] -= 1;
            if *counts.get() == Counts::default() {
                counts.remove();
            }
        }
        if let Slot::Occupied(mut slot) = self.instances.entry(held.instance) {
            let known = slot.get_mut();
            known.latest.retain(|other| other != id);
            known.batches -= 1;
            if known.batches == 0 {
                slot.remove();
            }
        }
    }

    /// Promises to keep a batch if there is room, and says whether it is now promised.
    fn receipt(&mut self, id: &BatchId, limits: &Limits) -> bool {
        let Some(entry) = self.batches.get(id).cloned() else {
            return false;
        };
        let Entry { held, standing, .. } = &entry;
        if *standing == Standing::Receipted || !self.has_room_for_receipt(&held.owner, limits) {
            return *standing == Standing::Receipted;
        }
        for counts in [&mut self.counts, self.owners.entry(held.owner).or_default()] {
            counts[*standing as usize] -= 1;
            counts[Standing::Receipted as usize] += 1;
        }
        self.batches.insert(
            *id,
            Entry {
                standing: Standing::Receipted,
                ..entry
            },
        );
        true
    }

    fn has_room_for_receipt(&self, owner: &OwnerId, limits: &Limits) -> bool {
        let column = Standing::Receipted as usize;
        self.counts[column] < limits.total[column]
            && self.counts_of(owner)[column] < limits.per_owner[column]
    }

    fn counts_of(&self, owner: &OwnerId) -> Counts {
        self.owners.get(owner).copied().unwrap_or_default()
    }

    /// Removes the least recently used eighth of a standing, so that one scan serves many insertions.
    fn evict(&mut self, standing: Standing, owner: Option<&OwnerId>) {
        let mut candidates: Vec<_> = (self.batches.values())
            .filter(|entry| entry.standing == standing)
            .filter(|entry| owner.is_none_or(|owner| entry.held.owner == *owner))
            .map(|entry| (entry.held.last_used(), entry.serial, entry.held.id))
            .collect();
        let last = candidates.len() / 8;
        if last < candidates.len() {
            candidates.select_nth_unstable(last);
            candidates[..=last]
                .iter()
                .for_each(|(_, _, id)| self.remove(id));
        }
    }

    fn sweep(&mut self, now: Now) {
        if now.monotonic < self.next_sweep {
            return;
        }
        self.next_sweep = now.monotonic + SWEEP_INTERVAL;
        let all = self.batches.values().map(|entry| &entry.held);
        let expired = all.filter(|held| held.has_expired_by_both_clocks(now));
        for id in expired.map(|held| held.id).collect::<Vec<_>>() {
            self.remove(&id);
        }
    }
}

const SWEEP_INTERVAL: Duration = Duration::from_secs(30);
