//! One-time keys for a certificate's key, made only once this process has shown that it needs them.

use std::error::Error;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use aws_lc_rs::signature::PqdsaKeyPair;
use weftls_looma::{OwnerId, OwnerKey, Recipient, Signer, SignerOptions};
use weftls_os::ForkLocal;

use crate::level::Level;
use crate::settings::Settings;
use crate::sys::fork::without_forks;
use crate::sys::stack::with_room;
use crate::verifying::instance;

/// They end with the key that they belong to. The child of a `fork` starts with none, and no demand.
pub(crate) struct OneTimeKeys(ForkLocal<Supply>);

impl OneTimeKeys {
    pub(crate) fn new() -> Self {
        Self(ForkLocal::empty())
    }

    pub(crate) fn permit(
        &self,
        level: &'static Level,
        spki: &[u8],
        private: &[u8],
        settings: &Settings,
    ) -> Option<Permit> {
        let supply = self.0.get_or_make(|_| Supply::default());
        if supply.running.get().is_none() {
            let demand = supply.demand.fetch_add(1, Relaxed).saturating_add(1);
            if demand < settings.looma_after || Arc::strong_count(places()) > MAX_SIGNERS {
                return None;
            }
        }
        let start = || with_room(|| Running::start(level, spki, private))?;
        let running = supply.running.get_or_init(start).as_ref()?;
        if !running.has_been_ready.load(Relaxed) {
            let patience = match settings.looma_after {
                0 => FIRST_BATCH_TIMEOUT,
                _ => Duration::ZERO,
            };
            running.signer.wait_ready(patience).then_some(())?;
            running.has_been_ready.store(true, Relaxed);
        }
        Some(Permit(running.clone()))
    }
}

/// Leave to make one Looma signature.
pub(crate) struct Permit(Arc<Running>);

impl Permit {
    /// `None` if a burst has used up the one-time keys.
    pub(crate) fn sign(self, message: &[u8]) -> Option<Vec<u8>> {
        with_room(|| self.0.signer.try_sign_for(message, &Recipient::default()))?
    }
}

#[derive(Default)]
struct Supply {
    demand: AtomicU32,
    running: OnceLock<Option<Arc<Running>>>,
}

struct Running {
    signer: Signer,
    has_been_ready: AtomicBool,
    _place: Arc<()>,
}

impl Running {
    fn start(level: &'static Level, spki: &[u8], private: &[u8]) -> Option<Arc<Self>> {
        let key = PqdsaKeyPair::from_raw_private_key(level.signing, private).ok()?;
        let (id, options) = (
            OwnerId::from_spki(spki),
            SignerOptions::new(level.looma_set()),
        );
        let owner = Arc::new(Owner { level, key });
        Some(Arc::new(Self {
            signer: Signer::start(instance().clone(), id, owner, options).ok()?,
            has_been_ready: false.into(),
            _place: places().clone(),
        }))
    }
}

/// Signs with aws-lc, because the background thread must never enter OpenSSL: the host may fork
/// while it holds one of OpenSSL's locks, or clean OpenSSL up while it is inside.
struct Owner {
    level: &'static Level,
    key: PqdsaKeyPair,
}

impl OwnerKey for Owner {
    fn scheme(&self) -> u16 {
        self.level.scheme
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Box<dyn Error + Send + Sync>> {
        let mut signature = vec![0; self.level.signature_len.into()];
        without_forks(|| self.key.sign(message, &mut signature))
            .map_err(|_| "ML-DSA failed to sign")?;
        Ok(signature)
    }
}

/// Each signer of this process holds a clone.
fn places() -> &'static Arc<()> {
    static PLACES: ForkLocal<Arc<()>> = ForkLocal::empty();
    PLACES.get_or_make(|_| Arc::default())
}

/// Each has a thread. Keys past this many sign plainly.
const MAX_SIGNERS: usize = 64;
const FIRST_BATCH_TIMEOUT: Duration = Duration::from_secs(20);
