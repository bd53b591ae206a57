//! The client's end of the tunnels.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use tracing::info;
use weftls::quic::quinn::{self, Connection};
use weftls::quic::{Authentication, to_io_error};
use weftls::{ConnectionInfo, Endpoint, HandshakeError};

use super::refusal::unless_refused;
use super::stream::{Link, Stream};
use super::{
    Answer, FAREWELL, NO_ERROR, OPEN, PROTOCOLS, STREAMS_PER_TUNNEL, bind, peer_chain, source_for,
    transport,
};
use crate::accept::Incoming;
use crate::address::Address;
use crate::balance::{HANG_UP_PATIENCE, Lease, Target, Watched};
use crate::handshake::{ConnectError, Session, late_refusal};
use crate::shared::Shared;
use crate::upstream::{Upstream, check_clock};

/// Keeps one tunnel to the server for new streams, and replaces it when it stops serving.
pub(crate) struct Client {
    dialler: Dialler,
    current: Mutex<Option<Arc<Current>>>,
}

impl Client {
    pub(crate) fn new(upstream: &Upstream, shared: &Shared) -> Self {
        Self {
            dialler: Dialler::new(upstream, &shared.endpoint, shared.limits.keep_alive),
            current: Mutex::default(),
        }
    }

    /// Opens a stream that the server has accepted.
    pub(crate) async fn open(&self, shared: &Shared) -> Result<Opened, ConnectError> {
        let limit = shared.limits.connect_timeout;
        let opened = timeout(limit, self.open_on_any_tunnel(shared)).await;
        opened.unwrap_or(Err(ConnectError::Timeout(limit)))
    }

    /// Opens a stream, sees that it stays open, and waits up to `patience` for it to end cleanly.
    pub(crate) async fn check(
        &self,
        shared: &Shared,
        patience: Duration,
    ) -> Result<(), ConnectError> {
        let mut opened = self.open(shared).await?;
        let wait = HANG_UP_PATIENCE + opened.current.tunnel.connection.rtt();
        if timeout(wait, opened.stream.skip_input()).await == Ok(false) {
            return Err(ConnectError::HungUp);
        }
        opened.stream.end_quietly(patience).await;
        Ok(())
    }

    /// Runs `work`, unless the server's port turns out to be closed. The tunnel is then dead, and
    /// would cost the first caller of a restarted server more time than it has.
    pub(crate) async fn unless_refused<T>(
        &self,
        work: impl Future<Output = Result<T, ConnectError>>,
    ) -> Result<T, ConnectError> {
        let outcome = unless_refused(&self.dialler.upstream.address, work).await;
        // Whoever holds the lock for long is dialling, so there is no tunnel to give up.
        if let Err(error @ ConnectError::Dial(_)) = &outcome
            && let Some(current) = self.current.try_lock().ok().and_then(|mut it| it.take())
        {
            current.retire(error);
        }
        outcome
    }

    async fn open_on_any_tunnel(&self, shared: &Shared) -> Result<Opened, ConnectError> {
        let mut attempts = 0;
        loop {
            attempts += 1;
            let current = self.current(shared).await?;
            let error = match current.tunnel.open().await {
                Ok(stream) => return Ok(Opened { stream, current }),
                Err(Declined::Stream(error)) => return Err(error),
                Err(Declined::Tunnel(error)) => error,
            };
            if late_refusal(&error).is_some() || attempts == MAX_ATTEMPTS {
                current.retired.store(true, Ordering::Relaxed);
                return Err(ConnectError::late(error));
            }
            current.retire(&error);
        }
    }

    /// Callers queue here while one of them dials.
    async fn current(&self, shared: &Shared) -> Result<Arc<Current>, ConnectError> {
        let mut slot = self.current.lock().await;
        if let Some(current) = slot.take().filter(Current::takes_streams) {
            return Ok(slot.insert(current).clone());
        }
        let started = Instant::now();
        let tunnel = self.dialler.dial().await?;
        let (remote, info) = (self.dialler.remote(), tunnel.authentication.info());
        let current = Current {
            session: shared.session(
                remote,
                info,
                peer_chain(&tunnel.connection).as_deref(),
                started.elapsed(),
            ),
            tunnel,
            retired: AtomicBool::new(false),
        };
        let (connection, standing) = (
            current.tunnel.connection.clone(),
            current.session.standing.clone(),
        );
        shared
            .quic
            .adopt(current.tunnel.socket.clone(), async move {
                tokio::select! {
                    _ = connection.closed() => {}
                    _ = standing.dismissed() => connection.close(NO_ERROR, b""),
                }
            });
        Ok(slot.insert(Arc::new(current)).clone())
    }
}

/// A stream that the server has accepted, and that has carried nothing yet.
pub(crate) struct Opened {
    stream: Stream,
    current: Arc<Current>,
}

impl Opened {
    pub(crate) async fn carry(
        mut self,
        shared: &Shared,
        mut incoming: Incoming,
        lease: &Lease<impl Target>,
    ) {
        let _unsettled = shared.quic.streams.token();
        let session = &self.current.session;
        info!(remote = session.remote, peer = session.peer, "stream");
        let mut server = Watched::new(&mut self.stream, lease);
        (shared.forward(&mut server, &mut incoming.socket, session)).await;
        drop(incoming);
        self.stream.settle().await;
    }
}

/// One stream on a tunnel of its own, to find out whether the server accepts us.
pub(crate) struct Trial {
    tunnel: Tunnel,
    opened: Result<Stream, Declined>,
    /// How long the handshake took.
    pub(crate) elapsed: Duration,
}

impl Trial {
    pub(crate) async fn start(
        upstream: &Upstream,
        endpoint: &Endpoint,
        limit: Duration,
    ) -> Result<Self, ConnectError> {
        let started = Instant::now();
        let attempt = async {
            let tunnel = Dialler::new(upstream, endpoint, None).dial().await?;
            Ok(Self {
                elapsed: started.elapsed(),
                opened: tunnel.open().await,
                tunnel,
            })
        };
        let outcome = timeout(limit, attempt).await;
        outcome.unwrap_or(Err(ConnectError::Timeout(limit)))
    }

    pub(crate) fn info(&self) -> &ConnectionInfo {
        self.tunnel.authentication.info()
    }

    /// Gives the server's verdict, after up to `patience` for the stream to end cleanly.
    pub(crate) async fn finish(self, patience: Duration) -> Result<(), ConnectError> {
        let verdict = match self.opened {
            Ok(mut stream) => {
                stream.end_quietly(patience).await;
                Ok(())
            }
            Err(Declined::Stream(error)) => Err(error),
            Err(Declined::Tunnel(error)) => Err(ConnectError::late(error)),
        };
        self.tunnel.connection.close(NO_ERROR, b"");
        let _ = timeout(FAREWELL, self.tunnel.socket.wait_idle()).await;
        verdict
    }
}

/// A tunnel that new streams go to, or did. Each of its streams holds it open.
struct Current {
    tunnel: Tunnel,
    session: Session,
    retired: AtomicBool,
}

impl Current {
    fn takes_streams(self: &Arc<Self>) -> bool {
        if let Err(error) = self.tunnel.authentication.recheck() {
            self.retire(&error);
        }
        let has_room = Arc::strong_count(self) <= STREAMS_PER_TUNNEL as usize;
        has_room && !self.session.standing.is_dismissed() && !self.retired.load(Ordering::Relaxed)
    }

    fn retire(&self, cause: &impl ToString) {
        if !self.retired.swap(true, Ordering::Relaxed) {
            let Session { remote, peer, .. } = &self.session;
            info!(remote, peer, cause = cause.to_string(), "tunnel retired");
        }
    }
}

struct Tunnel {
    socket: quinn::Endpoint,
    connection: Connection,
    link: Link,
    authentication: Authentication,
}

impl Tunnel {
    async fn open(&self) -> Result<Stream, Declined> {
        let heard = || self.connection.stats().udp_rx.datagrams;
        let before = heard();
        let mut asking = pin!(self.ask());
        // A server that has restarted knows nothing of this tunnel, and says nothing.
        let asked = match timeout(SILENCE + 4 * self.connection.rtt(), &mut asking).await {
            Ok(asked) => asked,
            Err(_) if heard() == before => Err(io::Error::other("the server has gone silent")),
            Err(_) => asking.await,
        };
        let refusal = |reason: &str| Declined::Stream(ConnectError::Rejected(reason.into()));
        match asked.map_err(Declined::Tunnel)? {
            (Answer::Accepted, stream) => Ok(stream),
            (Answer::Reconnect, _) => Err(Declined::Tunnel(io::Error::other(
                "the server asked for a new handshake",
            ))),
            (Answer::Full, _) => Err(refusal("the server has reached its --max-concurrent-conns")),
            (Answer::BackendDown, _) => Err(refusal("the server cannot reach its backend")),
        }
    }

    async fn ask(&self) -> io::Result<(Answer, Stream)> {
        let (send, receive) = self.connection.open_bi().await.map_err(to_io_error)?;
        let mut stream = self.link.stream(send, receive);
        stream.send_first_byte(OPEN).await;
        let answer = Answer::from_byte(stream.first_byte().await?);
        let answer =
            answer.ok_or_else(|| io::Error::other("the server gave no answer that we know"))?;
        Ok((answer, stream))
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.connection.close(NO_ERROR, b"");
    }
}

enum Declined {
    /// This stream only, and another tunnel would not help.
    Stream(ConnectError),
    Tunnel(io::Error),
}

struct Dialler {
    upstream: Upstream,
    endpoint: Endpoint,
    /// Holds the server's tokens from one tunnel to the next.
    config: quinn::ClientConfig,
}

impl Dialler {
    fn new(upstream: &Upstream, endpoint: &Endpoint, keep_alive: Option<Duration>) -> Self {
        let mut config = endpoint.quic_client_config(PROTOCOLS);
        config.transport_config(transport(0, keep_alive));
        Self {
            upstream: upstream.clone(),
            endpoint: endpoint.clone(),
            config,
        }
    }

    fn remote(&self) -> String {
        self.upstream.address.to_string()
    }

    async fn dial(&self) -> Result<Tunnel, ConnectError> {
        // A pool has resolved any name.
        let Address::Ip(address) = self.upstream.address else {
            return Err(ConnectError::Dial(io::ErrorKind::InvalidInput.into()));
        };
        check_clock(&self.endpoint)?;
        let mut socket = bind(source_for(address)).map_err(ConnectError::Dial)?;
        socket.set_default_client_config(self.config.clone());
        let name = self.upstream.server_name.to_str();
        let mut met_skew = false;
        let (connection, authentication) = loop {
            match self.endpoint.quic_connect(&socket, address, &name).await {
                Ok(connected) => break connected,
                // Both sides have noted it, and sign with their own keys next time.
                Err(error) if error.is_clock_skew() && !met_skew => met_skew = true,
                // quinn gives up after 30 s of silence, and the connect timeout may be longer.
                Err(error) => unless_timed_out(error)?,
            }
        };
        Ok(Tunnel {
            socket,
            link: Link::new(&connection),
            connection,
            authentication,
        })
    }
}

/// Only as an `io::Error` does a failed handshake show its kind.
fn unless_timed_out(error: HandshakeError) -> Result<(), ConnectError> {
    match io::Error::from(error) {
        error if error.kind() == io::ErrorKind::TimedOut => Ok(()),
        error => Err((error.downcast()).map_or_else(ConnectError::Dial, ConnectError::Handshake)),
    }
}

/// Tunnels that one stream may try: an old one, and a new one that a reload overtakes.
const MAX_ATTEMPTS: u32 = 3;
/// With four round trips more, how long a server may leave a new stream unacknowledged.
const SILENCE: Duration = Duration::from_secs(1);

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use weftls::Credentials;
    use weftls::pki::{Algorithm, Authority};

    use super::*;

    #[tokio::test]
    async fn dialling_goes_on_after_quinn_has_given_a_silent_server_up() {
        let ca = Authority::generate("root", Algorithm::MlDsa44).unwrap();
        let endpoint = Endpoint::builder(Credentials::new(ca.trust())).build();
        let silent = tokio::net::UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let address = silent.local_addr().unwrap();
        let upstream = Upstream::new(address.into(), "orders".try_into().unwrap());
        let mut dialler = Dialler::new(&upstream, &endpoint.unwrap(), None);
        let (mut hasty, moment) = (weftls::quic::transport_config(), Duration::from_millis(20));
        hasty.initial_rtt(moment);
        hasty.max_idle_timeout(moment.try_into().ok());
        dialler.config.transport_config(Arc::new(hasty));

        let two_attempts = async {
            let (mut ids, mut packet) = (HashSet::new(), [0; 1200]);
            while ids.len() < 2 {
                silent.recv(&mut packet).await.unwrap();
                // The start of the destination connection id, which each attempt draws afresh.
                ids.insert(packet[6..14].to_vec());
            }
        };
        tokio::select! {
            dialled = dialler.dial() => panic!("{:?}", dialled.err()),
            seen = timeout(Duration::from_secs(60), two_attempts) => seen.unwrap(),
        }
    }
}
