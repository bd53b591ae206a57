//! `weftls keydist`, and the `--keydist` flags of the commands that use it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};
use weftls::Endpoint;
use weftls::rustls::pki_types::ServerName;
use weftls_keydist::{Client, RedisOptions, Server, Store};
use weftls_pki::{Certificate, Identity, Usage};
use weftls_proxy::{Address, Service, Status};

use crate::proxy::daemon::DaemonArgs;
use crate::proxy::tls::TlsArgs;
use crate::proxy::usage;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to accept TLS: HOST:PORT, unix:PATH or systemd:NAME
    #[arg(long, value_name = "ADDR")]
    listen: Address,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    tls: TlsArgs,
    #[command(flatten)]
    daemon: DaemonArgs,
}

impl Args {
    pub(crate) fn run(self) -> Result<()> {
        let files = self.tls.files(true)?.presented_as(Usage::Server);
        let store = self.store.open()?;
        self.daemon.run(
            &self.listen,
            || self.tls.load(files, |builder| builder),
            async |listener, endpoint, limits| {
                let server = Server::new(endpoint.clone(), store);
                drain_on_signal(&server)?;
                let companion = Companion::Server(server.clone());
                let service = Service::tls(listener, endpoint, limits, move |stream, info| {
                    let server = server.clone();
                    async move { server.serve(stream, &info).await }
                });
                Ok((service, companion))
            },
        )
    }
}

/// Shutdown waits for open connections, and a subscription never ends by itself.
fn drain_on_signal(server: &Server) -> Result<()> {
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut stop, server) = (signal(kind)?, server.clone());
        tokio::spawn(async move {
            stop.recv().await;
            server.drain();
        });
    }
    Ok(())
}

#[derive(clap::Args)]
#[command(next_help_heading = "Store")]
struct StoreArgs {
    /// Share records through Valkey or Redis: redis://[:PASSWORD@]HOST[:PORT][/DB], or rediss:// for TLS [default: keep them in memory]
    #[arg(long, env = "WEFTLS_STORE", hide_env_values = true, value_name = "URL")]
    store: Option<String>,
    /// How many MiB of records to keep in memory [default: 384]
    #[arg(long, value_name = "MIB", conflicts_with = "store", value_parser = clap::value_parser!(u32).range(1..))]
    store_size: Option<u32>,
    /// The roots for a rediss:// store [default: the system's]
    #[arg(long, value_name = "FILE", requires = "store")]
    store_cacert: Option<PathBuf>,
    /// A certificate chain to present to a rediss:// store
    #[arg(long, value_name = "FILE", requires = "store")]
    store_cert: Option<PathBuf>,
    /// Its private key [default: the one in the --store-cert file]
    #[arg(long, value_name = "FILE", requires = "store_cert")]
    store_key: Option<PathBuf>,
}

impl StoreArgs {
    fn open(&self) -> Result<Store> {
        let Some(url) = &self.store else {
            let sized = |mib| Store::embedded((mib as usize).saturating_mul(1 << 20));
            return Ok(self.store_size.map(sized).unwrap_or_default());
        };
        // The files go through our own readers, so that they work however they were saved.
        let mut options = RedisOptions::new(url.trim());
        if let Some(path) = &self.store_cacert {
            let roots = Certificate::chain_from_file(path)?;
            options = options.roots(String::from_iter(roots.iter().map(Certificate::to_pem)));
        }
        if let Some(chain) = &self.store_cert {
            let identity = Identity::from_files(chain, self.store_key.as_ref().unwrap_or(chain))?;
            let Some(key) = identity.private_key() else {
                bail!(
                    "the key for {} cannot be handed to the store's client",
                    chain.display()
                );
            };
            options = options.identity(identity.chain_pem(), key.to_pem().as_bytes());
        }
        Store::redis(options).map_err(usage)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "KeyDist")]
pub(crate) struct KeydistArgs {
    /// Publish our one-time keys to, and prefetch our peers' from, this HOST:PORT; repeatable
    #[arg(long, value_name = "ADDR", value_parser = address)]
    keydist: Vec<String>,
    /// The DNS name, IP address or URI that its certificate must carry
    #[arg(long, default_value = "keydist", value_name = "NAME", requires = "keydist", value_parser = name)]
    keydist_name: String,
}

impl KeydistArgs {
    /// Starts a client if the flags ask for one. It follows `names` from the start.
    pub(crate) fn attach(&self, endpoint: &Endpoint, names: Vec<String>) -> Result<Companion> {
        if self.keydist.is_empty() {
            return Ok(Companion::None);
        }
        let mut builder = Client::builder(endpoint).server_name(&self.keydist_name);
        for address in &self.keydist {
            builder = builder.address(address);
        }
        for name in names {
            builder = builder.follow(name);
        }
        Ok(Companion::Client(Arc::new(builder.start()?)))
    }
}

/// The part of KeyDist that runs beside a command, for as long as this is kept.
pub(crate) enum Companion {
    None,
    Client(Arc<Client>),
    Server(Server),
}

impl Companion {
    pub(crate) fn add_metrics(&self, status: &mut Status) {
        match self {
            Self::None => {}
            Self::Client(client) => status
                .registry()
                .register_collector(Box::new(client.clone())),
            Self::Server(server) => {
                let server = server.clone();
                status
                    .registry()
                    .register_collector(Box::new(server.clone()));
                status.backend_fault(move || server.stats().store_error);
            }
        }
    }

    /// Gives a client a moment to catch up, for a command that makes only one handshake.
    pub(crate) fn wait_ready(&self) {
        if matches!(self, Self::Client(client) if !client.wait_ready(PATIENCE)) {
            crate::console::note(format_args!(
                "weftls: KeyDist is not ready after {} s: going on without it",
                PATIENCE.as_secs()
            ));
        }
    }
}

fn address(text: &str) -> Result<String> {
    match text.parse()? {
        Address::Ip(address) if !address.ip().is_unspecified() => Ok(address.to_string()),
        Address::Name(host, port) if ServerName::try_from(&*host).is_ok() => {
            Ok(format!("{host}:{port}"))
        }
        _ => bail!("KeyDist is reached at HOST:PORT"),
    }
}

fn name(text: &str) -> Result<String> {
    match text.contains("://") || ServerName::try_from(text).is_ok() {
        true => Ok(text.to_owned()),
        false => bail!("that is not a DNS name, an IP address or a URI"),
    }
}

const PATIENCE: Duration = Duration::from_secs(2);
