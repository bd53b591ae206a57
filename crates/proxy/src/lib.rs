//! The weftls TCP proxy: listeners, access rules, reload and status.
//!
//! This crate is internal to the `weftls` program, and its API may change in any release.
//!
//! A [`Supervisor`] runs a [`Config`] as a process. Each of its routes is a server proxy, which
//! accepts TLS and forwards plaintext, or a client proxy, which does the reverse. Both pass on
//! back-pressure and half-close, and turn a stream that was cut on one side into a reset on the
//! other. A [`Reloader`] keeps the credentials in step with their files, and [`Status`] serves
//! health and metrics. Logs go to [`tracing`].

#![forbid(unsafe_code)]
// Some limits and counters serve only HTTP routes.
#![cfg_attr(not(feature = "http"), allow(unused))]

pub use crate::access::{InvalidPattern, Rule, UriPattern};
pub use crate::address::{Address, InvalidAddress};
pub use crate::config::{Config, MAX_ROUTES, Policy, Role, Route, Signing};
pub use crate::handshake::ConnectError;
pub use crate::limits::Limits;
pub use crate::listener::{BindError, Listener};
pub use crate::probe::Probe;
pub use crate::reload::{CredentialFiles, Feed, LoadError, Reloader};
pub use crate::server::Backend;
pub use crate::service::Service;
pub use crate::shared::Protocol;
pub use crate::socket::Socket;
pub use crate::status::Status;
pub use crate::supervisor::{RunError, Supervisor};
pub use crate::upstream::Upstream;

mod accept;
mod access;
mod address;
mod balance;
mod buffer;
mod client;
mod config;
mod handover;
mod handshake;
#[cfg(feature = "http")]
mod http;
mod leg;
mod limits;
mod lint;
mod listener;
mod metrics;
mod peers;
mod probe;
mod proxy_protocol;
mod quic;
mod relay;
mod reload;
mod server;
mod server_name;
mod service;
mod serving;
mod shared;
mod socket;
mod status;
mod supervisor;
mod udp;
mod upstream;
