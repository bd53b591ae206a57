//! Tiers, refilling, and never signing twice.

use std::collections::HashSet;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Instant;

use weftls_os::SecretBytes;

use super::*;
use crate::batch::{Batch, Draft};
use crate::inventory::{Inventory, Job};
use crate::signature::{Body, Signature};

#[test]
fn the_tiers_follow_one_another_and_all_verify() {
    for set in SETS {
        let [mut signer, verifier] =
            [1, 2].map(|name| Node::with(name, Mode::Dual, small(set), Limits::DEFAULT));
        assert_eq!(
            (signer.stats().ready_keys, signer.stats().keys_left),
            (8, 16)
        );
        for expected in [[Tier::Ready; 8], [Tier::Seed; 8], [Tier::Owner; 8]].concat() {
            let (signature, tier) = signer
                .signer
                .sign_for(MESSAGE, &Recipient::default())
                .unwrap();
            assert_eq!(tier, expected);
            let proof = verifier.verify(&signer, &signature).unwrap();
            assert_eq!(proof == Proof::Owner, tier == Tier::Owner);
        }
        let stats = signer.stats();
        assert_eq!(
            (stats.signed_ready, stats.signed_seed, stats.signed_owner),
            (8, 8, 8)
        );
        assert_eq!(verifier.stats().verified_owner, 8);

        // These keys go into the buffers of spent ones.
        signer.refill();
        for _ in 0..8 {
            let (signature, tier) = signer
                .signer
                .sign_for(MESSAGE, &Recipient::default())
                .unwrap();
            assert_eq!(tier, Tier::Ready);
            verifier.verify(&signer, &signature).unwrap();
        }
    }
}

#[test]
fn every_key_has_its_own_nonce() {
    let signer = Node::new(1, Mode::Dual);
    let nonces: HashSet<_> = (0..16)
        .map(|_| signer.sign(None)[KIND..][37..53].to_vec())
        .collect();
    assert_eq!(nonces.len(), 16);
}

/// Each signature stands for another copy of a cloned process, about to spend the same key.
#[test]
fn a_cloned_keys_nonce_depends_on_all_that_the_digest_hashes() {
    for set in SETS {
        let signer = Node::with(1, Mode::Dual, small(set), Limits::DEFAULT);
        let draft = Draft::generate(set, 4, &mut []).unwrap();
        let batch = Arc::new(Batch::new(draft, signer.endorsement(), 0, 10 * MINUTE));
        let nonce = |notes: &Notes, omit: bool, message: &[u8], lay_out: bool| {
            let mut copy = Inventory::new(signer.options.reserve());
            copy.add_batch(batch.clone(), Vec::new(), false);
            let mut key = copy.take(None).unwrap();
            if lay_out {
                let mut buffer = SecretBytes::new(wots::laid_out_len(set, 4)).unwrap();
                batch.lay_out(key.index(), &mut buffer);
                key.laid_out = Some(buffer);
            }
            let signature = key.sign(notes, omit, message).0;
            match Signature::parse(&signature, set).unwrap().body {
                Body::OneTime(one_time) => one_time.nonce.to_vec(),
                Body::Owner { .. } => unreachable!(),
            }
        };
        let [plain, mut with_receipt] = [notes(set, Receipts::default()); 2];
        with_receipt.receipts.push(BatchId::from_bytes([1; 32]));
        let first = nonce(&plain, false, MESSAGE, false);
        assert_eq!(nonce(&plain, false, MESSAGE, true), first);
        for lay_out in [false, true] {
            assert_ne!(nonce(&plain, false, b"another", lay_out), first);
            assert_ne!(nonce(&plain, true, MESSAGE, lay_out), first);
            assert_ne!(nonce(&with_receipt, false, MESSAGE, lay_out), first);
        }
    }
}

#[test]
fn a_spent_key_leaves_zeros() {
    let signer = Node::new(1, Mode::Dual);
    let key = signer.signer.pool().take(Duration::ZERO, 0, None).unwrap();
    assert!(
        key.laid_out
            .as_ref()
            .unwrap()
            .chunks(16)
            .all(|value| value != [0; 16])
    );
    let (_, buffer) = key.sign(
        &notes(signer.options.set, Receipts::default()),
        false,
        MESSAGE,
    );
    assert_eq!(*buffer.unwrap(), [0; (1 + 4 + 4 * 68) * 16]);
}

#[test]
fn threads_and_replicas_never_share_a_key() {
    let (key, options) = (
        TestKey::new(1),
        SignerOptions::new(ParameterSet::Compact).batch_height(6),
    );
    let replicas = [(); 2].map(|()| {
        let instance = Instance::new(Mode::Dual);
        (
            Signer::start(instance.clone(), key.owner(), key.clone(), options).unwrap(),
            instance,
        )
    });
    assert_ne!(
        replicas[0].1.id(&key.owner()),
        replicas[1].1.id(&key.owner())
    );
    let verifier = Instance::new(Mode::Dual);
    let spent = Mutex::new(HashSet::new());
    thread::scope(|scope| {
        for (signer, instance) in replicas.iter().cycle().take(8) {
            scope.spawn(|| {
                for round in 1..=400 {
                    assert!(signer.wait_ready(MINUTE));
                    let (signature, _) = signer.sign_for(MESSAGE, &Recipient::default()).unwrap();
                    key.as_peer(signer.set(), |peer| {
                        verifier.verify(peer, MESSAGE, &signature)
                    })
                    .unwrap();
                    assert!(key_of(&signature).is_none_or(|key| spent.lock().unwrap().insert(key)));
                    if round % 150 == 0 {
                        instance.discard_keys();
                    }
                }
            });
        }
    });
    assert!(spent.into_inner().unwrap().len() > 1600);
}

#[test]
fn a_clock_jump_or_a_request_drops_the_keys_and_keeps_the_table() {
    let causes: [fn(&Node); 3] = [
        |node| node.clock.set_error(2),
        |node| node.clock.set_error(-2),
        |node| node.instance.discard_keys(),
    ];
    for cause in causes {
        let [mut node, peer] = [1, 2].map(|name| Node::new(name, Mode::Dual));
        let [before, _] = handshake(&peer, &node);
        let (id, generation) = (node.id(), node.instance.generation());
        cause(&node);
        assert_eq!(node.tier(), Tier::Owner);
        assert_ne!(node.id(), id);
        assert_eq!(node.instance.generation(), generation + 1);
        assert!(node.instance.live_endorsements().is_empty());
        assert_eq!(node.verify(&peer, &peer.sign(None)).unwrap(), Proof::Held);

        node.refill();
        assert_eq!(node.endorsement().instance_id(), node.id());
        assert_ne!(
            key_of(&node.sign(None)).unwrap().0,
            key_of(&before).unwrap().0
        );
    }
}

#[test]
fn small_steps_add_up_to_a_jump() {
    let node = Node::new(1, Mode::Dual);
    node.clock.set_error(1);
    assert_eq!(node.tier(), Tier::Ready);
    node.clock.set_error(2);
    assert_eq!(node.tier(), Tier::Owner);
}

#[test]
fn a_batch_that_was_in_the_making_during_a_discard_is_never_used() {
    let mut node = Node::new(1, Mode::Dual);
    let instance = Arc::downgrade(&node.instance);
    node.instance.on_new_batch(move |_| {
        instance.upgrade().unwrap().discard_keys();
        false
    });
    node.instance.discard_keys();
    assert!(node.worker.step());
    assert_eq!(node.tier(), Tier::Owner);
    node.refill();
    assert_eq!(node.endorsement().instance_id(), node.id());
}

#[test]
fn no_key_is_used_after_ten_minutes() {
    let node = Node::new(1, Mode::Dual);
    node.clock.advance(10 * MINUTE - Duration::from_millis(1));
    assert_eq!(node.tier(), Tier::Ready);
    node.clock.advance(Duration::from_millis(1));
    assert_eq!(node.tier(), Tier::Owner);
    assert_eq!(node.stats().keys_left, 0);
}

/// Lets the background thread run alone for an hour, and counts how often it wakes.
fn idle_for_an_hour(node: &mut Node, check: impl Fn(&Node)) -> usize {
    let (end, mut wakings) = (node.clock.monotonic() + 60 * MINUTE, 0);
    loop {
        let pool = node.signer.pool();
        let sleep = pool.update(Duration::ZERO, 0, |inventory| inventory.time_to_deadline());
        let left = end - node.clock.monotonic();
        node.clock.advance(sleep.min(left));
        if sleep > left {
            return wakings;
        }
        check(node);
        node.refill();
        wakings += 1;
    }
}

#[test]
fn an_idle_signer_that_is_slow_or_published_wakes_only_to_renew_and_is_never_empty() {
    for (slow_owner, batches) in [(false, 1), (true, 5)] {
        let options = SignerOptions::new(ParameterSet::Compact)
            .batch_height(5)
            .slow_owner(slow_owner);
        let mut node = Node::with(1, Mode::Dual, options, Limits::DEFAULT);
        if !slow_owner {
            node.instance.on_new_batch(|_| true);
        }
        let is_stocked = |node: &Node| assert!(node.stats().keys_left >= 32 * batches);
        assert_eq!(idle_for_an_hour(&mut node, is_stocked), 12);
        assert_eq!(node.stats().batches_made, 7 * batches as u64);
        assert_eq!(node.stats().ready_keys, 8);
    }
}

#[test]
fn any_other_idle_signer_lets_its_batch_run_out_and_sleeps_for_good() {
    let options = SignerOptions::new(ParameterSet::Compact).batch_height(5);
    let mut node = Node::with(1, Mode::Dual, options, Limits::DEFAULT);
    assert_eq!([(); 3].map(|()| node.tier()), [Tier::Ready; 3]);
    assert_eq!(idle_for_an_hour(&mut node, |_| ()), 2);
    node.instance.discard_keys();
    assert_eq!(idle_for_an_hour(&mut node, |_| ()), 0);
    assert_eq!((node.stats().batches_made, node.stats().keys_left), (1, 0));
}

#[test]
fn batches_stop_while_signatures_are_rare_and_return_with_the_third() {
    let options = SignerOptions::new(ParameterSet::Compact).batch_height(5);
    let mut node = Node::with(1, Mode::Dual, options, Limits::DEFAULT);
    let mut tier_after = |pause: Duration| {
        for _ in 0..pause.as_secs() {
            node.clock.advance(Duration::from_secs(1));
            node.refill();
        }
        let tier = node.tier();
        node.refill();
        tier
    };
    let rare = [11, 0, 11, 6, 6, 6].map(|minutes| tier_after(minutes * MINUTE));
    assert_eq!(rare, [Tier::Owner; 6]);
    // Whenever a busy spell ends, no batch is left after eleven minutes.
    for spell in (540..620).step_by(10) {
        let pauses = [11 * MINUTE, Duration::ZERO, Duration::ZERO];
        assert_eq!(pauses.map(&mut tier_after), [Tier::Owner; 3]);
        for _ in 0..spell / 10 {
            assert_eq!(tier_after(Duration::from_secs(10)), Tier::Ready);
        }
    }
}

#[test]
fn the_queue_and_the_reserve_follow_demand_up_and_down() {
    let options = SignerOptions::new(ParameterSet::Compact).batch_height(8);
    let mut node = Node::with(1, Mode::Dual, options, Limits::DEFAULT);
    for _ in 0..1000 {
        assert_eq!(node.tier(), Tier::Ready);
        node.clock.advance(Duration::from_micros(100));
        node.refill();
    }
    let busy = node.stats();
    assert_eq!(busy.ready_keys, busy.keys_left);
    assert!((4 * 256..6 * 256).contains(&busy.keys_left), "{busy:?}");

    node.clock.advance(10 * MINUTE);
    node.restock();
    assert_eq!((node.stats().ready_keys, node.stats().keys_left), (8, 256));
}

/// The bound falls in the middle of a batch, so keys of both kinds follow one another.
#[test]
fn a_busy_signer_lays_out_whole_batches_up_to_a_bound_and_then_frees_them() {
    let options = SignerOptions::new(ParameterSet::Full).batch_height(8);
    let [mut node, verifier] =
        [1, 2].map(|name| Node::with(name, Mode::Dual, options, Limits::DEFAULT));
    let mut spent = HashSet::new();
    let mut most_ready_at = |pause: Duration, node: &mut Node| {
        let mut most = 0;
        for _ in 0..2000 {
            let (signature, tier) = node
                .signer
                .sign_for(MESSAGE, &Recipient::default())
                .unwrap();
            assert_eq!(tier, Tier::Ready);
            assert!(spent.insert(key_spent_by(&signature, options.set).unwrap()));
            verifier.verify(node, &signature).unwrap();
            node.clock.advance(pause);
            node.refill();
            most = most.max(node.stats().ready_keys);
        }
        most
    };
    let bound = (12 << 20) / ((1 + 8 + 4 * 133) * 32);
    let (slowly, quickly) = (Duration::from_millis(10), Duration::from_micros(100));
    assert_eq!(most_ready_at(slowly, &mut node), 128);
    assert!((bound..=bound + 128).contains(&most_ready_at(quickly, &mut node)));
    most_ready_at(slowly, &mut node);
    assert!(node.stats().ready_keys <= 128);

    while node.stats().keys_left > 0 {
        node.tier();
    }
    node.clock.advance(MINUTE);
    node.tier();
    let job = node.signer.pool().next_job(node.clock.monotonic(), 0);
    let Some(Job::MakeBatch {
        ready_keys: 0,
        blanks,
        ..
    }) = job
    else {
        panic!("a quiet signer was to lay out a batch");
    };
    assert!((1..=128).contains(&blanks.len()));
}

#[test]
fn an_order_for_stock_is_filled_once_however_late_the_thread_looks_again() {
    let mut node = Node::with(
        1,
        Mode::Hybrid,
        SignerOptions::new(ParameterSet::Compact),
        Limits::DEFAULT,
    );
    node.reload(node.key.clone());
    while node.stats().ready_keys == 0 {
        assert!(node.worker.step());
    }
    node.clock.advance(60 * MINUTE);
    assert!(!node.worker.step());
}

#[test]
fn a_signer_with_tiny_batches_keeps_a_full_queue() {
    let options = SignerOptions::new(ParameterSet::Compact).batch_height(1);
    let mut node = Node::with(1, Mode::Dual, options, Limits::DEFAULT);
    for _ in 0..40 {
        assert!(node.stats().ready_keys >= 5, "{:?}", node.stats());
        node.tier();
        node.clock.advance(Duration::from_secs(2));
        node.refill();
    }
}

#[test]
fn laying_out_pauses_while_the_thread_has_to_wait_for_a_core() {
    let options = SignerOptions::new(ParameterSet::Compact);
    let mut node = Node::with(1, Mode::Dual, options, Limits::DEFAULT);
    let mut wake_after = |delay: u64| {
        let note = |inventory: &mut Inventory| inventory.note_waking(Duration::from_micros(delay));
        node.signer.pool().update(Duration::ZERO, 0, note);
        while node.tier() == Tier::Ready {}
        node.refill();
        node.tier()
    };
    assert_eq!(
        [2000, 2000, 2000, 100, 2000, 2000, 2000].map(&mut wake_after),
        [Tier::Ready; 7]
    );
    assert_eq!(wake_after(2000), Tier::Seed);
    node.clock.advance(Duration::from_millis(500));
    node.refill();
    assert_eq!(node.tier(), Tier::Ready);
}

#[test]
fn a_slow_owner_that_fails_is_covered_by_the_reserve_and_retried_with_back_off() {
    let options = SignerOptions::new(ParameterSet::Compact)
        .batch_height(5)
        .slow_owner(true);
    let mut node = Node::with(1, Mode::Dual, options, Limits::DEFAULT);
    node.key.broken.store(true, SeqCst);
    for _ in 0..5 * 32 {
        assert_ne!(node.tier(), Tier::Owner);
        node.refill();
    }
    let error = node
        .signer
        .sign_for(MESSAGE, &Recipient::default())
        .unwrap_err();
    assert!(error.to_string().ends_with("the token is unplugged"));
    assert_eq!(node.stats().batches_failed, 1);

    for _ in 0..1200 {
        node.clock.advance(Duration::from_millis(100));
        node.refill();
    }
    // After 0.1 s, 0.2 s and so on to 25.6 s, and then every 30 s.
    assert_eq!(node.stats().batches_failed, 1 + 9 + 2);

    node.key.broken.store(false, SeqCst);
    node.clock.advance(Duration::from_secs(30));
    node.refill();
    assert_eq!(node.tier(), Tier::Ready);
}

#[test]
fn a_panic_in_the_applications_code_costs_one_batch() {
    let mut node = Node::new(1, Mode::Dual);
    let first = Mutex::new(true);
    node.instance.on_new_batch(move |_| {
        let first = std::mem::take(&mut *first.lock().unwrap());
        assert!(!first, "this panic is the test's");
        true
    });
    node.instance.discard_keys();
    node.refill();
    node.clock.advance(Duration::from_millis(100));
    node.refill();
    assert_eq!((node.stats().batches_failed, node.tier()), (1, Tier::Ready));
}

#[test]
fn starting_and_dropping_wait_for_no_owner_key_and_leave_nothing() {
    struct Gated(mpsc::Sender<()>, Mutex<mpsc::Receiver<()>>);
    impl OwnerKey for Gated {
        fn scheme(&self) -> u16 {
            0
        }
        fn sign(&self, _: &[u8]) -> Result<Vec<u8>, Box<dyn std::error::Error + Send + Sync>> {
            self.0.send(())?;
            self.1.lock().unwrap().recv()?;
            Ok(Vec::new())
        }
    }
    let ((enter, entered), (open, gate)) = (mpsc::channel(), mpsc::channel());
    let (instance, owner, options) = (
        Instance::new(Mode::Dual),
        OwnerId::from_spki(b""),
        small(ParameterSet::Compact),
    );
    let blocked = Signer::start(
        instance.clone(),
        owner,
        Arc::new(Gated(enter, gate.into())),
        options,
    )
    .unwrap();
    let asleep = Signer::start(instance.clone(), owner, TestKey::new(1), options).unwrap();
    entered.recv().unwrap();
    assert!(!blocked.wait_ready(Duration::from_millis(1)));
    assert!(asleep.wait_ready(MINUTE));
    drop((blocked, asleep));
    open.send(()).unwrap();

    let deadline = Instant::now() + MINUTE;
    while Arc::strong_count(&instance) > 1 {
        assert!(Instant::now() < deadline, "a thread is still running");
        thread::sleep(Duration::from_millis(1));
    }
    assert!(instance.live_endorsements().is_empty());
}

#[test]
fn a_core_that_does_not_exist_is_an_error() {
    let (key, options) = (
        TestKey::new(1),
        small(ParameterSet::Compact).pin_core(Some(100_000)),
    );
    let error = Signer::start(Instance::new(Mode::Dual), key.owner(), key, options).unwrap_err();
    assert!(error.to_string().starts_with("cannot pin the Looma thread"));
}
