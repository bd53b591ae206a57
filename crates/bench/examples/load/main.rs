//! Measures a pair of real `weftls` processes on loopback.
//!
//! It needs Linux and a release build of `weftls`. docs/benchmarks.md has the commands and the
//! figures.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::pair::{Bench, Pair};

mod pair;
mod process;
mod rival;
mod routes;
mod soak;
mod traffic;
mod web;

#[derive(Parser)]
struct Args {
    /// The binary to measure
    #[arg(long, default_value = "target/release/weftls", global = true)]
    weftls: PathBuf,
    #[command(subcommand)]
    measurement: Measurement,
}

#[derive(clap::Subcommand)]
enum Measurement {
    /// New connections, small requests and bulk against a classical HAProxy pair. It needs wrk
    Haproxy {
        /// The rival's binary
        #[arg(long, default_value = "haproxy")]
        haproxy: PathBuf,
        #[arg(long, default_value_t = 4)]
        rounds: usize,
        /// How long each pair's turn lasts
        #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..))]
        seconds: u32,
        /// Compare HTTP routes with HAProxy's HTTP mode, and gRPC too, which needs h2load
        #[arg(long)]
        http: bool,
    },
    /// New connections a second and CPU for each, against `--looma off`
    Connections {
        #[arg(long, default_value_t = 15)]
        rounds: usize,
        /// Compare with this other build of weftls instead
        #[arg(long)]
        against: Option<PathBuf>,
    },
    /// The start, the idle memory and the threads of one process with many routes, then reloads
    Routes {
        #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..))]
        count: u16,
    },
    /// The memory and CPU of idle proxies, then the memory of idle connections
    Idle {
        /// Lowered to what the open-file limit allows
        #[arg(long, default_value_t = 10_000)]
        count: u64,
        /// How long to watch the idle proxies
        #[arg(long, default_value_t = 10)]
        seconds: u64,
    },
    /// Many connections amid kills, reloads and restarts, with every one-time key accounted for
    Soak(soak::Options),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    setrlimit(Resource::Nofile, Rlimit { current, maximum })?;

    let missing = format!("no {}: run `cargo build --release`", args.weftls.display());
    let weftls = args.weftls.canonicalize().context(missing)?;
    let backend = match args.measurement {
        Measurement::Haproxy { .. } => web::start().await?,
        _ => traffic::start_backend().await?,
    };
    let bench = Bench::new(weftls.clone(), backend)?;
    match args.measurement {
        Measurement::Haproxy {
            haproxy,
            rounds,
            seconds,
            http,
        } => {
            // The pairs run in a scratch folder. A bare name is left to the PATH.
            let haproxy = haproxy.canonicalize().unwrap_or(haproxy);
            rival::run(&bench, &haproxy, http, rounds, seconds).await
        }
        Measurement::Connections { rounds, against } => connections(&bench, rounds, against).await,
        Measurement::Routes { count } => routes::run(&bench, count.into()).await,
        Measurement::Idle { count, seconds } => {
            let room = maximum.unwrap_or(u64::MAX).saturating_sub(200) / 2;
            idle(&bench, count.min(room), Duration::from_secs(seconds)).await
        }
        Measurement::Soak(options) => soak::run(weftls, backend, options).await,
    }
}

async fn connections(bench: &Bench, rounds: usize, against: Option<PathBuf>) -> Result<()> {
    const COUNT: usize = 300;
    let (name, other) = match against {
        Some(program) => (
            "the other build",
            bench.weftls_at(&program.canonicalize()?, &[])?,
        ),
        None => ("--looma off", bench.weftls(&["--looma", "off"])?),
    };
    let (names, pairs) = (["weftls", name], [bench.weftls(&[])?, other]);
    let mut rates = [const { Vec::new() }; 2];
    // Counted over the whole run, so that work done between a pair's turns is charged to it.
    let cpu_before = pairs.iter().map(Pair::cpu).collect::<Result<Vec<_>>>()?;
    for _ in 0..rounds.max(1) {
        for (pair, rates) in pairs.iter().zip(&mut rates) {
            let started = Instant::now();
            traffic::calls(pair.entry(), COUNT).await?;
            rates.push(COUNT as f64 / started.elapsed().as_secs_f64());
        }
    }

    let total = (rates[0].len() * COUNT) as f64;
    let rates = rates.map(median);
    let mut cpu = [0.0; 2];
    for (n, pair) in pairs.iter().enumerate() {
        cpu[n] = (pair.cpu()? - cpu_before[n]).as_secs_f64() * 1e6 / total;
        let (name, rate, cpu) = (names[n], rates[n], cpu[n]);
        println!("{name:20}{rate:6.0} a second {cpu:6.0} µs of CPU each");
    }
    println!("CPU, weftls / {name}: {:.2}", cpu[0] / cpu[1]);
    Ok(())
}

async fn idle(bench: &Bench, count: u64, watch: Duration) -> Result<()> {
    let pair = bench.weftls(&[])?;
    traffic::calls(pair.entry(), 100).await?;
    tokio::time::sleep(Duration::from_secs(1)).await;
    let cpu_before = pair.cpu()?;
    tokio::time::sleep(watch).await;
    let share = (pair.cpu()? - cpu_before).as_secs_f64() / watch.as_secs_f64();
    let before = pair.resident_kib()?;
    println!("idle: {}", describe(before));
    println!("idle: {:.2}% of a core, both together", share * 100.0);

    let _held = traffic::hold(pair.entry(), count).await?;
    let after = pair.resident_kib()?;
    let [server, client] = [0, 1].map(|n| (after[n] - before[n]) / count as f64);
    println!("{count} idle connections: {}", describe(after));
    println!("each: server {server:.1} KiB, client {client:.1} KiB");
    Ok(())
}

fn describe([server, client]: [f64; 2]) -> String {
    let [server, client] = [server / 1024.0, client / 1024.0];
    format!("server {server:.1} MiB, client {client:.1} MiB resident")
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() - 1) / 2].midpoint(samples[samples.len() / 2])
}
