//! TCP and unix streams behind one type.

use std::fmt;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;

use crate::Address;
use crate::buffer::Chunk;
use crate::relay::Leg;

/// A connected TCP or unix stream.
pub struct Socket {
    stream: Stream,
    /// rustls asks for 4 KiB at a time, which would cost a system call each.
    read_ahead: Option<Chunk>,
}

impl Socket {
    /// Connects, resolving a name afresh and trying its addresses in turn.
    pub(crate) async fn dial(address: &Address) -> io::Result<Self> {
        let stream = match address {
            Address::Ip(address) => TcpStream::connect(address).await?,
            Address::Name(host, port) => dial_name(host, *port).await?,
            Address::Unix(path) => return Ok(UnixStream::connect(path).await?.into()),
            Address::Systemd(_) => return Err(io::Error::other("systemd sockets only listen")),
        };
        tune(SockRef::from(&stream), address)?;
        Ok(stream.into())
    }

    /// Makes closing send a reset, until the write side has been shut down in good order.
    ///
    /// The kernel holds this setting, so it covers a killed process too.
    pub(crate) fn reset_unless_finished(&self) {
        self.set_linger(Some(Duration::ZERO));
    }

    /// Waits for the peer's first byte. False means that it left without sending one.
    pub(crate) async fn has_input(&mut self) -> bool {
        let first = std::future::poll_fn(|cx| self.stream.poll_chunk(cx)).await;
        self.read_ahead = first.ok().flatten();
        self.read_ahead.is_some()
    }

    /// The bytes that have been received, but not yet read.
    pub(crate) fn unread(&self) -> &[u8] {
        self.read_ahead.as_ref().map_or(&[], Chunk::bytes)
    }

    /// The address that the peer connected to.
    pub(crate) fn local_address(&self) -> Option<SocketAddr> {
        match &self.stream {
            Stream::Tcp(stream) => stream.local_addr().ok(),
            Stream::Unix(_) => None,
        }
    }

    fn set_linger(&self, linger: Option<Duration>) {
        if let Stream::Tcp(stream) = &self.stream {
            // This fails only on a connection that is already dead.
            let _ = SockRef::from(stream).set_linger(linger);
        }
    }

    fn writer(&mut self) -> Pin<&mut (dyn AsyncWrite + Unpin)> {
        match &mut self.stream {
            Stream::Tcp(stream) => Pin::new(stream),
            Stream::Unix(stream) => Pin::new(stream),
        }
    }
}

impl Leg for Socket {
    #[cfg(target_os = "linux")]
    fn has_unsent(&self) -> bool {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};

        let Stream::Tcp(stream) = &self.stream else {
            return false;
        };
        // With a low-water mark of one byte, a socket is writable only once its queue is empty.
        let mut sockets = [PollFd::new(stream, PollFlags::OUT)];
        SockRef::from(stream).set_tcp_notsent_lowat(1).is_ok()
            && poll(&mut sockets, Some(&Timespec::default())) == Ok(0)
    }
}

impl fmt::Debug for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stream.fmt(f)
    }
}

impl From<TcpStream> for Socket {
    fn from(stream: TcpStream) -> Self {
        Self {
            stream: Stream::Tcp(stream),
            read_ahead: None,
        }
    }
}

impl From<UnixStream> for Socket {
    fn from(stream: UnixStream) -> Self {
        Self {
            stream: Stream::Unix(stream),
            read_ahead: None,
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        output: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, read_ahead } = self.get_mut();
        if read_ahead.is_none() {
            if output.remaining() >= LARGE_READ {
                return match stream {
                    Stream::Tcp(stream) => Pin::new(stream).poll_read(cx, output),
                    Stream::Unix(stream) => Pin::new(stream).poll_read(cx, output),
                };
            }
            *read_ahead = ready!(stream.poll_chunk(cx))?;
        }
        if let Some(chunk) = read_ahead {
            let count = chunk.bytes().len().min(output.remaining());
            output.put_slice(&chunk.bytes()[..count]);
            if chunk.consume(count) {
                *read_ahead = None;
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.writer().poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.writer().poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // The stream is whole, so the kernel may go on delivering it after we close.
        self.set_linger(None);
        self.writer().poll_shutdown(cx)
    }
}

/// Sets the options that every TCP socket gets. Accepted sockets inherit their listener's.
pub(crate) fn tune(socket: SockRef<'_>, address: &Address) -> io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    // A peer on this machine cannot vanish unnoticed.
    if address.is_local() {
        return Ok(());
    }
    socket.set_tcp_keepalive(
        &TcpKeepalive::new()
            .with_time(KEEPALIVE_IDLE)
            .with_interval(KEEPALIVE_INTERVAL),
    )
}

#[derive(Debug)]
enum Stream {
    Tcp(TcpStream),
    Unix(UnixStream),
}

impl Stream {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Chunk>>> {
        match self {
            Self::Tcp(stream) => Chunk::poll_read(stream, cx),
            Self::Unix(stream) => Chunk::poll_read(stream, cx),
        }
    }
}

async fn dial_name(host: &str, port: u16) -> io::Result<TcpStream> {
    let addresses = tokio::net::lookup_host((host, port)).await?.collect();
    dial_resolved(&Address::Name(host.into(), port), addresses).await
}

async fn dial_resolved(name: &Address, mut addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    if name.is_local() {
        // The plaintext guard took the name's word, and a resolver may say otherwise.
        addresses.retain(|address| Address::Ip(*address).is_local());
    }
    let Some((last, others)) = addresses.split_last() else {
        return Err(io::Error::other("the name has no address"));
    };
    for address in others {
        if let Ok(Ok(stream)) = timeout(TIME_PER_ADDRESS, TcpStream::connect(address)).await {
            return Ok(stream);
        }
    }
    TcpStream::connect(last).await
}

/// A caller with this much room gains nothing from reading ahead.
const LARGE_READ: usize = 32 << 10;
/// So that one unreachable address does not use up the whole connect timeout.
const TIME_PER_ADDRESS: Duration = Duration::from_secs(2);
const KEEPALIVE_IDLE: Duration = Duration::from_secs(60);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn localhost_is_dialled_on_loopback_whatever_the_resolver_says() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let loopback = listener.local_addr().unwrap();
        // This is no loopback address, and yet it leads only to our own listener.
        let other = SocketAddr::from(([0, 0, 0, 0], loopback.port()));
        let name = |host: &str| Address::Name(host.into(), loopback.port());

        dial_resolved(&name("db"), vec![other]).await.unwrap();
        let refused = dial_resolved(&name("LocalHost"), vec![other]).await;
        assert_eq!(refused.unwrap_err().to_string(), "the name has no address");
        let mixed = dial_resolved(&name("localhost"), vec![other, loopback]).await;
        assert_eq!(mixed.unwrap().peer_addr().unwrap(), loopback);
    }
}
