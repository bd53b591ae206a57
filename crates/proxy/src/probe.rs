//! Connecting to a server once, and finding out whether it accepts us.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_rustls::client::TlsStream;
use weftls::{ConnectionInfo, Endpoint};

use crate::address::Address;
use crate::balance::{Depth, Pool, Target};
use crate::handshake::ConnectError;
use crate::quic::client::Trial;
use crate::socket::Socket;
use crate::upstream::{Upstream, await_verdict};

/// What a probe found.
#[derive(Debug)]
pub struct Probe {
    /// What was negotiated, and with whom.
    pub info: ConnectionInfo,
    /// How long dialling and the handshake took.
    pub elapsed: Duration,
    /// Whether the server went on with TLS after our certificate, as opposed to not objecting.
    pub confirmed: bool,
}

impl Probe {
    /// Connects as a client proxy would, sends no data, and waits for the server's verdict.
    ///
    /// After a second and two more handshake times it stops waiting.
    pub async fn run(
        upstream: Upstream,
        endpoint: Endpoint,
        limit: Duration,
    ) -> Result<Self, ConnectError> {
        let server = Server {
            upstream,
            endpoint,
            limit,
        };
        let pool = Pool::new([server], limit);
        let attempt = async |server: Arc<Server>| {
            let connected = server.connect().await;
            connected.map_err(|error| error.to_string())
        };
        let connected = pool.connect(|server, _| attempt(server)).await;
        let ((connection, info, elapsed), _) = connected.map_err(ConnectError::Unreachable)?;
        let patience = PATIENCE + 2 * elapsed;
        let confirmed = match connection {
            Connection::Tls(mut stream) => await_verdict(&mut stream, patience, true).await?,
            Connection::Quic(trial) => trial.finish(patience).await.map(|()| true)?,
        };
        Ok(Self {
            info,
            elapsed,
            confirmed,
        })
    }
}

struct Server {
    upstream: Upstream,
    endpoint: Endpoint,
    limit: Duration,
}

impl Server {
    async fn connect(&self) -> Result<(Connection, ConnectionInfo, Duration), ConnectError> {
        if self.upstream.quic {
            let trial = Trial::start(&self.upstream, &self.endpoint, self.limit).await?;
            let (info, elapsed) = (trial.info().clone(), trial.elapsed);
            return Ok((Connection::Quic(Box::new(trial)), info, elapsed));
        }
        let started = Instant::now();
        let (stream, info) = self.upstream.connect(&self.endpoint, self.limit).await?;
        Ok((Connection::Tls(Box::new(stream)), info, started.elapsed()))
    }
}

impl Target for Server {
    fn address(&self) -> &Address {
        &self.upstream.address
    }

    fn at(&self, address: Address) -> Self {
        Self {
            upstream: self.upstream.at(address),
            endpoint: self.endpoint.clone(),
            limit: self.limit,
        }
    }

    /// A probe tries each address once.
    async fn check(&self, _: Depth) -> Result<(), String> {
        pending().await
    }
}

enum Connection {
    Tls(Box<TlsStream<Socket>>),
    Quic(Box<Trial>),
}

const PATIENCE: Duration = Duration::from_secs(1);
