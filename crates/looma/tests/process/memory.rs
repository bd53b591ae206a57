use sha2::{Digest, Sha256};

use super::counting::{ALLOCATIONS, BYTES};
use super::*;

#[test]
fn signing_allocates_only_the_signature() {
    let signer = start(&Instance::new(Mode::Dual), &TestKey::new(1), 6);
    signer.sign_for(MESSAGE, &Recipient::default()).unwrap();
    let before = ALLOCATIONS.get();
    for _ in 0..3 {
        assert_eq!(
            signer.sign_for(MESSAGE, &Recipient::default()).unwrap().1,
            Tier::Ready
        );
    }
    assert_eq!(ALLOCATIONS.get() - before, 3);
}

/// A preloaded batch takes the same room as one in use, and is much quicker to make.
#[test]
fn a_verifier_needs_under_a_kibibyte_for_each_owner() {
    let source = Instance::new(Mode::Dual);
    let _signer = start(&source, &TestKey::new(0), 1);
    let mut bytes = source.live_endorsements()[0].as_bytes().to_vec();
    for owners in [1_000, 10_000] {
        let before = BYTES.get();
        let verifier = Instance::new(Mode::Hybrid);
        for number in 0..owners {
            let owner = OwnerId::from_bytes(Sha256::digest(usize::to_be_bytes(number)).into());
            bytes[3..35].copy_from_slice(owner.as_bytes());
            let peer = Peer::new(owner, SET, 128, &|_, _, _| true);
            verifier
                .preload(&peer, &Endorsement::parse(&bytes).unwrap())
                .unwrap();
        }
        assert_eq!(verifier.stats().preloaded_batches, owners);
        let used = (BYTES.get() - before) as usize;
        println!("{owners} owners: {used} bytes");
        assert!(used < owners * 1024);
    }
}
