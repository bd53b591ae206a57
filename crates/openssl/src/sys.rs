//! Safe wrappers around the host program's OpenSSL.

pub(crate) mod abi;
pub(crate) mod connection;
pub(crate) mod crypto;
mod library;
pub(crate) mod params;
pub(crate) mod stack;
pub(crate) mod stock;
