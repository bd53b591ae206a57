//! The instructions on plain integers, so that the ladder is tested on every processor.

use std::array::from_fn;

use super::super::field::Four;
use super::super::lanes::Lanes;
use super::*;

pub(super) fn x25519(scalar: &Bytes, point: &Bytes) -> Bytes {
    let input = decode(scalar, point);
    let [start, constants] =
        [&input.start, &input.constants].map(|limbs| Four::load(Portable, limbs));
    affine(&ladder::ladder(start, constants, &input.turns).limbs)
}

#[derive(Clone, Copy)]
struct Portable;

type Vector = [u64; 4];

impl Lanes for Portable {
    type Vector = Vector;

    fn load(self, lanes: Vector) -> Vector {
        lanes
    }

    fn add(self, a: Vector, b: Vector) -> Vector {
        from_fn(|i| a[i].wrapping_add(b[i]))
    }

    fn sub(self, a: Vector, b: Vector) -> Vector {
        from_fn(|i| a[i].wrapping_sub(b[i]))
    }

    fn shift_left(self, a: Vector, bits: usize) -> Vector {
        from_fn(|i| a[i] << bits)
    }

    fn split(self, a: Vector, bits: usize) -> [Vector; 2] {
        [from_fn(|i| a[i] >> bits), from_fn(|i| a[i] % (1 << bits))]
    }

    fn add_low_product(self, sum: Vector, a: Vector, b: Vector) -> Vector {
        self.add(sum, from_fn(|i| product(a[i], b[i]) as u64 % (1 << 52)))
    }

    fn add_high_product(self, sum: Vector, a: Vector, b: Vector) -> Vector {
        self.add(sum, from_fn(|i| (product(a[i], b[i]) >> 52) as u64))
    }

    fn permute(self, a: Vector, from: Vector) -> Vector {
        from_fn(|i| a[from[i] as usize % 4])
    }

    fn blend(self, a: Vector, b: Vector, mask: u8) -> Vector {
        from_fn(|i| if mask >> i & 1 == 1 { b[i] } else { a[i] })
    }
}

fn product(a: u64, b: u64) -> u128 {
    u128::from(a % (1 << 52)) * u128::from(b % (1 << 52))
}

#[test]
fn ifma_leaves_the_very_limbs_that_plain_integers_do() {
    let mut random = fastrand::Rng::with_seed(3);
    for ifma in Ifma::detect().into_iter().cycle().take(10) {
        let input = decode(&random_bytes(&mut random), &random_bytes(&mut random));
        let [start, constants] =
            [&input.start, &input.constants].map(|limbs| Four::load(Portable, limbs));
        let expected = ladder::ladder(start, constants, &input.turns).limbs;
        assert_eq!(ifma.ladder(&input), expected);
    }
}
