//! The configurations that an endpoint keeps for the connections that it drives itself.

use std::sync::Arc;

use once_cell::race::OnceBox;
use rustls::ClientConfig;
use rustls::client::Resumption;
use tokio_rustls::TlsAcceptor;

use crate::resumption::ClientSessions;

/// Kept between connections, because sessions and group hints live in a configuration.
///
/// These cells have no lock, which a forked child could inherit while it is held.
#[derive(Default)]
pub(crate) struct Configs {
    pub(crate) acceptor: OnceBox<TlsAcceptor>,
    pub(crate) dialler: OnceBox<Dialler>,
}

/// A client configuration for the connections that we start ourselves.
pub(crate) struct Dialler {
    config: Arc<ClientConfig>,
    /// If resumption is on.
    sessions: Option<Arc<ClientSessions>>,
}

impl Dialler {
    pub(crate) fn new(config: ClientConfig, sessions: Option<Arc<ClientSessions>>) -> Self {
        let config = Arc::new(config);
        Self { config, sessions }
    }

    /// The configuration for one new connection.
    pub(crate) fn next_config(&self) -> Arc<ClientConfig> {
        let Some(sessions) = &self.sessions else {
            return self.config.clone();
        };
        let mut config = ClientConfig::clone(&self.config);
        config.resumption = Resumption::store(Arc::new(sessions.for_connection()));
        Arc::new(config)
    }
}
