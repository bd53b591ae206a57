//! What the connections of one route share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tokio::time::timeout;
use tracing::{debug, warn};
use weftls::Endpoint;

use crate::address::Address;
use crate::admission::Admission;
use crate::handshake::{self, Session};
use crate::leg::Leg;
use crate::limits::Limits;
use crate::metrics::Metrics;
use crate::relay::{Cut, Ended, relay};
use crate::socket::Socket;
use crate::udp::Sockets;

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) address: Address,
    pub(crate) endpoint: Endpoint,
    pub(crate) limits: Limits,
    pub(crate) metrics: Metrics,
    pub(crate) admission: Arc<Admission>,
    /// Where strangers wait. It is `admission` itself, except in a QUIC server.
    pub(crate) handshakes: Arc<Admission>,
    pub(crate) quic: Sockets,
    pub(crate) draining: AtomicBool,
}

impl Shared {
    pub(crate) fn new(
        address: Address,
        endpoint: Endpoint,
        limits: Limits,
        max_pending: usize,
    ) -> Self {
        let admission = Admission::new(limits.max_open(), max_pending);
        Self {
            address,
            endpoint,
            limits,
            metrics: Metrics::new(),
            handshakes: admission.clone(),
            admission,
            quic: Sockets::default(),
            draining: AtomicBool::new(false),
        }
    }

    /// Carries one connection to its end, over any encrypted transport, and records how it went.
    pub(crate) async fn forward(
        &self,
        encrypted: &mut impl Leg,
        plaintext: &mut Socket,
        session: &Session,
    ) {
        let copying = relay(
            encrypted,
            plaintext,
            self.limits.rules(),
            &self.metrics.traffic,
        );
        let lifetime = self.limits.max_lifetime.unwrap_or(std::time::Duration::MAX);
        let outcome = timeout(lifetime, copying).await;

        let Session { remote, peer } = session;
        let cut = match outcome.unwrap_or(Err(Cut::Lifetime)) {
            Ok(Ended::Clean) => {
                self.metrics.closed("clean").inc();
                return debug!(remote, peer, "connection closed");
            }
            // Many ordinary clients do this every time.
            Ok(Ended::Unclean) => {
                self.metrics.closed("unclean").inc();
                return debug!(remote, peer, "connection closed without a close_notify");
            }
            Err(cut) => cut,
        };
        let refusal = match &cut {
            Cut::Encrypted(error) => handshake::late_refusal(error),
            _ => None,
        };
        if let Some(error) = refusal {
            self.metrics.closed("rejected").inc();
            return warn!(remote, peer, error, "connection rejected");
        }
        let result = match cut {
            Cut::Silent | Cut::Lifetime => "timeout",
            Cut::Encrypted(_) | Cut::Plaintext(_) => "cut",
        };
        self.metrics.closed(result).inc();
        warn!(remote, peer, error = cut.to_string(), "connection cut");
    }
}
