//! HQC-5 multiplication by the Frobenius additive FFT, on AVX-512 with GFNI.
//!
//! A binary polynomial of 2^17 bits is fixed by its values at 4,096 points of GF(2^32), because
//! each value gives those at 31 conjugate points (Li, Chen, Kuo, Cheng and Yang, "Frobenius additive
//! fast Fourier transform"; for HQC, Chen, Chiu, Peng and Yang). A transform has three stages:
//!
//! 1. [`basis`] rewrites the polynomial in the basis of subspace polynomials.
//! 2. The top five butterfly layers, whose inputs are single bits, are one 32 by 32 bit matrix.
//! 3. Twelve layers of butterflies remain, in the field that [`tables`] describes.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::simd::Simd;
use super::token::Avx512;
use crate::Level;
use crate::backend::intrinsics::intrinsics;
use crate::ring::{Factor, Term, add_reduced};
use crate::secret::Words;

mod basis;
mod tables;

use tables::{Matrix, TABLES, Twiddle};

/// The words in a product, and in a spectrum.
const WORDS: usize = 2048;

/// 64 field elements: one register for each of their four bytes.
type Elements = [__m512i; 4];

/// [`Elements`] in memory.
type Stored = [u64; 32];

#[inline(always)]
pub(super) fn prepare(s: Avx512, vector: &[u64]) -> Factor {
    let mut bits = Words::zeroed(WORDS / 2);
    bits[..vector.len()].copy_from_slice(vector);
    basis::from_monomials(s, &mut bits);
    let mut spectrum = Words::zeroed(WORDS);
    let elements = &mut spectrum.as_chunks_mut().0[..64];
    pack(s, &bits, elements);
    for layer in (7..12).rev() {
        wide_layer::<true>(s, layer, elements);
    }
    for (block, pair) in elements.as_chunks_mut().0.iter_mut().enumerate() {
        let [low, high] = pair;
        let (mut a, mut b) = (s.load_elements(low), s.load_elements(high));
        (a, b) = butterfly::<true>(s, a, b, &narrow_twiddle(s, 6, block));
        for layer in (0..6).rev() {
            for i in 0..4 {
                [a[i], b[i]] = s.zip(a[i], b[i]);
            }
            (a, b) = butterfly::<true>(s, a, b, &narrow_twiddle(s, layer, block));
        }
        s.store_elements(low, a);
        s.store_elements(high, b);
    }
    Factor(spectrum)
}

#[inline(always)]
pub(super) fn multiply_add(s: Avx512, common: &Factor, terms: &mut [Term<'_>]) {
    let (mut spectrum, mut bits) = (Words::zeroed(WORDS), Words::zeroed(WORDS));
    let elements = &mut spectrum.as_chunks_mut().0[..64];
    for (factor, sum) in terms {
        let (left, right) = (common.0.as_chunks().0, factor.0.as_chunks().0);
        for (block, [low, high]) in elements.as_chunks_mut().0.iter_mut().enumerate() {
            let mut a = pointwise(s, &left[2 * block], &right[2 * block]);
            let mut b = pointwise(s, &left[2 * block + 1], &right[2 * block + 1]);
            for layer in 0..6 {
                (a, b) = butterfly::<false>(s, a, b, &narrow_twiddle(s, layer, block));
                for i in 0..4 {
                    [a[i], b[i]] = s.unzip(a[i], b[i]);
                }
            }
            (a, b) = butterfly::<false>(s, a, b, &narrow_twiddle(s, 6, block));
            s.store_elements(low, a);
            s.store_elements(high, b);
        }
        for layer in 7..12 {
            wide_layer::<false>(s, layer, elements);
        }
        unpack(s, elements, &mut bits);
        basis::to_monomials(s, &mut bits);
        add_reduced(Level::Hqc5, &bits, sum);
    }
}

/// Makes element `i` from bits `i + 4096 j`. An operand has none beyond `j = 15`.
#[inline(always)]
fn pack(s: Avx512, bits: &[u64], elements: &mut [Stored]) {
    let bits = &bits[..WORDS / 2];
    for (column, elements) in elements.as_chunks_mut::<8>().0.iter_mut().enumerate() {
        let mut planes = [[s.splat8(0); 8]; 2];
        for (plane, rows) in planes.iter_mut().enumerate() {
            for (j, row) in rows.iter_mut().enumerate() {
                *row = s.load64(&bits[64 * (8 * plane + j) + 8 * column..]);
            }
            for _ in 0..3 {
                let previous = *rows;
                for k in 0..4 {
                    [rows[2 * k], rows[2 * k + 1]] = s.zip(previous[k], previous[k + 4]);
                }
            }
        }
        for (k, stored) in elements.iter_mut().enumerate() {
            let bytes = [
                s.transpose_bits(planes[0][k]),
                s.transpose_bits(planes[1][k]),
            ];
            s.store_elements(stored, apply(s, &TABLES.pack, &bytes));
        }
    }
}

/// Undoes [`pack`], for all 32 values of `j`.
#[inline(always)]
fn unpack(s: Avx512, elements: &mut [Stored], bits: &mut [u64]) {
    let bits = &mut bits[..WORDS];
    for (column, elements) in elements.as_chunks_mut::<8>().0.iter_mut().enumerate() {
        for stored in elements.iter_mut() {
            s.store_elements(stored, apply(s, &TABLES.unpack, &s.load_elements(stored)));
        }
        for plane in 0..4 {
            let mut rows = [s.splat8(0); 8];
            for (row, stored) in rows.iter_mut().zip(elements.iter()) {
                *row = s.transpose_bits(s.load64(&stored[8 * plane..]));
            }
            for _ in 0..3 {
                let previous = rows;
                for k in 0..4 {
                    [rows[k], rows[k + 4]] = s.unzip(previous[2 * k], previous[2 * k + 1]);
                }
            }
            for (j, row) in rows.iter().enumerate() {
                s.store64(&mut bits[64 * (8 * plane + j) + 8 * column..], *row);
            }
        }
    }
}

#[inline(always)]
fn apply<const N: usize>(s: Avx512, matrix: &Matrix, bytes: &[__m512i; N]) -> Elements {
    let mut result = [s.splat8(0); 4];
    for (sum, blocks) in result.iter_mut().zip(matrix) {
        for (byte, block) in bytes.iter().zip(blocks) {
            *sum = s.xor(*sum, s.affine(*byte, *block));
        }
    }
    result
}

/// A layer whose butterflies join different registers, so each has a single twiddle.
#[inline(always)]
fn wide_layer<const FORWARD: bool>(s: Avx512, layer: usize, elements: &mut [Stored]) {
    let half = 1 << (layer - 6);
    for block in 0..32 >> (layer - 6) {
        let twiddle = broadcast(s, &TABLES.twiddles[layer][block]);
        let (lows, highs) = elements[2 * half * block..][..2 * half].split_at_mut(half);
        for (low, high) in lows.iter_mut().zip(highs) {
            let (a, b) =
                butterfly::<FORWARD>(s, s.load_elements(low), s.load_elements(high), &twiddle);
            s.store_elements(low, a);
            s.store_elements(high, b);
        }
    }
}

/// The twiddles of a layer within one block of 128 elements. They differ from lane to lane only by
/// an element of GF(256), which enters four of the nine factors.
#[inline(always)]
fn narrow_twiddle(s: Avx512, layer: usize, block: usize) -> [__m512i; 9] {
    let mut twiddle = broadcast(s, &TABLES.twiddles[layer][block]);
    for i in [0, 2, 6, 8] {
        twiddle[i] = s.xor(twiddle[i], s.load(&TABLES.lanes[layer]));
    }
    twiddle
}

#[inline(always)]
fn broadcast(s: Avx512, twiddle: &Twiddle) -> [__m512i; 9] {
    let mut registers = [s.splat8(0); 9];
    for (register, factor) in registers.iter_mut().zip(twiddle) {
        *register = s.splat32(*factor);
    }
    registers
}

#[inline(always)]
fn butterfly<const FORWARD: bool>(
    s: Avx512,
    a: Elements,
    b: Elements,
    twiddle: &[__m512i; 9],
) -> (Elements, Elements) {
    if FORWARD {
        let a = add(s, a, mul(s, b, twiddle));
        (a, add(s, a, b))
    } else {
        let b = add(s, a, b);
        (add(s, a, mul(s, b, twiddle)), b)
    }
}

/// Derives the nine factors as [`tables`] does for a twiddle, and multiplies.
#[inline(always)]
fn pointwise(s: Avx512, left: &Stored, right: &Stored) -> Elements {
    let [t0, t1, t2, t3] = s.load_elements(right);
    let c = s.splat8(tables::C);
    let scaled = [s.mul8(c, s.mul8(c, t3)), s.mul8(c, s.xor(t2, t3))];
    let mut factors = [c; 9];
    let halves = [[t0, t1], scaled, [s.xor(t0, t2), s.xor(t1, t3)]];
    for (factors, [low, high]) in factors.as_chunks_mut().0.iter_mut().zip(halves) {
        *factors = [low, s.mul8(c, high), s.xor(low, high)];
    }
    mul(s, s.load_elements(left), &factors)
}

/// Two levels of Karatsuba, with the reductions already folded into the `factors`.
#[inline(always)]
fn mul(s: Avx512, [x0, x1, x2, x3]: Elements, factors: &[__m512i; 9]) -> Elements {
    let mut halves = [[x0, x1], [x2, x3], [s.xor(x0, x2), s.xor(x1, x3)]];
    for (half, factors) in halves.iter_mut().zip(factors.as_chunks::<3>().0) {
        let [low, high] = *half;
        let shared = s.mul8(low, factors[0]);
        *half = [
            s.xor(shared, s.mul8(high, factors[1])),
            s.xor(shared, s.mul8(s.xor(low, high), factors[2])),
        ];
    }
    let [shared, low, high] = halves;
    add(
        s,
        [shared[0], shared[1], shared[0], shared[1]],
        [low[0], low[1], high[0], high[1]],
    )
}

#[inline(always)]
fn add(s: Avx512, a: Elements, b: Elements) -> Elements {
    [
        s.xor(a[0], b[0]),
        s.xor(a[1], b[1]),
        s.xor(a[2], b[2]),
        s.xor(a[3], b[3]),
    ]
}

impl Avx512 {
    intrinsics! {
        fn load_elements(self, stored: &Stored) -> Elements { transmute::<Stored, _>(*stored) }
        fn store_elements(self, stored: &mut Stored, elements: Elements) {
            *stored = transmute::<Elements, Stored>(elements);
        }
        fn splat32(self, value: u32) -> __m512i { _mm512_set1_epi32(value as i32) }
        fn mul8(self, a: __m512i, b: __m512i) -> __m512i { _mm512_gf2p8mul_epi8(a, b) }
    }
}
