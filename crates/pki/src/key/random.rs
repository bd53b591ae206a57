//! The generator for libraries that take one.

use rand_core::{CryptoRng, Error, RngCore, impls};

/// Unlike `OsRng`, this gives different bytes in each copy of a restored machine.
pub(super) struct Random;

impl RngCore for Random {
    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Error> {
        weftls_os::fill_random(bytes).map_err(|_| FAILURE.into())
    }

    fn fill_bytes(&mut self, bytes: &mut [u8]) {
        weftls_os::fill_random(bytes).expect("the system gives no random bytes");
    }

    fn next_u32(&mut self) -> u32 {
        impls::next_u32_via_fill(self)
    }

    fn next_u64(&mut self) -> u64 {
        impls::next_u64_via_fill(self)
    }
}

impl CryptoRng for Random {}

const FAILURE: std::num::NonZeroU32 = std::num::NonZeroU32::new(Error::CUSTOM_START).unwrap();
