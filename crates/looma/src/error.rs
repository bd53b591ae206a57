use std::{fmt, io};

use crate::params::MAX_VALIDITY;

/// Why a signature or an endorsement was refused, or could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes do not follow the wire format.
    #[error("malformed Looma data: {0}")]
    Malformed(&'static str),
    /// The batch is not of the parameter set that was negotiated.
    #[error("the Looma batch is of another parameter set")]
    WrongSet,
    /// The compact set would weaken this owner key. The signer should use the full set.
    #[error("the compact Looma set is too weak for a key of {strength} bits")]
    SetTooWeak {
        /// The strength of the owner key, in bits.
        strength: u16,
    },
    /// The batch is not that of the certificate presented.
    #[error("the Looma batch belongs to another key")]
    WrongOwner,
    /// The owner did not sign this batch, or used a scheme that the caller's policy refuses.
    #[error(
        "the endorsement of the Looma batch is invalid, or its scheme {scheme:#06x} is not allowed"
    )]
    BadEndorsement {
        /// The TLS `SignatureScheme` that the endorsement names.
        scheme: u16,
    },
    /// The signature is not the peer's signature of this message.
    #[error("the Looma signature is invalid")]
    BadSignature,
    /// The signer left out an endorsement that this instance does not have. That points to a clone
    /// of this process, which gave a receipt under the same id.
    #[error("the Looma signature omits the endorsement of a batch that is not held")]
    UnknownBatch,
    /// A one-time key has signed before: this is a replay, or the signer has been cloned.
    #[error("one-time key {index} of the Looma batch has been used before")]
    KeyReused {
        /// The key's place in its batch.
        index: u16,
    },
    /// The batch claims a longer life than any signer needs.
    #[error("the Looma batch is valid for {seconds} s, over the limit of {} s", MAX_VALIDITY.as_secs())]
    ValidityTooLong {
        /// The length of its validity.
        seconds: u64,
    },
    /// The batch has expired or is not valid yet. In a handshake, one of the two clocks is wrong.
    #[error(
        "the Looma batch is valid from {} to {}, but the time here is {}: check both clocks",
        Utc(*not_before), Utc(*not_after), Utc(*now)
    )]
    OutsideValidity {
        /// The verifier's clock, in seconds since 1970.
        now: u64,
        /// The first second of the validity.
        not_before: u64,
        /// The second at which the validity ends.
        not_after: u64,
    },
    /// No one-time key could be used, and the owner key failed to sign.
    #[error("no one-time key could be used, and the long-term key did not sign: {0}")]
    OwnerKey(Box<dyn std::error::Error + Send + Sync>),
    /// The operating system refused a thread, memory or a core.
    #[error("cannot {action}: {cause}")]
    System {
        /// What was being done.
        action: &'static str,
        /// What the system said.
        cause: io::Error,
    },
}

impl Error {
    pub(crate) fn system(action: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::System { action, cause }
    }
}

/// Seconds since 1970, shown as a date where there is one.
struct Utc(u64);

impl fmt::Display for Utc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const YEAR_10000: u64 = 253_402_300_800;
        match self.0 {
            ..YEAR_10000 => {
                humantime::format_rfc3339_seconds(crate::clock::system_time(self.0)).fmt(f)
            }
            seconds => write!(f, "{seconds} s after 1970"),
        }
    }
}
