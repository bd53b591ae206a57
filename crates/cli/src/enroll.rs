//! `weftls enroll`, and the flags with which other commands use an online CA.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};
use weftls_enroll::client::{Builder, Client, Fingerprint};
use weftls_enroll::wire::Token;
use weftls_pki::Algorithm;
use weftls_proxy::{Address, Feed};

use self::hook::Hook;
use crate::console;
use crate::logging::LogArgs;
use crate::values::{timeout, usage};
use crate::wording::rfc3339;

mod hook;

#[derive(clap::Args)]
pub(crate) struct OnlineArgs {
    /// Get and renew our certificate, roots and revocation lists from `weftls ca serve` at this HOST:PORT
    #[arg(long, value_name = "ADDR", requires = "identity", value_parser = address)]
    ca: Option<String>,
    /// The directory in which to keep tls.crt, tls.key, ca.crt and ca.crl
    #[arg(long, value_name = "DIR", requires = "ca")]
    identity: Option<PathBuf>,
    /// Join with this token, from `weftls ca token` or from Kubernetes
    #[arg(long, value_name = "FILE", requires = "ca")]
    token_file: Option<PathBuf>,
    /// What `weftls ca fingerprint` prints; a Kubernetes token needs this or --cacert
    #[arg(long, value_name = "SHA256", requires = "ca", value_parser = fingerprint)]
    ca_fingerprint: Option<Fingerprint>,
    /// The algorithm of new keys [default: that of the present key, or else ml-dsa-44]
    #[arg(long, value_name = "ALG", requires = "ca")]
    key_algorithm: Option<Algorithm>,
}

impl OnlineArgs {
    /// None without `--ca`. `algorithm` is the default for `--key-algorithm`.
    pub(crate) fn builder(
        &self,
        first_roots: Option<&Path>,
        algorithm: Option<Algorithm>,
    ) -> Option<Builder> {
        let mut builder = Client::builder(self.ca.as_ref()?, self.identity.as_ref()?);
        if let Some(path) = &self.token_file {
            builder = builder.token_file(path);
        }
        if let Some(fingerprint) = self.ca_fingerprint {
            builder = builder.fingerprint(fingerprint);
        }
        if let Some(path) = first_roots {
            builder = builder.first_roots(path);
        }
        if let Some(algorithm) = self.key_algorithm.or(algorithm) {
            builder = builder.algorithm(algorithm);
        }
        Some(builder)
    }
}

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    online: OnlineArgs,
    /// Know the CA by these roots until this host has joined
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// Renew now, even if that is not due; if --token-file holds a new token, join with that
    #[arg(long, conflicts_with = "daemon")]
    force: bool,
    /// Keep running, and renew whenever that is due
    #[arg(long)]
    daemon: bool,
    /// With --daemon, also look for new roots and revocation lists this often; over 5m, only then and on SIGHUP
    #[arg(long, value_name = "TIME", value_parser = timeout)]
    timed_reload: Option<Duration>,
    /// A shell command to run after each change to the directory, such as "nginx -s reload"
    #[arg(long, value_name = "COMMAND")]
    exec: Option<String>,
    #[command(flatten)]
    logs: LogArgs,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let builder = self.online.builder(self.cacert.as_deref(), None);
        let Some((builder, directory)) = builder.zip(self.online.identity.as_deref()) else {
            return Err(usage("--ca HOST:PORT and --identity DIR are required"));
        };
        weftls_os::forbid_core_dumps().context("cannot turn core dumps off")?;
        let _flush = self.logs.start()?;
        let client = builder.open()?;
        let hook = Hook::new(self.exec, directory);
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build()?;
        let outcome = match self.daemon {
            true => runtime.block_on(until_stopped(&client, self.timed_reload, hook)),
            false => runtime.block_on(once(&client, self.force, hook, directory)),
        };
        // An exchange with the CA may still be running, and it is safe to abandon at any point.
        runtime.shutdown_background();
        outcome
    }
}

async fn once(
    client: &Client,
    force: bool,
    mut hook: Hook,
    directory: &Path,
) -> anyhow::Result<()> {
    let refreshed = match force {
        true => client.renew(),
        false => client.refresh(),
    };
    // The hook runs even if renewing has failed, because a new revocation list may have arrived.
    let told = hook.run_if_changed().await;
    refreshed?;
    told?;
    let identity = client.identity().context("this host has not joined")?;
    console::print(format!(
        "{}: {}, valid until {}\n",
        directory.display(),
        identity.leaf().subject(),
        rfc3339(identity.not_after())
    ))
}

async fn until_stopped(
    client: &Client,
    interval: Option<Duration>,
    hook: Hook,
) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let feed = Feed::start(client.source()?, interval)?;
    let prompt = async {
        while hangup.recv().await.is_some() {
            feed.prompt();
        }
    };
    tokio::select! {
        failure = tell_of_changes(feed.clone(), hook) => return failure,
        () = prompt => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    info!("stopped");
    Ok(())
}

async fn tell_of_changes(mut feed: Feed, mut hook: Hook) -> anyhow::Result<()> {
    feed.joined().await?;
    // The last errors of refreshing and of the hook. One that persists is logged only once.
    let mut reported: [Option<String>; 2] = [None, None];
    loop {
        let retry = reported[1].as_ref().map_or(Duration::MAX, |_| HOOK_RETRY);
        let refreshing = match tokio::time::timeout(retry, feed.refreshed()).await {
            Ok(refreshed) => refreshed.err().map(|error| error.cause),
            Err(_) => reported[0].clone(),
        };
        let telling = hook.run_if_changed().await.err();
        let errors = [refreshing, telling.map(|error| format!("{error:#}"))];
        for error in &errors {
            if error.is_some() && !reported.contains(error) {
                warn!(error, "cannot refresh the identity; trying again");
            }
        }
        reported = errors;
    }
}

fn address(text: &str) -> anyhow::Result<String> {
    let text = text.trim_start_matches("https://").trim_end_matches('/');
    let host = text.parse::<Address>()?.host();
    anyhow::ensure!(host.is_some(), "a CA is reached at HOST:PORT");
    Ok(text.to_owned())
}

/// Also accepts a whole token, which holds a fingerprint. Refusing one would print its secret.
fn fingerprint(text: &str) -> Result<Fingerprint, weftls_pki::Error> {
    (text.parse().map(|token: Token| token.fingerprint())).or_else(|_| text.parse())
}

const HOOK_RETRY: Duration = Duration::from_secs(10);
