//! Faults in the signer's own computation, and in its key.

use super::{Honest, Scratch};
use crate::{Error, Options, SigningKey};

#[test]
fn computing_twice_catches_a_fault_that_would_verify() {
    let honest = &Honest::both()[0];
    let outcomes = |twice: bool| {
        let file = Scratch::holding(&honest.full_cache);
        let key = honest.open(file.options().compute_twice(twice));
        honest.check(&key);
        let sign = |message| {
            key.engine.probe.arm(0, 1);
            key.sign_with_context(&[message], b"")
        };
        Vec::from_iter((0..8).map(sign))
    };
    // Unchecked, a wrong sibling gives a valid signature with other bytes.
    let mut unchecked = outcomes(false).into_iter().zip(&honest.signatures);
    assert!(unchecked.any(|(outcome, right)| outcome.is_ok_and(|signature| signature != *right)));
    for outcome in outcomes(true) {
        assert!(matches!(outcome, Err(Error::Fault)));
    }
}

#[test]
fn computing_twice_stores_no_faulty_shard() {
    let honest = &Honest::both()[0];
    let empty = &honest.full_cache[..honest.shard(0).start];
    let file = Scratch::holding(empty);
    let key = honest.open(file.options().compute_twice(true));
    key.engine.probe.arm(2, 16);
    assert!(matches!(key.fill(), Err(Error::Fault)));
    key.engine.probe.arm(2, 16);
    assert!(matches!(key.sign_with_context(b"", b""), Err(Error::Fault)));
    assert!(file.read() == empty);
}

#[test]
fn a_faulty_stored_shard_is_not_signed_over() {
    let honest = &Honest::both()[0];
    let file = Scratch::new();
    let key = honest.open(file.options());
    key.engine.probe.arm(2, 16);
    key.fill().unwrap();
    let faulty = file.read();
    assert!(faulty != honest.full_cache);

    // A route through the faulty node shows the fault. The rebuilt shard must then stay unseen.
    let key = honest.open(file.options());
    let mut outcomes = (0..=255).map(|message| key.sign_with_context(&[message], b""));
    assert!(outcomes.any(|outcome| matches!(outcome, Err(Error::Fault))));
    assert!(file.read() == faulty);
}

#[test]
fn a_faulty_lula_i_shard_is_not_stored() {
    let honest = &Honest::both()[1];
    let empty = &honest.full_cache[..honest.shard(0).start];
    let file = Scratch::holding(empty);
    let key = honest.open(file.options());
    key.engine.probe.arm(1, 4);
    assert!(matches!(key.fill(), Err(Error::Fault)));
    assert!(file.read() == empty);
}

#[test]
fn a_damaged_key_signs_nothing() {
    for honest in Honest::both() {
        for at in [0, 32, 63] {
            let mut bytes = honest.key.clone();
            bytes[at] ^= 1;
            let key = SigningKey::from_bytes(honest.set, &bytes, Options::new()).unwrap();
            assert!(matches!(key.prepare(), Err(Error::DamagedKey)));

            let file = Scratch::holding(&honest.full_cache);
            let key = SigningKey::from_bytes(honest.set, &bytes, file.options()).unwrap();
            if honest.set.params().shards_are_signed() {
                assert!(matches!(key.prepare(), Err(Error::DamagedKey)));
            }
            let refused = key.sign_with_context(b"", b"");
            assert!(matches!(refused, Err(Error::DamagedKey | Error::Fault)));
            assert!(file.read() == honest.full_cache);
        }
    }
}
