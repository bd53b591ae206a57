//! Connections to whichever host is the primary.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use deadpool::managed::{self, Manager, Metrics, PoolError, RecycleError, RecycleResult};
use deadpool_postgres::ClientWrapper;
use tokio::net::lookup_host;
use tokio::sync::watch;
use tokio_postgres::config::SslMode;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Config, NoTls, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;
use weftls_http::{describe, race, within};

use super::url::{Host, Url};

/// Connections that share a fate. After a failover all of them are silent or read-only, and to find
/// that out for each in turn would take minutes. So the store replaces a pool at its first failure.
pub(super) struct Pool {
    connections: managed::Pool<Dialler>,
    is_silent: watch::Sender<bool>,
}

impl Pool {
    /// It connects when it is first used.
    pub(super) fn new(url: Arc<Url>) -> Self {
        let built = (managed::Pool::builder(Dialler(url)).max_size(MAX_CONNECTIONS)).build();
        Self {
            connections: built.expect("only a pool with timeouts can fail to build"),
            is_silent: watch::Sender::new(false),
        }
    }

    pub(super) async fn get(&self) -> io::Result<Client> {
        self.connections.get().await.map_err(|error| match error {
            // The pool's own words add nothing.
            PoolError::Backend(cause) => cause,
            other => io::Error::other(other),
        })
    }

    pub(super) fn declare_silent(&self) {
        self.is_silent.send_replace(true);
    }

    /// Resolves once a statement on any of these connections has gone unanswered.
    pub(super) async fn silence(&self) {
        let _ = self.is_silent.subscribe().wait_for(|silent| *silent).await;
    }
}

pub(super) type Client = managed::Object<Dialler>;

pub(super) struct Dialler(Arc<Url>);

impl Manager for Dialler {
    type Type = ClientWrapper;
    type Error = io::Error;

    /// The library would try hosts and addresses in turn, and wait for ever at a hung login.
    async fn create(&self) -> io::Result<ClientWrapper> {
        let url = &self.0;
        let tls = url.tls.as_ref().map(|tls| tls.config()).transpose();
        let tls = tls.map_err(io::Error::other)?.map(MakeRustlsConnect::new);
        let mut hosts = url.hosts.clone();
        if url.shuffle_hosts {
            fastrand::shuffle(&mut hosts);
        }
        let attempt = |host: Host| {
            let (url, tls) = (url.clone(), tls.clone());
            async move {
                let outcome = within(url.connect_timeout, dial(&url, &host, tls)).await;
                outcome.map_err(|cause| match url.hosts.len() {
                    1 => cause,
                    _ => io::Error::other(format!("{}:{}: {cause}", host.name, host.port)),
                })
            }
        };
        race(hosts.into_iter().map(attempt).collect()).await
    }

    async fn recycle(&self, client: &mut ClientWrapper, _: &Metrics) -> RecycleResult<io::Error> {
        match client.is_closed() {
            true => Err(RecycleError::message("it is closed")),
            false => Ok(()),
        }
    }
}

async fn dial(url: &Url, host: &Host, tls: Option<MakeRustlsConnect>) -> io::Result<ClientWrapper> {
    let mut config = url.config.clone();
    config.host(&host.name).port(host.port);
    let addresses: Vec<IpAddr> = match host.address {
        _ if host.is_unix() => return log_in(config, SslMode::Disable, NoTls).await,
        Some(address) => vec![address],
        None => (lookup_host((host.name.as_str(), host.port)).await?)
            .map(|address| address.ip())
            .collect(),
    };
    let attempt = |address| {
        let (mut config, tls) = (config.clone(), tls.clone());
        config.hostaddr(address);
        async move {
            match tls {
                Some(tls) => log_in(config, SslMode::Require, tls).await,
                None => log_in(config, SslMode::Disable, NoTls).await,
            }
        }
    };
    race(addresses.into_iter().map(attempt).collect()).await
}

async fn log_in<T>(mut config: Config, mode: SslMode, tls: T) -> io::Result<ClientWrapper>
where
    T: MakeTlsConnect<Socket, Stream: Send + 'static>,
{
    let connected = config.ssl_mode(mode).connect(tls).await;
    let (client, connection) = connected.map_err(|cause| io::Error::other(describe(&cause)))?;
    // Its errors reach the statements that wait on it.
    let driver = tokio::spawn(async move { drop(connection.await) });
    Ok(ClientWrapper::new(client, driver))
}

/// One for each of the service's workers, and some for its upkeep.
const MAX_CONNECTIONS: usize = 20;
