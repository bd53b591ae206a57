//! The flags of every long-running command, and its start.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use weftls_proxy::{Address, Config, Limits, RunError, Supervisor};

use crate::console;
use crate::logging::{Flush, LogArgs};
use crate::values::{duration, timeout, usage};

#[derive(clap::Args)]
pub(crate) struct DaemonArgs {
    #[command(flatten)]
    pub(crate) limits: LimitArgs,
    #[command(flatten)]
    start: StartArgs,
    #[command(flatten)]
    process: ProcessArgs,
}

impl DaemonArgs {
    /// Runs what `configure` gives until a signal ends it. `extend` adds other services, such as the CA.
    pub(crate) fn run(
        &self,
        configure: impl FnOnce() -> Result<Config>,
        extend: impl AsyncFnOnce(&mut Supervisor) -> Result<()>,
    ) -> Result<()> {
        let _logs = self.process.begin()?;
        let mut config = configure()?;
        self.process.apply(&mut config);
        self.start.run(config, extend)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
pub(crate) struct LimitArgs {
    /// How long dialling and the handshake may take
    #[arg(long, default_value = "10s", value_name = "TIME", value_parser = timeout)]
    connect_timeout: Duration,
    /// Refuse connections beyond this many; 0 is as many as the open-file limit allows
    #[arg(long, default_value_t = 0, value_name = "N")]
    max_concurrent_conns: usize,
    /// With this many clients unauthenticated, evict the idle and slow ones
    #[arg(long, default_value = "1024", value_name = "N")]
    max_pending_handshakes: NonZeroUsize,
}

impl LimitArgs {
    pub(crate) fn limits(&self) -> Limits {
        let limits = Limits::default()
            .connect_timeout(self.connect_timeout)
            .max_pending(self.max_pending_handshakes.get());
        match self.max_concurrent_conns {
            0 => limits,
            count => limits.max_connections(count),
        }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = OPERATION)]
pub(super) struct ProcessArgs {
    /// Serve /_status and /_metrics/prometheus here: http://HOST:PORT, unix:PATH or systemd:NAME
    #[arg(long, value_name = "ADDR", value_parser = status_address)]
    status: Option<Address>,
    /// Look for new credentials this often, as well as on SIGHUP and SIGUSR1; 0 is never. With --ca, the CA tells us at once unless this is over 5m
    #[arg(long, default_value = "0", value_name = "TIME", value_parser = duration)]
    timed_reload: Duration,
    /// How long to wait for open connections after SIGTERM
    #[arg(long, default_value = "5m", value_name = "TIME", value_parser = duration)]
    shutdown_timeout: Duration,
    #[command(flatten)]
    logs: LogArgs,
}

impl ProcessArgs {
    /// What has to come before any key is read. Drop the result to flush the logs.
    pub(super) fn begin(&self) -> Result<Flush> {
        weftls_os::forbid_core_dumps().context("cannot turn core dumps off")?;
        self.logs.start()
    }

    pub(super) fn apply(&self, config: &mut Config) {
        config.status = self.status.clone();
        config.timed_reload = Some(self.timed_reload).filter(|time| !time.is_zero());
        config.shutdown_timeout = self.shutdown_timeout;
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = OPERATION)]
pub(super) struct StartArgs {
    /// Check the settings and files, then exit without listening
    #[arg(long)]
    check: bool,
    /// Start on the addresses of a running weftls even though its targets or its file differ
    #[arg(long)]
    take_over: bool,
}

impl StartArgs {
    pub(super) fn run(
        &self,
        mut config: Config,
        extend: impl AsyncFnOnce(&mut Supervisor) -> Result<()>,
    ) -> Result<()> {
        if self.check {
            Supervisor::check(&config)?;
            console::confirm("the configuration is valid");
            return Ok(());
        }
        config.take_over = self.take_over;
        let runtime = tokio::runtime::Runtime::new().context("cannot start threads")?;
        let outcome = runtime.block_on(async {
            let Some(mut supervisor) = Supervisor::new(config).await? else {
                return Ok(());
            };
            extend(&mut supervisor).await?;
            supervisor.run().await.map_err(|error| match error {
                RunError::Exposed(_) => usage(error),
                _ => error.into(),
            })
        });
        // A name lookup or a file read may be stuck, and must not hold up the exit.
        runtime.shutdown_timeout(Duration::from_secs(1));
        outcome
    }
}

fn status_address(text: &str) -> Result<Address> {
    if text.starts_with("https://") {
        bail!("the status port speaks plain HTTP: write http://HOST:PORT");
    }
    let address = match text.split_once("://") {
        Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => rest,
        _ => text,
    };
    Ok(address.trim_end_matches('/').parse()?)
}

const OPERATION: &str = "Operation";
