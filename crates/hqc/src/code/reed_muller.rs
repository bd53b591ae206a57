//! The Reed-Muller code RM(1,7), each word repeated three or five times.

use super::Symbols;
use crate::secret::{Masks, wipe};
use crate::variant::{Revision, Variant};

/// What the revision adds to the index of each bit in a word.
pub(crate) const fn index_flip(revision: Revision) -> usize {
    match revision {
        Revision::V5_1 => 7,
        Revision::V2026_02 => 0,
    }
}

/// Adds the repeated word of each symbol to its block of `vector`.
pub(crate) fn add_words(variant: Variant, symbols: &[u8], vector: &mut [u64]) {
    /// Bit `j` of row `i` is bit `i` of `j`.
    const ROWS: [u64; 6] = [
        0xaaaa_aaaa_aaaa_aaaa,
        0xcccc_cccc_cccc_cccc,
        0xf0f0_f0f0_f0f0_f0f0,
        0xff00_ff00_ff00_ff00,
        0xffff_0000_ffff_0000,
        0xffff_ffff_0000_0000,
    ];
    let (masks, copies) = (Masks::new(), variant.level.copies());
    let flip = index_flip(variant.revision) as u64;
    let rows: [u64; 6] = std::array::from_fn(|i| ROWS[i] ^ masks.bit(flip, i));
    let words = vector.as_chunks_mut::<2>().0;
    for (block, &symbol) in symbols.iter().enumerate() {
        let bit = |i| masks.bit(symbol.into(), i);
        let low = (0..6).fold(bit(7), |sum, i| sum ^ (bit(i) & rows[i]));
        let high = low ^ bit(6);
        for word in &mut words[block * copies..][..copies] {
            *word = [word[0] ^ low, word[1] ^ high];
        }
    }
}

/// Decodes each block to the first peak of its Walsh-Hadamard transform.
pub(crate) fn decode(variant: Variant, vector: &[u64], symbols: &mut Symbols) {
    let (masks, level) = (Masks::new(), variant.level);
    let (copies, flip) = (level.copies(), index_flip(variant.revision));
    let words = vector.as_chunks::<2>().0;
    let mut spectrum = [0i16; 128];
    let mut previous = spectrum;
    for (block, symbol) in symbols[..level.symbols()].iter_mut().enumerate() {
        spectrum.fill(copies as i16);
        for word in &words[block * copies..][..copies] {
            for (j, vote) in spectrum.iter_mut().enumerate() {
                let bit = (word[j / 64] >> ((j ^ flip) % 64)) as i16 & 1;
                *vote = vote.wrapping_sub(bit << 1);
            }
        }
        for _ in 0..7 {
            previous = spectrum;
            for (i, [even, odd]) in previous.as_chunks().0.iter().enumerate() {
                spectrum[i] = even.wrapping_add(*odd);
                spectrum[i + 64] = even.wrapping_sub(*odd);
            }
        }
        let mut peak = 0;
        for (i, &value) in spectrum.iter().enumerate() {
            let negative = masks.bit(value as u64, 15) as u32;
            let height = (value as u32 ^ negative).wrapping_sub(negative);
            let candidate = (height << 8) | (negative & 128) | i as u32;
            peak ^= masks.less(peak >> 8, height) as u32 & (peak ^ candidate);
        }
        *symbol = peak as u8;
    }
    wipe(&mut spectrum, 0);
    wipe(&mut previous, 0);
}
