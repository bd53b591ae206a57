//! Looks at heap blocks as they are freed, and at the stack after use.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use weftls_hqc::DecapsulationKey;

use crate::every_params;

/// Only the public key's encoding may be left: not the seed, a vector, or the ciphertext that
/// decapsulation recomputes.
#[test]
fn freed_memory_holds_no_secrets() {
    const SEED: [u8; 32] = [0xa5; 32];
    for params in every_params() {
        let sender = DecapsulationKey::from_seed(params, &SEED)
            .encapsulation_key()
            .clone();
        let (ciphertext, _) = sender.encapsulate().unwrap();

        UNWIPED.set(Some((0, 0)));
        let key = DecapsulationKey::from_seed(params, &SEED);
        key.decapsulate(&ciphertext).unwrap();
        drop(key);
        assert_eq!(
            UNWIPED.take(),
            Some((1, params.encapsulation_key_len())),
            "{params:?}"
        );
    }
}

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[test]
fn used_stack_holds_no_seed() {
    use std::hint::black_box;
    use std::os::unix::fs::FileExt;

    static SEED: [u8; 32] = *b"a seed that is not on any stack.";

    /// Whether `work` leaves the seed behind. The gap keeps the search from overwriting it.
    #[inline(never)]
    fn leaves_seed(work: &dyn Fn()) -> bool {
        #[inline(never)]
        fn below_a_gap(work: &dyn Fn()) -> usize {
            let gap = [0u8; 16 << 10];
            work();
            black_box(&gap).as_ptr().addr()
        }
        let mut used = vec![0; 100 << 10];
        let start = below_a_gap(work) - used.len();
        let memory = std::fs::File::open("/proc/self/mem").unwrap();
        memory.read_exact_at(&mut used, start as u64).unwrap();
        used.windows(16).any(|bytes| bytes == &SEED[..16])
    }

    for params in every_params() {
        assert!(
            !leaves_seed(&|| drop(DecapsulationKey::from_seed(params, &SEED))),
            "{params:?}"
        );
    }
    assert!(
        leaves_seed(&|| _ = black_box(&[SEED; 8].map(black_box))),
        "the search finds nothing"
    );
}

thread_local! {
    /// While set, the count and total size of the freed blocks that look unwiped.
    static UNWIPED: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
}

#[global_allocator]
static ALLOCATOR: Inspecting = Inspecting;

struct Inspecting;

// SAFETY: every request is passed on to the system allocator unchanged.
unsafe impl GlobalAlloc for Inspecting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises about `layout` are the same for both functions.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if let Some((count, size)) = UNWIPED.get() {
            // SAFETY: the block is still allocated, and `alloc` initialised all of it.
            let bytes = unsafe { std::slice::from_raw_parts(block, layout.size()) };
            // A wiped key still holds a pointer and a few lengths; no secret is that short.
            if bytes.iter().filter(|byte| **byte != 0).count() >= 16 {
                UNWIPED.set(Some((count + 1, size + bytes.len())));
            }
        }
        // SAFETY: `block` came from `System` with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}
