//! The time before a host has its first certificate.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;

use tokio::time::sleep;
use tracing::info;

use super::error::RunError;
use super::signals::Signals;
use crate::accept::AcceptLoop;
use crate::address::Address;
use crate::listener::Listener;
use crate::reload::{Feed, RETRY_INTERVAL};
use crate::status::Status;

/// Waits until `feed` has credentials, or returns false if a signal stops the process first.
///
/// The `status` port answers meanwhile, and goes on for as long as `answering` is kept.
pub(super) async fn wait(
    feed: &Feed,
    signals: &mut Signals,
    status: Option<&Address>,
    answering: &mut Option<AcceptLoop>,
) -> Result<bool, RunError> {
    let answer = async {
        if let Some(address) = status {
            let listener = bind_when_free(address).await;
            info!(status = listener.address().to_string(), "joining");
            *answering = Some(Arc::new(Status::of_newcomer(feed)).accept(listener));
        }
        pending::<Infallible>().await
    };
    let prompt = async {
        loop {
            signals.reload.next().await;
            feed.prompt();
        }
    };
    tokio::select! {
        joined = feed.joined() => Ok(joined.map(|()| true)?),
        () = signals.stop.next() => Ok(false),
        never = answer => match never {},
        never = prompt => never,
    }
}

/// A predecessor keeps the port, since it is the one that serves. An address that is wrong is
/// reported when the routes start.
async fn bind_when_free(address: &Address) -> Listener {
    loop {
        match Listener::bind(address).await {
            Ok(listener) => return listener,
            Err(_) => sleep(RETRY_INTERVAL).await,
        }
    }
}
