//! The client of the online weftls CA: it joins a fleet, renews, and follows revocations.

#![forbid(unsafe_code)]

pub mod client;
#[doc(hidden)]
pub mod wire;
