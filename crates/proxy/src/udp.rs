//! Closes a route's QUIC sockets at the end of a drain. For TCP the kernel does that.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;
use weftls::quic::quinn::{self, VarInt};

#[derive(Debug, Default)]
pub(crate) struct Sockets {
    /// Subscribed to by each stream until the peer has all of its bytes.
    pub(crate) streams: watch::Sender<()>,
    /// Subscribed to by each socket until its peers have been told.
    closing: watch::Sender<bool>,
}

impl Sockets {
    /// Starts a drain. If the result is dropped unfinished, every stream is cut.
    pub(crate) fn draining(&self) -> Draining<'_> {
        Draining(self)
    }

    /// Looks after `socket` until it is closed or `unused` resolves.
    pub(crate) fn adopt(&self, socket: quinn::Endpoint, unused: impl Future + Send + 'static) {
        let mut closing = self.closing.subscribe();
        tokio::spawn(async move {
            let close = tokio::select! {
                closing = closing.wait_for(|closing| *closing) => closing.is_ok(),
                _ = unused => false,
            };
            if close {
                socket.close(NO_ERROR, b"");
                socket.wait_idle().await;
            }
        });
    }
}

pub(crate) struct Draining<'a>(&'a Sockets);

impl Draining<'_> {
    pub(crate) async fn finish(self) {
        self.0.streams.closed().await;
        self.0.closing.send_replace(true);
        let _ = timeout(FAREWELL, self.0.closing.closed()).await;
    }
}

impl Drop for Draining<'_> {
    fn drop(&mut self) {
        self.0.closing.send_replace(true);
    }
}

pub(crate) const NO_ERROR: VarInt = VarInt::from_u32(0);
/// How long an exit waits for its last packets to leave.
pub(crate) const FAREWELL: Duration = Duration::from_millis(100);
