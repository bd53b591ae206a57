//! Clocks that the standard library does not offer.

use std::time::Duration;

#[cfg(not(target_os = "linux"))]
use libc::{CLOCK_MONOTONIC as MONOTONIC, CLOCK_REALTIME as WALL};
#[cfg(target_os = "linux")]
use libc::{CLOCK_MONOTONIC_COARSE as MONOTONIC, CLOCK_REALTIME_COARSE as WALL};

/// Time since 1970. On Linux it lags by a few milliseconds, and needs no system call on any hardware.
#[inline]
pub fn coarse_wall_time() -> Duration {
    read(WALL)
}

/// Time since some fixed moment, as cheap and as coarse as [`coarse_wall_time`].
#[inline]
pub fn coarse_monotonic_time() -> Duration {
    read(MONOTONIC)
}

/// CPU time that the calling thread has used, in user and kernel mode.
pub fn thread_cpu_time() -> Duration {
    read(libc::CLOCK_THREAD_CPUTIME_ID)
}

/// CPU time that all threads of this process have used, ended ones included.
pub fn process_cpu_time() -> Duration {
    read(libc::CLOCK_PROCESS_CPUTIME_ID)
}

#[inline]
fn read(clock: libc::clockid_t) -> Duration {
    // SAFETY: `timespec` is plain integers, and the call writes only to it.
    let (status, time) = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        (libc::clock_gettime(clock, &mut time), time)
    };
    // As in the standard library. A clock that stood still would keep keys alive for ever.
    assert_eq!(status, 0, "the system has no such clock");
    Duration::new(time.tv_sec.max(0) as u64, time.tv_nsec as u32)
}
