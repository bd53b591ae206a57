use std::net::Ipv4Addr;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tokio::time::sleep;
use weftls::pki::{Algorithm, Authority, Request, Usage};
use weftls::quic::quinn;
use weftls::quic::quinn::{RecvStream, SendStream};
use weftls::{Builder, Credentials, Endpoint, Looma};

use super::*;
use crate::handover::Handover;
use crate::peers::Peers;
use crate::quic::bind;
use crate::shared::{Kind, Settings};
use crate::{Address, Backend, Limits, Service};

#[tokio::test]
async fn a_stream_may_hold_1_25_mb_and_a_tunnel_256_mib() {
    let endpoint = builder().build().unwrap();
    let backend = TcpListener::bind(any_port()).await.unwrap();
    let backend = Backend::new(backend.local_addr().unwrap().into());
    let port = Port::bind(&any_port().into(), &Handover::default()).await;
    let settings = Settings::unnamed(endpoint.clone(), Limits::default());
    let service = Service::on_port(port.unwrap(), settings, &[backend]);
    let &Address::Ip(address) = service.address() else {
        unreachable!()
    };
    let client = dial(&endpoint, address).await;
    client.set_send_window(u64::MAX);
    let mut streams = Vec::new();
    for _ in 0..300 {
        streams.push(soon(client.open_bi()).await.unwrap());
    }

    // Nothing is awaited from here on, so this measures the server's credit and sends none of it.
    let plenty = Bytes::from(vec![0; 2 << 20]);
    let taken: Vec<_> = streams
        .iter_mut()
        .map(|(send, _)| {
            let mut chunks = [plenty.clone()];
            match pin!(send.write_chunks(&mut chunks)).poll(&mut Context::from_waker(Waker::noop()))
            {
                Poll::Ready(written) => written.unwrap().bytes,
                Poll::Pending => 0,
            }
        })
        .collect();
    client.close(NO_ERROR, b"");
    assert_eq!(taken[0], 1_250_000);
    assert_eq!(taken.iter().sum::<usize>(), 256 << 20);
}

#[tokio::test]
async fn a_client_that_is_no_longer_admitted_loses_its_tunnel_after_its_last_stream() {
    let rig = Rig::new().await;
    let before = rig.rule.checks.load(Ordering::Relaxed);
    soon(async {
        while rig.rule.checks.load(Ordering::Relaxed) < before + 2 {
            sleep(PERIOD).await;
        }
    })
    .await;
    let (mut send, answer, receive) = rig.ask().await.unwrap();
    assert_eq!(answer, Answer::Accepted as u8);
    let (mut service, _) = rig.backend.accept().await.unwrap();

    rig.rule.refuses.store(true, Ordering::Relaxed);
    sleep(5 * PERIOD).await;
    send.write_all(&[0, 0, 0, 1, 7]).await.unwrap();
    assert_eq!(soon(service.read_u8()).await.unwrap(), 7);

    drop((send, receive));
    rig.is_closed_by_the_server().await;
}

#[tokio::test]
async fn refused_streams_do_not_put_the_recheck_off() {
    let rig = Rig::new().await;
    rig.rule.refuses.store(true, Ordering::Relaxed);
    soon(async {
        while let Some((_, answer, _)) = rig.ask().await {
            assert_eq!(answer, Answer::Reconnect as u8);
        }
    })
    .await;
    rig.is_closed_by_the_server().await;
}

#[tokio::test]
async fn a_stream_that_never_asks_does_not_put_the_recheck_off() {
    let rig = Rig::new().await;
    // The server learns of this stream from the one after it.
    let _mute = rig.client.open_bi().await.unwrap();
    rig.ask().await.unwrap();
    rig.rule.refuses.store(true, Ordering::Relaxed);
    rig.is_closed_by_the_server().await;
}

/// One tunnel, which is rechecked every [`PERIOD`].
struct Rig {
    client: Connection,
    backend: TcpListener,
    rule: Arc<Rule>,
}

#[derive(Default)]
struct Rule {
    refuses: AtomicBool,
    checks: AtomicUsize,
}

impl Rig {
    async fn new() -> Self {
        let rule = Arc::new(Rule::default());
        let asked = rule.clone();
        let builder = builder().admit(move |_| {
            asked.checks.fetch_add(1, Ordering::Relaxed);
            !asked.refuses.load(Ordering::Relaxed)
        });
        let endpoint = builder.build().unwrap();
        let socket = bind(any_port()).unwrap();
        socket.set_server_config(Some(endpoint.quic_server_config(PROTOCOLS)));
        let address = socket.local_addr().unwrap();
        let accepting = async { endpoint.quic_accept(socket.accept().await.unwrap()).await };
        let (accepted, client) = tokio::join!(soon(accepting), dial(&endpoint, address));
        let (connection, authentication) = accepted.unwrap();

        let backend = TcpListener::bind(any_port()).await.unwrap();
        let limits = Limits::default().connect_timeout(Duration::from_secs(3600));
        let tunnel = Arc::new(Tunnel {
            backend: Arc::new(Backends::new(
                &[Backend::new(backend.local_addr().unwrap().into())],
                &limits,
            )),
            shared: Arc::new(Shared::new(
                Kind::QuicServer,
                address.into(),
                Settings::unnamed(endpoint, limits),
            )),
            authentication,
            session: Session {
                remote: String::new(),
                peer: String::new(),
                standing: Arc::<Peers>::default().enter(&[], Usage::Client),
            },
            header: Vec::new(),
            carrying: Arc::default(),
        });
        tokio::spawn(tunnel.run(connection, PERIOD));
        Self {
            client,
            backend,
            rule,
        }
    }

    /// A new stream and the server's answer on it, unless the tunnel has gone.
    async fn ask(&self) -> Option<(SendStream, u8, RecvStream)> {
        let (mut send, mut receive) = self.client.open_bi().await.ok()?;
        send.write_all(&[OPEN]).await.ok()?;
        Some((send, soon(receive.read_u8()).await.ok()?, receive))
    }

    async fn is_closed_by_the_server(&self) {
        let cause = soon(self.client.closed()).await;
        let closed = matches!(cause, quinn::ConnectionError::ApplicationClosed(_));
        assert!(closed, "{cause}");
    }
}

fn builder() -> Builder {
    let ca = Authority::generate("root", Algorithm::MlDsa44).unwrap();
    let identity = ca.issue(&Request::new("orders")).unwrap();
    Endpoint::builder(Credentials::new(ca.trust()).identity(identity)).looma(Looma::Off)
}

async fn dial(endpoint: &Endpoint, address: SocketAddr) -> Connection {
    let (socket, config) = (bind(any_port()), endpoint.quic_client_config(PROTOCOLS));
    let connecting = socket.unwrap().connect_with(config, address, "orders");
    soon(connecting.unwrap()).await.unwrap()
}

async fn soon<T>(work: impl Future<Output = T>) -> T {
    timeout(Duration::from_secs(60), work).await.unwrap()
}

fn any_port() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, 0).into()
}

/// Long enough that a busy client opens a stream in each.
const PERIOD: Duration = Duration::from_millis(100);
