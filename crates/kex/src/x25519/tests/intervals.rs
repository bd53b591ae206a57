//! The instructions on intervals, which proves the limb bounds for every scalar and point at once.
//!
//! One interval covers all four lanes of a vector, so it holds however they are permuted. An
//! operation panics if some values in its intervals would wrap, or lose bits in the multiplier.

use super::super::field::{Four, LIMB_MASK};
use super::super::lanes::Lanes;
use super::*;

#[derive(Clone, Copy)]
struct Intervals;

#[derive(Clone, Copy)]
struct Interval {
    min: u64,
    max: u64,
}

impl Interval {
    fn new(min: i128, max: i128) -> Self {
        let [min, max] = [min, max].map(|bound| bound.try_into().expect("a lane could wrap"));
        Self { min, max }
    }

    fn bounds(self) -> (i128, i128) {
        (self.min.into(), self.max.into())
    }

    fn largest_product(self, other: Self) -> i128 {
        assert!(
            self.max.max(other.max) < 1 << 52,
            "a factor could be too wide"
        );
        self.bounds().1 * other.bounds().1
    }
}

impl Lanes for Intervals {
    type Vector = Interval;

    fn load(self, lanes: [u64; 4]) -> Interval {
        let (min, max) = (
            lanes.into_iter().min().unwrap(),
            lanes.into_iter().max().unwrap(),
        );
        Interval { min, max }
    }

    fn add(self, a: Interval, b: Interval) -> Interval {
        let (a, b) = (a.bounds(), b.bounds());
        Interval::new(a.0 + b.0, a.1 + b.1)
    }

    fn sub(self, a: Interval, b: Interval) -> Interval {
        let (a, b) = (a.bounds(), b.bounds());
        Interval::new(a.0 - b.1, a.1 - b.0)
    }

    fn shift_left(self, a: Interval, bits: usize) -> Interval {
        Interval::new(a.bounds().0 << bits, a.bounds().1 << bits)
    }

    fn split(self, a: Interval, bits: usize) -> [Interval; 2] {
        let high = Interval::new(a.bounds().0 >> bits, a.bounds().1 >> bits);
        [high, Interval::new(0, (1 << bits) - 1)]
    }

    fn add_low_product(self, sum: Interval, a: Interval, b: Interval) -> Interval {
        self.add(
            sum,
            Interval::new(0, a.largest_product(b).min((1 << 52) - 1)),
        )
    }

    fn add_high_product(self, sum: Interval, a: Interval, b: Interval) -> Interval {
        self.add(sum, Interval::new(0, a.largest_product(b) >> 52))
    }

    fn permute(self, a: Interval, _: Interval) -> Interval {
        a
    }

    fn blend(self, a: Interval, b: Interval, _: u8) -> Interval {
        self.load([a.min, a.max, b.min, b.max])
    }
}

fn up_to(max: u64) -> Four<Intervals> {
    Four::load(Intervals, &[[0, 0, 0, max]; 5])
}

#[test]
fn no_input_overflows_a_limb() {
    // One lane of each input is zero, so the largest point's intervals cover every point.
    let input = decode(&[0xff; 32], &[0xff; 32]);
    let [start, constants] =
        [&input.start, &input.constants].map(|limbs| Four::load(Intervals, limbs));
    for limb in start.limbs.iter().chain(&constants.limbs) {
        assert_eq!((limb.min, limb.max), (0, LIMB_MASK));
    }
    let result = ladder::ladder(start, constants, &input.turns);
    // That is within what `fiat-crypto` takes.
    assert!(result.limbs.iter().all(|limb| limb.max < 1 << 52));
}

#[test]
fn the_comments_state_true_bounds() {
    let is_under =
        |value: Four<Intervals>, bits: u32| value.limbs.iter().all(|limb| limb.max < 1 << bits);
    let narrow = up_to(u64::MAX).carry();
    assert!(is_under(narrow, 52) && is_under(narrow.mul(narrow), 60));
    assert!(is_under(up_to((1 << 60) - 1).negate(), 61));
}

#[test]
#[should_panic = "a factor could be too wide"]
fn a_missing_carry_is_noticed() {
    let narrow = up_to(u64::MAX).carry();
    narrow.add(narrow).mul(narrow);
}

#[test]
#[should_panic = "a lane could wrap"]
fn a_difference_below_zero_is_noticed() {
    up_to(1 << 61).negate();
}
