//! Shows, under Valgrind, that no branch or address depends on a secret.
//!
//! Memcheck reports each branch and address that depends on uninitialised memory, so secrets are
//! marked as such. With the argument `leak`, the program branches on a shared secret on purpose:
//! if that is not reported, the marks did not reach the results and a clean run proves nothing.

use std::convert::Infallible;

use rand_core::{TryCryptoRng, TryRng};
use weftls_hqc::{Backend, DecapsulationKey, Level, Params, Revision};
use weftls_os::taint;

fn main() {
    let leak = std::env::args().any(|argument| argument == "leak");
    for &backend in Backend::available() {
        for level in [Level::Hqc1, Level::Hqc3, Level::Hqc5] {
            for revision in [Revision::V5_1, Revision::V2026_02] {
                // Several seeds, so that key generation also has candidates to discard.
                for seed in 0..4 {
                    exchange(
                        Params::new(level, revision).with_backend(backend),
                        seed,
                        leak,
                    );
                }
                if leak {
                    return;
                }
            }
        }
        println!("checked {}", backend.name());
    }
}

fn exchange(params: Params, seed: u8, leak: bool) {
    let mut seed = [seed; 32];
    taint::secret(&mut seed);
    let key = DecapsulationKey::from_seed(params, &seed);
    let (mut ciphertext, sent) = key
        .encapsulation_key()
        .encapsulate_with_rng(&mut SecretBytes);

    taint::public(&mut ciphertext);
    let accepted = key.decapsulate(&ciphertext).expect("the length is right");
    ciphertext[0] ^= 1;
    let rejected = key.decapsulate(&ciphertext).expect("the length is right");

    let mut secrets = [sent, accepted, rejected].map(|secret| *secret.as_bytes());
    if !leak {
        taint::public(secrets.as_flattened_mut());
    }
    assert!(secrets[0] == secrets[1] && secrets[0] != secrets[2]);
}

/// Supplies the message and the salt, marked as secret.
struct SecretBytes;

impl TryRng for SecretBytes {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        rand_core::utils::next_word_via_fill(self)
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        rand_core::utils::next_word_via_fill(self)
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        bytes.fill(0x5a);
        taint::secret(bytes);
        Ok(())
    }
}

impl TryCryptoRng for SecretBytes {}
