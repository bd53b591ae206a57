//! `bench handshake`: mutual TLS 1.3 in memory, client and server on one thread.

use anyhow::{Result, ensure};
use weftls::{Group, Looma, ParameterSet};
use weftls_pki::Algorithm;

use self::pair::Pair;
pub(super) use self::pair::Parties;
use super::report::{Report, Row, Samples};
use crate::background::{settled_background_cpu, wait_for_background};
use crate::console::note;

mod pair;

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
            let parties = Parties::new(variant.algorithm)?;
            let pair = (variant.pair)(&parties)?;
            runs.push((variant, parties, Run::new(pair)?));
        }
        wait_for_background();
        note("measuring");
        for _ in 0..self.rounds {
            for (variant, parties, run) in &mut runs {
                if variant.turn == Turn::OneCold {
                    let spent = std::mem::replace(&mut run.pair, (variant.pair)(parties)?);
                    wait_for_background();
                    // The endpoints should be cold, not a processor that has just been asleep.
                    spent.handshake()?;
                }
                run.measure(if variant.turn == Turn::Many { TURN } else { 1 })?;
            }
        }
        let mut report = Report::default();
        for (variant, _, run) in &runs {
            let row = run
                .row(variant.name)
                .with("background_us", background_us(&run.pair, self.rounds)?);
            report.push(if variant.name == BASELINE {
                row
            } else {
                row.against(BASELINE)
            });
        }
        for other in ["ml-dsa-44-tuned", "ecdsa-stock", "resumed-stock"] {
            report.compare("looma", other);
        }
        report.note(
            "Times are client plus server. background_us is other threads' CPU for each handshake.",
        );
        report.note("All use AES-128-GCM. The group is X25519MLKEM768, but x25519 for ecdsa-stock and x25519_hqc1 for lattice-free.");
        Ok(report)
    }
}

/// The default handshake in each of the groups worth comparing, for `bench kem`.
pub(super) fn group_rows() -> Result<Vec<Row>> {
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

struct Variant {
    name: &'static str,
    algorithm: Algorithm,
    pair: fn(&Parties) -> Result<Pair>,
    turn: Turn,
}

#[derive(PartialEq)]
enum Turn {
    Many,
    /// For a variant that takes tens of milliseconds.
    One,
    /// One handshake between endpoints that have never met anyone.
    OneCold,
}

const fn variant(
    name: &'static str,
    algorithm: Algorithm,
    pair: fn(&Parties) -> Result<Pair>,
) -> Variant {
    Variant {
        name,
        algorithm,
        pair,
        turn: Turn::Many,
    }
}

const VARIANTS: &[Variant] = {
    use Algorithm::{EcdsaP256, FnDsa512, Lula, MlDsa44, SlhDsaSha2_128f};
    &[
        variant("looma", MlDsa44, |it| it.weftls(|builder| builder)),
        variant("looma-hybrid", MlDsa44, |it| {
            it.weftls(|builder| builder.looma(Looma::Hybrid))
        }),
        variant("looma-full", MlDsa44, |it| {
            it.weftls(|builder| builder.looma_set(ParameterSet::Full))
        }),
        Variant {
            turn: Turn::OneCold,
            ..variant("looma-cold", MlDsa44, |it| it.without_remedies(Looma::Dual))
        },
        variant(BASELINE, MlDsa44, |it| it.stock(PQ)),
        variant("ml-dsa-44-tuned", MlDsa44, |it| {
            it.weftls(|builder| builder.looma(Looma::Off))
        }),
        variant("ecdsa-stock", EcdsaP256, |it| it.stock(Group::X25519)),
        variant("resumed-stock", MlDsa44, |it| it.resumed(PQ)),
        variant("lattice-free", Lula, |it| {
            it.weftls(|builder| builder.groups([Group::X25519_HQC1]))
        }),
        variant("looma-fn-dsa-512", FnDsa512, |it| {
            it.weftls(|builder| builder)
        }),
        variant("fn-dsa-512-stock", FnDsa512, |it| {
            it.without_remedies(Looma::Off)
        }),
        Variant {
            turn: Turn::One,
            ..variant("slh-dsa-128f-stock", SlhDsaSha2_128f, |it| {
                it.without_remedies(Looma::Off)
            })
        },
    ]
};

/// The timings of one pair.
struct Run {
    pair: Pair,
    total: Samples,
    client: Samples,
    server: Samples,
    bytes: [usize; 2],
}

impl Run {
    fn new(pair: Pair) -> Result<Self> {
        // Enough for receipts and tickets to have gone both ways.
        for _ in 0..3 {
            pair.handshake()?;
        }
        let [total, client, server] = Default::default();
        Ok(Self {
            pair,
            total,
            client,
            server,
            bytes: [0; 2],
        })
    }

    fn measure(&mut self, handshakes: usize) -> Result<()> {
        for _ in 0..handshakes {
            let cost = self.pair.handshake()?;
            ensure!(
                cost.resumed == self.pair.resumes,
                "a handshake was not of the kind being measured"
            );
            self.total.record(cost.client + cost.server);
            self.client.record(cost.client);
            self.server.record(cost.server);
            self.bytes[0] += cost.client_bytes;
            self.bytes[1] += cost.server_bytes;
        }
        Ok(())
    }

    fn row(&self, name: impl Into<String>) -> Row {
        let count = self.total.count();
        Row::new(name, &self.total)
            .with("client_us", self.client.quantile_us(0.5))
            .with("server_us", self.server.quantile_us(0.5))
            .with("client_bytes", self.bytes[0] / count)
            .with("server_bytes", self.bytes[1] / count)
            .with("count", count)
    }
}

/// Runs the pair alone, through whole batches, and charges it with all other threads' CPU time.
fn background_us(pair: &Pair, rounds: u32) -> Result<f64> {
    let handshakes = match pair.works_in_background {
        true => (rounds * TURN as u32).min(2048),
        false => 8,
    };
    let before = settled_background_cpu();
    for _ in 0..handshakes {
        pair.handshake()?;
    }
    Ok(settled_background_cpu()
        .saturating_sub(before)
        .as_secs_f64()
        * 1e6
        / f64::from(handshakes))
}

const BASELINE: &str = "ml-dsa-44-stock";
const PQ: Group = Group::X25519MLKEM768;
const TURN: usize = 20;
