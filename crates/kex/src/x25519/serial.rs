//! The steps that have nothing to do side by side, on the proven arithmetic of `fiat-crypto`.
//!
//! It uses the same five limbs. Its functions take "loose" ones of up to 1.5 * 2^52, and give "tight"
//! ones of up to 2^51.

use fiat_crypto::curve25519_64::{
    fiat_25519_carry, fiat_25519_carry_mul, fiat_25519_carry_square, fiat_25519_from_bytes,
    fiat_25519_loose_field_element as Loose, fiat_25519_tight_field_element as Tight,
    fiat_25519_to_bytes,
};

use super::field::Limbs;

/// The top bit is ignored, as RFC 7748 demands. A value above the prime needs no reduction.
pub(super) fn limbs(point: &[u8; 32]) -> [u64; 5] {
    let (mut point, mut limbs) = (*point, Tight([0; 5]));
    point[31] &= 0b0111_1111;
    fiat_25519_from_bytes(&mut limbs, &point);
    limbs.0
}

/// Divides the first lane by the second, and encodes the result. Dividing by zero gives zero.
pub(super) fn affine(narrow: &Limbs) -> [u8; 32] {
    let [x, z] = [0, 1].map(|lane| Loose(narrow.map(|limb| limb[lane])));
    let (mut quotient, mut bytes) = (Tight([0; 5]), [0; 32]);
    fiat_25519_carry(&mut quotient, &mul(x, invert(z)));
    fiat_25519_to_bytes(&mut bytes, &quotient);
    bytes
}

/// Raises `z` to the power p - 2, which in binary is 250 ones and then 01011.
fn invert(z: Loose) -> Loose {
    let z_2 = square(z, 1);
    let z_9 = mul(square(z_2, 2), z);
    let z_11 = mul(z_9, z_2);
    // The exponent of `ones_n` is n ones in binary.
    let ones_5 = mul(square(z_11, 1), z_9);
    let ones_10 = mul(square(ones_5, 5), ones_5);
    let ones_20 = mul(square(ones_10, 10), ones_10);
    let ones_40 = mul(square(ones_20, 20), ones_20);
    let ones_50 = mul(square(ones_40, 10), ones_10);
    let ones_100 = mul(square(ones_50, 50), ones_50);
    let ones_200 = mul(square(ones_100, 100), ones_100);
    let ones_250 = mul(square(ones_200, 50), ones_50);
    mul(square(ones_250, 5), z_11)
}

fn mul(a: Loose, b: Loose) -> Loose {
    let mut product = Tight([0; 5]);
    fiat_25519_carry_mul(&mut product, &a, &b);
    Loose(product.0)
}

fn square(a: Loose, times: usize) -> Loose {
    (0..times).fold(a, |a, _| {
        let mut square = Tight([0; 5]);
        fiat_25519_carry_square(&mut square, &a);
        Loose(square.0)
    })
}
