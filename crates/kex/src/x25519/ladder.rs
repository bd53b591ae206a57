//! The Montgomery ladder of RFC 7748, section 5, whose names the comments use.

use super::field::{Four, Limbs};
use super::lanes::Lanes;

/// All that the ladder reads, laid out so that it needs only vector loads. No secret then enters a
/// register that could steer a branch or an address, and CI checks that in the compiled code.
pub(super) struct Input {
    /// (x2, z2, x3, z3) = (1, 0, x1, 1).
    pub(super) start: Limbs,
    /// (0, a24, 1, x1).
    pub(super) constants: Limbs,
    /// For each bit of the scalar from the top, how many lanes to turn by: 2 swaps the two points.
    pub(super) turns: [u64; 256],
}

impl Input {
    /// `scalar` must be clamped, and the limbs of `x1` under 2^51.
    pub(super) fn new(scalar: &[u8; 32], x1: [u64; 5]) -> Self {
        // Each swap stays in force until the next step, so only a change of bit turns the lanes.
        let (mut turns, mut last_bit) = ([0; 256], 0);
        for (turns, byte) in turns.chunks_exact_mut(8).zip(scalar.iter().rev()) {
            for (turn, position) in turns.iter_mut().zip((0..8).rev()) {
                let bit = u64::from(byte >> position) & 1;
                *turn = (bit ^ last_bit) << 1;
                last_bit = bit;
            }
        }
        let lowest = |limb: usize, value: u64| if limb == 0 { value } else { 0 };
        Self {
            start: std::array::from_fn(|i| [lowest(i, 1), 0, x1[i], lowest(i, 1)]),
            constants: std::array::from_fn(|i| [0, lowest(i, A24), lowest(i, 1), x1[i]]),
            turns,
        }
    }
}

/// Gives (x2, z2, x3, z3), narrow. A clamped scalar is even, so no last swap is needed.
#[inline(always)]
pub(super) fn ladder<L: Lanes>(start: Four<L>, constants: Four<L>, turns: &[u64; 256]) -> Four<L> {
    let mut points = start;
    // The scalar's top bit is zero, and takes no step.
    for &turn in &turns[1..] {
        points = step(points, constants, start.lanes.splat(turn));
    }
    points.carry()
}

/// Three rounds of four products. Each comment gives the lanes of the value below it.
#[inline(always)]
fn step<L: Lanes>(points: Four<L>, constants: Four<L>, turn: L::Vector) -> Four<L> {
    let l = points.lanes;
    // (A, B, C, D)
    let terms = sums_and_differences(points).carry();
    // (AA, BB, CB, DA). The conditional swap is the choice of lanes.
    let left = terms.permute(l.add(l.load([0, 1, 2, 3]), turn));
    let right = terms.permute(l.add(l.load([0, 1, 1, 0]), turn));
    let first = left.mul(right);

    // (AA, E, CB + DA, CB - DA)
    let mixed = sums_and_differences(first).blend(first, LANE_0).carry();
    // (0, a24 * E, (CB + DA)^2, (CB - DA)^2)
    let second = mixed.mul(constants.blend(mixed, LANES_2_AND_3));

    // (BB, AA + a24 * E, (CB + DA)^2, (CB - DA)^2)
    let factors = second
        .add(swap_neighbours(first))
        .blend(second, LANES_2_AND_3);
    // Times (AA, E, 1, x1), that is (x2, z2, x3, z3).
    factors.carry().mul(mixed.blend(constants, LANES_2_AND_3))
}

/// From (a, b, c, d), gives (a + b, a - b, c + d, c - d).
#[inline(always)]
fn sums_and_differences<L: Lanes>(values: Four<L>) -> Four<L> {
    swap_neighbours(values).add(values.blend(values.negate(), LANES_1_AND_3))
}

#[inline(always)]
fn swap_neighbours<L: Lanes>(values: Four<L>) -> Four<L> {
    values.permute(values.lanes.load([1, 0, 3, 2]))
}

const A24: u64 = 121_665;
const LANE_0: u8 = 0b0001;
const LANES_1_AND_3: u8 = 0b1010;
const LANES_2_AND_3: u8 = 0b1100;
