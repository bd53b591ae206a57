//! The weftls CA: its records and rules, its stores, and its online service.
//!
//! This crate is internal to weftls, and may change in any release.
//!
//! A [`CaDirectory`] issues and revokes certificates, and keeps a record of both.

#![forbid(unsafe_code)]

pub mod directory;
#[cfg(feature = "server")]
pub mod kubernetes;
#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(feature = "server")]
pub mod server;

pub use directory::{CaDirectory, Record};
