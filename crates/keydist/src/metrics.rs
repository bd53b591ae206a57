//! Prometheus metrics. Register a [`Client`] or a `Server` as a collector.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use weftls_http::metrics::{counter, counters, gauge};

use crate::Client;

impl Collector for Client {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (stats, out) = (self.stats(), &mut encoder);
        gauge(
            out,
            (
                "keydist_client_connected",
                "Services that are connected and caught up",
            ),
            stats.connected,
        )?;
        gauge(
            out,
            ("keydist_client_names", "Names that are followed"),
            stats.names,
        )?;
        counter(
            out,
            (
                "keydist_client_disconnections",
                "Connections that failed or ended",
            ),
            stats.disconnections,
        )?;
        counter(
            out,
            (
                "keydist_client_published",
                "Our records that a service has taken",
            ),
            stats.published,
        )?;
        let results = [
            ("preloaded", stats.preloaded),
            ("ignored", stats.ignored),
            ("refused", stats.refused),
        ];
        counters(
            out,
            ("keydist_client_received", "Records from a service"),
            "result",
            results,
        )
    }
}

#[cfg(feature = "server")]
impl Collector for crate::Server {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (stats, out) = (self.stats(), &mut encoder);
        gauge(
            out,
            ("keydist_store_up", "Whether the store is in reach"),
            u64::from(stats.store_error.is_none()),
        )?;
        gauge(
            out,
            ("keydist_stored_bytes", "What the embedded store takes up"),
            stats.stored_bytes,
        )?;
        gauge(
            out,
            ("keydist_subscriptions", "Open subscriptions"),
            stats.subscriptions,
        )?;
        counter(
            out,
            ("keydist_published", "Records taken from their owners"),
            stats.published,
        )?;
        counter(
            out,
            ("keydist_refused", "Requests answered with an error"),
            stats.refused,
        )?;
        let results = [("pushed", stats.pushed), ("dropped", stats.dropped)];
        counters(
            out,
            ("keydist_deliveries", "New records for subscribers"),
            "result",
            results,
        )
    }
}
