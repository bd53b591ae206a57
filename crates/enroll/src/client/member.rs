//! What the threads of one host share.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::watch;
use weftls::Credentials;
use weftls_os::sync::lock;

use super::error::Error;
use super::line::Line;
use super::options::Options;
use super::round::{Agent, Occasion};
use super::schedule::Schedule;

pub(super) struct Member {
    pub(super) directory: PathBuf,
    /// Locked for a whole round with the CA. So readers use the fields below.
    agent: tokio::sync::Mutex<Agent>,
    credentials: watch::Sender<Option<Arc<Credentials>>>,
    schedule: Mutex<Schedule>,
}

impl Member {
    pub(super) fn open(options: Options) -> Result<Self, Error> {
        let directory = options.directory.clone();
        let agent = Agent::open(options)?;
        Ok(Self {
            directory,
            credentials: watch::Sender::new(agent.held().map(|held| held.credentials().into())),
            agent: agent.into(),
            schedule: Mutex::new(Schedule::new()),
        })
    }

    pub(super) fn credentials(&self) -> Option<Arc<Credentials>> {
        self.credentials.borrow().clone()
    }

    pub(super) fn changes(&self) -> watch::Receiver<Option<Arc<Credentials>>> {
        self.credentials.subscribe()
    }

    pub(super) fn schedule(&self) -> MutexGuard<'_, Schedule> {
        lock(&self.schedule)
    }

    pub(super) async fn round(
        &self,
        occasion: Occasion,
        line: &mut Option<Line>,
    ) -> Result<(), Error> {
        let mut agent = self.agent.lock().await;
        let may_ask = {
            let mut schedule = self.schedule();
            schedule.notice_step();
            match schedule.clock_fault() {
                _ if occasion != Occasion::Due => true,
                Some(fault) => return Err(fault),
                None => schedule.may_ask(),
            }
        };
        let before = agent.held();
        let (asked, outcome) = agent.round(occasion, may_ask, line).await;
        let held = agent.held();
        self.schedule().record(held.as_deref(), asked, &outcome);
        if let Some(held) = held.filter(|held| before.as_ref() != Some(held)) {
            self.credentials
                .send_replace(Some(held.credentials().into()));
        }
        outcome
    }
}
