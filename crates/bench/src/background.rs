//! The CPU time of threads other than the one that is being timed.

use std::time::Duration;

/// Waits until the other threads have come to rest, and returns all the CPU that they have used.
pub(crate) fn settled_background_cpu() -> Duration {
    loop {
        let before = background_cpu();
        // Longer than a scheduler tick, which is when a running thread's time is added up.
        std::thread::sleep(Duration::from_millis(12));
        let after = background_cpu();
        if after.abs_diff(before) < Duration::from_micros(200) {
            return after;
        }
    }
}

pub(crate) fn wait_for_background() {
    settled_background_cpu();
}

pub(crate) fn background_cpu() -> Duration {
    weftls_os::process_cpu_time().saturating_sub(weftls_os::thread_cpu_time())
}
