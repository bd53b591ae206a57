//! What the callbacks of one handshake report, and how it reaches whoever watches that handshake.
//!
//! rustls calls verifiers and signers without saying for which connection. It does call them on
//! the thread that is driving that connection, so they report to whichever `Handshake` that
//! thread is inside at the time.

use std::cell::{Cell, RefCell};
use std::sync::Weak;
use std::time::SystemTime;
use std::{fmt, mem};

use rustls::SignatureScheme;
use rustls::pki_types::{CertificateDer, ServerName};
use weftls_pki::{Algorithm, Certificate};

use crate::addressee::{Addressee, certificate_message, has_leaf};
use crate::moment::Moment;
use crate::refusal::Refusal;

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
    pub(crate) own_schemes: Option<Vec<SignatureScheme>>,
    /// The peer's clock, from its list of schemes and from its Looma signature.
    pub(crate) stated_peer_clock: Option<SystemTime>,
    pub(crate) signed_peer_clock: Option<SystemTime>,
    /// With resumption on: when the peer last signed, in this handshake or an earlier one.
    pub(crate) peer_signed_at: Option<Moment>,
    pub(crate) addressee: Weak<Addressee>,
    pub(crate) presented: Option<Presented>,
}

impl Facts {
    /// Runs `work` with these as the facts that the thread reports to.
    pub(crate) fn watch<T>(&mut self, work: impl FnOnce() -> T) -> T {
        struct Restore<'a>(&'a mut Facts, Option<Facts>);
        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                *self.0 = WATCHED.replace(self.1.take()).unwrap_or_default();
            }
        }
        let outer = WATCHED.replace(Some(mem::take(self)));
        let _restore = Restore(self, outer);
        work()
    }
}

/// Reads or adds to the facts of the handshake that this thread is driving. `None` if nobody is
/// watching it.
pub(crate) fn note<T>(report: impl FnOnce(&mut Facts) -> T) -> Option<T> {
    WATCHED.with_borrow_mut(|facts| facts.as_mut().map(report))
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Server,
    Client,
}

/// A chain that has passed, waiting for its signature. rustls hands that over with only the leaf.
#[derive(Debug)]
pub(crate) struct Presented {
    pub(crate) message: Vec<u8>,
    pub(crate) server_name: Option<ServerName<'static>>,
}

impl Presented {
    pub(crate) fn keep(
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        server_name: Option<&ServerName<'_>>,
    ) {
        let mut presented = Some(Self {
            message: certificate_message([leaf].into_iter().chain(intermediates)),
            server_name: server_name.map(ServerName::to_owned),
        });
        note(|facts| facts.presented = presented.take());
        UNWATCHED.set(presented);
    }

    /// Outside a `Handshake`, another connection's chain may have come in between. That one is held
    /// in its place if it has the same leaf, and otherwise none is. Either costs only bytes.
    pub(crate) fn take(leaf: &CertificateDer<'_>) -> Option<Self> {
        let presented = note(|facts| facts.presented.take()).unwrap_or_else(|| UNWATCHED.take());
        presented.filter(|presented| has_leaf(&presented.message, leaf))
    }
}

thread_local! {
    static WATCHED: RefCell<Option<Facts>> = const { RefCell::new(None) };
    static UNWATCHED: Cell<Option<Presented>> = const { Cell::new(None) };
}
