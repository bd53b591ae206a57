//! What an instance keeps within one process.

use std::collections::HashMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::sync::{Arc, Mutex, RwLock, Weak};
use std::time::Duration;

use weftls_os::clones;
use weftls_os::sync::{lock, read, write};

use crate::batch::Batch;
use crate::chains::Chains;
use crate::clock::{Now, millis};
use crate::demand::Supply;
use crate::id::InstanceNonce;
use crate::memo::Memo;
use crate::pool::Pool;
use crate::table::Table;
use crate::{BatchId, Clock, Endorsement, InstanceId, OwnerId, Stats};

pub(crate) struct State {
    /// Its lock also orders all changes to the next three fields.
    nonce: Mutex<InstanceNonce>,
    generation: AtomicU64,
    clock_offset: AtomicI64,
    /// What [`copy_number`] gave when this generation began.
    copy: AtomicU64,
    /// In milliseconds of the monotonic clock.
    paused_until: AtomicU64,
    pools: Mutex<Vec<(OwnerId, Weak<Pool>)>>,
    own_batches: RwLock<HashMap<BatchId, Weak<Batch>>>,
    listeners: Mutex<Vec<Arc<Listener>>>,
    pub(crate) table: Table,
    pub(crate) chains: Chains,
    pub(crate) memo: Memo,
    pub(crate) counters: Counters,
}

pub(crate) type Listener = dyn Fn(&Endorsement) -> bool + Send + Sync;

impl State {
    pub(crate) fn new(clock: &dyn Clock, generation: u64, table: Table, chains: Chains) -> Self {
        Self {
            copy: copy_number().into(),
            nonce: Mutex::new(draw_nonce()),
            generation: generation.into(),
            clock_offset: Now::read(clock).offset().into(),
            paused_until: 0.into(),
            pools: Mutex::default(),
            own_batches: RwLock::default(),
            listeners: Mutex::default(),
            table,
            chains,
            memo: Memo::new(),
            counters: Counters::default(),
        }
    }

    /// The state for the child of a `fork`. Listeners stay behind, with the threads that serve them.
    pub(crate) fn for_child(&self, clock: &dyn Clock) -> Self {
        Self::new(
            clock,
            self.generation.load(Acquire) + 1,
            self.table.for_child(),
            self.chains.for_child(),
        )
    }

    /// Reads the clocks and returns the generation. That is a new one if they have jumped apart, or
    /// if [`clones::check`] has found a change.
    pub(crate) fn check(&self, clock: &dyn Clock) -> (Now, u64) {
        let now = Now::read(clock);
        if self.has_changed(now, copy_number()) {
            return self.confirm_change(clock);
        }
        (now, self.generation.load(Acquire))
    }

    fn has_changed(&self, now: Now, copy: u64) -> bool {
        now.offset().abs_diff(self.clock_offset.load(Acquire)) > CLOCK_JUMP_MS
            || copy != self.copy.load(Acquire)
    }

    /// Looks again under the lock, before dropping any keys. Another thread may have dealt with the
    /// change already, or this one may only have been held up between reading the two clocks.
    #[cold]
    fn confirm_change(&self, clock: &dyn Clock) -> (Now, u64) {
        let mut nonce = lock(&self.nonce);
        let (now, copy) = (Now::read(clock), copy_number());
        if self.has_changed(now, copy) {
            self.next_generation(&mut nonce, copy);
            // These are stored last. A thread that sees them, and so sees no change, must also see
            // the new generation.
            self.clock_offset.store(now.offset(), Release);
            self.copy.store(copy, Release);
        }
        (now, self.generation.load(Acquire))
    }

    pub(crate) fn discard_keys(&self) {
        let mut nonce = lock(&self.nonce);
        self.next_generation(&mut nonce, self.copy.load(Acquire));
    }

    fn next_generation(&self, nonce: &mut InstanceNonce, copy: u64) {
        *nonce = draw_nonce();
        let generation = self.generation.fetch_add(1, Release) + 1;
        self.update_pools(generation, copy);
    }

    /// The caller holds the nonce's lock.
    fn update_pools(&self, generation: u64, copy: u64) {
        let supply = match copy {
            UNNOTICED => Supply::Never,
            _ if lock(&self.listeners).is_empty() => Supply::OnDemand,
            _ => Supply::Always,
        };
        for pool in self.pools() {
            pool.update(Duration::ZERO, generation, |inventory| {
                inventory.set_supply(supply)
            });
        }
    }

    /// Call it when the pools or the listeners have changed.
    fn update_supply(&self) {
        let _nonce = lock(&self.nonce);
        self.update_pools(self.generation.load(Acquire), self.copy.load(Acquire));
    }

    /// Whether no other process can have this generation's nonce and keys without finding out.
    pub(crate) fn is_unique(&self) -> bool {
        self.copy.load(Acquire) != UNNOTICED
    }

    pub(crate) fn nonce(&self) -> InstanceNonce {
        *lock(&self.nonce)
    }

    pub(crate) fn pause(&self, now: Now) {
        self.paused_until
            .fetch_max(millis(now.monotonic + SKEW_PAUSE), Relaxed);
    }

    pub(crate) fn is_paused(&self, monotonic: Duration) -> bool {
        millis(monotonic) < self.paused_until.load(Relaxed)
    }

    pub(crate) fn register(&self, owner: OwnerId, pool: &Arc<Pool>) {
        let mut pools = lock(&self.pools);
        pools.retain(|(_, pool)| pool.strong_count() > 0);
        pools.push((owner, Arc::downgrade(pool)));
        drop(pools);
        self.update_supply();
    }

    /// Whether a signer elsewhere would use batches of this group toward us.
    pub(crate) fn is_in_group(&self, group: u64) -> bool {
        let nonce = self.nonce();
        let is_ours = |owner| InstanceId::derive(owner, &nonce).group() == group;
        group == 0 || lock(&self.pools).iter().any(|(owner, _)| is_ours(owner))
    }

    pub(crate) fn listen(&self, listener: Arc<Listener>) {
        lock(&self.listeners).push(listener);
        self.update_supply();
    }

    /// Makes a new batch known, and says whether anyone was listening.
    pub(crate) fn announce(&self, batch: &Arc<Batch>) -> bool {
        // The batch is listed before the listeners are told. One that registers in between then
        // still finds it, through `live_endorsements`.
        let mut batches = write(&self.own_batches);
        batches.retain(|_, batch| batch.strong_count() > 0);
        batches.insert(batch.endorsement.batch_id(), Arc::downgrade(batch));
        drop(batches);

        let listeners = lock(&self.listeners).clone();
        for listener in &listeners {
            if !listener(&batch.endorsement) {
                lock(&self.listeners).retain(|other| !Arc::ptr_eq(other, listener));
                self.update_supply();
            }
        }
        !listeners.is_empty()
    }

    /// Notes that `holder` has promised to hold these batches. Ids that are not ours leave no trace.
    pub(crate) fn note_receipts(
        &self,
        holder: InstanceId,
        receipts: impl Iterator<Item = BatchId>,
    ) {
        let batches = read(&self.own_batches);
        for batch in receipts.filter_map(|id| batches.get(&id)?.upgrade()) {
            batch.add_holder(holder);
        }
    }

    pub(crate) fn live_endorsements(&self, now: Now, generation: u64) -> Vec<Endorsement> {
        let mut batches: Vec<_> = read(&self.own_batches)
            .values()
            .filter_map(Weak::upgrade)
            .collect();
        batches.retain(|batch| batch.generation >= generation && now.monotonic < batch.expires);
        batches.sort_by_key(|batch| (batch.expires, batch.endorsement.header.epoch));
        batches
            .iter()
            .map(|batch| batch.endorsement.clone())
            .collect()
    }

    pub(crate) fn stats(&self, now: Now, generation: u64) -> Stats {
        let counters = &self.counters;
        let mut stats = Stats {
            signed_ready: counters.signed_ready.load(Relaxed),
            signed_seed: counters.signed_seed.load(Relaxed),
            signed_owner: counters.signed_owner.load(Relaxed),
            endorsements_omitted: counters.endorsements_omitted.load(Relaxed),
            chains_omitted: counters.chains_omitted.load(Relaxed),
            verified_held: counters.verified_held.load(Relaxed),
            verified_endorsed: counters.verified_endorsed.load(Relaxed),
            verified_owner: counters.verified_owner.load(Relaxed),
            reuses_refused: counters.reuses_refused.load(Relaxed),
            batches_made: counters.batches_made.load(Relaxed),
            batches_failed: counters.batches_failed.load(Relaxed),
            ..Stats::default()
        };
        for pool in self.pools() {
            pool.update(now.monotonic, generation, |inventory| {
                inventory.add_to(&mut stats)
            });
        }
        self.table.add_to(&mut stats, now);
        self.chains.add_to(&mut stats, now);
        stats
    }

    fn pools(&self) -> Vec<Arc<Pool>> {
        lock(&self.pools)
            .iter()
            .filter_map(|(_, pool)| pool.upgrade())
            .collect()
    }
}

#[derive(Default)]
pub(crate) struct Counters {
    pub(crate) signed_ready: AtomicU64,
    pub(crate) signed_seed: AtomicU64,
    pub(crate) signed_owner: AtomicU64,
    pub(crate) endorsements_omitted: AtomicU64,
    pub(crate) chains_omitted: AtomicU64,
    pub(crate) verified_held: AtomicU64,
    pub(crate) verified_endorsed: AtomicU64,
    pub(crate) verified_owner: AtomicU64,
    pub(crate) reuses_refused: AtomicU64,
    pub(crate) batches_made: AtomicU64,
    pub(crate) batches_failed: AtomicU64,
}

pub(crate) fn count(counter: &AtomicU64) {
    counter.fetch_add(1, Relaxed);
}

/// [`clones::generation`], in a form that fits an atomic.
fn copy_number() -> u64 {
    clones::generation().unwrap_or(UNNOTICED)
}

fn draw_nonce() -> InstanceNonce {
    let mut nonce = InstanceNonce::default();
    // The standard hash maps panic on this too, and no TLS handshake could follow.
    weftls_os::fill_random(&mut nonce).expect("the system gives no random bytes");
    nonce
}

const UNNOTICED: u64 = u64::MAX;
/// NTP's gradual corrections move both clocks alike, so any change between them is a real jump.
const CLOCK_JUMP_MS: u64 = 1000;
const SKEW_PAUSE: Duration = Duration::from_secs(60);
