//! The pool's decisions, with stand-in targets and a paused clock.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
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

#[derive(Default)]
struct Facts {
    health: HashMap<u16, Health>,
    /// What DNS says of every name, and how long it takes to.
    answer: Option<Result<Vec<SocketAddr>, ErrorKind>>,
    delay: Duration,
}

type World = Arc<Mutex<Facts>>;

struct Fake(Address, World);

impl Fake {
    async fn dial(&self) -> Result<u16, String> {
        let Address::Ip(address) = self.0 else {
            return Err("no address".into());
        };
        let health = self.1.lock().unwrap().health[&address.port()];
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

    async fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        let delay = self.1.lock().unwrap().delay;
        sleep(delay).await;
        Ok(self.1.lock().unwrap().answer.clone().unwrap()?)
    }
}

fn address(port: u16) -> SocketAddr {
    ([127, 0, 0, 1], port).into()
}

fn world(healths: &[Health]) -> World {
    Arc::new(Mutex::new(Facts {
        health: (0..).zip(healths.to_vec()).collect(),
        ..Facts::default()
    }))
}

/// A pool of one name, which stands for port 0 at first.
fn named(name: &str, healths: &[Health]) -> (Pool<Fake>, World) {
    let world = world(healths);
    answer(&world, Ok(&[0]), Duration::ZERO);
    let target = Fake(name.parse().unwrap(), world.clone());
    (Pool::new([target], TIMEOUT), world)
}

fn answer(world: &World, ports: Result<&[u16], ErrorKind>, delay: Duration) {
    let mut facts = world.lock().unwrap();
    facts.answer = Some(ports.map(|ports| ports.iter().copied().map(address).collect()));
    facts.delay = delay;
}

fn pool(healths: &[Health]) -> (Pool<Fake>, World) {
    let world = world(healths);
    let target = |port| Fake(address(port).into(), world.clone());
    let pool = Pool::new((0..healths.len() as u16).map(target), TIMEOUT);
    (pool, world)
}

async fn connect(pool: &Pool<Fake>) -> Option<(u16, Lease<Fake>)> {
    let attempt = |target: Arc<Fake>, _| async move { target.dial().await };
    pool.connect(attempt).await.ok()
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
        world.lock().unwrap().health.insert(0, WORKS);
        assert_eq!(calls(&pool, 1).await.0, [1]);
        sleep(2 * TIMEOUT).await;
        assert_eq!(calls(&pool, 2).await.0, [0, 1]);
    }
}

#[tokio::test(start_paused = true)]
async fn checks_grow_rare_without_callers_and_return_with_them() {
    let (pool, _) = pool(&[Health::Refuses, WORKS]);
    let failures = || pool.reports()[0].failures;
    calls(&pool, 1).await;
    sleep(Duration::from_secs(24 * 60 * 60)).await;
    let idle = failures();
    assert!((10..=20).contains(&idle), "{idle}");

    for _ in 0..60 {
        calls(&pool, 1).await;
        sleep(Duration::from_secs(1)).await;
    }
    assert!((15..=16).contains(&(failures() - idle)), "{}", failures());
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

    world.lock().unwrap().health.insert(0, WORKS);
    assert_eq!(calls(&pool, 1).await.0, [0], "without waiting for a check");
}

#[tokio::test(start_paused = true)]
async fn faults_from_long_ago_cut_no_caller_short() {
    let (pool, world) = pool(&[Health::Refuses; 2]);
    assert!(connect(&pool).await.is_none());
    sleep(Duration::from_secs(3600)).await;
    let slow = Health::Takes(Duration::from_secs(3));
    world.lock().unwrap().health = [(0, slow), (1, slow)].into();
    assert!(connect(&pool).await.is_some());
}

#[tokio::test(start_paused = true)]
async fn targets_that_are_all_slow_are_not_set_aside() {
    let (pool, _) = pool(&[Health::Takes(Duration::from_secs(2)); 2]);
    assert_eq!(calls(&pool, 10).await.0.len(), 10);
    assert!(pool.reports().iter().all(|report| report.failures == 0));
}

#[tokio::test(start_paused = true)]
async fn a_suspect_is_set_aside_only_if_a_check_fails() {
    let (pool, world) = pool(&[WORKS; 2]);
    for (health, is_aside) in [(WORKS, false), (Health::Refuses, true)] {
        let (port, lease) = connect(&pool).await.unwrap();
        world.lock().unwrap().health.insert(port, health);
        lease.suspect();
        sleep(HEAD_START).await;
        assert_eq!(pool.reports()[usize::from(port)].fault.is_some(), is_aside);
    }
}

#[tokio::test(start_paused = true)]
async fn a_target_that_disappoints_gets_only_its_turn_until_it_answers() {
    let (pool, _) = pool(&[WORKS; 3]);
    let mut held = Vec::new();
    for _ in 0..30 {
        match connect(&pool).await.unwrap() {
            (0, lease) => lease.disappointed(),
            (_, lease) => held.push(lease),
        }
    }
    assert_eq!(held.len(), 20);
    let (port, lease) = connect(&pool).await.unwrap();
    assert_eq!(port, 0);
    lease.answered();
    assert_eq!(calls(&pool, 3).await.0, [0; 3]);
}

#[tokio::test(start_paused = true)]
async fn a_name_follows_its_answers_and_keeps_what_is_known_of_an_address() {
    let (pool, world) = named("db:1", &[WORKS; 3]);
    answer(&world, Ok(&[0, 1]), Duration::ZERO);
    assert_eq!(calls(&pool, 4).await.0, [0, 1, 0, 1]);
    answer(&world, Ok(&[1, 2]), Duration::ZERO);
    sleep(Duration::from_secs(1)).await;
    assert_eq!(calls(&pool, 2).await.0, [2, 1]);
    assert_eq!(pool.reports()[0].connections, 3);
}

#[tokio::test(start_paused = true)]
async fn addresses_outlast_failed_lookups_counted_from_the_first() {
    for (failure, kept) in [(ErrorKind::NotFound, 30), (ErrorKind::Other, 24 * 3600)] {
        let (pool, world) = named("db:1", &[WORKS]);
        assert_eq!(calls(&pool, 1).await.0, [0]);
        answer(&world, Err(failure), Duration::ZERO);
        for (pause, ports) in [(1_000_000, &[0][..]), (kept - 1, &[0]), (2, &[])] {
            sleep(Duration::from_secs(pause)).await;
            assert_eq!(calls(&pool, 1).await.0, ports, "{failure} after {pause}");
        }
        assert_eq!(pool.check().await, Err(format!("db:1: {failure}")));
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_lookup_rescues_callers_from_an_address_that_is_gone() {
    for gone in [Health::Refuses, HANGS] {
        for (idle, delay) in [(2, 400), (60, 400), (60, 5000)] {
            let (pool, world) = named("db:1", &[WORKS; 2]);
            assert_eq!(calls(&pool, 1).await.0, [0]);
            let delay = Duration::from_millis(delay);
            answer(&world, Ok(&[1]), delay);
            world.lock().unwrap().health.insert(0, gone);
            sleep(Duration::from_secs(idle)).await;
            let (first, second, check) =
                tokio::join!(calls(&pool, 1), calls(&pool, 1), pool.check());
            assert_eq!((first.0, second.0, check), (vec![1], vec![1], Ok(())));
            assert!(first.1 < delay + HEAD_START);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_old_address_that_still_accepts_is_used_only_if_dns_hangs() {
    for (delay, port, wait) in [(1, 1, Duration::from_secs(1)), (30, 0, LOOKUP_PATIENCE)] {
        let (pool, world) = named("db:1", &[Health::Takes(Duration::ZERO); 2]);
        assert_eq!(calls(&pool, 1).await.0, [0]);
        answer(&world, Ok(&[1]), Duration::from_secs(delay));
        sleep(Duration::from_secs(60)).await;
        let (first, second) = tokio::join!(calls(&pool, 1), calls(&pool, 1));
        assert_eq!([first, second], [(vec![port], wait), (vec![port], wait)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_lookup_has_the_connect_timeout() {
    for (delay, ports) in [(TIMEOUT / 2, &[0][..]), (2 * TIMEOUT, &[])] {
        let (pool, world) = named("db:1", &[WORKS]);
        answer(&world, Ok(&[0]), delay);
        let (served, time) = calls(&pool, 1).await;
        assert_eq!(served, ports);
        assert!(time <= TIMEOUT + HEAD_START);
    }
}

#[tokio::test(start_paused = true)]
async fn localhost_is_dialled_on_loopback_whatever_the_resolver_says() {
    let elsewhere = SocketAddr::from(([192, 0, 2, 1], 0));
    for (name, found, ports) in [
        ("db:1", vec![elsewhere], &[0][..]),
        ("LocalHost:1", vec![elsewhere], &[]),
        ("localhost:1", vec![elsewhere, address(1)], &[1]),
    ] {
        let (pool, world) = named(name, &[WORKS; 2]);
        world.lock().unwrap().answer = Some(Ok(found));
        assert_eq!(calls(&pool, 1).await.0, ports, "{name}");
    }
}
