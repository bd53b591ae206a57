//! The keys of one verifier group: batches at rest, and a short queue of keys laid out.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use weftls_os::SecretBytes;

use crate::batch::Batch;
use crate::batch::stock::{Key, Stock};
use crate::params::BATCH_LIFETIME;

/// How many batches a lane keeps, beyond the one in use.
#[derive(Clone, Copy)]
pub(crate) struct Reserve {
    pub(crate) batch_keys: usize,
    pub(crate) idle: usize,
    pub(crate) most: usize,
    /// While a signer has this many ready keys, it lays out no more with their batch.
    pub(crate) most_ready_keys: usize,
}

pub(crate) struct Lane {
    /// Oldest first, as is `ready`.
    stocks: VecDeque<Stock>,
    ready: VecDeque<Key>,
    reserve: Reserve,
    spare_batches: usize,
    depth: usize,
    /// How long the latest batch took to make, the owner's signature included.
    making_time: Duration,
    last_exhausted: Option<Duration>,
    last_refilled: Option<Duration>,
}

impl Lane {
    pub(crate) fn new(reserve: Reserve) -> Self {
        Self {
            stocks: VecDeque::new(),
            ready: VecDeque::new(),
            reserve,
            spare_batches: reserve.idle,
            depth: MIN_DEPTH,
            making_time: Duration::ZERO,
            last_exhausted: None,
            last_refilled: None,
        }
    }

    pub(crate) fn take(&mut self, now: Duration) -> Option<Key> {
        self.ready.pop_front().or_else(|| self.next_key(now))
    }

    /// Drops keys that are too old to use, and says whether there were any.
    pub(crate) fn expire(&mut self, now: Duration) -> bool {
        if self.next_expiry().is_none_or(|expiry| now < expiry) {
            return false;
        }
        self.ready.retain(|key| now < key.batch().expires);
        self.stocks.retain(|stock| now < stock.batch.expires);
        // Keys were left over, so demand is low.
        self.spare_batches = self.reserve.idle;
        self.depth = MIN_DEPTH;
        true
    }

    /// `laid_out` holds the batch's first keys, in order.
    pub(crate) fn add(&mut self, batch: Arc<Batch>, laid_out: Vec<SecretBytes>, now: Duration) {
        self.making_time = now.saturating_sub(batch.expires - BATCH_LIFETIME);
        let renewal = RENEWAL_LEAD + self.making_time * 2 * (self.spare_batches as u32 + 1);
        let renew_at = batch.expires - renewal.min(BATCH_LIFETIME / 2);
        self.stocks.push_back(Stock::new(batch, laid_out, renew_at));
    }

    /// Whether to make a batch now. It is made half a batch early, so that it is published in time.
    pub(crate) fn needs_batch(&self, now: Duration) -> bool {
        let fresh = self.stocks.iter().filter(|stock| now < stock.renew_at);
        let keys = self.reserve.batch_keys;
        fresh.map(Stock::keys_left).sum::<usize>() < keys / 2 + self.spare_batches * keys
    }

    /// Asked when a batch is needed, this says whether the last half batch went quickly.
    pub(crate) fn is_busy(&self, now: Duration) -> bool {
        // Filling the queue alone would empty a smaller batch.
        self.reserve.batch_keys > MIN_DEPTH
            && (self.last_exhausted).is_some_and(|last| now < last + BUSY_HALF_BATCH)
    }

    pub(crate) fn needs_laying_out(&self) -> bool {
        self.ready.len() <= self.depth / 2 && self.next_key_is_bare()
    }

    /// Takes the keys that will fill the queue, which deepens while it drains quickly.
    pub(crate) fn start_laying_out(&mut self, now: Duration) -> Vec<Key> {
        if (self.last_refilled.replace(now)).is_some_and(|last| now < last + QUICK_DRAIN) {
            self.depth = (2 * self.depth).min(MAX_DEPTH);
        }
        let wanted = self.depth.saturating_sub(self.ready.len());
        let bare_key = |_| self.next_key_is_bare().then(|| self.next_key(now))?;
        (0..wanted).map_while(bare_key).collect()
    }

    pub(crate) fn finish_laying_out(&mut self, keys: Vec<Key>) {
        self.ready.extend(keys);
    }

    /// Whether a batch has grown old with keys unspent.
    pub(crate) fn is_ageing(&self, now: Duration) -> bool {
        self.stocks
            .front()
            .is_some_and(|stock| stock.renew_at <= now)
    }

    /// When time alone will next make work.
    pub(crate) fn next_deadline(&self, now: Duration) -> Option<Duration> {
        let renewals = self.stocks.iter().map(|stock| stock.renew_at);
        renewals
            .filter(|at| now < *at)
            .chain(self.next_expiry())
            .min()
    }

    pub(crate) fn ready_keys(&self) -> usize {
        let in_stock = self.stocks.iter().map(Stock::ready_keys);
        self.ready.len() + in_stock.sum::<usize>()
    }

    pub(crate) fn keys_left(&self) -> usize {
        self.ready.len() + self.stocks.iter().map(Stock::keys_left).sum::<usize>()
    }

    fn next_expiry(&self) -> Option<Duration> {
        let stocked = || self.stocks.front().map(|stock| &*stock.batch);
        let oldest = self.ready.front().map(Key::batch).or_else(stocked);
        oldest.map(|batch| batch.expires)
    }

    fn next_key_is_bare(&self) -> bool {
        (self.stocks.front()).is_some_and(|stock| stock.ready_keys() == 0)
    }

    fn next_key(&mut self, now: Duration) -> Option<Key> {
        let stock = self.stocks.front_mut()?;
        let key = stock.next_key();
        if stock.keys_left() == 0 {
            self.stocks.pop_front();
            self.follow_demand(now);
        }
        Some(key)
    }

    /// Sizes the reserve to the number of batches that would be spent while one is made and published.
    fn follow_demand(&mut self, now: Duration) {
        if let Some(last) = self.last_exhausted.replace(now) {
            let lead = PUBLISHING_TIME + 4 * self.making_time;
            let batches = lead.as_micros() / (now - last).as_micros().max(1);
            let Reserve { idle, most, .. } = self.reserve;
            self.spare_batches = batches.clamp(idle as u128, most as u128) as usize;
        }
    }
}

/// The time allowed for a new batch to reach its verifiers.
pub(crate) const PUBLISHING_TIME: Duration = Duration::from_millis(250);
const RENEWAL_LEAD: Duration = Duration::from_secs(30);
const QUICK_DRAIN: Duration = Duration::from_secs(1);
const BUSY_HALF_BATCH: Duration = Duration::from_millis(500);
const MIN_DEPTH: usize = 8;
const MAX_DEPTH: usize = 128;
