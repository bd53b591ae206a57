//! What the tests share: a scratch folder with a CA, processes, backends and callers.
//!
//! Commands are written as one line, split at spaces, and run in the scratch folder.

use std::thread::sleep;
use std::time::{Duration, Instant};

pub(crate) use self::load::Load;
pub(crate) use self::net::{
    Backend, assert_reset, connect, echo, http_get, ping, random_bytes, reset,
};
pub(crate) use self::process::{Finished, Process, Proxy};
pub(crate) use self::site::{Site, at, ecdsa, identity, named};

mod load;
mod net;
mod process;
mod site;

/// Far longer than anything takes, even on a loaded machine.
pub(crate) const DEADLINE: Duration = Duration::from_secs(60);

/// Polls until `attempt` has a result, or gives up at the deadline.
pub(crate) fn poll<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let started = Instant::now();
    while started.elapsed() < DEADLINE {
        if let Some(result) = attempt() {
            return Some(result);
        }
        sleep(Duration::from_millis(5) + started.elapsed() / 20);
    }
    None
}

#[track_caller]
pub(crate) fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let met = poll(|| condition().then_some(()));
    assert!(met.is_some(), "never happened: {what}");
}

#[track_caller]
pub(crate) fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
