//! The X25519 function of RFC 7748, with four field operations side by side.
//!
//! The [`ladder`] is written once, over the few instructions in [`lanes::Lanes`]. It ships on
//! [`ifma`]. The tests also run it on plain integers, and on intervals to check every limb bound.
//! Decoding and the final division are in [`serial`].

pub(crate) use self::ifma::Ifma;
use self::ladder::Input;
use self::serial::affine;

mod field;
mod ifma;
mod ladder;
mod lanes;
mod serial;
#[cfg(test)]
mod tests;

/// The result is all zeros for a point of small order. Secrets are left on the stack.
pub(crate) fn x25519(ifma: Ifma, scalar: &[u8; 32], point: &[u8; 32]) -> [u8; 32] {
    affine(&ifma.ladder(&decode(scalar, point)))
}

fn decode(scalar: &[u8; 32], point: &[u8; 32]) -> Input {
    let mut scalar = *scalar;
    scalar[0] &= 0b1111_1000;
    scalar[31] &= 0b0111_1111;
    scalar[31] |= 0b0100_0000;
    Input::new(&scalar, serial::limbs(point))
}
