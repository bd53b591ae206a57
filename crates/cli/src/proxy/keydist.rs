//! The `--keydist` flags of the commands that use the service.

use std::sync::Arc;

use anyhow::{Result, bail};
use weftls::Endpoint;
use weftls::rustls::pki_types::ServerName;
use weftls_keydist::Client;
use weftls_proxy::{Address, Supervisor};

#[derive(clap::Args)]
#[command(next_help_heading = "KeyDist")]
pub(crate) struct KeydistArgs {
    /// Publish our one-time keys to, and prefetch our peers' from, this HOST:PORT; repeatable
    #[arg(long, value_name = "ADDR", value_parser = address, hide = !IS_BUILT)]
    keydist: Vec<String>,
    /// The DNS name, IP address or URI that its certificate must carry
    #[arg(long, default_value = "keydist", value_name = "NAME", requires = "keydist", value_parser = name, hide = !IS_BUILT)]
    keydist_name: String,
}

impl KeydistArgs {
    /// Starts a client if the flags ask for one. It follows `names` from the start.
    pub(crate) fn attach(&self, endpoint: &Endpoint, names: Vec<String>) -> Result<Option<Client>> {
        if !IS_BUILT || self.keydist.is_empty() {
            return Ok(None);
        }
        let mut builder = Client::builder(endpoint).server_name(&self.keydist_name);
        for address in &self.keydist {
            builder = builder.address(address);
        }
        for name in names {
            builder = builder.follow(name);
        }
        Ok(Some(builder.start()?))
    }

    /// The same for a long-running command. Its registry of metrics owns the client, and keeps it alive.
    pub(super) fn attach_to(&self, supervisor: &mut Supervisor, names: Vec<String>) -> Result<()> {
        if let Some(client) = self.attach(supervisor.endpoint(), names)? {
            let registry = supervisor.status().registry();
            registry.register_collector(Box::new(Arc::new(client)));
        }
        Ok(())
    }
}

fn address(text: &str) -> Result<String> {
    if !IS_BUILT {
        bail!("KeyDist was left out of this build: build it with `--features keydist`");
    }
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

const IS_BUILT: bool = cfg!(feature = "keydist");
