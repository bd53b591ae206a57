//! The accept loop that every listener shares.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tracing::{Instrument, warn};
use weftls::admission::{Admission, Slot};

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
    task: JoinHandle<()>,
    stop: Option<oneshot::Sender<()>>,
}

impl AcceptLoop {
    /// Calls `serve` with each connection that `admission` has room for.
    pub(crate) fn spawn(
        listener: Listener,
        admission: Arc<Admission>,
        refused: Counter,
        serve: impl Fn(Incoming) + Send + 'static,
    ) -> Self {
        let (stop, mut stopped) = oneshot::channel();
        let accepting = async move {
            loop {
                let accepted = tokio::select! {
                    biased;
                    _ = &mut stopped => break,
                    accepted = listener.accept() => accepted,
                };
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
        };
        Self {
            task: tokio::spawn(accepting.in_current_span()),
            stop: Some(stop),
        }
    }

    /// A loop of another kind, which is stopped by being dropped.
    pub(crate) fn other(accepting: impl Future<Output = ()> + Send + 'static) -> Self {
        Self {
            task: tokio::spawn(accepting.in_current_span()),
            stop: None,
        }
    }

    /// Returns once the listener is closed, and those who were in its queue are being served.
    pub(crate) async fn stop(mut self) {
        if self.stop.take().is_none() {
            self.task.abort();
        }
        let _ = (&mut self.task).await;
    }
}

impl Drop for AcceptLoop {
    fn drop(&mut self) {
        self.task.abort();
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
