//! One row of the benchmark: a client, a server, and a handshake between them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use rustls::HandshakeKind;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use weftls::quic::transport_config;
use weftls::{Credentials, Endpoint, Group, Looma, Require};
use weftls_pki::{Algorithm, Authority, Identity, Request, Trust};

use super::model::Link;
use super::relay::{ANY_PORT, Relay};
use crate::stock;

pub(super) struct Pki {
    trust: Trust,
    server: Identity,
    client: Identity,
}

impl Pki {
    pub(super) fn new(algorithm: Algorithm) -> Result<Self> {
        let ca = Authority::generate("bench root", algorithm)?;
        Ok(Self {
            trust: ca.trust(),
            server: ca.issue(&Request::new(SERVER_NAME).algorithm(algorithm))?,
            client: ca.issue(&Request::new("client").algorithm(algorithm))?,
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Signer {
    Stock,
    Weftls(Looma),
    /// Nobody signs: the client comes back with a ticket.
    StockResumed,
    WeftlsResumed,
}

impl Signer {
    /// Hybrid mode needs a client certificate. Without Looma, weftls differs from stock on the
    /// wire only in the padding that it adds under QUIC. Resumption is measured over TCP only.
    pub(super) fn worth_comparing(mutual: bool, quic: bool) -> impl Iterator<Item = Self> {
        let modes = [
            quic.then_some(Looma::Off),
            Some(Looma::Dual),
            mutual.then_some(Looma::Hybrid),
        ];
        let resumed = [Self::StockResumed, Self::WeftlsResumed];
        [Self::Stock]
            .into_iter()
            .chain(modes.into_iter().flatten().map(Self::Weftls))
            .chain(resumed.into_iter().filter(move |_| !quic))
    }

    fn resumes(self) -> bool {
        matches!(self, Self::StockResumed | Self::WeftlsResumed)
    }

    pub(super) fn name(self) -> String {
        match self {
            Self::Stock => "stock".into(),
            Self::Weftls(mode) => format!("looma-{mode}"),
            Self::StockResumed => "stock-resumed".into(),
            Self::WeftlsResumed => "looma-resumed".into(),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Transport {
    Tcp,
    Quic { reconnect: bool },
}

#[derive(Clone, Copy, Default)]
pub(super) struct Sample {
    pub(super) client: Duration,
    pub(super) both: Duration,
    pub(super) bytes_up: usize,
    pub(super) bytes_down: usize,
    resumed: bool,
}

pub(super) struct Variant {
    pub(super) group: Group,
    pub(super) mutual: bool,
    pub(super) signer: Signer,
    transport: Transport,
    server: Arc<rustls::ServerConfig>,
    client: Arc<rustls::ClientConfig>,
    /// The server and the client, unless they are stock.
    endpoints: Option<(Endpoint, Endpoint)>,
}

impl Variant {
    pub(super) fn new(
        pki: &Pki,
        group: Group,
        mutual: bool,
        signer: Signer,
        transport: Transport,
    ) -> Result<Self> {
        let client_identity = mutual.then_some(&pki.client);
        let (server, client, endpoints) = match signer {
            Signer::Stock | Signer::StockResumed => {
                let mut server =
                    stock::server_config(&pki.server, mutual.then_some(&pki.trust), group)?;
                let mut client = stock::client_config(client_identity, &pki.trust, group)?;
                if signer.resumes() {
                    stock::allow_resumption(&mut client, &mut server);
                }
                (server, client, None)
            }
            Signer::Weftls(_) | Signer::WeftlsResumed => {
                let looma = match signer {
                    Signer::Weftls(mode) => mode,
                    _ => Looma::default(),
                };
                let endpoint = |identity: Option<&Identity>| {
                    let trusting = Credentials::new(pki.trust.clone());
                    Endpoint::builder(
                        identity
                            .cloned()
                            .into_iter()
                            .fold(trusting, Credentials::identity),
                    )
                    .require(Require::Any)
                    .groups([group])
                    .looma(looma)
                    .resumption(signer.resumes())
                    .client_auth(mutual)
                    .build()
                };
                let (server, client) = (endpoint(Some(&pki.server))?, endpoint(client_identity)?);
                (
                    server.server_config(),
                    client.client_config(),
                    Some((server, client)),
                )
            }
        };
        Ok(Self {
            group,
            mutual,
            signer,
            transport,
            server: Arc::new(server),
            client: Arc::new(client),
            endpoints,
        })
    }

    /// The name of the row that differs from this one at most in its signer.
    pub(super) fn name(&self, signer: Signer) -> String {
        let sides = if self.mutual { "mutual" } else { "server-only" };
        format!("{sides}/{}/{}", self.group, signer.name())
    }

    /// Fills the caches, and lets receipts and tickets travel.
    pub(super) async fn warm_up(&self) -> Result<()> {
        for _ in 0..3 {
            self.over_tcp(Link::IDEAL).await?;
        }
        Ok(())
    }

    pub(super) async fn measure(&self, link: Link) -> Result<Sample> {
        let fallbacks = || {
            self.endpoints
                .as_ref()
                .map(|(a, b)| a.stats().signed_owner + b.stats().signed_owner)
        };
        let before = fallbacks();
        let sample = timeout(TIME_LIMIT, async {
            match self.transport {
                Transport::Tcp => self.over_tcp(link).await,
                Transport::Quic { reconnect } => self.over_quic(link, reconnect).await,
            }
        });
        let sample = sample.await.context("the handshake did not finish")??;
        ensure!(fallbacks() == before, "Looma had no one-time key");
        ensure!(
            sample.resumed == self.signer.resumes(),
            "the handshake was not of the kind being measured"
        );
        Ok(sample)
    }

    async fn over_tcp(&self, link: Link) -> Result<Sample> {
        let (relay, near, far) = Relay::stream(link);
        let name = SERVER_NAME.try_into()?;
        let connecting = async {
            Ok(TlsConnector::from(self.client.clone())
                .connect(name, near)
                .await?)
        };
        let accepting = async { Ok(TlsAcceptor::from(self.server.clone()).accept(far).await?) };
        let (mut sample, mut connected, mut accepted) = time(&relay, connecting, accepting).await?;
        sample.resumed = connected.get_ref().1.handshake_kind() == Some(HandshakeKind::Resumed);
        if self.signer.resumes() {
            // The next tickets follow the handshake. They hold nobody up, but their bytes count.
            accepted.shutdown().await?;
            connected.read_to_end(&mut Vec::new()).await?;
            (sample.bytes_up, sample.bytes_down) = relay.bytes();
        }
        Ok(sample)
    }

    async fn over_quic(&self, link: Link, reconnect: bool) -> Result<Sample> {
        let (server_config, client_config) = self.quic_configs()?;
        let server = quinn::Endpoint::server(server_config, ANY_PORT)?;
        let mut client = quinn::Endpoint::client(ANY_PORT)?;
        client.set_default_client_config(client_config);
        let handshake = async |link| {
            let (relay, address) =
                Relay::datagrams(link, client.local_addr()?, server.local_addr()?).await?;
            let connecting = async { Ok(client.connect(address, SERVER_NAME)?.await?) };
            let accepting =
                async { Ok(server.accept().await.context("the socket closed")?.await?) };
            anyhow::Ok((time(&relay, connecting, accepting).await?, relay))
        };
        if reconnect {
            let ((_, connection, _accepted), _relay) = handshake(Link::IDEAL).await?;
            while connection.stats().frame_rx.new_token == 0 {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        }
        Ok(handshake(link).await?.0.0)
    }

    /// New each time, so that the client has no token.
    fn quic_configs(&self) -> Result<(quinn::ServerConfig, quinn::ClientConfig)> {
        if let Some((server, client)) = &self.endpoints {
            return Ok((
                server.quic_server_config(&[]),
                client.quic_client_config(&[]),
            ));
        }
        let transport = Arc::new(transport_config());
        let mut server = quinn::ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(
            self.server.clone(),
        )?));
        let mut client =
            quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(self.client.clone())?));
        server.transport_config(transport.clone());
        client.transport_config(transport);
        Ok((server, client))
    }
}

/// Runs both sides of a handshake, and returns their connections too.
async fn time<C, S>(
    relay: &Relay,
    connecting: impl Future<Output = Result<C>>,
    accepting: impl Future<Output = Result<S>>,
) -> Result<(Sample, C, S)> {
    let start = Instant::now();
    let connecting = async { Ok((connecting.await?, start.elapsed())) };
    let ((connected, client), accepted) = tokio::try_join!(connecting, accepting)?;
    let (bytes_up, bytes_down) = relay.bytes();
    let sample = Sample {
        client,
        both: start.elapsed(),
        bytes_up,
        bytes_down,
        resumed: false,
    };
    Ok((sample, connected, accepted))
}

const SERVER_NAME: &str = "server";
/// The largest handshake on the slowest link takes about a minute and a half.
const TIME_LIMIT: Duration = Duration::from_secs(180);
