//! The top of the Toom-Cook and Karatsuba multiplication.
//!
//! Two steps cut each operand into 15 or 25 leaves. The products of leaves are independent, so
//! [`karatsuba`] works on one in each 128-bit lane and never moves data between lanes.
//!
//! | Level | Words | Steps | Leaves | Words in a leaf |
//! |---|---|---|---|---|
//! | HQC-1 | 282 | Toom-3, Karatsuba | 15 | 48 |
//! | HQC-3 | 570 | Toom-3, Karatsuba | 15 | 96 |
//! | HQC-5 | 912 | Toom-3, Toom-3 | 25 | 104 |

use super::karatsuba::{self, Clmul, Size, Size24, Size48, Size52};
use super::{Factor, Term, add, add_reduced};
use crate::Level;
use crate::secret::{Words, wipe};

#[inline(always)]
pub(crate) fn prepare(level: Level, vector: &[u64]) -> Factor {
    match level {
        Level::Hqc1 => split::<Toom3<94>, Halves<48>>(vector),
        Level::Hqc3 => split::<Toom3<190>, Halves<96>>(vector),
        Level::Hqc5 => split::<Toom3<304>, Toom3<102>>(vector),
    }
}

/// Adds `common` times each term's factor to that term's vector.
#[inline(always)]
pub(crate) fn multiply_add<C: Clmul>(c: C, level: Level, common: &Factor, terms: &mut [Term<'_>]) {
    match level {
        Level::Hqc1 => {
            multiply::<C, Toom3<94>, Halves<48>, Size24, { 8 * 24 }>(c, level, common, terms)
        }
        Level::Hqc3 => {
            multiply::<C, Toom3<190>, Halves<96>, Size48, { 8 * 48 }>(c, level, common, terms)
        }
        Level::Hqc5 => {
            multiply::<C, Toom3<304>, Toom3<102>, Size52, { 8 * 52 }>(c, level, common, terms)
        }
    }
}

#[inline(always)]
fn split<Outer: Step, Inner: Step>(vector: &[u64]) -> Factor {
    const { assert!(Outer::PART == Inner::WHOLE) };
    let mut parts = Words::zeroed(Outer::PARTS * Outer::PART);
    Outer::split(vector, &mut parts);
    let mut leaves = Words::zeroed(Outer::PARTS * Inner::PARTS * Inner::PART);
    for i in 0..Outer::PARTS {
        Inner::split(
            &parts[i * Outer::PART..],
            &mut leaves[i * Inner::PARTS * Inner::PART..],
        );
    }
    Factor(leaves)
}

#[inline(always)]
fn multiply<C: Clmul, Outer: Step, Inner: Step, Leaf: Size, const REGISTERS: usize>(
    c: C,
    level: Level,
    common: &Factor,
    terms: &mut [Term<'_>],
) {
    const { assert!(Inner::PART == 2 * Leaf::LEN && REGISTERS >= 8 * Leaf::LEN) };
    let (leaves, len) = (Outer::PARTS * Inner::PARTS, Inner::PART);
    // The leaves of all terms are one queue, so that only the last batch has idle lanes.
    let jobs = leaves * terms.len();
    let mut products = Words::zeroed(jobs.next_multiple_of(C::LANES) * 2 * len);
    let mut registers = [c.zero(); REGISTERS];
    for first in (0..jobs).step_by(C::LANES) {
        let (mut left, mut right) = ([&[][..]; 4], [&[][..]; 4]);
        for lane in 0..C::LANES {
            let job = (first + lane).min(jobs - 1);
            left[lane] = &common.0[job % leaves * len..][..len];
            right[lane] = &terms[job / leaves].0.0[job % leaves * len..][..len];
        }
        let products = &mut products[first * 2 * len..][..C::LANES * 2 * len];
        karatsuba::multiply_lanes::<C, Leaf>(c, left, right, products, &mut registers);
    }
    wipe(&mut registers, c.zero());

    // Each join frees the space in front of it, where its result is put.
    let mut joined = Words::zeroed(2 * Outer::WHOLE);
    for (term, (_, sum)) in terms.iter_mut().enumerate() {
        let products = &mut products[term * leaves * 2 * len..][..leaves * 2 * len];
        for i in 0..Outer::PARTS {
            Inner::join(&mut products[i * Inner::PARTS * 2 * len..], &mut joined);
            products[i * 2 * Outer::PART..][..2 * Outer::PART]
                .copy_from_slice(&joined[..2 * Outer::PART]);
        }
        Outer::join(products, &mut joined);
        add_reduced(level, &joined, sum);
    }
}

/// Turns one product of `WHOLE` words into `PARTS` products of `PART` words.
trait Step {
    const WHOLE: usize;
    const PARTS: usize;
    const PART: usize;

    /// `parts` must be zero.
    fn split(whole: &[u64], parts: &mut [u64]);
    /// Uses up `products`.
    fn join(products: &mut [u64], whole: &mut [u64]);
}

/// Karatsuba's step, on halves of `M` words.
struct Halves<const M: usize>;

impl<const M: usize> Step for Halves<M> {
    const WHOLE: usize = 2 * M;
    const PARTS: usize = 3;
    const PART: usize = M;

    #[inline(always)]
    fn split(whole: &[u64], parts: &mut [u64]) {
        let (whole, parts) = (&whole[..2 * M], &mut parts[..3 * M]);
        for i in 0..M {
            parts[i] = whole[i];
            parts[M + i] = whole[M + i];
            parts[2 * M + i] = whole[i] ^ whole[M + i];
        }
    }

    #[inline(always)]
    fn join(products: &mut [u64], whole: &mut [u64]) {
        let (p, whole) = (&products[..6 * M], &mut whole[..4 * M]);
        for i in 0..M {
            let overlap = p[M + i] ^ p[2 * M + i];
            whole[i] = p[i];
            whole[M + i] = overlap ^ p[i] ^ p[4 * M + i];
            whole[2 * M + i] = overlap ^ p[3 * M + i] ^ p[5 * M + i];
            whole[3 * M + i] = p[3 * M + i];
        }
    }
}

/// Toom-3 on thirds of `M` words, at the points 0, 1, `x`, `x + 1` and infinity for `x = X^64`.
/// Multiplying by `x` moves by a word, and dividing by `x + 1` is a running XOR of words.
struct Toom3<const M: usize>;

impl<const M: usize> Step for Toom3<M> {
    const WHOLE: usize = 3 * M;
    const PARTS: usize = 5;
    const PART: usize = M + 2;

    #[inline(always)]
    fn split(whole: &[u64], parts: &mut [u64]) {
        let [a0, a1, a2] = [&whole[..M], &whole[M..2 * M], &whole[2 * M..3 * M]];
        let [at_0, at_1, at_x, at_x1, at_infinity] = fifths(parts, M + 2);
        at_0[..M].copy_from_slice(a0);
        at_infinity[..M].copy_from_slice(a2);
        for i in 0..M {
            at_1[i] = a0[i] ^ a1[i] ^ a2[i];
        }
        // Both of the other points share `a1 x + a2 x^2`.
        at_x[1] = a1[0];
        for i in 2..M + 1 {
            at_x[i] = a1[i - 1] ^ a2[i - 2];
        }
        at_x[M + 1] = a2[M - 1];
        for i in 0..M + 2 {
            at_x1[i] = at_x[i] ^ at_1[i];
            at_x[i] ^= at_0[i];
        }
    }

    /// With the product `c0 + c1 t + ... + c4 t^4`, whose ends are given:
    ///
    /// ```text
    /// A = c(1) + c0 + c4                    = c1 + c2 + c3
    /// B = (c(x) + c0 + c4 x^4) / x          = c1 + c2 x + c3 x^2
    /// D = (c(x) + c(x + 1) + c(1) + c0) / x = c3 (x + 1)
    /// c2 = (A + B) / (x + 1) + D
    /// ```
    #[inline(always)]
    fn join(products: &mut [u64], whole: &mut [u64]) {
        let [c0, at_1, at_x, at_x1, c4] = fifths(products, 2 * M + 4);
        // Each array is reused in place; those that are divided by `x` start one word in.
        let (a, c2, c3) = (
            &mut at_1[..=2 * M],
            &mut at_x[1..=2 * M],
            &mut at_x1[1..=2 * M],
        );
        for i in 0..2 * M {
            c2[i] ^= c0[i + 1];
            c3[i] ^= c2[i] ^ a[i + 1];
        }
        for i in 0..2 * M {
            a[i] ^= c0[i] ^ c4[i];
            c2[i] ^= a[i];
        }
        add(&mut c2[3..], c4);
        let (mut quotient, mut running_d) = (0, 0);
        for i in 0..2 * M {
            quotient ^= c2[i];
            running_d ^= c3[i];
            c2[i] = quotient ^ c3[i];
            c3[i] = running_d;
        }
        let whole = &mut whole[..6 * M];
        for i in 0..M {
            let j = M + i;
            whole[i] = c0[i];
            whole[M + i] = c0[j] ^ a[i] ^ c2[i] ^ c3[i];
            whole[2 * M + i] = c2[i] ^ a[j] ^ c2[j] ^ c3[j];
            whole[3 * M + i] = c2[j] ^ c3[i];
            whole[4 * M + i] = c4[i] ^ c3[j];
            whole[5 * M + i] = c4[j];
        }
    }
}

#[inline(always)]
fn fifths(words: &mut [u64], len: usize) -> [&mut [u64]; 5] {
    let (first, rest) = words.split_at_mut(len);
    let (second, rest) = rest.split_at_mut(len);
    let (third, rest) = rest.split_at_mut(len);
    let (fourth, rest) = rest.split_at_mut(len);
    [first, second, third, fourth, &mut rest[..len]]
}
