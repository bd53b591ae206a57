//! The client proxy: plaintext in, TLS or QUIC out.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::io::AsyncBufRead;
use tokio::time::{Instant, timeout};

use crate::accept::Incoming;
use crate::address::Address;
use crate::balance::{Depth, Pool, Standing, Target};
use crate::handshake::{ConnectError, Session};
use crate::quic::client::{Client, Opened};
use crate::quic::refusal::unless_refused;
use crate::relay::{Cut, Tls};
use crate::shared::Shared;
use crate::upstream::Upstream;

/// The servers of one route.
pub(crate) struct Servers {
    pub(crate) pool: Pool<Server>,
}

impl Servers {
    pub(crate) fn new(upstreams: &[Upstream], shared: &Arc<Shared>) -> Self {
        let servers = upstreams.iter().map(|it| Server::new(it.clone(), shared));
        let pool = Pool::new(servers, shared.limits.connect_timeout);
        Self { pool }
    }

    pub(crate) async fn serve(self: Arc<Self>, shared: Arc<Shared>, mut incoming: Incoming) {
        incoming.slot.trust();
        incoming.socket.reset_unless_finished();
        // Boxed, so that an idle connection keeps neither the handshake's memory nor old targets.
        let opening = Box::pin(async move { self.pool.connect(Server::open).await });
        let Some((open, lease)) = opening.await else {
            return;
        };
        match open {
            Open::Tls(mut open) => {
                let (stream, session) = &mut *open;
                let cut = shared.forward(stream, &mut incoming.socket, session).await;
                // Over TCP, this is all that shows of a server that has no backend for us.
                if matches!(cut, Some(Cut::Encrypted(_))) && !stream.has_received() {
                    lease.suspect();
                }
            }
            Open::Quic(stream) => Box::pin(stream.carry(&shared, incoming)).await,
        }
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
    fn new(upstream: Upstream, shared: &Arc<Shared>) -> Self {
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
            opened.map(|it| Open::Quic(Box::new(it)))
        };
        let opened = match (self.upstream.quic, standing) {
            (false, _) => self.open_tls(standing == Standing::Unproven).await,
            // With no other to try, it is better to wait for this server's successor.
            (true, Standing::Alone) => stream.await,
            (true, _) => self.tunnels().unless_refused(stream).await,
        };
        opened.map_err(|error| {
            error.record(&self.shared.metrics, &self.address().to_string());
            error.to_string()
        })
    }

    async fn open_tls(&self, wants_proof: bool) -> Result<Open, ConnectError> {
        let (shared, started) = (&self.shared, Instant::now());
        let connecting = (self.upstream).connect(&shared.endpoint, shared.limits.connect_timeout);
        let (mut stream, info) = connecting.await?;
        let (remote, elapsed) = (self.address().to_string(), started.elapsed());
        let session = shared.session(
            remote,
            &info,
            stream.get_ref().1.peer_certificates(),
            elapsed,
        );
        if wants_proof {
            // A refusal of our certificate, or a backend that is down, shows only after the
            // handshake. Waiting for it before anything is sent leaves the next server a chance.
            let word = poll_fn(|cx| Pin::new(&mut stream).poll_fill_buf(cx).map_ok(drop));
            if let Ok(Err(error)) = timeout(PROOF_PATIENCE + elapsed, word).await {
                return Err(ConnectError::late(error));
            }
        }
        Ok(Open::Tls(Box::new((Tls::new(stream), session))))
    }

    fn tunnels(&self) -> &Client {
        let new = || Box::new(Client::new(&self.upstream, &self.shared.endpoint));
        self.tunnels.get_or_init(new)
    }
}

impl Target for Server {
    fn address(&self) -> &Address {
        &self.upstream.address
    }

    fn at(&self, address: Address) -> Self {
        let upstream = self.upstream.clone();
        Self::new(
            Upstream {
                address,
                ..upstream
            },
            &self.shared,
        )
    }

    async fn check(&self, depth: Depth) -> Result<(), String> {
        let (endpoint, limit) = (&self.shared.endpoint, self.shared.limits.connect_timeout);
        let verdict = |patience| (self.upstream).await_verdict(endpoint, limit, patience, false);
        let checked = match (self.upstream.quic, depth) {
            (false, Depth::Quick) => verdict(CHECK_PATIENCE).await.map(drop),
            (false, Depth::Thorough) => verdict(limit + CHECK_PATIENCE).await.map(drop),
            (true, Depth::Quick) => unless_refused(self.address(), verdict(CHECK_PATIENCE))
                .await
                .map(drop),
            // Through the callers' tunnel, so that a dead one is replaced before they return.
            (true, Depth::Thorough) => {
                let checking = self.tunnels().check(&self.shared, CHECK_PATIENCE);
                self.tunnels().unless_refused(checking).await
            }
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
