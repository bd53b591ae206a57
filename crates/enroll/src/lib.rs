//! The online weftls CA, its stores and its client.

#![forbid(unsafe_code)]

pub mod client;
mod http;
pub mod kubernetes;
#[doc(hidden)]
pub mod wire;
