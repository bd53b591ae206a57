//! Post-quantum mutual TLS on unmodified [rustls].
//!
//! An [`Endpoint`] turns a certificate, its key and the roots you trust into ordinary
//! [`rustls::ServerConfig`] and [`rustls::ClientConfig`] values. Toward any peer they speak
//! standard TLS 1.3. Between two weftls peers they sign with Looma, one-time keys that a
//! background thread has prepared, which makes the handshake cheaper than a classical one.
//!
//! ```no_run
//! let endpoint = weftls::Endpoint::from_files("tls.crt", "tls.key", "ca.crt")?;
//! let server: weftls::rustls::ServerConfig = endpoint.server_config();
//! let client: weftls::rustls::ClientConfig = endpoint.client_config();
//! # Ok::<(), weftls::Error>(())
//! ```
//!
//! With tokio, [`Endpoint::accept`] and [`Endpoint::connect`] also say who the peer is and how
//! each side authenticated. [`Handshake`] does the same for any other way of driving rustls.
//!
//! ```
//! use weftls::pki::{Algorithm, Authority, Request};
//! use weftls::{Auth, Credentials, Endpoint};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let ca = Authority::generate("example root", Algorithm::MlDsa44)?;
//! let endpoint = |name| -> Result<Endpoint, Box<dyn std::error::Error>> {
//!     let identity = ca.issue(&Request::new(name))?;
//!     Ok(Endpoint::builder(Credentials::new(ca.trust()).identity(identity)).build()?)
//! };
//! let (orders, billing) = (endpoint("orders")?, endpoint("billing")?);
//!
//! let (near, far) = tokio::io::duplex(65536);
//! let ((_stream, info), _) =
//!     tokio::try_join!(orders.accept(far), billing.connect("orders".try_into()?, near))?;
//! assert_eq!(info.peer().and_then(|peer| peer.common_name()), Some("billing"));
//! assert_eq!(info.peer_auth(), Auth::Looma);
//! # Ok(())
//! # }
//! ```
//!
//! | Feature | Adds |
//! |---|---|
//! | `tokio` (default) | `Endpoint::accept`, `connect` and `listen` |
//! | `axum` | A `Listener` is one for axum 0.8, and handlers can extract the `ConnectionInfo` |
//! | `tonic` | A `Listener` is one for tonic 0.14, and requests carry the `ConnectionInfo` |
//! | `quic` | Configurations for quinn 0.11 |
//!
//! Looma, LULA, FN-DSA and HQC are not standardised, and nothing here has had an outside audit.

#![forbid(unsafe_code)]

pub use rustls;
#[cfg(feature = "tokio")]
pub use tokio_rustls;
pub use weftls_looma::{ParameterSet, Stats};

/// Keys, certificates, roots and revocation lists, and a CA in memory for tests.
pub mod pki {
    pub use weftls_pki::{
        Algorithm, Authority, CaLimits, Certificate, ChainError, Error, ErrorKind, Identity,
        NameConstraint, Passphrase, PrivateKey, PublicKey, Request, Trust, Usage, VerifiedChain,
    };
}

/// Whether secrets are made ahead of time in this process.
///
/// A snapshot would copy them. So they are made only where a restore is noticed or cannot happen,
/// and elsewhere the certificate's key signs each handshake.
pub mod clones {
    pub use weftls_os::clones::{Protection, declare_never_cloned, protection};
}

pub use crate::builder::Builder;
pub use crate::credentials::Credentials;
pub use crate::endpoint::Endpoint;
pub use crate::error::Error;
pub use crate::facts::Auth;
pub use crate::handshake::{ConnectionInfo, Handshake};
pub use crate::kx::Group;
#[cfg(feature = "tokio")]
pub use crate::listener::{Accepted, Listener};
pub use crate::policy::{Looma, Profile, Require};
pub use crate::refusal::HandshakeError;

mod addressee;
#[cfg(feature = "tokio")]
mod admission;
mod builder;
mod checks;
mod clocks;
mod config;
mod credentials;
mod distribution;
mod endpoint;
mod error;
mod facts;
mod first_hello;
mod handshake;
mod hello;
mod hints;
#[doc(hidden)]
pub mod internal;
#[cfg(feature = "tokio")]
mod kept;
mod kx;
mod leaves;
#[cfg(feature = "tokio")]
mod listener;
mod moment;
mod offer;
mod omission;
mod policy;
#[cfg(feature = "quic")]
pub mod quic;
mod refusal;
mod resolver;
mod resumption;
mod shared;
mod signing;
#[cfg(feature = "tokio")]
mod source;
mod stock;
#[cfg(feature = "tokio")]
mod stream;
mod subscribers;
mod suites;
mod token;
mod verifier;
