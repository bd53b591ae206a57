//! The handle of a client, and the thread behind it.

use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use tokio::sync::{mpsc, oneshot, watch};
use weftls::Endpoint;
use weftls::internal::{Distribution, Subscriber};
use weftls::pki::Certificate;
use weftls::rustls::pki_types::{CertificateDer, ServerName};
use weftls::tokio_rustls::TlsConnector;
use weftls_os::sync::{lock, unpoisoned};

use self::interests::{Acquaintances, Interests};
use self::link::Link;
use crate::{Error, names};

mod http;
mod interests;
mod link;
mod publisher;

/// Keeps one [`Endpoint`] in touch with KeyDist, until it is dropped.
///
/// It publishes the endpoint's batches, and follows every peer that the endpoint meets. The work is
/// done on a thread of its own, so no runtime is needed and no handshake ever waits for it.
#[must_use = "the client stops when it is dropped"]
pub struct Client {
    shared: Arc<Shared>,
    _stop: oneshot::Sender<()>,
}

impl Client {
    /// Starts a client of the services at these `HOST:PORT` addresses, without waiting for them.
    pub fn attach(
        endpoint: &Endpoint,
        addresses: impl IntoIterator<Item = impl ToString>,
    ) -> Result<Self, Error> {
        let builder = Self::builder(endpoint);
        addresses
            .into_iter()
            .fold(builder, ClientBuilder::address)
            .start()
    }

    /// Starts on a client with other settings.
    pub fn builder(endpoint: &Endpoint) -> ClientBuilder {
        ClientBuilder {
            endpoint: endpoint.clone(),
            addresses: Vec::new(),
            server_name: "keydist".to_owned(),
            followed: Vec::new(),
        }
    }

    /// Blocks until a service has been offered our batches and has sent those that we follow.
    ///
    /// False if the time ran out. Only short-lived programs and tests have a reason to wait.
    pub fn wait_ready(&self, timeout: Duration) -> bool {
        let tally = &self.shared.tally;
        let waited = (tally.changed)
            .wait_timeout_while(lock(&tally.stats), timeout, |stats| stats.connected == 0);
        unpoisoned(waited).0.connected > 0
    }

    /// Counters and sizes.
    pub fn stats(&self) -> ClientStats {
        let names = self.shared.interests.borrow().len();
        ClientStats {
            names,
            ..lock(&self.shared.tally.stats).clone()
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(&self.stats()).finish()
    }
}

/// The settings of a [`Client`], from [`Client::builder`].
#[derive(Debug)]
#[must_use]
pub struct ClientBuilder {
    endpoint: Endpoint,
    addresses: Vec<String>,
    server_name: String,
    followed: Vec<String>,
}

impl ClientBuilder {
    /// Adds a service at `HOST:PORT`. All are used at once, so they need not share a store.
    pub fn address(mut self, address: impl ToString) -> Self {
        let address = address.to_string();
        if !self.addresses.contains(&address) {
            self.addresses.push(address);
        }
        self
    }

    /// Sets the DNS name, IP address or URI of the services' certificates. The default is `keydist`.
    ///
    /// It takes the place of the endpoint's access rule, which is for the application's peers.
    pub fn server_name(mut self, name: impl Into<String>) -> Self {
        self.server_name = name.into();
        self
    }

    /// Follows the peers with this DNS name, URI, common name or IP address before meeting them.
    pub fn follow(mut self, name: impl Into<String>) -> Self {
        self.followed.push(name.into());
        self
    }

    /// Starts the client, without waiting for a service.
    pub fn start(self) -> Result<Client, Error> {
        if self.addresses.is_empty() {
            return Err(Error::NoAddress);
        }
        if let Some(bad) = self
            .addresses
            .iter()
            .find(|address| !is_host_and_port(address))
        {
            return Err(Error::Address(bad.clone()));
        }
        let uri = Some(self.server_name.clone()).filter(|name| name.contains("://"));
        let dns_name = if uri.is_some() {
            "keydist"
        } else {
            &self.server_name
        };
        let server_name = ServerName::try_from(dns_name.to_owned())
            .map_err(|_| Error::ServerName(self.server_name.clone()))?;

        let (acquaintances, strangers) = Acquaintances::new();
        let shared = Arc::new(Shared {
            connector: Arc::new(self.endpoint.service_config(uri)).into(),
            server_name,
            endpoint: self.endpoint,
            acquaintances,
            interests: watch::Sender::new(Interests::new(self.followed)),
            own_records: watch::Sender::new(()),
            tally: Tally::default(),
        });
        shared.endpoint.subscribe(Arc::downgrade(&shared) as _);
        let links = self
            .addresses
            .into_iter()
            .map(|address| Link::new(shared.clone(), address));
        let stop = spawn(shared.clone(), links.collect(), strangers).map_err(Error::Thread)?;
        Ok(Client {
            shared,
            _stop: stop,
        })
    }
}

/// A client's counters, which only grow, and its present sizes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClientStats {
    /// Services that are connected and caught up now.
    pub connected: usize,
    /// Names that are followed now.
    pub names: usize,
    /// Connections that failed or ended.
    pub disconnections: u64,
    /// Own records that a service has taken.
    pub published: u64,
    /// Peers' records that were checked and are held.
    pub preloaded: u64,
    /// Records that were held already, or are of no use to this endpoint.
    pub ignored: u64,
    /// Records that were malformed, forged, expired or from an untrusted chain.
    pub refused: u64,
}

/// What the handle, the endpoint and the links have in common.
struct Shared {
    endpoint: Endpoint,
    connector: TlsConnector,
    server_name: ServerName<'static>,
    acquaintances: Acquaintances,
    interests: watch::Sender<Interests>,
    /// Changes whenever the endpoint's live records do.
    own_records: watch::Sender<()>,
    tally: Tally,
}

impl Shared {
    /// Turns the peers that handshakes report into names to follow.
    async fn follow_peers(&self, mut strangers: mpsc::Receiver<CertificateDer<'static>>) {
        let mut ageing = tokio::time::interval(interests::AGEING_INTERVAL);
        loop {
            tokio::select! {
                Some(leaf) = strangers.recv() => {
                    let Ok(leaf) = Certificate::from_der(&leaf) else { continue };
                    let name = names::best_name(&leaf);
                    self.interests.send_if_modified(|names| names.add(name, Some(Instant::now())));
                }
                _ = ageing.tick() => {
                    self.acquaintances.forget();
                    self.interests.send_modify(|names| names.age(Instant::now()));
                }
            }
        }
    }
}

impl Subscriber for Shared {
    fn records_changed(&self) {
        self.own_records.send_replace(());
    }

    fn met(&self, leaf: &CertificateDer<'_>) {
        self.acquaintances.meet(leaf);
    }
}

#[derive(Default)]
struct Tally {
    stats: Mutex<ClientStats>,
    changed: Condvar,
}

impl Tally {
    fn update(&self, change: impl FnOnce(&mut ClientStats)) {
        change(&mut lock(&self.stats));
        self.changed.notify_all();
    }
}

/// Starts the thread. It ends when the result is dropped.
fn spawn(
    shared: Arc<Shared>,
    links: Vec<Link>,
    strangers: mpsc::Receiver<CertificateDer<'static>>,
) -> io::Result<oneshot::Sender<()>> {
    let (stop, stopped) = oneshot::channel();
    let (report, started) = std::sync::mpsc::channel();
    thread::Builder::new()
        .name("weftls-keydist".into())
        .spawn(move || {
            // Built here, because a runtime must not be dropped inside the caller's.
            let runtime = match tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
            {
                Ok(runtime) => runtime,
                Err(error) => return drop(report.send(error)),
            };
            drop(report);
            for link in links {
                runtime.spawn(link.run());
            }
            runtime.spawn(async move { shared.follow_peers(strangers).await });
            let _dropped = runtime.block_on(stopped);
            // A name lookup may be hanging.
            runtime.shutdown_background();
        })?;
    started.recv().map_or(Ok(stop), Err)
}

fn is_host_and_port(address: &str) -> bool {
    let is_host = |host: &str| !host.contains(':') && ServerName::try_from(host).is_ok();
    let named = |(host, port): (&str, &str)| is_host(host) && port.parse::<u16>().is_ok();
    address.parse::<std::net::SocketAddr>().is_ok() || address.rsplit_once(':').is_some_and(named)
}
