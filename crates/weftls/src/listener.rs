//! A TCP listener that yields connections once they are authenticated.

use std::fmt;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::server::TlsStream;

use crate::admission::{Admission, Slot};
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
            admission: Admission::new(usize::MAX, MAX_PENDING),
            arriving: None,
        }
    }
}

/// Authenticated connections, from [`Endpoint::listen`].
///
/// A handshake gets 10 seconds. Past 512 at once, a client that has sent nothing in half a second
/// makes way, or else one that has not finished in two, so idle clients cannot keep real ones out.
/// Failures are logged through `tracing`, at debug level.
pub struct Listener {
    endpoint: Endpoint,
    tcp: TcpListener,
    handshakes: JoinSet<Option<Accepted>>,
    admission: Arc<Admission>,
    /// No further connection is accepted until this has finished.
    arriving: Option<Arriving>,
}

/// A connection that waits for room, or a pause that yields none.
type Arriving = Pin<Box<dyn Future<Output = Option<(TcpStream, SocketAddr, Slot)>> + Send + Sync>>;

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
            if let Some(arriving) = &mut self.arriving {
                let admitted = ready!(arriving.as_mut().poll(context));
                self.arriving = None;
                if let Some((tcp, address, slot)) = admitted {
                    self.start(tcp, address, slot);
                }
                continue;
            }
            self.arriving = Some(match ready!(self.tcp.poll_accept(context)) {
                Ok((tcp, address)) => {
                    let admission = self.admission.clone();
                    Box::pin(
                        async move { Some((tcp, address, admission.admit(Some(address)).await?)) },
                    )
                }
                // Mostly a lack of file descriptors, which trying again at once cannot cure.
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    Box::pin(async {
                        sleep(PAUSE).await;
                        None
                    })
                }
            });
        }
    }

    fn start(&mut self, tcp: TcpStream, address: SocketAddr, mut slot: Slot) {
        let endpoint = self.endpoint.clone();
        let handshake = async move {
            let evicted = || io::Error::other("evicted to make room for other clients");
            tcp.set_nodelay(true)?;
            (slot.unless_evicted(tcp.readable()).await).ok_or_else(evicted)??;
            slot.heard();
            let accepted = slot.unless_evicted(endpoint.accept(tcp)).await;
            let (stream, info) = accepted.ok_or_else(evicted)??;
            io::Result::Ok(Accepted {
                stream,
                info,
                address,
            })
        };
        self.handshakes.spawn(async move {
            let result = timeout(HANDSHAKE_TIMEOUT, handshake).await;
            (result.unwrap_or_else(|elapsed| Err(elapsed.into())))
                .inspect_err(|error| tracing::debug!(%address, %error, "handshake failed"))
                .ok()
        });
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Listener").field("tcp", &self.tcp)).finish_non_exhaustive()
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
