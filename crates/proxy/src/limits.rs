//! Timeouts and bounds.

use std::time::Duration;

use rustix::process::{Resource, getrlimit};

use crate::relay::Rules;

/// The timeouts and bounds of one [`Service`](crate::Service).
#[derive(Clone, Debug, PartialEq)]
pub struct Limits {
    pub(crate) connect_timeout: Duration,
    pub(crate) close_timeout: Duration,
    pub(crate) allow_unclean_close: bool,
    pub(crate) max_lifetime: Option<Duration>,
    pub(crate) idle_timeout: Duration,
    pub(crate) response_timeout: Option<Duration>,
    pub(crate) keep_alive: Option<Duration>,
    max_connections: Option<usize>,
    pub(crate) max_pending: usize,
}

impl Limits {
    /// How long dialling and the handshake may take. The default is 10 s.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.connect_timeout = timeout;
        self
    }

    /// How long a half-closed connection may stay silent. The default is 60 s.
    pub fn close_timeout(mut self, timeout: Duration) -> Self {
        self.close_timeout = timeout;
        self
    }

    /// Passes on the end of a TLS stream that has no `close_notify` as an ordinary half-close, if
    /// it falls between records. By default it becomes a reset, since anyone on the path could
    /// have caused it.
    pub fn allow_unclean_close(mut self, allowed: bool) -> Self {
        self.allow_unclean_close = allowed;
        self
    }

    /// Resets each forwarded connection at this age. By default none is.
    pub fn max_lifetime(mut self, lifetime: Duration) -> Self {
        self.max_lifetime = Some(lifetime);
        self
    }

    /// How long an HTTP route waits for a caller's next request. The default is 75 s.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.idle_timeout = timeout;
        self
    }

    /// How long an HTTP route waits for the head of a response. The default is 60 s.
    pub fn response_timeout(mut self, timeout: Option<Duration>) -> Self {
        self.response_timeout = timeout;
        self
    }

    /// How long the encrypted side may be idle before a keep-alive. The default is a minute over
    /// TCP, and ten seconds over QUIC.
    pub fn keep_alive(mut self, time: Option<Duration>) -> Self {
        self.keep_alive = time;
        self
    }

    /// How many connections may be open, pending handshakes included.
    ///
    /// The default is as many as the process's limit on open files has room for.
    pub fn max_connections(mut self, count: usize) -> Self {
        self.max_connections = Some(count);
        self
    }

    /// How many accepted connections may still be unauthenticated. The default is 1,024.
    pub fn max_pending(mut self, count: usize) -> Self {
        self.max_pending = count;
        self
    }

    /// For a service that dials nobody, where each connection takes one descriptor and not two.
    pub fn without_targets(mut self) -> Self {
        (self.max_connections).get_or_insert_with(|| 2 * room_for_connections(0));
        self
    }

    /// How many connections may stay for good, and still leave room for new ones.
    pub fn max_lasting(&self) -> usize {
        self.max_open() - self.max_pending.min(self.max_open().div_ceil(2))
    }

    pub(crate) fn max_open(&self) -> usize {
        self.max_connections
            .unwrap_or_else(|| room_for_connections(0))
    }

    pub(crate) fn rules(&self) -> Rules {
        Rules {
            close_timeout: self.close_timeout,
            allow_unclean_close: self.allow_unclean_close,
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connect_timeout: Duration::from_secs(10),
            close_timeout: Duration::from_secs(60),
            allow_unclean_close: false,
            max_lifetime: None,
            idle_timeout: Duration::from_secs(75),
            response_timeout: Some(Duration::from_secs(60)),
            keep_alive: None,
            max_connections: None,
            max_pending: 1024,
        }
    }
}

/// How many connections the limit on open files allows, beside `taken` other descriptors.
pub(crate) fn room_for_connections(taken: usize) -> usize {
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let files = (files.min(MAX_FILES) as usize).saturating_sub(taken);
    (files - RESERVED_FILES.min(files / 2)) / 2
}

/// Some container runtimes allow a billion files, which is no bound at all.
const MAX_FILES: u64 = 1 << 20;
/// For the runtime, reloads, name lookups and the status server.
const RESERVED_FILES: usize = 128;
