//! The client against an honest service.

use weftls::Endpoint;
use weftls::pki::Request;
use weftls_keydist::{Client, Error, Store};

use crate::support::{Fleet, Service, connected, eventually, handshake};

async fn follower(endpoint: &Endpoint, service: &Service, name: &str) -> Client {
    connected(
        Client::builder(endpoint)
            .address(service.address())
            .follow(name)
            .start()
            .unwrap(),
    )
    .await
}

#[tokio::test]
async fn followed_peers_never_check_an_endorsement_in_a_handshake() {
    let fleet = Fleet::new();
    let service = Service::on(fleet.endpoint("keydist"), Store::default()).await;
    let [orders, billing, loner] = ["orders", "billing", "loner"].map(|name| fleet.endpoint(name));
    let clients = [
        follower(&orders, &service, "billing").await,
        follower(&billing, &service, "orders").await,
    ];
    for round in 1..=3 {
        let prefetched = || {
            clients
                .iter()
                .all(|client| client.stats().preloaded >= round)
        };
        eventually("both have the other's batch", prefetched).await;
        // A batch is announced before it can be used.
        let stocked = || orders.stats().keys_left > 0 && billing.stats().keys_left > 0;
        eventually("both have keys", stocked).await;
        handshake(&billing, &orders, "orders").await;
        orders.discard_keys();
        billing.discard_keys();
    }
    for stats in [orders.stats(), billing.stats()] {
        // KeyDist's own handshakes are in none of these.
        assert_eq!((stats.verified_held, stats.verified_endorsed), (3, 0));
        assert_eq!(
            stats.signed_ready + stats.signed_seed + stats.signed_owner,
            3
        );
    }
    eventually("there are keys again", || orders.stats().keys_left > 0).await;
    handshake(&loner, &orders, "orders").await;
    assert_eq!(loner.stats().verified_endorsed, 1);
}

#[tokio::test]
async fn meeting_one_replica_prefetches_all_whatever_names_they_have() {
    let fleet = Fleet::new();
    let service = Service::start(&fleet, Store::default()).await;
    let spiffe = |name| {
        Request::new(name)
            .common_name_only()
            .uri("spiffe://example/web")
    };
    let [first, second] = ["pod 1", "pod 2"].map(|name| fleet.0.issue(&spiffe(name)).unwrap());
    // The first two share a key, and the third only the name.
    let replicas =
        [&first, &first, &second].map(|identity| fleet.builder(identity).build().unwrap());
    let _publishers = replicas
        .each_ref()
        .map(|it| Client::attach(it, [service.address()]).unwrap());

    let orders = fleet.endpoint("orders");
    let client = connected(Client::attach(&orders, [service.address()]).unwrap()).await;
    handshake(&replicas[0], &orders, "orders").await;
    eventually("the other two are prefetched", || {
        client.stats().preloaded == 2
    })
    .await;
    for replica in &replicas {
        handshake(replica, &orders, "orders").await;
    }
    assert_eq!(
        (
            orders.stats().verified_endorsed,
            orders.stats().verified_held
        ),
        (1, 3)
    );
    assert_eq!(client.stats().names, 1);
}

#[tokio::test]
async fn a_new_key_is_published_after_a_reload() {
    let fleet = Fleet::new();
    let service = Service::start(&fleet, Store::default()).await;
    let [orders, billing] = ["orders", "billing"].map(|name| fleet.endpoint(name));
    let _publisher = follower(&orders, &service, "nobody").await;
    let client = follower(&billing, &service, "orders").await;
    orders
        .reload(fleet.credentials(&fleet.identity("orders")))
        .unwrap();
    eventually("the new key's batch is prefetched", || {
        client.stats().preloaded == 2
    })
    .await;
    handshake(&billing, &orders, "orders").await;
    assert_eq!(
        (
            billing.stats().verified_held,
            service.server.stats().refused
        ),
        (1, 0)
    );
}

#[tokio::test]
async fn the_service_is_known_by_its_name_and_not_by_the_access_rule() {
    let fleet = Fleet::new();
    let identity = fleet
        .0
        .issue(&Request::new("keys.example").uri("spiffe://example/keys"))
        .unwrap();
    let service = Service::on(fleet.plain(&identity), Store::default()).await;
    let strangers = Fleet::new();
    let foreign = weftls::Credentials::new(fleet.0.trust()).identity(strangers.identity("keydist"));
    let impostor = Service::on(
        Endpoint::builder(foreign).build().unwrap(),
        Store::default(),
    )
    .await;

    for (service, admits, name, connects) in [
        (&service, false, "keys.example", true),
        (&service, false, "spiffe://example/keys", true),
        (&service, true, "keydist", false),
        (&service, true, "spiffe://example/other", false),
        (&impostor, true, "keydist", false),
    ] {
        let builder = fleet
            .builder(&fleet.identity("orders"))
            .check_server_name(false);
        let endpoint = builder.admit(move |_| admits).build().unwrap();
        let client = Client::builder(&endpoint)
            .address(service.address())
            .server_name(name);
        let client = client.start().unwrap();
        let settled =
            || client.stats().connected > 0 || (!connects && client.stats().disconnections > 0);
        eventually("the client has tried", settled).await;
        assert_eq!(client.stats().published > 0, connects, "{name}");
    }
}

#[tokio::test]
async fn every_address_is_used_and_dropping_the_client_ends_it() {
    let fleet = Fleet::new();
    let services = [
        Service::start(&fleet, Store::default()).await,
        Service::start(&fleet, Store::default()).await,
    ];
    let orders = fleet.endpoint("orders");
    let client = Client::attach(&orders, services.iter().map(Service::address)).unwrap();
    eventually("both are connected", || client.stats().connected == 2).await;
    assert!(
        services
            .iter()
            .all(|service| service.server.stats().published == 1)
    );
    drop(client);
    let unsubscribed = || {
        services
            .iter()
            .all(|service| service.server.stats().subscriptions == 0)
    };
    eventually("the subscriptions end", unsubscribed).await;
}

#[test]
fn bad_settings_are_refused_at_once() {
    let fleet = Fleet::new();
    let endpoint = fleet.plain(&fleet.identity("orders"));
    assert!(matches!(
        Client::attach(&endpoint, [""; 0]),
        Err(Error::NoAddress)
    ));
    for address in [
        "keydist",
        "https://keydist:1",
        "keydist:99999",
        ":1",
        "::1:1",
        "a b:1",
    ] {
        assert!(
            matches!(Client::attach(&endpoint, [address]), Err(Error::Address(_))),
            "{address}"
        );
    }
    let unnamed = Client::builder(&endpoint)
        .address("127.0.0.1:0")
        .server_name("a b");
    assert!(matches!(unnamed.start(), Err(Error::ServerName(_))));
}
