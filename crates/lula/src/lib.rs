//! A stateless hash-based signature that signs quickly from an untrusted cache.
//!
//! A key is 64 bytes and never changes, so it can be backed up, restored and used in several
//! places at once. The upper part of its hypertree can be kept in a cache file. The cache is public
//! and decides only how long signing takes: whatever it holds, a key and a message give the same
//! signature.
//!
//! ```
//! use weftls_lula::{Options, Set, SigningKey};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("release.cache");
//! let key = SigningKey::generate(Set::Q40, Options::new().cache_file(path))?;
//! let signature = key.sign_with_context(b"firmware image", b"model 7")?;
//!
//! let public = key.verifying_key();
//! public.verify_with_context(b"firmware image", b"model 7", signature.as_ref())?;
//! assert!(public.verify_with_context(b"firmware image", b"model 8", signature.as_ref()).is_err());
//! # Ok(())
//! # }
//! ```
//!
//! Signing takes milliseconds once [`SigningKey::fill`] has run, and a fraction of a second
//! before. It blocks, so keep it off an async runtime's worker threads. The keys also implement
//! the traits of the [`signature`] crate, with an empty context.
//!
//! The scheme is L. Á. Gonzalez's LULA I (DOI 10.5281/zenodo.23353281), which builds on SPHINCS+C.
//! [`Set::Q40`] is a variant of our own. Neither is standardised, and this code has had no outside
//! audit.

#![forbid(unsafe_code)]

mod cache;
mod digest;
mod engine;
mod error;
mod fill;
mod key;
mod options;
mod pem;
mod public;
mod set;
mod sign;
#[cfg(test)]
mod tests;
mod traits;
mod verify;

pub use error::Error;
pub use fill::CacheStatus;
pub use key::SigningKey;
pub use options::{Options, Progress, Stage};
pub use public::VerifyingKey;
pub use set::Set;
pub use signature;
pub use traits::Signature;
pub use verify::Verification;

/// The length of every hash value.
const N: usize = 16;

type Node = [u8; N];

fn to_node(bytes: &[u8]) -> Node {
    *bytes.first_chunk().expect("a node has 16 bytes")
}
