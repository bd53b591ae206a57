//! Conversion between monomials and the basis of subspace polynomials (Lin, Al-Naffouri, Han and
//! Chung).
//!
//! With a Cantor basis every step is the same: in each block of `2 H` bits, divide by `X^H + X^D`,
//! leaving the quotient in the upper half and the remainder in the lower. A step `(h, d)` has
//! `H = 2^h` and `D = 2^d`.

use std::arch::x86_64::*;

use super::super::simd::Simd;
use super::super::token::Avx512;
use crate::backend::intrinsics::intrinsics;

/// Calls `$step` for each pair: in order if `$forward`, else in reverse.
macro_rules! steps {
    ($forward:ident, $step:ident $arguments:tt:) => {};
    ($forward:ident, $step:ident $arguments:tt: ($h:literal, $d:literal) $($rest:tt)*) => {
        if $forward {
            $step::<$forward, { 1 << $h }, { 1 << $d }> $arguments;
        }
        steps!($forward, $step $arguments: $($rest)*);
        if !$forward {
            $step::<$forward, { 1 << $h }, { 1 << $d }> $arguments;
        }
    };
}

/// Converts the 2^16 bits of an operand.
#[inline(always)]
pub(super) fn from_monomials(s: Avx512, bits: &mut [u64]) {
    across_registers::<true>(s, bits);
    within_registers::<true>(s, bits);
}

/// Converts the 2^17 bits of a product back.
#[inline(always)]
pub(super) fn to_monomials(s: Avx512, bits: &mut [u64]) {
    within_registers::<false>(s, bits);
    across_registers::<false>(s, bits);
    divide_blocks::<false, { 1 << 16 }, 1>(s, bits);
}

/// Expands in powers of `X^256 + X`, then converts the polynomial in that variable.
#[inline(always)]
fn across_registers<const FORWARD: bool>(s: Avx512, bits: &mut [u64]) {
    steps!(FORWARD, divide_blocks(s, bits):
        (15, 7) (14, 6) (13, 5) (12, 4) (11, 3) (10, 2) (9, 1) (8, 0)
        (15, 11) (14, 10) (13, 9) (12, 8)
        (15, 13) (14, 12) (15, 14) (13, 12)
        (11, 9) (10, 8) (11, 10) (9, 8)
    );
}

/// Converts each 256-bit coefficient of that expansion.
#[inline(always)]
fn within_registers<const FORWARD: bool>(s: Avx512, bits: &mut [u64]) {
    // Each step waits for the last, so several registers go side by side.
    for words in bits.as_chunks_mut::<{ 8 * ABREAST }>().0 {
        let mut registers = [s.splat8(0); ABREAST];
        for (i, register) in registers.iter_mut().enumerate() {
            *register = s.load64(&words[8 * i..]);
        }
        steps!(FORWARD, divide_registers(s, &mut registers):
            (7, 3) (6, 2) (5, 1) (4, 0)
            (7, 5) (6, 4) (7, 6) (5, 4)
            (3, 1) (2, 0) (3, 2) (1, 0)
        );
        for (i, register) in registers.iter().enumerate() {
            s.store64(&mut words[8 * i..], *register);
        }
    }
}

const ABREAST: usize = 4;

/// The top `D` bits of the upper half wrap round to its bottom. Then the upper half, moved up by
/// `D`, is added to the lower.
#[inline(always)]
fn divide_blocks<const FORWARD: bool, const H: usize, const D: usize>(s: Avx512, bits: &mut [u64]) {
    if H < 512 {
        for words in bits.as_chunks_mut::<8>().0 {
            let mut registers = [s.load64(words)];
            divide_registers::<FORWARD, H, D>(s, &mut registers);
            s.store64(words, registers[0]);
        }
        return;
    }
    for block in bits.chunks_exact_mut(2 * H / 64) {
        let (low, high) = block.split_at_mut(H / 64);
        if FORWARD {
            wrap::<H, D>(s, high);
        }
        let mut below = s.splat8(0);
        for i in (D / 512 * 8..H / 64).step_by(8) {
            let source = s.load64(&high[i - D / 512 * 8..]);
            let sum = s.xor(s.load64(&low[i..]), shift_up::<D>(s, below, source));
            s.store64(&mut low[i..], sum);
            below = source;
        }
        if !FORWARD {
            wrap::<H, D>(s, high);
        }
    }
}

#[inline(always)]
fn wrap<const H: usize, const D: usize>(s: Avx512, high: &mut [u64]) {
    for i in (0..D.div_ceil(64)).step_by(8) {
        let top = s.load64(&high[(H - D) / 512 * 8 + i..]);
        let top = if D < 512 {
            shift_up::<D>(s, top, s.splat8(0))
        } else {
            top
        };
        let sum = s.xor(s.load64(&high[i..]), top);
        s.store64(&mut high[i..], sum);
    }
}

/// `register` moved up by `D mod 512` bits, with the top of `below` coming in.
#[inline(always)]
fn shift_up<const D: usize>(s: Avx512, below: __m512i, register: __m512i) -> __m512i {
    let whole = s.words_from(below, register, 8 - D % 512 / 64);
    match D % 64 {
        0 => whole,
        bits => s.funnel_up(s.words_from(below, register, 7), whole, bits),
    }
}

/// The same division for blocks that fit a register. Both of its additions move bits down by `H - D`.
#[inline(always)]
fn divide_registers<const FORWARD: bool, const H: usize, const D: usize>(
    s: Avx512,
    registers: &mut [__m512i],
) {
    let wrapped = s.load64(&const { mask(2 * H, H, H + D) });
    let added = s.load64(&const { mask(2 * H, D, H) });
    for targets in if FORWARD {
        [wrapped, added]
    } else {
        [added, wrapped]
    } {
        for register in registers.iter_mut() {
            let moved = if 2 * H <= 64 {
                s.shift_words_down(*register, H - D)
            } else if D.is_multiple_of(8) {
                s.permute_bytes(*register, *register, &const { bytes_from((H - D) / 8) })
            } else {
                let above = s.words_from(*register, *register, H / 64);
                s.funnel_up(
                    s.words_from(*register, *register, (H / 64).saturating_sub(1)),
                    above,
                    D,
                )
            };
            *register = s.xor(*register, s.and(moved, targets));
        }
    }
}

impl Avx512 {
    intrinsics! {
        fn words_from(self, low: __m512i, high: __m512i, first: usize) -> __m512i {
            let sources = _mm512_add_epi64(_mm512_setr_epi64(0, 1, 2, 3, 4, 5, 6, 7), _mm512_set1_epi64(first as i64));
            _mm512_permutex2var_epi64(low, sources, high)
        }
        fn funnel_up(self, below: __m512i, words: __m512i, bits: usize) -> __m512i {
            _mm512_shldv_epi64(words, below, _mm512_set1_epi64(bits as i64))
        }
        fn shift_words_down(self, words: __m512i, bits: usize) -> __m512i {
            _mm512_srl_epi64(words, _mm_cvtsi32_si128(bits as i32))
        }
    }
}

/// Ones from bit `start` up to `end` of each block.
const fn mask(block: usize, start: usize, end: usize) -> [u64; 8] {
    let (mut words, mut bit) = ([0; 8], 0);
    while bit < 512 {
        words[bit / 64] |= ((start <= bit % block && bit % block < end) as u64) << (bit % 64);
        bit += 1;
    }
    words
}

const fn bytes_from(first: usize) -> [u8; 64] {
    let (mut sources, mut i) = ([0; 64], 0);
    while i < 64 {
        sources[i] = ((first + i) % 64) as u8;
        i += 1;
    }
    sources
}
