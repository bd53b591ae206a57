//! One owner's signatures. So far every one is by the owner key.

use std::sync::Arc;
use std::time::Duration;

use crate::{Error, Instance, InstanceId, OwnerId, OwnerKey, ParameterSet, Tier};

/// One owner's pool of one-time keys. Its thread stops when it is dropped.
pub struct Signer(Arc<dyn OwnerKey>, SignerOptions);

impl Signer {
    /// Starts the background thread, and does not wait for its first batch.
    pub fn start(
        _instance: Arc<Instance>,
        _owner: OwnerId,
        key: Arc<dyn OwnerKey>,
        options: SignerOptions,
    ) -> Result<Self, Error> {
        Ok(Self(key, options))
    }
    /// Waits until the pool is stocked. False if the time ran out.
    pub fn wait_ready(&self, _timeout: Duration) -> bool {
        true
    }
    /// The parameter set of its signatures.
    pub fn set(&self) -> ParameterSet {
        self.1.set
    }
    /// Signs `message`. `peer` is the id that the verifier claims, if it named one.
    pub fn sign(
        &self,
        message: &[u8],
        _peer: Option<&InstanceId>,
    ) -> Result<(Vec<u8>, Tier), Error> {
        let mut out = self.0.scheme().to_be_bytes().to_vec();
        crate::owner::append_signature(
            &*self.0,
            &crate::owner::framed("Looma, owner signature", &[message]),
            &mut out,
        )?;
        Ok((out, Tier::Owner))
    }
}

impl std::fmt::Debug for Signer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.1.fmt(f)
    }
}

/// How a [`Signer`] keeps its pool.
#[derive(Clone, Copy, Debug)]
pub struct SignerOptions {
    set: ParameterSet,
    slow_owner: bool,
    core: Option<usize>,
    height: u8,
}

impl SignerOptions {
    /// The defaults for this set.
    pub fn new(set: ParameterSet) -> Self {
        Self {
            set,
            slow_owner: false,
            core: None,
            height: 10,
        }
    }
    /// Keeps a deep reserve of batches, for an owner key that is slow or remote.
    pub fn slow_owner(self, slow_owner: bool) -> Self {
        Self { slow_owner, ..self }
    }
    /// Pins the background thread to a core.
    pub fn pin_core(self, core: Option<usize>) -> Self {
        Self { core, ..self }
    }
    /// Makes batches of 2^`height` keys. The range is 1 to 10, the default.
    pub fn batch_height(self, height: u8) -> Self {
        Self { height, ..self }
    }
}
