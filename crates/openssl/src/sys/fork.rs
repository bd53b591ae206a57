//! Holding up the host's `fork` while another thread is inside aws-lc's random generator.
//!
//! That generator has locks and no fork handler. A child that inherited one of them held would hang
//! as it exits, in aws-lc's destructor.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::Duration;

/// Call it before [`without_forks`]. False if there was no memory for it.
pub(crate) fn install_handlers() -> bool {
    static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
    if IS_INSTALLED.swap(true, Relaxed) {
        return true;
    }
    // SAFETY: the handlers touch only an atomic, and the module is never unloaded.
    unsafe { libc::pthread_atfork(Some(close), Some(open), Some(open)) == 0 }
}

/// Many threads may be in here at once, but none twice.
pub(crate) fn without_forks<T>(work: impl FnOnce() -> T) -> T {
    struct Inside;
    impl Drop for Inside {
        fn drop(&mut self) {
            GATE.fetch_sub(1, SeqCst);
        }
    }
    let enter = |gate| (gate & CLOSED == 0).then_some(gate + 1);
    wait_until(|| GATE.fetch_update(SeqCst, SeqCst, enter).is_ok());
    let _inside = Inside;
    work()
}

/// How many threads are inside, and [`CLOSED`] during a `fork`. It is not an `RwLock`, because one
/// handler has to release what another has taken.
static GATE: AtomicUsize = AtomicUsize::new(0);
const CLOSED: usize = 1 << (usize::BITS - 1);

extern "C" fn close() {
    wait_until(|| GATE.fetch_or(CLOSED, SeqCst) & CLOSED == 0);
    wait_until(|| GATE.load(SeqCst) == CLOSED);
}

extern "C" fn open() {
    GATE.store(0, SeqCst);
}

fn wait_until(is_done: impl Fn() -> bool) {
    while !is_done() {
        thread::sleep(Duration::from_micros(100));
    }
}
