//! QUIC connections between endpoints, over loopback.
#![cfg(feature = "quic")]

mod assumptions;
#[path = "../library/clock.rs"]
mod clock;
mod clocks;
mod flights;
mod peers;
mod support;
