//! Four integers modulo 2^255 - 19 side by side, each in five limbs of 51 bits.
//!
//! A value is *narrow* if its limbs are under 2^52, which is all that the multiplier reads. Products
//! are left wide, under 2^60, and one [`Four::carry`] narrows them after the sums and differences.
//!
//! The loops are plain ones because a closure would not be compiled for the caller's instructions.

#![allow(clippy::needless_range_loop)]

use super::lanes::Lanes;

const LIMB_BITS: usize = 51;
pub(super) const LIMB_MASK: u64 = (1 << LIMB_BITS) - 1;

/// Four field elements in memory, by limb and then by lane.
pub(super) type Limbs = [[u64; 4]; 5];

/// Four field elements in registers: one vector for each limb, lowest first.
#[derive(Clone, Copy)]
pub(super) struct Four<L: Lanes> {
    pub(super) lanes: L,
    pub(super) limbs: [L::Vector; 5],
}

impl<L: Lanes> Four<L> {
    #[inline(always)]
    pub(super) fn load(lanes: L, limbs: &Limbs) -> Self {
        let mut loaded = [lanes.splat(0); 5];
        for i in 0..5 {
            loaded[i] = lanes.load(limbs[i]);
        }
        Self {
            lanes,
            limbs: loaded,
        }
    }

    /// Takes narrow values, and gives a wide one.
    #[inline(always)]
    pub(super) fn mul(self, other: Self) -> Self {
        let (l, mut product) = (self.lanes, self);
        // The upper columns come first, so that they are folded while the multiplier does the lower.
        for i in (0..5).rev() {
            // 2^255 is 19 modulo the prime, and 19 is 1 + 2 + 16.
            let upper = self.column(other, i + 5);
            product.limbs[i] = l.add(l.add(upper, l.shift_left(upper, 1)), l.shift_left(upper, 4));
        }
        for i in (0..5).rev() {
            product.limbs[i] = l.add(self.column(other, i), product.limbs[i]);
        }
        product
    }

    /// Limb `k` of the product's ten.
    #[inline(always)]
    fn column(self, other: Self, k: usize) -> L::Vector {
        let l = self.lanes;
        let [mut low, mut high] = [l.splat(0); 2];
        for i in 0..5 {
            for j in 0..5 {
                if i + j + 1 == k {
                    high = l.add_high_product(high, self.limbs[i], other.limbs[j]);
                } else if i + j == k {
                    low = l.add_low_product(low, self.limbs[i], other.limbs[j]);
                }
            }
        }
        // A high half starts at bit 52 of its product, so it counts twice in the next limb.
        l.add(low, l.add(high, high))
    }

    /// Narrows any value. All limbs carry at once, so each may end a little above 2^51.
    #[inline(always)]
    pub(super) fn carry(mut self) -> Self {
        let l = self.lanes;
        let mut carries = self.limbs;
        for i in 0..5 {
            [carries[i], self.limbs[i]] = l.split(self.limbs[i], LIMB_BITS);
        }
        self.limbs[0] = l.add_low_product(self.limbs[0], carries[4], l.splat(19));
        for i in 1..5 {
            self.limbs[i] = l.add(self.limbs[i], carries[i - 1]);
        }
        self
    }

    #[inline(always)]
    pub(super) fn add(mut self, other: Self) -> Self {
        for i in 0..5 {
            self.limbs[i] = self.lanes.add(self.limbs[i], other.limbs[i]);
        }
        self
    }

    /// Subtracts from 2^10 times the prime, whose limbs are above those of any wide value.
    #[inline(always)]
    pub(super) fn negate(mut self) -> Self {
        const PRIME: [u64; 5] = [LIMB_MASK - 18, LIMB_MASK, LIMB_MASK, LIMB_MASK, LIMB_MASK];
        for i in 0..5 {
            self.limbs[i] = self
                .lanes
                .sub(self.lanes.splat(PRIME[i] << 10), self.limbs[i]);
        }
        self
    }

    /// See [`Lanes::permute`].
    #[inline(always)]
    pub(super) fn permute(mut self, from: L::Vector) -> Self {
        for i in 0..5 {
            self.limbs[i] = self.lanes.permute(self.limbs[i], from);
        }
        self
    }

    /// See [`Lanes::blend`].
    #[inline(always)]
    pub(super) fn blend(mut self, other: Self, mask: u8) -> Self {
        for i in 0..5 {
            self.limbs[i] = self.lanes.blend(self.limbs[i], other.limbs[i], mask);
        }
        self
    }
}
