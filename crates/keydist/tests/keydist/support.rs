//! Services for the tests to run against.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use weftls::Endpoint;
use weftls_keydist::{Client, Listening, Server, Store};

pub(crate) use self::fleet::{Fleet, Mint, handshake};
pub(crate) use self::http::{Event, Subscription, encode, post, publish};
pub(crate) use self::switch::{Route, Switch};
pub(crate) use self::valkey::Valkey;

mod fleet;
mod http;
mod switch;
mod valkey;

/// Dropping it is as abrupt as killing the process.
pub(crate) struct Service {
    pub(crate) server: Server,
    listening: Listening,
}

impl Service {
    pub(crate) async fn start(fleet: &Fleet, store: Store) -> Self {
        let service = Self::on(fleet.plain(&fleet.identity("keydist")), store).await;
        eventually("the store is up", || {
            service.server.stats().store_error.is_none()
        })
        .await;
        service
    }

    pub(crate) async fn on(endpoint: Endpoint, store: Store) -> Self {
        let server = Server::new(endpoint, store);
        let listening = server.listen("127.0.0.1:0").await.unwrap();
        Self { server, listening }
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.listening.address()
    }
}

pub(crate) async fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

pub(crate) async fn connected(client: Client) -> Client {
    eventually("the client is connected", || client.stats().connected > 0).await;
    client
}
