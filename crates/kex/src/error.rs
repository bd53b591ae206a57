/// Why a key exchange failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The peer's share has the wrong length, or is not a key or ciphertext of this group. TLS
    /// answers that with an `illegal_parameter` alert.
    #[error("the peer's key share is invalid")]
    InvalidShare,
    /// A key could not be made.
    #[error("the system gave no random bytes")]
    Randomness,
}

pub(crate) fn invalid<E>(_: E) -> Error {
    Error::InvalidShare
}

pub(crate) fn no_randomness<E>(_: E) -> Error {
    Error::Randomness
}
