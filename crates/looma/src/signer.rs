//! Signing, in three tiers.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use weftls_os::{ForkLocal, clones};
use zeroize::Zeroize;

use crate::clock::{LAST_SECOND, system_time};
use crate::inventory::Inventory;
use crate::options::{Config, SignerOptions};
use crate::owner::append_signature;
use crate::pool::Pool;
use crate::signature::{self, Notes, Preamble};
use crate::state::count;
use crate::worker::Worker;
use crate::{
    Error, Instance, InstanceId, Introduction, Mode, OwnerId, OwnerKey, ParameterSet, Tier,
    clocks_agree, hello_agrees,
};

/// One owner's pool of one-time keys, and the thread that refills it.
///
/// It starts with one batch, and makes more only while it is asked to sign often enough.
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

    /// Waits until there is a one-time key to sign with. False if the time ran out first, and
    /// at once if the instance is not [unique](Instance::is_unique).
    pub fn wait_ready(&self, timeout: Duration) -> bool {
        let (state, now, generation) = self.config.instance.check();
        self.pool()
            .update(now.monotonic, generation, Inventory::order_stock);
        state.is_unique() && self.pool().wait_stocked(timeout)
    }

    /// The parameter set of its signatures.
    pub fn set(&self) -> ParameterSet {
        self.config.options.set
    }

    /// Signs `message`. It fails only if the owner key has to sign, and fails.
    ///
    /// The signature names its parameter set and our clock. In TLS it goes under
    /// [`ParameterSet::tls_scheme`], or [in band](crate::IN_BAND_SIGNAL).
    pub fn sign_for(
        &self,
        message: &[u8],
        recipient: &Recipient,
    ) -> Result<(Vec<u8>, Tier), Error> {
        match self.sign_with_one_time_key(message, recipient) {
            (_, Some(signed)) => Ok(signed),
            (notes, None) => Ok((self.sign_as_owner(&notes, message)?, Tier::Owner)),
        }
    }

    /// Like [`Self::sign_for`], but gives `None` where the owner key would have to sign.
    pub fn try_sign_for(&self, message: &[u8], recipient: &Recipient) -> Option<Vec<u8>> {
        let (_, signed) = self.sign_with_one_time_key(message, recipient);
        signed.map(|(signature, _)| signature)
    }

    /// Also returns the notes, which the owner key signs if no one-time key did.
    fn sign_with_one_time_key(
        &self,
        message: &[u8],
        recipient: &Recipient,
    ) -> (Notes, Option<(Vec<u8>, Tier)>) {
        let (state, now, generation) = self.config.instance.check();
        let is_hybrid = self.config.instance.mode() == Mode::Hybrid;
        let peer = recipient.instance.as_ref().filter(|_| is_hybrid);
        // An unnoticed copy would be held to our promises.
        let promisee = peer.filter(|_| state.is_unique());
        let receipts = promisee.and_then(|peer| state.table.receipts_for(peer));
        let known_peer = peer.filter(|_| receipts.is_some());
        let clock = now.wall.as_secs().min(LAST_SECOND);
        let notes = Notes {
            preamble: Preamble {
                introduction: recipient.introduction,
                set: self.set(),
                clock,
                wants_receipts: is_hybrid && recipient.signs_too,
                chain_receipt: promisee.and_then(|peer| state.chains.receipt_for(peer, now)),
            },
            receipts: receipts.unwrap_or_default(),
        };

        let agrees = match recipient.is_client {
            true => hello_agrees,
            false => clocks_agree,
        };
        let key = match recipient.clock {
            Some(theirs) if !agrees(system_time(clock), theirs) => None,
            _ => self.pool().take(now.monotonic, generation, known_peer),
        };
        let Some(key) = key else {
            // The owner key is about to sign our nonce and our promises.
            self.generation_after_restores();
            return (notes, None);
        };
        let omit = peer.is_some_and(|peer| key.batch().is_held_by(peer));
        let drawn_in = key.batch().generation;
        let (mut signature, blank) = key.sign(&notes, omit, message);
        let (tier, counter) = match blank {
            Some(blank) => {
                self.pool().recycle(blank);
                (Tier::Ready, &state.counters.signed_ready)
            }
            None => (Tier::Seed, &state.counters.signed_seed),
        };
        // This comes last. Copies that are made any later release the very same signature.
        if self.generation_after_restores() != drawn_in || !state.is_unique() {
            signature.zeroize();
            return (notes, None);
        }
        count(counter);
        if omit {
            count(&state.counters.endorsements_omitted);
        }
        (notes, Some((signature, tier)))
    }

    fn generation_after_restores(&self) -> u64 {
        clones::check();
        self.config.instance.generation()
    }

    fn sign_as_owner(&self, notes: &Notes, message: &[u8]) -> Result<Vec<u8>, Error> {
        let Config {
            owner,
            key,
            options,
            ..
        } = &self.config;
        let state = self.config.instance.state();
        let mut signature = signature::owner_fields(notes, &state.nonce(), key.scheme());
        let signed = signature::owner_message(options.set, owner, &signature, message);
        append_signature(&**key, &signed, &mut signature)?;
        count(&state.counters.signed_owner);
        Ok(signature)
    }

    pub(crate) fn pool(&self) -> &Pool {
        let renew = |_: &RunningPool| {
            let (pool, worker) = self.config.new_pool();
            // If no thread can start, the pool stays empty and the owner key signs. The thread is
            // not pinned, because the parent's is still on that core.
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

/// What a verifier has said of itself. Nothing needs to vouch for it: a false claim only gets its
/// maker a slower signature, or one that it cannot check.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Recipient {
    instance: Option<InstanceId>,
    clock: Option<SystemTime>,
    is_client: bool,
    signs_too: bool,
    introduction: Option<Introduction>,
}

impl Recipient {
    /// The instance that it claims to be. This counts only in [`Mode::Hybrid`].
    pub fn instance(self, instance: Option<InstanceId>) -> Self {
        Self { instance, ..self }
    }

    /// Its clock. If that [disagrees](crate::clocks_agree) with ours, the owner key signs.
    pub fn clock(self, clock: Option<SystemTime>) -> Self {
        Self { clock, ..self }
    }

    /// Whether it is a TLS client, whose stated clock has to [agree more closely](hello_agrees).
    pub fn client(self, is_client: bool) -> Self {
        Self { is_client, ..self }
    }

    /// Whether it signs to us as well, and so can give receipts. In [`Mode::Hybrid`] it is then
    /// asked to hold our chain.
    pub fn signs_too(self, signs_too: bool) -> Self {
        Self { signs_too, ..self }
    }

    /// What to tell it. Only a verifier that [wants receipts](crate::Verified::wants_receipts) is
    /// sure to be able to read a signature that has this.
    pub fn introduction(self, introduction: Option<Introduction>) -> Self {
        Self {
            introduction,
            ..self
        }
    }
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
