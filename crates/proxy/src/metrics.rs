//! What a route counts as it goes. Every label value comes from a fixed set, and none from a peer.

use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use weftls::ConnectionInfo;
use weftls_os::sync::lock;

use crate::relay::Traffic;

#[derive(Debug)]
pub(crate) struct Metrics {
    handshakes: Mutex<BTreeMap<HandshakeKind, u64>>,
    closed: [Counter; Ending::ALL.len()],
    pub(crate) classical: Counter,
    pub(crate) handshake_seconds: Histogram,
    pub(crate) traffic: Traffic,
    /// Set once the route is an HTTP one.
    pub(crate) requests: OnceLock<Requests>,
}

impl Metrics {
    /// Each result starts at 0, because an alert on a rate misses a series that first appears at 1.
    pub(crate) fn new() -> Self {
        let handshakes = HANDSHAKE_RESULTS.map(|result| (HandshakeKind::bare(result), 0));
        Self {
            handshakes: Mutex::new(handshakes.into()),
            closed: Default::default(),
            classical: Counter::default(),
            // From 250 µs to 8 s.
            handshake_seconds: Histogram::new(exponential_buckets(0.000_25, 2.0, 16)),
            traffic: Traffic::default(),
            requests: OnceLock::new(),
        }
    }

    pub(crate) fn handshake_succeeded(&self, info: &ConnectionInfo, elapsed: Duration) {
        self.count_handshake(HandshakeKind {
            result: "ok",
            peer_auth: info.peer_auth().to_string(),
            group: info.group().to_string(),
        });
        self.handshake_seconds.observe(elapsed.as_secs_f64());
        if !info.is_post_quantum() {
            self.classical.inc();
        }
    }

    pub(crate) fn handshake_failed(&self, result: &'static str) {
        debug_assert!(HANDSHAKE_RESULTS.contains(&result));
        self.count_handshake(HandshakeKind::bare(result));
    }

    /// The counter of connections that ended in this way.
    pub(crate) fn closed(&self, ending: Ending) -> &Counter {
        &self.closed[ending as usize]
    }

    pub(crate) fn requests(&self) -> &Requests {
        self.requests.get_or_init(|| Requests {
            by_class: Default::default(),
            // From 250 µs to a minute.
            seconds: Histogram::new(exponential_buckets(0.000_25, 2.0, 19)),
        })
    }

    pub(crate) fn handshakes(&self) -> BTreeMap<HandshakeKind, u64> {
        lock(&self.handshakes).clone()
    }

    pub(crate) fn endings(&self) -> [(&'static str, Counter); Ending::ALL.len()] {
        Ending::ALL.map(|(ending, label)| (label, self.closed(ending).clone()))
    }

    fn count_handshake(&self, kind: HandshakeKind) {
        *lock(&self.handshakes).entry(kind).or_default() += 1;
    }
}

/// The HTTP requests that have had a response.
#[derive(Debug)]
pub(crate) struct Requests {
    by_class: [Counter; 5],
    pub(crate) seconds: Histogram,
}

impl Requests {
    /// A status above 599 counts as a server's error, as RFC 9110 has it.
    pub(crate) fn record(&self, status: u16, elapsed: Duration) {
        self.by_class[usize::from(status / 100).clamp(1, 5) - 1].inc();
        self.seconds.observe(elapsed.as_secs_f64());
    }

    pub(crate) fn classes(&self) -> [(String, Counter); 5] {
        std::array::from_fn(|place| (format!("{}xx", place + 1), self.by_class[place].clone()))
    }
}

/// How a connection ended. The manual's page on connections defines each.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Ending {
    Clean,
    Unclean,
    Cut,
    Timeout,
    BackendDown,
    OverLimit,
    Rejected,
    Dismissed,
}

impl Ending {
    const ALL: [(Self, &str); 8] = [
        (Self::Clean, "clean"),
        (Self::Unclean, "unclean"),
        (Self::Cut, "cut"),
        (Self::Timeout, "timeout"),
        (Self::BackendDown, "backend_down"),
        (Self::OverLimit, "over_limit"),
        (Self::Rejected, "rejected"),
        (Self::Dismissed, "dismissed"),
    ];
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct HandshakeKind {
    pub(crate) result: &'static str,
    pub(crate) peer_auth: String,
    pub(crate) group: String,
}

impl HandshakeKind {
    fn bare(result: &'static str) -> Self {
        Self {
            result,
            peer_auth: "none".into(),
            group: "none".into(),
        }
    }
}

const HANDSHAKE_RESULTS: [&str; 7] = [
    "ok",
    "denied",
    "policy",
    "failed",
    "timeout",
    "evicted",
    "unreachable",
];
