//! The weftls TCP proxy: listeners, access rules, reload and status.
//!
//! A [`Service`] is a server proxy, which accepts TLS and forwards plaintext, or a client proxy,
//! which does the reverse. Both pass on back-pressure and half-close, and turn a stream that was
//! cut on one side into a reset on the other. A [`Reloader`] keeps the credentials in step with
//! their files, and [`Status`] serves health and metrics. Logs go to [`tracing`].
//! A [`Supervisor`] runs all of those as a process, from a [`Config`].
//!
//! ```
//! use tokio::io::{AsyncReadExt, AsyncWriteExt};
//! use tokio::net::{TcpListener, TcpStream};
//! use weftls::pki::{Algorithm, Authority, Request};
//! use weftls::{Credentials, Endpoint};
//! use weftls_proxy::{Backend, Limits, Listener, Service, Upstream};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let ca = Authority::generate("example root", Algorithm::MlDsa44)?;
//! let endpoint = |name| -> Result<Endpoint, Box<dyn std::error::Error>> {
//!     let identity = ca.issue(&Request::new(name))?;
//!     Ok(Endpoint::builder(Credentials::new(ca.trust()).identity(identity)).build()?)
//! };
//! let any_port = "127.0.0.1:0".parse()?;
//! let orders = TcpListener::bind("127.0.0.1:0").await?;
//!
//! let server = Service::server(
//!     Listener::bind(&any_port).await?,
//!     endpoint("orders")?,
//!     Backend::new(orders.local_addr()?.into()),
//!     Limits::default(),
//! );
//! let client = Service::client(
//!     Listener::bind(&any_port).await?,
//!     endpoint("billing")?,
//!     Upstream::new(server.address().clone(), "orders".try_into()?),
//!     Limits::default(),
//! );
//!
//! let mut caller = TcpStream::connect(client.address().to_string()).await?;
//! caller.write_u32(7).await?;
//! assert_eq!(orders.accept().await?.0.read_u32().await?, 7);
//! # Ok(())
//! # }
//! ```

#![forbid(unsafe_code)]

pub use crate::access::{InvalidPattern, Rule, UriPattern};
pub use crate::address::{Address, InvalidAddress};
pub use crate::config::{Config, MAX_ROUTES, Policy, Role, Route, Signing};
pub use crate::handshake::ConnectError;
pub use crate::limits::Limits;
pub use crate::listener::{BindError, Listener};
pub use crate::probe::Probe;
pub use crate::reload::{CredentialFiles, CredentialSource, LoadError, Reloader};
pub use crate::server::Backend;
pub use crate::service::Service;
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
