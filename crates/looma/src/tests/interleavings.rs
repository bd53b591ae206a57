//! The pool under shuttle, which runs its threads in many different orders.
//!
//! Timed waits never time out there, so a lost wake-up shows as a deadlock.

#[allow(clippy::duplicate_mod, dead_code)]
#[path = "../pool.rs"]
mod pool;

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use shuttle::{sync, thread};
use weftls_os::SecretBytes;

use self::pool::Pool;
use super::{Arc, Duration, Endorsement, MINUTE, Mode, Node, TestKey};
use crate::batch::{Batch, Draft};
use crate::demand::Supply;
use crate::endorsement::Header;
use crate::inventory::Job;
use crate::lane::Reserve;

const NOW: Duration = Duration::ZERO;

#[test]
fn no_interleaving_hands_out_a_key_twice_or_after_a_discard() {
    let header = Node::new(1, Mode::Dual).endorsement().header;
    let scenario = move || scenario(header.clone());
    shuttle::check_random_with_seed(scenario.clone(), 1, 200);
    let scheduler = shuttle::scheduler::PctScheduler::new_from_seed(1, 4, 200);
    shuttle::Runner::new(scheduler, shuttle::Config::new()).run(scenario);
}

fn scenario(header: Header) {
    let pool = Arc::new(Pool::new(Reserve {
        batch_keys: 1 << header.height,
        idle: 0,
        most: 0,
        most_ready_keys: 12,
    }));
    pool.update(NOW, 0, |inventory| inventory.set_supply(Supply::Always));
    let generation = Arc::new(AtomicU64::new(0));
    let shared = || (pool.clone(), generation.clone());

    let (worker_pool, worker_generation) = shared();
    let worker = thread::spawn(move || work(&worker_pool, &worker_generation, header));
    let takers = [(); 3].map(|()| {
        let (pool, generation) = shared();
        thread::spawn(move || {
            (0..16)
                .filter_map(|round| take(&pool, &generation, round % 2 == 0))
                .collect::<Vec<_>>()
        })
    });
    thread::yield_now();
    let discard = || pool.update(NOW, generation.fetch_add(1, SeqCst) + 1, |_| ());
    discard();

    let taken: Vec<_> = takers
        .into_iter()
        .flat_map(|taker| taker.join().unwrap())
        .collect();
    assert_eq!(taken.iter().collect::<HashSet<_>>().len(), taken.len());
    // With the takers gone, nobody would repeat a call that the worker missed.
    for _ in 0..4 {
        assert!(pool.wait_stocked(MINUTE));
        discard();
    }
    pool.stop();
    worker.join().unwrap();
    assert!(pool.take(NOW, 0, None).is_none());
}

fn take(pool: &Pool, generation: &AtomicU64, wait: bool) -> Option<(u64, u16)> {
    assert!(!wait || pool.wait_stocked(MINUTE));
    let generation = generation.load(SeqCst);
    let mut key = pool.take(NOW, generation, None)?;
    assert!(key.batch().generation >= generation);
    let name = (key.batch().endorsement.header.epoch, key.index());
    if let Some(buffer) = key.laid_out.take() {
        assert_eq!(
            *buffer,
            [name.0 as u8, name.1 as u8],
            "another key's buffer"
        );
        pool.recycle(buffer);
    }
    Some(name)
}

/// The steps of [`Worker`](crate::worker::Worker), with a label in place of each key's chains.
fn work(pool: &Pool, generation: &AtomicU64, mut header: Header) {
    loop {
        let started_in = generation.load(SeqCst);
        match pool.next_job(NOW, started_in) {
            Some(Job::MakeBatch {
                ready_keys,
                mut blanks,
                ..
            }) => {
                header.epoch += 1;
                let draft = Draft::generate(header.set, header.height, &mut []).unwrap();
                let label = |index| labelled(&mut blanks, header.epoch, index);
                let ready = (0..ready_keys as u16).map(label).collect();
                let endorsement = Endorsement::sign(&header, &*TestKey::new(1)).unwrap();
                let batch = Arc::new(Batch::new(draft, endorsement, started_in, 10 * MINUTE));
                thread::yield_now();
                pool.deliver(NOW, generation.load(SeqCst), |inventory| {
                    inventory.add_batch(batch, ready, false)
                });
            }
            Some(Job::LayOut {
                mut keys,
                mut blanks,
            }) => {
                for key in &mut keys {
                    let epoch = key.batch().endorsement.header.epoch;
                    key.laid_out = Some(labelled(&mut blanks, epoch, key.index()));
                }
                thread::yield_now();
                pool.deliver(NOW, generation.load(SeqCst), |inventory| {
                    inventory.add_ready(keys)
                });
            }
            None if pool.sleep() => {}
            None => return,
        }
    }
}

fn labelled(blanks: &mut Vec<SecretBytes>, epoch: u64, index: u16) -> SecretBytes {
    let mut buffer = blanks.pop().unwrap_or_else(|| SecretBytes::new(2).unwrap());
    buffer.copy_from_slice(&[epoch as u8, index as u8]);
    buffer
}
