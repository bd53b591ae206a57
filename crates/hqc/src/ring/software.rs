//! Carry-less multiplication from integer multiplication, for processors that have no other.

use super::karatsuba::Clmul;

#[derive(Clone, Copy)]
pub(crate) struct Software;

impl Clmul for Software {
    type Register = [u64; 2];
    const LANES: usize = 1;

    #[inline(never)]
    fn outlined(self, work: impl FnOnce()) {
        work();
    }

    fn gather(self, digits: [&[u64; 2]; 4]) -> [u64; 2] {
        *digits[0]
    }

    fn lanes(self, a: [u64; 2]) -> [[u64; 2]; 4] {
        [a; 4]
    }

    fn zero(self) -> [u64; 2] {
        [0; 2]
    }

    fn xor(self, a: [u64; 2], b: [u64; 2]) -> [u64; 2] {
        [a[0] ^ b[0], a[1] ^ b[1]]
    }

    fn fold(self, a: [u64; 2], b: [u64; 2]) -> [u64; 2] {
        [a[0] ^ a[1], b[0] ^ b[1]]
    }

    fn straddle(self, below: [u64; 2], above: [u64; 2]) -> [u64; 2] {
        [below[1], above[0]]
    }

    fn mul_low(self, a: [u64; 2], b: [u64; 2]) -> [u64; 2] {
        halves(clmul(a[0], b[0]))
    }

    fn mul_high(self, a: [u64; 2], b: [u64; 2]) -> [u64; 2] {
        halves(clmul(a[1], b[1]))
    }

    fn mul_halves(self, a: [u64; 2]) -> [u64; 2] {
        halves(clmul(a[0], a[1]))
    }
}

fn halves(wide: u128) -> [u64; 2] {
    [wide as u64, (wide >> 64) as u64]
}

/// Keeps every fourth bit of each operand, so that carries fall into the gaps. A gap holds a count
/// of 15 and a comb has 16 teeth, so the lowest four bits of `a` are multiplied apart.
#[inline(never)]
fn clmul(a: u64, b: u64) -> u128 {
    const COMB: u64 = 0x1111_1111_1111_1111;
    let wide = |a: u64, b: u64| u128::from(a).wrapping_mul(b.into());
    let mut product = 0;
    for i in 0..4 {
        let mut column = 0;
        for j in 0..4 {
            column ^= wide(a & !15 & (COMB << j), b & (COMB << ((4 + i - j) % 4)));
        }
        product ^= column & ((u128::from(COMB) << 64 | u128::from(COMB)) << i);
        product ^= wide(a & 15, b & (COMB << i));
    }
    product
}
