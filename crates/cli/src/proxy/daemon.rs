//! The life of a long-running command: start, signals, status and shutdown.

use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::info;
use weftls::Endpoint;
use weftls_proxy::{Address, Limits, Listener, LoadError, Reloader, Service, Status};

use super::logging::LogArgs;
use super::{duration, systemd, timeout};
use crate::keydist::Companion;

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
pub(crate) struct DaemonArgs {
    /// How long dialling and the handshake may take
    #[arg(long, default_value = "10s", value_name = "TIME", value_parser = timeout)]
    connect_timeout: Duration,
    /// How long to wait for open connections after SIGTERM
    #[arg(long, default_value = "5m", value_name = "TIME", value_parser = duration)]
    shutdown_timeout: Duration,
    /// Refuse connections beyond this many; 0 is as many as the open-file limit allows
    #[arg(long, default_value_t = 0, value_name = "N")]
    max_concurrent_conns: usize,
    /// With this many clients unauthenticated, evict the idle and slow ones
    #[arg(long, default_value = "1024", value_name = "N")]
    max_pending_handshakes: NonZeroUsize,

    /// Serve /_status and /_metrics/prometheus here: http://HOST:PORT, unix:PATH or systemd:NAME
    #[arg(long, help_heading = OPERATION, value_name = "ADDR", value_parser = status_address)]
    status: Option<Address>,
    /// Look for new credentials this often, as well as on SIGHUP and SIGUSR1; 0 is never
    #[arg(long, help_heading = OPERATION, default_value = "0", value_name = "TIME", value_parser = duration)]
    timed_reload: Duration,
    /// Check the flags and files, then exit without listening
    #[arg(long, help_heading = OPERATION)]
    check: bool,
    #[command(flatten)]
    logs: LogArgs,
}

impl DaemonArgs {
    /// Loads credentials, starts a service on `listen`, and runs it until a signal ends it.
    pub(crate) fn run(
        &self,
        listen: &Address,
        load: impl FnOnce() -> Result<Reloader, LoadError>,
        start: impl AsyncFnOnce(Listener, Endpoint, Limits) -> anyhow::Result<(Service, Companion)>,
    ) -> anyhow::Result<()> {
        self.run_unbound(load, async |endpoint, limits| {
            start(Listener::bind(listen).await?, endpoint, limits).await
        })
    }

    /// The same for a service that binds its own socket.
    pub(crate) fn run_unbound(
        &self,
        load: impl FnOnce() -> Result<Reloader, LoadError>,
        start: impl AsyncFnOnce(Endpoint, Limits) -> anyhow::Result<(Service, Companion)>,
    ) -> anyhow::Result<()> {
        weftls_os::forbid_core_dumps().context("cannot turn core dumps off")?;
        let _flush = self.logs.start()?;
        if self.check {
            load()?.check_validity()?;
            crate::console::confirm("the configuration is valid");
            return Ok(());
        }
        raise_file_limit();
        let runtime = tokio::runtime::Runtime::new().context("cannot start threads")?;
        let outcome = runtime.block_on(async {
            // Before anything slow: until a handler is installed, SIGHUP kills.
            let signals = Signals::install().context("cannot handle signals")?;
            let reloader = load()?;
            let status = match &self.status {
                Some(address) => Some(Listener::bind(address).await?),
                None => None,
            };
            let (service, keydist) = start(reloader.endpoint().clone(), self.limits()).await?;
            let outcome = self
                .supervise(service, &keydist, &reloader, status, signals)
                .await;
            if outcome.is_err() {
                // No kernel tells QUIC peers that their streams were cut, so we need a moment.
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            outcome
        });
        // A name lookup or a file read may be stuck, and must not hold up the exit.
        runtime.shutdown_timeout(Duration::from_secs(1));
        outcome
    }

    async fn supervise(
        &self,
        service: Service,
        keydist: &Companion,
        reloader: &Reloader,
        status: Option<Listener>,
        signals: Signals,
    ) -> anyhow::Result<()> {
        info!(
            listen = service.address().to_string(),
            status = status.as_ref().map(|it| it.address().to_string()),
            pid = std::process::id(),
            "listening"
        );
        systemd::ready();

        let mut report = Status::new(&service, reloader);
        keydist.add_metrics(&mut report);
        let status = async {
            match status {
                Some(listener) => report.serve(listener).await,
                None => pending().await,
            }
        };
        let interval = Some(self.timed_reload).filter(|time| !time.is_zero());
        tokio::select! {
            outcome = self.drain_on(signals.stop, service) => outcome,
            never = status => match never {},
            never = reloader.watch(interval) => match never {},
            never = reloader.warn_of_expiry() => match never {},
            never = reload_on(signals.reload, reloader) => match never {},
            never = discard_keys_on(signals.discard, reloader.endpoint()) => match never {},
            never = systemd::keep_alive() => match never {},
        }
    }

    async fn drain_on(&self, mut stop: Either, service: Service) -> anyhow::Result<()> {
        stop.next().await;
        systemd::stopping();
        tokio::select! {
            biased;
            () = service.drain() => info!("stopped"),
            () = stop.next() => bail!("stopped by a second signal; open connections were reset"),
            // Never zero, so that a service with no connections gets to say so.
            () = tokio::time::sleep(self.shutdown_timeout.max(Duration::from_millis(100))) => {
                bail!("--shutdown-timeout passed; open connections were reset");
            }
        }
        Ok(())
    }

    fn limits(&self) -> Limits {
        let limits = Limits::default()
            .connect_timeout(self.connect_timeout)
            .max_pending(self.max_pending_handshakes.get());
        match self.max_concurrent_conns {
            0 => limits,
            count => limits.max_connections(count),
        }
    }
}

struct Signals {
    stop: Either,
    reload: Either,
    discard: Signal,
}

impl Signals {
    fn install() -> io::Result<Self> {
        Ok(Self {
            stop: Either::of(SignalKind::terminate(), SignalKind::interrupt())?,
            reload: Either::of(SignalKind::hangup(), SignalKind::user_defined1())?,
            discard: signal(SignalKind::user_defined2())?,
        })
    }
}

/// Two signals with one meaning.
struct Either(Signal, Signal);

impl Either {
    fn of(first: SignalKind, second: SignalKind) -> io::Result<Self> {
        Ok(Self(signal(first)?, signal(second)?))
    }

    async fn next(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}

async fn reload_on(mut signal: Either, reloader: &Reloader) -> Infallible {
    loop {
        signal.next().await;
        systemd::reloading();
        reloader.reload().await;
        systemd::ready();
    }
}

async fn discard_keys_on(mut signal: Signal, endpoint: &Endpoint) -> Infallible {
    loop {
        signal.recv().await;
        endpoint.discard_keys();
        info!("one-time keys discarded");
    }
}

/// The usual soft limit of 1,024 exists for `select`, which nothing here calls.
fn raise_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    // If this fails, the connection limit follows the lower figure.
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}

fn status_address(text: &str) -> anyhow::Result<Address> {
    if text.starts_with("https://") {
        bail!("the status port speaks plain HTTP: write http://HOST:PORT");
    }
    let address = text.strip_prefix("http://").unwrap_or(text);
    Ok(address.trim_end_matches('/').parse()?)
}

const OPERATION: &str = "Operation";
