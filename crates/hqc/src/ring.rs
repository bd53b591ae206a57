//! Multiplication modulo `X^n - 1`. Sparse operands are treated as dense, which hides their support.

use crate::Level;
use crate::secret::Words;

pub(crate) mod karatsuba;
pub(crate) mod software;
pub(crate) mod toom;

/// A vector in the form in which its back end multiplies it.
#[derive(Clone)]
pub(crate) struct Factor(pub(crate) Words);

/// A factor, and the vector to which its product is added.
pub(crate) type Term<'a> = (&'a Factor, &'a mut [u64]);

/// Adds `product` modulo `X^n - 1` to `sum`.
#[inline(always)]
pub(crate) fn add_reduced(level: Level, product: &[u64], sum: &mut [u64]) {
    // No `n` is a multiple of 64.
    let (last, bits) = (level.ring_bits() / 64, level.ring_bits() % 64);
    let (low, high, above) = (
        &product[..=last],
        &product[last..][..=last],
        &product[last + 1..][..=last],
    );
    let sum = &mut sum[..=last];
    for i in 0..sum.len() {
        sum[i] ^= low[i] ^ (high[i] >> bits) ^ (above[i] << (64 - bits));
    }
    sum[last] &= (1 << bits) - 1;
}

#[inline(always)]
fn add(sum: &mut [u64], words: &[u64]) {
    for (sum, word) in sum.iter_mut().zip(words) {
        *sum ^= word;
    }
}
