//! Background threads that can start in any process, even the child of a `fork`.

use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{io, ptr};

use crate::gate;

/// Runs `work` on a thread that nobody joins. On Linux it bears `name`, cut to 15 bytes.
///
/// [`std::thread`] takes a global lock whenever a thread starts or ends, to record its stack for
/// the message about an overflow. A child that was forked at such a moment inherits the lock held,
/// and none of its threads ever runs. So this calls the C library, which is ready for a `fork`.
///
/// The thread takes no signals but its own faults, so a host program's handlers stay on its threads.
pub fn spawn_background(
    name: &'static CStr,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<()> {
    gate::install_handlers();
    let job = Box::into_raw(Box::new(Job {
        name,
        work: Box::new(work),
    }));
    // SAFETY: `run` takes over the job if, and only if, the thread starts.
    let status = with_signals_blocked(|| unsafe { create_detached(job) });
    if status != 0 {
        // SAFETY: no thread started, so the job is still ours.
        drop(unsafe { Box::from_raw(job) });
        return Err(io::Error::from_raw_os_error(status));
    }
    Ok(())
}

struct Job {
    name: &'static CStr,
    work: Box<dyn FnOnce() + Send>,
}

/// Returns zero or an error number.
///
/// # Safety
/// `job` must come from `Box::into_raw`. If this returns zero, the new thread owns it.
unsafe fn create_detached(job: *mut Job) -> libc::c_int {
    let (mut attributes, mut thread) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let attributes = attributes.as_mut_ptr();
    // SAFETY: the attributes stay in place, and are used only between their `init` and `destroy`.
    // Neither setting can fail with these values.
    unsafe {
        let status = libc::pthread_attr_init(attributes);
        if status != 0 {
            return status;
        }
        libc::pthread_attr_setstacksize(attributes, STACK_SIZE);
        libc::pthread_attr_setdetachstate(attributes, libc::PTHREAD_CREATE_DETACHED);
        let status = libc::pthread_create(thread.as_mut_ptr(), attributes, run, job.cast());
        libc::pthread_attr_destroy(attributes);
        status
    }
}

extern "C" fn run(job: *mut c_void) -> *mut c_void {
    // SAFETY: `create_detached` hands each job to one thread.
    let Job { name, work } = *unsafe { Box::from_raw(job.cast::<Job>()) };
    #[cfg(target_os = "linux")]
    // SAFETY: this request only reads a string that ends in a zero.
    unsafe {
        libc::prctl(libc::PR_SET_NAME, name.as_ptr());
    }
    #[cfg(not(target_os = "linux"))]
    let _ = name;
    // As on any thread, a panic has been reported by now, and ends only this thread.
    let _ = catch_unwind(AssertUnwindSafe(work));
    gate::hold_until_thread_ends();
    ptr::null_mut()
}

/// A new thread inherits its creator's signal mask.
fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: a signal set is plain integers, and the calls touch only these two.
    let before = unsafe {
        let [mut blocked, mut before]: [libc::sigset_t; 2] = std::mem::zeroed();
        libc::sigfillset(&mut blocked);
        for fault in [
            libc::SIGBUS,
            libc::SIGFPE,
            libc::SIGILL,
            libc::SIGSEGV,
            libc::SIGSYS,
        ] {
            libc::sigdelset(&mut blocked, fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        before
    };
    let output = work();
    // SAFETY: the call only reads `before`.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut()) };
    output
}

/// What Rust's own threads get. musl's default is too small for the key exchange.
const STACK_SIZE: usize = 2 << 20;
