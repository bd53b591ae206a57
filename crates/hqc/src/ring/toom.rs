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

pub(crate) fn prepare<C: Clmul>(c: C, level: Level, vector: &[u64]) -> Factor {
    let Plan { outer, inner } = Plan::of(level);
    let group = inner.parts() * inner.part_len();
    let mut leaves = Words::zeroed(outer.parts() * group);
    c.outlined(
        #[inline(always)]
        || {
            // Each part goes to the front of its group of leaves, and is split from there.
            split_thirds(outer.part_len() - 2, vector, cut(&mut leaves, group));
            for group in cut::<5>(&mut leaves, group) {
                inner.split_in_place(group);
            }
        },
    );
    Factor(leaves)
}

/// Adds `common` times each term's factor to that term's vector.
pub(crate) fn multiply_add<C: Clmul>(c: C, level: Level, common: &Factor, terms: &mut [Term<'_>]) {
    const fn words(level: Level) -> usize {
        let [window, parts, whole] = Plan::of(level).scratch_lens();
        window + parts + whole
    }
    match level {
        Level::Hqc1 => {
            on_stack::<C, Size24, { 6 * 24 }, { words(Level::Hqc1) }>(c, level, common, terms)
        }
        Level::Hqc3 => {
            on_stack::<C, Size48, { 6 * 48 }, { words(Level::Hqc3) }>(c, level, common, terms)
        }
        Level::Hqc5 => {
            on_stack::<C, Size52, { 6 * 52 }, { words(Level::Hqc5) }>(c, level, common, terms)
        }
    }
}

/// Scratch space of this size would make the allocator return pages and fault them in each time.
#[inline(never)]
fn on_stack<C: Clmul, Leaf: Size, const REGISTERS: usize, const WORDS: usize>(
    c: C,
    level: Level,
    common: &Factor,
    terms: &mut [Term<'_>],
) {
    #[repr(align(64))]
    struct Aligned<T>(T);

    c.outlined(
        #[inline(always)]
        || {
            let mut words = Aligned([0; WORDS]);
            let mut registers = [c.zero(); REGISTERS];
            multiply(
                c,
                level,
                common,
                terms,
                &mut words.0,
                &mut |left, right, products| {
                    karatsuba::multiply_lanes::<C, Leaf>(c, left, right, products, &mut registers);
                },
            );
            wipe(&mut registers, c.zero());
            wipe(&mut words.0, 0);
            zeroize::zeroize_stack::<4096>();
        },
    );
}

type MultiplyLanes<'a> = dyn FnMut(&[&[u64]; 4], &[&[u64]; 4], &mut [u64]) + 'a;

/// The leaves of all terms form one queue, so that only the last batch has idle lanes. Their
/// products are joined as soon as a group is complete, while they are still in the cache.
fn multiply<C: Clmul>(
    c: C,
    level: Level,
    common: &Factor,
    terms: &mut [Term<'_>],
    scratch: &mut [u64],
    multiply_lanes: &mut MultiplyLanes<'_>,
) {
    let plan @ Plan { outer, inner } = Plan::of(level);
    let [window_len, parts_len, _] = plan.scratch_lens();
    let (window, rest) = scratch.split_at_mut(window_len);
    let (parts, whole) = rest.split_at_mut(parts_len);
    let (len, group) = (inner.part_len(), inner.parts() * 2 * inner.part_len());

    // The next leaf to multiply, and the words of products in the window.
    let (mut next_term, mut next_word, mut waiting) = (0, 0, 0);
    for term in 0..terms.len() {
        for part in 0..outer.parts() {
            while waiting < group {
                let (mut left, mut right) = ([&common.0[..len]; 4], [&common.0[..len]; 4]);
                for lane in 0..C::LANES {
                    let Some((factor, _)) = terms.get(next_term) else {
                        break;
                    };
                    left[lane] = &common.0[next_word..][..len];
                    right[lane] = &factor.0[next_word..][..len];
                    next_word += len;
                    if next_word == common.0.len() {
                        (next_term, next_word) = (next_term + 1, 0);
                    }
                }
                multiply_lanes(&left, &right, &mut window[waiting..]);
                waiting += C::LANES * 2 * len;
            }
            inner.join(c, window, &mut parts[part * 2 * outer.part_len()..]);
            window.copy_within(group..waiting, 0);
            waiting -= group;
        }
        outer.join(c, parts, whole);
        c.outlined(
            #[inline(always)]
            || add_reduced(level, whole, terms[term].1),
        );
    }
}

#[derive(Clone, Copy)]
struct Plan {
    outer: Step,
    inner: Step,
}

impl Plan {
    const fn of(level: Level) -> Self {
        let outer = Step::Thirds(level.pick([94, 190, 304]));
        let inner = level.pick([Step::Halves(48), Step::Halves(96), Step::Thirds(102)]);
        Self { outer, inner }
    }

    /// Words for one group of leaf products with three lanes to spare, for the outer step's
    /// products, and for the whole product.
    const fn scratch_lens(self) -> [usize; 3] {
        let Self { outer, inner } = self;
        [
            (inner.parts() + 3) * 2 * inner.part_len(),
            (outer.parts() * 2 * outer.part_len()).next_multiple_of(8),
            6 * outer.part_len(),
        ]
    }
}

/// Turns one product into several shorter ones. Each variant holds the words in one piece.
///
/// Lengths are values here: as constants they unroll into more code than the cache holds.
#[derive(Clone, Copy)]
enum Step {
    /// Karatsuba's step.
    Halves(usize),
    /// Toom-3 at the points 0, 1, `x`, `x + 1` and infinity, for `x = X^64`. Multiplying by `x`
    /// moves by a word, and dividing by `x + 1` is a running XOR of words.
    Thirds(usize),
}

impl Step {
    const fn parts(self) -> usize {
        match self {
            Self::Halves(_) => 3,
            Self::Thirds(_) => 5,
        }
    }

    const fn part_len(self) -> usize {
        match self {
            Self::Halves(m) => m,
            Self::Thirds(m) => m + 2,
        }
    }

    /// Splits the operand at the front of `parts`.
    #[inline(always)]
    fn split_in_place(self, parts: &mut [u64]) {
        match self {
            Self::Halves(m) => {
                let [low, high, both] = cut(parts, m);
                for i in 0..m {
                    both[i] = low[i] ^ high[i];
                }
            }
            Self::Thirds(m) => {
                let mut whole = [0; Plan::of(Level::Hqc5).outer.part_len()];
                whole.copy_from_slice(&parts[..3 * m]);
                split_thirds(m, &whole, cut(parts, m + 2));
                wipe(&mut whole, 0);
            }
        }
    }

    /// Uses up `products`.
    fn join<C: Clmul>(self, c: C, products: &mut [u64], whole: &mut [u64]) {
        c.outlined(
            #[inline(always)]
            move || match self {
                Self::Halves(m) => join_halves(m, cut(products, m), cut(whole, m)),
                Self::Thirds(m) => join_thirds(m, cut(products, 2 * m + 4), whole),
            },
        );
    }
}

#[inline(always)]
fn join_halves(
    m: usize,
    [low0, low1, high0, high1, both0, both1]: [&mut [u64]; 6],
    whole: [&mut [u64]; 4],
) {
    for i in 0..m {
        let overlap = low1[i] ^ high0[i];
        let sums = [
            low0[i],
            overlap ^ low0[i] ^ both0[i],
            overlap ^ high1[i] ^ both1[i],
            high1[i],
        ];
        [whole[0][i], whole[1][i], whole[2][i], whole[3][i]] = sums;
    }
}

#[inline(always)]
fn split_thirds(m: usize, whole: &[u64], [at_0, at_1, at_x, at_x1, at_infinity]: [&mut [u64]; 5]) {
    let [a0, a1, a2] = [&whole[..m], &whole[m..][..m], &whole[2 * m..][..m]];
    for i in 0..m {
        (at_0[i], at_1[i], at_infinity[i]) = (a0[i], a0[i] ^ a1[i] ^ a2[i], a2[i]);
    }
    for part in [&mut *at_0, at_1, at_infinity] {
        (part[m], part[m + 1]) = (0, 0);
    }
    // Both of the other points have `a1 x + a2 x^2` in them.
    let shared = |i: usize, a1: u64, a2: u64| (a1 ^ a2 ^ at_0[i], a1 ^ a2 ^ at_1[i]);
    (at_x[0], at_x1[0]) = shared(0, 0, 0);
    (at_x[1], at_x1[1]) = shared(1, a1[0], 0);
    for i in 0..m - 1 {
        (at_x[i + 2], at_x1[i + 2]) = shared(i + 2, a1[i + 1], a2[i]);
    }
    (at_x[m + 1], at_x1[m + 1]) = shared(m + 1, 0, a2[m - 1]);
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
fn join_thirds(m: usize, [c0, a, at_x, at_x1, c4]: [&mut [u64]; 5], whole: &mut [u64]) {
    // Each array is reused in place. Those that are divided by `x` start one word in.
    let len = 2 * m;
    let (c2, c3) = (&mut at_x[1..][..len], &mut at_x1[1..][..len]);
    let (c0_over_x, a_over_x) = (&c0[1..][..len], &a[1..][..len]);
    for i in 0..len {
        let b = c2[i] ^ c0_over_x[i];
        (c2[i], c3[i]) = (b, c3[i] ^ b ^ a_over_x[i]);
    }
    let (c0, a, c4) = (&c0[..len], &mut a[..len], &c4[..len]);
    for i in 0..len {
        let sum = a[i] ^ c0[i] ^ c4[i];
        (a[i], c2[i]) = (sum, c2[i] ^ sum);
    }
    add(&mut c2[3..], c4);
    let (mut quotient, mut running_d) = (0, 0);
    for i in 0..len {
        quotient ^= c2[i];
        running_d ^= c3[i];
        (c2[i], c3[i]) = (quotient ^ c3[i], running_d);
    }
    let (low, high) = whole[..3 * len].split_at_mut(len);
    let (middle, high) = high.split_at_mut(len);
    low.copy_from_slice(c0);
    middle.copy_from_slice(c2);
    high.copy_from_slice(c4);
    let (c1_place, c3_place) = whole[m..][..2 * len].split_at_mut(len);
    let c3_place = &mut c3_place[..len];
    for i in 0..len {
        (c1_place[i], c3_place[i]) = (c1_place[i] ^ a[i] ^ c2[i] ^ c3[i], c3_place[i] ^ c3[i]);
    }
}

/// The first `N` runs of `len` words.
#[inline(always)]
fn cut<const N: usize>(mut words: &mut [u64], len: usize) -> [&mut [u64]; N] {
    let mut runs = std::array::from_fn(|_| &mut [][..]);
    for run in &mut runs {
        (*run, words) = words.split_at_mut(len);
    }
    runs
}
