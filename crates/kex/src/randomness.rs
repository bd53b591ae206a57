//! Where the X25519 keys that we make get their random bytes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// From now on, draws X25519 keys from the operating system and not from aws-lc's generator.
///
/// That generator can tell a cloned machine's copies apart before the kernel does, but takes tens of
/// milliseconds to start in each process. Call this in a short-lived process that has no other use
/// for it. The NIST curves and ML-KEM-1024 still use it, as does everything where
/// [`x25519_backend`](crate::x25519_backend) is `aws-lc`.
pub fn prefer_system_randomness() {
    PREFER_SYSTEM.store(true, Relaxed);
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub(crate) fn fill(bytes: &mut [u8]) -> Result<(), crate::Error> {
    match PREFER_SYSTEM.load(Relaxed) {
        true => getrandom::fill(bytes).map_err(crate::error::no_randomness),
        false => aws_lc_rs::rand::fill(bytes).map_err(crate::error::no_randomness),
    }
}

static PREFER_SYSTEM: AtomicBool = AtomicBool::new(false);
