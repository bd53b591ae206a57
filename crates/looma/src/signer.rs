//! Signing, in three tiers.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use weftls_os::ForkLocal;

use crate::lane::Reserve;
use crate::owner::append_signature;
use crate::params::MAX_HEIGHT;
use crate::pool::Pool;
use crate::signature::{self, Receipts};
use crate::state::{State, count};
use crate::worker::Worker;
use crate::{Error, Instance, InstanceId, Mode, OwnerId, OwnerKey, ParameterSet, Tier};

/// One owner's pool of one-time keys, and the thread that refills it.
///
/// Dropping it wipes the keys and stops the thread, without waiting for it. In the child of a
/// `fork` it starts afresh, with a thread of the child's own.
pub struct Signer {
    config: Config,
    pool: ForkLocal<RunningPool>,
}

impl Signer {
    /// Starts the background thread, and does not wait for its first batch. `owner` is the id of `key`.
    pub fn start(
        instance: Arc<Instance>,
        owner: OwnerId,
        key: Arc<dyn OwnerKey>,
        options: SignerOptions,
    ) -> Result<Self, Error> {
        let (signer, worker) = Self::without_thread(Config {
            instance,
            owner,
            key,
            options,
        });
        worker.spawn(options.core)?;
        Ok(signer)
    }

    pub(crate) fn without_thread(config: Config) -> (Self, Worker) {
        let (pool, worker) = config.new_pool();
        let pool = ForkLocal::new(pool);
        (Self { config, pool }, worker)
    }

    /// Waits until there is a one-time key to sign with. False if the time ran out first.
    pub fn wait_ready(&self, timeout: Duration) -> bool {
        let (_, now, generation) = self.config.instance.check();
        self.pool().update(now.monotonic, generation, |_| ());
        self.pool().wait_stocked(timeout)
    }

    /// The parameter set of its signatures.
    pub fn set(&self) -> ParameterSet {
        self.config.options.set
    }

    /// Signs `message`. It fails only if no one-time key is left and the owner key fails too.
    ///
    /// `peer` is the id that the verifier claims, if it named one. Nothing needs to vouch for it: a
    /// false claim only gets its maker a signature that it may be unable to check.
    pub fn sign(
        &self,
        message: &[u8],
        peer: Option<&InstanceId>,
    ) -> Result<(Vec<u8>, Tier), Error> {
        let (state, now, generation) = self.config.instance.check();
        let peer = peer.filter(|_| self.config.instance.mode() == Mode::Hybrid);
        let receipts = peer.and_then(|peer| state.table.receipts_for(peer));
        let known_peer = peer.filter(|_| receipts.is_some());
        let receipts = receipts.unwrap_or_default();

        let pool = self.pool();
        let Some(key) = pool.take(now.monotonic, generation, known_peer) else {
            let signature = self.sign_as_owner(state, &receipts, message)?;
            count(&state.counters.signed_owner);
            return Ok((signature, Tier::Owner));
        };
        let omit = peer.is_some_and(|peer| key.batch().is_held_by(peer));
        if omit {
            count(&state.counters.endorsements_omitted);
        }
        let (signature, blank) = key.sign(&receipts, omit, message);
        let (tier, counter) = match blank {
            Some(blank) => {
                pool.recycle(blank);
                (Tier::Ready, &state.counters.signed_ready)
            }
            None => (Tier::Seed, &state.counters.signed_seed),
        };
        count(counter);
        Ok((signature, tier))
    }

    fn sign_as_owner(
        &self,
        state: &State,
        receipts: &Receipts,
        message: &[u8],
    ) -> Result<Vec<u8>, Error> {
        let Config {
            owner,
            key,
            options,
            ..
        } = &self.config;
        let mut signature = signature::owner_fields(receipts, &state.nonce(), key.scheme());
        let signed = signature::owner_message(options.set, owner, &signature, message);
        append_signature(&**key, &signed, &mut signature)?;
        Ok(signature)
    }

    pub(crate) fn pool(&self) -> &Pool {
        let renew = |_: &RunningPool| {
            let (pool, worker) = self.config.new_pool();
            // With no thread the pool stays empty, and the owner key signs. A pinned core is the parent's.
            let _ = worker.spawn(None);
            pool
        };
        &self.pool.get(renew).0
    }
}

impl fmt::Debug for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signer")
            .field("owner", &self.config.owner)
            .field("options", &self.config.options)
            .finish_non_exhaustive()
    }
}

/// How a [`Signer`] keeps its pool.
#[derive(Clone, Copy, Debug)]
pub struct SignerOptions {
    pub(crate) set: ParameterSet,
    pub(crate) height: u8,
    slow_owner: bool,
    core: Option<usize>,
}

impl SignerOptions {
    /// The defaults for this set.
    pub fn new(set: ParameterSet) -> Self {
        Self {
            set,
            height: MAX_HEIGHT,
            slow_owner: false,
            core: None,
        }
    }

    /// Keeps 4 to 16 batches in reserve, not 0 to 4, for an owner key that is slow or remote.
    ///
    /// The reserve is renewed every ten minutes, used or not.
    pub fn slow_owner(self, slow_owner: bool) -> Self {
        Self { slow_owner, ..self }
    }

    /// Pins the background thread to a core. [`Signer::start`] fails if the system refuses.
    pub fn pin_core(self, core: Option<usize>) -> Self {
        Self { core, ..self }
    }

    /// Makes batches of 2<sup>`height`</sup> keys. The height is clamped to 1 to 10, and 10 is the default.
    ///
    /// Small batches suit a device that signs a few times in ten minutes, and so would waste most of
    /// a large one. Each batch costs a long-term signature, and each verifier a check of it.
    pub fn batch_height(self, height: u8) -> Self {
        Self {
            height: height.clamp(1, MAX_HEIGHT),
            ..self
        }
    }

    pub(crate) fn reserve(&self) -> Reserve {
        let (idle, most) = if self.slow_owner { (4, 16) } else { (0, 4) };
        Reserve {
            batch_keys: 1 << self.height,
            idle,
            most,
        }
    }
}

/// What a signer shares with its background thread.
#[derive(Clone)]
pub(crate) struct Config {
    pub(crate) instance: Arc<Instance>,
    pub(crate) owner: OwnerId,
    pub(crate) key: Arc<dyn OwnerKey>,
    pub(crate) options: SignerOptions,
}

impl Config {
    fn new_pool(&self) -> (RunningPool, Worker) {
        let pool = Arc::new(Pool::new(self.options.reserve()));
        self.instance.state().register(self.owner, &pool);
        (RunningPool(pool.clone()), Worker::new(self.clone(), pool))
    }
}

struct RunningPool(Arc<Pool>);

impl Drop for RunningPool {
    fn drop(&mut self) {
        self.0.stop();
    }
}
