//! The metrics that belong to a process as a whole, read at each scrape.

use std::fmt;
use std::time::SystemTime;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::gauge::ConstGauge;
use weftls_http::metrics::{counter, counters, family, gauge};

use crate::reload::Reloader;

#[derive(Debug)]
pub(super) struct Process(pub(super) Reloader);

impl Collector for Process {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let labels = vec![("version", env!("CARGO_PKG_VERSION"))];
        let about = ("build_info", "Always 1, with the version of weftls");
        family(&mut out, about, [(labels, ConstGauge::new(1))])?;
        self.encode_looma(&mut out)?;
        self.encode_reloads(&mut out)
    }
}

impl Process {
    fn encode_looma(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let stats = self.0.endpoint().stats();
        counters(
            out,
            ("looma_signatures", "Our Looma signatures"),
            "tier",
            [
                ("ready", stats.signed_ready),
                ("seed", stats.signed_seed),
                ("owner", stats.signed_owner),
            ],
        )?;
        counters(
            out,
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
        counters(
            out,
            ("looma_batches", "Attempts to make a batch of one-time keys"),
            "result",
            [("ok", stats.batches_made), ("failed", stats.batches_failed)],
        )?;
        counter(
            out,
            (
                "looma_endorsements_omitted",
                "Signatures shortened by a receipt",
            ),
            stats.endorsements_omitted,
        )?;
        counter(
            out,
            (
                "looma_chains_omitted",
                "Handshakes in which our chain was left out",
            ),
            stats.chains_omitted,
        )?;
        gauge(
            out,
            ("looma_held_chains", "Peers' chains that are held"),
            stats.held_chains as u64,
        )?;
        gauge(
            out,
            ("looma_held_chain_bytes", "Their size"),
            stats.held_chain_bytes as u64,
        )?;
        counter(
            out,
            (
                "looma_reuses_refused",
                "Peers' one-time keys that signed twice",
            ),
            stats.reuses_refused,
        )?;
        gauge(
            out,
            ("looma_pool_keys", "Unspent one-time keys"),
            stats.keys_left as u64,
        )?;
        gauge(
            out,
            (
                "looma_pool_ready_keys",
                "Unspent one-time keys in the ready tier",
            ),
            stats.ready_keys as u64,
        )?;
        gauge(
            out,
            ("looma_held_batches", "Peers' batches that are held"),
            stats.held_batches as u64,
        )
    }

    fn encode_reloads(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let record = self.0.record();
        counters(
            out,
            ("reloads", "Attempts to reload the credentials"),
            "result",
            [
                ("ok", record.applied),
                ("unchanged", record.unchanged),
                ("failed", record.failed),
            ],
        )?;
        gauge(
            out,
            ("reload_failing", "1 while the files cannot be loaded"),
            u64::from(record.failure().is_some()),
        )?;
        gauge(
            out,
            (
                "last_reload_timestamp_seconds",
                "When the files last loaded",
            ),
            seconds(record.last_success),
        )?;

        let dates = &record.dates;
        gauge(
            out,
            ("crls_unmatched", "Revocation lists that match no known CA"),
            dates.trust.unmatched_crls() as u64,
        )?;
        gauge(
            out,
            (
                "issuers_without_crl",
                "Issuers of accepted chains that have no revocation list while others have one",
            ),
            dates.trust.issuers_without_crl() as u64,
        )?;
        if let Some(time) = dates.first_root_expiry {
            gauge(
                out,
                (
                    "root_expiry_timestamp_seconds",
                    "When the first root expires",
                ),
                seconds(time),
            )?;
        }
        if let Some(time) = dates.next_crl_update {
            gauge(
                out,
                (
                    "crl_next_update_timestamp_seconds",
                    "When the first CRL is due",
                ),
                seconds(time),
            )?;
        }
        let chains = ["primary", "classical"].into_iter().zip(&dates.identities);
        family(
            out,
            (
                "certificate_expiry_timestamp_seconds",
                "When each of our own chains expires",
            ),
            chains.map(|(role, chain)| {
                let labels = vec![("certificate", role), ("algorithm", chain.algorithm)];
                (labels, ConstGauge::new(seconds(chain.not_after)))
            }),
        )
    }
}

fn seconds(time: SystemTime) -> u64 {
    let elapsed = time.duration_since(SystemTime::UNIX_EPOCH);
    elapsed.unwrap_or_default().as_secs()
}
