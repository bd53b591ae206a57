//! Closes a route's QUIC sockets at the end of a drain. For TCP the kernel does that.

use std::time::Duration;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use weftls::quic::quinn::{self, VarInt};

#[derive(Debug, Default)]
pub(crate) struct Sockets {
    /// Each stream holds a token until the peer has all of its bytes.
    pub(crate) streams: TaskTracker,
    /// A task for each socket, which ends when its peers have been told.
    sockets: TaskTracker,
    closing: CancellationToken,
}

impl Sockets {
    /// Waits for `open` connections and then for the streams, and closes the sockets. If the future
    /// is dropped unfinished, every stream is cut.
    pub(crate) async fn drain(&self, open: impl Future<Output = ()>) {
        let closing = self.closing.drop_guard_ref();
        open.await;
        self.streams.close();
        self.streams.wait().await;
        drop(closing);
        self.sockets.close();
        let _ = timeout(FAREWELL, self.sockets.wait()).await;
    }

    /// Looks after `socket` until it is closed or `unused` resolves.
    pub(crate) fn adopt(
        &self,
        socket: quinn::Endpoint,
        unused: impl Future<Output = ()> + Send + 'static,
    ) {
        let closing = self.closing.clone();
        self.sockets.spawn(async move {
            if closing.run_until_cancelled(unused).await.is_none() {
                socket.close(NO_ERROR, b"");
                socket.wait_idle().await;
            }
        });
    }
}

/// A route that is dropped without a drain has no stream left, and must not keep its port.
impl Drop for Sockets {
    fn drop(&mut self) {
        self.closing.cancel();
    }
}

pub(crate) const NO_ERROR: VarInt = VarInt::from_u32(0);
/// How long an exit waits for its last packets to leave.
pub(crate) const FAREWELL: Duration = Duration::from_millis(100);
