//! The online weftls CA, its stores and its client.

#![forbid(unsafe_code)]

#[doc(hidden)]
pub mod wire;
