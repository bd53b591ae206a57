//! One-time signatures prepared in the background and endorsed by a long-term key.
//!
//! This is Looma (Ma and Honda, NDSS 2026) without TLS or sockets. A [`Signer`] makes batches of
//! WOTS+ keys ahead of time and has its [`OwnerKey`] sign each batch's Merkle root. Signing is then
//! a copy. An [`Instance`] checks the long-term signature once for each batch, and after that only
//! hashes. The encodings are weftls's own: they are not standardised and have not been audited.
//!
//! This crate is internal: it serves the other weftls crates, and may change in any release.
//!
//! ```
//! use std::{sync::Arc, time::Duration};
//! use weftls_looma::*;
//! # use sha2::{Digest, Sha256};
//! # struct CertificateKey;
//! # impl OwnerKey for CertificateKey {
//! #     fn scheme(&self) -> u16 { 0x0904 }
//! #     fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Box<dyn std::error::Error + Send + Sync>> {
//! #         Ok(Sha256::digest(message).to_vec())
//! #     }
//! # }
//! # let spki = b"a stand-in";
//! # let verify_with_certificate = |_: u16, message: &[u8], signature: &[u8]| Sha256::digest(message)[..] == *signature;
//!
//! let (owner, set) = (OwnerId::from_spki(spki), ParameterSet::Compact);
//! let options = SignerOptions::new(set);
//! let signer = Signer::start(Instance::new(Mode::Dual), owner, Arc::new(CertificateKey), options)?;
//! signer.wait_ready(Duration::from_secs(60));
//!
//! let verifier = Instance::new(Mode::Dual);
//! let peer = Peer::new(owner, set, 128, &verify_with_certificate);
//! for expected in [Proof::Endorsed, Proof::Held] {
//!     let (signature, _tier) = signer.sign_for(b"transcript", &Recipient::default())?;
//!     assert_eq!(verifier.verify(&peer, b"transcript", &signature)?.proof(), expected);
//! }
//! # Ok::<(), Error>(())
//! ```
//!
//! # A one-time key must never sign twice
//!
//! Keys never reach the disk. They are dropped after a `fork`, after a restore from a snapshot, when
//! the wall clock jumps, and on [`Instance::discard_keys`]. Where a restore would go unnoticed, none
//! are made, and the owner key signs. [`weftls_os::clones`] decides which it is.

#![forbid(unsafe_code)]

// The pool takes its locks from here, so that the tests can give it others.
use std::sync;

mod batch;
mod chains;
mod clock;
mod demand;
mod endorsement;
mod error;
mod held;
mod id;
mod instance;
mod introduction;
mod inventory;
mod lane;
mod memo;
mod offer;
mod options;
mod outcome;
mod owner;
mod params;
mod pool;
mod reader;
mod signature;
mod signer;
mod state;
mod table;
#[cfg(test)]
mod tests;
mod verify;
mod worker;
mod wots;

pub use clock::Clock;
pub use endorsement::Endorsement;
pub use error::Error;
pub use id::{BatchId, ChainId, InstanceId, OwnerId};
pub use instance::Instance;
pub use introduction::Introduction;
pub use offer::{
    IN_BAND_SIGNAL, clock_code_points, clocks_agree, hello_agrees, may_borrow_clock, stated_clock,
};
pub use options::SignerOptions;
pub use outcome::{Proof, Stats, Tier, Verified};
pub use owner::{OwnerKey, Peer};
pub use params::{Mode, ParameterSet};
pub use signature::key_spent_by;
pub use signer::{Recipient, Signer};
