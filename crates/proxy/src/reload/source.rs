//! A source of credentials that is being followed.

use std::future::pending;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tracing::warn;
use weftls::internal::{CredentialSource, Follower, SourceError};

/// Follows a source on a thread, so that a CA that hangs holds nothing else up. Clones share the
/// thread, and each hears of every refresh.
#[derive(Clone, Debug)]
pub struct Feed {
    source: Arc<dyn CredentialSource>,
    follower: Arc<Follower>,
    outcomes: watch::Receiver<Result<(), SourceError>>,
}

impl Feed {
    /// Starts to follow `source`.
    pub fn start(
        source: Arc<dyn CredentialSource>,
        interval: Option<Duration>,
    ) -> io::Result<Self> {
        let (reports, outcomes) = watch::channel(Ok(()));
        let report = move |outcome| drop(reports.send_replace(outcome));
        Ok(Self {
            follower: Arc::new(Follower::spawn(source.clone(), interval, report)?),
            source,
            outcomes,
        })
    }

    /// Waits until the source has credentials, or fails in a way that waiting will not mend.
    pub async fn joined(&self) -> Result<(), SourceError> {
        let (mut feed, mut reported) = (self.clone(), None);
        while self.source.credentials().is_none() {
            match feed.refreshed().await {
                // With a certificate that could not be saved we can serve, and save it later.
                Err(error) if self.source.credentials().is_none() => {
                    if !error.is_transient {
                        return Err(error);
                    }
                    if reported.as_ref() != Some(&error) {
                        warn!(error = error.cause, "cannot join yet; trying again");
                    }
                    reported = Some(error);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Waits for the end of a refresh that this clone has not heard of, and says how it went.
    pub async fn refreshed(&mut self) -> Result<(), SourceError> {
        match self.outcomes.changed().await {
            Ok(()) => self.outcomes.borrow_and_update().clone(),
            // The thread has panicked, and said so.
            Err(_) => pending().await,
        }
    }

    /// Passes on the operator's wish for a refresh.
    pub fn prompt(&self) {
        self.follower.prompt();
    }

    pub(crate) fn set_interval(&self, interval: Option<Duration>) {
        self.follower.set_interval(interval);
    }

    /// Why the last refresh failed, if it did.
    pub(crate) fn failure(&self) -> Option<SourceError> {
        self.outcomes.borrow().clone().err()
    }
}
