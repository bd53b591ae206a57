//! Connecting to a server, and finding out whether it accepts us.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use tokio::io::{AsyncBufRead, AsyncWriteExt};
use tokio::time::{Instant, timeout};
use tokio_rustls::client::TlsStream;
use weftls::{ConnectionInfo, Endpoint};

use crate::handshake::{ConnectError, late_refusal};
use crate::socket::Socket;
use crate::upstream::{Probe, Upstream};

impl Upstream {
    /// Connects, sends no data, and finds out whether the server accepts us.
    ///
    /// A TLS 1.3 client finishes before the server has seen its certificate, and the protocol has
    /// no word for "accepted". So this closes its side and waits for a verdict: an alert, or else
    /// a ticket, data or a close. After a second and two more handshake times it stops waiting.
    pub async fn probe(&self, endpoint: &Endpoint, limit: Duration) -> Result<Probe, ConnectError> {
        self.await_verdict(endpoint, limit, PROBE_PATIENCE, true)
            .await
    }

    /// A ticket shows that we are admitted, but comes before a server proxy dials its backend.
    pub(crate) async fn await_verdict(
        &self,
        endpoint: &Endpoint,
        limit: Duration,
        patience: Duration,
        ticket_suffices: bool,
    ) -> Result<Probe, ConnectError> {
        if self.quic {
            return crate::quic::client::probe(self, endpoint, limit, patience).await;
        }
        let started = Instant::now();
        let (mut stream, info) = self.connect(endpoint, limit).await?;
        let elapsed = started.elapsed();

        let verdict = async {
            // If the server has already hung up, its alert is still there to be read.
            let _ = stream.shutdown().await;
            poll_fn(|cx| {
                let read = Pin::new(&mut stream).poll_fill_buf(cx).map_ok(drop);
                match stream.get_ref().1.tls13_tickets_received() {
                    0 => read,
                    _ if !ticket_suffices => read,
                    _ if matches!(&read, Poll::Ready(Err(e)) if late_refusal(e).is_some()) => read,
                    _ => Poll::Ready(Ok(())),
                }
            })
            .await
        };
        let confirmed = match timeout(patience + 2 * elapsed, verdict).await {
            Ok(Ok(())) => true,
            Ok(Err(error)) if error.kind() != io::ErrorKind::UnexpectedEof => {
                return Err(ConnectError::late(error));
            }
            Ok(Err(_)) | Err(_) => false,
        };
        Ok(Probe {
            info,
            elapsed,
            confirmed,
        })
    }

    pub(crate) async fn connect(
        &self,
        endpoint: &Endpoint,
        limit: Duration,
    ) -> Result<(TlsStream<Socket>, ConnectionInfo), ConnectError> {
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

const PROBE_PATIENCE: Duration = Duration::from_secs(1);
