//! A client and a server that shake hands through memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustls::{
    ClientConfig, ClientConnection, Connection, HandshakeKind, ServerConfig, ServerConnection,
};
use weftls::{Builder, Credentials, Endpoint, Group, Looma};
use weftls_pki::{Algorithm, Authority, Identity, Request, Trust};

use crate::stock;

/// An authority and two leaves, all of one algorithm.
pub(crate) struct Parties {
    authority: Authority,
    client: Identity,
    server: Identity,
}

impl Parties {
    pub(crate) fn new(algorithm: Algorithm) -> Result<Self> {
        Self::under(Authority::generate("bench root", algorithm)?, algorithm)
    }

    /// Each side then sends two certificates.
    pub(super) fn under_an_intermediate(algorithm: Algorithm) -> Result<Self> {
        let root = Authority::generate("bench root", algorithm)?;
        let request = Request::new("bench intermediate").algorithm(algorithm);
        Self::under(root.intermediate(&request)?, algorithm)
    }

    fn under(authority: Authority, algorithm: Algorithm) -> Result<Self> {
        Ok(Self {
            client: authority.issue(&Request::new("client").algorithm(algorithm))?,
            server: authority.issue(&Request::new(SERVER).algorithm(algorithm))?,
            authority,
        })
    }

    pub(crate) fn weftls(&self, settings: impl Fn(Builder) -> Builder) -> Result<Pair> {
        let endpoint = |identity| settings(builder(identity, self.authority.trust())).build();
        let (client, server) = (endpoint(&self.client)?, endpoint(&self.server)?);
        Ok(Pair {
            works_in_background: true,
            ..Pair::new(client.client_config(), server.server_config())
        })
    }

    pub(super) fn weftls_resumed(&self) -> Result<Pair> {
        Ok(Pair {
            resumes: true,
            ..self.weftls(|builder| builder.resumption(true))?
        })
    }

    /// Our signers and verifiers on rustls's own provider, with no memory of chain signatures.
    ///
    /// This is "stock" for the algorithms that rustls lacks.
    pub(super) fn nearly_stock(&self) -> Result<Pair> {
        let endpoint = |identity| {
            builder(identity, self.authority.trust().without_signature_cache())
                .looma(Looma::Off)
                .build()
        };
        let client = endpoint(&self.client)?.configure_client(stock::client_builder(PQ)?);
        let server = endpoint(&self.server)?.configure_server(stock::server_builder(PQ)?);
        Ok(Pair::new(client, server))
    }

    pub(super) fn stock(&self, group: Group) -> Result<Pair> {
        let (client, server) = self.stock_configs(group)?;
        Ok(Pair::new(client, server))
    }

    pub(super) fn stock_resumed(&self) -> Result<Pair> {
        let (mut client, mut server) = self.stock_configs(PQ)?;
        stock::allow_resumption(&mut client, &mut server);
        Ok(Pair {
            resumes: true,
            ..Pair::new(client, server)
        })
    }

    fn stock_configs(&self, group: Group) -> Result<(ClientConfig, ServerConfig)> {
        let trust = self.authority.trust();
        Ok((
            stock::client_config(Some(&self.client), &trust, group)?,
            stock::server_config(&self.server, Some(&trust), group)?,
        ))
    }
}

fn builder(identity: &Identity, trust: Trust) -> Builder {
    Endpoint::builder(Credentials::new(trust).identity(identity.clone()))
}

pub(crate) struct Pair {
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
    pub(super) resumes: bool,
    pub(super) works_in_background: bool,
}

impl Pair {
    fn new(client: ClientConfig, server: ServerConfig) -> Self {
        Self {
            client: Arc::new(client),
            server: Arc::new(server),
            resumes: false,
            works_in_background: false,
        }
    }

    /// Enough for receipts and tickets to have gone both ways, and for shares to be prepared.
    pub(crate) fn warm_up(&self) -> Result<()> {
        let handshakes = if self.works_in_background { 12 } else { 3 };
        (0..handshakes).try_for_each(|_| self.handshake().map(drop))
    }

    /// Times each side from the making of its connection until neither has more to say.
    pub(crate) fn handshake(&self) -> Result<Cost> {
        let name = SERVER.try_into()?;
        let mut wire = Vec::with_capacity(1 << 16);
        let mut client = Side::new(|| ClientConnection::new(self.client.clone(), name))?;
        let mut server = Side::new(|| ServerConnection::new(self.server.clone()))?;
        client.exchange(&mut wire)?;
        while !wire.is_empty() {
            server.exchange(&mut wire)?;
            client.exchange(&mut wire)?;
        }
        ensure!(
            !server.connection.is_handshaking() && server.connection.peer_certificates().is_some(),
            "a handshake ended without authenticating the client"
        );
        Ok(Cost {
            client: client.busy,
            server: server.busy,
            client_bytes: client.sent,
            server_bytes: server.sent,
            resumed: server.connection.handshake_kind() == Some(HandshakeKind::Resumed),
        })
    }
}

pub(crate) struct Cost {
    pub(super) client: Duration,
    pub(super) server: Duration,
    pub(super) client_bytes: usize,
    pub(super) server_bytes: usize,
    pub(super) resumed: bool,
}

struct Side {
    connection: Connection,
    busy: Duration,
    sent: usize,
}

impl Side {
    fn new<C: Into<Connection>>(make: impl FnOnce() -> Result<C, rustls::Error>) -> Result<Self> {
        let start = Instant::now();
        Ok(Self {
            connection: make()?.into(),
            busy: start.elapsed(),
            sent: 0,
        })
    }

    /// Reads all that is on the wire, and puts the reply in its place.
    fn exchange(&mut self, wire: &mut Vec<u8>) -> Result<()> {
        let start = Instant::now();
        let mut incoming = &wire[..];
        while !incoming.is_empty() {
            self.connection.read_tls(&mut incoming)?;
            self.connection.process_new_packets()?;
        }
        wire.clear();
        while self.connection.wants_write() {
            self.sent += self.connection.write_tls(wire)?;
        }
        self.busy += start.elapsed();
        Ok(())
    }
}

pub(super) const PQ: Group = Group::X25519MLKEM768;
const SERVER: &str = "server";
