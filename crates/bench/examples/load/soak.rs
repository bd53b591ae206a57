//! Connections through a small fleet, with one disturbance in each round.
//!
//! Replicas share a key, and a process comes back from SIGKILL with the key that it had, since
//! that is where a one-time key could repeat.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::signal::unix::{SignalKind, signal};

use self::fleet::{EVENTS, Fleet};
use self::memory::Memory;
use self::site::Site;

mod callers;
mod fleet;
mod ledger;
mod memory;
mod nginx;
mod node;
mod site;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[arg(long, default_value_t = 1_000_000)]
    count: u64,
    /// How many disturbances to spread over them
    #[arg(long, default_value_t = 288, value_parser = clap::value_parser!(u64).range(4 * PASS..))]
    rounds: u64,
    /// Report on the rounds so far once this much time has passed, such as 10m. So does SIGTERM
    #[arg(long, value_parser = humantime::parse_duration)]
    limit: Option<Duration>,
    /// How long the online CA's certificates last. The run lasts at least as long
    #[arg(long, default_value = "3m", value_parser = humantime::parse_duration)]
    valid_for: Duration,
    /// The OpenSSL provider
    #[arg(long, default_value = "target/release/libweftls_openssl.so")]
    module: PathBuf,
    /// The `bin` folder of an environment with nginx, as .ci/install.sh makes it
    #[arg(long, env = "WEFTLS_PEERS")]
    peers: PathBuf,
}

pub(crate) async fn run(weftls: PathBuf, backend: SocketAddr, options: Options) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let terminated = tokio::spawn(async move { terminate.recv().await });
    let work = move || {
        let site = Site::new(&weftls)?;
        soak(&site, backend, &options, || terminated.is_finished()).with_context(|| {
            format!(
                "the soak failed; its logs are in {}",
                site.dir.keep().display()
            )
        })
    };
    tokio::task::spawn_blocking(work).await?
}

fn soak(
    site: &Site,
    backend: SocketAddr,
    options: &Options,
    is_terminated: impl Fn() -> bool,
) -> Result<()> {
    let mut fleet = Fleet::start(site, options, backend)?;
    let (started, mut memory) = (Instant::now(), Memory::new(fleet.lasting()));
    let mut minutes = 0;
    for (round, event) in (1..).zip(EVENTS.into_iter().cycle()) {
        let goal = (options.count * round / options.rounds).max(fleet.done() + LEAST_IN_A_ROUND);
        (fleet.round(event, goal)).with_context(|| format!("round {round}, {event:?}"))?;
        if round % PASS == 0 {
            fleet.check_shares_since_last_time()?;
        }
        let elapsed = started.elapsed();
        let (seconds, resident) = (elapsed.as_secs(), memory.sample(elapsed)?);
        if seconds / 60 > minutes {
            minutes = seconds / 60;
            eprintln!(
                "{minutes} min, round {round}: {}; {resident:.1} MiB",
                fleet.summary()
            );
        }
        let is_late = options.limit.is_some_and(|limit| elapsed >= limit) || is_terminated();
        // Any sooner, and some disturbance or a renewal would be untried.
        let may_end = round >= PASS && elapsed >= options.valid_for;
        if may_end && (round >= options.rounds || is_late) {
            println!("{round} rounds in {seconds} s");
            break;
        }
    }
    let verdict = fleet.conclude(started.elapsed(), options.valid_for);
    verdict.and(memory.conclude())
}

/// Polls until `condition` holds, for long enough to suit a loaded machine.
fn wait_for(what: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while !condition()? {
        ensure!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep(Duration::from_millis(10));
    }
    Ok(())
}

/// The rounds in one pass through the disturbances.
const PASS: u64 = EVENTS.len() as u64;
/// With fewer, most handshakes could be the first after a disturbance.
const LEAST_IN_A_ROUND: u64 = 400;
const PATIENCE: Duration = Duration::from_secs(300);
