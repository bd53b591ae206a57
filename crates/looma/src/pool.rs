//! The lock around a signer's keys, and the waking of its background thread.
//!
//! The tests compile this file a second time, over a scheduler that explores interleavings. That is
//! why the lock types come from `super`.

use std::time::{Duration, Instant};

use weftls_os::sync::unpoisoned;

use super::sync::{Condvar, Mutex, MutexGuard};
use crate::InstanceId;
use crate::batch::stock::Key;
use crate::inventory::{Inventory, Job};
use crate::lane::Reserve;

pub(crate) struct Pool {
    state: Mutex<State>,
    work_waits: Condvar,
    keys_arrived: Condvar,
}

struct State {
    inventory: Inventory,
    worker: Worker,
}

#[derive(Clone, Copy, PartialEq)]
enum Worker {
    Busy,
    Asleep,
    /// By the system's fine clock, since this times the scheduler.
    CalledAt(Instant),
    Stopped,
}

impl Pool {
    pub(crate) fn new(reserve: Reserve) -> Self {
        Self {
            state: Mutex::new(State {
                inventory: Inventory::new(reserve),
                worker: Worker::Busy,
            }),
            work_waits: Condvar::new(),
            keys_arrived: Condvar::new(),
        }
    }

    /// Hands out a key that is young enough at `now` and no older than `generation`.
    pub(crate) fn take(
        &self,
        now: Duration,
        generation: u64,
        peer: Option<&InstanceId>,
    ) -> Option<Key> {
        self.update(now, generation, |inventory| inventory.take(peer))
    }

    /// Applies `change` to an inventory that is up to date, and calls the worker if that makes work.
    pub(crate) fn update<T>(
        &self,
        now: Duration,
        generation: u64,
        change: impl FnOnce(&mut Inventory) -> T,
    ) -> T {
        let mut state = self.lock();
        state.inventory.advance(now, generation);
        let outcome = change(&mut state.inventory);
        if state.worker == Worker::Asleep && state.inventory.has_work() {
            state.worker = Worker::CalledAt(Instant::now());
            drop(state);
            self.work_waits.notify_one();
        }
        outcome
    }

    pub(crate) fn recycle(&self, blank: weftls_os::SecretBytes) {
        self.lock().inventory.recycle(blank);
    }

    pub(crate) fn next_job(&self, now: Duration, generation: u64) -> Option<Job> {
        let mut state = self.lock();
        state.inventory.advance(now, generation);
        match state.worker {
            Worker::Stopped => return None,
            Worker::CalledAt(called_at) => state.inventory.note_waking(called_at.elapsed()),
            Worker::Busy | Worker::Asleep => {}
        }
        state.worker = Worker::Busy;
        state.inventory.next_job()
    }

    /// Records the result of a job.
    pub(crate) fn deliver(
        &self,
        now: Duration,
        generation: u64,
        change: impl FnOnce(&mut Inventory),
    ) {
        self.update(now, generation, change);
        self.keys_arrived.notify_all();
    }

    /// Blocks the worker until there may be work. False once it should end.
    pub(crate) fn sleep(&self) -> bool {
        let mut state = self.lock();
        if state.worker != Worker::Stopped && !state.inventory.has_work() {
            state.worker = Worker::Asleep;
            let timeout = state.inventory.time_to_deadline();
            let woken = self.work_waits.wait_timeout(state, timeout);
            state = unpoisoned(woken).0;
        }
        state.worker != Worker::Stopped
    }

    pub(crate) fn wait_stocked(&self, timeout: Duration) -> bool {
        let unstocked = |state: &mut State| !state.inventory.is_stocked();
        let woken = self
            .keys_arrived
            .wait_timeout_while(self.lock(), timeout, unstocked);
        !unpoisoned(woken).1.timed_out()
    }

    /// Drops every key, and any that the worker has yet to deliver.
    pub(crate) fn stop(&self) {
        let mut state = self.lock();
        state.inventory.advance(Duration::ZERO, u64::MAX);
        state.worker = Worker::Stopped;
        drop(state);
        self.work_waits.notify_one();
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.lock().worker == Worker::Stopped
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        // A key leaves before it signs, so a panic can lose keys but not repeat one.
        unpoisoned(self.state.lock())
    }
}
