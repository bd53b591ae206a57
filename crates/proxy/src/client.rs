//! The client proxy: plaintext in, TLS or QUIC out.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::time::Instant;
use tokio_rustls::client::TlsStream;
use weftls::{ConnectionInfo, Endpoint};

use crate::accept::Incoming;
use crate::address::Address;
use crate::balance::{
    Depth, HANG_UP_PATIENCE, Lease, Pool, Standing, Target, Unreachable, Watched,
};
use crate::handshake::{ConnectError, Session};
use crate::quic::client::{Client, Opened, Trial};
use crate::quic::refusal::unless_refused;
use crate::relay::Tls;
use crate::shared::Shared;
use crate::socket::Socket;
use crate::upstream::{Upstream, await_hang_up, await_verdict};

/// The servers of one route.
pub(crate) struct Servers {
    pub(crate) pool: Pool<Server>,
}

impl Servers {
    pub(crate) fn new(upstreams: &[Upstream], shared: &Arc<Shared>) -> Self {
        let servers = (upstreams.iter()).map(|upstream| Server::new(upstream.clone(), shared));
        let pool = Pool::new(servers, shared.limits.connect_timeout);
        Self { pool }
    }

    pub(crate) async fn serve(self: Arc<Self>, shared: Arc<Shared>, mut incoming: Incoming) {
        incoming.slot.trust();
        incoming.socket.reset_unless_finished();
        // Boxed, so that an idle connection keeps neither the handshake's memory nor old targets.
        let opening = Box::pin(async {
            let this = self;
            this.open(&shared).await
        });
        let Ok((open, lease)) = opening.await else {
            return;
        };
        match open {
            Open::Tls(mut open) => {
                let (stream, session) = &mut *open;
                let mut server = Watched::new(stream, &lease);
                (shared.forward(&mut server, &mut incoming.socket, session)).await;
            }
            Open::Quic(stream) => Box::pin(stream.carry(&shared, incoming, &lease)).await,
        }
    }

    /// Opens the encrypted leg of one connection on the best server, and records a failure.
    async fn open(&self, shared: &Shared) -> Result<(Open, Lease<Server>), Unreachable> {
        let opened = self.pool.connect(Server::open).await;
        opened.inspect_err(|error| {
            if !error.has_address {
                shared.metrics.handshake_failed("unreachable");
            }
        })
    }
}

/// One address of one server.
pub(crate) struct Server {
    upstream: Upstream,
    shared: Arc<Shared>,
    /// Made on first use, and only over QUIC.
    tunnels: OnceLock<Box<Client>>,
}

impl Server {
    pub(crate) fn new(upstream: Upstream, shared: &Arc<Shared>) -> Self {
        Self {
            upstream,
            shared: shared.clone(),
            tunnels: OnceLock::new(),
        }
    }

    /// Opens the encrypted leg of one connection, and records a failure.
    async fn open(self: Arc<Self>, standing: Standing) -> Result<Open, String> {
        let stream = async {
            let opened = self.tunnels().open(&self.shared).await;
            opened.map(|stream| Open::Quic(Box::new(stream)))
        };
        let opened = match (self.upstream.quic, standing) {
            (false, _) => self.open_tls(standing).await,
            // With no other to try, it is better to wait for this server's successor.
            (true, Standing::Alone) => stream.await,
            (true, _) => self.tunnels().unless_refused(stream).await,
        };
        opened.map_err(|error| {
            self.record(&error);
            error.to_string()
        })
    }

    pub(crate) fn record(&self, error: &ConnectError) {
        error.record(&self.shared.metrics, &self.address().to_string());
    }

    async fn open_tls(&self, standing: Standing) -> Result<Open, ConnectError> {
        let (stream, info, session) = self.handshake(&self.shared.endpoint, standing).await?;
        Ok(Open::Tls(Box::new((Tls::new(stream, &info), session))))
    }

    /// Connects over TLS, and records a success.
    pub(crate) async fn handshake(
        &self,
        endpoint: &Endpoint,
        standing: Standing,
    ) -> Result<(TlsStream<Socket>, ConnectionInfo, Session), ConnectError> {
        let (shared, started) = (&self.shared, Instant::now());
        let connecting = self
            .upstream
            .connect(endpoint, shared.limits.connect_timeout);
        let (mut stream, info) = connecting.await?;
        let (remote, elapsed) = (self.address().to_string(), started.elapsed());
        let session = shared.session(
            remote,
            &info,
            stream.get_ref().1.peer_certificates(),
            elapsed,
        );
        if let Some(time) = shared.limits.keep_alive {
            stream.get_mut().0.keep_alive_after(time);
        }
        if standing == Standing::Unproven {
            // Waiting before anything is sent leaves the next server a chance.
            await_hang_up(&mut stream, PROOF_PATIENCE + elapsed).await?;
        }
        Ok((stream, info, session))
    }

    async fn check_tls(&self, depth: Depth) -> Result<(), ConnectError> {
        let (limit, started) = (self.shared.limits.connect_timeout, Instant::now());
        let (mut stream, _) = self.upstream.connect(&self.shared.endpoint, limit).await?;
        let mut patience = CHECK_PATIENCE + 2 * started.elapsed();
        if let Depth::Thorough = depth {
            await_hang_up(&mut stream, HANG_UP_PATIENCE + started.elapsed()).await?;
            patience += limit;
        }
        await_verdict(&mut stream, patience, false).await.map(drop)
    }

    async fn check_quic(&self, depth: Depth) -> Result<(), ConnectError> {
        let (endpoint, limit) = (&self.shared.endpoint, self.shared.limits.connect_timeout);
        match depth {
            Depth::Quick => {
                let checking = async {
                    let trial = Trial::start(&self.upstream, endpoint, limit).await?;
                    let patience = CHECK_PATIENCE + trial.elapsed;
                    trial.finish(patience).await
                };
                unless_refused(self.address(), checking).await
            }
            // Through the callers' tunnel, so that a dead one is replaced before they return.
            Depth::Thorough => {
                let checking = self.tunnels().check(&self.shared, CHECK_PATIENCE);
                self.tunnels().unless_refused(checking).await
            }
        }
    }

    fn tunnels(&self) -> &Client {
        let new = || Box::new(Client::new(&self.upstream, &self.shared));
        self.tunnels.get_or_init(new)
    }
}

impl Target for Server {
    fn address(&self) -> &Address {
        &self.upstream.address
    }

    fn at(&self, address: Address) -> Self {
        Self::new(self.upstream.at(address), &self.shared)
    }

    async fn check(&self, depth: Depth) -> Result<(), String> {
        let checked = match self.upstream.quic {
            true => self.check_quic(depth).await,
            false => self.check_tls(depth).await,
        };
        checked.map_err(|error| error.to_string())
    }
}

enum Open {
    Tls(Box<(Tls, Session)>),
    Quic(Box<Opened>),
}

/// Short, because a health check often has only a second.
const CHECK_PATIENCE: Duration = Duration::from_millis(250);
const PROOF_PATIENCE: Duration = Duration::from_millis(100);
