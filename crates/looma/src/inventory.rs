//! All of one signer's keys, and the choice of what the background thread does next.
//!
//! This is plain data that is told the time. [`Pool`](crate::pool::Pool) puts the lock around it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use weftls_os::SecretBytes;

use crate::batch::Batch;
use crate::batch::stock::Key;
use crate::demand::{Demand, Supply};
use crate::lane::{Lane, PUBLISHING_TIME, Reserve};
use crate::params::BATCH_LIFETIME;
use crate::{InstanceId, Stats};

pub(crate) struct Inventory {
    reserve: Reserve,
    /// The instance's generation, which every key here belongs to.
    generation: u64,
    supply: Supply,
    demand: Demand,
    /// Whether to fill the shared lane once, whatever the demand.
    is_stock_ordered: bool,
    /// The latest time that any thread has reported.
    now: Duration,
    shared: Lane,
    groups: Vec<Group>,
    census: Census,
    /// Wiped buffers of spent keys, for the next ones.
    blanks: Vec<SecretBytes>,
    made_batch_last: bool,
    failures: u32,
    retry_at: Duration,
    late_wakings: u32,
    lay_out_at: Duration,
}

/// Work to do outside the lock. Group zero is the shared lane.
pub(crate) enum Job {
    MakeBatch {
        group: u64,
        /// How many of its keys to lay out. Blanks beyond that are to be freed.
        ready_keys: usize,
        blanks: Vec<SecretBytes>,
    },
    LayOut {
        keys: Vec<Key>,
        blanks: Vec<SecretBytes>,
    },
}

impl Inventory {
    pub(crate) fn new(reserve: Reserve) -> Self {
        Self {
            reserve,
            generation: 0,
            supply: Supply::OnDemand,
            demand: Demand::default(),
            is_stock_ordered: true,
            now: Duration::ZERO,
            shared: Lane::new(reserve),
            groups: Vec::new(),
            census: Census::default(),
            blanks: Vec::new(),
            made_batch_last: false,
            failures: 0,
            retry_at: Duration::ZERO,
            late_wakings: 0,
            lay_out_at: Duration::ZERO,
        }
    }

    /// Drops every key that is too old at `now`, or from before `generation`.
    pub(crate) fn advance(&mut self, now: Duration, generation: u64) {
        // First, or an order that has been filled would be filled again when its keys expire.
        self.is_stock_ordered = self.is_stock_ordered
            && (self.shared.needs_batch(self.now) || self.shared.needs_laying_out());
        if self.generation < generation {
            *self = Self {
                generation,
                supply: self.supply,
                demand: self.demand,
                is_stock_ordered: self.is_stock_ordered || self.shared.keys_left() > 0,
                now: self.now,
                ..Self::new(self.reserve)
            };
        }
        self.now = self.now.max(now);
        let now = self.now;
        if self.shared.expire(now) {
            self.blanks.clear();
        }
        // A peer that cannot finish a batch in its lifetime no longer needs its own.
        self.groups
            .retain_mut(|group| !group.lane.is_ageing(now) && !group.lane.expire(now));
    }

    pub(crate) fn set_supply(&mut self, supply: Supply) {
        self.supply = supply;
    }

    /// Makes sure that [`Self::is_stocked`] will come true, if batches are allowed.
    pub(crate) fn order_stock(&mut self) {
        self.is_stock_ordered |= !self.is_stocked();
    }

    /// `peer` must be an instance that has signed to us, so that made-up ids count for nothing.
    pub(crate) fn take(&mut self, peer: Option<&InstanceId>) -> Option<Key> {
        let now = self.now;
        self.demand.note_request(now);
        let own = (self.groups.iter_mut())
            .find(|group| Some(&group.peer) == peer && group.opens_at <= now);
        if let Some(key) = own.and_then(|group| group.lane.take(now)) {
            return Some(key);
        }
        for peer in self.census.count(peer, now, self.reserve.batch_keys) {
            self.form_group(peer);
        }
        self.shared.take(now)
    }

    pub(crate) fn recycle(&mut self, blank: SecretBytes) {
        self.blanks.push(blank);
    }

    pub(crate) fn has_work(&self) -> bool {
        self.group_needing_batch().is_some() || self.group_needing_lay_out().is_some()
    }

    /// When both kinds of work wait they take turns, so that neither starves the other.
    pub(crate) fn next_job(&mut self) -> Option<Job> {
        let lay_out = self.group_needing_lay_out();
        let batch =
            (self.group_needing_batch()).filter(|_| lay_out.is_none() || !self.made_batch_last);
        self.made_batch_last = batch.is_some();
        if let Some(group) = batch {
            return self.order_batch(group);
        }
        let now = self.now;
        let keys = self.lane(lay_out?)?.start_laying_out(now);
        let blanks = self.take_blanks(keys.len());
        Some(Job::LayOut { keys, blanks })
    }

    pub(crate) fn add_batch(
        &mut self,
        batch: Arc<Batch>,
        laid_out: Vec<SecretBytes>,
        published: bool,
    ) {
        let now = self.now;
        self.failures = 0;
        if batch.generation != self.generation {
            return;
        }
        let number = batch.group();
        if let Some(group) = self
            .groups
            .iter_mut()
            .find(|group| group.peer.group() == number)
        {
            let wait = if published {
                PUBLISHING_TIME
            } else {
                Duration::ZERO
            };
            group.opens_at = group.opens_at.min(now + wait);
        }
        if let Some(lane) = self.lane(number) {
            lane.add(batch, laid_out, now);
        }
    }

    pub(crate) fn add_ready(&mut self, keys: Vec<Key>) {
        let batch = keys.first().map(Key::batch);
        let current = batch.filter(|batch| batch.generation == self.generation);
        if let Some(lane) = current.map(Batch::group).and_then(|group| self.lane(group)) {
            lane.finish_laying_out(keys);
        }
    }

    pub(crate) fn note_failure(&mut self) {
        self.retry_at = self.now + (FIRST_RETRY * (1 << self.failures)).min(LAST_RETRY);
        self.failures = (self.failures + 1).min(16);
    }

    /// Laying out a key costs more CPU than signing from the seed. It pays only on a spare core, so
    /// it pauses while the background thread keeps having to wait for one.
    pub(crate) fn note_waking(&mut self, delay: Duration) {
        self.late_wakings = match delay > LATE_WAKING {
            true => self.late_wakings.saturating_add(1),
            false => 0,
        };
        if self.late_wakings >= 4 {
            self.lay_out_at = self.now + LAY_OUT_PAUSE;
        }
    }

    /// How long the background thread may sleep if nobody calls it.
    pub(crate) fn time_to_deadline(&self) -> Duration {
        let lanes = self
            .lanes()
            .filter_map(|(_, lane)| lane.next_deadline(self.now));
        let pauses = [self.retry_at, self.lay_out_at]
            .into_iter()
            .filter(|at| self.now < *at);
        lanes
            .chain(pauses)
            .min()
            .map_or(Duration::MAX, |at| at.saturating_sub(self.now))
    }

    pub(crate) fn is_stocked(&self) -> bool {
        self.shared.ready_keys() > 0 || (self.now < self.lay_out_at && self.shared.keys_left() > 0)
    }

    pub(crate) fn add_to(&self, stats: &mut Stats) {
        stats.groups += self.groups.len();
        for (_, lane) in self.lanes() {
            stats.ready_keys += lane.ready_keys();
            stats.keys_left += lane.keys_left();
        }
    }

    /// Laying out keys with their batch halves their cost, but takes megabytes. So only a busy lane
    /// does it, and the memory goes back once the rush is over.
    fn order_batch(&mut self, group: u64) -> Option<Job> {
        let (now, reserve) = (self.now, self.reserve);
        let ready = self.lanes().map(|(_, lane)| lane.ready_keys()).sum();
        let room = reserve.most_ready_keys.saturating_sub(ready);
        let (ready_keys, blanks) = match self.lane(group)?.is_busy(now) {
            true => {
                let keys = room.min(reserve.batch_keys);
                (keys, self.take_blanks(keys))
            }
            false => (0, std::mem::take(&mut self.blanks)),
        };
        Some(Job::MakeBatch {
            group,
            ready_keys,
            blanks,
        })
    }

    fn take_blanks(&mut self, most: usize) -> Vec<SecretBytes> {
        (self.blanks).split_off(self.blanks.len().saturating_sub(most))
    }

    fn form_group(&mut self, peer: InstanceId) {
        let taken = self.lanes().any(|(group, _)| group == peer.group());
        if !taken && self.groups.len() < MAX_GROUPS {
            self.groups.push(Group {
                peer,
                // When it runs out, the shared lane takes over, so it needs no reserve while idle.
                lane: Lane::new(Reserve {
                    idle: 0,
                    ..self.reserve
                }),
                opens_at: Duration::MAX,
            });
        }
    }

    fn wants_batches(&self) -> bool {
        // A slow owner key must not be left to sign handshakes.
        let keeps_reserve = self.reserve.idle > 0;
        match self.supply {
            Supply::Never => false,
            Supply::OnDemand => {
                keeps_reserve || self.is_stock_ordered || self.demand.is_enough(self.now)
            }
            Supply::Always => true,
        }
    }

    fn group_needing_batch(&self) -> Option<u64> {
        let needy = self.lanes().find(|(_, lane)| lane.needs_batch(self.now));
        needy
            .filter(|_| self.wants_batches() && self.retry_at <= self.now)
            .map(|(group, _)| group)
    }

    fn group_needing_lay_out(&self) -> Option<u64> {
        let needy = self.lanes().find(|(_, lane)| lane.needs_laying_out());
        needy
            .filter(|_| self.lay_out_at <= self.now)
            .map(|(group, _)| group)
    }

    fn lanes(&self) -> impl Iterator<Item = (u64, &Lane)> {
        let groups = self
            .groups
            .iter()
            .map(|group| (group.peer.group(), &group.lane));
        [(0, &self.shared)].into_iter().chain(groups)
    }

    fn lane(&mut self, number: u64) -> Option<&mut Lane> {
        match number {
            0 => Some(&mut self.shared),
            _ => (self.groups.iter_mut())
                .find(|group| group.peer.group() == number)
                .map(|group| &mut group.lane),
        }
    }
}

/// A peer with batches of its own.
struct Group {
    peer: InstanceId,
    lane: Lane,
    /// When its first batch has had time to reach it.
    opens_at: Duration,
}

/// Who took the keys of the shared lane, over one batch's worth of them.
#[derive(Default)]
struct Census {
    started: Duration,
    total: usize,
    by_peer: HashMap<InstanceId, usize>,
}

impl Census {
    /// At the end of a round, names the peers that should leave the shared lane.
    fn count(&mut self, peer: Option<&InstanceId>, now: Duration, round: usize) -> Vec<InstanceId> {
        if self.total == 0 {
            self.started = now;
        }
        self.total += 1;
        if let Some(peer) = peer {
            *self.by_peer.entry(*peer).or_default() += 1;
        }
        if self.total < round {
            return Vec::new();
        }
        let Self {
            started, by_peer, ..
        } = std::mem::take(self);
        let is_heavy = |keys: usize| {
            let large_share = keys * MAX_GROUPS >= round;
            let disturbs_others = keys < round;
            let would_finish_a_batch =
                (now - started) * round as u32 <= BATCH_LIFETIME / 2 * keys as u32;
            large_share && disturbs_others && would_finish_a_batch
        };
        by_peer
            .into_iter()
            .filter(|(_, keys)| is_heavy(*keys))
            .map(|(peer, _)| peer)
            .collect()
    }
}

const MAX_GROUPS: usize = 8;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(30);
const LATE_WAKING: Duration = Duration::from_micros(500);
const LAY_OUT_PAUSE: Duration = Duration::from_millis(500);
