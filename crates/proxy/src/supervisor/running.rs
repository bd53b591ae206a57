//! Keeps the routes in step with their configuration.

use std::convert::Infallible;
use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::sleep;
use weftls_os::sync::lock;

use super::error::RunError;
use super::plan::Plan;
use super::routes::Routes;
use super::signals::Either;
use super::systemd;
use crate::address::Address;
use crate::config::Config;
use crate::handover::Handover;
use crate::listener::{Listener, Reserved};
use crate::reload::{Feed, RETRY_INTERVAL, Reloader};

/// Gives the configuration as it is now, or says what is wrong with it. It may block.
pub(super) type Source = Arc<Mutex<dyn FnMut() -> Result<Config, String> + Send>>;

/// What runs, and what it was made from.
pub(super) struct Running {
    pub(super) config: Config,
    pub(super) routes: Routes,
    pub(super) reloader: Reloader,
    pub(super) feed: Option<Feed>,
    pub(super) handover: Handover,
    pub(super) source: Option<Source>,
    /// Where the status port really is.
    pub(super) status: Option<Address>,
}

impl Running {
    /// Starts the first routes, and returns the status port's listener.
    pub(super) async fn start(&mut self) -> Result<Option<Listener>, RunError> {
        let plan = self.plan(&self.config).await?;
        // Proxies with the same targets are still two services if they listen in different places.
        let mut handover = self.handover.clone();
        if let Some(address) = plan.unnamed_address().or(self.routes.other_address()) {
            handover.service = handover
                .service
                .map(|service| format!("{service} {address}").into());
        }
        let reserved = match &self.config.status {
            Some(address) => Some(Reserved::new(address, &handover).await?),
            None => None,
        };

        let added = self.apply(plan, self.config.clone()).await?;
        let listener = reserved.map(Reserved::open).transpose()?;
        self.status = listener.as_ref().map(|listener| listener.address().clone());
        self.routes.announce(&added, true, self.status.as_ref());
        // It was meant for the predecessor, and not for whoever a later route may collide with.
        self.handover.forced = false;
        Ok(listener)
    }

    /// Reloads on each signal, at the configured interval, and each second while that fails.
    pub(super) async fn follow(&mut self, signal: &mut Either) -> Infallible {
        let (reloader, mut is_failing) = (self.reloader.clone(), false);
        loop {
            let interval = self.config.timed_reload;
            self.feed
                .iter()
                .for_each(|feed| feed.set_interval(interval));
            let until_interval_changes = async {
                while self.config.timed_reload == interval {
                    let wait = interval.filter(|_| self.source.is_some());
                    let wait = wait.into_iter().chain(is_failing.then_some(RETRY_INTERVAL));
                    let signalled = tokio::select! {
                        () = signal.next() => true,
                        () = sleep_for(wait.min()) => false,
                    };
                    if signalled {
                        systemd::reloading();
                        self.feed.iter().for_each(Feed::prompt);
                    }
                    is_failing = !self.reread().await;
                    // A mistake in the routes must not hold up a certificate or a revocation.
                    if signalled {
                        reloader.reload().await;
                        systemd::ready();
                    }
                }
            };
            tokio::select! {
                () = until_interval_changes => {}
                never = reloader.watch(interval) => match never {},
            }
        }
    }

    /// Applies the source's configuration if it has changed. False if that fails.
    async fn reread(&mut self) -> bool {
        let Some(source) = self.source.clone() else {
            return true;
        };
        let rereading = async {
            let read = move || lock(&source)();
            let config = spawn_blocking(read)
                .await
                .map_err(|error| error.to_string())??;
            if config.is_same(&self.config) {
                return Ok(false);
            }
            let plan = self
                .plan(&config)
                .await
                .map_err(|error| error.to_string())?;
            let added = self
                .apply(plan, config)
                .await
                .map_err(|error| error.to_string())?;
            self.routes.announce(&added, false, self.status.as_ref());
            Ok(true)
        };
        let outcome = rereading.await;
        let succeeded = outcome.is_ok();
        self.reloader.record_routes(outcome);
        succeeded
    }

    async fn plan(&self, config: &Config) -> Result<Plan<Reserved>, RunError> {
        let keys = self.reloader.endpoint();
        Plan::new(config, &self.routes.running(), keys, &self.handover).await
    }

    /// Nothing changes unless the credentials load. Returns the places of the new routes.
    async fn apply(
        &mut self,
        plan: Plan<Reserved>,
        config: Config,
    ) -> Result<Vec<usize>, RunError> {
        let keys = self.reloader.endpoint();
        // Credentials have to suit the strictest route that presents them.
        let presenting = config.routes.iter().filter(|route| !route.policy.anonymous);
        let strictest = match presenting.map(|route| route.policy.require).max() {
            Some(require) => keys.view().require(require).build()?,
            None => keys.clone(),
        };
        let files = config.credentials.clone();
        let files = Some(files).filter(|files| !Arc::ptr_eq(files, &self.config.credentials));
        // The switch cannot be undone, so it is the last step that may fail.
        let plan = plan.open()?;
        self.reloader.switch(files, strictest).await?;

        let added = self.routes.apply(plan, config.shutdown_timeout);
        self.config = config;
        Ok(added)
    }
}

async fn sleep_for(time: Option<Duration>) {
    match time {
        Some(time) => sleep(time).await,
        None => pending().await,
    }
}
