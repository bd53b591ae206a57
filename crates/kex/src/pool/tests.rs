use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use self::process::passes_in_child;
use super::shelf::{ENOUGH_DEMAND, MAX_DEPTH, MIN_DEPTH};
use super::*;
use crate::part::MLKEM768;

#[allow(unsafe_code)]
#[path = "../../../os/tests/support/process.rs"]
mod process;

fn later(wait: Duration) -> Now {
    let now = Now::read();
    Now {
        monotonic: now.monotonic + wait,
        ..now
    }
}

/// Shows demand to an empty pool, and waits for the keys that this orders.
fn stock(pool: &Arc<Pool>) {
    for _ in 0..ENOUGH_DEMAND {
        assert!(pool.take(MLKEM768, Now::read()).is_none());
    }
    while pool.lock(Now::read()).shelf(MLKEM768).is_ordered() {
        thread::sleep(Duration::from_millis(1));
    }
    assert_eq!(pool.lock(Now::read()).shelf(MLKEM768).stock(), MIN_DEPTH);
}

fn stocked() -> Arc<Pool> {
    let pool = Arc::default();
    stock(&pool);
    pool
}

#[test]
fn a_few_handshakes_now_and_then_start_no_thread() {
    let pool = Arc::<Pool>::default();
    for round in 0..3 {
        let now = later(2 * MAX_AGE * round);
        for _ in 1..ENOUGH_DEMAND {
            assert!(pool.take(MLKEM768, now).is_none());
        }
        assert!(!pool.lock(now).worker_running);
    }
}

#[test]
fn old_keys_are_not_handed_out_or_replaced() {
    let pool = stocked();
    assert!(pool.take(MLKEM768, Now::read()).is_some());
    assert!(pool.take(MLKEM768, later(MAX_AGE)).is_none());
    assert_eq!(pool.lock(Now::read()).most_wanted(), None);
}

#[test]
fn discarding_empties_the_pool() {
    let pool = stocked();
    pool.lock(Now::read()).discard();
    assert!(pool.take(MLKEM768, Now::read()).is_none());
}

#[test]
fn a_jump_of_the_wall_clock_empties_the_pool() {
    for (jump, keeps) in [(500, true), (1500, false), (-1500, false)] {
        let (pool, mut now) = (stocked(), Now::read());
        now.offset += jump;
        assert_eq!(pool.take(MLKEM768, now).is_some(), keeps);
    }
}

#[test]
fn no_key_is_handed_out_twice_and_the_pool_stays_bounded() {
    let pool = stocked();
    let take_some = || {
        let keys = std::iter::repeat_with(|| {
            thread::sleep(Duration::from_micros(50));
            pool.take(MLKEM768, Now::read())
        });
        let keys = keys.flatten().take(100);
        keys.map(|prepared| prepared.key.public).collect::<Vec<_>>()
    };
    let keys = thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(take_some))
            .map(|thread| thread.join().unwrap())
    });
    assert_eq!(keys.iter().flatten().collect::<HashSet<_>>().len(), 400);
    assert!(pool.lock(Now::read()).shelf(MLKEM768).stock() <= MAX_DEPTH);
}

#[test]
fn a_restored_process_uses_no_key_from_before() {
    let takers: [fn() -> Vec<u8>; 2] = [
        || take(&MLKEM768).unwrap().public,
        || crate::Group::MLKEM768.offer().unwrap().share().to_vec(),
    ];
    for taker in takers {
        assert!(passes_in_child(|| {
            stock(process_pool());
            let before = process_pool().lock(Now::read()).shelf(MLKEM768).shares();
            assert_eq!(taker(), before[0]);
            process::pose_as_restored();
            assert!((0..2 * MIN_DEPTH).all(|_| !before.contains(&taker())));
        }));
    }
}

#[test]
fn nothing_is_prepared_where_a_copy_would_go_unnoticed() {
    assert!(passes_in_child(|| {
        process::go_blind();
        for _ in 0..3 * ENOUGH_DEMAND {
            take(&MLKEM768).unwrap();
            assert!(!process_pool().lock(Now::read()).worker_running);
        }
    }));
}

#[test]
fn a_forked_child_starts_empty_and_stocks_its_own_pool() {
    let done = AtomicBool::new(false);
    let fork = |_| passes_in_child(|| stock(process_pool()));
    let all_passed = thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(SeqCst) {
                take(&MLKEM768).unwrap();
            }
        });
        let all_passed = (0..20).all(fork);
        done.store(true, SeqCst);
        all_passed
    });
    assert!(all_passed);
}
