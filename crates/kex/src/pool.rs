//! Ephemeral key pairs made ahead of time, by one background thread for the whole process.
//!
//! rustls wants its groups `'static`, so the pool cannot belong to an endpoint. Each pair is used
//! once, lives for at most [`MAX_AGE`], and is dropped whenever Looma's one-time keys would be: in
//! the child of a `fork`, after a restore from a snapshot or a jump of the wall clock, and on request.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use weftls_os::sync::lock;
use weftls_os::{ForkLocal, Priority, clones};

use self::shelf::{MAX_AGE, Shelf};
use crate::algorithm::KeyPair;
use crate::part::Part;
use crate::{Error, backend};

mod shelf;
#[cfg(test)]
mod tests;

/// Wipes every key pair that was made ahead of time.
pub fn discard_prepared() {
    process_pool().lock(Now::read()).discard();
}

/// A prepared key pair, or else one made on the spot.
pub(crate) fn take(part: &Part) -> Result<KeyPair, Error> {
    let prepared = take_prepared(part);
    clones::check();
    current_or_new(prepared, part)
}

/// The same for several parts, with one check for a restore after all have been taken.
pub(crate) fn take_each(parts: &[Part]) -> impl Iterator<Item = Result<KeyPair, Error>> {
    let prepared: Vec<_> = parts.iter().map(take_prepared).collect();
    clones::check();
    std::iter::zip(prepared, parts).map(|(prepared, part)| current_or_new(prepared, part))
}

fn take_prepared(part: &Part) -> Option<Prepared> {
    let take = || process_pool().take(*part, Now::read());
    backend::choose(part).may_be_prepared().then(take)?
}

fn current_or_new(prepared: Option<Prepared>, part: &Part) -> Result<KeyPair, Error> {
    match prepared.filter(|prepared| prepared.copy == clones::generation()) {
        Some(prepared) => Ok(prepared.key),
        None => backend::choose(part).generate(),
    }
}

struct Prepared {
    key: KeyPair,
    /// As [`State::copy`].
    copy: Option<u64>,
}

fn process_pool() -> &'static Arc<Pool> {
    static POOL: ForkLocal<Arc<Pool>> = ForkLocal::empty();
    POOL.get_or_make(|parents| {
        // The parent goes on to use these keys, so a forked child wipes its copies if it can.
        if let Some(Ok(mut state)) = parents.map(|pool| pool.state.try_lock()) {
            state.discard();
        }
        Arc::default()
    })
}

#[derive(Default)]
struct Pool {
    state: Mutex<State>,
    wanted: Condvar,
}

impl Pool {
    fn take(self: &Arc<Self>, part: Part, now: Now) -> Option<Prepared> {
        let mut state = self.lock(now);
        let copy = state.copy;
        let shelf = state.shelf(part);
        let key = shelf.take().map(|key| Prepared { key, copy });
        if shelf.order_if_low(now.monotonic) && state.may_prepare() {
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

    fn spawn_worker(self: &Arc<Self>) -> bool {
        let pool = self.clone();
        weftls_os::spawn_background(c"weftls-shares", move || pool.work()).is_ok()
    }

    /// Fills orders, and ends once the last key has been taken or has grown old.
    fn work(&self) {
        // Only a courtesy to the serving threads, so a refusal does not matter.
        let _ = weftls_os::lower_thread_priority(Priority::Batch);
        let mut state = self.lock(Now::read());
        loop {
            if let Some(part) = state.most_wanted() {
                let generation = state.generation;
                drop(state);
                let key = weftls_os::without_forks(|| backend::choose(&part).generate());
                let now = Now::read();
                state = self.lock(now);
                if state.generation == generation {
                    state.shelf(part).deliver(key.ok(), now.monotonic);
                }
            } else if let Some(oldest) = state.shelves.iter().filter_map(Shelf::oldest).min() {
                let wait = (oldest + MAX_AGE).saturating_sub(Now::read().monotonic);
                drop(self.wanted.wait_timeout(state, wait));
                state = self.lock(Now::read());
            } else {
                state.worker_running = false;
                return;
            }
        }
    }

    /// The state, rid of every key that may no longer be used.
    fn lock(&self, now: Now) -> MutexGuard<'_, State> {
        let mut state = lock(&self.state);
        let is_restored = state.copy.is_some() && state.copy != clones::generation();
        if is_restored || now.offset.abs_diff(state.clock_offset) > CLOCK_JUMP.as_millis() {
            state.clock_offset = now.offset;
            state.discard();
        }
        for shelf in &mut state.shelves {
            shelf.drop_old(now.monotonic);
        }
        state
    }
}

#[derive(Default)]
struct State {
    /// One for each part in use, so at most a dozen.
    shelves: Vec<Shelf>,
    /// Counts discards, so that a key that was being made during one is dropped too.
    generation: u64,
    /// What [`clones::generation`] gave before the first of these keys was ordered.
    copy: Option<u64>,
    clock_offset: i128,
    worker_running: bool,
}

impl State {
    fn shelf(&mut self, part: Part) -> &mut Shelf {
        let found = self.shelves.iter().position(|shelf| shelf.part() == part);
        let index = found.unwrap_or_else(|| {
            self.shelves.push(Shelf::new(part));
            self.shelves.len() - 1
        });
        &mut self.shelves[index]
    }

    fn most_wanted(&self) -> Option<Part> {
        let ordered = self.shelves.iter().filter(|shelf| shelf.is_ordered());
        ordered.min_by_key(|shelf| shelf.stock()).map(Shelf::part)
    }

    /// Called with each order. A process that never orders is spared looking the machine over.
    fn may_prepare(&mut self) -> bool {
        self.copy = self.copy.or_else(clones::generation);
        if self.copy.is_none() {
            self.discard();
        }
        self.copy.is_some()
    }

    fn discard(&mut self) {
        self.copy = None;
        self.generation += 1;
        self.shelves.clear();
    }
}

/// One reading of both clocks.
#[derive(Clone, Copy)]
struct Now {
    monotonic: Duration,
    /// Milliseconds between the clocks. Only a step, a suspension or a restored snapshot moves it.
    offset: i128,
}

impl Now {
    fn read() -> Self {
        let (wall, monotonic) = (
            weftls_os::coarse_wall_time(),
            weftls_os::coarse_monotonic_time(),
        );
        Self {
            monotonic,
            offset: wall.as_millis() as i128 - monotonic.as_millis() as i128,
        }
    }
}

const CLOCK_JUMP: Duration = Duration::from_secs(1);
