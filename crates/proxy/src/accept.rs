//! The accept loop that every listener shares.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, warn};
use weftls::internal::{Admission, Slot};

use crate::listener::{Accepted, Listener};
use crate::socket::Socket;

/// A connection that has been given room.
pub(crate) struct Incoming {
    pub(crate) socket: Socket,
    pub(crate) source: Option<SocketAddr>,
    pub(crate) slot: Slot,
}

/// A running accept loop. Dropping it closes the listener and leaves open connections alone.
#[derive(Debug)]
pub(crate) struct AcceptLoop {
    task: AbortOnDropHandle<()>,
    stop: CancellationToken,
}

impl AcceptLoop {
    /// Calls `serve` with each connection that `admission` has room for.
    pub(crate) fn spawn(
        listener: Listener,
        admission: Arc<Admission>,
        refused: Counter,
        serve: impl Fn(Incoming) + Send + 'static,
    ) -> Self {
        Self::run(|stop| async move {
            while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
                match accepted {
                    Ok(accepted) => {
                        if let Some(incoming) = admit(accepted, &admission, &refused).await {
                            serve(incoming);
                        }
                    }
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    Err(error) => recover(&listener, &admission, &error).await,
                }
            }
            for accepted in listener.close() {
                if let Some(incoming) = admit(accepted, &admission, &refused).await {
                    serve(incoming);
                }
            }
        })
    }

    /// Runs a loop of any kind, which has to end once its token is cancelled.
    pub(crate) fn run<F: Future<Output = ()> + Send + 'static>(
        accepting: impl FnOnce(CancellationToken) -> F,
    ) -> Self {
        let stop = CancellationToken::new();
        let task = tokio::spawn(accepting(stop.clone()).in_current_span());
        Self {
            task: AbortOnDropHandle::new(task),
            stop,
        }
    }

    /// Returns once the listener is closed, and those who were in its queue are being served.
    pub(crate) async fn stop(self) {
        self.stop.cancel();
        let _ = self.task.await;
    }
}

/// A connection's source, as the logs show it.
pub(crate) fn remote(source: Option<SocketAddr>) -> String {
    source.map_or_else(|| "unix".into(), |source| source.to_string())
}

async fn admit(
    (socket, source): Accepted,
    admission: &Arc<Admission>,
    refused: &Counter,
) -> Option<Incoming> {
    let Some(slot) = admission.admit(source).await else {
        socket.reset_unless_finished();
        refused.inc();
        warn!(
            remote = remote(source),
            open = admission.open(),
            "connection refused: --max-concurrent-conns reached"
        );
        return None;
    };
    Some(Incoming {
        socket,
        source,
        slot,
    })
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
