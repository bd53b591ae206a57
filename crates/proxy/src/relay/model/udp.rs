//! A slow and lossy path for QUIC, in memory.

use std::io::{self, IoSliceMut};
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep_until};
use weftls::quic::quinn::udp::{RecvMeta, Transmit};
use weftls::quic::quinn::{AsyncUdpSocket, UdpPoller};

#[derive(Debug)]
pub(super) struct Udp {
    outgoing: UnboundedSender<(Instant, Vec<u8>)>,
    incoming: Mutex<UnboundedReceiver<Vec<u8>>>,
}

impl Udp {
    /// The address of both ends.
    pub(super) const ADDRESS: SocketAddr =
        SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 1);

    /// Two ends, between which one datagram in `loss` is lost.
    pub(super) fn pair(seed: u64, loss: u32) -> [Self; 2] {
        let [(out_a, in_b), (out_b, in_a)] = [seed, !seed].map(|seed| {
            let (outgoing, mut path) = unbounded_channel();
            let (delivery, incoming) = unbounded_channel();
            let mut random = fastrand::Rng::with_seed(seed);
            tokio::spawn(async move {
                while let Some((arrival, datagram)) = path.recv().await {
                    sleep_until(arrival).await;
                    if random.u32(..loss) > 0 {
                        let _ = delivery.send(datagram);
                    }
                }
            });
            (outgoing, Mutex::new(incoming))
        });
        [(out_a, in_a), (out_b, in_b)].map(|(outgoing, incoming)| Self { outgoing, incoming })
    }
}

impl AsyncUdpSocket for Udp {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        Box::pin(AlwaysWritable)
    }

    fn try_send(&self, transmit: &Transmit) -> io::Result<()> {
        let _ = (self.outgoing).send((Instant::now() + DELAY, transmit.contents.into()));
        Ok(())
    }

    fn poll_recv(
        &self,
        cx: &mut Context<'_>,
        buffers: &mut [IoSliceMut<'_>],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let Poll::Ready(Some(datagram)) = self.incoming.lock().unwrap().poll_recv(cx) else {
            return Poll::Pending;
        };
        buffers[0][..datagram.len()].copy_from_slice(&datagram);
        meta[0].addr = Self::ADDRESS;
        (meta[0].len, meta[0].stride) = (datagram.len(), datagram.len());
        Poll::Ready(Ok(1))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(Self::ADDRESS)
    }

    fn may_fragment(&self) -> bool {
        false
    }
}

#[derive(Debug)]
struct AlwaysWritable;

impl UdpPoller for AlwaysWritable {
    fn poll_writable(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

const DELAY: Duration = Duration::from_millis(5);
