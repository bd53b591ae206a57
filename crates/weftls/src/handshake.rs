//! Learns how a handshake was authenticated, which a rustls connection does not record.
//!
//! rustls calls verifiers and signers without saying for which connection. It does call them on
//! the thread that is driving that connection, so they report to whichever [`Handshake`] that
//! thread is inside at the time.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::SystemTime;
use std::{fmt, io, mem};

use rustls::pki_types::UnixTime;
use rustls::{CipherSuite, CommonState, HandshakeKind};
use weftls_pki::{Algorithm, Certificate};

use crate::addressee::Addressee;
use crate::clocks::is_withheld;
use crate::endpoint::Shared;
use crate::error::{Circumstances, HandshakeError, Refusal};
use crate::kx::Group;
use crate::resumption::Moment;
use crate::token::Token;
use crate::verifier::{Presented, Role};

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

    /// When the peer signed in the full handshake that a resumed one goes back to.
    #[cfg(feature = "quic")]
    pub(crate) fn peer_signed_at(&self) -> Option<Moment> {
        self.facts.peer_signed_at
    }

    /// Runs `work` with this handshake as the one that the thread reports to.
    pub(crate) fn watch<T>(&mut self, work: impl FnOnce() -> T) -> T {
        struct Restore<'a>(&'a mut Facts, Option<Facts>);
        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                *self.0 = WATCHED.replace(self.1.take()).unwrap_or_default();
            }
        }
        let outer = WATCHED.replace(Some(mem::take(&mut self.facts)));
        let _restore = Restore(&mut self.facts, outer);
        work()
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

/// How one side of a connection authenticated.
///
/// It displays as `looma`, the algorithm's name, `resumed` or `none`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Auth {
    /// With a one-time signature that its certificate's key had endorsed.
    Looma,
    /// With a signature by its certificate's key.
    Key(Algorithm),
    /// With the secret of an earlier session.
    Resumed,
    /// It did not.
    #[default]
    None,
}

impl fmt::Display for Auth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Looma => "looma",
            Self::Key(algorithm) => algorithm.name(),
            Self::Resumed => "resumed",
            Self::None => "none",
        })
    }
}

/// What the verifiers and signers have reported.
#[derive(Debug, Default)]
pub(crate) struct Facts {
    /// Given by whoever starts the connection. An application that drives its own does not say,
    /// so then a server's resolver fills it in.
    pub(crate) peer_role: Option<Role>,
    /// Set if an access rule needed the certificate parsed.
    pub(crate) peer: Option<Certificate>,
    pub(crate) peer_auth: Auth,
    pub(crate) peer_is_classical: bool,
    pub(crate) peer_has_close_timeout: bool,
    /// On a client, what the server of the ticket on offer had announced.
    pub(crate) ticket_has_close_timeout: bool,
    pub(crate) own_auth: Auth,
    pub(crate) own_is_classical: bool,
    pub(crate) refusal: Option<Refusal>,
    /// On a server, both sides' groups in words, if they have none in common.
    pub(crate) no_common_group: Option<Refusal>,
    /// The name that the client asked for.
    pub(crate) server_name: Option<String>,
    /// On a server, the client's ALPN list in words.
    pub(crate) offered_protocols: Option<String>,
    /// What our first hello said, for a second one to repeat.
    pub(crate) stated_own_clock: Option<SystemTime>,
    pub(crate) own_token: Option<Option<Token>>,
    /// The peer's clock, from its list of schemes and from its Looma signature.
    pub(crate) stated_peer_clock: Option<SystemTime>,
    pub(crate) signed_peer_clock: Option<SystemTime>,
    /// With resumption on: when the peer last signed, in this handshake or an earlier one.
    pub(crate) peer_signed_at: Option<Moment>,
    pub(crate) addressee: Weak<Addressee>,
    pub(crate) presented: Option<Presented>,
}

/// Reads or adds to the facts of the handshake that this thread is driving. `None` if nobody is
/// watching it.
pub(crate) fn note<T>(report: impl FnOnce(&mut Facts) -> T) -> Option<T> {
    WATCHED.with_borrow_mut(|facts| facts.as_mut().map(report))
}

thread_local! {
    static WATCHED: RefCell<Option<Facts>> = const { RefCell::new(None) };
}
