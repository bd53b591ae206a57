//! A server's sessions. Each carries the time at which its client last signed.
//!
//! A resumed handshake issues tickets too, and those must inherit that time, or one signature
//! would serve for ever.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::{ServerSessionMemoryCache, StoresServerSessions};
use rustls::time_provider::TimeProvider;
use weftls_looma::ChainId;
use weftls_os::sync::lock;

use super::encoding::client_chain;
use super::judge::Judge;
use crate::facts::{Role, note};
use crate::moment::Moment;
use crate::shared::Shared;

#[derive(Debug)]
pub(crate) struct ServerSessions {
    judge: Judge,
    cache: Arc<ServerSessionMemoryCache>,
    /// By the hash of the client's certificate.
    unwatched: Mutex<HashMap<ChainId, Unfinished>>,
}

/// One certificate's handshakes outside a `Handshake` that have yet to get their tickets.
///
/// rustls does not say which of them a ticket is for, so each gets the oldest time among them.
#[derive(Clone, Copy, Debug)]
struct Unfinished {
    tickets_due: usize,
    signed_at: Moment,
    /// When they count as abandoned, on the monotonic clock.
    until: Duration,
}

impl ServerSessions {
    /// For each handshake.
    pub(crate) const TICKETS: usize = 2;

    pub(crate) fn new(shared: Arc<Shared>, time: Arc<dyn TimeProvider>) -> Self {
        Self {
            judge: Judge { shared, time },
            cache: ServerSessionMemoryCache::new(MAX_SESSIONS),
            unwatched: Mutex::default(),
        }
    }

    /// Notes that a client's signature has verified.
    pub(crate) fn signed(&self, leaf: &CertificateDer<'_>) {
        if let Some(now) = self.judge.now() {
            self.expect_tickets(leaf, now, now);
        }
    }

    fn expect_tickets(&self, leaf: &CertificateDer<'_>, signed_at: Moment, now: Moment) {
        if note(|facts| facts.peer_signed_at = Some(signed_at)).is_some() {
            return;
        }
        let (id, mut all) = (ChainId::of(leaf), self.unwatched());
        if all.len() >= MAX_SESSIONS {
            all.retain(|_, it| now.monotonic < it.until);
        }
        let until = now.monotonic + LONGEST_HANDSHAKE;
        let has_room = all.len() < MAX_SESSIONS;
        match all.get_mut(&id).filter(|it| now.monotonic < it.until) {
            Some(others) => {
                others.tickets_due += Self::TICKETS;
                others.signed_at = others.signed_at.min(signed_at);
                // Full handshakes must not keep an old time alive for ever.
                if signed_at != now {
                    others.until = until;
                }
            }
            None if has_room => {
                let tickets_due = Self::TICKETS;
                all.insert(
                    id,
                    Unfinished {
                        tickets_due,
                        signed_at,
                        until,
                    },
                );
            }
            None => {}
        }
    }

    /// When the client that is about to get a ticket last signed.
    fn signed_at(&self, leaf: &CertificateDer<'_>) -> Option<Moment> {
        note(|facts| facts.peer_signed_at).flatten().or_else(|| {
            let (id, mut all) = (ChainId::of(leaf), self.unwatched());
            let mut unfinished = all.remove(&id)?;
            unfinished.tickets_due -= 1;
            if unfinished.tickets_due > 0 {
                all.insert(id, unfinished);
            }
            Some(unfinished.signed_at)
        })
    }

    fn unwatched(&self) -> MutexGuard<'_, HashMap<ChainId, Unfinished>> {
        lock(&self.unwatched)
    }
}

impl StoresServerSessions for ServerSessions {
    fn put(&self, key: Vec<u8>, session: Vec<u8>) -> bool {
        let signed_at = client_chain(&session).and_then(|chain| match chain.first() {
            Some(leaf) => self.signed_at(leaf),
            None => self.judge.now(),
        });
        let session = zeroize::Zeroizing::new(session);
        signed_at.is_some_and(|time| self.cache.put(key, [&session[..], &encode(time)].concat()))
    }

    /// Only TLS 1.2 asks this.
    fn get(&self, _key: &[u8]) -> Option<Vec<u8>> {
        None
    }

    fn take(&self, key: &[u8]) -> Option<Vec<u8>> {
        let mut stored = self.cache.take(key)?;
        let (session, signed_at) = stored.split_last_chunk()?;
        let (signed_at, now, shared) = (decode(*signed_at), self.judge.now()?, &self.judge.shared);
        if shared.is_too_old(signed_at, now) {
            return None;
        }
        match &client_chain(session)?[..] {
            [] if !shared.policy.client_auth => {}
            chain @ [leaf, ..] if self.judge.may_resume(chain, Role::Client, now) => {
                self.expect_tickets(leaf, signed_at, now);
            }
            _ => return None,
        }
        stored.truncate(session.len());
        Some(stored)
    }

    fn can_cache(&self) -> bool {
        true
    }
}

fn encode(time: Moment) -> [u8; 16] {
    (time.monotonic.as_millis() << 64 | u128::from(time.wall.as_secs())).to_be_bytes()
}

fn decode(bytes: [u8; 16]) -> Moment {
    let both = u128::from_be_bytes(bytes);
    Moment {
        monotonic: Duration::from_millis((both >> 64) as u64),
        wall: UnixTime::since_unix_epoch(Duration::from_secs(both as u64)),
    }
}

/// Each holds a client's chain, about 4 KiB with ML-DSA-44. The oldest makes way.
const MAX_SESSIONS: usize = 4096;
const LONGEST_HANDSHAKE: Duration = Duration::from_secs(60);
