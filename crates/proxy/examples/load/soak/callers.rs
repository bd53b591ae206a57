//! Traffic in which a failure is forgiven only if it overlaps an outage on its own path.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{PATIENCE, wait_for};
use crate::traffic;

/// The path through one client proxy and its server.
#[derive(Clone)]
pub(super) struct Lane {
    entry: SocketAddr,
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
    pub(super) fn new(entry: SocketAddr) -> Self {
        let counts = Arc::default();
        Self { entry, counts }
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
        let outcome = timeout(PATIENCE, traffic::call(self.entry)).await;
        if let Err(error) = outcome.context("a connection hung")? {
            if phase.is_multiple_of(2) && phase == self.counts.phase.load(SeqCst) {
                return Err(error.context("a connection failed between living proxies"));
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
        for lane in lanes.iter().cycle().take(CALLERS_PER_LANE * lanes.len()) {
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

const CALLERS_PER_LANE: usize = 8;
