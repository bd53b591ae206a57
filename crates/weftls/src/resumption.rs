//! Session stores that check a session's certificate chain again before it resumes.
//!
//! A session that no longer passes is not offered or not accepted, so the handshake goes on as a
//! full one and the verifier has the last word.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustls::NamedGroup;
use rustls::client::{
    ClientSessionMemoryCache, ClientSessionStore, Tls12ClientSessionValue, Tls13ClientSessionValue,
};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::{ServerSessionMemoryCache, StoresServerSessions};

use crate::endpoint::Shared;
use crate::verifier::Role;

#[derive(Debug)]
pub(crate) struct ServerSessions {
    shared: Arc<Shared>,
    cache: Arc<ServerSessionMemoryCache>,
}

impl ServerSessions {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            cache: ServerSessionMemoryCache::new(MAX_SERVER_SESSIONS),
        }
    }
}

impl StoresServerSessions for ServerSessions {
    fn put(&self, key: Vec<u8>, value: Vec<u8>) -> bool {
        self.cache.put(key, value)
    }

    /// Only TLS 1.2 asks this.
    fn get(&self, _key: &[u8]) -> Option<Vec<u8>> {
        None
    }

    fn take(&self, key: &[u8]) -> Option<Vec<u8>> {
        let session = self.cache.take(key)?;
        let chain = client_chain(&session)?;
        let acceptable = match chain.is_empty() {
            true => !self.shared.policy.client_auth,
            false => still_passes(&self.shared, &chain, Role::Client),
        };
        acceptable.then_some(session)
    }

    fn can_cache(&self) -> bool {
        true
    }
}

/// Finds the client's chain in rustls's encoding of a session.
///
/// That encoding is not public. Tests pin it, and if it ever changes, sessions stop resuming.
fn client_chain(mut session: &[u8]) -> Option<Vec<CertificateDer<'_>>> {
    let input = &mut session;
    if take(input, 1)? == [1] {
        let _server_name = take_prefixed(input, 1)?;
    }
    let _version_and_suite = take(input, 4)?;
    let _secret = take_prefixed(input, 1)?;
    let _extended_master_secret = take(input, 1)?;
    let mut chain = Vec::new();
    if take(input, 1)? == [1] {
        let mut certificates = take_prefixed(input, 3)?;
        while !certificates.is_empty() {
            chain.push(take_prefixed(&mut certificates, 3)?.into());
        }
    }
    Some(chain)
}

fn take<'a>(input: &mut &'a [u8], length: usize) -> Option<&'a [u8]> {
    input.split_off(..length)
}

fn take_prefixed<'a>(input: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = take(input, width)?
        .iter()
        .fold(0, |sum, byte| sum << 8 | usize::from(*byte));
    take(input, length)
}

/// A client's tickets, and the groups that servers have asked for.
///
/// A ticket does not show its chain, so all the chains seen under a name stand for its tickets.
pub(crate) struct ClientSessions {
    shared: Arc<Shared>,
    cache: ClientSessionMemoryCache,
    seen: Mutex<HashMap<ServerName<'static>, Seen>>,
}

/// What the tickets for one name may stand for.
#[derive(Clone)]
struct Seen {
    own_leaves: Vec<CertificateDer<'static>>,
    server_chains: Vec<Vec<CertificateDer<'static>>>,
}

impl ClientSessions {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            cache: ClientSessionMemoryCache::new(MAX_SERVER_NAMES * TICKETS_FOR_EACH_NAME),
            seen: Mutex::default(),
        }
    }

    /// Notes a chain that the verifier has accepted for `name`.
    pub(crate) fn remember(
        &self,
        name: &ServerName<'_>,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
    ) {
        if !self.shared.resumption {
            return;
        }
        let (name, own_leaves) = (name.to_owned(), self.own_leaves());
        let chain = Vec::from_iter(
            [leaf]
                .into_iter()
                .chain(intermediates)
                .map(|it| it.clone().into_owned()),
        );
        let mut names = self.seen();
        match names
            .get_mut(&name)
            .filter(|seen| seen.own_leaves == own_leaves)
        {
            Some(seen) if seen.server_chains.contains(&chain) => {}
            Some(seen) if seen.server_chains.len() < MAX_CHAINS_FOR_EACH_NAME => {
                seen.server_chains.push(chain)
            }
            _ => {
                // Older tickets go, because this entry no longer speaks for them.
                while self.cache.take_tls13_ticket(&name).is_some() {}
                if names.len() >= MAX_SERVER_NAMES {
                    names.clear();
                }
                names.insert(
                    name,
                    Seen {
                        own_leaves,
                        server_chains: vec![chain],
                    },
                );
            }
        }
    }

    /// A resumed session keeps the client's old certificate, which a reload has to end.
    fn own_leaves(&self) -> Vec<CertificateDer<'static>> {
        let presenters = &self.shared.loaded.load().presenters;
        Vec::from_iter(presenters.iter().map(|it| it.identity.leaf().der().clone()))
    }

    fn seen(&self) -> MutexGuard<'_, HashMap<ServerName<'static>, Seen>> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ClientSessionStore for ClientSessions {
    fn set_kx_hint(&self, name: ServerName<'static>, group: NamedGroup) {
        self.cache.set_kx_hint(name, group);
    }

    fn kx_hint(&self, name: &ServerName<'_>) -> Option<NamedGroup> {
        self.cache.kx_hint(name)
    }

    fn set_tls12_session(&self, _name: ServerName<'static>, _value: Tls12ClientSessionValue) {}

    fn tls12_session(&self, _name: &ServerName<'_>) -> Option<Tls12ClientSessionValue> {
        None
    }

    fn remove_tls12_session(&self, _name: &ServerName<'static>) {}

    fn insert_tls13_ticket(&self, name: ServerName<'static>, value: Tls13ClientSessionValue) {
        if self.shared.resumption {
            self.cache.insert_tls13_ticket(name, value);
        }
    }

    fn take_tls13_ticket(&self, name: &ServerName<'static>) -> Option<Tls13ClientSessionValue> {
        let ticket = self.cache.take_tls13_ticket(name)?;
        let seen = self.seen().get(name).cloned()?;
        let passes = |chain: &Vec<_>| still_passes(&self.shared, chain, Role::Server);
        if seen.own_leaves == self.own_leaves() && seen.server_chains.iter().all(passes) {
            return Some(ticket);
        }
        self.seen().remove(name);
        None
    }
}

impl fmt::Debug for ClientSessions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientSessions").finish_non_exhaustive()
    }
}

fn still_passes(shared: &Shared, chain: &[CertificateDer<'_>], role: Role) -> bool {
    chain.split_first().is_some_and(|(leaf, rest)| {
        shared
            .judge_chain(leaf, rest, role, UnixTime::now())
            .is_ok()
    })
}

/// Each holds a client's chain, about 4 KiB with ML-DSA-44. The oldest makes way.
const MAX_SERVER_SESSIONS: usize = 4096;
const MAX_SERVER_NAMES: usize = 256;
/// Replicas behind one name may each have their own certificate.
const MAX_CHAINS_FOR_EACH_NAME: usize = 16;
/// rustls's own figure, by which it divides the size of its cache.
const TICKETS_FOR_EACH_NAME: usize = 8;

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    #[test]
    fn a_chain_is_found_whole_or_not_at_all() {
        let mut random = Rng::with_seed(8446);
        for _ in 0..200 {
            let (mut session, chain) = sample(&mut random);
            for length in 0..session.len() {
                assert_eq!(client_chain(&session[..length]), None);
            }
            session.extend(bytes(&mut random, 20));
            assert_eq!(client_chain(&session), Some(chain));
        }
    }

    #[test]
    fn any_chain_found_in_arbitrary_or_mutated_bytes_is_written_there() {
        let mut random = Rng::with_seed(4648);
        let (mut chains, mut refusals) = (0, 0);
        for round in 0..20_000 {
            let mut session = match round % 2 {
                0 => bytes(&mut random, 60),
                _ => sample(&mut random).0,
            };
            for _ in 0..random.usize(1..4).min(session.len()) {
                let place = random.usize(..session.len());
                match random.u8(..3) {
                    0 => session[place] = random.u8(..),
                    1 => session.insert(place, random.u8(..3)),
                    _ => drop(session.remove(place)),
                }
            }
            match client_chain(&session) {
                None => refusals += 1,
                Some(chain) if chain.is_empty() => {}
                Some(chain) => {
                    let written = encode(&chain);
                    assert!(session.windows(written.len()).any(|it| it == written));
                    chains += 1;
                }
            }
        }
        assert!(chains > 100 && refusals > 100, "{chains}, {refusals}");
    }

    /// A session up to the end of its chain, and that chain.
    fn sample(random: &mut Rng) -> (Vec<u8>, Vec<CertificateDer<'static>>) {
        let name = match random.bool() {
            true => [vec![1], prefixed(1, &bytes(random, 20))].concat(),
            false => vec![0],
        };
        let secret = prefixed(1, &bytes(random, 49));
        let chain = Vec::from_iter((0..random.usize(..4)).map(|_| bytes(random, 150).into()));
        let last = match chain.is_empty() {
            true => vec![0],
            false => encode(&chain),
        };
        let session = [name, vec![3, 4, 0x13, 1], secret, vec![0], last].concat();
        (session, chain)
    }

    fn encode(chain: &[CertificateDer<'_>]) -> Vec<u8> {
        let certificates = Vec::from_iter(chain.iter().flat_map(|it| prefixed(3, it)));
        [vec![1], prefixed(3, &certificates)].concat()
    }

    fn prefixed(width: usize, bytes: &[u8]) -> Vec<u8> {
        [&(bytes.len() as u32).to_be_bytes()[4 - width..], bytes].concat()
    }

    /// Mostly small values, which pass for flags and lengths.
    fn bytes(random: &mut Rng, limit: usize) -> Vec<u8> {
        Vec::from_iter((0..random.usize(..limit)).map(|_| random.u8(..) >> random.u8(..8)))
    }
}
