//! What an instance keeps within one process.

use std::collections::HashMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::batch::Batch;
use crate::chains::Chains;
use crate::clock::{Now, millis};
use crate::id::InstanceNonce;
use crate::memo::Memo;
use crate::pool::Pool;
use crate::sync::{Mutex, RwLock, lock, read, write};
use crate::table::Table;
use crate::{BatchId, Clock, Endorsement, InstanceId, OwnerId, Stats};

pub(crate) struct State {
    /// Its lock also orders all changes to `generation` and `clock_offset`.
    nonce: Mutex<InstanceNonce>,
    generation: AtomicU64,
    clock_offset: AtomicI64,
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

    /// Reads the clocks, drops all keys if they have jumped apart, and returns the generation.
    pub(crate) fn check(&self, clock: &dyn Clock) -> (Now, u64) {
        let now = Now::read(clock);
        if now.offset().abs_diff(self.clock_offset.load(Acquire)) > CLOCK_JUMP_MS {
            return self.confirm_jump(clock);
        }
        (now, self.generation.load(Acquire))
    }

    /// Reads the clocks again under the lock, before dropping any keys. Another thread may have dealt
    /// with the jump already, or this one may only have been held up between its two readings.
    #[cold]
    fn confirm_jump(&self, clock: &dyn Clock) -> (Now, u64) {
        let mut nonce = lock(&self.nonce);
        let now = Now::read(clock);
        if now.offset().abs_diff(self.clock_offset.load(Acquire)) > CLOCK_JUMP_MS {
            self.next_generation(&mut nonce);
            // The offset is stored last. A thread that sees it, and so sees no jump, must also see
            // the new generation.
            self.clock_offset.store(now.offset(), Release);
        }
        (now, self.generation.load(Acquire))
    }

    pub(crate) fn discard_keys(&self) {
        self.next_generation(&mut lock(&self.nonce));
    }

    fn next_generation(&self, nonce: &mut InstanceNonce) {
        *nonce = draw_nonce();
        let generation = self.generation.fetch_add(1, Release) + 1;
        for pool in self.pools() {
            pool.update(Duration::ZERO, generation, |_| ());
        }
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
    }

    /// Whether a signer elsewhere would use batches of this group toward us.
    pub(crate) fn is_in_group(&self, group: u64) -> bool {
        let nonce = self.nonce();
        let is_ours = |owner| InstanceId::derive(owner, &nonce).group() == group;
        group == 0 || lock(&self.pools).iter().any(|(owner, _)| is_ours(owner))
    }

    pub(crate) fn listen(&self, listener: Arc<Listener>) {
        lock(&self.listeners).push(listener);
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

fn draw_nonce() -> InstanceNonce {
    let mut nonce = InstanceNonce::default();
    // The standard hash maps panic on this too, and no TLS handshake could follow.
    getrandom::fill(&mut nonce).expect("the system gives no random bytes");
    nonce
}

/// NTP's gradual corrections move both clocks alike, so any change between them is a real jump.
const CLOCK_JUMP_MS: u64 = 1000;
const SKEW_PAUSE: Duration = Duration::from_secs(60);
