//! The accept loop that every listener shares.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use tokio::task::JoinHandle;
use tracing::warn;

use crate::Listener;
use crate::admission::{Admission, Slot};
use crate::socket::Socket;

/// A connection that has been given room.
pub(crate) struct Incoming {
    pub(crate) socket: Socket,
    pub(crate) source: Option<SocketAddr>,
    pub(crate) slot: Slot,
}

/// A running accept loop. Dropping it closes the listener and leaves open connections alone.
#[derive(Debug)]
pub(crate) struct AcceptLoop(pub(crate) JoinHandle<()>);

impl AcceptLoop {
    /// Runs `serve` in a task of its own for each connection that `admission` has room for.
    pub(crate) fn spawn<F: Future<Output = ()> + Send + 'static>(
        listener: Listener,
        admission: Arc<Admission>,
        refused: Counter,
        serve: impl Fn(Incoming) -> F + Send + 'static,
    ) -> Self {
        Self(tokio::spawn(async move {
            loop {
                let (socket, source) = match listener.accept().await {
                    Ok(accepted) => accepted,
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                    Err(error) => {
                        recover(&listener, &admission, &error).await;
                        continue;
                    }
                };
                let Some(slot) = admission.admit(source).await else {
                    socket.reset_unless_finished();
                    refused.inc();
                    warn!(
                        remote = remote(source),
                        open = admission.open(),
                        "connection refused: --max-concurrent-conns reached"
                    );
                    continue;
                };
                tokio::spawn(serve(Incoming {
                    socket,
                    source,
                    slot,
                }));
            }
        }))
    }

    /// Returns once the listener is closed.
    pub(crate) async fn stop(mut self) {
        self.0.abort();
        let _ = (&mut self.0).await;
    }
}

impl Drop for AcceptLoop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A connection's source, as the logs show it.
pub(crate) fn remote(source: Option<SocketAddr>) -> String {
    source.map_or_else(|| "unix".into(), |source| source.to_string())
}

/// Out of descriptors or memory, the listener stays readable, so an instant retry would spin.
async fn recover(listener: &Listener, admission: &Admission, error: &io::Error) {
    warn!(
        listen = listener.address().to_string(),
        error = error.to_string(),
        "cannot accept"
    );
    let pause = if admission.shed() { 1 } else { 100 };
    tokio::time::sleep(Duration::from_millis(pause)).await;
}
