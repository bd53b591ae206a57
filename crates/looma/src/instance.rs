//! One running endpoint. So far it knows only signatures by the owner key.

use std::sync::Arc;

use crate::{Clock, Endorsement, Error, InstanceId, OwnerId, Peer, Proof, Stats, Verified};

/// Whether signatures may leave the endorsement out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Every signature carries its batch's endorsement.
    #[default]
    Dual,
    /// Peers exchange receipts, and leave out what the other side holds.
    Hybrid,
}

/// One running endpoint: its nonce, and the batches it holds. It outlives reloads.
#[derive(Debug)]
pub struct Instance(Mode);

impl Instance {
    /// An instance on the system's clocks.
    pub fn new(mode: Mode) -> Arc<Self> {
        Arc::new(Self(mode))
    }
    /// An instance that is told the time.
    pub fn with_clock(mode: Mode, _clock: Arc<dyn Clock>) -> Arc<Self> {
        Self::new(mode)
    }
    /// The mode it was made with.
    pub fn mode(&self) -> Mode {
        self.0
    }
    /// The id to present now beside this owner's certificate. It changes with the generation.
    pub fn id(&self, owner: &OwnerId) -> InstanceId {
        InstanceId::derive(owner, &[0; 16])
    }
    /// Runs the fork and clock checks, and returns a number that changes whenever keys are dropped.
    pub fn generation(&self) -> u64 {
        0
    }
    /// Drops every signer's keys and draws a new nonce. Held batches stay.
    pub fn discard_keys(&self) {}
    /// False for a minute after a signature was refused for clock skew.
    pub fn accepts_looma(&self) -> bool {
        true
    }
    /// Checks `peer`'s signature of `message`.
    pub fn verify(
        &self,
        peer: &Peer<'_>,
        message: &[u8],
        signature: &[u8],
    ) -> Result<Verified, Error> {
        let mut reader = crate::reader::Reader(signature);
        let scheme = reader.u16()?;
        match (peer.check)(
            scheme,
            &crate::owner::framed("Looma, owner signature", &[message]),
            reader.last_vector()?,
        ) {
            true => Ok(Verified {
                proof: Proof::Owner,
                scheme,
            }),
            false => Err(Error::BadSignature),
        }
    }
    /// Checks an endorsement ahead of its first use, and holds its batch. False if it was not needed.
    pub fn preload(&self, peer: &Peer<'_>, endorsement: &Endorsement) -> Result<bool, Error> {
        endorsement
            .verify(peer, std::time::SystemTime::now())
            .map(|()| false)
    }
    /// Tells `listener` of each new batch before its first use, on the signer's thread, until it returns false.
    pub fn on_new_batch(&self, _listener: impl Fn(&Endorsement) -> bool + Send + Sync + 'static) {}
    /// The endorsements of the batches that this instance's signers may still use.
    pub fn live_endorsements(&self) -> Vec<Endorsement> {
        Vec::new()
    }
    /// Counters and sizes.
    pub fn stats(&self) -> Stats {
        Stats::default()
    }
}
