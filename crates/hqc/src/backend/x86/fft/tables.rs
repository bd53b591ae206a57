//! The FFT's field and constants, worked out by the compiler.
//!
//! GF(2^16) is GFNI's field with a root `u` of `u^2 + u + C`, and GF(2^32) adds a root `v` of
//! `v^2 + v + C u`. The bytes of an element are its coefficients of `1`, `u`, `v` and `u v`.
//!
//! `b[0] = 1, b[1], ...` is a Cantor basis: `b[i]^2 + b[i] = b[i - 1]`. The points are `b[28]` plus
//! the span of `b[0..12]`, and the `i`th subspace polynomial sends `b[j]` to `b[j - i]`.

use super::super::field::affine_matrix;
use crate::Revision;
use crate::code::field::Field;

/// An element of trace 1, which makes both quadratics irreducible.
pub(super) const C: u8 = 0x20;

/// A bit matrix in 8 by 8 blocks, by output byte and then by input byte.
pub(super) type Matrix = [[u64; 4]; 4];

/// The nine bytes that a product with one element needs, each repeated to fill a broadcast.
pub(super) type Twiddle = [u32; 9];

pub(super) struct Tables {
    pub(super) pack: Matrix,
    pub(super) unpack: Matrix,
    /// By layer and block. Below layer 6, for the first butterflies of each 128 elements.
    pub(super) twiddles: [[Twiddle; 32]; 12],
    /// What each lane adds to that. Each interleaving moves a bit of the block number into the lane's.
    pub(super) lanes: [[u8; 64]; 7],
}

pub(super) static TABLES: Tables = {
    let basis = cantor_basis();
    // The value, at every point, of basis polynomial `4096 j`.
    let mut images = [1; 32];
    let mut j = 1usize;
    while j < 32 {
        images[j] = mul32(images[j & (j - 1)], basis[16 - j.trailing_zeros() as usize]);
        j += 1;
    }
    let mut tables = Tables {
        pack: blocks(images),
        unpack: blocks(invert(images)),
        twiddles: [[[0; 9]; 32]; 12],
        lanes: [[0; 64]; 7],
    };
    let mut cell = 0;
    while cell < 12 * 32 {
        let (layer, block) = (cell / 32, cell % 32);
        let first = point(&basis, 2 * (block << 6usize.saturating_sub(layer)));
        tables.twiddles[layer][block] = factors(basis[28 - layer] ^ first);
        cell += 1;
    }
    let mut cell = 0;
    while cell < 7 * 64 {
        let (layer, lane) = (cell / 64, cell % 64);
        tables.lanes[layer][lane] = point(&basis, 2 * (lane % (64 >> layer))) as u8;
        cell += 1;
    }
    tables
};

/// Applying `x^2 + x` 31 times gives the trace, so any element of trace 1 can be `b[31]`.
const fn cantor_basis() -> [u32; 32] {
    let (mut basis, mut bit) = ([0; 32], 32);
    while basis[0] != 1 {
        bit -= 1;
        basis[31] = 1 << bit;
        let mut i = 31;
        while i > 0 {
            basis[i - 1] = mul32(basis[i], basis[i]) ^ basis[i];
            i -= 1;
        }
    }
    basis
}

const fn point(basis: &[u32; 32], mut index: usize) -> u32 {
    let mut sum = 0;
    while index != 0 {
        sum ^= basis[index.trailing_zeros() as usize];
        index &= index - 1;
    }
    sum
}

/// In either extension, with `w^2 = w + k`, the product of `x0 + x1 w` and `t0 + t1 w` is
/// `x0 t0 + x1 (k t1)` plus `w` times `x0 t0 + (x0 + x1) (t0 + t1)`.
const fn factors(element: u32) -> Twiddle {
    let (low, high) = (element as u16, (element >> 16) as u16);
    let halves = [low, mul16(high, (C as u16) << 8), low ^ high];
    let (mut factors, mut i) = ([0; 9], 0);
    while i < 3 {
        let [low, high] = halves[i].to_le_bytes();
        factors[3 * i] = u32::from_le_bytes([low; 4]);
        factors[3 * i + 1] = u32::from_le_bytes([mul8(C, high); 4]);
        factors[3 * i + 2] = u32::from_le_bytes([low ^ high; 4]);
        i += 1;
    }
    factors
}

const fn mul8(a: u8, b: u8) -> u8 {
    Field::of(Revision::V5_1).mul(a, b)
}

const fn mul16(a: u16, b: u16) -> u16 {
    let ([a0, a1], [b0, b1]) = (a.to_le_bytes(), b.to_le_bytes());
    let shared = mul8(a0, b0);
    u16::from_le_bytes([
        shared ^ mul8(C, mul8(a1, b1)),
        shared ^ mul8(a0 ^ a1, b0 ^ b1),
    ])
}

const fn mul32(a: u32, b: u32) -> u32 {
    let (a0, a1, b0, b1) = (a as u16, (a >> 16) as u16, b as u16, (b >> 16) as u16);
    let shared = mul16(a0, b0);
    let low = shared ^ mul16((C as u16) << 8, mul16(a1, b1));
    low as u32 | ((shared ^ mul16(a0 ^ a1, b0 ^ b1)) as u32) << 16
}

/// Gauss-Jordan elimination on the map that sends bit `j` to `images[j]`.
const fn invert(mut images: [u32; 32]) -> [u32; 32] {
    let (mut preimages, mut i) = ([0; 32], 0);
    while i < 32 {
        preimages[i] = 1 << i;
        i += 1;
    }
    let mut bit = 0;
    while bit < 32 {
        let mut pivot = bit;
        while (images[pivot] >> bit) & 1 == 0 {
            pivot += 1;
        }
        images.swap(bit, pivot);
        preimages.swap(bit, pivot);
        let mut i = 0;
        while i < 32 {
            if i != bit && (images[i] >> bit) & 1 == 1 {
                images[i] ^= images[bit];
                preimages[i] ^= preimages[bit];
            }
            i += 1;
        }
        bit += 1;
    }
    preimages
}

const fn blocks(images: [u32; 32]) -> Matrix {
    let (mut matrix, mut cell) = ([[0; 4]; 4], 0);
    while cell < 16 {
        let (output, input) = (cell / 4, cell % 4);
        let (mut bytes, mut j) = ([0; 8], 0);
        while j < 8 {
            bytes[j] = images[8 * input + j].to_le_bytes()[output];
            j += 1;
        }
        matrix[output][input] = affine_matrix(bytes);
        cell += 1;
    }
    matrix
}
