//! Random bytes that differ between the copies of a restored machine.

use std::io;
use std::time::SystemTime;

use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use crate::wiping_stack;

/// Fills `secret` from the kernel's generator.
///
/// A snapshot copies that generator too, and the kernel reseeds it some time later, or not at all.
/// So its output is hashed with what the copies do not share: bits from the processor's own
/// generator if there is one, and the time in nanoseconds. Neither has to be secret.
pub fn fill_random(secret: &mut [u8]) -> io::Result<()> {
    getrandom::fill(secret)?;
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let [first, second] = [(); 2].map(|()| processor_word().unwrap_or_default());
    mix(secret, [first, second, time.as_nanos() as u64]);
    Ok(())
}

/// Sets a library's generator apart from those of the machine's copies, given only its `draw`.
///
/// aws-lc accepts no seed, and ignores the processor's generator on many machines. But the state of
/// its CTR_DRBG, which each thread has to itself, depends on how many blocks each request took.
/// The lengths of these requests carry 128 fresh bits.
pub fn stir_generator<E>(mut draw: impl FnMut(&mut [u8]) -> Result<(), E>) -> io::Result<()> {
    let (mut lengths, mut unused) = ([0; 32], Zeroizing::new([0; 16 * 16]));
    fill_random(&mut lengths)?;
    for length in lengths {
        let blocks = usize::from(length % 16) + 1;
        draw(&mut unused[..16 * blocks]).map_err(|_| io::Error::other("no random bytes"))?;
    }
    Ok(())
}

/// Whether the processor has a random generator that works: RDRAND or RNDR.
#[cfg(unix)]
pub(crate) fn has_processor_random() -> bool {
    processor_word().is_some()
}

/// Each block gets a hash to itself, so it is as unpredictable as the kernel made it.
fn mix(secret: &mut [u8], distinction: [u64; 3]) {
    let distinction = distinction.map(u64::to_le_bytes);
    wiping_stack::<HASH_STACK, _>(|| {
        for block in secret.chunks_mut(32) {
            let hash = Sha256::new_with_prefix(distinction.as_flattened()).chain_update(&*block);
            block.copy_from_slice(&hash.finalize()[..block.len()]);
        }
    });
}

/// Both instructions may come back empty now and then.
fn processor_word() -> Option<u64> {
    (0..10).find_map(|_| try_processor_word())
}

#[cfg(target_arch = "x86_64")]
fn try_processor_word() -> Option<u64> {
    let mut word = 0;
    // SAFETY: the instruction runs only on a processor that has it.
    let is_drawn = is_x86_feature_detected!("rdrand")
        && unsafe { std::arch::x86_64::_rdrand64_step(&mut word) } == 1;
    // Some AMD processors report success with all ones, for ever.
    (is_drawn && word != u64::MAX).then_some(word)
}

#[cfg(target_arch = "aarch64")]
fn try_processor_word() -> Option<u64> {
    if !std::arch::is_aarch64_feature_detected!("rand") {
        return None;
    }
    let word: u64;
    // SAFETY: the processor has this register, which is RNDR. Reading it changes only the flags.
    unsafe { std::arch::asm!("mrs {}, s3_3_c2_c4_0", out(reg) word, options(nomem, nostack)) };
    // A failed read gives zero.
    (word != 0).then_some(word)
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn try_processor_word() -> Option<u64> {
    None
}

const HASH_STACK: usize = if cfg!(debug_assertions) {
    8 << 10
} else {
    2 << 10
};

#[cfg(test)]
#[test]
fn copies_with_the_same_kernel_bytes_differ_in_every_block() {
    let mixed = |kernel: u8, distinction| {
        let mut secret = [kernel; 80];
        mix(&mut secret, distinction);
        secret
    };
    let original = mixed(7, [0; 3]);
    for other in [
        mixed(7, [1, 0, 0]),
        mixed(7, [0, 1, 0]),
        mixed(7, [0, 0, 1]),
        mixed(8, [0; 3]),
    ] {
        assert!(std::iter::zip(original.chunks(16), other.chunks(16)).all(|(a, b)| a != b));
    }
}
