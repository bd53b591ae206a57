//! Stand-ins for a clock and a long-term key. The tests in `tests/` use them too.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::time::{Duration, SystemTime};

use sha2::{Digest, Sha256};

use crate::{Clock, OwnerId, OwnerKey, ParameterSet, Peer};

pub(crate) const SCHEME: u16 = 0x0904;
/// 2027-01-15T08:00:00Z.
pub(crate) const START: u64 = 1_800_000_000;

#[derive(Default)]
pub(crate) struct TestClock {
    elapsed_micros: AtomicU64,
    error_seconds: AtomicI64,
}

impl TestClock {
    pub(crate) fn new() -> Arc<Self> {
        Arc::default()
    }

    pub(crate) fn advance(&self, time: Duration) {
        self.elapsed_micros
            .fetch_add(time.as_micros() as u64, SeqCst);
    }

    /// Steps the wall clock alone, to this far from the truth.
    pub(crate) fn set_error(&self, seconds: i64) {
        self.error_seconds.store(seconds, SeqCst);
    }
}

impl Clock for TestClock {
    fn wall(&self) -> SystemTime {
        let start = START.saturating_add_signed(self.error_seconds.load(SeqCst));
        SystemTime::UNIX_EPOCH + Duration::from_secs(start) + self.monotonic()
    }

    fn monotonic(&self) -> Duration {
        Duration::from_micros(self.elapsed_micros.load(SeqCst))
    }
}

/// Signs with the SHA-256 of its name and the message. Like ECDSA it is malleable: the same bytes
/// in reverse are valid too.
#[derive(Default)]
pub(crate) struct TestKey {
    name: u32,
    pub(crate) broken: AtomicBool,
    pub(crate) signings: AtomicU64,
    pub(crate) checks: AtomicU64,
}

impl TestKey {
    pub(crate) fn new(name: u32) -> Arc<Self> {
        Arc::new(Self {
            name,
            ..Self::default()
        })
    }

    pub(crate) fn owner(&self) -> OwnerId {
        OwnerId::from_spki(&self.name.to_be_bytes())
    }

    pub(crate) fn as_peer<T>(&self, set: ParameterSet, with: impl FnOnce(&Peer<'_>) -> T) -> T {
        let check = |scheme: u16, message: &[u8], signature: &[u8]| {
            self.checks.fetch_add(1, SeqCst);
            let tag = self.tag(message);
            scheme == SCHEME && (tag == signature || tag.iter().rev().eq(signature))
        };
        with(&Peer::new(self.owner(), set, 128, &check))
    }

    fn tag(&self, message: &[u8]) -> Vec<u8> {
        Sha256::new_with_prefix(self.name.to_be_bytes())
            .chain_update(message)
            .finalize()
            .to_vec()
    }
}

impl OwnerKey for TestKey {
    fn scheme(&self) -> u16 {
        SCHEME
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Box<dyn std::error::Error + Send + Sync>> {
        self.signings.fetch_add(1, SeqCst);
        match self.broken.load(SeqCst) {
            true => Err("the token is unplugged".into()),
            false => Ok(self.tag(message)),
        }
    }
}
