//! The background thread: it makes batches and lays out keys.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};

use weftls_os::{Priority, SecretBytes};

use crate::batch::stock::Key;
use crate::batch::{Batch, Draft};
use crate::endorsement::{Endorsement, Header, Validity};
use crate::inventory::{Inventory, Job};
use crate::options::Config;
use crate::params::{BATCH_LIFETIME, MAX_VALIDITY, SKEW_ALLOWANCE};
use crate::pool::Pool;
use crate::state::count;
use crate::{Error, wots};

pub(crate) struct Worker {
    config: Config,
    pool: Arc<Pool>,
    epoch: u64,
}

impl Worker {
    pub(crate) fn new(config: Config, pool: Arc<Pool>) -> Self {
        Self {
            config,
            pool,
            epoch: 0,
        }
    }

    /// Runs until the pool is stopped. Nobody joins the thread, which may be inside a slow owner key.
    pub(crate) fn spawn(mut self, core: Option<usize>) -> Result<(), Error> {
        let (report, pinned) = mpsc::sync_channel(1);
        let run = move || {
            if let Some(core) = core {
                let _ = report.send(weftls_os::pin_thread(core));
            }
            // At the usual priority it still works, only less politely.
            let _ = weftls_os::lower_thread_priority(Priority::Batch);
            while self.step() || self.pool.sleep() {}
        };
        weftls_os::spawn_background(c"looma", run)
            .map_err(Error::system("start the Looma thread"))?;
        match core.and_then(|_| pinned.recv().ok()) {
            Some(outcome) => outcome.map_err(Error::system("pin the Looma thread to that core")),
            None => Ok(()),
        }
    }

    /// Does one job, and says whether there was one.
    pub(crate) fn step(&mut self) -> bool {
        let (_, now, generation) = self.config.instance.check();
        match self.pool.next_job(now.monotonic, generation) {
            Some(Job::MakeBatch {
                group,
                ready_keys,
                blanks,
            }) => self.add_batch(group, self.buffers(ready_keys, blanks)),
            Some(Job::LayOut { keys, blanks }) => self.lay_out(keys, blanks),
            None => return false,
        }
        true
    }

    fn add_batch(&mut self, group: u64, mut ready: Vec<SecretBytes>) {
        // The owner key and the listeners are the application's, and may panic.
        let made = catch_unwind(AssertUnwindSafe(|| {
            let batch = Arc::new(self.make_batch(group, &mut ready).ok()?);
            let published = self.config.instance.state().announce(&batch);
            Some((batch, published))
        }));
        let counters = &self.config.instance.state().counters;
        match made.ok().flatten() {
            Some((batch, published)) => {
                self.epoch += 1;
                count(&counters.batches_made);
                self.deliver(|inventory| inventory.add_batch(batch, ready, published));
            }
            None if self.pool.is_stopped() => {}
            None => {
                count(&counters.batches_failed);
                self.deliver(Inventory::note_failure);
            }
        }
    }

    fn make_batch(&self, group: u64, ready: &mut [SecretBytes]) -> Result<Batch, Error> {
        let Config {
            instance,
            owner,
            key,
            options,
        } = &self.config;
        // The generation is read before the secret is drawn, so that a discard in between counts.
        weftls_os::clones::check();
        let (state, now, generation) = instance.check();
        let nonce = state.nonce();
        let draft = Draft::generate(options.set, options.height, ready)?;
        if self.pool.is_stopped() {
            return Err(Error::OwnerKey("the signer was dropped".into()));
        }
        let not_before = now.wall.saturating_sub(SKEW_ALLOWANCE).as_secs();
        let header = Header {
            set: options.set,
            owner: *owner,
            nonce,
            epoch: self.epoch,
            group,
            validity: Validity {
                not_before,
                not_after: not_before + MAX_VALIDITY.as_secs(),
            },
            height: options.height,
            seed: draft.seed(),
            root: draft.root(),
        };
        let endorsement = Endorsement::sign(&header, &**key)?;
        Ok(Batch::new(
            draft,
            endorsement,
            generation,
            now.monotonic + BATCH_LIFETIME,
        ))
    }

    fn lay_out(&self, mut keys: Vec<Key>, blanks: Vec<SecretBytes>) {
        let buffers = self.buffers(keys.len(), blanks);
        for (key, mut buffer) in keys.iter_mut().zip(buffers) {
            key.batch().lay_out(key.index(), &mut buffer);
            key.laid_out = Some(buffer);
        }
        self.deliver(|inventory| inventory.add_ready(keys));
    }

    /// Brings `blanks` to `count`, if memory allows. Keys that get no buffer sign from the seed.
    fn buffers(&self, count: usize, mut blanks: Vec<SecretBytes>) -> Vec<SecretBytes> {
        let len = wots::laid_out_len(self.config.options.set, self.config.options.height);
        blanks.truncate(count);
        while let missing @ 1.. = count - blanks.len()
            && let Ok(more) = SecretBytes::many(missing.min(BUFFERS_IN_A_MAPPING), len)
        {
            blanks.extend(more);
        }
        blanks
    }

    fn deliver(&self, change: impl FnOnce(&mut Inventory)) {
        let (_, now, generation) = self.config.instance.check();
        self.pool.deliver(now.monotonic, generation, change);
    }
}

/// A mapping stays for as long as any of its buffers does.
const BUFFERS_IN_A_MAPPING: usize = 16;
