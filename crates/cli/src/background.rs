//! The CPU time of threads other than the one that is being timed.

use std::time::Duration;

/// Returns once the other threads have been idle for a moment.
pub(crate) fn wait_for_background() {
    loop {
        let before = background_cpu();
        std::thread::sleep(Duration::from_millis(10));
        if background_cpu().saturating_sub(before) < Duration::from_micros(200) {
            return;
        }
    }
}

pub(crate) fn background_cpu() -> Duration {
    weftls_os::process_cpu_time().saturating_sub(weftls_os::thread_cpu_time())
}
