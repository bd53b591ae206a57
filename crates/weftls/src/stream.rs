//! Handshakes over tokio streams.

use std::sync::Arc;

use once_cell::race::OnceBox;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use crate::endpoint::Endpoint;
use crate::error::HandshakeError;
use crate::handshake::{ConnectionInfo, note};

impl Endpoint {
    /// Runs the server's side of a handshake. Put a timeout around it.
    pub async fn accept<IO: AsyncRead + AsyncWrite + Unpin>(
        &self,
        io: IO,
    ) -> Result<(server::TlsStream<IO>, ConnectionInfo), HandshakeError> {
        let acceptor = self
            .configs
            .acceptor
            .get_or_init(|| Box::new(Arc::new(self.server_config()).into()));
        let mut handshake = self.handshake();
        let stream = handshake.drive_async(acceptor.accept(io)).await?;
        let info = handshake.finish(stream.get_ref().1)?;
        Ok((stream, info))
    }

    /// Runs the client's side of a handshake. Put a timeout around it.
    ///
    /// In TLS 1.3 the client finishes first, so a server's refusal of our certificate arrives as
    /// an error on the first read.
    pub async fn connect<IO: AsyncRead + AsyncWrite + Unpin>(
        &self,
        server_name: ServerName<'static>,
        io: IO,
    ) -> Result<(client::TlsStream<IO>, ConnectionInfo), HandshakeError> {
        let connector = self
            .configs
            .connector
            .get_or_init(|| Box::new(Arc::new(self.client_config()).into()));
        let mut handshake = self.handshake();
        handshake.watch(|| note(|facts| facts.server_name = Some(server_name.to_str().into())));
        let stream = handshake
            .drive_async(connector.connect(server_name, io))
            .await?;
        let info = handshake.finish(stream.get_ref().1)?;
        Ok((stream, info))
    }
}

/// Kept between connections, because sessions and group hints live in a configuration.
///
/// These cells have no lock, which a forked child could inherit while it is held.
#[derive(Default)]
pub(crate) struct Configs {
    acceptor: OnceBox<TlsAcceptor>,
    connector: OnceBox<TlsConnector>,
}
