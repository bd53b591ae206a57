//! Handshakes over tokio streams.

use std::sync::Arc;

use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsConnector, client, server};

use crate::endpoint::Endpoint;
use crate::facts::{Role, note};
use crate::handshake::{ConnectionInfo, Handshake};
use crate::refusal::HandshakeError;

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
        let mut handshake = Handshake::new(self.shared.clone(), Some(Role::Client));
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
        let new_dialler = || Box::new(self.dialler(self.provider.clone()));
        let connector =
            TlsConnector::from(self.configs.dialler.get_or_init(new_dialler).next_config());
        let mut handshake = Handshake::new(self.shared.clone(), Some(Role::Server));
        let connecting = handshake.watch(|| {
            note(|facts| facts.server_name = Some(server_name.to_str().into()));
            connector.connect(server_name, io)
        });
        let stream = handshake.drive_async(connecting).await?;
        let info = handshake.finish(stream.get_ref().1)?;
        Ok((stream, info))
    }
}
