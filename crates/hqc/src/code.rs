//! The portable kernels of the two error-correcting codes.

pub(crate) mod field;
pub(crate) mod reed_muller;
pub(crate) mod reed_solomon;

/// A Reed-Solomon word, with room to load a whole register at any symbol.
pub(crate) type Symbols = [u8; 96];
