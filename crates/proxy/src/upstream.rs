//! The server that a client connects to.

use std::future::poll_fn;
use std::io::ErrorKind;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use tokio::io::{AsyncBufRead, AsyncWriteExt};
use tokio::time::timeout;
use tokio_rustls::client::TlsStream;
use weftls::internal::first_root_start;
use weftls::rustls::pki_types::{ServerName, UnixTime};
use weftls::{ConnectionInfo, Endpoint};

use crate::address::Address;
use crate::handshake::{ConnectError, late_refusal};
use crate::reload::time;
use crate::socket::Socket;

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
    pub fn quic(mut self, enabled: bool) -> Self {
        self.quic = enabled;
        self
    }

    /// The same server, at one of the addresses of its name.
    pub(crate) fn at(&self, address: Address) -> Self {
        Self {
            address,
            ..self.clone()
        }
    }

    /// Dials a stream socket, and runs our side of the handshake.
    pub(crate) async fn connect(
        &self,
        endpoint: &Endpoint,
        limit: Duration,
    ) -> Result<(TlsStream<Socket>, ConnectionInfo), ConnectError> {
        check_clock(endpoint)?;
        let attempt = async || {
            let socket = Socket::dial(&self.address).await;
            let socket = socket.map_err(ConnectError::Dial)?;
            let (stream, info) = endpoint.connect(self.server_name.clone(), socket).await?;
            stream.get_ref().0.reset_unless_finished();
            Ok((stream, info))
        };
        let attempts = async {
            match attempt().await {
                // Both sides have noted it, and sign with their own keys next time.
                Err(ConnectError::Handshake(error)) if error.is_clock_skew() => attempt().await,
                outcome => outcome,
            }
        };
        let outcome = timeout(limit, attempts).await;
        outcome.unwrap_or(Err(ConnectError::Timeout(limit)))
    }
}

/// A handshake that is bound to fail is not worth its bytes, as on a gateway that starts at 1970.
pub(crate) fn check_clock(endpoint: &Endpoint) -> Result<(), ConnectError> {
    let start = first_root_start(endpoint).filter(|start| UnixTime::now() < *start);
    start.map_or(Ok(()), |start| Err(ConnectError::Clock(time(start))))
}

/// Fails if the server breaks off a new connection within `patience`. Nothing is sent or consumed.
///
/// A refusal of our certificate, or a backend that is down, shows only after the handshake.
pub(crate) async fn await_hang_up(
    stream: &mut TlsStream<Socket>,
    patience: Duration,
) -> Result<(), ConnectError> {
    let has_ended =
        poll_fn(|cx| (Pin::new(&mut *stream).poll_fill_buf(cx)).map_ok(<[u8]>::is_empty));
    match timeout(patience, has_ended).await {
        Ok(Ok(true)) => Err(ConnectError::HungUp),
        Ok(Err(error)) => Err(ConnectError::late(error)),
        Ok(Ok(false)) | Err(_) => Ok(()),
    }
}

/// Closes our side, and says whether the server shows within `patience` that it has accepted us.
///
/// A TLS 1.3 client finishes before the server has seen its certificate, and the protocol has no
/// word for "accepted". The verdict is an alert, or else data or a close. A ticket also shows that
/// we are admitted, but comes before a server proxy dials its backend.
pub(crate) async fn await_verdict(
    stream: &mut TlsStream<Socket>,
    patience: Duration,
    ticket_suffices: bool,
) -> Result<bool, ConnectError> {
    let verdict = async {
        // If the server has already hung up, its alert is still there to be read.
        let _ = stream.shutdown().await;
        poll_fn(|cx| {
            let read = Pin::new(&mut *stream).poll_fill_buf(cx).map_ok(drop);
            match stream.get_ref().1.tls13_tickets_received() {
                0 => read,
                _ if !ticket_suffices => read,
                _ if matches!(&read, Poll::Ready(Err(e)) if late_refusal(e).is_some()) => read,
                _ => Poll::Ready(Ok(())),
            }
        })
        .await
    };
    match timeout(patience, verdict).await {
        Ok(Ok(())) => Ok(true),
        Ok(Err(error)) if error.kind() != ErrorKind::UnexpectedEof => {
            Err(ConnectError::late(error))
        }
        Ok(Err(_)) | Err(_) => Ok(false),
    }
}
