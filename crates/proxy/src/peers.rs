//! Who is connected to a route, so that a peer's connections can be ended when it loses its right.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use weftls::Endpoint;
use weftls::pki::Usage;
use weftls::rustls::pki_types::{CertificateDer, UnixTime};
use weftls_os::sync::lock;

use crate::reload::Reloader;

/// The peers of all routes, including those of removed routes that are still draining.
#[derive(Clone, Debug, Default)]
pub(crate) struct Watchlist {
    routes: Arc<Mutex<Vec<Weak<Peers>>>>,
    newcomers: Arc<Notify>,
}

impl Watchlist {
    pub(crate) fn add(&self, peers: &Arc<Peers>) {
        peers.newcomers.get_or_init(|| self.newcomers.clone());
        lock(&self.routes).push(Arc::downgrade(peers));
        self.newcomers.notify_one();
    }

    /// Judges everyone again after each reload, and each newcomer once, since its handshake may
    /// have begun before one.
    pub(crate) async fn watch(&self, reloader: &Reloader) -> Infallible {
        let mut changes = reloader.changes();
        loop {
            // Newcomers are judged in batches, so that a busy route pays for few wakings.
            let newcomers = async {
                self.newcomers.notified().await;
                sleep(PERIOD).await;
            };
            let everyone = tokio::select! {
                biased;
                Ok(()) = changes.changed() => true,
                () = newcomers => false,
            };
            let mut due = Vec::new();
            lock(&self.routes).retain(|peers| {
                let peers = peers.upgrade();
                peers.map(|peers| due.extend(peers.due(everyone))).is_some()
            });
            if !due.is_empty() {
                let judge = |(peer, judge): (Arc<Peer>, Endpoint)| {
                    if let Err(refusal) = peer.check(&judge) {
                        peer.dismiss(&format!("the peer is no longer admitted: {refusal}"));
                    }
                };
                let _ = spawn_blocking(move || due.into_iter().for_each(judge)).await;
            }
        }
    }
}

/// One entry for each distinct chain, however many connections present it.
#[derive(Debug, Default)]
pub(crate) struct Peers {
    table: Mutex<HashMap<Key, Weak<Peer>>>,
    /// The route's rules, if it ends the connections of those whom they no longer admit.
    judge: Mutex<Option<Endpoint>>,
    /// Wakes the [`Watchlist`] that this is on.
    newcomers: OnceLock<Arc<Notify>>,
}

impl Peers {
    /// Notes a connection for as long as the result is kept. `usage` is the peer's role.
    pub(crate) fn enter(
        self: &Arc<Self>,
        chain: &[CertificateDer<'static>],
        usage: Usage,
    ) -> Arc<Peer> {
        let key = (Arc::from(chain), usage == Usage::Server);
        let mut table = self.table();
        if let Some(peer) = table.get(&key).and_then(Weak::upgrade) {
            return peer;
        }
        let peer = Arc::new(Peer {
            key: key.clone(),
            table: self.clone(),
            admitted: UnixTime::now(),
            judged: AtomicBool::new(false),
            verdict: watch::Sender::new(None),
        });
        table.insert(key, Arc::downgrade(&peer));
        if let Some(newcomers) = self.newcomers.get() {
            newcomers.notify_one();
        }
        peer
    }

    pub(crate) fn set_judge(&self, judge: Option<Endpoint>) {
        *lock(&self.judge) = judge;
    }

    /// Ends every connection.
    pub(crate) fn dismiss_all(&self, reason: &str) {
        self.all().iter().for_each(|peer| peer.dismiss(reason));
    }

    /// Those to judge, which is `everyone` or else the newcomers, each with the judge.
    fn due(&self, everyone: bool) -> Vec<(Arc<Peer>, Endpoint)> {
        let Some(judge) = &*lock(&self.judge) else {
            return Vec::new();
        };
        let is_due = |peer: &Arc<Peer>| !peer.judged.swap(true, Ordering::Relaxed) || everyone;
        let due = self.all().into_iter().filter(is_due);
        due.map(|peer| (peer, judge.clone())).collect()
    }

    /// A copy, because dropping the last hold on a peer takes the lock.
    fn all(&self) -> Vec<Arc<Peer>> {
        self.table().values().filter_map(Weak::upgrade).collect()
    }

    fn table(&self) -> MutexGuard<'_, HashMap<Key, Weak<Peer>>> {
        lock(&self.table)
    }
}

/// A peer that has at least one connection open.
#[derive(Debug)]
pub(crate) struct Peer {
    key: Key,
    table: Arc<Peers>,
    admitted: UnixTime,
    judged: AtomicBool,
    verdict: watch::Sender<Option<String>>,
}

impl Peer {
    /// Waits until this peer's connections have to end, and says why.
    pub(crate) async fn dismissed(&self) -> String {
        let mut verdict = self.verdict.subscribe();
        let reason = verdict.wait_for(Option::is_some).await;
        reason
            .ok()
            .and_then(|reason| reason.clone())
            .unwrap_or_default()
    }

    pub(crate) fn is_dismissed(&self) -> bool {
        self.verdict.borrow().is_some()
    }

    fn dismiss(&self, reason: &str) {
        // If the peer is let in again later, it gets a new entry.
        self.table.table().remove(&self.key);
        self.verdict.send_replace(Some(reason.into()));
    }

    /// Time alone ends no connection: with certificates that last a day, it would end them all.
    /// So the chain has to be valid either now, or when it was admitted.
    pub(crate) fn check(&self, endpoint: &Endpoint) -> Result<(), weftls::HandshakeError> {
        let (chain, is_server) = &self.key;
        let usage = if *is_server {
            Usage::Server
        } else {
            Usage::Client
        };
        let check = |time| endpoint.recheck_peer(chain, usage, time);
        check(UnixTime::now()).or_else(|_| check(self.admitted))
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let mut table = self.table.table();
        // The entry may be a newer one for the same chain.
        if table
            .get(&self.key)
            .is_some_and(|entry| entry.strong_count() == 0)
        {
            table.remove(&self.key);
        }
    }
}

const PERIOD: Duration = Duration::from_secs(1);

/// A chain, and whether it is a server's.
type Key = (Arc<[CertificateDer<'static>]>, bool);
