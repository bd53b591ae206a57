//! What a signer is started with.

use std::sync::Arc;

use crate::lane::Reserve;
use crate::params::{MAX_HEIGHT, MAX_READY_BYTES};
use crate::wots::laid_out_len;
use crate::{Instance, OwnerId, OwnerKey, ParameterSet};

/// How a [`Signer`](crate::Signer) keeps its pool.
#[derive(Clone, Copy, Debug)]
pub struct SignerOptions {
    pub(crate) set: ParameterSet,
    pub(crate) height: u8,
    slow_owner: bool,
    pub(crate) core: Option<usize>,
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

    /// Pins the background thread to a core. Starting fails if the system refuses.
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
            most_ready_keys: MAX_READY_BYTES / laid_out_len(self.set, self.height),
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
