//! The parameter sets, the modes, and the durations on which signers and verifiers must agree.

use std::time::Duration;

/// The size of the one-time signatures. Both sets are WOTS+ with w = 4, and neither is FIPS-approved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ParameterSet {
    /// 16-byte hashes and 68 chains, for owner keys of up to 128 bits of strength.
    Compact,
    /// 32-byte hashes and 133 chains, for any owner key.
    Full,
}

impl ParameterSet {
    /// The set with this [`code_point`](Self::code_point), if there is one.
    pub(crate) fn from_code_point(code_point: u16) -> Option<Self> {
        [Self::Compact, Self::Full]
            .into_iter()
            .find(|set| set.code_point() == code_point)
    }

    /// The smallest set that verifiers accept under an owner key of this strength.
    pub fn for_strength(bits: u16) -> Self {
        match bits {
            ..=128 => Self::Compact,
            _ => Self::Full,
        }
    }

    /// The TLS `SignatureScheme` for signatures from [`Signer::sign_for`](crate::Signer::sign_for).
    pub const fn tls_scheme(self) -> u16 {
        match self {
            Self::Compact => 0xFE2C,
            Self::Full => 0xFE2D,
        }
    }

    /// The number that names the set in signed data. It is no TLS code point.
    pub(crate) const fn code_point(self) -> u16 {
        match self {
            Self::Compact => 0xFF4C,
            Self::Full => 0xFF4D,
        }
    }

    /// Bytes in a hash value.
    pub(crate) const fn n(self) -> usize {
        match self {
            Self::Compact => 16,
            Self::Full => 32,
        }
    }

    pub(crate) const fn chains(self) -> usize {
        match self {
            Self::Compact => 68,
            Self::Full => 133,
        }
    }
}

/// Whether signatures may leave out what the verifier holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Every signature carries its batch's endorsement.
    #[default]
    Dual,
    /// Peers exchange receipts, and leave out what the other side has promised to hold.
    Hybrid,
}

/// The height of the tallest Merkle tree, and so of the largest batch.
pub(crate) const MAX_HEIGHT: u8 = 10;
/// The memory that a busy signer spends on keys that are laid out with their batch.
pub(crate) const MAX_READY_BYTES: usize = 12 << 20;
/// How long a signer uses a batch.
pub(crate) const BATCH_LIFETIME: Duration = Duration::from_secs(600);
/// How far a batch's validity reaches beyond its use, on each side.
pub(crate) const SKEW_ALLOWANCE: Duration = Duration::from_secs(300);
/// The longest validity that a verifier accepts.
pub(crate) const MAX_VALIDITY: Duration =
    Duration::from_secs(BATCH_LIFETIME.as_secs() + 2 * SKEW_ALLOWANCE.as_secs());
/// The most receipts in one signature.
pub(crate) const MAX_RECEIPTS: usize = 4;
