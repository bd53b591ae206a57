//! Karatsuba multiplication with a separate product in each 128-bit lane of a register.
//!
//! Sizes count 128-bit digits and are types, so every loop has a constant length.

use std::marker::PhantomData;

/// Carry-less arithmetic on the 128-bit lanes of a register.
pub(crate) trait Clmul: Copy {
    type Register: Copy;
    /// At most four.
    const LANES: usize;

    /// Runs `work` as a function of its own, compiled for this instruction set.
    fn outlined(self, work: impl FnOnce());
    /// Takes lane `i` from `digits[i]`.
    fn gather(self, digits: [&[u64; 2]; 4]) -> Self::Register;
    /// Only the first `LANES` digits count.
    fn lanes(self, a: Self::Register) -> [[u64; 2]; 4];
    fn zero(self) -> Self::Register;
    fn xor(self, a: Self::Register, b: Self::Register) -> Self::Register;
    /// The sum of the halves of `a` in the low half, and of `b` in the high half.
    fn fold(self, a: Self::Register, b: Self::Register) -> Self::Register;
    /// The high half of `below`, then the low half of `above`.
    fn straddle(self, below: Self::Register, above: Self::Register) -> Self::Register;
    fn mul_low(self, a: Self::Register, b: Self::Register) -> Self::Register;
    fn mul_high(self, a: Self::Register, b: Self::Register) -> Self::Register;
    /// The low half times the high half.
    fn mul_halves(self, a: Self::Register) -> Self::Register;
}

/// Multiplies `left[i]` by `right[i]` for each lane, and writes the products one after another.
/// `registers` is scratch space of six times the size.
#[inline(always)]
pub(super) fn multiply_lanes<C: Clmul, S: Size>(
    c: C,
    left: &[&[u64]; 4],
    right: &[&[u64]; 4],
    products: &mut [u64],
    registers: &mut [C::Register],
) {
    c.outlined(
        #[inline(always)]
        move || {
            let (a, rest) = registers.split_at_mut(S::LEN);
            let (b, rest) = rest.split_at_mut(S::LEN);
            let (product, scratch) = rest.split_at_mut(2 * S::LEN);
            gather(c, left, a);
            gather(c, right, b);
            S::multiply(c, a, b, product, scratch);
            let products = &mut products.as_chunks_mut().0[..C::LANES * 2 * S::LEN];
            for (i, register) in product.iter().enumerate() {
                for (lane, digit) in c.lanes(*register)[..C::LANES].iter().enumerate() {
                    products[lane * 2 * S::LEN + i] = *digit;
                }
            }
        },
    );
}

#[inline(always)]
fn gather<C: Clmul>(c: C, operands: &[&[u64]; 4], registers: &mut [C::Register]) {
    let digits = |lane: usize| &operands[lane].as_chunks().0[..registers.len()];
    let (first, second, third, fourth) = (digits(0), digits(1), digits(2), digits(3));
    for (i, register) in registers.iter_mut().enumerate() {
        *register = c.gather([&first[i], &second[i], &third[i], &fourth[i]]);
    }
}

pub(super) trait Size {
    const LEN: usize;

    /// `product` gets `2 LEN` digits. `scratch` needs as many.
    fn multiply<C: Clmul>(
        c: C,
        a: &[C::Register],
        b: &[C::Register],
        product: &mut [C::Register],
        scratch: &mut [C::Register],
    );
}

type Size6 = Split<Base<3>, Base<3>>;
type Size12 = Split<Size6, Size6>;
type Size13 = Split<Split<Base<4>, Base<3>>, Size6>;
type Size26 = Split<Size13, Size13>;
pub(super) type Size24 = Split<Size12, Size12>;
pub(super) type Size48 = Split<Size24, Size24>;
pub(super) type Size52 = Split<Size26, Size26>;

/// One Karatsuba step. `High` is as long as `Low`, or one digit shorter.
pub(super) struct Split<Low, High>(PhantomData<(Low, High)>);

impl<Low: Size, High: Size> Size for Split<Low, High> {
    const LEN: usize = Low::LEN + High::LEN;

    #[inline(always)]
    fn multiply<C: Clmul>(
        c: C,
        a: &[C::Register],
        b: &[C::Register],
        product: &mut [C::Register],
        scratch: &mut [C::Register],
    ) {
        c.outlined(
            #[inline(always)]
            move || {
                let (low, high) = (Low::LEN, High::LEN);
                let (a, b, product) = (
                    &a[..Self::LEN],
                    &b[..Self::LEN],
                    &mut product[..2 * Self::LEN],
                );
                let (middle, scratch) = scratch.split_at_mut(2 * low);
                // The sums wait where the product will go.
                let (a_sum, b_sum) = product.split_at_mut(low);
                for i in 0..high {
                    a_sum[i] = c.xor(a[i], a[low + i]);
                    b_sum[i] = c.xor(b[i], b[low + i]);
                }
                if high < low {
                    (a_sum[high], b_sum[high]) = (a[high], b[high]);
                }
                Low::multiply(c, a_sum, b_sum, middle, scratch);
                Low::multiply(c, a, b, product, scratch);
                High::multiply(c, &a[low..], &b[low..], &mut product[2 * low..], scratch);
                for i in 0..low {
                    let overlap = c.xor(product[low + i], product[2 * low + i]);
                    let top = product.get(3 * low + i).copied().unwrap_or(c.zero());
                    product[low + i] = c.xor(c.xor(overlap, product[i]), middle[i]);
                    product[2 * low + i] = c.xor(c.xor(overlap, top), middle[low + i]);
                }
            },
        );
    }
}

/// Three or four digits, in registers.
///
/// Karatsuba's step within a digit is taken first, so its shuffles are paid once for each digit
/// and not once for each product of digits.
pub(super) struct Base<const N: usize>;

impl<const N: usize> Size for Base<N> {
    const LEN: usize = N;

    #[inline(always)]
    fn multiply<C: Clmul>(
        c: C,
        a: &[C::Register],
        b: &[C::Register],
        product: &mut [C::Register],
        _: &mut [C::Register],
    ) {
        let (a, b, product) = (&a[..N], &b[..N], &mut product[..2 * N]);
        let mut digits = [Triple([c.zero(); 3]); 4];
        for i in 0..N {
            digits[i] = Triple([a[i], b[i], c.fold(a[i], b[i])]);
        }
        let columns = match N {
            3 => three_by_three(c, digits),
            _ => four_by_four(c, digits),
        };
        let (mut carry, mut below) = (c.zero(), c.zero());
        for i in 0..2 * N - 1 {
            let [low, high, mixed] = columns[i].0;
            let middle = c.xor(c.xor(low, high), mixed);
            product[i] = c.xor(c.xor(low, carry), c.straddle(below, middle));
            (carry, below) = (high, middle);
        }
        product[2 * N - 1] = c.xor(carry, c.straddle(below, c.zero()));
    }
}

/// A digit of each operand and their folded halves; or the three products of those.
#[derive(Clone, Copy)]
struct Triple<C: Clmul>([C::Register; 3]);

impl<C: Clmul> Triple<C> {
    #[inline(always)]
    fn add(self, c: C, other: Self) -> Self {
        let (a, b) = (self.0, other.0);
        Self([c.xor(a[0], b[0]), c.xor(a[1], b[1]), c.xor(a[2], b[2])])
    }

    #[inline(always)]
    fn product(self, c: C) -> Self {
        let [a, b, folded] = self.0;
        Self([c.mul_low(a, b), c.mul_high(a, b), c.mul_halves(folded)])
    }
}

#[inline(always)]
fn two_by_two<C: Clmul>(c: C, d0: Triple<C>, d1: Triple<C>) -> [Triple<C>; 3] {
    let (p0, p1) = (d0.product(c), d1.product(c));
    [p0, d0.add(c, d1).product(c).add(c, p0).add(c, p1), p1]
}

/// Six products in place of nine. The last two columns are not used.
#[inline(always)]
fn three_by_three<C: Clmul>(c: C, [d0, d1, d2, _]: [Triple<C>; 4]) -> [Triple<C>; 7] {
    let (p0, p1) = (d0.product(c), d1.product(c));
    let p01 = p0.add(c, p1);
    let first = d0.add(c, d1).product(c).add(c, p01);
    let p2 = d2.product(c);
    let second = d0.add(c, d2).product(c).add(c, p01).add(c, p2);
    let third = d1.add(c, d2).product(c).add(c, p1).add(c, p2);
    [p0, first, second, third, p2, p2, p2]
}

#[inline(always)]
fn four_by_four<C: Clmul>(c: C, [d0, d1, d2, d3]: [Triple<C>; 4]) -> [Triple<C>; 7] {
    let low = two_by_two(c, d0, d1);
    let high = two_by_two(c, d2, d3);
    let middle = two_by_two(c, d0.add(c, d2), d1.add(c, d3));
    let overlap = low[2].add(c, high[0]);
    [
        low[0],
        low[1],
        middle[0].add(c, low[0]).add(c, overlap),
        middle[1].add(c, low[1]).add(c, high[1]),
        middle[2].add(c, high[2]).add(c, overlap),
        high[1],
        high[2],
    ]
}
