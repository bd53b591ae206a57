//! A TCP listener that yields connections once they are authenticated.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, Sleep, sleep, sleep_until, timeout};
use tokio_rustls::server::TlsStream;

use crate::endpoint::Endpoint;
use crate::handshake::ConnectionInfo;

#[cfg(feature = "axum")]
mod axum;
#[cfg(feature = "tonic")]
mod tonic;

impl Endpoint {
    /// Runs the handshakes of all who connect to `tcp`, side by side.
    pub fn listen(&self, tcp: TcpListener) -> Listener {
        Listener {
            endpoint: self.clone(),
            tcp,
            handshakes: JoinSet::new(),
            by_age: VecDeque::new(),
            pause: None,
        }
    }
}

/// Authenticated connections, from [`Endpoint::listen`].
///
/// A handshake gets 10 seconds. Past 512 at once, the oldest makes way as soon as it has had half
/// a second, so idle clients cannot keep real ones out. Failures are logged through `tracing`, at
/// debug level.
#[derive(Debug)]
pub struct Listener {
    endpoint: Endpoint,
    tcp: TcpListener,
    handshakes: JoinSet<Option<Accepted>>,
    by_age: VecDeque<(Instant, AbortHandle)>,
    pause: Option<Pin<Box<Sleep>>>,
}

impl Listener {
    /// The next connection whose handshake has succeeded. Cancelling this loses none.
    pub async fn accept(&mut self) -> Accepted {
        std::future::poll_fn(|context| self.poll_accept(context)).await
    }

    /// The address that it listens on.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }

    fn poll_accept(&mut self, context: &mut Context<'_>) -> Poll<Accepted> {
        loop {
            while let Poll::Ready(Some(finished)) = self.handshakes.poll_join_next(context) {
                if let Ok(Some(accepted)) = finished {
                    return Poll::Ready(accepted);
                }
            }
            if let Some(pause) = &mut self.pause {
                std::task::ready!(pause.as_mut().poll(context));
                self.pause = None;
            }
            if let Some(time) = self.time_of_room() {
                self.pause = Some(Box::pin(sleep_until(time.min(Instant::now() + PAUSE))));
                continue;
            }
            match std::task::ready!(self.tcp.poll_accept(context)) {
                Ok((tcp, address)) => self.start(tcp, address),
                // Mostly a lack of file descriptors, which trying again at once cannot cure.
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    self.pause = Some(Box::pin(sleep(PAUSE)));
                }
            }
        }
    }

    /// When there will be room for another handshake, unless there is now.
    fn time_of_room(&mut self) -> Option<Instant> {
        if self.by_age.len() >= MAX_PENDING {
            self.by_age
                .retain(|(_, handshake)| !handshake.is_finished());
        }
        let (started, _) = self
            .by_age
            .front()
            .filter(|_| self.by_age.len() >= MAX_PENDING)?;
        Some(*started + GRACE).filter(|time| Instant::now() < *time)
    }

    fn start(&mut self, tcp: TcpStream, address: SocketAddr) {
        if self.by_age.len() >= MAX_PENDING {
            self.by_age
                .pop_front()
                .inspect(|(_, oldest)| oldest.abort());
        }
        let endpoint = self.endpoint.clone();
        let handshake = async move {
            tcp.set_nodelay(true)?;
            let (stream, info) = timeout(HANDSHAKE_TIMEOUT, endpoint.accept(tcp)).await??;
            io::Result::Ok(Accepted {
                stream,
                info,
                address,
            })
        };
        let task = self.handshakes.spawn(async move {
            let result = handshake.await;
            result
                .inspect_err(|error| tracing::debug!(%address, %error, "handshake failed"))
                .ok()
        });
        self.by_age.push_back((Instant::now(), task));
    }
}

/// A connection from a [`Listener`]. It reads and writes plaintext.
#[derive(Debug)]
pub struct Accepted {
    stream: TlsStream<TcpStream>,
    info: ConnectionInfo,
    address: SocketAddr,
}

impl Accepted {
    /// Who the peer is, and how the connection was secured.
    pub fn info(&self) -> &ConnectionInfo {
        &self.info
    }

    /// Where the peer connected from.
    pub fn peer_addr(&self) -> SocketAddr {
        self.address
    }
}

impl AsyncRead for Accepted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Accepted {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Half of the usual limit on file descriptors. A test holds both ends, so it gets fewer.
const MAX_PENDING: usize = if cfg!(test) { 4 } else { 512 };
const GRACE: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(100);

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;
    use weftls_pki::{Algorithm, Authority, Request};

    use super::*;
    use crate::Credentials;

    #[tokio::test]
    async fn the_oldest_idle_client_makes_way_for_a_real_one() {
        let ca = Authority::generate("root", Algorithm::MlDsa44).unwrap();
        let credentials =
            Credentials::new(ca.trust()).identity(ca.issue(&Request::new("both")).unwrap());
        let endpoint = Endpoint::builder(credentials).build().unwrap();
        let mut listener = endpoint.listen(TcpListener::bind("127.0.0.1:0").await.unwrap());
        let mut clients = Vec::new();
        for _ in 0..=MAX_PENDING {
            clients.push(
                TcpStream::connect(listener.local_addr().unwrap())
                    .await
                    .unwrap(),
            );
        }
        let real = endpoint.connect("both".try_into().unwrap(), clients.pop().unwrap());
        tokio::join!(listener.accept(), real).1.unwrap();
        assert_eq!(clients[0].read(&mut [0]).await.unwrap(), 0);
        assert!(clients[1].try_read(&mut [0]).is_err(), "it is still open");
    }
}
