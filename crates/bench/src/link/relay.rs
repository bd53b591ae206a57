//! Relays that hold each packet back until the model says that it arrives.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf, duplex, split};
use tokio::net::UdpSocket;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::model::{Link, SlowStart, Wire};

/// A link between one client and one server. Dropping it stops the relaying.
#[derive(Default)]
pub(super) struct Relay {
    tasks: JoinSet<io::Result<()>>,
    up: Arc<AtomicUsize>,
    down: Arc<AtomicUsize>,
}

impl Relay {
    /// Returns the client's end and the server's. The kernel's TCP is left out, since its own
    /// acknowledgements would come from the relay and not from the far end.
    pub(super) fn stream(link: Link) -> (Self, DuplexStream, DuplexStream) {
        let ((client, near), (server, far)) = (duplex(1 << 20), duplex(1 << 20));
        let ((from_client, to_client), (from_server, to_server)) = (split(near), split(far));
        let mut relay = Self::default();
        relay
            .tasks
            .spawn(segments(link, from_client, to_server, relay.up.clone()));
        relay
            .tasks
            .spawn(segments(link, from_server, to_client, relay.down.clone()));
        (relay, client, server)
    }

    /// Returns the address at which `client` reaches `server`.
    pub(super) async fn datagrams(
        link: Link,
        client: SocketAddr,
        server: SocketAddr,
    ) -> io::Result<(Self, SocketAddr)> {
        let facing = async |peer| {
            let socket = UdpSocket::bind(ANY_PORT).await?;
            socket.connect(peer).await.map(|()| Arc::new(socket))
        };
        let (near, far) = (facing(client).await?, facing(server).await?);
        let address = near.local_addr()?;
        let mut relay = Self::default();
        relay
            .tasks
            .spawn(datagrams(link, near.clone(), far.clone(), relay.up.clone()));
        relay
            .tasks
            .spawn(datagrams(link, far, near, relay.down.clone()));
        Ok((relay, address))
    }

    /// What has arrived so far at the server and at the client, headers included.
    pub(super) fn bytes(&self) -> (usize, usize) {
        (
            self.up.load(Ordering::Relaxed),
            self.down.load(Ordering::Relaxed),
        )
    }
}

async fn segments(
    link: Link,
    mut from: ReadHalf<DuplexStream>,
    mut to: WriteHalf<DuplexStream>,
    bytes: Arc<AtomicUsize>,
) -> io::Result<()> {
    let (queue, mut due) = mpsc::channel(QUEUE);
    let sending = async {
        let (mut sender, mut buffer) = (SlowStart::new(link), [0; MTU - TCP_HEADERS]);
        while let length @ 1.. = from.read(&mut buffer).await? {
            let arrival = sender.carry(Instant::now(), length + TCP_HEADERS);
            let _ = queue.send((arrival, buffer[..length].to_vec())).await;
        }
        Ok(())
    };
    let arriving = async {
        while let Some((arrival, segment)) = due.recv().await {
            sleep_until(arrival).await;
            bytes.fetch_add(segment.len() + TCP_HEADERS, Ordering::Relaxed);
            to.write_all(&segment).await?;
        }
        Ok(())
    };
    tokio::try_join!(sending, arriving).map(drop)
}

async fn datagrams(
    link: Link,
    from: Arc<UdpSocket>,
    to: Arc<UdpSocket>,
    bytes: Arc<AtomicUsize>,
) -> io::Result<()> {
    let (queue, mut due) = mpsc::channel(QUEUE);
    let sending = async {
        let (mut wire, mut buffer) = (Wire::new(link), [0; MTU - UDP_HEADERS]);
        while let length @ 1.. = from.recv(&mut buffer).await? {
            let arrival = wire.carry(Instant::now(), length + UDP_HEADERS);
            let _ = queue.send((arrival, buffer[..length].to_vec())).await;
        }
        Ok(())
    };
    let arriving = async {
        while let Some((arrival, datagram)) = due.recv().await {
            sleep_until(arrival).await;
            bytes.fetch_add(datagram.len() + UDP_HEADERS, Ordering::Relaxed);
            to.send(&datagram).await?;
        }
        Ok(())
    };
    tokio::try_join!(sending, arriving).map(drop)
}

pub(super) const ANY_PORT: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 0);
const MTU: usize = 1500;
/// IPv4 and TCP with timestamps.
const TCP_HEADERS: usize = 52;
const UDP_HEADERS: usize = 28;
/// Packets in one direction. The longest handshake has about 60.
const QUEUE: usize = 1024;
