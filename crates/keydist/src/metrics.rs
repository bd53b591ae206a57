//! Prometheus metrics. Register a [`Client`] or a `Server` as a collector.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use crate::Client;

impl Collector for Client {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (stats, mut out) = (self.stats(), Output(encoder));
        out.gauge(
            "keydist_client_connected",
            "Services that are connected and caught up",
            stats.connected,
        )?;
        out.gauge(
            "keydist_client_names",
            "Names that are followed",
            stats.names,
        )?;
        out.counter(
            "keydist_client_disconnections",
            "Connections that failed or ended",
            stats.disconnections,
        )?;
        out.counter(
            "keydist_client_published",
            "Our records that a service has taken",
            stats.published,
        )?;
        let results = [
            ("preloaded", stats.preloaded),
            ("ignored", stats.ignored),
            ("refused", stats.refused),
        ];
        out.by_result(
            "keydist_client_received",
            "Records from a service",
            &results,
        )
    }
}

#[cfg(feature = "server")]
impl Collector for crate::Server {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (stats, mut out) = (self.stats(), Output(encoder));
        out.gauge(
            "keydist_store_up",
            "Whether the store is in reach",
            stats.store_error.is_none().into(),
        )?;
        out.gauge(
            "keydist_stored_bytes",
            "What the embedded store takes up",
            stats.stored_bytes,
        )?;
        out.gauge(
            "keydist_subscriptions",
            "Open subscriptions",
            stats.subscriptions,
        )?;
        out.counter(
            "keydist_published",
            "Records taken from their owners",
            stats.published,
        )?;
        out.counter(
            "keydist_refused",
            "Requests answered with an error",
            stats.refused,
        )?;
        let results = [("pushed", stats.pushed), ("dropped", stats.dropped)];
        out.by_result(
            "keydist_deliveries",
            "New records for subscribers",
            &results,
        )
    }
}

struct Output<'a>(DescriptorEncoder<'a>);

impl Output<'_> {
    fn gauge(&mut self, name: &str, help: &str, value: usize) -> fmt::Result {
        let mut metric = self
            .0
            .encode_descriptor(name, help, None, MetricType::Gauge)?;
        metric.encode_gauge(&(value as u64))
    }

    fn counter(&mut self, name: &str, help: &str, value: u64) -> fmt::Result {
        let mut metric = self
            .0
            .encode_descriptor(name, help, None, MetricType::Counter)?;
        metric.encode_counter::<NoLabelSet, _, u64>(&value, None)
    }

    fn by_result(&mut self, name: &str, help: &str, values: &[(&str, u64)]) -> fmt::Result {
        let mut metric = self
            .0
            .encode_descriptor(name, help, None, MetricType::Counter)?;
        values.iter().try_for_each(|(result, value)| {
            let labels = [("result", *result)];
            metric
                .encode_family(&labels)?
                .encode_counter::<NoLabelSet, _, u64>(value, None)
        })
    }
}
