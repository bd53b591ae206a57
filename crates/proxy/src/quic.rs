//! The proxies over QUIC: one connection, called a tunnel, with a stream for each TCP connection.
//!
//! A client opens a stream with one byte and waits for the server's [`Answer`] before it takes any
//! plaintext. Until then it can move to a new tunnel without losing or repeating anything.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, Type};
use weftls::quic::quinn::{self, EndpointConfig, MtuDiscoveryConfig, TransportConfig};
use weftls::rustls::pki_types::CertificateDer;

use crate::udp::{FAREWELL, NO_ERROR};

mod channel;
pub(crate) mod client;
pub(crate) mod port;
pub(crate) mod refusal;
pub(crate) mod server;
pub(crate) mod stream;

/// The server's first byte on a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Answer {
    Accepted = 0,
    /// The server is draining, or the handshake no longer holds. Make a new one.
    Reconnect = 1,
    Full = 2,
    BackendDown = 3,
}

impl Answer {
    fn from_byte(byte: u8) -> Option<Self> {
        let all = [
            Self::Accepted,
            Self::Reconnect,
            Self::Full,
            Self::BackendDown,
        ];
        all.into_iter().find(|answer| *answer as u8 == byte)
    }
}

/// The settings of both ends, with as many streams as the peer may open at first.
///
/// QUIC uses the shorter of the two ends' idle timeouts, and that end's keep-alives then meet it.
pub(crate) fn transport(streams: u32, keep_alive: Option<Duration>) -> Arc<TransportConfig> {
    let keep_alive = keep_alive.unwrap_or(KEEP_ALIVE);
    let idle_timeout = 3 * keep_alive.max(KEEP_ALIVE);
    let mut discovery = MtuDiscoveryConfig::default();
    discovery.upper_bound(MAX_DATAGRAM).interval(PROBE_INTERVAL);
    let mut config = weftls::quic::transport_config();
    config
        .max_concurrent_bidi_streams(streams.into())
        .max_concurrent_uni_streams(0_u32.into())
        .receive_window(TUNNEL_WINDOW.into())
        .send_window(SEND_BUFFER)
        .mtu_discovery_config(Some(discovery))
        .datagram_receive_buffer_size(None)
        .max_idle_timeout(idle_timeout.try_into().ok())
        .keep_alive_interval(Some(keep_alive));
    Arc::new(config)
}

fn peer_chain(connection: &quinn::Connection) -> Option<Vec<CertificateDer<'static>>> {
    Some(*connection.peer_identity()?.downcast().ok()?)
}

/// Where to bind a socket that talks to `server`.
fn source_for(server: SocketAddr) -> SocketAddr {
    let any = match server.ip() {
        ip if ip.is_loopback() && ip.is_ipv4() => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V4(_) => IpAddr::from(Ipv4Addr::UNSPECIFIED),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    SocketAddr::new(any, 0)
}

/// A client's socket.
fn bind(address: SocketAddr) -> io::Result<quinn::Endpoint> {
    let socket = udp_socket(address)?;
    socket.bind(&address.into())?;
    endpoint(socket, weftls::quic::client_endpoint_config())
}

/// A socket that is yet to be bound to `address`.
fn udp_socket(address: SocketAddr) -> io::Result<socket2::Socket> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    // One socket carries every stream. The kernel may grant less, which only costs speed.
    let _ = socket.set_recv_buffer_size(SOCKET_BUFFER);
    let _ = socket.set_send_buffer_size(SOCKET_BUFFER);
    Ok(socket)
}

fn endpoint(socket: socket2::Socket, mut config: EndpointConfig) -> io::Result<quinn::Endpoint> {
    (config.max_udp_payload_size(MAX_DATAGRAM)).map_err(io::Error::other)?;
    quinn::Endpoint::new(config, None, socket.into(), Arc::new(quinn::TokioRuntime))
}

/// For ALPN.
pub(crate) const PROTOCOLS: &[&[u8]] = &[b"weftls-tunnel/2"];
/// The client's first byte on a stream.
const OPEN: u8 = 0;
/// With this many on one tunnel, a client makes another.
const STREAMS_PER_TUNNEL: u32 = 1024;
/// Well under the 30 s after which many NATs forget a UDP flow.
const KEEP_ALIVE: Duration = Duration::from_secs(10);
/// Unread bytes that quinn may hold for one tunnel. We leave none unread.
const TUNNEL_WINDOW: u32 = 256 << 20;
/// Unacknowledged bytes that quinn may hold for one tunnel.
const SEND_BUFFER: u64 = 32 << 20;
/// Jumbo frames and loopback carry datagrams this large, and quinn finds out whether a path does.
/// It hands the kernel ten at a time, which together must be under 64 KiB.
const MAX_DATAGRAM: u16 = 6500;
/// Each search for a larger size costs some 9 KB. A path that shrinks is noticed without one.
const PROBE_INTERVAL: Duration = Duration::from_secs(24 * 60 * 60);
const SOCKET_BUFFER: usize = 4 << 20;
