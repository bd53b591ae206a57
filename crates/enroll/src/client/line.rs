//! The connection on which a host waits for new roots and lists.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::error::Error;
use super::held::Held;
use super::service::{Served, Service};

pub(super) struct Line {
    pub(super) service: Service,
    /// What the CA has last said on it.
    pub(super) served: Served,
    /// Of the certificate that it was opened with.
    serial: String,
}

impl Line {
    pub(super) fn new(service: Service, served: Served, opened_as: &Held) -> Self {
        Self {
            service,
            served,
            serial: opened_as.identity.leaf().serial(),
        }
    }

    /// Whether both ends would still be who they were if it were opened now.
    pub(super) fn serves(&self, held: &Held) -> bool {
        self.serial == held.identity.leaf().serial() && self.service.is_trusted_by(&held.trusted)
    }

    /// Waits for news, for `time` at most. False if the CA has none and will not let us wait.
    pub(super) async fn wait(&mut self, time: Duration) -> Result<bool, Error> {
        let Self {
            service, served, ..
        } = self;
        // A request can wait only for whole seconds.
        let seconds = Duration::from_secs(time.as_secs());
        if seconds.is_zero() {
            sleep(time).await;
            return service.fetch(served).await.map(|()| true);
        }
        let started = Instant::now();
        let has_lists = service.fetch_lists(served, seconds).await?;
        // The two sides' timers may differ a little. An early answer may be about the roots.
        if !has_lists && started.elapsed() >= seconds.mul_f64(0.99) {
            return Ok(true);
        }
        Ok(service.fetch_authorities(served).await? || has_lists)
    }
}
