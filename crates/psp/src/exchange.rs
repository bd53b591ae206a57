//! Carries each side's association to the other over mutual TLS.
//!
//! Each side makes its receiving association and sends it, installs the peer's, and then sends a
//! start marker: the order that Linux needs. The server reads first, so only an authenticated
//! client can make it spend an SPI.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use weftls::pki::Usage;
use weftls::rustls::pki_types::{ServerName, UnixTime};
use weftls::tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use weftls::{ConnectionInfo, Endpoint, Handshake};

use crate::device::{Association, Device};
use crate::error::Error;
use crate::message::Message;
use crate::version::Version;

/// One host's side of PSP key exchanges, as client and as server.
pub struct Exchange<D> {
    endpoint: Endpoint,
    acceptor: TlsAcceptor,
    connector: TlsConnector,
    device: D,
    version: Version,
}

impl<D: Device> Exchange<D> {
    /// Exchanges keys for `device` with the peers that `endpoint` admits and that use `version`.
    pub fn new(endpoint: &Endpoint, device: D, version: Version) -> Self {
        let (mut server, mut client) = (endpoint.server_config(), endpoint.client_config());
        server.alpn_protocols = vec![ALPN.to_vec()];
        client.alpn_protocols = vec![ALPN.to_vec()];
        Self {
            endpoint: endpoint.clone(),
            acceptor: Arc::new(server).into(),
            connector: Arc::new(client).into(),
            device,
            version,
        }
    }

    /// The device, for [`Device::rotate`].
    pub fn device(&self) -> &D {
        &self.device
    }

    /// Runs the server's side over a new connection. Put a timeout around it.
    pub async fn accept<IO: AsyncRead + AsyncWrite + Unpin>(
        &self,
        io: IO,
    ) -> Result<(D::Tx, D::Rx, Session<IO>), Error> {
        let mut handshake = self.endpoint.handshake();
        let mut stream = handshake
            .drive_async(self.acceptor.accept(io))
            .await?
            .into();
        let info = authenticate(handshake, &stream)?;
        let theirs = self.receive_key(&mut stream).await?;
        let ours = self.send_key(&mut stream).await?;
        self.start(stream, info, ours, theirs).await
    }

    /// Runs the client's side over a new connection. Put a timeout around it.
    pub async fn connect<IO: AsyncRead + AsyncWrite + Unpin>(
        &self,
        server_name: ServerName<'static>,
        io: IO,
    ) -> Result<(D::Tx, D::Rx, Session<IO>), Error> {
        let mut handshake = self.endpoint.handshake();
        let connecting = self.connector.connect(server_name, io);
        let mut stream = handshake.drive_async(connecting).await?.into();
        let info = authenticate(handshake, &stream)?;
        let ours = self.send_key(&mut stream).await?;
        let theirs = self.receive_key(&mut stream).await?;
        self.start(stream, info, ours, theirs).await
    }

    /// Fails if the peer of `session` would no longer be admitted. Then drop its keys.
    ///
    /// Call it after each reload of the endpoint, which may have revoked the peer.
    pub fn recheck<IO>(&self, session: &Session<IO>) -> Result<(), Error> {
        let usage = match session.stream {
            TlsStream::Client(_) => Usage::Server,
            TlsStream::Server(_) => Usage::Client,
        };
        let chain = session
            .stream
            .get_ref()
            .1
            .peer_certificates()
            .unwrap_or_default();
        Ok(self.endpoint.recheck_peer(chain, usage, UnixTime::now())?)
    }

    async fn send_key(
        &self,
        stream: &mut (impl AsyncWrite + Unpin),
    ) -> Result<(D::Rx, u32), Error> {
        let (rx, association) = self.device.rx_assoc(self.version)?;
        let spi = association.spi();
        Message::Key(association).write(stream).await?;
        Ok((rx, spi))
    }

    async fn receive_key(
        &self,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    ) -> Result<Association, Error> {
        match Message::read(stream).await? {
            Message::Key(association) if association.version() == self.version => Ok(association),
            Message::Key(_) | Message::OtherVersion => {
                // A courtesy, and the peer may have gone already.
                let _ = Message::OtherVersion.write(stream).await;
                Err(Error::OtherVersion(self.version))
            }
            Message::Start(_) => Err(Error::Invalid("the start marker came before the key")),
        }
    }

    async fn start<IO: AsyncRead + AsyncWrite + Unpin>(
        &self,
        mut stream: TlsStream<IO>,
        info: ConnectionInfo,
        (rx, own_spi): (D::Rx, u32),
        theirs: Association,
    ) -> Result<(D::Tx, D::Rx, Session<IO>), Error> {
        let marker = Message::Start(theirs.spi());
        let tx = self.device.tx_assoc(theirs)?;
        marker.write(&mut stream).await?;
        if !matches!(Message::read(&mut stream).await?, Message::Start(spi) if spi == own_spi) {
            return Err(Error::Invalid("expected a start marker for our SPI"));
        }
        let session = Session {
            stream,
            info,
            rotated: Some(Box::pin(self.device.rotated(&rx))),
        };
        Ok((tx, rx, session))
    }
}

impl<D> fmt::Debug for Exchange<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exchange")
            .field("version", &self.version)
            .finish_non_exhaustive()
    }
}

/// The connection that carried an exchange. It stays open only to say when the next one is due.
pub struct Session<IO> {
    stream: TlsStream<IO>,
    info: ConnectionInfo,
    /// `None` once a new exchange is due.
    rotated: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
}

impl<IO: AsyncRead + AsyncWrite + Unpin> Session<IO> {
    /// Who holds the other end of the keys.
    pub fn info(&self) -> &ConnectionInfo {
        &self.info
    }

    /// Resolves when either device has rotated, or the peer has dropped its session.
    ///
    /// Both sides wait on this, and the client then connects again. The old keys work until the
    /// next rotation, so no packet need be lost. It is safe to cancel.
    pub async fn renewal_due(&mut self) {
        if let Some(rotated) = &mut self.rotated {
            tokio::select! {
                () = rotated => {}
                _ = self.stream.read_u8() => {}
            }
            self.rotated = None;
        }
        // The close is what tells the peer. If it fails, the peer sees that failure as well.
        let _ = self.stream.shutdown().await;
    }
}

impl<IO> fmt::Debug for Session<IO> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("info", &self.info)
            .finish_non_exhaustive()
    }
}

fn authenticate<IO>(handshake: Handshake, stream: &TlsStream<IO>) -> Result<ConnectionInfo, Error> {
    let connection = stream.get_ref().1;
    let info = handshake.finish(connection)?;
    // rustls lets a peer through that names no protocol at all.
    if connection.alpn_protocol() != Some(ALPN) {
        return Err(Error::Invalid("the peer did not negotiate weftls-psp/1"));
    }
    match info.peer() {
        Some(_) => Ok(info),
        None => Err(Error::Invalid("the peer presented no certificate")),
    }
}

const ALPN: &[u8] = b"weftls-psp/1";
