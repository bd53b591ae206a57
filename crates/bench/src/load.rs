//! `bench load`: mutual handshakes over loopback TCP, as the offered rate rises.
//!
//! The generator, the clients, the servers and Looma's background threads share the same cores.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::runtime::Runtime;

use self::curve::{Curve, row_name};
use self::drive::Outcome;
use self::network::{Network, Scheme, Shape};
use super::report::Report;
use crate::console::note;

mod curve;
mod drive;
mod network;
mod plot;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many clients call the one server, and how many servers the one client calls
    #[arg(long, default_value_t = 16, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=512))]
    peers: u16,
    /// How long each rate is offered; the whole run takes about 110 times this
    #[arg(long, default_value = "500ms", value_name = "TIME", value_parser = step)]
    step: Duration,
    /// Measure only the peak rates
    #[arg(long, conflicts_with = "plot")]
    peak_only: bool,
    /// Draw the curves in this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

impl Args {
    pub(crate) fn run(self) -> Result<Report> {
        let unwritable = |path: &PathBuf| format!("cannot write {}", path.display());
        if let Some(path) = &self.plot {
            // Find out before the run, and leave an earlier picture alone until after it.
            let opened = fs::File::options().create(true).append(true).open(path);
            opened.with_context(|| unwritable(path))?;
        }
        let runtime = Runtime::new()?;
        let mut curves = Vec::new();
        for shape in Shape::ALL {
            curves.extend(self.measure(&runtime, shape)?);
        }
        if let Some(path) = &self.plot {
            fs::write(path, plot::draw(&curves, self.peers)?).with_context(|| unwritable(path))?;
        }
        Ok(self.report(&curves))
    }

    /// The schemes take turns throughout, so that a noisy spell falls on them all.
    fn measure(&self, runtime: &Runtime, shape: Shape) -> Result<Vec<Curve>> {
        note(format_args!(
            "{}: finding the peaks",
            shape.title(self.peers)
        ));
        let mut runs = Vec::new();
        for scheme in Scheme::ALL {
            let network = Network::start(runtime, scheme, shape, self.peers.into())?;
            drive::warm_up(runtime, &network)?;
            runs.push((
                network,
                Curve {
                    scheme,
                    shape,
                    peak: Outcome::default(),
                    points: Vec::new(),
                },
            ));
        }
        for _ in 0..PEAK_ROUNDS {
            for (network, curve) in &mut runs {
                curve
                    .peak
                    .merge(drive::saturate(runtime, network, self.step / 2)?);
            }
        }
        if !self.peak_only {
            let highest = runs
                .iter()
                .map(|(_, it)| it.peak.per_second())
                .fold(0.0, f64::max);
            let stride = two_digits(highest / SWEEP_STEPS);
            note(format_args!(
                "{}: raising the rate by {stride} a second",
                shape.title(self.peers)
            ));
            for rate in (stride..=highest as u32 + stride).step_by(stride as usize) {
                // Each scheme stops at the first rate above its peak.
                let in_reach = |curve: &Curve| f64::from(rate - stride) <= curve.peak.per_second();
                for (network, curve) in runs.iter_mut().filter(|(_, curve)| in_reach(curve)) {
                    curve
                        .points
                        .push((rate, drive::offer(runtime, network, rate, self.step)?));
                }
            }
        }
        Ok(runs.into_iter().map(|(_, curve)| curve).collect())
    }

    fn report(&self, curves: &[Curve]) -> Report {
        let mut report = Report::default();
        for curve in curves {
            for (rate, outcome) in &curve.points {
                report.push(curve.row(rate, outcome).with("offered", *rate));
            }
            report.push(curve.row(&"peak", &curve.peak));
        }
        for shape in Shape::ALL {
            let peak = |scheme| row_name(scheme, shape, &"peak");
            for rival in Scheme::ALL.into_iter().filter(|it| *it != Scheme::Looma) {
                report.compare(
                    &peak(Scheme::Looma),
                    &peak(rival),
                    &["per_second", "cpu_us"],
                );
            }
        }
        report.note("Latency runs from the scheduled start to the server's first byte. cpu_us is the whole process's.");
        report.note("ready, seed and owner are the shares of Looma's signing tiers. fan-out rows have one client.");
        report.note("All use AES-128-GCM. ml-dsa-44 and ecdsa are plain rustls, and ecdsa-tuned is weftls without Looma. The group is X25519MLKEM768, but x25519 for ECDSA.");
        report
    }
}

fn two_digits(rate: f64) -> u32 {
    let rate = (rate as u32).max(1);
    let unit = 10u32.pow(rate.ilog10().saturating_sub(1));
    rate / unit * unit
}

fn step(text: &str) -> Result<Duration> {
    let step = humantime::parse_duration(text)?;
    let range = Duration::from_millis(1)..=Duration::from_secs(60);
    anyhow::ensure!(range.contains(&step), "a step lasts from 1ms to 60s");
    Ok(step)
}

const PEAK_ROUNDS: usize = 10;
const SWEEP_STEPS: f64 = 10.0;
