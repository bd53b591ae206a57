use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use sha2::{Digest, Sha256};

use super::*;

struct Counting;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    /// Allocated less freed, by this thread.
    static BYTES: Cell<isize> = const { Cell::new(0) };
}

// SAFETY: the system allocator does the work, and the counters need no allocation.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        BYTES.set(BYTES.get() + layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        BYTES.set(BYTES.get() - layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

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
