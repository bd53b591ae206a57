//! The signals that a process answers.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

pub(super) struct Signals {
    pub(super) stop: Either,
    pub(super) reload: Either,
    pub(super) discard: Signal,
}

impl Signals {
    pub(super) fn install() -> io::Result<Self> {
        Ok(Self {
            stop: Either::of(SignalKind::terminate(), SignalKind::interrupt())?,
            reload: Either::of(SignalKind::hangup(), SignalKind::user_defined1())?,
            discard: signal(SignalKind::user_defined2())?,
        })
    }
}

/// Two signals with one meaning.
pub(super) struct Either(Signal, Signal);

impl Either {
    fn of(first: SignalKind, second: SignalKind) -> io::Result<Self> {
        Ok(Self(signal(first)?, signal(second)?))
    }

    pub(super) async fn next(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
        }
    }
}
