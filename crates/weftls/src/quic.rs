//! QUIC on [quinn], with Looma and every key exchange group.
//!
//! [`Endpoint::quic_server_config`] and [`Endpoint::quic_client_config`] give ordinary quinn
//! configurations, sized for post-quantum handshakes. [`Endpoint::quic_accept`] and
//! [`Endpoint::quic_connect`] are optional: they also say who the peer is, or why it was refused.
//!
//! ```
//! use weftls::pki::{Algorithm, Authority, Request};
//! use weftls::quic::quinn;
//! use weftls::{Auth, Credentials, Endpoint};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let ca = Authority::generate("example root", Algorithm::MlDsa44)?;
//! # let endpoint = |name| -> Result<Endpoint, Box<dyn std::error::Error>> {
//! #     let identity = ca.issue(&Request::new(name))?;
//! #     Ok(Endpoint::builder(Credentials::new(ca.trust()).identity(identity)).build()?)
//! # };
//! let (orders, billing) = (endpoint("orders")?, endpoint("billing")?);
//! let any_port = "127.0.0.1:0".parse()?;
//! let server = quinn::Endpoint::server(orders.quic_server_config(&[b"echo"]), any_port)?;
//! let mut client = quinn::Endpoint::client(any_port)?;
//! client.set_default_client_config(billing.quic_client_config(&[b"echo"]));
//!
//! let ((_connection, peer), _) = tokio::try_join!(
//!     async { orders.quic_accept(server.accept().await.expect("still open")).await },
//!     billing.quic_connect(&client, server.local_addr()?, "orders"),
//! )?;
//! assert_eq!(peer.info().peer().and_then(|builder| builder.common_name()), Some("billing"));
//! assert_eq!(peer.info().peer_auth(), Auth::Looma);
//! # Ok(())
//! # }
//! ```

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use quinn;
use quinn::congestion::CubicConfig;
use quinn::{Connecting, Connection, ConnectionError, EndpointConfig, Incoming, TransportConfig};
use quinn_proto::RandomConnectionIdGenerator;

pub use self::authentication::Authentication;
use self::config::{ClientCrypto, ServerCrypto};
use self::session::Outcome;
use crate::endpoint::Endpoint;
use crate::refusal::HandshakeError;

mod authentication;
mod config;
mod padding;
mod session;

impl Endpoint {
    /// A configuration for accepting QUIC connections for these ALPN protocols.
    ///
    /// It gives each client tokens that lift the amplification limit from its next connections.
    /// It never accepts 0-RTT data, which could be replayed.
    pub fn quic_server_config(&self, protocols: &[&[u8]]) -> quinn::ServerConfig {
        let mut config =
            quinn::ServerConfig::with_crypto(Arc::new(ServerCrypto::new(self, protocols)));
        config.transport_config(Arc::new(transport_config()));
        config.validation_token.lifetime(TOKEN_LIFETIME);
        config.max_incoming(MAX_INCOMING);
        config.incoming_buffer_size(2 * CRYPTO_BUFFER as u64);
        config
    }

    /// A configuration for making QUIC connections for these ALPN protocols.
    ///
    /// Keep it, or clones of it, between connections: it holds the servers' tokens. Without a
    /// token it pads the ClientHello, so that the server may send its whole answer at once.
    pub fn quic_client_config(&self, protocols: &[&[u8]]) -> quinn::ClientConfig {
        let crypto = Arc::new(ClientCrypto::new(self, protocols));
        let mut config = quinn::ClientConfig::new(crypto.clone());
        config.token_store(crypto.tokens.clone());
        config.transport_config(Arc::new(transport_config()));
        config
    }

    /// Runs the server's side of a handshake. Put a timeout around it.
    ///
    /// The quinn endpoint must have its configuration from
    /// [`quic_server_config`](Self::quic_server_config).
    pub async fn quic_accept(
        &self,
        incoming: Incoming,
    ) -> Result<(Connection, Authentication), HandshakeError> {
        let outcome = Outcome::default();
        let started = outcome.expect(|| incoming.accept());
        self.complete(started.map_err(to_io_error), outcome).await
    }

    /// Runs the client's side of a handshake. Put a timeout around it.
    ///
    /// `socket` must have its default configuration from
    /// [`quic_client_config`](Self::quic_client_config). The client finishes first, so a server's
    /// refusal of our certificate closes the connection afterwards: see [`to_io_error`].
    pub async fn quic_connect(
        &self,
        socket: &quinn::Endpoint,
        address: SocketAddr,
        server_name: &str,
    ) -> Result<(Connection, Authentication), HandshakeError> {
        let outcome = Outcome::default();
        let started = outcome.expect(|| socket.connect(address, server_name));
        self.complete(started.map_err(io::Error::other), outcome)
            .await
    }

    async fn complete(
        &self,
        started: io::Result<Connecting>,
        outcome: Outcome,
    ) -> Result<(Connection, Authentication), HandshakeError> {
        let connected = async { started?.await.map_err(to_io_error) }.await;
        let error = match (connected, outcome.take()) {
            (Ok(connection), Some(Ok(authentication))) => return Ok((connection, authentication)),
            (_, Some(Err(refusal))) => return Err(refusal),
            (Err(error), _) => error,
            (Ok(_), None) => io::Error::other("the QUIC configuration is not from weftls"),
        };
        Err(self.handshake().explain(error))
    }
}

/// The settings for a client's socket, to give to [`quinn::Endpoint::new`].
///
/// By default quinn marks every connection id of a socket with the same weak keyed hash, from which
/// an observer can tell that they belong together. These ids are random.
pub fn client_endpoint_config() -> EndpointConfig {
    let mut config = EndpointConfig::default();
    config.cid_generator(|| Box::new(RandomConnectionIdGenerator::default()));
    config
}

/// The transport settings of both configurations. Start from these to change others.
///
/// | Setting | Here | quinn | Why |
/// |---|---|---|---|
/// | Initial window | 48 KiB | 12,000 | HQC-5, two ML-DSA-87 certificates and Looma fit |
/// | Crypto buffer | 64 KiB | 16 KiB | Any flight fits behind a lost first packet |
/// | Initial RTT | 100 ms | 333 ms | The first flight is paced over it, and resent after three |
pub fn transport_config() -> TransportConfig {
    let mut congestion = CubicConfig::default();
    congestion.initial_window(INITIAL_WINDOW);
    let mut config = TransportConfig::default();
    config
        .congestion_controller_factory(Arc::new(congestion))
        .crypto_buffer_size(CRYPTO_BUFFER)
        .initial_rtt(INITIAL_RTT);
    config
}

/// Describes a lost connection as a TLS stream over TCP would.
///
/// The peer's alert becomes a [`rustls::Error::AlertReceived`] inside the error, and any text of
/// the peer's is escaped.
pub fn to_io_error(error: ConnectionError) -> io::Error {
    if let ConnectionError::ConnectionClosed(close) = &error
        && let code @ 0x100..=0x1ff = u64::from(close.error_code)
    {
        let alert = rustls::Error::AlertReceived((code as u8).into());
        return io::Error::new(io::ErrorKind::InvalidData, alert);
    }
    let text = weftls_pki::escape(&error.to_string());
    io::Error::new(io::Error::from(error).kind(), text)
}

const INITIAL_WINDOW: u64 = 48 << 10;
/// rustls's limit on a flight.
const CRYPTO_BUFFER: usize = 64 << 10;
const INITIAL_RTT: Duration = Duration::from_millis(100);
/// A token vouches for an address, which may pass to someone else. quinn's two weeks are long.
const TOKEN_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);
/// Connection attempts that the application has not looked at yet. More are ignored.
const MAX_INCOMING: usize = 4096;
