//! Learns how a handshake was authenticated, which a rustls connection does not record.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustls::pki_types::UnixTime;
use rustls::{CipherSuite, CommonState, HandshakeKind};
use weftls_pki::Certificate;

use crate::clocks::is_withheld;
use crate::facts::{Auth, Facts, Role};
use crate::kx::Group;
#[cfg(feature = "quic")]
use crate::moment::Moment;
use crate::refusal::{Circumstances, HandshakeError};
use crate::shared::Shared;

/// Watches one handshake on a configuration from the same [`Endpoint`](crate::Endpoint).
///
/// Do all of that handshake's work, and no other's, inside [`drive`](Self::drive) or
/// [`drive_async`](Self::drive_async). Then call [`finish`](Self::finish).
///
/// ```no_run
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let endpoint = weftls::Endpoint::from_files("tls.crt", "tls.key", "ca.crt")?;
/// let config = std::sync::Arc::new(endpoint.client_config());
/// let mut tcp = std::net::TcpStream::connect("localhost:8443")?;
/// let mut tls = weftls::rustls::ClientConnection::new(config, "orders".try_into()?)?;
///
/// let mut handshake = endpoint.handshake();
/// handshake.drive(|| tls.complete_io(&mut tcp))?;
/// println!("the server signed with {}", handshake.finish(&tls)?.peer_auth());
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct Handshake {
    shared: Arc<Shared>,
    facts: Facts,
}

impl Handshake {
    pub(crate) fn new(shared: Arc<Shared>, peer_role: Option<Role>) -> Self {
        let facts = Facts {
            peer_role,
            ..Facts::default()
        };
        Self { shared, facts }
    }

    /// Runs blocking work that advances the handshake.
    pub fn drive<T>(&mut self, work: impl FnOnce() -> io::Result<T>) -> Result<T, HandshakeError> {
        self.watch(work).map_err(|error| self.explain(error))
    }

    /// Awaits a future that advances the handshake, such as one from tokio-rustls.
    pub async fn drive_async<T>(
        &mut self,
        work: impl Future<Output = io::Result<T>>,
    ) -> Result<T, HandshakeError> {
        let mut work = pin!(work);
        let result = poll_fn(|context| self.watch(|| work.as_mut().poll(context))).await;
        result.map_err(|error| self.explain(error))
    }

    /// Describes the finished handshake. If this fails, drop the connection.
    pub fn finish(mut self, connection: &CommonState) -> Result<ConnectionInfo, HandshakeError> {
        let group = connection.negotiated_key_exchange_group();
        let group = group.and_then(|group| Group::from_named(group.name()));
        let suite = connection.negotiated_cipher_suite();
        let (Some(group), Some(suite), false) = (group, suite, connection.is_handshaking()) else {
            return Err(self.misuse("the handshake has not finished with a group that weftls has"));
        };
        let resumed = connection.handshake_kind() == Some(HandshakeKind::Resumed);
        let chain = connection.peer_certificates().unwrap_or_default();
        if let Some((leaf, rest)) = chain.split_first().filter(|_| resumed) {
            // Resumption skips the verifier. The session stores have checked already, but only
            // here is the chain known for certain to be this connection's.
            let shared = self.shared.clone();
            let role = self.facts.peer_role.unwrap_or(Role::Server);
            self.watch(|| shared.admit_and_report(leaf, rest, role, UnixTime::now()))
                .map_err(|error| self.explain(io::Error::other(error)))?;
        }
        let (peer_auth, own_auth) = match resumed {
            true => (Auth::Resumed, Auth::Resumed),
            false => (self.facts.peer_auth, self.facts.own_auth),
        };
        let peer = match chain.first() {
            None => None,
            Some(_) if peer_auth == Auth::None => {
                return Err(self.misuse("the handshake ran outside `Handshake::drive`"));
            }
            Some(leaf) => match self.facts.peer.take().filter(|peer| peer.der() == leaf) {
                Some(peer) => Some(peer),
                None => Some(
                    Certificate::from_der(leaf)
                        .map_err(|error| self.explain(io::Error::other(error)))?,
                ),
            },
        };
        let signed_peer_clock = self.facts.signed_peer_clock;
        let stated_peer_clock = (self.facts.stated_peer_clock).filter(|time| !is_withheld(*time));
        // The verifier has dealt with a clock that came in a Looma signature.
        if let (None, Some(theirs)) = (signed_peer_clock, stated_peer_clock) {
            let (clocks, own) = (&self.shared.peer_clocks, self.shared.instance.clock());
            clocks.warn(own, theirs, chain.first());
            // A hello may only repeat what its client has heard.
            if self.facts.peer_role != Some(Role::Client) {
                clocks.hear(own, theirs);
            }
        }
        Ok(ConnectionInfo {
            fresh_for: self.fresh_for(peer.as_ref(), resumed),
            peer_has_close_timeout: self.facts.peer_has_close_timeout
                || resumed && self.facts.ticket_has_close_timeout,
            peer_clock: signed_peer_clock.or(stated_peer_clock),
            post_quantum: group.is_post_quantum()
                && !self.facts.peer_is_classical
                && !self.facts.own_is_classical,
            peer,
            peer_auth,
            own_auth,
            group,
            cipher_suite: suite.suite(),
            alpn: connection.alpn_protocol().map(Box::from),
        })
    }

    fn fresh_for(&self, peer: Option<&Certificate>, resumed: bool) -> Duration {
        let max_age = self.shared.policy.max_auth_age;
        let Some(peer) = peer else { return max_age };
        let now = self.shared.moment(UnixTime::now());
        let age = match (resumed, self.facts.peer_signed_at) {
            (false, _) => Duration::ZERO,
            (true, Some(signed_at)) => signed_at.age_at(now),
            (true, None) => max_age,
        };
        let valid_for = peer
            .not_after()
            .as_secs()
            .saturating_sub(now.wall.as_secs());
        max_age
            .saturating_sub(age)
            .min(Duration::from_secs(valid_for))
    }

    /// When the peer signed in the full handshake that a resumed one goes back to.
    #[cfg(feature = "quic")]
    pub(crate) fn peer_signed_at(&self) -> Option<Moment> {
        self.facts.peer_signed_at
    }

    /// Runs `work` with this handshake as the one that the thread reports to.
    pub(crate) fn watch<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.facts.watch(work)
    }

    pub(crate) fn explain(&mut self, error: io::Error) -> HandshakeError {
        let (shared, facts) = (&self.shared, &mut self.facts);
        let circumstances = Circumstances {
            require: shared.policy.require,
            groups: &shared.groups,
            no_common_group: facts.no_common_group.as_ref(),
            server_name: facts.server_name.as_deref(),
            offered_protocols: facts.offered_protocols.as_deref(),
        };
        HandshakeError::new(error, facts.refusal.take(), &circumstances)
    }

    fn misuse(&mut self, reason: &'static str) -> HandshakeError {
        self.explain(io::Error::new(io::ErrorKind::InvalidInput, reason))
    }
}

/// Who is at the other end of a connection, and how it was secured.
#[derive(Clone, Debug)]
pub struct ConnectionInfo {
    peer: Option<Certificate>,
    peer_auth: Auth,
    own_auth: Auth,
    group: Group,
    cipher_suite: CipherSuite,
    alpn: Option<Box<[u8]>>,
    fresh_for: Duration,
    peer_clock: Option<SystemTime>,
    peer_has_close_timeout: bool,
    post_quantum: bool,
}

impl ConnectionInfo {
    /// The peer's verified certificate. A client in server-only TLS has none.
    pub fn peer(&self) -> Option<&Certificate> {
        self.peer.as_ref()
    }

    /// How the peer proved that it holds its key.
    pub fn peer_auth(&self) -> Auth {
        self.peer_auth
    }

    /// How we proved that we hold ours.
    pub fn own_auth(&self) -> Auth {
        self.own_auth
    }

    /// The key exchange group.
    pub fn group(&self) -> Group {
        self.group
    }

    /// The cipher suite.
    pub fn cipher_suite(&self) -> CipherSuite {
        self.cipher_suite
    }

    /// The application protocol that ALPN chose, if both sides named any.
    pub fn alpn(&self) -> Option<&[u8]> {
        self.alpn.as_deref()
    }

    /// For how long after the handshake it may stand for the peer.
    ///
    /// That is until the peer's certificate expires or its last signature is
    /// [`max_auth_age`](crate::Builder::max_auth_age) old. It is zero for a resumed session whose
    /// first hello was not written inside the [`Handshake`].
    pub fn fresh_for(&self) -> Duration {
        self.fresh_for
    }

    /// The peer's clock during the handshake, to within a minute, if the peer gave it.
    ///
    /// A client that does not sign with Looma may give its other peers' time instead, or none.
    pub fn peer_clock(&self) -> Option<SystemTime> {
        self.peer_clock
    }

    /// Whether the peer has [announced](crate::Builder::announce_close_timeout) a close timeout.
    ///
    /// A client that has not announced one itself may not be told.
    pub fn peer_has_close_timeout(&self) -> bool {
        self.peer_has_close_timeout
    }

    /// Whether the group, and each chain that was presented, is post-quantum throughout.
    ///
    /// Looma under a classical key is not post-quantum. Of a resumed session's chains, only the
    /// peer's is known.
    pub fn is_post_quantum(&self) -> bool {
        self.post_quantum
    }
}
