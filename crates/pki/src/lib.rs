//! Keys and certificates for weftls: reading, checking and issuing.
//!
//! Applications use the types that `weftls::pki` lists. The rest of this crate is internal to weftls,
//! and may change in any release. So are the hidden methods of those types.
//!
//! An [`Identity`] is what an endpoint presents, and a [`Trust`] is what it accepts. Both load
//! from files as people save them, or come from an [`Authority`]. [`Algorithm`] lists every
//! long-term signature algorithm.
//!
//! ```
//! use rustls_pki_types::UnixTime;
//! use weftls_pki::{Algorithm, Authority, Request, Usage};
//!
//! let ca = Authority::generate("Example root", Algorithm::MlDsa65)?;
//! let billing = ca.issue(&Request::new("billing").uri("spiffe://example.org/billing"))?;
//!
//! let (leaf, intermediates) = billing.chain().split_first().unwrap();
//! let verified = ca.trust().verify(
//!     leaf,
//!     intermediates,
//!     Usage::Client,
//!     UnixTime::now(),
//!     Algorithm::is_post_quantum,
//! )?;
//! assert!(verified.is_post_quantum());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod algorithm;
mod asn1;
mod authority;
mod certificate;
mod constraints;
mod crl;
mod csr;
mod describe;
mod error;
mod escape;
pub mod file;
mod identity;
pub mod issue;
mod key;
mod limits;
mod name;
pub mod online;
mod pem;
mod request;
mod spiffe;
mod template;
mod text;
mod trust;
mod x509;

pub use algorithm::Algorithm;
pub use authority::Authority;
pub use certificate::Certificate;
pub use constraints::NameConstraint;
pub use crl::Reason;
pub use describe::{Description, describe};
pub use error::{Error, ErrorKind};
pub use escape::{escape, escape_json};
pub use identity::Identity;
pub use key::{Passphrase, PrivateKey, PublicKey};
pub use limits::CaLimits;
pub use request::Request;
pub use trust::{ChainError, OwnChain, Trust, Usage, VerifiedChain};
