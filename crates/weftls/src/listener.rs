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
use tokio::time::{Sleep, sleep, timeout};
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
/// A handshake gets 10 seconds. Past 512 at once the oldest is dropped, so idle clients cannot
/// keep real ones out. Failed ones are logged through `tracing`, at debug level.
#[derive(Debug)]
pub struct Listener {
    endpoint: Endpoint,
    tcp: TcpListener,
    handshakes: JoinSet<Option<Accepted>>,
    by_age: VecDeque<AbortHandle>,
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

    fn start(&mut self, tcp: TcpStream, address: SocketAddr) {
        if self.by_age.len() >= MAX_PENDING {
            self.by_age.retain(|handshake| !handshake.is_finished());
        }
        if self.by_age.len() >= MAX_PENDING {
            self.by_age.pop_front().inspect(AbortHandle::abort);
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
        self.by_age.push_back(self.handshakes.spawn(async move {
            let result = handshake.await;
            result
                .inspect_err(|error| tracing::debug!(%address, %error, "handshake failed"))
                .ok()
        }));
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
/// Half of the usual limit on file descriptors.
const MAX_PENDING: usize = 512;
const PAUSE: Duration = Duration::from_millis(100);
