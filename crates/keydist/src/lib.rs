//! KeyDist: hands verifiers their peers' Looma batches before the first handshake needs them.
//!
//! A [`Client`] publishes its endpoint's batches, and checks its peers' batches on a thread of its
//! own. The service is not trusted: one that is down, slow or hostile costs speed and nothing else.
//!
//! ```no_run
//! let endpoint = weftls::Endpoint::from_files("tls.crt", "tls.key", "ca.crt")?;
//! let _keydist = weftls_keydist::Client::attach(&endpoint, ["keydist.internal:7443"])?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The client needs no cargo feature. The default features add the service (`server`), its
//! store in Valkey or Redis (`redis`) and Prometheus collectors (`metrics`). Here is a whole fleet
//! in one process:
//!
//! ```
//! # #[cfg(not(feature = "server"))] fn main() {}
//! # #[cfg(feature = "server")]
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use std::time::Duration;
//!
//! use weftls::pki::{Algorithm, Authority, Request};
//! use weftls::{Credentials, Endpoint};
//! use weftls_keydist::{Client, Server, Store};
//!
//! let ca = Authority::generate("example root", Algorithm::MlDsa44)?;
//! let endpoint = |name| -> Result<Endpoint, Box<dyn std::error::Error>> {
//!     let identity = ca.issue(&Request::new(name))?;
//!     Ok(Endpoint::builder(Credentials::new(ca.trust()).identity(identity)).build()?)
//! };
//! let keydist = Server::new(endpoint("keydist")?, Store::default()).listen("127.0.0.1:0").await?;
//!
//! let (orders, billing) = (endpoint("orders")?, endpoint("billing")?);
//! let publisher = Client::attach(&orders, [keydist.address()])?;
//! assert!(publisher.wait_ready(Duration::from_secs(60)));
//! let follower = Client::builder(&billing).address(keydist.address()).follow("orders").start()?;
//! assert!(follower.wait_ready(Duration::from_secs(60)));
//! assert!(billing.stats().preloaded_batches > 0);
//! # Ok(())
//! # }
//! ```

#![forbid(unsafe_code)]

pub use crate::client::{Client, ClientBuilder, ClientStats};
pub use crate::error::Error;
#[cfg(feature = "server")]
pub use crate::server::{Listening, Server, ServerStats};
#[cfg(feature = "redis")]
pub use crate::store::RedisOptions;
#[cfg(feature = "server")]
pub use crate::store::Store;

mod client;
mod error;
#[cfg(feature = "metrics")]
mod metrics;
mod names;
#[cfg(feature = "server")]
mod server;
#[cfg(feature = "server")]
mod store;
mod wire;
