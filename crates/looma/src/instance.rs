//! One running endpoint.

use std::fmt;
use std::sync::Arc;

use weftls_os::ForkLocal;

use crate::chains::Chains;
use crate::clock::{Now, SystemClock};
use crate::held::Held;
use crate::state::{State, count};
use crate::table::{Limits, Table};
use crate::{
    ChainId, Clock, Endorsement, Error, InstanceId, Mode, OwnerId, Peer, Stats, Verified, verify,
};

/// One running endpoint: its nonce, the peers' batches and chains that it holds, and the receipts
/// for its own.
///
/// Its ids promise peers that those are held. So whatever presents one of its ids must
/// verify with this same instance, in both roles and across reloads. It may serve several owners.
pub struct Instance {
    mode: Mode,
    clock: Arc<dyn Clock>,
    state: ForkLocal<State>,
}

impl Instance {
    /// An instance on the system's clocks.
    ///
    /// # Panics
    /// If the system gives no random bytes, here or whenever a new nonce is due.
    pub fn new(mode: Mode) -> Arc<Self> {
        Self::with_clock(mode, Arc::new(SystemClock))
    }

    /// An instance that is told the time.
    pub fn with_clock(mode: Mode, clock: Arc<dyn Clock>) -> Arc<Self> {
        Self::with_limits(mode, clock, Limits::DEFAULT)
    }

    pub(crate) fn with_limits(mode: Mode, clock: Arc<dyn Clock>, limits: Limits) -> Arc<Self> {
        let (table, chains) = (Table::new(limits), Chains::new(limits.chains));
        let state = ForkLocal::new(State::new(&*clock, 0, table, chains));
        Arc::new(Self { mode, clock, state })
    }

    /// The mode it was made with.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// The clocks that it goes by.
    pub fn clock(&self) -> &dyn Clock {
        &*self.clock
    }

    /// The id to present now beside this owner's certificate. It changes with the generation.
    pub fn id(&self, owner: &OwnerId) -> InstanceId {
        InstanceId::derive(owner, &self.check().0.nonce())
    }

    /// A number that grows whenever keys are dropped: after a `fork`, a restore, a jump of the wall
    /// clock, or [`Self::discard_keys`].
    ///
    /// It reads both clocks but makes no system call, so it knows of a restore only once
    /// [`weftls_os::clones::check`] has run. Each signature runs that.
    pub fn generation(&self) -> u64 {
        self.check().2
    }

    /// False where copies of this process would go unnoticed, and so would share its ids. It then
    /// makes no one-time keys and gives no receipts, but still verifies.
    pub fn is_unique(&self) -> bool {
        self.check().0.is_unique()
    }

    /// Wipes every signer's keys and draws a new nonce. The peers' batches stay held.
    pub fn discard_keys(&self) {
        self.state().discard_keys();
    }

    /// Whether to use Looma with peers that do not [state their clocks](crate::stated_clock).
    ///
    /// It is false for a minute after a sound signature was refused for clock skew, so that the
    /// next attempt with that peer passes with the certificates' own schemes.
    pub fn accepts_looma(&self) -> bool {
        !self.state().is_paused(self.clock.monotonic())
    }

    /// Checks `peer`'s signature of `message`. A signature that is refused leaves no batch or
    /// receipt behind.
    pub fn verify(
        &self,
        peer: &Peer<'_>,
        message: &[u8],
        signature: &[u8],
    ) -> Result<Verified, Error> {
        let now = Now::read(&*self.clock);
        verify::verify(self.state(), self.mode, now, peer, message, signature)
    }

    /// Whether to send only the id of our chain, because each of these verifiers has promised to
    /// hold it. Name more than one if you cannot tell which is about to get it.
    pub fn omit_chain(&self, chain: &ChainId, verifiers: &[InstanceId]) -> bool {
        let (state, now) = (self.state(), Now::read(&*self.clock));
        let holds = |verifier| state.chains.is_held_by(verifier, chain, now);
        let omit = !verifiers.is_empty() && verifiers.iter().all(holds);
        if omit {
            count(&state.counters.chains_omitted);
        }
        omit
    }

    /// The bytes of a chain that we have promised to hold. Judge it as if the peer had sent it.
    pub fn held_chain(&self, chain: &ChainId) -> Option<Arc<[u8]>> {
        self.state().chains.get(chain)
    }

    /// Checks an endorsement ahead of its first use, and holds its batch.
    ///
    /// Returns false, with nothing checked, if the batch is held already or was made for another
    /// verifier. Preloaded batches have a budget of their own, and displace only each other.
    pub fn preload(&self, peer: &Peer<'_>, endorsement: &Endorsement) -> Result<bool, Error> {
        let (state, now, _) = self.check();
        let header = &endorsement.header;
        peer.check_batch(&header.owner, header.set)?;
        header.validity.check(now.wall.as_secs())?;
        if state.table.get(&endorsement.batch_id()).is_some() || !state.is_in_group(header.group) {
            return Ok(false);
        }
        endorsement.authenticate(peer)?;
        state.table.preload(Held::new(endorsement, now), now);
        Ok(true)
    }

    /// Tells `listener` of each new batch of any signer, for as long as it returns true. Meanwhile
    /// the signers keep a batch even if they are idle.
    ///
    /// It runs on the signer's thread before the batch's first use, so it should only queue the
    /// endorsement. Call [`Self::live_endorsements`] afterwards for those made earlier. The child of
    /// a `fork` starts with no listeners.
    pub fn on_new_batch(&self, listener: impl Fn(&Endorsement) -> bool + Send + Sync + 'static) {
        self.state().listen(Arc::new(listener));
    }

    /// The endorsements of the batches that the signers may still use, oldest first.
    pub fn live_endorsements(&self) -> Vec<Endorsement> {
        let (state, now, generation) = self.check();
        state.live_endorsements(now, generation)
    }

    /// Counters and sizes. The child of a `fork` counts from zero.
    pub fn stats(&self) -> Stats {
        let (state, now, generation) = self.check();
        state.stats(now, generation)
    }

    /// Runs the checks that need no system call, and returns the generation after them.
    pub(crate) fn check(&self) -> (&State, Now, u64) {
        let state = self.state();
        let (now, generation) = state.check(&*self.clock);
        (state, now, generation)
    }

    pub(crate) fn state(&self) -> &State {
        self.state.get(|parent| parent.for_child(&*self.clock))
    }
}

impl fmt::Debug for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Instance")
            .field("mode", &self.mode)
            .finish_non_exhaustive()
    }
}
