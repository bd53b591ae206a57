//! A route at work, under one version of its settings.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use tokio::sync::watch;
use tracing::Instrument;

use crate::accept::Incoming;
use crate::balance::Report;
use crate::client::Servers;
use crate::config::Role;
#[cfg(feature = "http")]
use crate::http::{self, Router};
use crate::server::Backends;
use crate::shared::{Protocol, Shared};

#[derive(Clone)]
pub(crate) struct Serving {
    pub(crate) shared: Arc<Shared>,
    pub(crate) work: Work,
}

impl Serving {
    pub(crate) fn new(shared: Shared, role: &Role, protocol: Protocol) -> Self {
        let shared = Arc::new(shared);
        let work = match (protocol, role) {
            #[cfg(feature = "http")]
            (Protocol::Http, _) => Work::Http(Arc::new(Router::new(role, &shared))),
            (Protocol::Tcp, Role::Server(backends) | Role::QuicServer(backends)) => {
                Work::Server(Arc::new(Backends::new(backends, &shared.limits)))
            }
            (Protocol::Tcp, Role::Client(servers) | Role::ExposedClient(servers)) => {
                Work::Client(Arc::new(Servers::new(servers, &shared)))
            }
        };
        Self { shared, work }
    }

    /// Serves one connection in a task of its own. `latest` follows the route through reloads.
    pub(crate) fn spawn(&self, incoming: Incoming, latest: &watch::Receiver<Self>) {
        let (shared, span) = (self.shared.clone(), self.shared.span.clone());
        match self.work.clone() {
            Work::Server(backends) => {
                tokio::spawn(backends.serve(shared, incoming).instrument(span))
            }
            Work::Client(servers) => tokio::spawn(servers.serve(shared, incoming).instrument(span)),
            #[cfg(feature = "http")]
            Work::Http(router) => {
                let mut latest = latest.clone();
                latest.mark_unchanged();
                tokio::spawn(http::serve(router, latest, incoming).instrument(span))
            }
            Work::Handler(handler) => tokio::spawn(handler(shared, incoming)),
        };
    }

    /// Fails unless some target takes a connection.
    pub(crate) async fn check(self) -> Result<(), String> {
        let span = self.shared.span.clone();
        match &self.work {
            Work::Server(backends) => backends.pool.check().instrument(span).await,
            Work::Client(servers) => servers.pool.check().instrument(span).await,
            #[cfg(feature = "http")]
            Work::Http(router) => router.pool.check().instrument(span).await,
            Work::Handler(_) => Ok(()),
        }
    }

    pub(crate) fn targets(&self) -> Vec<Report> {
        match &self.work {
            Work::Server(backends) => backends.pool.reports(),
            Work::Client(servers) => servers.pool.reports(),
            #[cfg(feature = "http")]
            Work::Http(router) => router.pool.reports(),
            Work::Handler(_) => Vec::new(),
        }
    }
}

#[cfg(feature = "http")]
impl http::Revision for Serving {
    fn router(&self) -> Option<&Arc<Router>> {
        match &self.work {
            Work::Http(router) => Some(router),
            _ => None,
        }
    }
}

impl fmt::Debug for Serving {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shared.fmt(f)
    }
}

/// What is done with each connection.
#[derive(Clone)]
pub(crate) enum Work {
    Server(Arc<Backends>),
    Client(Arc<Servers>),
    #[cfg(feature = "http")]
    Http(Arc<Router>),
    Handler(Arc<dyn Fn(Arc<Shared>, Incoming) -> Handling + Send + Sync>),
}

pub(crate) type Handling = Pin<Box<dyn Future<Output = ()> + Send>>;
