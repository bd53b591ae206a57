//! Clients and servers of one scheme, on loopback.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use weftls::{Credentials, Endpoint, Group};
use weftls_pki::{Algorithm, Authority, Request};

use crate::stock;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scheme {
    Looma,
    MlDsa44,
    Ecdsa,
    EcdsaTuned,
}

impl Scheme {
    pub(super) const ALL: [Self; 4] = [Self::Looma, Self::MlDsa44, Self::Ecdsa, Self::EcdsaTuned];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Looma => "looma",
            Self::MlDsa44 => "ml-dsa-44",
            Self::Ecdsa => "ecdsa",
            Self::EcdsaTuned => "ecdsa-tuned",
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    FanIn,
    FanOut,
}

impl Shape {
    pub(super) const ALL: [Self; 2] = [Self::FanIn, Self::FanOut];

    pub(super) fn title(self, peers: u16) -> String {
        match self {
            Self::FanIn => format!("{peers} clients, one server"),
            Self::FanOut => format!("One client, {peers} servers"),
        }
    }
}

/// Every party has a key of its own. Dropping this closes the listeners.
pub(super) struct Network {
    pub(super) paths: Arc<[Path]>,
    /// Empty for plain rustls.
    endpoints: Vec<Endpoint>,
    _servers: JoinSet<()>,
}

impl Network {
    pub(super) fn start(
        runtime: &Runtime,
        scheme: Scheme,
        shape: Shape,
        peers: usize,
    ) -> Result<Self> {
        let (algorithm, group) = match scheme {
            Scheme::Looma | Scheme::MlDsa44 => (Algorithm::MlDsa44, Group::X25519MLKEM768),
            Scheme::Ecdsa | Scheme::EcdsaTuned => (Algorithm::EcdsaP256, Group::X25519),
        };
        let authority = Authority::generate("bench root", algorithm)?;
        let mut endpoints = Vec::new();
        let mut party = |name| -> Result<_> {
            let identity = authority.issue(&Request::new(name).algorithm(algorithm))?;
            let trust = authority.trust();
            if matches!(scheme, Scheme::MlDsa44 | Scheme::Ecdsa) {
                return Ok((
                    stock::client_config(Some(&identity), &trust, group)?,
                    stock::server_config(&identity, Some(&trust), group)?,
                ));
            }
            let builder = Endpoint::builder(Credentials::new(trust).identity(identity));
            let endpoint = match scheme {
                Scheme::EcdsaTuned => stock::tuned_classical(builder).build()?,
                _ => builder.build()?,
            };
            endpoints.push(endpoint.clone());
            Ok((endpoint.client_config(), endpoint.server_config()))
        };

        let (client_count, server_count) = match shape {
            Shape::FanIn => (peers, 1),
            Shape::FanOut => (1, peers),
        };
        let (mut servers, mut addresses) = (JoinSet::new(), Vec::new());
        for _ in 0..server_count {
            let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
            addresses.push(listener.local_addr()?);
            servers.spawn_on(
                serve(listener, Arc::new(party(SERVER)?.1).into()),
                runtime.handle(),
            );
        }
        let mut paths = Vec::new();
        for _ in 0..client_count {
            let client = TlsConnector::from(Arc::new(party("client")?.0));
            paths.extend(addresses.iter().map(|&server| Path {
                client: client.clone(),
                server,
            }));
        }
        Ok(Self {
            paths: paths.into(),
            endpoints,
            _servers: servers,
        })
    }

    /// Looma signatures so far: ready, from the seed, and by the owner.
    pub(super) fn tiers(&self) -> [u64; 3] {
        let add = |[ready, seed, owner]: [u64; 3], it: weftls::Stats| {
            [
                ready + it.signed_ready,
                seed + it.signed_seed,
                owner + it.signed_owner,
            ]
        };
        self.endpoints.iter().map(Endpoint::stats).fold([0; 3], add)
    }
}

/// One client and one server.
pub(super) struct Path {
    client: TlsConnector,
    server: SocketAddr,
}

impl Path {
    /// Connects, and waits for the byte that shows that the server has accepted us.
    pub(super) async fn call(&self) -> Result<()> {
        let tcp = TcpStream::connect(self.server).await?;
        tcp.set_nodelay(true)?;
        // A reset leaves no port in TIME_WAIT, where a few seconds of this load would put them all.
        SockRef::from(&tcp).set_linger(Some(Duration::ZERO))?;
        self.client
            .connect(SERVER.try_into()?, tcp)
            .await?
            .read_u8()
            .await?;
        Ok(())
    }
}

/// Whatever fails here fails the client too, which reports it.
async fn serve(listener: TcpListener, acceptor: TlsAcceptor) {
    while let Ok((tcp, _)) = listener.accept().await {
        let acceptor = acceptor.clone();
        tokio::spawn(async move {
            tcp.set_nodelay(true)?;
            let mut tls = acceptor.accept(tcp).await?;
            tls.write_u8(1).await?;
            tls.flush().await?;
            tls.read_u8().await
        });
    }
}

const SERVER: &str = "server";
