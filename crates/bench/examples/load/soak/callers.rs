//! Traffic in which a failure is forgiven only if it overlaps an outage on its own path.

use std::iter::repeat_n;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{PATIENCE, nginx, wait_for};
use crate::traffic;

/// The path through one client proxy and its server.
#[derive(Clone)]
pub(super) struct Lane {
    pub(super) name: &'static str,
    entry: SocketAddr,
    callers: usize,
    is_http: bool,
    counts: Arc<Counts>,
}

#[derive(Default)]
struct Counts {
    done: AtomicU64,
    cut: AtomicU64,
    /// Goes up as an outage starts and as it ends, so it is odd during one.
    phase: AtomicU64,
}

impl Lane {
    /// The number of `callers` sets its share of the connections, roughly.
    pub(super) fn new(name: &'static str, entry: SocketAddr, callers: usize) -> Self {
        Self {
            name,
            entry,
            callers,
            is_http: false,
            counts: Arc::default(),
        }
    }

    pub(super) fn with_http(mut self) -> Self {
        self.is_http = true;
        self
    }

    pub(super) fn outage<T>(&self, during: impl FnOnce() -> T) -> T {
        self.counts.phase.fetch_add(1, SeqCst);
        let outcome = during();
        self.counts.phase.fetch_add(1, SeqCst);
        outcome
    }

    pub(super) fn done(&self) -> u64 {
        self.counts.done.load(SeqCst)
    }

    pub(super) fn cut(&self) -> u64 {
        self.counts.cut.load(SeqCst)
    }

    async fn call(&self) -> Result<()> {
        let phase = self.counts.phase.load(SeqCst);
        let outcome = match self.is_http {
            true => timeout(PATIENCE, nginx::call(self.entry)).await,
            false => timeout(PATIENCE, traffic::call(self.entry)).await,
        };
        let describe = |what| {
            let now = humantime::format_rfc3339_micros(SystemTime::now());
            format!(
                "at {now}, a connection to {} ({}) {what}",
                self.entry, self.name
            )
        };
        if let Err(error) = outcome.with_context(|| describe("hung"))? {
            if phase.is_multiple_of(2) && phase == self.counts.phase.load(SeqCst) {
                return Err(error.context(describe("failed between living processes")));
            }
            self.counts.cut.fetch_add(1, SeqCst);
            sleep(Duration::from_millis(20)).await;
        } else {
            self.counts.done.fetch_add(1, SeqCst);
        }
        Ok(())
    }
}

pub(super) struct Callers {
    tasks: JoinSet<Result<()>>,
    stopped: Arc<AtomicBool>,
}

impl Callers {
    pub(super) fn start(lanes: &[Lane]) -> Self {
        let (mut tasks, stopped) = (JoinSet::new(), Arc::new(AtomicBool::new(false)));
        for lane in lanes.iter().flat_map(|lane| repeat_n(lane, lane.callers)) {
            let (lane, stopped) = (lane.clone(), stopped.clone());
            tasks.spawn(async move {
                while !stopped.load(SeqCst) {
                    lane.call()
                        .await
                        .inspect_err(|_| stopped.store(true, SeqCst))?;
                }
                Ok(())
            });
        }
        Self { tasks, stopped }
    }

    /// Returns early after a failure, which [`Self::stop`] reports.
    pub(super) fn wait_for(&self, condition: impl Fn() -> bool) -> Result<()> {
        wait_for("connections", || {
            Ok(condition() || self.stopped.load(SeqCst))
        })
    }

    /// Lets the open connections finish.
    pub(super) fn stop(self) -> Result<()> {
        self.stopped.store(true, SeqCst);
        let outcomes = Handle::current().block_on(self.tasks.join_all());
        outcomes.into_iter().collect()
    }
}
