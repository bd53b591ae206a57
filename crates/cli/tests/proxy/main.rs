//! Drives the real `weftls server`, `client` and `probe` over loopback.

mod access;
mod balancing;
mod clients;
mod endings;
mod fleet;
mod forwarding;
mod http;
mod lifecycle;
mod limits;
mod looma;
mod observability;
mod peers;
mod policy;
mod probe;
mod quic;
mod released;
mod reload;
mod restores;
mod routes;
mod startup;
mod stored;
mod support;
mod trust;
