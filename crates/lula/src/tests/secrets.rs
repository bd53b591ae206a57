//! Secrets steer nothing, and are gone once their key is.

use weftls_os::taint;

use super::{Scratch, seed};
use crate::{Options, Set, SigningKey};

/// The test seed, with `SK.seed` and `SK.prf` marked for Valgrind.
fn marked_seed() -> [u8; 48] {
    let mut seed = seed();
    taint::secret(&mut seed[..32]);
    seed
}

/// CI runs this under Valgrind, which reports any branch or address that a secret steers, and any
/// secret that is written to the cache or left in a signature.
#[test]
fn steer_nothing() {
    for set in [Set::DangerTiny, Set::TinyI] {
        let file = Scratch::new();
        let options = file.options().compute_twice(true);
        let key = SigningKey::from_seed(set, &marked_seed(), options).unwrap();
        key.fill_at_most(1).unwrap();
        let signature = key.sign_with_context(b"message", b"").unwrap();
        key.verifying_key()
            .verify_with_context(b"message", b"", signature.as_ref())
            .unwrap();
    }
}

/// This does branch on the secrets inside a key. CI checks that Valgrind says so.
#[test]
fn control_compares_a_key_with_its_seed() {
    let key = SigningKey::from_seed(Set::DangerTiny, &marked_seed(), Options::new()).unwrap();
    assert!(key.to_bytes()[..48] == seed());
}

#[test]
#[cfg(target_os = "linux")]
fn are_wiped_from_all_memory() {
    use std::fs::{self, File};
    use std::hint::black_box;
    use std::os::unix::fs::FileExt;

    use zeroize::{Zeroize, Zeroizing};

    /// Computed a byte at a time, so that the test itself holds no copy.
    fn secret_byte(at: usize) -> u8 {
        (black_box(at) as u8).wrapping_mul(167) ^ 0x9d
    }

    /// Whether `SK.seed` or `SK.prf` is anywhere writable, as it is or as an HMAC pad. The allocator
    /// overwrites the start of a freed block, so half of either counts.
    fn in_memory() -> bool {
        let memory = File::open("/proc/self/mem").unwrap();
        let mut buffer = vec![0; 1 << 16];
        let mut starts = [false; 256];
        let needles = [0, 8, 16, 24].map(|at| [(at, 0), (at, 0x36), (at, 0x5c)]);
        let needles = needles.as_flattened();
        for &(at, pad) in needles {
            starts[usize::from(secret_byte(at) ^ pad)] = true;
        }
        let is_secret = |window: &[u8]| {
            let is =
                |&(at, pad): &(usize, u8)| (0..8).all(|i| window[i] == secret_byte(at + i) ^ pad);
            starts[usize::from(window[0])] && needles.iter().any(is)
        };
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        let found = maps
            .lines()
            .filter(|line| line.contains(" rw"))
            .any(|line| {
                let mut bounds = line
                    .split(['-', ' '])
                    .map(|hex| u64::from_str_radix(hex, 16));
                let [start, end] = [(); 2].map(|()| bounds.next().unwrap().unwrap());
                (start..end).step_by(buffer.len() - 8).any(|at| {
                    // Other tests' threads come and go, and take their mappings with them.
                    let wanted = buffer.len().min((end - at) as usize);
                    let len = memory.read_at(&mut buffer[..wanted], at).unwrap_or(0);
                    buffer[..len].windows(8).any(is_secret)
                })
            });
        buffer.zeroize();
        found
    }

    /// Runs `work` far down the stack, where the search will not overwrite what it leaves.
    #[inline(never)]
    fn deep<T>(work: impl FnOnce() -> T) -> T {
        let padding = [0_u8; 32 << 10];
        black_box(&padding);
        let result = black_box(Box::new(work) as Box<dyn FnOnce() -> T>)();
        black_box(&padding);
        result
    }

    let new_key = |set| {
        let mut seed = Box::new(Zeroizing::new([0; 48]));
        (0..48).for_each(|at| seed[at] = secret_byte(at));
        SigningKey::from_seed(set, &seed, Options::new()).unwrap()
    };
    let key = new_key(Set::DangerTiny);
    assert!(in_memory(), "the search is blind");
    drop(key);

    type Use = fn(&SigningKey);
    let uses: [(&str, Use); 4] = [
        ("generating", |_| {}),
        ("signing", |key| {
            drop(key.sign_with_context(b"", b"").unwrap())
        }),
        ("writing", |key| drop(key.to_pem())),
        ("reading", |key| {
            SigningKey::from_pem(key.to_pem().as_bytes(), Options::new()).unwrap();
        }),
    ];
    for set in [Set::DangerTiny, Set::TinyI] {
        for (name, use_key) in uses {
            deep(|| use_key(&new_key(set)));
            assert!(!in_memory(), "{name} left a {set} secret behind");
        }
    }
}
