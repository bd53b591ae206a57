//! A client's tickets, and the groups that servers have asked for.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use rustls::NamedGroup;
use rustls::client::{ClientSessionStore, Tls12ClientSessionValue, Tls13ClientSessionValue};
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::time_provider::TimeProvider;
use weftls_os::sync::lock;
use weftls_os::{clones, fork_generation};

use super::judge::Judge;
use crate::facts::{Role, note};
use crate::moment::Moment;
use crate::policy::Looma;
use crate::shared::Shared;
use crate::token::client::Draft;

pub(crate) struct ClientSessions {
    store: Arc<Store>,
    /// In a copy that serves one connection: when that connection's server signed, at the latest.
    connection: Option<OnceLock<Moment>>,
}

struct Store {
    judge: Judge,
    /// Not in rustls's own cache, which would take 100 KiB of each configuration from the start.
    group_hints: Mutex<HashMap<ServerName<'static>, NamedGroup>>,
    servers: Mutex<HashMap<ServerName<'static>, Server>>,
}

/// The tickets for one name. A ticket does not show its chain, so it stands for all of these.
struct Server {
    /// A resumed session keeps the client's old certificate, which a reload has to end.
    certificate_generation: u64,
    /// Two copies of a process that sent the same ticket would be seen to be copies.
    process: Process,
    chains: Vec<Arc<[CertificateDer<'static>]>>,
    /// Whether every server behind the name has announced one.
    has_close_timeout: bool,
    /// The first full handshake, which is the time of a ticket whose connection is not known.
    since: Moment,
    /// Oldest first, each with the time at which its server signed.
    tickets: VecDeque<(Tls13ClientSessionValue, Moment)>,
}

impl ClientSessions {
    pub(crate) fn new(shared: Arc<Shared>, time: Arc<dyn TimeProvider>) -> Self {
        let store = Store {
            judge: Judge { shared, time },
            group_hints: Mutex::default(),
            servers: Mutex::default(),
        };
        Self {
            store: Arc::new(store),
            connection: None,
        }
    }

    /// The same store for a single connection, whose tickets then keep their true age however
    /// late the server sends them.
    #[cfg(feature = "tokio")]
    pub(crate) fn for_connection(&self) -> Self {
        Self {
            store: self.store.clone(),
            connection: Some(OnceLock::new()),
        }
    }

    /// Notes a chain that the verifier has accepted for `name`.
    pub(crate) fn remember(
        &self,
        name: &ServerName<'_>,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        has_close_timeout: bool,
    ) {
        let Some(now) = self.now() else { return };
        let name = name.to_owned();
        let certificate_generation = self.shared().certificate_generation();
        let chain = [leaf].into_iter().chain(intermediates);
        let chain: Arc<[_]> = chain
            .map(|certificate| certificate.clone().into_owned())
            .collect();
        let mut servers = self.servers();
        let current = servers.get_mut(&name).filter(|server| {
            server.certificate_generation == certificate_generation
                && server.process == this_process()
                && !self.shared().is_too_old(server.since, now)
        });
        match current {
            Some(server) if server.chains.contains(&chain) => {
                server.has_close_timeout &= has_close_timeout;
            }
            Some(server) if server.chains.len() < MAX_CHAINS_FOR_EACH_NAME => {
                server.has_close_timeout &= has_close_timeout;
                server.chains.push(chain);
            }
            _ => {
                if servers.len() >= MAX_NAMES {
                    servers.clear();
                }
                let server = Server {
                    certificate_generation,
                    process: this_process(),
                    chains: vec![chain],
                    has_close_timeout,
                    since: now,
                    tickets: VecDeque::new(),
                };
                servers.insert(name, server);
            }
        }
    }

    fn take(
        &self,
        name: &ServerName<'static>,
        now: Moment,
    ) -> Option<(Tls13ClientSessionValue, Moment)> {
        clones::check();
        let mut servers = self.servers();
        let server = servers.get_mut(name)?;
        (server.tickets).retain(|(_, signed_at)| !self.shared().is_too_old(*signed_at, now));
        let ticket = server.tickets.pop_back()?;
        note(|facts| facts.ticket_has_close_timeout = server.has_close_timeout);
        let is_ours = server.certificate_generation == self.shared().certificate_generation()
            && server.process == this_process();
        let chains = server.chains.clone();
        drop(servers);

        let passes = |chain: &Arc<[_]>| self.store.judge.may_resume(chain, Role::Server, now);
        if is_ours && chains.iter().all(passes) {
            return Some(ticket);
        }
        self.servers().remove(name);
        None
    }

    /// The time, if resumption is on.
    fn now(&self) -> Option<Moment> {
        self.shared().resumption.then(|| self.store.judge.now())?
    }

    fn shared(&self) -> &Shared {
        &self.store.judge.shared
    }

    fn servers(&self) -> MutexGuard<'_, HashMap<ServerName<'static>, Server>> {
        lock(&self.store.servers)
    }
}

impl ClientSessionStore for ClientSessions {
    fn set_kx_hint(&self, name: ServerName<'static>, group: NamedGroup) {
        let mut hints = lock(&self.store.group_hints);
        if hints.len() >= MAX_NAMES && !hints.contains_key(&name) {
            hints.clear();
        }
        hints.insert(name, group);
    }

    /// rustls calls this before each first hello, and tells nobody else the server's name in time.
    fn kx_hint(&self, name: &ServerName<'_>) -> Option<NamedGroup> {
        let hint = lock(&self.store.group_hints).get(name).copied();
        if self.shared().policy.looma == Looma::Hybrid {
            Draft::start(name, hint);
        }
        hint
    }

    fn set_tls12_session(&self, _name: ServerName<'static>, _value: Tls12ClientSessionValue) {}

    fn tls12_session(&self, _name: &ServerName<'_>) -> Option<Tls12ClientSessionValue> {
        None
    }

    fn remove_tls12_session(&self, _name: &ServerName<'static>) {}

    fn insert_tls13_ticket(&self, name: ServerName<'static>, ticket: Tls13ClientSessionValue) {
        if let Some(server) = self.servers().get_mut(&name) {
            let known = self.connection.as_ref().and_then(OnceLock::get);
            if server.tickets.len() == TICKETS_FOR_EACH_NAME {
                server.tickets.pop_front();
            }
            server
                .tickets
                .push_back((ticket, *known.unwrap_or(&server.since)));
        }
    }

    /// rustls calls this at the start of every connection, whether or not it resumes.
    fn take_tls13_ticket(&self, name: &ServerName<'static>) -> Option<Tls13ClientSessionValue> {
        let now = self.now()?;
        let (ticket, signed_at) = self.take(name, now).unzip();
        note(|facts| facts.peer_signed_at = signed_at);
        if let Some(connection) = &self.connection {
            connection.get_or_init(|| signed_at.unwrap_or(now));
        }
        ticket
    }
}

impl fmt::Debug for ClientSessions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientSessions").finish_non_exhaustive()
    }
}

/// Changes with a fork or a restore.
type Process = (u64, Option<u64>);

fn this_process() -> Process {
    (fork_generation(), clones::generation())
}

const MAX_NAMES: usize = 256;
/// Replicas behind one name may each have their own certificate.
const MAX_CHAINS_FOR_EACH_NAME: usize = 16;
const TICKETS_FOR_EACH_NAME: usize = 8;
