//! `weftls bench link`: real handshakes through a relay that delays and paces.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use tokio::task::JoinSet;
use weftls::Group;
use weftls_pki::Algorithm;

use self::measured::Measured;
use self::model::Link;
use self::variant::{Pki, Sample, Signer, Transport, Variant};
use super::report::Report;

mod measured;
mod model;
mod plot;
mod relay;
mod variant;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The link's round-trip time
    #[arg(long, default_value = "50ms", value_name = "TIME", value_parser = round_trip_time)]
    rtt: Duration,
    /// The link's speed each way, in bit, kbit, mbit or gbit a second
    #[arg(long, default_value = "1mbit", value_name = "RATE", value_parser = bits_per_second)]
    bandwidth: f64,
    /// Use QUIC instead of TCP
    #[arg(long)]
    quic: bool,
    /// With --quic, come back with an address-validation token
    #[arg(long, requires = "quic")]
    reconnect: bool,
    /// The groups to compare [default: all but the -oqs ones, which are the same sizes]
    #[arg(long, value_delimiter = ',', value_name = "G,...")]
    groups: Vec<Group>,
    /// The algorithm of every certificate
    #[arg(long, default_value = "ml-dsa-44", value_name = "ALG")]
    algorithm: Algorithm,
    /// How many handshakes to time for each row
    #[arg(long, default_value_t = 3, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Also draw the result in this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

impl Args {
    pub(crate) fn run(self) -> Result<Report> {
        let variants = self.variants()?;
        let results = tokio::runtime::Runtime::new()?.block_on(self.measure(&variants))?;
        if let Some(path) = &self.plot {
            let svg = plot::draw(&self.title(), &results)?;
            std::fs::write(path, svg)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }

        let mut report = Report::default();
        results.iter().for_each(|result| report.push(result.row()));
        report.note(format!("{}.", self.title()));
        report.note("p50_us runs until both sides have finished, client_us until the client has.");
        report.note("Bytes include IP and transport headers. Round trips are counted without the bandwidth limit.");
        report.note(match self.quic {
            true => "Stock has weftls's transport settings, but does not pad its ClientHello. Nothing is lost.",
            false => "TCP's initial window and slow start are modelled. Its SYN is not: add one round trip.",
        });
        Ok(report)
    }

    fn variants(&self) -> Result<Vec<Arc<Variant>>> {
        let transport = match (self.quic, self.reconnect) {
            (false, _) => Transport::Tcp,
            (true, reconnect) => Transport::Quic { reconnect },
        };
        let chosen = |group: &&Group| match self.groups.is_empty() {
            true => !group.name().ends_with("-oqs"),
            false => self.groups.contains(group),
        };
        let pki = Pki::new(self.algorithm)?;
        let mut variants = Vec::new();
        for mutual in [false, true] {
            for &group in Group::ALL.iter().filter(chosen) {
                for signer in Signer::worth_comparing(mutual, self.quic) {
                    variants.push(Arc::new(Variant::new(
                        &pki, group, mutual, signer, transport,
                    )?));
                }
            }
        }
        Ok(variants)
    }

    async fn measure(&self, variants: &[Arc<Variant>]) -> Result<Vec<Measured>> {
        let passes = u64::from(self.rounds) + 2;
        let progress = ProgressBar::new(passes * variants.len() as u64);
        for variant in variants {
            variant
                .warm_up()
                .await
                .with_context(|| variant.name(variant.signer))?;
        }
        // Other work on the machine can only add time, so the lower of two counts is the truer.
        let first = pass(variants, COUNTING_LINK, &progress).await?;
        let second = pass(variants, COUNTING_LINK, &progress).await?;
        let counts = (first.iter().zip(&second)).map(|(a, b)| round_trips(a).min(round_trips(b)));
        let mut results = Vec::from_iter(variants.iter().zip(counts).map(
            |(variant, round_trips)| Measured {
                variant: variant.clone(),
                round_trips,
                samples: Vec::new(),
            },
        ));
        let link = Link {
            rtt: self.rtt,
            bits_per_second: self.bandwidth,
        };
        for _ in 0..self.rounds {
            for (result, sample) in results
                .iter_mut()
                .zip(pass(variants, link, &progress).await?)
            {
                result.samples.push(sample);
            }
        }
        progress.finish_and_clear();
        Ok(results)
    }

    fn title(&self) -> String {
        let transport = match (self.quic, self.reconnect) {
            (false, _) => "TCP",
            (true, false) => "QUIC, first connection",
            (true, true) => "QUIC, with a token",
        };
        let (rtt, megabits) = (humantime::format_duration(self.rtt), self.bandwidth / 1e6);
        format!(
            "{transport}, {rtt} round trip, {megabits} Mbit/s, {} certificates",
            self.algorithm
        )
    }
}

/// One handshake of each variant. Each has a link of its own, so a few can wait side by side.
async fn pass(
    variants: &[Arc<Variant>],
    link: Link,
    progress: &ProgressBar,
) -> Result<Vec<Sample>> {
    let mut running = JoinSet::new();
    let mut samples = vec![Sample::default(); variants.len()];
    let mut waiting = variants.iter().cloned().enumerate();
    loop {
        for (index, variant) in waiting.by_ref().take(SIDE_BY_SIDE - running.len()) {
            running.spawn(async move {
                let sample = variant.measure(link).await;
                (index, sample.with_context(|| variant.name(variant.signer)))
            });
            // Handshakes that start together would also compute together.
            tokio::time::sleep(STAGGER).await;
        }
        let Some(finished) = running.join_next().await else {
            return Ok(samples);
        };
        let (index, sample) = finished?;
        samples[index] = sample?;
        progress.inc(1);
    }
}

/// The whole round trips until the client has finished, and any that its last flight then needs.
fn round_trips(counted: &Sample) -> u64 {
    let whole = |time: Duration| time.div_duration_f64(COUNTING_LINK.rtt) as u64;
    whole(counted.client) + whole(counted.both - counted.client)
}

fn round_trip_time(text: &str) -> Result<Duration> {
    let time = humantime::parse_duration(text)?;
    ensure!(time <= Duration::from_secs(5), "the most is 5s");
    Ok(time)
}

/// Reads a rate as `tc` writes it.
fn bits_per_second(text: &str) -> Result<f64> {
    let text = text.trim().to_ascii_lowercase();
    let rate = [("gbit", 1e9), ("mbit", 1e6), ("kbit", 1e3), ("bit", 1.0)]
        .iter()
        .find_map(|(unit, scale)| {
            Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * scale)
        })
        .context("write it like 250kbit or 1.5mbit")?;
    ensure!(
        (1e4..=1e12).contains(&rate),
        "the range is 10kbit to 1000gbit"
    );
    Ok(rate)
}

/// Long enough to dwarf the computing, and short enough that QUIC resends nothing.
const COUNTING_LINK: Link = Link {
    rtt: Duration::from_millis(200),
    bits_per_second: f64::INFINITY,
};
const SIDE_BY_SIDE: usize = 6;
const STAGGER: Duration = Duration::from_millis(5);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_counts_real_bytes_and_is_never_faster_than_its_link() {
        let folder = tempfile::tempdir().unwrap();
        let plot = folder.path().join("link.svg");
        for (quic, reconnect) in [(false, false), (true, true)] {
            let args = Args {
                rtt: Duration::from_millis(20),
                bandwidth: 4e6,
                quic,
                reconnect,
                groups: vec![Group::HQC1],
                algorithm: Algorithm::MlDsa44,
                rounds: 1,
                plot: Some(plot.clone()),
            };
            let json: serde_json::Value =
                serde_json::from_str(&args.run().unwrap().to_json()).unwrap();
            let rows = json["rows"].as_array().unwrap();
            let figure = |name: &str, column: &str| {
                let row = rows.iter().find(|row| row["name"] == name).unwrap();
                row[column].as_f64().unwrap()
            };
            // HQC-1's public key and ciphertext, then ML-DSA-44's key and two of its signatures.
            let (up, down) = (2241.0, 4433.0 + 1312.0 + 2.0 * 2420.0);
            let stock = "server-only/hqc1/stock";
            assert!(figure(stock, "bytes_up") > up && figure(stock, "bytes_down") > down);
            assert!(figure(stock, "client_us") > 20e3 + 2.0 * (up + down));
            assert!(figure(stock, "round_trips") >= 1.0);
            if !quic {
                let bytes = ["looma-hybrid", "stock", "looma-dual"]
                    .map(|signer| figure(&format!("mutual/hqc1/{signer}"), "bytes_down"));
                assert!(bytes.is_sorted_by(|a, b| a + 500.0 < *b), "{bytes:?}");
                for signer in ["stock-resumed", "looma-resumed"] {
                    let bytes = figure(&format!("mutual/hqc1/{signer}"), "bytes_down");
                    assert!((4433.0..4433.0 + 1312.0).contains(&bytes), "{bytes}");
                }
            }
            assert!(
                std::fs::read_to_string(&plot)
                    .unwrap()
                    .contains("looma-hybrid")
            );
        }
    }

    #[test]
    fn rates_need_a_unit_and_a_sane_size() {
        assert_eq!(bits_per_second("1.5Mbit").unwrap(), 1.5e6);
        assert_eq!(bits_per_second("250 kbit").unwrap(), 2.5e5);
        for bad in [
            "", "1", "mbit", "0mbit", "-1mbit", "nanmbit", "infgbit", "1mb",
        ] {
            assert!(bits_per_second(bad).is_err(), "{bad}");
        }
    }
}
