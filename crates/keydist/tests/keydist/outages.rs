//! No handshake fails, whatever happens to the service or its store, and prefetching comes back.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use rustix::process::Signal;
use tokio::task::JoinHandle;
use weftls::Endpoint;
use weftls::internal::Distribution;
use weftls_keydist::{Client, RedisOptions, Store};

use crate::support::{
    Fleet, Route, Service, Subscription, Switch, Valkey, encode, eventually, handshake,
};

/// Two peers that shake hands all the while.
struct Traffic {
    orders: Endpoint,
    clients: [Client; 2],
    handshakes: Arc<AtomicU64>,
    stop: Arc<AtomicBool>,
    task: JoinHandle<()>,
}

impl Traffic {
    fn start(fleet: &Fleet, keydist: SocketAddr) -> Self {
        let [orders, billing] = ["orders", "billing"].map(|name| fleet.endpoint(name));
        let clients = [&orders, &billing].map(|it| Client::attach(it, [keydist]).unwrap());
        let (handshakes, stop) = <(Arc<AtomicU64>, Arc<AtomicBool>)>::default();
        let (server, count, stopped) = (orders.clone(), handshakes.clone(), stop.clone());
        let task = tokio::spawn(async move {
            while !stopped.load(Relaxed) {
                handshake(&billing, &server, "orders").await;
                count.fetch_add(1, Relaxed);
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        });
        Self {
            orders,
            clients,
            handshakes,
            stop,
            task,
        }
    }

    /// Handshakes go on, through a batch that nobody can have prefetched.
    async fn survives(&self) {
        self.orders.discard_keys();
        eventually("there are keys again", || self.orders.stats().keys_left > 0).await;
        let goal = self.handshakes.load(Relaxed) + 10;
        eventually("more handshakes pass", || {
            assert!(!self.task.is_finished(), "a handshake failed");
            self.handshakes.load(Relaxed) >= goal
        })
        .await;
    }

    /// The present batch reaches the store unasked, and a new one reaches the peer ahead of use.
    async fn recovers(&self, fleet: &Fleet, service: &Service) {
        eventually("both subscribe", || {
            service.server.stats().subscriptions == 2
        })
        .await;
        let reader = fleet.plain(&fleet.identity("reader"));
        let present = encode(&self.orders.live_records()[0]);
        let (mut subscription, stored) =
            Subscription::open(&reader, service.address(), "orders").await;
        if !stored.contains(&present) {
            while subscription.next().await != crate::support::Event::Record(present.clone()) {}
        }
        drop(subscription);
        // The traffic may reach the new batch first, which makes its record redundant.
        let received = || self.clients[1].stats().preloaded + self.clients[1].stats().ignored;
        let (pushed, before) = (service.server.stats().pushed, received());
        self.survives().await;
        eventually("a new batch is pushed", || {
            service.server.stats().pushed > pushed && received() > before
        })
        .await;
        eventually("the reader is gone", || {
            service.server.stats().subscriptions == 2
        })
        .await;
    }

    /// Runs `fault`, and handshakes on until both clients have noticed it.
    async fn suffers(&self, fault: impl FnOnce()) {
        let count = || {
            self.clients
                .each_ref()
                .map(|client| client.stats().disconnections)
        };
        let before = count();
        fault();
        eventually("both clients notice", || {
            std::iter::zip(count(), before).all(|(now, before)| now > before)
        })
        .await;
    }

    async fn finish(self) {
        self.stop.store(true, Relaxed);
        self.task.await.expect("a handshake failed");
    }
}

#[tokio::test]
async fn keydist_absent_then_killed_then_restarted_empty() {
    let (fleet, switch) = (Fleet::new(), Switch::new(Route::Closed).await);
    let traffic = Traffic::start(&fleet, switch.address);
    for _ in 0..2 {
        traffic.survives().await;
        let service = Service::start(&fleet, Store::default()).await;
        switch.set(Route::To(service.address()));
        traffic.recovers(&fleet, &service).await;
        traffic
            .suffers(|| drop((switch.set(Route::Closed), service)))
            .await;
    }
    traffic.survives().await;
    traffic.finish().await;
}

#[tokio::test]
async fn keydist_hanging() {
    let fleet = Fleet::new();
    let service = Service::start(&fleet, Store::default()).await;
    let switch = Switch::new(Route::To(service.address())).await;
    let orders = fleet.endpoint("late");
    let traffic = Traffic::start(&fleet, switch.address);
    traffic.recovers(&fleet, &service).await;

    switch.set(Route::Hanging);
    let late = Client::attach(&orders, [switch.address]).unwrap();
    traffic.survives().await;
    eventually("a client gives up by itself", || {
        late.stats().disconnections > 0
    })
    .await;
    traffic.survives().await;
    drop(late);

    traffic
        .suffers(|| switch.set(Route::To(service.address())))
        .await;
    traffic.recovers(&fleet, &service).await;
    traffic.finish().await;
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn valkey_absent_then_killed_then_restarted_empty() {
    let (fleet, switch) = (Fleet::new(), Switch::new(Route::Closed).await);
    let store = Store::redis(RedisOptions::new(format!("redis://{}", switch.address))).unwrap();
    let service = Service::on(fleet.endpoint("keydist"), store).await;
    let traffic = Traffic::start(&fleet, service.address());
    for _ in 0..2 {
        traffic.survives().await;
        assert!(service.server.stats().store_error.is_some());
        let valkey = Valkey::start();
        switch.set(Route::To(valkey.address));
        traffic.recovers(&fleet, &service).await;
        traffic
            .suffers(|| drop((switch.set(Route::Closed), valkey)))
            .await;
    }
    traffic.finish().await;
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn valkey_flushed_then_hanging() {
    let (fleet, valkey) = (Fleet::new(), Valkey::start());
    let service = Service::start(&fleet, valkey.store()).await;
    let traffic = Traffic::start(&fleet, service.address());
    traffic.recovers(&fleet, &service).await;

    traffic.suffers(|| valkey.query(&["FLUSHALL"])).await;
    traffic.recovers(&fleet, &service).await;

    traffic.suffers(|| valkey.signal(Signal::STOP)).await;
    traffic.survives().await;
    valkey.signal(Signal::CONT);
    traffic.recovers(&fleet, &service).await;
    traffic.finish().await;
}

#[tokio::test]
#[ignore = "needs valkey-server"]
async fn a_failover_that_leaves_the_old_primary_connected_is_followed() {
    let (fleet, old, new) = (Fleet::new(), Valkey::start(), Valkey::start());
    let switch = Switch::new(Route::To(old.address)).await;
    let store = Store::redis(RedisOptions::new(format!("redis://{}", switch.address))).unwrap();
    let service = Service::on(fleet.endpoint("keydist"), store).await;
    let traffic = Traffic::start(&fleet, service.address());
    traffic.recovers(&fleet, &service).await;

    let silent_primary = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = silent_primary.local_addr().unwrap().port().to_string();
    old.query::<()>(&["REPLICAOF", "127.0.0.1", &port]);
    switch.set(Route::To(new.address));
    traffic.survives().await;
    eventually("records reach the new primary", || {
        let keys: Vec<String> = new.query(&["KEYS", "*:records:*"]);
        keys.iter().any(|key| !key.ends_with(&"0".repeat(64)))
    })
    .await;
    traffic.recovers(&fleet, &service).await;
    traffic.finish().await;
}
