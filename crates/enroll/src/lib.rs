//! The online weftls CA, its stores and its client.

#![forbid(unsafe_code)]

pub mod client;
#[cfg(feature = "server")]
pub mod kubernetes;
#[cfg(feature = "postgres")]
pub mod postgres;
#[cfg(feature = "server")]
pub mod server;
#[doc(hidden)]
pub mod wire;
