//! What weftls and its tunnel rely on in quinn.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use quinn::{Connection, ConnectionError, ReadError, RecvStream, SendStream, WriteError};
use tokio::net::UdpSocket;
use tokio::task::yield_now;
use weftls::Looma;
use weftls::pki::Algorithm;
use weftls::quic::{quinn, transport_config};

use crate::support::*;

#[tokio::test]
async fn a_dropped_stream_looks_finished_and_a_reset_loses_what_came_before() {
    let (server, client) = connected(&pair()).await;
    let (send, mut receive) = stream(&client, &server, b"partial").await;
    drop(send);
    assert_eq!(soon(receive.read_to_end(99)).await.unwrap(), b"partial");

    let (mut send, mut receive) = stream(&client, &server, b"partial").await;
    send.reset(7_u8.into()).unwrap();
    until(|| server.stats().frame_rx.reset_stream > 0).await;
    let read = receive.read(&mut [0; 99]).await;
    assert_eq!(read, Err(ReadError::Reset(7_u8.into())));
}

#[tokio::test]
async fn a_dropped_reader_stops_the_writer() {
    let (server, client) = connected(&pair()).await;
    let (mut send, receive) = stream(&client, &server, b"unread").await;
    drop(receive);
    assert_eq!(soon(send.stopped()).await, Ok(Some(0_u8.into())));
    let written = send.write(b"more").await;
    assert_eq!(written, Err(WriteError::Stopped(0_u8.into())));
}

#[tokio::test]
async fn a_stream_that_has_settled_can_be_read_after_the_close() {
    let (server, client) = connected(&pair()).await;
    let data = vec![7; 100_000];
    let (mut send, mut receive) = stream(&client, &server, &data).await;
    send.finish().unwrap();
    assert_eq!(soon(send.stopped()).await, Ok(None));
    client.close(0_u8.into(), b"");
    soon(server.closed()).await;
    assert!(receive.read_to_end(data.len()).await.unwrap() == data);
}

#[tokio::test]
async fn an_unread_stream_takes_many_small_packets() {
    let (server, client) = connected(&pair()).await;
    assert_eq!(trickle(&client, &server, &[200]).await, None);
}

/// A limit that docs/spec/tunnel.md states. When this fails, quinn has lifted it.
#[tokio::test]
async fn an_unread_stream_of_mixed_packets_ends_the_whole_connection() {
    let (server, client) = connected(&pair()).await;
    let error = trickle(&client, &server, &[600, 50, 50]).await.unwrap();
    assert!(error.to_string().contains("too many gaps"), "{error}");
}

#[tokio::test]
async fn a_limit_on_streams_that_is_raised_later_reaches_the_peer() {
    let pair = pair();
    let (mut config, mut transport) = (pair.orders.quic_server_config(ALPN), transport_config());
    transport.max_concurrent_bidi_streams(0_u8.into());
    config.transport_config(Arc::new(transport));
    pair.server.set_server_config(Some(config));
    let (server, client) = connected(&pair).await;
    assert_eq!(client.stats().frame_rx.max_streams_bidi, 0);
    server.set_max_concurrent_bi_streams(1_u8.into());
    soon(client.open_bi()).await.unwrap();
}

/// The tunnel's keep-alive is chosen to be under this.
#[test]
fn a_silent_peer_is_given_up_after_30_seconds() {
    let settings = format!("{:?}", transport_config());
    assert!(
        settings.contains("max_idle_timeout: Some(30000)"),
        "{settings}"
    );
}

/// Each tunnel has a socket of its own.
#[tokio::test]
async fn a_retry_proves_an_address_and_a_token_holds_for_another_port() {
    let pair = pair();
    let config = pair.billing.quic_client_config(ALPN);
    for has_token in [false, true] {
        let socket = quinn::Endpoint::client(any_port()).unwrap();
        let connecting = socket.connect_with(config.clone(), pair.address(), "orders");
        let accepting = async {
            let mut retried = false;
            loop {
                match pair.server.accept().await.unwrap() {
                    it if it.remote_address() != socket.local_addr().unwrap() => it.ignore(),
                    it if it.remote_address_validated() => break (it.await.unwrap(), retried),
                    it => retried = it.retry().map(|()| true).unwrap(),
                }
            }
        };
        let ((server, retried), client) =
            soon(async { tokio::join!(accepting, connecting.unwrap()) }).await;
        assert_eq!(retried, !has_token);
        let client = client.unwrap();
        until(|| client.stats().frame_rx.new_token > 0).await;
        drop(server);
    }
}

/// A draining server relies on this to leave its clients to its successor.
#[tokio::test]
async fn a_client_outlasts_a_server_that_has_no_configuration() {
    let pair = pair();
    pair.server.set_server_config(None);
    let tap = UdpSocket::bind(any_port()).await.unwrap();
    let connecting = pair.client.connect(tap.local_addr().unwrap(), "orders");
    let (server, client) = (pair.address(), pair.client.local_addr().unwrap());
    let forwarding = async {
        loop {
            // The first answer is a stateless reset, which the client must not heed.
            if forward(&tap, server, client).await == server {
                let config = pair.orders.quic_server_config(ALPN);
                pair.server.set_server_config(Some(config));
            }
        }
    };
    let accepting = async { pair.server.accept().await.unwrap().await };
    tokio::select! {
        both = soon(async { tokio::try_join!(accepting, connecting.unwrap()) }) => drop(both.unwrap()),
        _ = forwarding => {}
    }
}

/// So the tunnel's client has to dial again for as long as its own timeout allows.
#[tokio::test]
async fn an_unanswered_handshake_ends_at_the_idle_timeout() {
    let mut pair = pair();
    let (mut config, mut transport) = (pair.billing.quic_client_config(ALPN), transport_config());
    let moment = Duration::from_millis(1);
    transport.initial_rtt(moment);
    transport.max_idle_timeout(moment.try_into().ok());
    config.transport_config(Arc::new(transport));
    pair.client.set_default_client_config(config);
    let silent = UdpSocket::bind(any_port()).await.unwrap();
    let address = silent.local_addr().unwrap();
    let failed = soon(pair.billing.quic_connect(&pair.client, address, "orders")).await;
    let error = io::Error::from(failed.unwrap_err());
    assert_eq!(error.kind(), io::ErrorKind::TimedOut);
}

/// The address that a backend is told of is the first packet's.
#[tokio::test]
async fn a_handshake_cannot_be_finished_from_another_address() {
    let pair = pair();
    let first = UdpSocket::bind(any_port()).await.unwrap();
    let second = UdpSocket::bind(any_port()).await.unwrap();
    let connecting = pair.client.connect(first.local_addr().unwrap(), "orders");
    let (server, client) = (pair.address(), pair.client.local_addr().unwrap());
    let forwarding = async {
        let (mut way_up, mut buffer) = (&first, [0; 2000]);
        loop {
            let (length, from) = first.recv_from(&mut buffer).await.unwrap();
            // Until it has the whole ClientHello, a server sends only short acknowledgements.
            if from == server && length > 1000 {
                way_up = &second;
            }
            let (way, to) = match from == server {
                true => (&first, client),
                false => (way_up, server),
            };
            way.send_to(&buffer[..length], to).await.unwrap();
        }
    };
    let observing = async {
        let accepting = pair.server.accept().await.unwrap().accept().unwrap();
        let (server, _) = accepting.into_0rtt().unwrap();
        let client = connecting.unwrap().await.unwrap();
        // The client sends its flight again only because the first went unacknowledged.
        let sent = client.stats().frame_tx.crypto;
        until(|| client.stats().frame_tx.crypto > sent || server.peer_identity().is_some()).await;
        assert!(server.peer_identity().is_none());
    };
    tokio::select! {
        () = soon(observing) => {}
        _ = forwarding => {}
    }
}

fn pair() -> Pair {
    Pair::alike(Algorithm::MlDsa44, |builder| builder.looma(Looma::Off))
}

/// The server's end and the client's.
async fn connected(pair: &Pair) -> (Connection, Connection) {
    let (accepted, connected) = pair.connect().await;
    (accepted.unwrap().0, connected.unwrap().0)
}

async fn stream(from: &Connection, to: &Connection, bytes: &[u8]) -> (SendStream, RecvStream) {
    let mut send = from.open_uni().await.unwrap();
    soon(send.write_all(bytes)).await.unwrap();
    (send, soon(to.accept_uni()).await.unwrap())
}

/// Sends 2,400 packets with these lengths in turn, and reads none. Gives any loss of the connection.
async fn trickle(from: &Connection, to: &Connection, lengths: &[usize]) -> Option<ConnectionError> {
    let (mut send, _unread) = stream(from, to, b"first").await;
    for length in lengths.iter().cycle().take(2400) {
        let sent = from.stats().frame_tx.stream;
        let _ = soon(send.write_all(&vec![7; *length])).await;
        until(|| from.stats().frame_tx.stream > sent || from.close_reason().is_some()).await;
    }
    let _ = send.finish();
    let _ = soon(send.stopped()).await;
    to.close_reason()
}

/// Passes one datagram on, and says who sent it.
async fn forward(tap: &UdpSocket, server: SocketAddr, client: SocketAddr) -> SocketAddr {
    let mut buffer = [0; 2000];
    let (length, from) = tap.recv_from(&mut buffer).await.unwrap();
    let to = if from == server { client } else { server };
    tap.send_to(&buffer[..length], to).await.unwrap();
    from
}

async fn until(condition: impl Fn() -> bool) {
    soon(async {
        while !condition() {
            yield_now().await;
        }
    })
    .await
}
