//! Holding up the host's `fork` while one of our threads is inside aws-lc's random generator.
//!
//! That generator has locks and no fork handler. A child that inherited one of them held would hang
//! as it exits, in aws-lc's destructor.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread;
use std::time::Duration;

/// Call it before [`without_forks`]. False if there was no memory for it.
pub(crate) fn install_handlers() -> bool {
    static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
    if IS_INSTALLED.swap(true, Relaxed) {
        return true;
    }
    // SAFETY: the handlers touch only an atomic, and the module is never unloaded.
    unsafe { libc::pthread_atfork(Some(close_gate), Some(open_gate), Some(open_gate)) == 0 }
}

pub(crate) fn without_forks<T>(work: impl FnOnce() -> T) -> T {
    struct Closed;
    impl Drop for Closed {
        fn drop(&mut self) {
            open_gate();
        }
    }
    close_gate();
    let _closed = Closed;
    work()
}

/// Not a `Mutex`, because one handler has to release what another has taken.
static IS_CLOSED: AtomicBool = AtomicBool::new(false);

extern "C" fn close_gate() {
    while IS_CLOSED.swap(true, Acquire) {
        thread::sleep(Duration::from_micros(100));
    }
}

extern "C" fn open_gate() {
    IS_CLOSED.store(false, Release);
}
