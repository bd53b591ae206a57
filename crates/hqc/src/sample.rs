//! Drawing vectors of fixed weight.

use crate::Params;
use crate::hash::Stream;
use crate::kernels::Kernels;
use crate::secret::{Masks, Words, declassify, wipe};
use crate::support::{MAX_WEIGHT, Support, UNUSED};

impl Support {
    /// From the last entry down, replaces each one that recurs later with its own index.
    ///
    /// That happens if its value recurred to begin with, or is the index of a later entry that was
    /// replaced. The first test takes nearly all the comparisons, and they can run in any order.
    pub(crate) fn replace_duplicates(&mut self, kernels: &dyn Kernels) {
        let mut recurs = [0; MAX_WEIGHT];
        kernels.find_recurrences(self, &mut recurs);
        let masks = Masks::new();
        let mut replaced = [0u64; MAX_WEIGHT.div_ceil(64)];
        for word in (0..self.weight.div_ceil(64)).rev() {
            let mut here = 0;
            for i in (64 * word..self.weight.min(64 * word + 64)).rev() {
                let position = self.positions[i];
                let in_word = |word| masks.equal(u32::from(position / 64), word as u32);
                let above = (in_word(1) & replaced[1]) | (in_word(2) & replaced[2]);
                let bits = above | (in_word(word) & here);
                let replace = masks.bit((bits >> (position % 64)) | u64::from(recurs[i]), 0);
                here |= replace & (1 << (i % 64));
                self.positions[i] ^= replace as u16 & (position ^ i as u16);
            }
            replaced[word] = here;
        }
        wipe(&mut recurs, 0);
        wipe(&mut replaced, 0);
    }

    fn to_vector(&self, params: Params) -> Words {
        let mut vector = Words::zeroed(params.level().padded_words());
        params.kernels().scatter(params.level(), self, &mut vector);
        vector
    }
}

/// Samples `y` and then `x` by rejection. The time shows which candidates were discarded, and nothing
/// about the values of those that were kept.
///
/// The candidates are `ahead`, which were read early, and then the rest of `stream`.
pub(crate) fn keys_vartime(
    params: Params,
    mut ahead: &[[u8; 3]],
    stream: &mut Stream,
) -> [Words; 2] {
    let mut read = |candidates: &mut [[u8; 3]]| {
        let (early, late) = candidates.split_at_mut(ahead.len().min(candidates.len()));
        early.copy_from_slice(&ahead[..early.len()]);
        ahead = &ahead[early.len()..];
        stream.squeeze(late.as_flattened_mut());
    };
    std::array::from_fn(|_| key_vartime(params, &mut read))
}

/// Fills the support from its end, so that a duplicate is an entry that recurs later.
fn key_vartime(params: Params, read: &mut impl FnMut(&mut [[u8; 3]])) -> Words {
    let (level, masks) = (params.level(), Masks::new());
    let n = level.ring_bits() as u32;
    let reciprocal = level.pick(RECIPROCALS);
    let threshold = (reciprocal >> 8) * n;
    let mut support = Support::unfilled(params.key_weight());
    let (mut candidates, mut recurs) = ([[0; 3]; MAX_WEIGHT], [0; MAX_WEIGHT]);
    let mut too_large = [0; MAX_WEIGHT];
    let mut missing = support.weight;
    while missing > 0 {
        read(&mut candidates[..missing]);
        for (i, &[low, middle, high]) in candidates[..missing].iter().rev().enumerate() {
            let candidate = u32::from_le_bytes([low, middle, high, 0]);
            // Barrett reduction: the quotient is at most one too small.
            let quotient = (u64::from(candidate).wrapping_mul(reciprocal.into()) >> 32) as u32;
            let rest = candidate.wrapping_sub(quotient.wrapping_mul(n));
            let reduced = rest.wrapping_sub(n & !masks.narrow_less(rest, n));
            too_large[i] = !masks.narrow_less(candidate, threshold) as u16;
            support.positions[i] = reduced as u16 | (UNUSED & too_large[i]);
        }
        params.kernels().find_recurrences(&support, &mut recurs);
        for (flag, too_large) in recurs.iter_mut().zip(too_large) {
            *flag |= too_large;
        }
        if !declassify(recurs[..missing].iter().fold(0, |any, flag| any | flag)) {
            break;
        }
        for i in (0..missing).rev() {
            if !declassify(recurs[i]) {
                missing -= 1;
                support.positions[missing] = support.positions[i];
            }
        }
    }
    wipe(&mut candidates, [0; 3]);
    support.to_vector(params)
}

/// `2^32 / n`, worked out by the compiler so that the binary holds no division.
const RECIPROCALS: [u32; 3] = {
    use crate::Level::{self, Hqc1, Hqc3, Hqc5};
    const fn reciprocal(level: Level) -> u32 {
        u32::MAX / level.ring_bits() as u32
    }
    [reciprocal(Hqc1), reciprocal(Hqc3), reciprocal(Hqc5)]
};

/// The random bytes behind one encryption.
pub(crate) struct Coins {
    params: Params,
    words: [[u8; 4]; 3 * MAX_WEIGHT],
}

impl Coins {
    pub(crate) fn new(params: Params) -> Self {
        Self {
            params,
            words: [[0; 4]; 3 * MAX_WEIGHT],
        }
    }

    /// Samples `r2`, `e` and `r1` in constant time.
    pub(crate) fn noise(&self) -> [Words; 3] {
        let (n, weight) = (
            self.params.level().ring_bits() as u32,
            self.params.noise_weight(),
        );
        std::array::from_fn(|vector| {
            let mut support = Support::unfilled(weight);
            let words = &self.words[vector * weight..][..weight];
            for (i, (position, word)) in support.positions.iter_mut().zip(words).enumerate() {
                let scaled =
                    u64::from(u32::from_le_bytes(*word)).wrapping_mul((n - i as u32).into());
                *position = ((scaled >> 32) as u16).wrapping_add(i as u16);
            }
            support.replace_duplicates(self.params.kernels());
            support.to_vector(self.params)
        })
    }
}

impl AsMut<[u8]> for Coins {
    fn as_mut(&mut self) -> &mut [u8] {
        self.words[..3 * self.params.noise_weight()].as_flattened_mut()
    }
}

impl Drop for Coins {
    fn drop(&mut self) {
        wipe(&mut self.words, [0; 4]);
    }
}
