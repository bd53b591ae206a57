//! The prepared key pairs of one kind, and how many of them to keep.

use std::collections::VecDeque;
use std::time::Duration;

use crate::algorithm::KeyPair;
use crate::part::Part;

/// Times are readings of the monotonic clock.
pub(super) struct Shelf {
    part: Part,
    /// Oldest first, each with the time it was made.
    keys: VecDeque<(KeyPair, Duration)>,
    /// How many keys to keep. It is zero until there has been enough demand.
    depth: usize,
    /// While the depth is zero: how many keys have been asked for, and since when.
    demand: (usize, Duration),
    ordered: bool,
    last_order: Option<Duration>,
}

impl Shelf {
    pub(super) fn new(part: Part) -> Self {
        Self {
            part,
            keys: VecDeque::new(),
            depth: 0,
            demand: (0, Duration::ZERO),
            ordered: false,
            last_order: None,
        }
    }

    pub(super) fn take(&mut self) -> Option<KeyPair> {
        self.keys.pop_front().map(|(key, _)| key)
    }

    /// Call it after each [`Self::take`]. It says whether the thread has new work.
    ///
    /// Frequent orders deepen the shelf, so that few handshakes pay for waking the thread.
    pub(super) fn order_if_low(&mut self, now: Duration) -> bool {
        if self.depth == 0 && self.count_demand(now) < ENOUGH_DEMAND {
            return false;
        }
        if self.ordered || self.keys.len() > self.depth / 2 {
            return false;
        }
        let last_order = self.last_order.replace(now);
        if last_order.is_some_and(|last| now < last + FREQUENT) {
            self.depth *= 2;
        }
        self.depth = self.depth.clamp(MIN_DEPTH, MAX_DEPTH);
        self.ordered = true;
        true
    }

    fn count_demand(&mut self, now: Duration) -> usize {
        self.demand = match self.demand {
            (count @ 1.., since) if now < since + MAX_AGE => (count + 1, since),
            _ => (1, now),
        };
        self.demand.0
    }

    /// A failure ends the order, so that a broken generator is not retried in a loop.
    pub(super) fn deliver(&mut self, key: Option<KeyPair>, now: Duration) {
        self.ordered = key.is_some() && self.keys.len() + 1 < self.depth;
        self.keys.extend(key.map(|key| (key, now)));
    }

    /// A key that grows old was wasted, so fewer are kept. When the last one does, none are.
    pub(super) fn drop_old(&mut self, now: Duration) {
        while self.oldest().is_some_and(|made| now >= made + MAX_AGE) {
            self.keys.pop_front();
            self.depth = MIN_DEPTH;
            if self.keys.is_empty() {
                *self = Self::new(self.part);
            }
        }
    }

    pub(super) fn part(&self) -> Part {
        self.part
    }

    pub(super) fn stock(&self) -> usize {
        self.keys.len()
    }

    #[cfg(test)]
    pub(super) fn shares(&self) -> Vec<Vec<u8>> {
        let shares = self.keys.iter().map(|(key, _)| key.public.clone());
        shares.collect()
    }

    pub(super) fn is_ordered(&self) -> bool {
        self.ordered
    }

    pub(super) fn oldest(&self) -> Option<Duration> {
        self.keys.front().map(|(_, made)| *made)
    }
}

/// How long a memory disclosure can reach into future connections.
pub(super) const MAX_AGE: Duration = Duration::from_secs(30);
/// This many keys within [`MAX_AGE`]. A process that is forked for one connection needs fewer, and
/// so does a client that calls now and then, whose prepared keys would only grow old.
pub(super) const ENOUGH_DEMAND: usize = 8;
const FREQUENT: Duration = Duration::from_secs(2);
pub(super) const MIN_DEPTH: usize = 4;
pub(super) const MAX_DEPTH: usize = 64;
