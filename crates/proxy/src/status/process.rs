//! The metrics that belong to a process as a whole, read at each scrape.

use std::fmt;
use std::time::SystemTime;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use crate::reload::Reloader;

#[derive(Debug)]
pub(super) struct Process(pub(super) Reloader);

impl Collector for Process {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut out = Output(encoder);
        self.encode_looma(&mut out)?;
        self.encode_reloads(&mut out)
    }
}

impl Process {
    fn encode_looma(&self, out: &mut Output<'_>) -> fmt::Result {
        let stats = self.0.endpoint().stats();
        out.counters(
            ("looma_signatures", "Our Looma signatures"),
            "tier",
            [
                ("ready", stats.signed_ready),
                ("seed", stats.signed_seed),
                ("owner", stats.signed_owner),
            ],
        )?;
        out.counters(
            (
                "looma_verifications",
                "Peers' one-time signatures that verified",
            ),
            "batch",
            [
                ("held", stats.verified_held),
                ("endorsed", stats.verified_endorsed),
            ],
        )?;
        out.counters(
            ("looma_batches", "Attempts to make a batch of one-time keys"),
            "result",
            [("ok", stats.batches_made), ("failed", stats.batches_failed)],
        )?;
        out.counter(
            (
                "looma_endorsements_omitted",
                "Signatures shortened by a receipt",
            ),
            stats.endorsements_omitted,
        )?;
        out.counter(
            (
                "looma_chains_omitted",
                "Handshakes in which our chain was left out",
            ),
            stats.chains_omitted,
        )?;
        out.gauge(
            ("looma_held_chains", "Peers' chains that are held"),
            stats.held_chains as u64,
        )?;
        out.gauge(
            ("looma_held_chain_bytes", "Their size"),
            stats.held_chain_bytes as u64,
        )?;
        out.counter(
            (
                "looma_reuses_refused",
                "Peers' one-time keys that signed twice",
            ),
            stats.reuses_refused,
        )?;
        out.gauge(
            ("looma_pool_keys", "Unspent one-time keys"),
            stats.keys_left as u64,
        )?;
        out.gauge(
            (
                "looma_pool_ready_keys",
                "Unspent one-time keys in the ready tier",
            ),
            stats.ready_keys as u64,
        )?;
        out.gauge(
            ("looma_held_batches", "Peers' batches that are held"),
            stats.held_batches as u64,
        )
    }

    fn encode_reloads(&self, out: &mut Output<'_>) -> fmt::Result {
        let record = self.0.record();
        out.counters(
            ("reloads", "Attempts to reload the credentials"),
            "result",
            [
                ("ok", record.applied),
                ("unchanged", record.unchanged),
                ("failed", record.failed),
            ],
        )?;
        out.gauge(
            ("reload_failing", "1 while the files cannot be loaded"),
            record.failure().is_some().into(),
        )?;
        out.gauge(
            (
                "last_reload_timestamp_seconds",
                "When the files last loaded",
            ),
            seconds(record.last_success),
        )?;

        let dates = &record.dates;
        out.gauge(
            ("crls_unmatched", "Revocation lists that match no known CA"),
            dates.trust.unmatched_crls() as u64,
        )?;
        out.gauge(
            (
                "issuers_without_crl",
                "Issuers of accepted chains that have no revocation list while others have one",
            ),
            dates.trust.issuers_without_crl() as u64,
        )?;
        if let Some(time) = dates.first_root_expiry {
            out.gauge(
                (
                    "root_expiry_timestamp_seconds",
                    "When the first root expires",
                ),
                seconds(time),
            )?;
        }
        if let Some(time) = dates.next_crl_update {
            out.gauge(
                (
                    "crl_next_update_timestamp_seconds",
                    "When the first CRL is due",
                ),
                seconds(time),
            )?;
        }
        let mut expiry = out.0.encode_descriptor(
            "certificate_expiry_timestamp_seconds",
            "When each of our own chains expires",
            None,
            MetricType::Gauge,
        )?;
        for (role, chain) in ["primary", "classical"].into_iter().zip(&dates.identities) {
            let labels = [("certificate", role), ("algorithm", chain.algorithm)];
            let time = seconds(chain.not_after);
            expiry.encode_family(&labels)?.encode_gauge(&time)?;
        }
        Ok(())
    }
}

/// Writes metrics, each given by its name and its help text.
struct Output<'a>(DescriptorEncoder<'a>);

impl Output<'_> {
    fn gauge(&mut self, (name, help): (&str, &str), value: u64) -> fmt::Result {
        let kind = MetricType::Gauge;
        let mut metric = self.0.encode_descriptor(name, help, None, kind)?;
        metric.encode_gauge(&value)
    }

    fn counter(&mut self, (name, help): (&str, &str), value: u64) -> fmt::Result {
        let kind = MetricType::Counter;
        let mut metric = self.0.encode_descriptor(name, help, None, kind)?;
        metric.encode_counter::<NoLabelSet, _, u64>(&value, None)
    }

    fn counters<const N: usize>(
        &mut self,
        (name, help): (&str, &str),
        label: &str,
        values: [(&str, u64); N],
    ) -> fmt::Result {
        let kind = MetricType::Counter;
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        for (label_value, value) in values {
            let labels = [(label, label_value)];
            let mut metric = family.encode_family(&labels)?;
            metric.encode_counter::<NoLabelSet, _, u64>(&value, None)?;
        }
        Ok(())
    }
}

fn seconds(time: SystemTime) -> u64 {
    let elapsed = time.duration_since(SystemTime::UNIX_EPOCH);
    elapsed.unwrap_or_default().as_secs()
}
