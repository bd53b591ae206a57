//! One suite for every store, and then what only a shared store can show.

use std::time::{Duration, SystemTime};

use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tokio::time::timeout;
use weftls::Endpoint;
use weftls::internal::Record;
use weftls::pki::{Identity, Request};
use weftls_keydist::{RedisOptions, Store};
use weftls_looma::OwnerId;

use crate::support::{
    Event, Fleet, Mint, Service, Subscription, Valkey, encode, eventually, post, publish,
};

macro_rules! suite {
    ($($case:ident),* $(,)?) => {
        mod embedded {
            $(#[tokio::test]
            async fn $case() {
                super::$case(super::Rig::new(super::Store::default()).await).await
            })*
        }
        suite!(@valkey redis, start, $($case),*);
        suite!(@valkey rediss, start_with_tls, $($case),*);
    };
    (@valkey $module:ident, $start:ident, $($case:ident),*) => {
        mod $module {
            $(#[tokio::test]
            #[ignore = "needs valkey-server"]
            async fn $case() {
                let valkey = super::Valkey::$start();
                super::$case(super::Rig::new(valkey.store()).await).await
            })*
        }
    };
}

suite!(
    subscribers_get_stored_and_new_records_once,
    every_name_of_a_certificate_finds_its_records,
    a_busy_instance_displaces_only_its_own_records,
    an_owner_keeps_its_newest_records,
    a_renewed_chain_replaces_the_old_one,
    records_expire_with_their_batches,
);

struct Rig {
    fleet: Fleet,
    service: Service,
    reader: Endpoint,
}

impl Rig {
    async fn new(store: Store) -> Self {
        let fleet = Fleet::new();
        let service = Service::start(&fleet, store).await;
        Self {
            reader: fleet.plain(&fleet.identity("reader")),
            fleet,
            service,
        }
    }

    async fn publish(&self, owner: &Identity, records: &[Record]) {
        publish(&self.fleet.plain(owner), self.service.address(), records).await;
    }

    async fn subscribe(&self, names: &str) -> (Subscription, Vec<Vec<u8>>) {
        Subscription::open(&self.reader, self.service.address(), names).await
    }

    /// Compared here, because a failed `assert_eq!` would print megabytes.
    async fn holds(&self, names: &str, expected: &[Record]) -> bool {
        self.subscribe(names).await.1 == Vec::from_iter(expected.iter().map(encode))
    }
}

async fn subscribers_get_stored_and_new_records_once(rig: Rig) {
    let [orders, other] = ["orders", "other"].map(|name| rig.fleet.identity(name));
    let records = Mint::new(&orders).records(3);
    rig.publish(&orders, &records[..1]).await;
    let (mut subscription, stored) = rig.subscribe("orders\nORDERS.\nnobody").await;
    assert!(stored == [encode(&records[0])]);

    rig.publish(&other, &Mint::new(&other).records(1)).await;
    rig.publish(&orders, &records).await;
    for new in &records[1..] {
        assert!(subscription.next().await == Event::Record(encode(new)));
    }
    assert!(rig.holds("orders", &records).await);
}

async fn every_name_of_a_certificate_finds_its_records(rig: Rig) {
    let request = Request::new("Order Desk").common_name_only();
    let request = request
        .dns("shop.example")
        .uri("spiffe://example/orders")
        .ip([10, 0, 0, 7]);
    let [first, replica] = [(); 2].map(|()| rig.fleet.0.issue(&request).unwrap());
    let records = Mint::new(&first).records(1);
    rig.publish(&first, &records).await;
    let key = format!("key:{}", OwnerId::from_spki(first.leaf().spki()));
    for names in [
        "Order Desk",
        "shop.example",
        "spiffe://example/orders",
        "10.0.0.7",
        &key,
        "shop.example\n10.0.0.7",
    ] {
        assert!(rig.holds(names, &records).await, "{names}");
    }
    assert!(rig.holds("spiffe://example", &[]).await);

    rig.publish(&replica, &Mint::new(&replica).records(1)).await;
    assert_eq!(rig.subscribe("shop.example").await.1.len(), 2);
    assert!(rig.holds(&key, &records).await);
}

async fn a_busy_instance_displaces_only_its_own_records(rig: Rig) {
    let orders = rig.fleet.identity("orders");
    let (quiet, busy) = (
        Mint::new(&orders).records(1),
        Mint::new(&orders).records(35),
    );
    rig.publish(&orders, &[&quiet[..], &busy].concat()).await;
    assert!(rig.holds("orders", &[&quiet, &busy[3..]].concat()).await);
}

async fn an_owner_keeps_its_newest_records(rig: Rig) {
    let [orders, other] = ["orders", "other"].map(|name| rig.fleet.identity(name));
    let bystander = Mint::new(&other).records(1);
    rig.publish(&other, &bystander).await;
    let records = Vec::from_iter((0..5).flat_map(|_| Mint::new(&orders).records(26)));
    rig.publish(&orders, &records).await;
    assert!(rig.holds("orders", &records[2..]).await);
    assert!(rig.holds("other", &bystander).await);
}

async fn a_renewed_chain_replaces_the_old_one(rig: Rig) {
    let orders = rig.fleet.identity("orders");
    let old = Mint::new(&orders).record();
    let longer = [orders.chain(), &[rig.fleet.0.root().der().clone()]].concat();
    let new = Record::new(old.endorsement().clone(), longer);
    rig.publish(&orders, &[old, new.clone()]).await;
    assert!(rig.holds("orders", &[new]).await);
}

async fn records_expire_with_their_batches(rig: Rig) {
    let orders = rig.fleet.identity("orders");
    let lasting = Mint::new(&orders).records(1);
    rig.publish(&orders, &lasting).await;
    // On a loaded machine a record may expire before it arrives.
    for seconds_left in [2, 8, 32] {
        let fading = Mint::aged(&orders, Duration::from_secs(900 - seconds_left)).record();
        let caller = rig.fleet.plain(&orders);
        if post(
            &caller,
            rig.service.address(),
            "/v1/records",
            encode(&fading),
        )
        .await
        .0 == 204
        {
            eventually("the batch expires", || {
                SystemTime::now() > fading.endorsement().not_after()
            })
            .await;
            return assert!(rig.holds("orders", &lasting).await);
        }
    }
    panic!("no record was taken");
}

#[tokio::test]
async fn a_full_embedded_store_says_so() {
    let rig = Rig::new(Store::embedded(10_000)).await;
    let orders = rig.fleet.identity("orders");
    let records = Mint::new(&orders).records(2);
    rig.publish(&orders, &records[..1]).await;
    refuses_for_lack_of_room(&rig, &orders, &records).await;
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_full_valkey_says_so_and_every_record_in_it_expires() {
    let valkey = Valkey::start();
    let rig = Rig::new(valkey.store()).await;
    let orders = rig.fleet.identity("orders");
    let records = Mint::new(&orders).records(2);
    rig.publish(&orders, &records[..1]).await;
    let mut keys: Vec<String> = valkey.query(&["KEYS", "*"]);
    keys.retain(|key| !key.ends_with(":epoch") && !key.ends_with(&"0".repeat(32)));
    assert_eq!(keys.len(), 4);
    for key in keys {
        assert!(
            (600..=901).contains(&valkey.query::<i64>(&["TTL", &key])),
            "{key}"
        );
    }
    valkey.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    refuses_for_lack_of_room(&rig, &orders, &records).await;
}

async fn refuses_for_lack_of_room(rig: &Rig, owner: &Identity, records: &[Record]) {
    let caller = rig.fleet.plain(owner);
    let answer = post(
        &caller,
        rig.service.address(),
        "/v1/records",
        encode(&records[1]),
    )
    .await;
    assert_eq!(answer, (507, "the store is full\n".to_owned()));
    assert!(rig.holds("orders", &records[..1]).await);
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn servers_share_a_store_and_any_of_them_can_die() {
    let valkey = Valkey::start();
    let rig = Rig::new(valkey.store()).await;
    let other = Service::start(&rig.fleet, valkey.store()).await;
    let (mut subscription, _) = rig.subscribe("orders").await;

    let orders = rig.fleet.identity("orders");
    let records = Mint::new(&orders).records(1);
    publish(&rig.fleet.plain(&orders), other.address(), &records).await;
    drop(other);
    assert!(subscription.next().await == Event::Record(encode(&records[0])));
    assert!(rig.holds("orders", &records).await);
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn wrong_credentials_for_the_store_are_reported_without_the_password() {
    let (fleet, valkey) = (Fleet::new(), Valkey::start_with_tls());
    let identified =
        |options: RedisOptions| options.identity(valkey.read("tls.crt"), valkey.read("tls.key"));
    let stranger = fleet.0.root().to_pem();
    for (options, cause) in [
        (identified(valkey.options_with("hunter2")), "password"),
        (
            identified(valkey.options_with("sesame").roots(stranger)),
            "certificate",
        ),
    ] {
        let endpoint = fleet.plain(&fleet.identity("keydist"));
        let service = Service::on(endpoint.clone(), Store::redis(options).unwrap()).await;
        let error = || service.server.stats().store_error.unwrap();
        eventually(cause, || error().to_lowercase().contains(cause)).await;
        let (status, text) = post(
            &endpoint,
            service.address(),
            "/v1/subscriptions",
            Vec::new(),
        )
        .await;
        assert_eq!(status, 503);
        assert!(
            !text.contains("hunter2") && !text.contains("sesame"),
            "{text}"
        );
    }
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_store_that_would_refuse_records_is_unhealthy_before_any_is_published() {
    let (fleet, valkey) = (Fleet::new(), Valkey::start());
    let service = Service::start(&fleet, valkey.store()).await;
    let error = || service.server.stats().store_error;
    for (fault, cure, cause) in [
        (
            "ACL SETUSER default -@scripting",
            "ACL SETUSER default +@all",
            "evalsha",
        ),
        (
            "ACL SETUSER default -zadd",
            "ACL SETUSER default +@all",
            "zadd",
        ),
        (
            "ACL SETUSER default -hmget",
            "ACL SETUSER default +@all",
            "hmget",
        ),
        (
            "CONFIG SET min-replicas-to-write 1",
            "CONFIG SET min-replicas-to-write 0",
            "replicas",
        ),
    ] {
        valkey.query::<()>(&Vec::from_iter(fault.split(' ')));
        eventually(fault, || {
            error().is_some_and(|it| it.to_lowercase().contains(cause))
        })
        .await;
        valkey.query::<()>(&Vec::from_iter(cure.split(' ')));
        eventually(cure, || error().is_none()).await;
    }
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_store_in_cluster_mode_is_unhealthy() {
    let (fleet, valkey) = (Fleet::new(), Valkey::start_with("--cluster-enabled yes"));
    valkey.query::<()>(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
    let service = Service::on(fleet.endpoint("keydist"), valkey.store()).await;
    let error = || service.server.stats().store_error.expect("it is healthy");
    eventually("the cause is named", || error().contains("cluster mode")).await;
}

/// With two providers and no default, rustls panics rather than choose for the `redis` crate.
#[tokio::test]
async fn tls_to_the_store_starts_in_a_program_that_also_has_ring() {
    #[expect(deprecated, reason = "it is only named, to prove that it is there")]
    let _compiled_in = rustls::crypto::ring::default_provider;
    let (fleet, store) = (
        Fleet::new(),
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
    );
    let options = RedisOptions::new(format!("rediss://{}", store.local_addr().unwrap()));
    let _service = Service::on(fleet.endpoint("keydist"), Store::redis(options).unwrap()).await;
    let first_byte = async { store.accept().await?.0.read_u8().await };
    let record_type = timeout(Duration::from_secs(60), first_byte).await.unwrap();
    assert_eq!(record_type.unwrap(), 22, "a handshake record");
}

#[test]
fn unusable_store_settings_are_refused_without_the_password() {
    for options in [
        RedisOptions::new("http://:hunter2@127.0.0.1"),
        RedisOptions::new("redis://:hunter2@127.0.0.1/first"),
        RedisOptions::new("redis://:a@hunter2#b@127.0.0.1"),
        RedisOptions::new("redis://:a@hunter2?b@127.0.0.1"),
        RedisOptions::new("redis://:hunter2@127.0.0.1").roots("a plain URL has no use for these"),
        RedisOptions::new("rediss://:hunter2@127.0.0.1").identity("no chain", "no key"),
    ] {
        assert!(!format!("{options:?}").contains("hunter2"));
        assert!(
            !Store::redis(options)
                .unwrap_err()
                .to_string()
                .contains("hunter2")
        );
    }
}
