//! Fixed-weight sampling in vector registers.

use std::arch::x86_64::__m512i;

use super::simd::Simd;
use super::token::Avx512;
use crate::Level;
use crate::secret::wipe;
use crate::support::{Flags, Support};

/// Flags each entry whose value recurs later.
#[inline(always)]
pub(super) fn find_recurrences<S: Simd>(s: S, support: &Support, recurs: &mut Flags) {
    let (weight, lanes) = (support.weight, S::BYTES / 2);
    let indices = s.load16(&const { counting16() });
    for first in (0..weight).step_by(lanes) {
        let entries = s.load16(&support.positions[first..]);
        let (own, later) = support.positions[first..weight].split_at(lanes.min(weight - first));
        let (mut found, mut index) = (s.splat8(0), s.splat8(0));
        for &position in own {
            let earlier = s.less16(indices, index);
            found = s.or(
                found,
                s.and(earlier, s.equal16(entries, s.splat16(position))),
            );
            index = s.add16(index, s.splat16(1));
        }
        for &position in later {
            found = s.or(found, s.equal16(entries, s.splat16(position)));
        }
        s.store16(&mut recurs[first..], found);
    }
}

/// Places eight positions with each product by a bit matrix.
///
/// As in [`scatter_by_shuffles`], each output byte gets flags that say which of the positions fall
/// in it. Column `p` of the matrix holds the bit of position `p`, if that is in the same register.
#[inline(always)]
pub(super) fn scatter_by_matrices(s: Avx512, _: Level, support: &Support, vector: &mut [u64]) {
    const OCTETS: usize = 4;
    let (mut rows, mut matrices) = ([[0; 64]; 2], [[0; 8]; OCTETS]);
    for positions in
        support.positions[..support.weight.next_multiple_of(8 * OCTETS)].chunks(8 * OCTETS)
    {
        let positions = s.load16(positions);
        // A matrix has its rows from the highest bit down.
        let bits = digit_flags(s, s.xor(positions, s.splat16(7)), 0, 7);
        let bytes = digit_flags(s, positions, 3, 7);
        let words = digit_flags(s, positions, 6, 7);
        let registers = digit_flags(s, positions, 9, 7);
        s.store(&mut rows[0], digit_flags(s, positions, 12, 15));
        s.store(
            &mut rows[1],
            digit_flags(s, s.xor(positions, s.splat16(8 << 12)), 12, 15),
        );

        let mut places = [positions; OCTETS];
        for octet in 0..OCTETS {
            places[octet] = both_digits(s, octet, bytes, words);
            s.store64(&mut matrices[octet], both_digits(s, octet, bits, registers));
        }
        for (row, words) in vector.as_chunks_mut::<64>().0.iter_mut().enumerate() {
            let mut here = places;
            for (octet, flags) in here.iter_mut().enumerate() {
                *flags = s.and(*flags, s.splat8(rows[row / 8][8 * octet + row % 8]));
            }
            for (k, words) in words.as_chunks_mut::<8>().0.iter_mut().enumerate() {
                let mut register = s.load64(words);
                for (flags, matrices) in here.iter().zip(&matrices) {
                    register = s.xor(register, s.affine(*flags, matrices[k]));
                }
                s.store64(words, register);
            }
        }
    }
    wipe(&mut rows, [0; 64]);
    wipe(&mut matrices, [0; 8]);
}

/// Gives each eight positions a word. Bit `p` of its byte `v` says whether the digit
/// `position >> start & mask` of the `p`th of them is `v`.
#[inline(always)]
fn digit_flags(s: Avx512, positions: __m512i, start: usize, mask: u8) -> __m512i {
    let shifted = s.shift_right16(positions, start);
    let digits = s.and(s.unzip(shifted, shifted)[0], s.splat8(mask));
    let powers = s.load_lanes([&[0x8040_2010_0804_0201, 0]; 4]);
    s.transpose_bits(s.shuffle(powers, digits))
}

/// Byte `8 j + i` flags the positions of one octet whose `low` digit is `i` and `high` digit is `j`.
#[inline(always)]
fn both_digits(s: Avx512, octet: usize, low: __m512i, high: __m512i) -> __m512i {
    let (counting, first) = (s.load(&const { counting8() }), s.splat8(8 * octet as u8));
    let i = s.or(first, s.and(counting, s.splat8(7)));
    let j = s.or(first, s.and(s.shift_right16(counting, 3), s.splat8(7)));
    s.and(s.pick_bytes(low, i), s.pick_bytes(high, j))
}

/// Places four positions with each byte shuffle.
///
/// The vector is cut into rows of eight registers, so a position is a row, a register, a byte and a
/// bit. For four positions, each output byte gets a 4-bit index that says which of them fall in its
/// register and byte. It selects from a table of the 16 sums of their bits, from which positions in
/// other rows are left out.
#[inline(always)]
pub(super) fn scatter_by_shuffles<S: Simd>(
    s: S,
    level: Level,
    support: &Support,
    vector: &mut [u64],
) {
    const BATCH: usize = 6;
    let zero = s.splat8(0);
    let nibbles = s.and(s.load(&const { counting8() }), s.splat8(15));
    let mut batch = [Quartet {
        sums: zero,
        indices: [zero; 8],
        rows: [0; 64],
    }; BATCH];
    let vector = &mut vector[..level.ring_bits().div_ceil(64).next_multiple_of(S::BYTES)];
    for positions in support.positions.as_chunks().0[..support.weight.div_ceil(4)].chunks(BATCH) {
        let batch = &mut batch[..positions.len()];
        for (quartet, positions) in batch.iter_mut().zip(positions) {
            quartet.set(s, positions);
        }
        for (row, words) in vector.chunks_exact_mut(S::BYTES).enumerate() {
            let mut registers = [zero; 8];
            for (k, register) in registers.iter_mut().enumerate() {
                *register = s.load64(&words[k * S::BYTES / 8..]);
            }
            for quartet in &*batch {
                let sums = s.shuffle(
                    quartet.sums,
                    s.and(nibbles, s.splat8(quartet.rows[row % 64])),
                );
                for (register, indices) in registers.iter_mut().zip(&quartet.indices) {
                    *register = s.xor(*register, s.shuffle(sums, *indices));
                }
            }
            for (k, register) in registers.iter().enumerate() {
                s.store64(&mut words[k * S::BYTES / 8..], *register);
            }
        }
    }
    wipe(
        &mut batch,
        Quartet {
            sums: zero,
            indices: [zero; 8],
            rows: [0; 64],
        },
    );
}

/// Four positions. Bit `p` of each index or row entry stands for the `p`th of them.
#[derive(Clone, Copy)]
struct Quartet<S: Simd> {
    sums: S::V,
    indices: [S::V; 8],
    rows: [u8; 64],
}

impl<S: Simd> Quartet<S> {
    #[inline(always)]
    fn set(&mut self, s: S, positions: &[u16; 4]) {
        let counting = s.load(&const { counting8() });
        let (zero, seven) = (s.splat8(0), s.splat8(7));
        let powers = s.load64(&[0x8040_2010_0804_0201; 8]);
        let byte_bits = S::BYTES.ilog2() as usize;
        let [mut sums, mut bytes, mut registers, mut rows] = [zero; 4];
        for (p, &position) in positions.iter().enumerate() {
            let (flag, position) = (s.splat8(1 << p), s.splat16(position));
            let bit = field(s, position, 0, 3);
            let byte = field(s, position, 3, byte_bits);
            let register = field(s, position, 3 + byte_bits, 3);
            let row = field(s, position, 6 + byte_bits, 10 - byte_bits);
            sums = s.xor(
                sums,
                s.and(
                    s.shuffle(powers, bit),
                    s.equal8(s.and(counting, flag), flag),
                ),
            );
            bytes = s.or(bytes, s.and(flag, s.equal8(byte, counting)));
            registers = s.or(
                registers,
                s.and(flag, s.equal8(register, s.and(counting, seven))),
            );
            rows = s.or(rows, s.and(flag, s.equal8(row, counting)));
        }
        self.sums = sums;
        s.store(&mut self.rows, rows);
        for (k, indices) in self.indices.iter_mut().enumerate() {
            *indices = s.and(bytes, s.shuffle(registers, s.splat8(k as u8)));
        }
    }
}

/// `len` bits of a 16-bit value that is in every lane, copied to every byte.
#[inline(always)]
fn field<S: Simd>(s: S, value: S::V, start: usize, len: usize) -> S::V {
    s.and(
        s.shuffle(s.shift_right16(value, start), s.splat8(0)),
        s.splat8((1 << len) - 1),
    )
}

const fn counting8() -> [u8; 64] {
    let (mut values, mut i) = ([0; 64], 0);
    while i < 64 {
        values[i] = i as u8;
        i += 1;
    }
    values
}

const fn counting16() -> [u16; 32] {
    let (mut values, mut i) = ([0; 32], 0);
    while i < 32 {
        values[i] = i as u16;
        i += 1;
    }
    values
}
