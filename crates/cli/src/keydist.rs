//! `weftls keydist`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use weftls_keydist::{RedisOptions, Server, Store};
use weftls_pki::{Certificate, Identity, Usage};
use weftls_proxy::{Address, Service};

use crate::proxy::daemon::DaemonArgs;
use crate::proxy::tls::TlsArgs;
use crate::values::usage;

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
        let store = self.store.open()?;
        let configure = || {
            let mut config = self.tls.config(Some(Usage::Server))?;
            // A successor finds this process by a hash of this text, which other users can see. So it
            // leaves out the store's URL, against whose hash they could test guesses of the password.
            config.service = Some("keydist".into());
            Ok(config)
        };
        self.daemon.run(configure, async |supervisor| {
            let endpoint = supervisor.endpoint().clone();
            let server = Server::new(endpoint.clone(), store);
            let [serving, watched, draining] = [(); 3].map(|()| server.clone());
            let (listener, limits) = (
                supervisor.bind(&self.listen).await?,
                self.daemon.limits.limits(),
            );
            supervisor.add(Service::tls(
                listener,
                endpoint,
                limits,
                move |stream, info| {
                    let server = serving.clone();
                    async move { server.serve(stream, &info).await }
                },
            ));
            let status = supervisor.status();
            status.registry().register_collector(Box::new(server));
            status.backend_fault(move || watched.stats().store_error);
            // Subscriptions never end by themselves, so a shutdown has to end them.
            supervisor.on_drain(move || draining.drain());
            Ok(())
        })
    }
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
