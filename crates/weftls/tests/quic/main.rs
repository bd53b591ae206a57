//! QUIC connections between endpoints, over loopback.
#![cfg(feature = "quic")]

mod assumptions;
mod flights;
mod peers;
mod support;
