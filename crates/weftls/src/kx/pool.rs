//! Ephemeral key pairs made ahead of time, by one background thread for the whole process.
//!
//! rustls wants its groups `'static`, so the pool cannot belong to an endpoint. Each pair is used
//! once, lives for at most [`MAX_AGE`], and is dropped whenever one-time keys would be.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use weftls_looma::{Instance, Mode};
use weftls_os::{ForkLocal, Priority};

use super::part::{KeyPair, Part};

/// A prepared key pair, or else one made on the spot.
pub(super) fn take(part: Part) -> Result<KeyPair, rustls::Error> {
    let prepared = || process_pool().take(part, Instant::now());
    let key = part.may_be_prepared().then(prepared).flatten();
    key.map_or_else(|| part.generate(), Ok)
}

pub(crate) fn discard_prepared() {
    process_pool().discard();
}

fn process_pool() -> &'static Arc<Pool> {
    static POOL: OnceLock<ForkLocal<Arc<Pool>>> = OnceLock::new();
    POOL.get_or_init(|| ForkLocal::new(Pool::new()))
        .get(|parents| {
            // The parent goes on to use these keys, so a forked child wipes its copies if it can.
            if let Ok(mut state) = parents.state.try_lock() {
                state.shelves.clear();
            }
            Pool::new()
        })
}

struct Pool {
    state: Mutex<State>,
    wanted: Condvar,
    /// Signs nothing. It is here for Looma's watch on the clock, which hints at a restored snapshot.
    sentinel: Arc<Instance>,
}

impl Pool {
    fn new() -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::default(),
            wanted: Condvar::new(),
            sentinel: Instance::new(Mode::Dual),
        })
    }

    fn take(self: &Arc<Self>, part: Part, now: Instant) -> Option<KeyPair> {
        let mut state = self.lock(now);
        let shelf = state.shelf(part);
        let key = shelf.keys.pop_front().map(|(key, _)| key);
        if shelf.order_if_low(now) {
            match state.worker_running {
                true => {
                    drop(state);
                    self.wanted.notify_one();
                }
                // Without a thread, handshakes make their own keys.
                false => state.worker_running = self.spawn_worker(),
            }
        }
        key
    }

    fn discard(&self) {
        self.sentinel.discard_keys();
        drop(self.lock(Instant::now()));
    }

    fn spawn_worker(self: &Arc<Self>) -> bool {
        let pool = self.clone();
        let thread = std::thread::Builder::new().name("weftls-shares".into());
        thread.spawn(move || pool.work()).is_ok()
    }

    /// Fills orders, and ends once the last key has been taken or has grown old.
    fn work(&self) {
        // Only a courtesy to the serving threads, so a refusal does not matter.
        let _ = weftls_os::lower_thread_priority(Priority::Batch);
        let mut state = self.lock(Instant::now());
        loop {
            if let Some(part) = state
                .shelves
                .iter()
                .filter(|it| it.ordered)
                .min_by_key(|it| it.keys.len())
                .map(|it| it.part)
            {
                let generation = state.generation;
                drop(state);
                let key = part.generate();
                state = self.lock(Instant::now());
                let current = state.generation == generation;
                state.shelf(part).deliver(key.ok().filter(|_| current));
            } else if let Some(oldest) = state.oldest() {
                let wait = (oldest + MAX_AGE).saturating_duration_since(Instant::now());
                drop(self.wanted.wait_timeout(state, wait));
                state = self.lock(Instant::now());
            } else {
                state.worker_running = false;
                return;
            }
        }
    }

    /// The state, rid of every key that may no longer be used.
    fn lock(&self, now: Instant) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let generation = self.sentinel.generation();
        if state.generation != generation {
            state.generation = generation;
            state.shelves.clear();
        }
        state
            .shelves
            .iter_mut()
            .for_each(|shelf| shelf.drop_old(now));
        state
    }
}

#[derive(Default)]
struct State {
    /// One for each part in use, so at most a dozen.
    shelves: Vec<Shelf>,
    generation: u64,
    worker_running: bool,
}

impl State {
    fn shelf(&mut self, part: Part) -> &mut Shelf {
        let found = self.shelves.iter().position(|shelf| shelf.part == part);
        let index = found.unwrap_or_else(|| {
            self.shelves.push(Shelf {
                part,
                keys: VecDeque::new(),
                depth: MIN_DEPTH,
                ordered: false,
                last_order: None,
            });
            self.shelves.len() - 1
        });
        &mut self.shelves[index]
    }

    fn oldest(&self) -> Option<Instant> {
        self.shelves
            .iter()
            .filter_map(|shelf| Some(shelf.keys.front()?.1))
            .min()
    }
}

struct Shelf {
    part: Part,
    /// Oldest first, each with the time it was made.
    keys: VecDeque<(KeyPair, Instant)>,
    depth: usize,
    ordered: bool,
    last_order: Option<Instant>,
}

impl Shelf {
    /// Frequent orders deepen the shelf, so that few handshakes pay for waking the thread.
    fn order_if_low(&mut self, now: Instant) -> bool {
        if self.ordered || self.keys.len() > self.depth / 2 {
            return false;
        }
        if self
            .last_order
            .replace(now)
            .is_some_and(|last| now - last < FREQUENT)
        {
            self.depth = (self.depth * 2).min(MAX_DEPTH);
        }
        self.ordered = true;
        true
    }

    /// A failure ends the order, so that a broken generator is not retried in a loop.
    fn deliver(&mut self, key: Option<KeyPair>) {
        self.ordered = key.is_some() && self.keys.len() + 1 < self.depth;
        self.keys.extend(key.map(|key| (key, Instant::now())));
    }

    fn drop_old(&mut self, now: Instant) {
        while self
            .keys
            .front()
            .is_some_and(|(_, made)| now - *made >= MAX_AGE)
        {
            self.keys.pop_front();
            self.depth = MIN_DEPTH;
        }
    }
}

/// How long a memory disclosure can reach into future connections.
const MAX_AGE: Duration = Duration::from_secs(30);
const FREQUENT: Duration = Duration::from_secs(2);
const MIN_DEPTH: usize = 4;
const MAX_DEPTH: usize = 64;

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::super::X25519;
    use super::*;

    fn stocked() -> Arc<Pool> {
        let pool = Pool::new();
        assert!(pool.take(X25519, Instant::now()).is_none());
        while pool.lock(Instant::now()).shelf(X25519).ordered {
            std::thread::sleep(Duration::from_millis(1));
        }
        assert_eq!(
            pool.lock(Instant::now()).shelf(X25519).keys.len(),
            MIN_DEPTH
        );
        pool
    }

    #[test]
    fn old_keys_are_not_handed_out() {
        let pool = stocked();
        assert!(pool.take(X25519, Instant::now()).is_some());
        assert!(pool.take(X25519, Instant::now() + MAX_AGE).is_none());
    }

    #[test]
    fn discarding_empties_the_pool() {
        let pool = stocked();
        pool.discard();
        assert!(pool.take(X25519, Instant::now()).is_none());
    }

    #[test]
    fn no_key_is_handed_out_twice_and_the_pool_stays_bounded() {
        let pool = stocked();
        let take_some = || {
            let keys = std::iter::repeat_with(|| {
                std::thread::yield_now();
                pool.take(X25519, Instant::now())
            });
            Vec::from_iter(keys.flatten().take(100).map(|key| key.public))
        };
        let keys = std::thread::scope(|scope| {
            [(); 4]
                .map(|()| scope.spawn(take_some))
                .map(|thread| thread.join().unwrap())
        });
        assert_eq!(HashSet::<Vec<u8>>::from_iter(keys.concat()).len(), 400);
        assert!(pool.lock(Instant::now()).shelf(X25519).keys.len() <= MAX_DEPTH);
    }
}
