//! A server's sessions. Each carries the time at which its client last signed.
//!
//! A resumed handshake issues tickets too, and those must inherit that time, or one signature
//! would serve for ever.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::server::ProducesTickets;
use rustls::time_provider::TimeProvider;
use weftls_looma::ChainId;
use weftls_os::sync::lock;

use super::encoding::Parts;
use super::judge::Judge;
use super::table::{Limits, Table, Ticket};
use crate::facts::{Role, note};
use crate::moment::Moment;
use crate::shared::Shared;

/// To rustls this makes tickets, because it limits the sessions of a store to a day. But a ticket
/// is only the name of a session that stays here, which keeps it small and lets it serve once.
pub(crate) struct ServerSessions {
    judge: Judge,
    table: Mutex<Table>,
    /// In seconds of the monotonic clock.
    next_sweep: AtomicU64,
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
            table: Mutex::new(Table::new(Limits::DEFAULT)),
            next_sweep: AtomicU64::new(0),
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
        if all.len() >= MAX_UNFINISHED {
            all.retain(|_, others| now.monotonic < others.until);
        }
        let until = now.monotonic + LONGEST_HANDSHAKE;
        let has_room = all.len() < MAX_UNFINISHED;
        match all
            .get_mut(&id)
            .filter(|others| now.monotonic < others.until)
        {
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

impl ProducesTickets for ServerSessions {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        let max_auth_age = self.judge.shared.policy.max_auth_age;
        max_auth_age.min(LONGEST_TICKET).as_secs() as u32
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        let (parts, now) = (Parts::of(session)?, self.judge.now()?);
        let signed_at = match parts.client_chain()?.first() {
            Some(leaf) => self.signed_at(leaf)?,
            None => now,
        };
        let mut ticket = Ticket::default();
        weftls_os::fill_random(&mut ticket).ok()?;
        let mut table = lock(&self.table);
        if self.next_sweep.load(Relaxed) <= now.monotonic.as_secs() {
            (self.next_sweep).store((now.monotonic + SWEEP_INTERVAL).as_secs(), Relaxed);
            table.sweep(|signed_at| self.judge.shared.is_too_old(signed_at, now));
        }
        table.insert(ticket, &parts, signed_at);
        Some(ticket.to_vec())
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let (mut session, signed_at) = lock(&self.table).take(ticket.try_into().ok()?)?;
        let (now, shared) = (self.judge.now()?, &self.judge.shared);
        if shared.is_too_old(signed_at, now) {
            return None;
        }
        match &Parts::of(&session)?.client_chain()?[..] {
            [] if !shared.policy.client_auth => {}
            chain @ [leaf, ..] if self.judge.may_resume(chain, Role::Client, now) => {
                self.expect_tickets(leaf, signed_at, now);
            }
            _ => return None,
        }
        Some(std::mem::take(&mut session))
    }
}

impl fmt::Debug for ServerSessions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerSessions").finish_non_exhaustive()
    }
}

const MAX_UNFINISHED: usize = 4096;
const LONGEST_HANDSHAKE: Duration = Duration::from_secs(60);
/// RFC 8446 allows no more. A resumed handshake gives new tickets.
const LONGEST_TICKET: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(5 * 60);
