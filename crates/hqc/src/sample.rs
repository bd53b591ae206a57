//! Vectors of fixed weight, and the portable kernels that build them.

use crate::Params;
use crate::hash::Stream;
use crate::secret::{Masks, Words, declassify, wipe};

/// The largest weight, rounded up to whole registers.
pub(crate) const MAX_WEIGHT: usize = 160;

/// Marks an unused entry of a [`Support`]. It lies beyond every padded vector.
pub(crate) const UNUSED: u16 = u16::MAX;

/// The positions of a vector's ones.
pub(crate) struct Support {
    pub(crate) positions: [u16; MAX_WEIGHT],
    pub(crate) weight: usize,
}

impl Support {
    pub(crate) fn empty() -> Self {
        Self {
            positions: [UNUSED; MAX_WEIGHT],
            weight: 0,
        }
    }

    pub(crate) fn push(&mut self, position: u16) {
        self.positions[self.weight] = position;
        self.weight += 1;
    }

    fn to_vector(&self, params: Params) -> Words {
        let mut vector = Words::zeroed(params.level().padded_words());
        params.kernels().scatter(self, &mut vector);
        vector
    }
}

impl Drop for Support {
    fn drop(&mut self) {
        wipe(&mut self.positions, 0);
    }
}

/// Samples `x` or `y` by rejection. The time shows which candidates were discarded, and nothing
/// about the values of those that were kept.
pub(crate) fn key_vartime(params: Params, stream: &mut Stream) -> Words {
    let (level, kernels, masks) = (params.level(), params.kernels(), Masks::new());
    let n = level.ring_bits() as u32;
    let reciprocal = level.pick(RECIPROCALS);
    let threshold = (reciprocal >> 8) * n;
    let mut support = Support::empty();
    let mut buffer = [[0; 3]; MAX_WEIGHT];
    while support.weight < params.key_weight() {
        // Never more than are still needed: the next vector continues the same stream.
        let candidates = &mut buffer[..params.key_weight() - support.weight];
        stream.squeeze(candidates.as_flattened_mut());
        for &[low, middle, high] in &*candidates {
            let candidate = u32::from_le_bytes([low, middle, high, 0]);
            // Barrett reduction: the quotient is at most one too small.
            let quotient = (u64::from(candidate).wrapping_mul(reciprocal.into()) >> 32) as u32;
            let rest = candidate.wrapping_sub(quotient.wrapping_mul(n));
            let position = rest.wrapping_sub(n & !masks.less(rest, n) as u32) as u16;
            if declassify(masks.less(candidate, threshold) & !kernels.contains(&support, position))
            {
                support.push(position);
            }
        }
    }
    wipe(&mut buffer, [0; 3]);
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
            let mut support = Support::empty();
            support.weight = weight;
            let words = &self.words[vector * weight..][..weight];
            for (i, (position, word)) in support.positions.iter_mut().zip(words).enumerate() {
                let scaled =
                    u64::from(u32::from_le_bytes(*word)).wrapping_mul((n - i as u32).into());
                *position = ((scaled >> 32) as u16).wrapping_add(i as u16);
            }
            self.params.kernels().replace_duplicates(&mut support);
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

/// All ones if `position` is among `positions`, else zero.
pub(crate) fn contains(positions: &[u16], position: u16) -> u64 {
    // Only a difference of zero borrows into the upper half.
    let borrows = positions.iter().fold(0, |sum, held| {
        sum | u32::from(held ^ position).wrapping_sub(1)
    });
    Masks::new().bit(borrows.into(), 31)
}

/// From the last entry down, replaces each one that recurs later with its own index.
pub(crate) fn replace_duplicates(support: &mut Support) {
    let positions = &mut support.positions[..support.weight];
    for i in (0..positions.len()).rev() {
        let recurs = contains(&positions[i + 1..], positions[i]) as u16;
        positions[i] ^= recurs & (positions[i] ^ i as u16);
    }
}

/// Sets the bits of `support` in a zeroed `vector`, touching every word for each of them.
pub(crate) fn scatter(support: &Support, vector: &mut [u64]) {
    const ROW: usize = 16;
    let masks = Masks::new();
    let mut pattern = [0; ROW];
    for &position in &support.positions[..support.weight] {
        let word = u32::from(position / 64);
        for (column, bits) in pattern.iter_mut().enumerate() {
            *bits = masks.equal(word % ROW as u32, column as u32) & (1 << (position % 64));
        }
        for (index, row) in vector.as_chunks_mut::<ROW>().0.iter_mut().enumerate() {
            let here = masks.equal(word / ROW as u32, index as u32);
            for (word, bits) in row.iter_mut().zip(&pattern) {
                *word |= here & bits;
            }
        }
    }
    wipe(&mut pattern, 0);
}
