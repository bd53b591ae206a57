//! The few system calls that weftls needs to guard secrets.
//!
//! It serves the other weftls crates, and is not meant for applications.
//! Everything here builds on any Unix. Where a system lacks a call, the item says what is lost.
//!
//! ```
//! let mut key = weftls_os::SecretBytes::new(32)?;
//! key.copy_from_slice(&[7; 32]);
//! key.wipe();
//! assert_eq!(*key, [0; 32]);
//! # Ok::<(), std::io::Error>(())
//! ```

mod boxed;
mod clock;
mod cpu;
mod fork;
mod secret;
pub mod taint;

pub use boxed::SecretBox;
pub use clock::{coarse_monotonic_time, coarse_wall_time, process_cpu_time, thread_cpu_time};
pub use cpu::{Priority, lower_thread_priority, pin_thread, prefetch};
pub use fork::{ForkLocal, fork_generation};
pub use secret::{SecretBytes, forbid_core_dumps};

/// Turns the C convention, zero or else `errno`, into a result.
fn check(status: libc::c_int) -> std::io::Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}
