//! The HQC key encapsulation mechanism, tuned for AVX2, AVX-512 and GFNI.
//!
//! HQC is the code-based KEM that NIST selected in March 2025. Its standard is not published, so
//! this crate follows the designers' version 5.1 and, for oqs-provider, an earlier [`Revision`].
//! It has not been audited.
//!
//! ```
//! use weftls_hqc::{DecapsulationKey, EncapsulationKey, Level, Params, Revision};
//!
//! let params = Params::new(Level::Hqc1, Revision::V5_1);
//! let private = DecapsulationKey::generate(params)?;
//! let on_the_wire = private.encapsulation_key().as_bytes();
//!
//! let (ciphertext, sent) = EncapsulationKey::from_bytes(params, on_the_wire)?.encapsulate()?;
//!
//! let received = private.decapsulate(&ciphertext)?;
//! assert_eq!(sent.as_bytes(), received.as_bytes());
//! # Ok::<(), weftls_hqc::Error>(())
//! ```
//!
//! The types above take their parameters at run time. [`typed`] fixes them at compile time and
//! implements the RustCrypto [`kem`] traits. The fastest [`Backend`] is chosen at run time.

#![deny(unsafe_code)]

mod backend;
mod code;
mod codeword;
mod error;
mod hash;
mod keccak;
mod kernels;
mod keys;
mod params;
mod ring;
mod sample;
mod scheme;
mod secret;
mod support;
pub mod typed;
mod variant;

pub use backend::Backend;
pub use error::Error;
pub use kem;
pub use keys::{DecapsulationKey, EncapsulationKey, SharedSecret};
pub use params::Params;
pub use variant::{Level, Revision};
