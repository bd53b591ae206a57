//! The pool's decisions, with stand-in targets and a paused clock.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Mutex;

use tokio::time::sleep;

use super::*;
use crate::address::Address;

#[derive(Clone, Copy)]
enum Health {
    Takes(Duration),
    Refuses,
}

const HANGS: Health = Health::Takes(Duration::from_secs(3600));
const WORKS: Health = Health::Takes(Duration::from_millis(5));
const TIMEOUT: Duration = Duration::from_secs(10);

/// The health of each port.
type World = Arc<Mutex<HashMap<u16, Health>>>;

struct Fake(Address, World);

impl Fake {
    async fn dial(&self) -> Result<u16, String> {
        let Address::Ip(address) = self.0 else {
            return Err("no address".into());
        };
        let health = self.1.lock().unwrap()[&address.port()];
        match health {
            Health::Refuses => Err("refused".into()),
            Health::Takes(time) => match timeout(TIMEOUT, sleep(time)).await {
                Ok(()) => Ok(address.port()),
                Err(_) => Err("timed out".into()),
            },
        }
    }
}

impl Target for Fake {
    fn address(&self) -> &Address {
        &self.0
    }

    fn at(&self, address: Address) -> Self {
        Self(address, self.1.clone())
    }

    async fn check(&self, _: Depth) -> Result<(), String> {
        self.dial().await.map(drop)
    }
}

fn address(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

fn pool(healths: &[Health]) -> (Pool<Fake>, World) {
    let world = Arc::new(Mutex::new(HashMap::from_iter((0..).zip(healths.to_vec()))));
    let target = |port| Fake(address(port).into(), world.clone());
    let pool = Pool::new((0..healths.len() as u16).map(target), TIMEOUT);
    (pool, world)
}

async fn connect(pool: &Pool<Fake>) -> Option<(u16, Lease<Fake>)> {
    pool.connect(|it, _| async move { it.dial().await }).await
}

/// Which ports take `count` short connections, and how long they take in all.
async fn calls(pool: &Pool<Fake>, count: usize) -> (Vec<u16>, Duration) {
    let (started, mut ports) = (Instant::now(), Vec::new());
    for _ in 0..count {
        ports.extend(connect(pool).await.map(|(port, _)| port));
    }
    (ports, started.elapsed())
}

#[tokio::test(start_paused = true)]
async fn equal_targets_take_turns_and_a_loaded_one_is_spared() {
    let (pool, _) = pool(&[WORKS; 3]);
    assert_eq!(calls(&pool, 6).await.0, [0, 1, 2, 0, 1, 2]);
    let _held = connect(&pool).await;
    assert_eq!(calls(&pool, 4).await.0, [1, 2, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_failing_target_costs_one_short_wait_and_comes_back() {
    for fault in [Health::Refuses, HANGS] {
        let (pool, world) = pool(&[fault, WORKS]);
        let (ports, time) = calls(&pool, 10).await;
        assert_eq!(ports, [1; 10]);
        assert!(time < 2 * HEAD_START, "{time:?}");

        sleep(Duration::from_secs(60)).await;
        assert!(pool.reports()[0].fault.is_some());
        world.lock().unwrap().insert(0, WORKS);
        sleep(2 * TIMEOUT).await;
        assert_eq!(calls(&pool, 2).await.0, [0, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn with_every_target_down_each_cause_is_named_and_later_callers_fail_quickly() {
    let (pool, world) = pool(&[Health::Refuses, HANGS]);
    assert_eq!(calls(&pool, 1).await, (vec![], TIMEOUT));
    assert_eq!(calls(&pool, 1).await, (vec![], 4 * HEAD_START));
    let causes = pool.check().await.unwrap_err();
    assert!(
        causes.starts_with("127.0.0.1:0: refused; 127.0.0.1:1: "),
        "{causes}"
    );

    world.lock().unwrap().insert(0, WORKS);
    assert_eq!(calls(&pool, 1).await.0, [0], "without waiting for a check");
}

#[tokio::test(start_paused = true)]
async fn targets_that_are_all_slow_are_not_set_aside() {
    let (pool, _) = pool(&[Health::Takes(Duration::from_secs(2)); 2]);
    assert_eq!(calls(&pool, 10).await.0.len(), 10);
    assert!(pool.reports().iter().all(|it| it.failures == 0));
}

#[tokio::test(start_paused = true)]
async fn a_suspect_is_set_aside_only_if_a_check_fails() {
    let (pool, world) = pool(&[WORKS; 2]);
    for (health, is_aside) in [(WORKS, false), (Health::Refuses, true)] {
        let (port, lease) = connect(&pool).await.unwrap();
        world.lock().unwrap().insert(port, health);
        lease.suspect();
        sleep(HEAD_START).await;
        assert_eq!(pool.reports()[usize::from(port)].fault.is_some(), is_aside);
    }
}

#[tokio::test(start_paused = true)]
async fn a_name_follows_its_answers_and_outlasts_a_short_outage_of_dns() {
    let name = Name::new(Fake("db:1".parse().unwrap(), World::default()));
    let addresses = || Vec::from_iter(name.members().iter().map(|it| it.target.0.to_string()));
    name.follow(vec![address(1), address(2)]);
    let staying = name.members().remove(1);
    name.follow(vec![address(2), address(3)]);
    assert!(Arc::ptr_eq(&staying, &name.members()[0]));

    name.follow(Vec::new());
    assert_eq!(addresses(), ["127.0.0.1:2", "127.0.0.1:3"]);
    sleep(Duration::from_secs(31)).await;
    name.follow(Vec::new());
    assert_eq!(addresses(), ["db:1"]);
}
