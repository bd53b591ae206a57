//! The client against a mock service that has a good certificate and sends whatever it likes.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use weftls::Endpoint;
use weftls::internal::{Distribution, Endorsement, Record};
use weftls_keydist::Client;

use crate::support::{Fleet, Mint, encode, eventually, handshake};

/// Answers each subscription with `stream`, `times` over, and never stores a record.
async fn mock(fleet: &Fleet, stream: Vec<u8>, times: usize) -> SocketAddr {
    let endpoint = fleet.plain(&fleet.identity("keydist"));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((tcp, _)) = listener.accept().await {
            let (endpoint, stream) = (endpoint.clone(), stream.clone());
            tokio::spawn(async move {
                let mut tls = BufReader::new(endpoint.accept(tcp).await?.0);
                let mut request = String::new();
                tls.read_line(&mut request).await?;
                if request.contains("/v1/records") {
                    tls.write_all(b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n")
                        .await?;
                } else {
                    tls.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                    for _ in 0..times {
                        tls.write_all(&stream).await?;
                    }
                }
                tls.flush().await?;
                tokio::io::copy(&mut tls, &mut tokio::io::sink()).await
            });
        }
    });
    address
}

fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    [&[kind][..], &(payload.len() as u32).to_be_bytes(), payload].concat()
}

fn frames(records: &[Record]) -> Vec<u8> {
    records
        .iter()
        .flat_map(|record| frame(1, &encode(record)))
        .collect()
}

fn follow_orders(endpoint: &Endpoint, address: SocketAddr) -> Client {
    Client::builder(endpoint)
        .address(address)
        .follow("orders")
        .start()
        .unwrap()
}

/// Feeds the client these frames once, and returns when it has dealt with them all.
async fn feed(fleet: &Fleet, endpoint: &Endpoint, stream: Vec<u8>) -> Client {
    let client = follow_orders(
        endpoint,
        mock(fleet, [stream, frame(2, b"")].concat(), 1).await,
    );
    crate::support::connected(client).await
}

#[tokio::test]
async fn no_forgery_is_held_and_none_blocks_the_genuine_record() {
    let fleet = Fleet::new();
    let [orders, billing] = ["orders", "billing"].map(|name| fleet.endpoint(name));
    let genuine = orders.live_records().remove(0);
    let [sibling, outsider] = [fleet.identity("orders"), Fleet::new().identity("orders")];
    let under =
        |record: &Record, chain: &[_]| Record::new(record.endorsement().clone(), chain.to_vec());

    let mut forgeries = vec![
        under(&genuine, sibling.chain()),
        under(&Mint::new(&sibling).record(), genuine.chain()),
        under(&Mint::new(&outsider).record(), genuine.chain()),
        Mint::new(&outsider).record(),
        Mint::aged(&sibling, Duration::from_secs(901)).record(),
    ];
    // Every byte of the header, and the start of the signature.
    forgeries.extend((0..140).filter_map(|at| {
        let mut bytes = genuine.endorsement().as_bytes().to_vec();
        bytes[at] ^= 1;
        Some(Record::new(
            Endorsement::parse(&bytes).ok()?,
            genuine.chain().to_vec(),
        ))
    }));
    let rubbish = [
        frame(1, b""),
        frame(1, &[1; 65_536]),
        frame(99, b"from a later version"),
    ]
    .concat();
    let stream = [frames(&forgeries), rubbish].concat();

    let stats = feed(&fleet, &billing, stream.clone()).await.stats();
    // A batch for another verifier group is passed over unchecked.
    assert_eq!(stats.refused + stats.ignored, forgeries.len() as u64 + 2);
    assert_eq!((stats.preloaded, billing.stats().preloaded_batches), (0, 0));

    let _client = feed(&fleet, &billing, [stream, frames(&[genuine])].concat()).await;
    handshake(&billing, &orders, "orders").await;
    assert_eq!(
        (
            billing.stats().verified_held,
            billing.stats().verified_endorsed
        ),
        (1, 0)
    );
}

#[tokio::test]
async fn replayed_reordered_and_unwanted_records_add_nothing() {
    let fleet = Fleet::new();
    let (identity, billing) = (fleet.identity("orders"), fleet.endpoint("billing"));
    let orders = fleet.builder(&identity).build().unwrap();
    handshake(&billing, &orders, "orders").await;

    let mut records = Mint::new(&identity).records(5);
    records.reverse();
    records.extend(orders.live_records());
    records.extend(Mint::new(&fleet.identity("stranger")).records(4));
    let stats = feed(&fleet, &billing, frames(&records).repeat(3))
        .await
        .stats();
    assert_eq!((stats.preloaded, stats.ignored, stats.refused), (5, 25, 0));
    assert_eq!(
        (
            billing.stats().preloaded_batches,
            billing.stats().held_batches
        ),
        (5, 1)
    );
    handshake(&billing, &orders, "orders").await;
}

#[tokio::test]
async fn a_flood_is_read_within_the_budget_and_displaces_no_batch_in_use() {
    let fleet = Fleet::new();
    let (identity, billing) = (fleet.identity("orders"), fleet.endpoint("billing"));
    let orders = fleet.builder(&identity).build().unwrap();
    handshake(&billing, &orders, "orders").await;

    // More genuine batches than a verifier keeps for one owner.
    let flood = frames(&Mint::new(&identity).records(2100));
    let started = Instant::now();
    let client = follow_orders(&billing, mock(&fleet, flood, usize::MAX).await);
    eventually("the flood has come round again", || {
        client.stats().preloaded > 2100
    })
    .await;
    let read = client.stats().preloaded + client.stats().ignored;
    // A slow machine only widens this bound.
    assert!(read as f64 <= 1001.0 + 500.0 * started.elapsed().as_secs_f64());

    assert!(billing.stats().preloaded_batches <= 2048);
    handshake(&billing, &orders, "orders").await;
    assert_eq!(
        (
            billing.stats().verified_held,
            billing.stats().verified_endorsed
        ),
        (1, 1)
    );
}

#[tokio::test]
async fn a_frame_that_claims_gigabytes_ends_the_connection() {
    let fleet = Fleet::new();
    let billing = fleet.endpoint("billing");
    let client = follow_orders(
        &billing,
        mock(&fleet, vec![1, 0xff, 0xff, 0xff, 0xff], usize::MAX).await,
    );
    eventually("the client hangs up", || client.stats().disconnections > 0).await;
    assert_eq!(client.stats().connected, 0);
}
