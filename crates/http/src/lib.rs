//! The HTTP/1.1 that the CA, KeyDist and the status port share, on hyper.
//!
//! This crate is internal to weftls, and may change in any release.

#![forbid(unsafe_code)]

pub use crate::client::{Connection, block_on, describe, within};
pub use crate::dial::{connect, race};
#[cfg(feature = "server")]
pub use crate::server::{BodyError, Limits, read_body, serve};
pub use crate::throttle::Throttle;

mod client;
mod dial;
#[cfg(feature = "metrics")]
pub mod metrics;
#[cfg(feature = "server")]
mod server;
mod throttle;
