//! The instructions that the ladder is made of.

/// Operations on vectors of four 64-bit lanes. None takes a time that depends on its operands.
///
/// Sums and differences wrap, but the ladder never lets them: the interval test checks that.
pub(super) trait Lanes: Copy {
    type Vector: Copy;

    fn load(self, lanes: [u64; 4]) -> Self::Vector;

    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    fn shift_left(self, a: Self::Vector, bits: usize) -> Self::Vector;

    /// The bits of `a` from position `bits` up, and those below it.
    fn split(self, a: Self::Vector, bits: usize) -> [Self::Vector; 2];

    /// `sum` plus the low 52 bits of `a * b`. Bits of `a` and `b` beyond 52 are ignored.
    fn add_low_product(self, sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// `sum` plus the high 52 bits of the same product.
    fn add_high_product(self, sum: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// Lane `i` of the result is lane `from[i] % 4` of `a`.
    fn permute(self, a: Self::Vector, from: Self::Vector) -> Self::Vector;

    /// Lane `i` of the result comes from `b` if bit `i` of `mask` is set, and else from `a`.
    fn blend(self, a: Self::Vector, b: Self::Vector, mask: u8) -> Self::Vector;

    #[inline(always)]
    fn splat(self, value: u64) -> Self::Vector {
        self.load([value; 4])
    }
}
