//! Where and when a thread runs.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// How far a background thread stands back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Priority {
    /// Keeps its fair share of a busy core, but does not displace another thread on waking.
    Batch,
    /// Runs almost only on a core that has nothing else to do. Such a thread can be left holding a
    /// lock for a long time, so urgent threads must not wait for one that it takes.
    Idle,
}

/// Lowers the calling thread's priority. Linux only: elsewhere this is `Unsupported`.
pub fn lower_thread_priority(priority: Priority) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        // SAFETY: this request takes no arguments and touches no memory.
        if IS_WARY.load(Relaxed) && unsafe { libc::prctl(libc::PR_GET_SECCOMP) } != 0 {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let policy = match priority {
            Priority::Batch => libc::SCHED_BATCH,
            Priority::Idle => libc::SCHED_IDLE,
        };
        // SAFETY: `sched_param` is plain integers, and both policies want them zero. The call only
        // reads it, and the handle is that of a live thread.
        match unsafe {
            libc::pthread_setschedparam(libc::pthread_self(), policy, &std::mem::zeroed())
        } {
            0 => Ok(()),
            code => Err(io::Error::from_raw_os_error(code)),
        }
    }
    #[cfg(not(target_os = "linux"))]
    {
        let _ = priority;
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// From now on, [`lower_thread_priority`] refuses on a thread whose system calls are filtered.
///
/// Call this inside somebody else's program. A filter cannot be asked what it allows, and systemd's
/// `SystemCallFilter=~@resources` kills a process that changes a thread's priority.
pub fn keep_priorities_if_filtered() {
    IS_WARY.store(true, Relaxed);
}

static IS_WARY: AtomicBool = AtomicBool::new(false);

/// Confines the calling thread to one core. Linux only: elsewhere this is `Unsupported`.
pub fn pin_thread(core: usize) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        if core >= 8 * size_of::<libc::cpu_set_t>() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        // SAFETY: all zeros is the empty set, `core` lies inside it, and the size is the set's own.
        crate::check(unsafe {
            let mut cores: libc::cpu_set_t = std::mem::zeroed();
            libc::CPU_SET(core, &mut cores);
            libc::sched_setaffinity(0, size_of_val(&cores), &cores)
        })
    }
    #[cfg(not(target_os = "linux"))]
    {
        let _ = core;
        Err(io::ErrorKind::Unsupported.into())
    }
}

/// Starts moving `bytes` into this core's cache, ready to be written. Does nothing except on x86-64.
#[inline]
pub fn prefetch(bytes: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    for line in bytes.chunks(64) {
        // SAFETY: a prefetch changes nothing and cannot fault. CPUs without this one ignore it.
        unsafe {
            std::arch::asm!("prefetchw [{0}]", in(reg) line.as_ptr(), options(nostack, readonly, preserves_flags));
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = bytes;
}
