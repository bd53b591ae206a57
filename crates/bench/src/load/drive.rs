//! The two ways of loading a network: on a schedule, and flat out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use weftls_os::process_cpu_time;

use super::network::Network;
use crate::background::{background_cpu, wait_for_background};
use crate::report::Samples;

#[derive(Default)]
pub(super) struct Outcome {
    latencies: Vec<Duration>,
    elapsed: Duration,
    cpu: Duration,
    pub(super) tiers: [u64; 3],
}

impl Outcome {
    pub(super) fn merge(&mut self, other: Self) {
        self.latencies.extend(other.latencies);
        self.elapsed += other.elapsed;
        self.cpu += other.cpu;
        self.tiers = std::array::from_fn(|tier| self.tiers[tier] + other.tiers[tier]);
    }

    pub(super) fn per_second(&self) -> f64 {
        self.latencies.len() as f64 / self.elapsed.as_secs_f64()
    }

    pub(super) fn cpu_us(&self) -> f64 {
        self.cpu.as_secs_f64() * 1e6 / self.latencies.len() as f64
    }

    pub(super) fn samples(&self) -> Samples {
        let mut samples = Samples::default();
        self.latencies
            .iter()
            .for_each(|latency| samples.record(*latency));
        samples
    }
}

/// Introduces every client to every server.
pub(super) fn warm_up(runtime: &Runtime, network: &Network) -> Result<()> {
    let run = measure(runtime, network, |calls| {
        let paths = network.paths.clone();
        calls.spawn(async move {
            for path in paths.iter() {
                path.call().await?;
            }
            Ok(Vec::new())
        });
    });
    run.map(drop)
}

/// Keeps enough handshakes in flight that no core is ever idle.
pub(super) fn saturate(
    runtime: &Runtime,
    network: &Network,
    duration: Duration,
) -> Result<Outcome> {
    measure(runtime, network, |calls| {
        let end = Instant::now() + duration;
        for _ in 0..concurrency(runtime) {
            let paths = network.paths.clone();
            calls.spawn(async move {
                let mut latencies = Vec::new();
                while latencies.is_empty() || Instant::now() < end {
                    let start = Instant::now();
                    paths[fastrand::usize(..paths.len())].call().await?;
                    latencies.push(start.elapsed());
                }
                Ok(latencies)
            });
        }
    })
}

/// Starts handshakes at Poisson times, however earlier ones are faring, and sees them all through.
pub(super) fn offer(
    runtime: &Runtime,
    network: &Network,
    rate: u32,
    duration: Duration,
) -> Result<Outcome> {
    // Given their number, Poisson arrivals are uniform over the interval. All schemes get the same.
    let mut random = fastrand::Rng::with_seed(rate.into());
    let count = (f64::from(rate) * duration.as_secs_f64()).ceil() as usize;
    let mut schedule = Vec::from_iter((0..count).map(|_| duration.mul_f64(random.f64())));
    schedule.sort_unstable();
    // Past this, callers queue here with their clocks running, and not in the listener's backlog.
    let sockets = Arc::new(Semaphore::new(concurrency(runtime)));
    measure(runtime, network, |calls| {
        let start = Instant::now();
        for due in schedule.into_iter().map(|offset| start + offset) {
            // Tokio's timers tick in milliseconds, which is longer than a handshake.
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            let (paths, sockets) = (network.paths.clone(), sockets.clone());
            let path = random.usize(..paths.len());
            calls.spawn(async move {
                let _socket = sockets.acquire().await?;
                paths[path].call().await?;
                Ok(vec![due.elapsed()])
            });
        }
        std::thread::sleep(duration.saturating_sub(start.elapsed()));
    })
}

type Calls = JoinSet<Result<Vec<Duration>>>;

fn measure(
    runtime: &Runtime,
    network: &Network,
    generate: impl FnOnce(&mut Calls),
) -> Result<Outcome> {
    let _inside = runtime.enter();
    let (tiers, cpu, start) = (network.tiers(), process_cpu_time(), Instant::now());
    let mut calls = Calls::new();
    generate(&mut calls);
    let finished = runtime.block_on(tokio::time::timeout(
        start.elapsed() + PATIENCE,
        calls.join_all(),
    ));
    let elapsed = start.elapsed();

    // Refilling the pools is part of the run, or a short one would live off their stock.
    let before = background_cpu();
    wait_for_background();
    let cores = runtime.metrics().num_workers() as u32;
    let refilling = background_cpu().saturating_sub(before) / cores;

    let latencies = finished
        .context("the handshakes are stuck")?
        .into_iter()
        .collect::<Result<Vec<_>>>();
    let now = network.tiers();
    Ok(Outcome {
        latencies: latencies.context("a handshake failed")?.concat(),
        elapsed: elapsed + refilling,
        cpu: process_cpu_time() - cpu,
        tiers: std::array::from_fn(|tier| now[tier] - tiers[tier]),
    })
}

/// The bound keeps within a listener's backlog, and the usual limit on open files.
fn concurrency(runtime: &Runtime) -> usize {
    (8 * runtime.metrics().num_workers()).min(128)
}

/// Longer than the longest step.
const PATIENCE: Duration = Duration::from_secs(120);
