//! Reed-Muller decoding with one block in each 16-bit lane, so that the transform has no shuffles.

use super::simd::Simd;
use crate::code::Symbols;
use crate::code::reed_muller::index_flip;
use crate::secret::wipe;
use crate::variant::Variant;

#[inline(always)]
pub(super) fn decode<S: Simd>(s: S, variant: Variant, vector: &[u64], symbols: &mut Symbols) {
    match variant.level.copies() {
        3 => decode_copies::<S, 3>(s, variant, vector, symbols),
        _ => decode_copies::<S, 5>(s, variant, vector, symbols),
    }
}

#[inline(always)]
fn decode_copies<S: Simd, const COPIES: usize>(
    s: S,
    variant: Variant,
    vector: &[u64],
    symbols: &mut Symbols,
) {
    let (len, lanes) = (variant.level.symbols(), S::BYTES / 2);
    let flip = index_flip(variant.revision) as u8;
    let blocks = &vector.as_chunks::<2>().0.as_chunks::<COPIES>().0[..len];
    // By copy, then by 16-bit piece of the word.
    let mut pieces = [[s.splat8(0); 8]; COPIES];
    let mut spectrum = [[s.splat8(0); 16]; 8];
    let mut peaks = [0u16; 32];
    for (blocks, symbols) in blocks.chunks(lanes).zip(symbols.chunks_mut(lanes)) {
        for (copy, pieces) in pieces.iter_mut().enumerate() {
            // Lanes past the last block repeat it.
            let word = |block: usize| &blocks[block.min(blocks.len() - 1)][copy];
            for (i, piece) in pieces.iter_mut().enumerate() {
                *piece = s.load_lanes([word(i), word(i + 8), word(i + 16), word(i + 24)]);
            }
            for _ in 0..3 {
                let previous = *pieces;
                for i in 0..4 {
                    [pieces[2 * i], pieces[2 * i + 1]] = s.zip16(previous[i], previous[i + 4]);
                }
            }
        }
        for (i, counts) in spectrum.iter_mut().enumerate() {
            *counts = count_zeros(s, &pieces, i);
            transform(s, counts);
        }
        s.store16(&mut peaks, peak::<S, COPIES>(s, &spectrum));
        // Adding a constant to every index only changes signs in the transform.
        for (symbol, &peak) in symbols.iter_mut().zip(&peaks[..blocks.len()]) {
            let flipped = peak as u8 & flip;
            *symbol = peak as u8 ^ ((flipped ^ (flipped >> 1) ^ (flipped >> 2)) << 7);
        }
    }
    wipe(&mut pieces, [s.splat8(0); 8]);
    wipe(&mut spectrum, [s.splat8(0); 16]);
    wipe(&mut peaks, 0);
}

/// How many copies have a zero at each bit of piece `i`. Four counts at a time add up in nibbles.
#[inline(always)]
fn count_zeros<S: Simd, const COPIES: usize>(
    s: S,
    pieces: &[[S::V; 8]; COPIES],
    i: usize,
) -> [S::V; 16] {
    let mut counts = [s.splat8(0); 16];
    for bit in 0..4 {
        let mut nibbles = s.splat16(0x1111 * COPIES as u16);
        for copy in pieces {
            let ones = s.and(s.shift_right16(copy[i], bit), s.splat16(0x1111));
            nibbles = s.sub16(nibbles, ones);
        }
        for nibble in 0..4 {
            counts[4 * nibble + bit] = s.and(s.shift_right16(nibbles, 4 * nibble), s.splat16(15));
        }
    }
    counts
}

/// Finishes the transform, and returns the index of its first peak with the sign in bit 7.
///
/// The values are half those of the specification, at most 320, so a magnitude and an inverted
/// index share 16 bits and one maximum finds both. A second maximum, over positive values only,
/// tells the sign.
#[inline(always)]
fn peak<S: Simd, const COPIES: usize>(s: S, spectrum: &[[S::V; 16]; 8]) -> S::V {
    let zero = s.splat8(0);
    let (mut best, mut best_positive) = (zero, zero);
    // Counts exceed votes by half the number of copies, which shows only at index 0.
    let mut bias = s.splat16(64 * COPIES as u16);
    for low in 0..16 {
        let mut values = [zero; 8];
        for (value, row) in values.iter_mut().zip(spectrum) {
            *value = row[low];
        }
        transform(s, &mut values);
        values[0] = s.sub16(values[0], bias);
        bias = zero;
        let mut rank = s.splat16(127 - low as u16);
        for value in values {
            best = s.max_unsigned16(best, s.or(s.shift_left16(s.abs16(value), 7), rank));
            let positive = s.or(s.shift_left16(s.max16(value, zero), 7), rank);
            best_positive = s.max_unsigned16(best_positive, positive);
            rank = s.sub16(rank, s.splat16(16));
        }
    }
    let sign = s.and(s.equal16(best, best_positive), s.splat16(128));
    s.xor(s.or(s.and(best, s.splat16(127)), sign), s.splat16(255))
}

/// The Walsh-Hadamard transform of 8 or 16 registers.
#[inline(always)]
fn transform<S: Simd, const N: usize>(s: S, values: &mut [S::V; N]) {
    for layer in 0..N.ilog2() {
        let previous = *values;
        for (i, value) in values.iter_mut().enumerate() {
            let partner = previous[i ^ (1 << layer)];
            *value = match (i >> layer) & 1 {
                0 => s.add16(partner, previous[i]),
                _ => s.sub16(partner, previous[i]),
            };
        }
    }
}
