//! Endpoints on loopback sockets.

use std::net::SocketAddr;
use std::time::Duration;

use weftls::pki::{Algorithm, Authority, Request};
use weftls::quic::{Authentication, quinn};
use weftls::{Builder, Credentials, Endpoint, HandshakeError};

pub(crate) type Outcome = Result<(quinn::Connection, Authentication), HandshakeError>;

pub(crate) struct Pair {
    pub(crate) orders: Endpoint,
    pub(crate) billing: Endpoint,
    pub(crate) server: quinn::Endpoint,
    pub(crate) client: quinn::Endpoint,
}

impl Pair {
    /// A server and a client with the same settings.
    pub(crate) fn alike(algorithm: Algorithm, set: impl Fn(Builder) -> Builder) -> Self {
        let ca = authority(algorithm);
        Self::new(set(named(&ca, "orders")), set(named(&ca, "billing")))
    }

    pub(crate) fn new(server: Builder, client: Builder) -> Self {
        let (orders, billing) = (server.build().unwrap(), client.build().unwrap());
        let mut client = quinn::Endpoint::client(any_port()).unwrap();
        client.set_default_client_config(billing.quic_client_config(ALPN));
        Self {
            server: quinn::Endpoint::server(orders.quic_server_config(ALPN), any_port()).unwrap(),
            client,
            orders,
            billing,
        }
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.server.local_addr().unwrap()
    }

    /// The server's outcome and the client's.
    pub(crate) async fn connect(&self) -> (Outcome, Outcome) {
        self.connect_to(self.address()).await
    }

    pub(crate) async fn connect_to(&self, address: SocketAddr) -> (Outcome, Outcome) {
        let accepting = async {
            self.orders
                .quic_accept(self.server.accept().await.unwrap())
                .await
        };
        let connecting = self.billing.quic_connect(&self.client, address, "orders");
        soon(async { tokio::join!(accepting, connecting) }).await
    }
}

pub(crate) fn authority(algorithm: Algorithm) -> Authority {
    Authority::generate("test root", algorithm).unwrap()
}

/// Credentials with a key of the authority's own kind.
pub(crate) fn credentials(ca: &Authority, name: &str) -> Credentials {
    let request = Request::new(name).algorithm(ca.certificate().algorithm());
    Credentials::new(ca.trust()).identity(ca.issue(&request).unwrap())
}

pub(crate) fn named(ca: &Authority, name: &str) -> Builder {
    Endpoint::builder(credentials(ca, name))
}

/// Sends a message each way, after which the client has the server's tokens and tickets.
pub(crate) async fn converse(server: &quinn::Connection, client: &quinn::Connection) {
    for (from, to) in [(client, server), (server, client)] {
        from.open_uni()
            .await
            .unwrap()
            .write_all(b"hello")
            .await
            .unwrap();
        let mut stream = soon(to.accept_uni()).await.unwrap();
        assert_eq!(stream.read_to_end(5).await.unwrap(), b"hello");
    }
}

pub(crate) async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work)
        .await
        .unwrap()
}

pub(crate) fn any_port() -> SocketAddr {
    ([127, 0, 0, 1], 0).into()
}

pub(crate) const ALPN: &[&[u8]] = &[b"test"];
