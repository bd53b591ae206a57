//! What the shared store relies on in Valkey and in the redis crate.

use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use weftls_keydist::{RedisOptions, Store};
use weftls_looma::OwnerId;

use crate::support::{
    Event, Fleet, Mint, Service, Subscription, Valkey, encode, eventually, post, publish,
};

/// Our connection has subscribed, so Valkey drops it once 32 MiB of replies are waiting.
#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_crowd_of_subscribers_stays_within_the_output_buffer_of_a_subscribed_connection() {
    let (fleet, valkey) = (Fleet::new(), Valkey::start());
    let limits: Vec<String> = valkey.query(&["CONFIG", "GET", "client-output-buffer-limit"]);
    assert!(limits[1].contains("pubsub 33554432 "), "{limits:?}");

    // One owner at its quota, with records of the greatest size. The service does not read them.
    let orders = fleet.identity("orders");
    let service = Service::start(&fleet, valkey.store()).await;
    let caller = fleet.plain(&orders);
    publish(&caller, service.address(), &Mint::new(&orders).records(1)).await;
    let owner = OwnerId::from_spki(orders.leaf().spki());
    let [list, hash] = ["order", "records"].map(|kind| format!("weftls:keydist:v1:{kind}:{owner}"));
    let frame = "x".repeat(64 << 10);
    for batch in 1..128 {
        let label = format!("{batch:064}{}", u64::MAX);
        valkey.query::<()>(&["RPUSH", &list, &label]);
        valkey.query::<()>(&["HSET", &hash, &label, &frame]);
    }

    let mut crowd = Vec::new();
    for _ in 0..6 {
        let tcp = TcpStream::connect(service.address()).await.unwrap();
        tcp.set_nodelay(true).unwrap();
        let connected = caller.connect("keydist".try_into().unwrap(), tcp).await;
        let mut tls = BufReader::new(connected.unwrap().0);
        let opening = "POST /v1/subscriptions HTTP/1.1\r\nhost: keydist\r\n\
            transfer-encoding: chunked\r\n\r\n1\r\n\n\r\n";
        tls.write_all(opening.as_bytes()).await.unwrap();
        let mut status = String::new();
        tls.read_line(&mut status).await.unwrap();
        assert!(status.contains("200"), "{status}");
        crowd.push(tls);
    }
    // The service shares this thread, so it finds all of these waiting.
    for tls in &mut crowd {
        tls.write_all(b"7\r\norders\n\r\n").await.unwrap();
    }
    let backlog = 127 * frame.len() as u64;
    let readers = JoinSet::from_iter(crowd.into_iter().map(|tls| async move {
        let (mut backlog, mut sink) = (tls.take(backlog), tokio::io::sink());
        tokio::io::copy(&mut backlog, &mut sink).await.ok()
    }));
    let received = tokio::time::timeout(Duration::from_secs(120), readers.join_all()).await;
    assert_eq!(received.unwrap(), [Some(backlog); 6]);
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_script_that_valkey_has_forgotten_is_loaded_again() {
    let (fleet, valkey) = (Fleet::new(), Valkey::start());
    let service = Service::start(&fleet, valkey.store()).await;
    let orders = fleet.identity("orders");
    let (caller, records) = (fleet.plain(&orders), Mint::new(&orders).records(2));
    publish(&caller, service.address(), &records[..1]).await;
    valkey.query::<()>(&["SCRIPT", "FLUSH"]);
    publish(&caller, service.address(), &records[1..]).await;
    let (_, stored) = Subscription::open(&caller, service.address(), "orders").await;
    assert_eq!(stored.len(), 2);
}

/// A connection that came back unnoticed would have missed news, or have no subscription.
#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_lost_connection_is_not_replaced_behind_our_back() {
    let (fleet, valkey) = (Fleet::new(), Valkey::start());
    let service = Service::start(&fleet, valkey.store()).await;
    let reader = fleet.plain(&fleet.identity("reader"));
    let (mut subscription, _) = Subscription::open(&reader, service.address(), "orders").await;
    assert_eq!(valkey.query::<u8>(&["CLIENT", "KILL", "TYPE", "pubsub"]), 1);
    assert!(matches!(subscription.next().await, Event::Closing(_)));
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_refused_subscription_is_an_error_and_not_silence() {
    let (fleet, valkey) = (Fleet::new(), Valkey::start());
    valkey.query::<()>(&["ACL", "SETUSER", "default", "resetchannels"]);
    let service = Service::on(fleet.plain(&fleet.identity("keydist")), valkey.store()).await;
    let error = || service.server.stats().store_error.expect("it is up");
    eventually("the refusal is reported", || error().contains("channel")).await;
}

/// Channels know nothing of databases, so the number has to be in the channel's name.
#[tokio::test]
#[ignore = "needs valkey-server"]
async fn news_stays_within_its_database() {
    let (fleet, valkey) = (Fleet::new(), Valkey::start());
    let other = Store::redis(RedisOptions::new(format!("redis://{}/1", valkey.address)));
    let here = Service::start(&fleet, valkey.store()).await;
    let there = Service::start(&fleet, other.unwrap()).await;
    let orders = fleet.identity("orders");
    let (caller, records) = (fleet.plain(&orders), Mint::new(&orders).records(2));
    let (mut subscription, _) = Subscription::open(&caller, here.address(), "orders").await;
    publish(&caller, there.address(), &records[..1]).await;
    publish(&caller, here.address(), &records[1..]).await;
    assert!(subscription.next().await == Event::Record(encode(&records[1])));
}

/// Valkey quotes an unknown command's arguments, cut to 128 bytes and with no line breaks.
#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_server_without_hello_gives_no_part_of_the_password_away() {
    let (fleet, valkey) = (
        Fleet::new(),
        Valkey::start_with("--rename-command HELLO HI"),
    );
    let endpoint = fleet.plain(&fleet.identity("keydist"));
    for password in ["hunter2", "hunter2%0A", &"hunter2".repeat(20)] {
        let url = format!("redis://:{password}@{}", valkey.address);
        let store = Store::redis(RedisOptions::new(url)).unwrap();
        let service = Service::on(endpoint.clone(), store).await;
        let error = || service.server.stats().store_error.unwrap();
        eventually("HELLO is refused", || error().contains("HELLO")).await;
        let path = "/v1/subscriptions";
        let (_, answer) = post(&endpoint, service.address(), path, Vec::new()).await;
        for text in [error(), answer] {
            assert!(text.contains("HELLO") && !text.contains("hunter"), "{text}");
        }
    }
}
