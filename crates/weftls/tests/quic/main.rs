//! QUIC connections between endpoints, over loopback.
#![cfg(feature = "quic")]

mod flights;
mod peers;
mod support;
