//! The levels and revisions of the scheme.

use std::fmt;

/// What the kernels need to know of the parameters.
#[derive(Clone, Copy)]
pub(crate) struct Variant {
    pub(crate) level: Level,
    pub(crate) revision: Revision,
}

/// One of NIST's security categories.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Level {
    /// As hard to break as AES-128.
    Hqc1,
    /// As hard to break as AES-192.
    Hqc3,
    /// As hard to break as AES-256.
    Hqc5,
}

impl Level {
    /// `n`: vectors are polynomials modulo `X^n - 1`.
    pub(crate) const fn ring_bits(self) -> usize {
        self.pick([17669, 35851, 57637])
    }

    pub(crate) const fn ring_bytes(self) -> usize {
        self.ring_bits().div_ceil(8)
    }

    /// The words that hold a vector: whole rows of 512 bytes, so that no kernel has a tail.
    pub(crate) const fn padded_words(self) -> usize {
        self.ring_bits().div_ceil(64).next_multiple_of(64)
    }

    /// `k`: the length of the message and of `sigma`.
    pub(crate) const fn message_len(self) -> usize {
        self.pick([16, 24, 32])
    }

    /// `n1`: the length of the Reed-Solomon code.
    pub(crate) const fn symbols(self) -> usize {
        self.pick([46, 56, 90])
    }

    /// `2t`: twice the number of symbols that can be corrected.
    pub(crate) const fn parity_len(self) -> usize {
        self.symbols() - self.message_len()
    }

    /// How often each Reed-Muller word is repeated.
    pub(crate) const fn copies(self) -> usize {
        self.pick([3, 5, 5])
    }

    pub(crate) const fn code_bytes(self) -> usize {
        16 * self.copies() * self.symbols()
    }

    pub(crate) const fn pick<T: Copy>(self, by_level: [T; 3]) -> T {
        by_level[self as usize]
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.pick(["hqc-1", "hqc-3", "hqc-5"]))
    }
}

/// A revision of HQC. Lengths are the same in each, but keys and ciphertexts do not carry over.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Revision {
    /// Version 5.1 of the specification.
    #[default]
    V5_1,
    /// The reference code of February 2026, which liboqs 0.16 and oqs-provider follow.
    V2026_02,
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::V5_1 => "5.1",
            Self::V2026_02 => "2026-02",
        })
    }
}
