//! The server that a client connects to, and what a probe finds out about it.

use std::time::Duration;

use weftls::ConnectionInfo;
use weftls::rustls::pki_types::ServerName;

use crate::address::Address;

/// The TLS server that a client proxy or a probe connects to.
#[derive(Clone, Debug, PartialEq)]
pub struct Upstream {
    pub(crate) address: Address,
    pub(crate) server_name: ServerName<'static>,
    pub(crate) quic: bool,
}

impl Upstream {
    /// The server at `address`, whose certificate is for `server_name`.
    pub fn new(address: Address, server_name: ServerName<'static>) -> Self {
        Self {
            address,
            server_name,
            quic: false,
        }
    }

    /// Reaches the server over QUIC, with a stream for each connection.
    ///
    /// The server must be a [`Service::quic_server`](crate::Service::quic_server).
    pub fn quic(mut self, enabled: bool) -> Self {
        self.quic = enabled;
        self
    }
}

/// What [`Upstream::probe`] found.
#[derive(Debug)]
pub struct Probe {
    pub(crate) info: ConnectionInfo,
    pub(crate) elapsed: Duration,
    pub(crate) confirmed: bool,
}

impl Probe {
    /// What was negotiated, and with whom.
    pub fn info(&self) -> &ConnectionInfo {
        &self.info
    }

    /// How long dialling and the handshake took.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// Whether the server went on with TLS after our certificate, as opposed to not objecting.
    pub fn confirmed(&self) -> bool {
        self.confirmed
    }
}
