use std::fmt;

/// Why an operation was refused.
///
/// A damaged ciphertext of the right length is not an error: it yields an unrelated secret.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Error {
    /// The encapsulation key has the wrong length, perhaps because it is for another level.
    KeyLength {
        /// The length that the parameters call for.
        expected: usize,
        /// The length that was given.
        actual: usize,
    },
    /// The unused bits at the end of the encapsulation key are set, as in no honest key.
    KeyPadding,
    /// The ciphertext has the wrong length, perhaps because it is for another level.
    CiphertextLength {
        /// The length that the parameters call for.
        expected: usize,
        /// The length that was given.
        actual: usize,
    },
    /// The operating system supplied no random bytes.
    Randomness,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::KeyLength { expected, actual } => {
                write!(f, "the HQC public key has {actual} bytes, not {expected}")
            }
            Self::KeyPadding => f.write_str("the HQC public key has padding bits set"),
            Self::CiphertextLength { expected, actual } => {
                write!(f, "the HQC ciphertext has {actual} bytes, not {expected}")
            }
            Self::Randomness => f.write_str("the operating system supplied no random bytes"),
        }
    }
}

impl std::error::Error for Error {}
