//! Holding up a `fork` while another thread is inside aws-lc's random generator.
//!
//! That generator has locks and no fork handler. A child that inherited one of them held would hang
//! as it exits, in aws-lc's destructor. A thread also takes those locks as it ends.

use std::ffi::c_void;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;
use std::{ptr, thread};

/// Runs `work` while no thread is in `fork`. It must neither fork nor call this function.
pub fn without_forks<T>(work: impl FnOnce() -> T) -> T {
    struct Inside;
    impl Drop for Inside {
        fn drop(&mut self) {
            leave();
        }
    }
    enter();
    let _inside = Inside;
    work()
}

/// Holds up forks from now until this thread's destructors have run. Call it last of all.
pub(crate) fn hold_until_thread_ends() {
    // Destructors run in rounds, for as long as one sets a value again. Others' run in the first.
    extern "C" fn after_round(rounds_left: *mut c_void) {
        if rounds_left.addr() == 1 || !set_rounds(rounds_left.addr() - 1) {
            leave();
        }
    }

    fn set_rounds(rounds: usize) -> bool {
        const NONE: u64 = u64::MAX;
        static KEY: AtomicU64 = AtomicU64::new(NONE);
        let mut key = 0;
        if KEY.load(SeqCst) == NONE {
            // SAFETY: `key` is a place for the result. If threads race, the loser's stays unused.
            if unsafe { libc::pthread_key_create(&mut key, Some(after_round)) } == 0 {
                let _ = KEY.compare_exchange(NONE, key as _, SeqCst, SeqCst);
            }
        }
        let key = KEY.load(SeqCst);
        let value = ptr::without_provenance(rounds);
        // SAFETY: the key is never deleted, and nothing follows the pointer.
        key != NONE && unsafe { libc::pthread_setspecific(key as _, value) } == 0
    }

    if set_rounds(2) {
        enter();
    }
}

/// Not a `Once`, which would hang a child that was forked while it ran. Racing threads each register
/// the handlers, which is harmless.
pub(crate) fn install_handlers() {
    static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
    if !IS_INSTALLED.load(SeqCst) {
        // SAFETY: the handlers touch only an atomic, and this code is never unloaded.
        let status = unsafe { libc::pthread_atfork(Some(close), Some(open), Some(reset)) };
        IS_INSTALLED.fetch_or(status == 0, SeqCst);
    }
}

/// The threads that are inside, plus [`FORK`] for each fork under way. It is not an `RwLock`, because
/// one handler has to release what another has taken.
static GATE: AtomicU64 = AtomicU64::new(0);
const FORK: u64 = 1 << 32;

fn enter() {
    install_handlers();
    let add_one = |gate| (gate < FORK).then_some(gate + 1);
    wait_until(|| GATE.fetch_update(SeqCst, SeqCst, add_one).is_ok());
}

fn leave() {
    GATE.fetch_sub(1, SeqCst);
}

extern "C" fn close() {
    GATE.fetch_add(FORK, SeqCst);
    wait_until(|| GATE.load(SeqCst).is_multiple_of(FORK));
}

extern "C" fn open() {
    GATE.fetch_sub(FORK, SeqCst);
}

extern "C" fn reset() {
    GATE.store(0, SeqCst);
}

fn wait_until(is_done: impl Fn() -> bool) {
    while !is_done() {
        thread::sleep(Duration::from_micros(100));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    static IS_BUSY: AtomicBool = AtomicBool::new(false);

    /// Stands for aws-lc's work under a lock, which is done as this is dropped.
    struct Work(mpsc::Sender<()>);

    impl Drop for Work {
        fn drop(&mut self) {
            IS_BUSY.store(true, SeqCst);
            self.0.send(()).unwrap();
            wait_until(|| GATE.load(SeqCst) >= FORK);
            IS_BUSY.store(false, SeqCst);
        }
    }

    #[test]
    fn a_fork_waits_for_guarded_work_and_for_the_end_of_a_background_thread() {
        thread_local!(static AT_THE_END: std::cell::Cell<Option<Work>> = const { std::cell::Cell::new(None) });
        let ways: [fn(Work); 2] = [
            |work| without_forks(|| drop(work)),
            |work| AT_THE_END.set(Some(work)),
        ];
        for way in ways {
            let (sender, has_begun) = mpsc::channel();
            crate::spawn_background(c"test", move || way(Work(sender))).unwrap();
            has_begun.recv().unwrap();
            // Another test's fork may have let the work finish already.
            assert!(!GATE.load(SeqCst).is_multiple_of(FORK) || !IS_BUSY.load(SeqCst));
            let mut status = -1;
            // SAFETY: the child only reads an atomic and exits.
            unsafe {
                match libc::fork() {
                    0 => libc::_exit(IS_BUSY.load(SeqCst).into()),
                    child => libc::waitpid(child, &mut status, 0),
                }
            };
            assert_eq!(status, 0);
        }
    }
}
