use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use crate::Set;

/// Why an operation was refused or failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The signature is not this key's signature of this message, context and mode.
    #[error("the signature does not match the message, context and key")]
    InvalidSignature,

    /// A key or signature has the wrong size. It may be cut short, or belong to another set.
    #[error("{what} has {found} bytes, but should have {expected}")]
    #[non_exhaustive]
    Length {
        /// What was being read.
        what: &'static str,
        /// Its size.
        found: usize,
        /// The size that the parameter set gives it.
        expected: usize,
    },

    /// A context has at most 255 bytes.
    #[error("the context has {0} bytes, but may have at most 255")]
    ContextTooLong(usize),

    /// [`Set::LulaI`] signs bare messages only.
    #[error("the set {0} has neither context strings nor prehashing")]
    BareMessagesOnly(Set),

    /// The name is not that of a [`Set`].
    #[error("unknown parameter set: expected q40 or lula-i")]
    UnknownSet,

    /// The text is not a key file of the expected kind, or it is damaged.
    #[error("{0}")]
    KeyFile(&'static str),

    /// The secret seeds do not lead to the public key stored with them. Restore the key.
    #[error("the private key is damaged: its seeds do not lead to its public key")]
    DamagedKey,

    /// Two computations of one value disagreed, and nothing was released or stored.
    ///
    /// Suspect the hardware, or the key if it did not come from a key file. If the error stays,
    /// the cache was built on a faulty machine. It may have given out bad signatures, so replace
    /// the key rather than the cache.
    #[error(
        "a computation gave inconsistent results: the hardware is faulty or the key is damaged"
    )]
    Fault,

    /// The cache level is above the height of the set's shards.
    #[error("the cache level is {level}, but the set allows 0 to {highest}")]
    #[non_exhaustive]
    CacheLevel {
        /// The level asked for.
        level: u8,
        /// The highest that the set has.
        highest: u8,
    },

    /// The cache file cannot be used. This never stops a key from signing.
    #[error("cache {}: {cause}", path.display())]
    #[non_exhaustive]
    Cache {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: Arc<io::Error>,
    },

    /// The operation needs [`Options::cache_file`](crate::Options::cache_file).
    #[error("the key has no cache file")]
    NoCacheFile,

    /// The operating system gave no random bytes.
    #[error("the operating system gave no random bytes")]
    Randomness,
}

pub(crate) fn check_len(what: &'static str, bytes: &[u8], expected: usize) -> Result<(), Error> {
    match bytes.len() {
        found if found == expected => Ok(()),
        found => Err(Error::Length {
            what,
            found,
            expected,
        }),
    }
}
