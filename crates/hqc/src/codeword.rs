//! The whole error-correcting code: Reed-Solomon outside, repeated Reed-Muller inside.

use zeroize::Zeroizing;

use crate::Params;
use crate::code::{Symbols, reed_muller};
use crate::params::MAX_MESSAGE_LEN;
use crate::secret::wipe;

/// Adds the encoding of `message` to `vector`.
pub(crate) fn add(params: Params, message: &[u8], vector: &mut [u64]) {
    let level = params.level();
    let mut symbols: Symbols = [0; _];
    params
        .kernels()
        .encode_reed_solomon(params.variant(), message, &mut symbols);
    reed_muller::add_words(params.variant(), &symbols[..level.symbols()], vector);
    wipe(&mut symbols, 0);
}

/// The nearest message, in the first `k` bytes. With too many errors it is arbitrary.
pub(crate) fn decode(params: Params, vector: &[u64]) -> Zeroizing<[u8; MAX_MESSAGE_LEN]> {
    let mut symbols: Symbols = [0; _];
    params
        .kernels()
        .decode_reed_muller(params.variant(), vector, &mut symbols);
    let message = params
        .kernels()
        .decode_reed_solomon(params.variant(), &symbols);
    wipe(&mut symbols, 0);
    Zeroizing::new(message)
}
