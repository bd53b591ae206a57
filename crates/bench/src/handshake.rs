//! `bench handshake`: mutual TLS 1.3 in memory, client and server on one thread.

use std::time::Duration;

use anyhow::{Result, ensure};
use weftls::Group;
use weftls_os::thread_cpu_time;
use weftls_pki::Algorithm;

pub(crate) use self::pair::Parties;
use self::pair::{PQ, Pair};
use self::variants::{BASELINE, COMPARISONS, Turn, VARIANTS, Variant};
use super::report::{Report, Row, Samples};
use crate::background::{settled_background_cpu, wait_for_background};
use crate::console::note;

mod pair;
mod variants;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Times that each variant takes its turn, of up to 20 handshakes
    #[arg(long, default_value_t = 150, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Measure only these rows
    #[arg(long, value_name = "ROW", value_delimiter = ',',
          value_parser = clap::builder::PossibleValuesParser::new(VARIANTS.iter().map(|it| it.name)))]
    only: Vec<String>,
}

impl Args {
    pub(crate) fn run(self) -> Result<Report> {
        let wanted = |variant: &&Variant| {
            self.only.is_empty() || self.only.iter().any(|name| name == variant.name)
        };
        let mut runs = Vec::new();
        for variant in VARIANTS.iter().filter(wanted) {
            note(format_args!("preparing {}", variant.name));
            let parties = variant.parties()?;
            let pair = (variant.pair)(&parties)?;
            runs.push((variant, parties, Run::new(pair)?));
        }
        wait_for_background();
        note("measuring");
        // A processor is slow for a while after it has slept, which would handicap the next rows.
        for sleeps in [false, true] {
            let mut turns = Vec::from_iter(runs.iter_mut().filter(|it| it.0.sleeps() == sleeps));
            for _ in 0..self.rounds {
                // In a fixed order, one row would always find the caches as the slowest left them.
                fastrand::shuffle(&mut turns);
                for (variant, parties, run) in &mut turns {
                    match variant.turn {
                        Turn::Many => run.measure(TURN)?,
                        Turn::One => run.measure(1)?,
                        turn => run.measure_first((variant.pair)(parties)?, turn == Turn::Cold)?,
                    }
                }
            }
        }
        let mut report = Report::default();
        for (variant, _, run) in &runs {
            let row = run.row_with_background(variant.name, self.rounds)?;
            report.push(match variant.name {
                BASELINE => row,
                _ => row.against(BASELINE),
            });
        }
        for (name, rival) in COMPARISONS {
            report.compare(name, rival, &["p50_us", "p99_us", "cpu_us", "bytes"]);
        }
        report.note("Times and bytes are client plus server. cpu_us is the mean CPU time of all threads, of which background_us is other threads'.");
        report.note("most_bytes adds each side's largest handshake, which for Looma is its first with a new batch.");
        report.note("All use AES-128-GCM. The group is X25519MLKEM768, but x25519 for ECDSA, MLKEM768 for looma-mlkem768 and x25519_hqc1 for lattice-free.");
        report.note(format!(
            "weftls computes X25519 with {}.",
            weftls_kex::x25519_backend()
        ));
        Ok(report)
    }
}

/// The default handshake in each of the groups worth comparing, for `bench kem`.
pub(crate) fn group_rows() -> Result<Vec<Row>> {
    let parties = Parties::new(Algorithm::MlDsa44)?;
    let groups = Group::ALL
        .iter()
        .filter(|group| !group.name().ends_with("-oqs"));
    let runs = groups.map(|&group| {
        let pair = parties.weftls(|it| it.groups([group]).require(weftls::Require::Any))?;
        Ok((group, Run::new(pair)?))
    });
    let mut runs = runs.collect::<Result<Vec<_>>>()?;
    for _ in 0..20 {
        for (_, run) in &mut runs {
            run.measure(TURN)?;
        }
    }
    let name = |group: Group| format!("handshake-{group}");
    Ok(Vec::from_iter(runs.iter().map(|(group, run)| {
        run.row(name(*group)).against(name(PQ))
    })))
}

/// The timings of one pair.
struct Run {
    pair: Pair,
    total: Samples,
    client: Samples,
    server: Samples,
    /// This thread's CPU time over all the handshakes.
    cpu: Duration,
    /// The bytes that the client and the server sent, over all the handshakes.
    bytes: [usize; 2],
    /// The same in each side's largest handshake.
    most_bytes: [usize; 2],
}

impl Run {
    fn new(pair: Pair) -> Result<Self> {
        pair.warm_up()?;
        let [total, client, server] = Default::default();
        Ok(Self {
            pair,
            total,
            client,
            server,
            cpu: Duration::ZERO,
            bytes: [0; 2],
            most_bytes: [0; 2],
        })
    }

    fn measure(&mut self, handshakes: usize) -> Result<()> {
        let start = thread_cpu_time();
        for _ in 0..handshakes {
            let cost = self.pair.handshake()?;
            ensure!(
                cost.resumed == self.pair.resumes,
                "a handshake was not of the kind being measured"
            );
            self.total.record(cost.client + cost.server);
            self.client.record(cost.client);
            self.server.record(cost.server);
            for (side, sent) in [cost.client_bytes, cost.server_bytes]
                .into_iter()
                .enumerate()
            {
                self.bytes[side] += sent;
                self.most_bytes[side] = self.most_bytes[side].max(sent);
            }
        }
        self.cpu += thread_cpu_time() - start;
        Ok(())
    }

    /// Replaces the pair, and measures the new one's first handshake.
    fn measure_first(&mut self, new: Pair, without_prepared_shares: bool) -> Result<()> {
        let spent = std::mem::replace(&mut self.pair, new);
        wait_for_background();
        // The endpoints should be cold, not a processor that has just been asleep.
        spent.handshake()?;
        if !without_prepared_shares {
            return self.measure(1);
        }
        weftls_kex::discard_prepared();
        self.measure(1)?;
        // All rows share those, so the next must find them as a busy process would.
        (0..RESTOCKING).try_for_each(|_| spent.handshake().map(drop))?;
        wait_for_background();
        Ok(())
    }

    fn row_with_background(&self, name: &str, rounds: u32) -> Result<Row> {
        let background_us = background_us(&self.pair, rounds)?;
        let own_us = self.cpu.as_secs_f64() * 1e6 / self.total.count() as f64;
        Ok(self
            .row(name)
            .with("most_bytes", self.most_bytes.iter().sum::<usize>())
            .with("cpu_us", own_us + background_us)
            .with("background_us", background_us))
    }

    fn row(&self, name: impl Into<String>) -> Row {
        let count = self.total.count();
        Row::new(name, &self.total)
            .with("client_us", self.client.quantile_us(0.5))
            .with("server_us", self.server.quantile_us(0.5))
            .with("client_bytes", self.bytes[0] / count)
            .with("server_bytes", self.bytes[1] / count)
            .with("bytes", self.bytes.iter().sum::<usize>() / count)
            .with("count", count)
    }
}

/// Runs the pair alone, through whole batches, and charges it with all other threads' CPU time.
fn background_us(pair: &Pair, rounds: u32) -> Result<f64> {
    let handshakes = match pair.works_in_background {
        true => (rounds * TURN as u32).min(2048),
        false => 8,
    };
    let run = || (0..handshakes).try_for_each(|_| pair.handshake().map(drop));
    // A signer answers this pace by building a reserve, which is not work for these handshakes.
    run()?;
    let before = settled_background_cpu();
    run()?;
    Ok(settled_background_cpu()
        .saturating_sub(before)
        .as_secs_f64()
        * 1e6
        / f64::from(handshakes))
}

const TURN: usize = 20;
/// Enough handshakes for the pool of prepared shares to reach its full depth.
const RESTOCKING: usize = 100;
