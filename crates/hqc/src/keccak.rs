//! Keccak-f\[1600\], written once for any register that holds a lane of one or more states.

/// The operations of a round, on the same lane of each state.
pub(crate) trait Lanes: Copy {
    type Lane: Copy;

    fn splat(self, word: u64) -> Self::Lane;
    fn xor(self, a: Self::Lane, b: Self::Lane) -> Self::Lane;
    /// `!a & b`.
    fn and_not(self, a: Self::Lane, b: Self::Lane) -> Self::Lane;
    /// `bits` is a constant once the round is inlined.
    fn rotate_left(self, a: Self::Lane, bits: u32) -> Self::Lane;
}

/// One state in general-purpose registers.
#[derive(Clone, Copy)]
pub(crate) struct Scalar;

impl Lanes for Scalar {
    type Lane = u64;

    #[inline(always)]
    fn splat(self, word: u64) -> u64 {
        word
    }

    #[inline(always)]
    fn xor(self, a: u64, b: u64) -> u64 {
        a ^ b
    }

    #[inline(always)]
    fn and_not(self, a: u64, b: u64) -> u64 {
        !a & b
    }

    #[inline(always)]
    fn rotate_left(self, a: u64, bits: u32) -> u64 {
        a.rotate_left(bits)
    }
}

#[inline(always)]
pub(crate) fn permute<L: Lanes>(lanes: L, state: &mut [L::Lane; 25]) {
    let mut other = *state;
    for [first, second] in ROUND_CONSTANTS.as_chunks().0 {
        round(lanes, state, &mut other, *first);
        round(lanes, &other, state, *second);
    }
}

#[inline(always)]
fn round<L: Lanes>(l: L, from: &[L::Lane; 25], to: &mut [L::Lane; 25], constant: u64) {
    let mut parity = [from[0]; 5];
    for x in 0..5 {
        let three = l.xor(l.xor(from[x], from[x + 5]), from[x + 10]);
        parity[x] = l.xor(l.xor(three, from[x + 15]), from[x + 20]);
    }
    let mut theta = parity;
    for x in 0..5 {
        theta[x] = l.xor(parity[(x + 4) % 5], l.rotate_left(parity[(x + 1) % 5], 1));
    }
    plane::<L, 0>(l, from, &theta, to);
    to[0] = l.xor(to[0], l.splat(constant));
    plane::<L, 1>(l, from, &theta, to);
    plane::<L, 2>(l, from, &theta, to);
    plane::<L, 3>(l, from, &theta, to);
    plane::<L, 4>(l, from, &theta, to);
}

/// The rest of theta, then rho, pi and chi, for the five lanes that end up in plane `Y`.
#[inline(always)]
fn plane<L: Lanes, const Y: usize>(
    l: L,
    from: &[L::Lane; 25],
    theta: &[L::Lane; 5],
    to: &mut [L::Lane; 25],
) {
    let mut moved = *theta;
    for (x, lane) in moved.iter_mut().enumerate() {
        let column = (x + 3 * Y) % 5;
        let source = column + 5 * x;
        *lane = l.rotate_left(l.xor(from[source], theta[column]), ROTATIONS[source]);
    }
    for x in 0..5 {
        to[5 * Y + x] = l.xor(moved[x], l.and_not(moved[(x + 1) % 5], moved[(x + 2) % 5]));
    }
}

/// FIPS 202, algorithm 2.
const ROTATIONS: [u32; 25] = {
    let mut rotations = [0; 25];
    let (mut x, mut y, mut t) = (1, 0, 0);
    while t < 24 {
        rotations[x + 5 * y] = (t + 1) * (t + 2) / 2 % 64;
        (x, y, t) = (y, (2 * x + 3 * y) % 5, t + 1);
    }
    rotations
};

/// FIPS 202, algorithms 5 and 6.
const ROUND_CONSTANTS: [u64; 24] = {
    let mut constants = [0; 24];
    let (mut register, mut t) = (1u8, 0);
    while t < 7 * 24 {
        constants[t / 7] |= (register as u64 & 1) << ((1 << (t % 7)) - 1);
        register = (register << 1) ^ ((register >> 7) * 0x71);
        t += 1;
    }
    constants
};
