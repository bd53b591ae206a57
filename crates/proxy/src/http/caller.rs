//! What a connection's requests need to know of their caller.

use std::net::SocketAddr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use hyper::header::HeaderValue;
use hyper::upgrade::OnUpgrade;
use sha2::{Digest, Sha256};
use weftls_os::sync::lock;

use super::identity;
use super::link::Authenticated;
use super::links::Owner;
use super::replica::Route;
use crate::accept::remote;
use crate::shared::Shared;

/// Who is at the other end of a connection that a route has accepted.
pub(super) struct Caller {
    source: Option<SocketAddr>,
    /// On a server route, its handshake.
    pub(super) peer: Option<Authenticated>,
    /// What a backend is told, if it has a certificate.
    pub(super) identity: Option<HeaderValue>,
    pub(super) owner: Owner,
    upgrade: Mutex<Option<Box<Upgrade>>>,
}

impl Caller {
    /// One that has reached a client route.
    pub(super) fn local(source: Option<SocketAddr>) -> Self {
        Self {
            source,
            peer: None,
            identity: None,
            owner: Owner::Route,
            upgrade: Mutex::default(),
        }
    }

    /// One that has reached a server route.
    pub(super) fn authenticated(source: Option<SocketAddr>, peer: Authenticated) -> Self {
        let certificate = peer.info.peer();
        Self {
            source,
            identity: certificate.map(identity::describe),
            owner: match certificate {
                Some(certificate) => Owner::Certificate(Sha256::digest(certificate.der()).into()),
                None => Owner::Connection(ANONYMOUS.fetch_add(1, Ordering::Relaxed)),
            },
            peer: Some(peer),
            upgrade: Mutex::default(),
        }
    }

    pub(super) fn upgrade(&self, upgrade: Upgrade) {
        *lock(&self.upgrade) = Some(Box::new(upgrade));
    }

    pub(super) fn take_upgrade(&self) -> Option<Box<Upgrade>> {
        lock(&self.upgrade).take()
    }

    /// New targets may have come with new rules.
    pub(super) fn is_admitted_by(&self, route: &Shared) -> bool {
        (self.peer.as_ref()).is_none_or(|peer| peer.session.standing.check(&route.endpoint).is_ok())
    }

    /// Its address and its name, for the log.
    pub(super) fn names(&self) -> (String, Option<&str>) {
        let name = self.peer.as_ref().map(|peer| peer.session.peer.as_str());
        (remote(self.source), name)
    }
}

/// A WebSocket that both ends have agreed on.
pub(super) struct Upgrade {
    pub(super) near: OnUpgrade,
    pub(super) far: OnUpgrade,
    pub(super) route: Route,
}

/// Numbers the connections of callers that have no certificate.
static ANONYMOUS: AtomicU64 = AtomicU64::new(0);
