//! The life of a process: start, signals, status, reloads and the drain.

use std::convert::Infallible;
use std::fmt;
use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::Signal;
use tokio::sync::Notify;
use tokio::time::sleep;
use tracing::info;
use weftls::Endpoint;

pub use self::error::RunError;
use self::routes::Routes;
use self::running::Running;
use self::signals::{Either, Signals};
use crate::accept::AcceptLoop;
use crate::address::Address;
use crate::config::Config;
use crate::handover::{Handover, SLOTS};
use crate::lint;
use crate::listener::{BindError, Listener, Reserved};
use crate::peers::Watchlist;
use crate::reload::{Feed, Reloader};
use crate::service::Service;
use crate::status::Status;

mod error;
mod joining;
mod plan;
mod routes;
mod running;
mod signals;
mod systemd;

/// Runs a [`Config`] as a whole process, until a signal ends it.
///
/// SIGTERM and SIGINT start a drain, SIGHUP and SIGUSR1 reload, and SIGUSR2 discards the one-time
/// keys. Under systemd it reports each state and answers the watchdog.
pub struct Supervisor {
    running: Running,
    signals: Signals,
    status: Status,
    /// Answers on the status port from the start of a join until the routes start.
    interim_status: Option<AcceptLoop>,
    watchlist: Watchlist,
    on_drain: Vec<Box<dyn FnOnce() + Send>>,
}

impl Supervisor {
    /// Fails if `config` could not work, as far as that can be told without listening.
    pub fn check(config: &Config) -> Result<(), RunError> {
        plan::check_addresses(config)?;
        for route in &config.routes {
            if let Some(flaw) = lint::flaw(route, &config.credentials) {
                return Err(RunError::Invalid(flaw).of(route));
            }
        }
        // A host that has yet to join has no files to look at.
        if config.credentials.is_joining() {
            return Ok(());
        }
        let reloader = config.load()?;
        reloader.check_validity()?;
        for route in &config.routes {
            let built = route.endpoint(reloader.endpoint());
            built.map_err(|error| RunError::from(error).of(route))?;
        }
        Ok(())
    }

    /// Takes over the signals, raises the limit on open files and loads the credentials.
    ///
    /// This needs a tokio runtime with several threads. It waits until the credentials' source has
    /// them, and returns none if a signal stops it meanwhile. No route listens yet.
    pub async fn new(config: Config) -> Result<Option<Self>, RunError> {
        // Before anything that is slow: until a handler is installed, SIGHUP kills.
        let mut signals = Signals::install().map_err(RunError::Signals)?;
        raise_file_limit();
        let source = config.credentials.source().cloned();
        let feed = source.map(|source| Feed::start(source, config.timed_reload));
        let feed = feed.transpose().map_err(RunError::Thread)?;
        let mut interim_status = None;
        if let Some(feed) = feed.as_ref().filter(|_| config.credentials.is_joining()) {
            let status = config.status.as_ref();
            if !joining::wait(feed, &mut signals, status, &mut interim_status).await? {
                info!("stopped");
                return Ok(None);
            }
        }
        let reloader = config.load()?;
        let status = Status::of_process(&reloader);
        let watchlist = Watchlist::default();
        let running = Running {
            routes: Routes::new(status.board(), &watchlist),
            handover: Handover {
                service: config.service.as_deref().map(Into::into),
                forced: config.take_over,
            },
            config,
            reloader,
            feed,
            source: None,
            status: None,
        };
        Ok(Some(Self {
            running,
            signals,
            status,
            interim_status,
            watchlist,
            on_drain: Vec::new(),
        }))
    }

    /// Calls `source` at each reload, on a thread that may block, and applies all of what it gives
    /// or none.
    ///
    /// The routes and the two times can change. So can the credentials, if they are no longer the
    /// same [`Arc`]. The rest stays as it was at the start.
    pub fn follow(&mut self, source: impl FnMut() -> Result<Config, String> + Send + 'static) {
        self.running.source = Some(Arc::new(Mutex::new(source)));
    }

    /// The endpoint whose keys the routes share, with the [`Config::policy`].
    pub fn endpoint(&self) -> &Endpoint {
        self.running.reloader.endpoint()
    }

    /// The status page, for a service to add its own metrics and faults to.
    pub fn status(&mut self) -> &mut Status {
        &mut self.status
    }

    /// Listens for a service that is no route, beside a predecessor if there is one.
    pub async fn bind(&self, address: &Address) -> Result<Listener, BindError> {
        Reserved::new(address, &self.running.handover).await?.open()
    }

    /// Reports on `service`, and drains it with the routes.
    pub fn add(&mut self, service: Service) {
        self.running.routes.adopt(service);
    }

    /// Calls `action` when the drain starts, to end connections that would never end themselves.
    pub fn on_drain(&mut self, action: impl FnOnce() + Send + 'static) {
        self.on_drain.push(Box::new(action));
    }

    /// Starts the routes, and returns once they have drained.
    pub async fn run(self) -> Result<(), RunError> {
        let Self {
            mut running,
            mut signals,
            status,
            interim_status,
            watchlist,
            on_drain,
        } = self;
        if let Some(interim) = interim_status {
            interim.stop().await;
        }
        let listener = running.start().await?;
        systemd::ready();

        let (reloader, draining) = (running.reloader.clone(), Notify::new());
        // Its collectors may own what they report on, so it outlives the port.
        let status = Arc::new(status);
        let status = async {
            if let Some(listener) = listener {
                serve_status(&status, listener, &draining).await;
            }
            pending::<Infallible>().await
        };
        let feed = running.feed.clone();
        let refreshes = async {
            match &feed {
                Some(feed) => reloader.follow(feed.clone()).await,
                None => pending().await,
            }
        };
        let life = async {
            tokio::select! {
                () = signals.stop.next() => {}
                never = running.follow(&mut signals.reload) => match never {},
            }
            systemd::stopping();
            draining.notify_one();
            on_drain.into_iter().for_each(|action| action());
            // The routes stay as they are from here on, but a revocation still counts.
            let Running { routes, config, .. } = running;
            tokio::select! {
                outcome = drain(routes, config.shutdown_timeout, &mut signals.stop) => outcome,
                never = reloader.watch(config.timed_reload) => match never {},
                never = reload_on(signals.reload, &reloader, feed.as_ref()) => match never {},
            }
        };
        tokio::select! {
            outcome = life => outcome,
            never = status => match never {},
            never = refreshes => match never {},
            never = watchlist.watch(&reloader) => match never {},
            never = reloader.warn_of_expiry() => match never {},
            never = discard_keys_on(signals.discard, reloader.endpoint()) => match never {},
            never = systemd::keep_alive() => match never {},
        }
    }
}

impl fmt::Debug for Supervisor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Supervisor").finish_non_exhaustive()
    }
}

/// Serves the status port until we are draining and a successor answers there.
async fn serve_status(status: &Arc<Status>, listener: Listener, draining: &Notify) {
    let place = listener.place().cloned();
    let _accepting = status.clone().accept(listener);
    let Some(place) = place else {
        return pending().await;
    };
    let _seat = place.take_seat(SLOTS);
    draining.notified().await;
    let _draining = place.mark_draining();
    while place.seated() < 2 {
        sleep(MOMENT).await;
    }
}

async fn drain(routes: Routes, limit: Duration, stop: &mut Either) -> Result<(), RunError> {
    let error = tokio::select! {
        biased;
        () = routes.drain() => {
            info!("stopped");
            return Ok(());
        }
        () = stop.next() => RunError::Interrupted,
        // Never zero, so that a process with no connections gets to say so.
        () = sleep(limit.max(MOMENT)) => RunError::DrainTimedOut,
    };
    // No kernel tells QUIC peers that their streams were cut, so we need a moment.
    sleep(MOMENT).await;
    Err(error)
}

async fn reload_on(mut signal: Either, reloader: &Reloader, feed: Option<&Feed>) -> Infallible {
    loop {
        signal.next().await;
        feed.into_iter().for_each(Feed::prompt);
        reloader.reload().await;
    }
}

async fn discard_keys_on(mut signal: Signal, endpoint: &Endpoint) -> Infallible {
    loop {
        signal.recv().await;
        endpoint.discard_keys();
        info!("one-time keys discarded");
    }
}

/// The usual soft limit of 1,024 exists for `select`, which nothing here calls.
fn raise_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum;
    // If this fails, the connection limit follows the lower figure.
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}

const MOMENT: Duration = Duration::from_millis(100);
