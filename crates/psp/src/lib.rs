//! Keys for Google's PSP security protocol, exchanged over post-quantum mutual TLS.
//!
//! In PSP the receiver's device makes the key, so TLS cannot export it and has to carry it. An
//! [`Exchange`] does that in both directions, for any [`Device`]. [`SoftwareDevice`] is the only
//! one so far: no network card and no kernel offload has been tested.
//!
//! ```
//! use weftls::pki::{Algorithm, Authority, Request};
//! use weftls::{Credentials, Endpoint};
//! use weftls_psp::{Exchange, SoftwareDevice, Version};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let ca = Authority::generate("example root", Algorithm::MlDsa44)?;
//! let host = |name| -> Result<_, Box<dyn std::error::Error>> {
//!     let credentials = Credentials::new(ca.trust()).identity(ca.issue(&Request::new(name))?);
//!     let endpoint = Endpoint::builder(credentials).build()?;
//!     Ok(Exchange::new(&endpoint, SoftwareDevice::new()?, Version::AesGcm128))
//! };
//! let (orders, billing) = (host("orders")?, host("billing")?);
//!
//! let (near, far) = tokio::io::duplex(65536);
//! let ((_, mut opener, _), (mut sealer, _, _)) =
//!     tokio::try_join!(orders.accept(far), billing.connect("orders".try_into()?, near))?;
//!
//! let mut packet = sealer.seal(253, b"invoice 7")?;
//! assert_eq!(opener.open(&mut packet)?.payload(), b"invoice 7");
//! # Ok(())
//! # }
//! ```

#![forbid(unsafe_code)]

pub use crate::device::{Association, Device};
pub use crate::error::{Error, PacketError};
pub use crate::exchange::{Exchange, Session};
pub use crate::packet::Packet;
pub use crate::software::{Opener, Sealer, SoftwareDevice};
pub use crate::version::Version;

mod device;
mod error;
mod exchange;
mod message;
mod packet;
mod replay;
mod software;
mod version;
