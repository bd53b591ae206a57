//! Large flights in 1,200-byte datagrams: disturbed, and counted.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::UdpSocket;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use weftls::pki::Algorithm;
use weftls::quic::transport_config;
use weftls::{Auth, Group, Looma};

use crate::support::*;

#[tokio::test]
async fn hqc5_survives_first_packets_that_are_reordered_repeated_or_lost() {
    // Each lists which of a direction's first six datagrams are delivered, and in what order.
    let orders: [&[usize]; 6] = [
        &[5, 4, 3, 2, 1, 0],
        &[0, 0, 1, 2, 1, 3, 4, 5, 5, 0],
        &[1, 2, 3, 4, 5],
        &[0, 1, 4, 5],
        &[4, 4, 2],
        &[],
    ];
    let ca = authority(Algorithm::MlDsa87);
    let hqc5 = |name| named(&ca, name).groups([Group::HQC5]);
    let mut pair = Pair::new(hqc5("orders"), hqc5("billing"));
    for order in orders {
        for (up, down) in [(order, IN_ORDER), (IN_ORDER, order), (order, order)] {
            // A new configuration has no token, so the amplification limit applies each time.
            pair.client
                .set_default_client_config(pair.billing.quic_client_config(ALPN));
            let (mut up, mut down) = (disturb(up), disturb(down));
            let route = move |going_up, datagram| {
                if going_up {
                    up(datagram)
                } else {
                    down(datagram)
                }
            };
            let (address, relay) = relay(pair.address(), route).await;
            let (accepted, connected) = pair.connect_to(address).await;
            let (server, client) = (accepted.unwrap(), connected.unwrap());
            let info = client.1.info();
            assert_eq!((info.group(), info.peer_auth()), (Group::HQC5, Auth::Looma));
            converse(&server.0, &client.0).await;
            relay.abort();
        }
    }
}

/// The relay passes nothing on for the client once the server has begun to answer.
#[tokio::test]
async fn a_first_connection_needs_one_round_trip() {
    for algorithm in [Algorithm::MlDsa44, Algorithm::MlDsa65, Algorithm::MlDsa87] {
        let ca = authority(algorithm);
        for (group, looma) in [
            (Group::X25519MLKEM768, Looma::Off),
            (Group::X25519MLKEM768, Looma::Dual),
            (Group::MLKEM1024, Looma::Hybrid),
            (Group::HQC1, Looma::Dual),
            (Group::HQC3, Looma::Dual),
            (Group::P521_HQC5, Looma::Dual),
        ] {
            let endpoint = |name| named(&ca, name).groups([group]).looma(looma);
            let pair = Pair::new(endpoint("orders"), endpoint("billing"));
            assert!(
                one_flight_is_enough(&pair).await,
                "{algorithm} {group} {looma}"
            );
        }
    }
}

#[tokio::test]
async fn a_token_takes_the_place_of_the_padding() {
    let mut pair = Pair::alike(Algorithm::MlDsa87, |builder| builder);
    let mut config = pair.billing.quic_client_config(ALPN);
    // With a long first timeout, no packet is sent twice however busy this machine is.
    let mut transport = transport_config();
    transport.initial_rtt(Duration::from_secs(1));
    config.transport_config(Arc::new(transport));
    pair.client.set_default_client_config(config);

    let mut hello_frames = Vec::new();
    for validated in [false, true] {
        let connecting = pair.client.connect(pair.address(), "orders").unwrap();
        let incoming = soon(pair.server.accept()).await.unwrap();
        assert_eq!(incoming.remote_address_validated(), validated);
        let (server, client) = soon(async { tokio::try_join!(incoming.into_future(), connecting) })
            .await
            .unwrap();
        converse(&server, &client).await;
        hello_frames.push(client.stats().frame_tx.crypto);
    }
    assert!(hello_frames[1] + 3 <= hello_frames[0], "{hello_frames:?}");
    assert!(one_flight_is_enough(&pair).await);
}

async fn one_flight_is_enough(pair: &Pair) -> bool {
    let mut answered = false;
    let route = move |up: bool, datagram: Vec<u8>| {
        // Until it has the whole ClientHello, a server sends only short acknowledgements.
        answered |= !up && datagram.len() > 1000;
        (!up || !answered)
            .then_some(datagram)
            .into_iter()
            .collect::<Vec<_>>()
    };
    let (address, relay) = relay(pair.address(), route).await;
    let connecting = pair.client.connect(address, "orders").unwrap();
    let _accepting = soon(pair.server.accept()).await.unwrap().accept().unwrap();
    let connected = timeout(Duration::from_secs(20), connecting).await;
    relay.abort();
    matches!(connected, Ok(Ok(_)))
}

/// Forwards those datagrams of up to 1,200 bytes that `route` returns. It is told if one is going up.
async fn relay(
    server: SocketAddr,
    mut route: impl FnMut(bool, Vec<u8>) -> Vec<Vec<u8>> + Send + 'static,
) -> (SocketAddr, JoinHandle<()>) {
    let socket = UdpSocket::bind(any_port()).await.unwrap();
    let address = socket.local_addr().unwrap();
    let task = tokio::spawn(async move {
        let (mut client, mut buffer) = (address, [0; 2000]);
        while let Ok((length, from)) = socket.recv_from(&mut buffer).await {
            let up = from != server;
            client = if up { from } else { client };
            if length <= 1200 {
                for datagram in route(up, buffer[..length].to_vec()) {
                    let _ = socket
                        .send_to(&datagram, if up { server } else { client })
                        .await;
                }
            }
        }
    });
    (address, task)
}

/// Holds the first six full datagrams, and then delivers them as `order` says.
fn disturb(order: &'static [usize]) -> impl FnMut(Vec<u8>) -> Vec<Vec<u8>> {
    let mut held = Vec::new();
    move |datagram| {
        if held.len() == 6 || datagram.len() < 1200 {
            return vec![datagram];
        }
        held.push(datagram);
        match held.len() {
            6 => order.iter().map(|index| held[*index].clone()).collect(),
            _ => Vec::new(),
        }
    }
}

const IN_ORDER: &[usize] = &[0, 1, 2, 3, 4, 5];
