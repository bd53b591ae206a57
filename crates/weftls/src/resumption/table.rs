//! The sessions that a server's tickets stand for.
//!
//! Nearly all of a session is its client's chain, so each certificate is stored once. When the
//! table is full, the client with the most sessions loses its oldest. A busy client thus displaces
//! its own, and not those of a gateway that calls once a day.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use zeroize::Zeroizing;

use super::encoding::Parts;
use crate::moment::Moment;

/// Random, so it tells an observer nothing.
pub(super) type Ticket = [u8; 16];

pub(super) struct Table {
    limits: Limits,
    sessions: HashMap<Ticket, Session>,
    /// By certificate, each client's tickets under their serial numbers. Those that have no
    /// certificate count as one client.
    clients: BTreeMap<Arc<[u8]>, BTreeMap<u64, Ticket>>,
    /// The oldest ticket of each client. The last is the one to evict.
    ranking: BTreeMap<Rank, Ticket>,
    issuers: BTreeSet<Arc<[u8]>>,
    /// Of `clients` and `issuers`.
    certificate_bytes: usize,
    issued: u64,
}

impl Table {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            limits,
            sessions: HashMap::new(),
            clients: BTreeMap::new(),
            ranking: BTreeMap::new(),
            issuers: BTreeSet::new(),
            certificate_bytes: 0,
            issued: 0,
        }
    }

    pub(super) fn insert(&mut self, ticket: Ticket, parts: &Parts<'_>, signed_at: Moment) {
        self.remove(&ticket);
        let known_leaf = self.clients.get_key_value(parts.leaf).map(|(leaf, _)| leaf);
        let mut store = |known: Option<&Arc<[u8]>>, bytes: &[u8]| {
            known.cloned().unwrap_or_else(|| {
                self.certificate_bytes += bytes.len();
                bytes.into()
            })
        };
        let leaf = store(known_leaf, parts.leaf);
        let issuers = store(self.issuers.get(parts.issuers), parts.issuers);
        self.issuers.insert(issuers.clone());

        self.issued += 1;
        let serial = self.issued;
        self.change_tickets(&leaf, |tickets| tickets.insert(serial, ticket));
        let session = Session {
            rest: Zeroizing::new([parts.head, parts.tail].concat().into()),
            head_len: parts.head.len(),
            leaf,
            issuers,
            signed_at,
            serial,
        };
        self.sessions.insert(ticket, session);

        while (self.sessions.len() > self.limits.sessions
            || self.certificate_bytes > self.limits.certificate_bytes)
            && let Some((_, &oldest)) = self.ranking.last_key_value()
        {
            self.remove(&oldest);
        }
    }

    /// A session as rustls encoded it, and when its client signed. No ticket serves twice.
    pub(super) fn take(&mut self, ticket: &Ticket) -> Option<(Zeroizing<Vec<u8>>, Moment)> {
        let session = self.remove(ticket)?;
        let (head, tail) = session.rest.split_at(session.head_len);
        let whole = [head, &session.leaf, &session.issuers, tail].concat();
        Some((whole.into(), session.signed_at))
    }

    /// Drops the sessions whose time of signing `has_expired`.
    pub(super) fn sweep(&mut self, has_expired: impl Fn(Moment) -> bool) {
        let all = self.sessions.iter();
        let expired = all.filter(|(_, session)| has_expired(session.signed_at));
        for ticket in expired.map(|(ticket, _)| *ticket).collect::<Vec<_>>() {
            self.remove(&ticket);
        }
    }

    fn remove(&mut self, ticket: &Ticket) -> Option<Session> {
        let session = self.sessions.remove(ticket)?;
        self.change_tickets(&session.leaf, |tickets| tickets.remove(&session.serial));
        // The other reference is the set's.
        if Arc::strong_count(&session.issuers) == 2 {
            self.issuers.remove(&session.issuers);
            self.certificate_bytes -= session.issuers.len();
        }
        Some(session)
    }

    /// Keeps the ranking up to date, and forgets a client that is left with no ticket.
    fn change_tickets<T>(
        &mut self,
        leaf: &Arc<[u8]>,
        change: impl FnOnce(&mut BTreeMap<u64, Ticket>) -> T,
    ) {
        let tickets = self.clients.entry(leaf.clone()).or_default();
        if let Some((before, _)) = rank(tickets) {
            self.ranking.remove(&before);
        }
        change(tickets);
        if let Some((after, oldest)) = rank(tickets) {
            self.ranking.insert(after, oldest);
        } else {
            self.clients.remove(leaf);
            self.certificate_bytes -= leaf.len();
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Limits {
    sessions: usize,
    certificate_bytes: usize,
}

impl Limits {
    /// Five sessions and an ML-DSA-87 certificate for each of 50,000 clients.
    pub(super) const DEFAULT: Self = Self {
        sessions: 250_000,
        certificate_bytes: 384 << 20,
    };
}

struct Session {
    /// What comes before and after the certificates. It holds the session's secret.
    rest: Zeroizing<Box<[u8]>>,
    head_len: usize,
    leaf: Arc<[u8]>,
    issuers: Arc<[u8]>,
    signed_at: Moment,
    serial: u64,
}

/// How many sessions a client has, and the serial number of its oldest.
type Rank = (usize, Reverse<u64>);

fn rank(tickets: &BTreeMap<u64, Ticket>) -> Option<(Rank, Ticket)> {
    let (serial, oldest) = tickets.first_key_value()?;
    Some(((tickets.len(), Reverse(*serial)), *oldest))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rustls::pki_types::UnixTime;

    use super::*;

    fn at(seconds: u64) -> Moment {
        let monotonic = Duration::from_secs(seconds);
        let wall = UnixTime::since_unix_epoch(monotonic);
        Moment { monotonic, wall }
    }

    /// Stores a session that was signed at second `number`, under a ticket with that number.
    fn issue(table: &mut Table, number: u64, leaf: &[u8], issuers: &[u8]) {
        let parts = Parts {
            head: b"head",
            leaf,
            issuers,
            tail: b"tail",
        };
        table.insert(ticket(number), &parts, at(number));
    }

    fn ticket(number: u64) -> Ticket {
        u128::from(number).to_be_bytes()
    }

    #[test]
    fn fifty_thousand_gateways_take_turns_beside_a_busy_client() {
        const GATEWAYS: u64 = 50_000;
        for share_a_certificate in [false, true] {
            let mut table = Table::new(Limits::DEFAULT);
            let (mut issued, mut latest) = (0, vec![None; GATEWAYS as usize]);
            for gateway in (0..3).flat_map(|_| 0..GATEWAYS) {
                let latest = &mut latest[gateway as usize];
                assert!(latest.is_none_or(|number| table.take(&ticket(number)).is_some()));
                let own = (if share_a_certificate { 0 } else { gateway }).to_be_bytes();
                for leaf in [&b"busy"[..], &own, &own] {
                    issued += 1;
                    issue(&mut table, issued, leaf, b"issuer");
                }
                *latest = Some(issued);
            }
            assert_eq!(table.sessions.len(), Limits::DEFAULT.sessions);
            assert!(table.certificate_bytes <= GATEWAYS as usize * 8 + 10);
        }
    }

    #[test]
    fn when_the_certificates_fill_it_the_quietest_client_goes() {
        let mut table = Table::new(Limits {
            sessions: 100,
            certificate_bytes: 35,
        });
        for number in 0..4 {
            issue(&mut table, number, &[number as u8; 10], b"ca");
        }
        let held = [0, 1, 2, 3].map(|number| table.take(&ticket(number)).is_some());
        assert_eq!(held, [false, true, true, true]);
    }

    #[test]
    fn sessions_come_back_whole_and_once_and_leave_nothing_behind() {
        let limits = Limits {
            sessions: 40,
            certificate_bytes: 150,
        };
        let (mut table, mut random) = (Table::new(limits), fastrand::Rng::with_seed(27));
        let (mut issued, mut resumed) = (Vec::new(), 0);
        for number in 0..5000 {
            let [leaf, issuers] = [20, 5].map(|kinds| vec![7; random.usize(..kinds)]);
            issue(&mut table, number, &leaf, &issuers);
            issued.push([b"head", &leaf[..], &issuers, b"tail"].concat());
            let earlier = number.saturating_sub(random.u64(..200));
            if let Some((session, signed_at)) = table.take(&ticket(earlier)) {
                assert_eq!(
                    (&*session, signed_at),
                    (&issued[earlier as usize], at(earlier))
                );
                assert!(table.take(&ticket(earlier)).is_none());
                resumed += 1;
            }
            let stored = table.clients.keys().chain(&table.issuers);
            let bytes: usize = stored.map(|bytes| bytes.len()).sum();
            assert_eq!(table.certificate_bytes, bytes);
            assert!(bytes <= limits.certificate_bytes && table.sessions.len() <= limits.sessions);
        }
        assert!(resumed > 100, "{resumed}");
        issue(&mut table, 5000, b"", b"");
        table.sweep(|signed_at| signed_at < at(5000));
        assert!(table.take(&ticket(5000)).is_some());
        assert!(table.sessions.is_empty() && table.clients.is_empty() && table.ranking.is_empty());
        assert!(table.issuers.is_empty() && table.certificate_bytes == 0);
    }
}
