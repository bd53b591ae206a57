//! The hash functions of the specification, under its names.

use zeroize::Zeroizing;

use crate::{Params, Revision};

mod sponge;

pub(crate) use sponge::{Sponge, Stream};

const DOMAIN_G: u8 = 0;
pub(crate) const DOMAIN_H: u8 = 1;
const DOMAIN_I: u8 = 2;
pub(crate) const DOMAIN_J: u8 = 3;
const DOMAIN_XOF_2026_02: u8 = 1;

pub(crate) fn xof(params: Params, seed: &[u8]) -> Stream {
    match params.revision() {
        Revision::V5_1 => Stream::shake256(params.kernels(), seed, &[]),
        Revision::V2026_02 => Stream::shake256(params.kernels(), seed, &[DOMAIN_XOF_2026_02]),
    }
}

/// The stream that turns a private key into `seed_pke` and `sigma`.
pub(crate) fn expand(params: Params, seed: &[u8]) -> Stream {
    let k = params.level().message_len() as u8;
    match params.revision() {
        Revision::V5_1 => Stream::shake256(params.kernels(), seed, &[k]),
        Revision::V2026_02 => xof(params, seed),
    }
}

/// The shared secret, then `theta`.
pub(crate) fn g(
    params: Params,
    key_digest: &[u8],
    message: &[u8],
    salt: &[u8],
) -> Zeroizing<[u8; 64]> {
    let mut sponge = Sponge::sha3_512(params.kernels());
    for part in [key_digest, message, salt] {
        sponge.absorb(part);
    }
    sponge.finish(DOMAIN_G)
}

/// `seed_dk`, then `seed_ek`.
pub(crate) fn i(params: Params, seed: &[u8]) -> Zeroizing<[u8; 64]> {
    let mut sponge = Sponge::sha3_512(params.kernels());
    sponge.absorb(seed);
    sponge.finish(DOMAIN_I)
}
