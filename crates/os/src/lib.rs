//! The few system calls that weftls needs to guard secrets.
//!
//! This crate is internal: it serves the other weftls crates, and may change in any release.
//!
//! Everything here builds on any Unix. Where a system lacks a call, the item says what is lost.
//! Other systems get only [`fill_random`], [`wiping_stack`], [`sync`] and [`taint`].
//!
//! ```
//! let mut key = weftls_os::SecretBytes::new(32)?;
//! key.copy_from_slice(&[7; 32]);
//! key.wipe();
//! assert_eq!(*key, [0; 32]);
//! # Ok::<(), std::io::Error>(())
//! ```

#[cfg(unix)]
mod boxed;
#[cfg(unix)]
mod clock;
#[cfg(unix)]
pub mod clones;
#[cfg(unix)]
mod cpu;
#[cfg(unix)]
mod fork;
#[cfg(unix)]
mod gate;
#[cfg(target_os = "linux")]
mod port;
mod random;
#[cfg(unix)]
mod secret;
#[cfg(unix)]
mod socket;
mod stack;
pub mod sync;
pub mod taint;
#[cfg(unix)]
mod thread;

#[cfg(target_os = "linux")]
pub use port::steer_port;
pub use random::{fill_random, stir_generator};
pub use stack::wiping_stack;
#[cfg(unix)]
pub use {
    boxed::SecretBox,
    clock::{coarse_monotonic_time, coarse_wall_time, process_cpu_time, thread_cpu_time},
    cpu::{Priority, keep_priorities_if_filtered, lower_thread_priority, pin_thread, prefetch},
    fork::{ForkLocal, fork_generation},
    gate::without_forks,
    secret::{SecretBytes, forbid_core_dumps},
    socket::{TcpProgress, tcp_progress, unix_backlog},
    thread::spawn_background,
};

/// Turns the C convention, zero or else `errno`, into a result.
#[cfg(unix)]
fn check(status: libc::c_int) -> std::io::Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}
