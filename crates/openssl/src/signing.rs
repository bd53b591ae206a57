//! One-time keys for certificates' keys, made only while this process shows that it needs them.
//!
//! They are looked up by the public key, because many programs load the same file again for each connection.
//! The child of a `fork` starts with none, and with no demand.

use std::collections::HashMap;
use std::error::Error;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use aws_lc_rs::signature::PqdsaKeyPair;
use weftls_looma::{OwnerId, OwnerKey, Recipient, Signer, SignerOptions};
use weftls_os::{ForkLocal, without_forks};

use crate::level::Level;
use crate::sys::stack::with_room;
use crate::verifying::instance;

/// Permission to make one Looma signature.
pub(crate) struct Permit(Arc<Running>);

impl Permit {
    /// Counts a handshake that could use Looma. When the count reaches `threshold` a signer starts, and
    /// handshakes get permits once its first batch is ready. With a threshold of zero they wait for it.
    pub(crate) fn ask(
        level: &'static Level,
        id: OwnerId,
        private: &[u8],
        threshold: u32,
    ) -> Option<Self> {
        // Where no key may be prepared, a signer would only cost two idle threads.
        weftls_os::clones::generation()?;
        let start = || {
            start_sweeper()?;
            with_room(|| Running::start(level, id, private))?
        };
        let running = supplies().count(id, Instant::now(), threshold, start)?;
        if !running.has_been_ready.load(Relaxed) {
            let patience = match threshold {
                0 => FIRST_BATCH_TIMEOUT,
                _ => Duration::ZERO,
            };
            running.signer.wait_ready(patience).then_some(())?;
            running.has_been_ready.store(true, Relaxed);
        }
        Some(Self(running))
    }

    /// `None` if a burst has used up the one-time keys.
    pub(crate) fn sign(self, message: &[u8]) -> Option<Vec<u8>> {
        with_room(|| self.0.signer.try_sign_for(message, &Recipient::default()))?
    }
}

/// What each key has been asked for lately. `T` is a running signer.
struct Supplies<T>(HashMap<OwnerId, Supply<T>>);

struct Supply<T> {
    demand: u32,
    last_use: Instant,
    signer: Option<T>,
}

impl<T: Clone> Supplies<T> {
    fn count(
        &mut self,
        id: OwnerId,
        now: Instant,
        threshold: u32,
        start: impl FnOnce() -> Option<T>,
    ) -> Option<T> {
        if self.0.len() >= MAX_KEYS && !self.0.contains_key(&id) {
            // This forgets the counts of keys with no signer. A busy key soon reaches the threshold again.
            self.0.retain(|_, supply| supply.signer.is_some());
        }
        let supply = self.0.entry(id).or_insert(Supply {
            demand: 0,
            last_use: now,
            signer: None,
        });
        if supply.signer.is_none() && now - supply.last_use >= IDLE {
            supply.demand = 0;
        }
        supply.demand = supply.demand.saturating_add(1);
        supply.last_use = now;
        if supply.signer.is_some() || supply.demand < threshold {
            return supply.signer.clone();
        }
        let signers = self
            .0
            .values()
            .filter(|supply| supply.signer.is_some())
            .count();
        let supply = self.0.get_mut(&id)?;
        // If it cannot start now, it tries again after as much demand.
        supply.demand = 0;
        supply.signer = (signers < MAX_SIGNERS).then(start)?;
        supply.signer.clone()
    }

    fn sweep(&mut self, now: Instant) {
        self.0.retain(|_, supply| now - supply.last_use < IDLE);
    }
}

fn supplies() -> MutexGuard<'static, Supplies<Arc<Running>>> {
    static SUPPLIES: ForkLocal<Mutex<Supplies<Arc<Running>>>> = ForkLocal::empty();
    let supplies = SUPPLIES.get_or_make(|_| Mutex::new(Supplies(HashMap::new())));
    weftls_os::sync::lock(supplies)
}

/// Starts the thread that wipes idle keys, unless it is running. That thread ends when no key is left.
/// Call this with the supplies locked.
fn start_sweeper() -> Option<()> {
    static IS_RUNNING: ForkLocal<AtomicBool> = ForkLocal::empty();
    let is_running = IS_RUNNING.get_or_make(|_| false.into());
    if !is_running.load(Relaxed) {
        let sweep = || {
            loop {
                thread::sleep(IDLE / 5);
                let mut supplies = supplies();
                supplies.sweep(Instant::now());
                if supplies.0.is_empty() {
                    return is_running.store(false, Relaxed);
                }
            }
        };
        weftls_os::spawn_background(c"weftls-sweeper", sweep).ok()?;
        is_running.store(true, Relaxed);
    }
    Some(())
}

struct Running {
    signer: Signer,
    has_been_ready: AtomicBool,
}

impl Running {
    fn start(level: &'static Level, id: OwnerId, private: &[u8]) -> Option<Arc<Self>> {
        let key = PqdsaKeyPair::from_raw_private_key(level.signing, private).ok()?;
        let (owner, options) = (Owner { level, key }, SignerOptions::new(level.looma_set()));
        Some(Arc::new(Self {
            signer: Signer::start(instance().clone(), id, Arc::new(owner), options).ok()?,
            has_been_ready: false.into(),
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

/// How long a key's count, its one-time keys and our copy of it outlast its last handshake.
const IDLE: Duration = Duration::from_secs(300);
/// Each has a thread. Keys past this many sign plainly.
const MAX_SIGNERS: usize = 64;
const MAX_KEYS: usize = 1024;
const FIRST_BATCH_TIMEOUT: Duration = Duration::from_secs(20);

#[cfg(test)]
mod tests {
    use super::*;

    fn is_served(supplies: &mut Supplies<()>, key: usize, now: Instant) -> bool {
        let id = OwnerId::from_spki(&key.to_be_bytes());
        supplies.count(id, now, 3, || Some(())).is_some()
    }

    #[test]
    fn a_signer_needs_demand_and_ends_when_idle() {
        let (mut supplies, start) = (Supplies(HashMap::new()), Instant::now());
        let mut ask = |idle_times| is_served(&mut supplies, 1, start + IDLE * idle_times);
        assert_eq!(
            [0, 0, 1, 1, 1, 1].map(&mut ask),
            [false, false, false, false, true, true]
        );

        supplies.sweep(start + IDLE * 3 / 2);
        assert_eq!(supplies.0.len(), 1);
        supplies.sweep(start + IDLE * 2);
        assert!(supplies.0.is_empty());
    }

    #[test]
    fn many_keys_stay_within_the_bounds_and_displace_no_signer() {
        let (mut supplies, now) = (Supplies(HashMap::new()), Instant::now());
        for key in 0..2 * MAX_KEYS {
            let served = [(); 3].map(|()| is_served(&mut supplies, key, now));
            assert_eq!(served, [false, false, key < MAX_SIGNERS]);
            assert!(supplies.0.len() <= MAX_KEYS);
        }
        assert!(is_served(&mut supplies, 0, now));
    }
}
