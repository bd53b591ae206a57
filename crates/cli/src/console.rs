//! Standard output and standard error. Every command writes through here.
//!
//! A stream that has been closed never changes the exit status. A result waits for its reader, as
//! it must for a pager. Nothing else waits for long.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::Context;

/// Writes a result to standard output. A reader that has seen enough, such as `head`, is no failure.
pub(crate) fn print(result: impl AsRef<[u8]>) -> anyhow::Result<()> {
    let mut stdout = io::stdout();
    let written = stdout.write_all(result.as_ref());
    match written.and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}

/// Writes a JSON document as a result, with a peer's text made safe for a terminal.
pub(crate) fn print_json(json: impl Display) -> anyhow::Result<()> {
    print(weftls_pki::escape_json(&format!("{json}\n")))
}

/// Writes a line to standard output that only repeats what the exit status says.
pub(crate) fn confirm(line: &'static str) {
    unless_stalled(move || writeln!(io::stdout(), "{line}"));
}

/// Writes a line to standard error.
pub(crate) fn note(line: impl Display) {
    let line = format!("{line}\n");
    unless_stalled(move || io::stderr().write_all(line.as_bytes()));
}

/// Runs `write`, and gives up waiting if nobody reads. Later messages are dropped until it finishes.
pub(crate) fn unless_stalled(write: impl FnOnce() -> io::Result<()> + Send + 'static) {
    static STALLED: AtomicBool = AtomicBool::new(false);

    if STALLED.load(Ordering::Relaxed) {
        return;
    }
    let (done, finished) = mpsc::channel();
    let _ = thread::Builder::new().spawn(move || {
        // If the stream is closed, there is nobody to tell.
        let _ = write();
        STALLED.store(false, Ordering::Relaxed);
        let _ = done.send(());
    });
    if finished.recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout) {
        STALLED.store(true, Ordering::Relaxed);
    }
}

/// How long an exit waits for a reader of messages.
pub(crate) const PATIENCE: Duration = Duration::from_secs(2);
