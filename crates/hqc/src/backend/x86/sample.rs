//! Fixed-weight sampling in vector registers.

use super::simd::Simd;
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

/// Places four positions with each byte shuffle.
///
/// The vector is cut into rows of eight registers, so a position is a row, a register, a byte and a
/// bit. For four positions, each output byte gets a 4-bit index that says which of them fall in its
/// register and byte. It selects from a table of the 16 sums of their bits, from which positions in
/// other rows are left out.
#[inline(always)]
pub(super) fn scatter<S: Simd>(s: S, level: Level, support: &Support, vector: &mut [u64]) {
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
