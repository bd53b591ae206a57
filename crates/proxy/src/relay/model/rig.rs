//! Relays on real TLS and QUIC, over simulated networks.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_rustls::client::TlsStream;
use weftls::pki::{Algorithm, Authority, Request};
use weftls::quic::quinn::{self, Connection};
use weftls::{ConnectionInfo, Credentials, Endpoint, Looma, Require};

use super::tcp::Tcp;
use super::udp::Udp;
use crate::Socket;
use crate::leg::Leg;
use crate::quic::PROTOCOLS;
use crate::quic::stream::{Link, Stream};
use crate::relay::{Cut, Ended, Rules, Tls, Traffic, relay};

/// How a relay ended, and when.
pub(super) type Running = JoinHandle<(Result<Ended, Cut>, Instant)>;

/// Starts a relay from `encrypted`, and returns the far end of its plaintext connection.
pub(super) fn start(
    mut encrypted: impl Leg + 'static,
    capacity: usize,
    rules: Rules,
) -> (Tcp, Running) {
    let [near, far] = Tcp::pair(capacity);
    let mut plaintext = Socket::new(near);
    plaintext.reset_unless_finished();
    let running = tokio::spawn(async move {
        let ended = relay(&mut encrypted, &mut plaintext, rules, &Traffic::default()).await;
        (ended, Instant::now())
    });
    (far, running)
}

/// Both ends of a TLS connection between two proxies.
pub(super) async fn tls_pair(network: [Tcp; 2]) -> [Tls; 2] {
    let (client, info, server) = tls(network, true).await;
    client.get_ref().0.reset_unless_finished();
    [Tls::new(client, &info), server]
}

/// A client, which may say that it `is_proxy`, and a server's leg, which resets if it is dropped.
pub(super) async fn tls(
    [near, far]: [Tcp; 2],
    is_proxy: bool,
) -> (TlsStream<Socket>, ConnectionInfo, Tls) {
    let view = |announces| {
        ENDPOINT
            .view()
            .require(Require::PqKex)
            .announce_close_timeout(announces)
    };
    let [client, server] = [is_proxy, true].map(|announces| view(announces).build().unwrap());
    let connecting = client.connect("both".try_into().unwrap(), Socket::new(near));
    let accepting = server.accept(Socket::new(far));
    let ((client, client_info), (server, info)) = tokio::try_join!(connecting, accepting).unwrap();
    server.get_ref().0.reset_unless_finished();
    (client, client_info, Tls::new(server, &info))
}

/// Both ends of a QUIC tunnel.
pub(super) struct Tunnel {
    connections: [Connection; 2],
    links: [Link; 2],
}

impl Tunnel {
    pub(super) async fn new(path: [Udp; 2]) -> Self {
        Self::with_keep_alives(path, [None; 2]).await
    }

    pub(super) async fn with_keep_alives(path: [Udp; 2], times: [Option<Duration>; 2]) -> Self {
        let mut accepting = ENDPOINT.quic_server_config(PROTOCOLS);
        accepting.transport_config(crate::quic::transport(1024, times[1]));
        let mut dialling = ENDPOINT.quic_client_config(PROTOCOLS);
        dialling.transport_config(crate::quic::transport(0, times[0]));
        let [client, server] = path.map(|socket| {
            let (socket, runtime) = (Arc::new(socket), Arc::new(quinn::TokioRuntime));
            let server = Some(accepting.clone());
            quinn::Endpoint::new_with_abstract_socket(Default::default(), server, socket, runtime)
                .unwrap()
        });
        let connecting = client.connect_with(dialling, Udp::ADDRESS, "both");
        let accepting = async { server.accept().await.unwrap().await };
        let connections: [_; 2] = tokio::try_join!(connecting.unwrap(), accepting)
            .unwrap()
            .into();
        Self {
            links: connections.each_ref().map(Link::new),
            connections,
        }
    }

    /// How many both ends have sent.
    pub(super) fn pings(&self) -> u64 {
        let ends = self.connections.iter();
        ends.map(|end| end.stats().frame_tx.ping).sum()
    }

    pub(super) async fn open(&self) -> [Stream; 2] {
        let (send, receive) = self.connections[0].open_bi().await.unwrap();
        let mut near = self.links[0].stream(send, receive);
        near.send_first_byte(0).await;
        let (send, receive) = self.connections[1].accept_bi().await.unwrap();
        let mut far = self.links[1].stream(send, receive);
        far.send_first_byte(0).await;
        tokio::try_join!(near.first_byte(), far.first_byte()).unwrap();
        [near, far]
    }
}

static ENDPOINT: LazyLock<Endpoint> = LazyLock::new(|| {
    let ca = Authority::generate("root", Algorithm::Ed25519).unwrap();
    let identity = ca.issue(&Request::new("both").algorithm(Algorithm::Ed25519));
    let builder = Endpoint::builder(Credentials::new(ca.trust()).identity(identity.unwrap()));
    let builder = builder.require(Require::PqKex).looma(Looma::Off);
    builder.build().unwrap()
});
