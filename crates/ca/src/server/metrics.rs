//! The service's own metrics.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Operation {
    Join,
    Renew,
}

impl Operation {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Join => "join",
            Self::Renew => "renew",
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Outcome {
    Issued,
    Repeated,
    Refused,
    Throttled,
    Failed,
}

impl Outcome {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Issued => "issued",
            Self::Repeated => "repeated",
            Self::Refused => "refused",
            Self::Throttled => "throttled",
            Self::Failed => "failed",
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Metrics {
    requests: Family<[(&'static str, &'static str); 2], Counter>,
    pub(super) store_up: Gauge,
    pub(super) revoked: Gauge,
    pub(super) expiry: Gauge,
    pub(super) waiting: Gauge,
}

impl Metrics {
    /// Every counter exists from the start, so that an alert sees its first step.
    pub(super) fn new() -> Self {
        use Outcome::{Failed, Issued, Refused, Repeated, Throttled};

        let metrics = Self::default();
        for operation in [Operation::Join, Operation::Renew] {
            for outcome in [Issued, Repeated, Refused, Throttled, Failed] {
                metrics.counter(operation, outcome);
            }
        }
        metrics
    }

    pub(super) fn count(&self, operation: Operation, outcome: Outcome) {
        self.counter(operation, outcome).inc();
    }

    pub(super) fn register(&self, registry: &mut Registry) {
        registry.register(
            "ca_requests",
            "Requests for a certificate",
            self.requests.clone(),
        );
        for (name, help, gauge) in [
            (
                "ca_store_up",
                "Whether the store can be read and written",
                &self.store_up,
            ),
            (
                "ca_revoked_certificates",
                "Entries on the revocation list",
                &self.revoked,
            ),
            (
                "ca_issuer_expiry_timestamp_seconds",
                "When the first certificate in the CA's chain expires",
                &self.expiry,
            ),
            (
                "ca_waiting_hosts",
                "Connections on which hosts wait for new roots and lists",
                &self.waiting,
            ),
        ] {
            registry.register(name, help, gauge.clone());
        }
    }

    fn counter(&self, operation: Operation, outcome: Outcome) -> Counter {
        let labels = [("operation", operation.name()), ("result", outcome.name())];
        self.requests.get_or_create(&labels).clone()
    }
}
