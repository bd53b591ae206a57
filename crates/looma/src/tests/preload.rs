//! Publishing and preloading batches, and the bounds of the table.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;

use super::*;

/// Another valid endorsement by the same owner.
fn variant(signer: &Node, epoch: u64) -> Endorsement {
    let mut header = signer.endorsement().header;
    header.epoch = epoch;
    Endorsement::sign(&header, &*signer.key).unwrap()
}

#[test]
fn every_batch_is_announced_well_before_its_first_use() {
    // Batches run out by use, and then by age.
    for pause in [Duration::from_secs(1), Duration::from_secs(29)] {
        let options = SignerOptions::new(ParameterSet::Compact).batch_height(6);
        let mut signer = Node::with(1, Mode::Dual, options, Limits::DEFAULT);
        let verifier = Node::new(2, Mode::Dual);
        let (publish, published) = mpsc::channel();
        signer
            .instance
            .on_new_batch(move |endorsement| publish.send(endorsement.clone()).is_ok());
        assert!(verifier.preload(&signer, &signer.endorsement()).unwrap());
        for _ in 0..200 {
            // A record arrives a whole round after it was announced.
            let arriving: Vec<_> = published.try_iter().collect();
            signer.clock.advance(pause);
            verifier.clock.advance(pause);
            for endorsement in arriving {
                let endorsement = Endorsement::parse(endorsement.as_bytes()).unwrap();
                assert!(verifier.preload(&signer, &endorsement).unwrap());
            }
            signer.refill();
            assert_eq!(
                verifier.verify(&signer, &signer.sign(None)).unwrap(),
                Proof::Held
            );
        }
        assert!(signer.stats().batches_made >= 4);
    }
}

#[test]
fn a_listener_that_declines_is_dropped() {
    let mut signer = Node::new(1, Mode::Dual);
    let (tell, told) = mpsc::channel();
    signer
        .instance
        .on_new_batch(move |_| tell.send(()).is_err());
    signer.instance.discard_keys();
    signer.refill();
    assert_eq!(
        [told.try_recv(), told.try_recv()],
        [Ok(()), Err(mpsc::TryRecvError::Disconnected)]
    );
}

#[test]
fn forged_foreign_and_expired_records_are_refused() {
    let [signer, other, verifier] = [1, 2, 3].map(|name| Node::new(name, Mode::Dual));
    let genuine = signer.endorsement();
    let forged = Endorsement::sign(&genuine.header, &*other.key).unwrap();
    assert!(matches!(
        verifier.preload(&signer, &forged),
        Err(Error::BadEndorsement { .. })
    ));
    assert!(matches!(
        verifier.preload(&other, &genuine),
        Err(Error::WrongOwner)
    ));
    verifier.clock.advance(15 * MINUTE);
    assert!(matches!(
        verifier.preload(&signer, &genuine),
        Err(Error::OutsideValidity { .. })
    ));
    let verify_at = |clock: &TestClock| {
        signer
            .key
            .as_peer(genuine.set(), |peer| genuine.verify(peer, clock.wall()))
    };
    assert!(verify_at(&signer.clock).is_ok() && verify_at(&verifier.clock).is_err());
    assert_eq!(verifier.stats().preloaded_batches, 0);
    assert!(verifier.instance.accepts_looma());
}

#[test]
fn a_flood_of_records_evicts_no_batch_in_use_and_erases_no_spent_key() {
    let limits = Limits {
        total: [16, 2, 2],
        per_owner: [4, 2, 2],
        ..Limits::DEFAULT
    };
    let verifier = Node::with(0, Mode::Dual, small(ParameterSet::Compact), limits);
    let signers = [1, 2, 3, 4, 5, 6].map(|name| Node::new(name, Mode::Dual));
    let [regular, bystander, ..] = &signers;
    verifier.preload(regular, &regular.endorsement()).unwrap();
    verifier
        .preload(bystander, &bystander.endorsement())
        .unwrap();
    let spent = regular.sign(None);
    verifier.verify(regular, &spent).unwrap();

    for epoch in 1..100 {
        assert!(verifier.preload(regular, &variant(regular, epoch)).unwrap());
    }
    assert_eq!(verifier.stats().preloaded_batches, 4 + 1);
    assert!(
        !verifier
            .preload(bystander, &bystander.endorsement())
            .unwrap()
    );

    for (epoch, signer) in (100..300).zip(signers.iter().cycle()) {
        assert!(verifier.preload(signer, &variant(signer, epoch)).unwrap());
        assert!(verifier.stats().preloaded_batches <= 16);
    }
    let checks = regular.key.checks.load(SeqCst);
    assert!(!verifier.preload(regular, &regular.endorsement()).unwrap());
    assert!(matches!(
        verifier.verify(regular, &spent),
        Err(Error::KeyReused { .. })
    ));
    assert_eq!(
        verifier.verify(regular, &regular.sign(None)).unwrap(),
        Proof::Held
    );
    assert_eq!(regular.key.checks.load(SeqCst), checks);
}

#[test]
fn a_mauled_record_costs_one_check() {
    let [signer, verifier] = [1, 2].map(|name| Node::new(name, Mode::Dual));
    let mut twin = signer.endorsement().as_bytes().to_vec();
    twin.last_chunk_mut::<32>().unwrap().reverse();
    assert!(
        verifier
            .preload(&signer, &Endorsement::parse(&twin).unwrap())
            .unwrap()
    );
    let proofs = [(); 2].map(|()| verifier.verify(&signer, &signer.sign(None)).unwrap());
    assert_eq!(proofs, [Proof::Endorsed, Proof::Held]);
}

#[test]
fn a_full_table_forgets_the_batch_that_has_rested_longest() {
    let limits = Limits {
        total: [3; 3],
        per_owner: [3; 3],
        ..Limits::DEFAULT
    };
    let verifier = Node::with(0, Mode::Dual, small(ParameterSet::Compact), limits);
    let signers = [1, 2, 3, 4].map(|name| Node::new(name, Mode::Dual));
    let held = [0, 1, 2, 0, 3, 0, 2, 1].map(|index: usize| {
        verifier.clock.advance(Duration::from_secs(1));
        verifier
            .verify(&signers[index], &signers[index].sign(None))
            .unwrap()
            == Proof::Held
    });
    assert_eq!(held, [false, false, false, true, false, true, true, false]);
    assert_eq!(verifier.stats().held_batches, 3);
}

#[test]
fn an_instance_is_forgotten_with_its_last_batch() {
    let [signer, verifier] = [1, 2].map(|name| Node::new(name, Mode::Hybrid));
    verifier.verify(&signer, &signer.sign(None)).unwrap();
    let is_known = || {
        verifier
            .instance
            .state()
            .table
            .receipts_for(&signer.id())
            .is_some()
    };
    assert!(is_known());
    verifier.clock.advance(30 * MINUTE);
    assert_eq!(verifier.stats().held_batches, 0);
    assert!(!is_known());
}
