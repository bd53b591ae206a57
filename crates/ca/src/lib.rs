//! The weftls CA: its records and rules, its stores, and its online service.
//!
//! A [`CaDirectory`] issues and revokes certificates, and keeps a record of both.

#![forbid(unsafe_code)]

#[doc(hidden)]
pub mod directory;
#[cfg(feature = "server")]
pub mod kubernetes;
#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(feature = "server")]
pub mod server;

pub use directory::{CaDirectory, Record};
