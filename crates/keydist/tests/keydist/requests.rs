//! Bad requests get a 4xx that names the cause, and the service goes on.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use weftls::internal::{Endorsement, Record};
use weftls::{Credentials, Endpoint};
use weftls_keydist::Store;

use crate::support::{
    Event, Fleet, Mint, Service, Subscription, encode, eventually, post, publish,
};

#[tokio::test]
async fn bad_records_are_refused_by_cause_and_never_stored() {
    let fleet = Fleet::new();
    let service = Service::start(&fleet, Store::default()).await;
    let [orders, other] = ["orders", "other"].map(|name| fleet.identity(name));
    let good = Mint::new(&orders).record();
    let bytes = encode(&good);
    let with_chain = |chain: Vec<_>| encode(&Record::new(good.endorsement().clone(), chain));
    let mut forged = good.endorsement().as_bytes().to_vec();
    forged[100] ^= 1;
    let forged = Record::new(Endorsement::parse(&forged).unwrap(), good.chain().to_vec());

    let caller = fleet.plain(&orders);
    for (body, status, cause) in [
        (Vec::new(), 400, "ends inside its version"),
        ([&[2], &bytes[1..]].concat(), 400, "version 2"),
        (bytes[..500].to_vec(), 400, "ends inside its endorsement"),
        (
            bytes[..bytes.len() - 1].to_vec(),
            400,
            "ends inside its chain",
        ),
        ([&bytes[..], b"xy"].concat(), 400, "2 bytes after"),
        (vec![1, 0, 1, 9, 0], 400, "endorsement is unreadable"),
        (with_chain(Vec::new()), 400, "no certificate"),
        (vec![1; 65_537], 413, "limit of 64 KiB"),
        (encode(&Mint::new(&other).record()), 403, "another key"),
        (
            encode(&forged),
            422,
            "endorsement of the Looma batch is invalid",
        ),
        (
            with_chain(other.chain().to_vec()),
            422,
            "belongs to another key",
        ),
        (
            with_chain(Fleet::new().identity("orders").chain().to_vec()),
            422,
            "fleet root",
        ),
        (
            with_chain(vec![b"not DER".to_vec().into()]),
            422,
            "certificate",
        ),
        (
            encode(&Mint::aged(&orders, Duration::from_secs(901)).record()),
            422,
            "check both clocks",
        ),
    ] {
        let answer = post(&caller, service.address(), "/v1/records", body).await;
        assert!(
            answer.0 == status && answer.1.contains(cause),
            "{answer:?} is not {status} {cause}"
        );
    }
    assert_eq!(service.server.stats().stored_bytes, 0);
    publish(&caller, service.address(), &[good]).await;
}

#[tokio::test]
async fn bad_http_and_bad_names_are_refused_by_cause() {
    let fleet = Fleet::new();
    let service = Service::start(&fleet, Store::default()).await;
    let caller = fleet.plain(&fleet.identity("orders"));
    let request = |path: &str, header: &str, body: &[u8]| {
        [
            format!("POST {path} HTTP/1.1\r\nconnection: close\r\n{header}\r\n\r\n").as_bytes(),
            body,
        ]
        .concat()
    };
    let sized = |path, body: &[u8]| request(path, &format!("content-length: {}", body.len()), body);
    let chunked = |path, body: &str| request(path, "transfer-encoding: chunked", body.as_bytes());
    let many = String::from_iter((0..=16_384).map(|n| format!("{n}\n")));
    let chunks = format!("8000\r\n{}\r\n", "x".repeat(0x8000)).repeat(3) + "0\r\n\r\n";
    let (records, subscriptions) = ("/v1/records", "/v1/subscriptions");

    for (request, status, cause) in [
        (
            b"\x16\x03\x01 not HTTP\r\n\r\n".to_vec(),
            400,
            "Bad Request",
        ),
        (
            request(records, &format!("x: {}", "x".repeat(99_000)), b""),
            431,
            "Too Large",
        ),
        (
            b"GET /v1/records HTTP/1.1\r\nconnection: close\r\n\r\n".to_vec(),
            405,
            "allow: POST",
        ),
        (sized("/v2/records", b""), 404, "the routes are"),
        (sized(records, &vec![0; 2 << 20]), 413, "limit of 64 KiB"),
        (
            request(records, "content-length: 99999999999999", b""),
            413,
            "limit of 64 KiB",
        ),
        (chunked(records, &chunks), 413, "limit of 64 KiB"),
        (chunked(records, "zz\r\n"), 400, "badly chunked"),
        (
            sized(subscriptions, b"orders\n\n\xff\n"),
            400,
            "line 3 is not UTF-8",
        ),
        (
            sized(subscriptions, b"a\x1bb"),
            400,
            "line 1 has a control character",
        ),
        (
            sized(subscriptions, &[b'a'; 2049]),
            413,
            "line 1 is over 2048 bytes",
        ),
        (
            chunked(subscriptions, &chunks),
            413,
            "line 1 is over 2048 bytes",
        ),
        (
            sized(subscriptions, many.as_bytes()),
            413,
            "at most 16384 names",
        ),
        // After the blank line it is too late for a status, so the last frame has the cause.
        (
            chunked(subscriptions, "7\r\na\n\nb\0b\n\r\n"),
            200,
            "line 3 has a control character",
        ),
    ] {
        let tcp = TcpStream::connect(service.address()).await.unwrap();
        let (mut tls, _) = caller
            .connect("keydist".try_into().unwrap(), tcp)
            .await
            .unwrap();
        tls.write_all(&request).await.unwrap();
        tls.flush().await.unwrap();
        let mut answer = Vec::new();
        tls.read_to_end(&mut answer).await.unwrap();
        let answer = String::from_utf8_lossy(&answer);
        let matches = answer.starts_with(&format!("HTTP/1.1 {status} ")) && answer.contains(cause);
        assert!(matches, "{answer:?} is not {status} {cause}");
    }

    let subscription = Subscription::open(&caller, service.address(), "orders").await;
    assert_eq!(service.server.stats().subscriptions, 1);
    drop(subscription);
    eventually("the subscription is gone", || {
        service.server.stats().subscriptions == 0
    })
    .await;
}

#[tokio::test]
async fn a_caller_without_a_certificate_gets_nothing() {
    let fleet = Fleet::new();
    let lax = fleet.builder(&fleet.identity("keydist")).client_auth(false);
    let service = Service::on(lax.build().unwrap(), Store::default()).await;
    let anonymous = Endpoint::builder(Credentials::new(fleet.0.trust()))
        .build()
        .unwrap();
    let answer = post(
        &anonymous,
        service.address(),
        "/v1/subscriptions",
        Vec::new(),
    )
    .await;
    assert_eq!(
        answer,
        (403, "a client certificate is required\n".to_owned())
    );
}

#[tokio::test]
async fn an_owner_that_publishes_too_fast_slows_only_itself() {
    let fleet = Fleet::new();
    let service = Service::start(&fleet, Store::default()).await;
    let [orders, other] = ["orders", "other"].map(|name| fleet.identity(name));
    let record = encode(&Mint::new(&orders).record());
    let head = format!(
        "POST /v1/records HTTP/1.1\r\ncontent-length: {}\r\n\r\n",
        record.len()
    );
    let request = [head.as_bytes(), &record].concat();

    let tcp = TcpStream::connect(service.address()).await.unwrap();
    tcp.set_nodelay(true).unwrap();
    let (mut tls, _) = fleet
        .plain(&orders)
        .connect("keydist".try_into().unwrap(), tcp)
        .await
        .unwrap();
    let mut answer = [0; 512];
    for taken in 0.. {
        assert!(taken < 20_000, "there is no limit");
        tls.write_all(&request).await.unwrap();
        tls.flush().await.unwrap();
        let length = tls.read(&mut answer).await.unwrap();
        let answer = str::from_utf8(&answer[..length]).unwrap();
        if !answer.starts_with("HTTP/1.1 204") {
            assert!(
                taken >= 256 && answer.starts_with("HTTP/1.1 429"),
                "{taken}: {answer}"
            );
            break;
        }
    }
    publish(
        &fleet.plain(&other),
        service.address(),
        &[Mint::new(&other).record()],
    )
    .await;
}

#[tokio::test]
async fn a_draining_server_sends_its_subscribers_away() {
    let fleet = Fleet::new();
    let service = Service::start(&fleet, Store::default()).await;
    let caller = fleet.plain(&fleet.identity("orders"));
    let (mut subscription, _) = Subscription::open(&caller, service.address(), "").await;
    service.server.drain();
    assert!(
        matches!(subscription.next().await, Event::Closing(reason) if reason.contains("stopping"))
    );
    assert_eq!(
        post(&caller, service.address(), "/v1/subscriptions", Vec::new())
            .await
            .0,
        503
    );
}
