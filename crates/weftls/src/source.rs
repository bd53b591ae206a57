//! Credentials that change by themselves, and the one loop that follows them.

use std::fmt::{Debug, Display};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use tokio::sync::Notify;
use weftls_os::sync::lock;

use crate::credentials::Credentials;

/// Yields credentials and keeps them fresh, as an online CA does. It displays as messages should
/// name its certificate.
pub trait CredentialSource: Debug + Display + Send + Sync {
    /// The same value until they change, or none before it has any. This never blocks.
    fn credentials(&self) -> Option<Arc<Credentials>>;

    /// Blocks until there is news, a [`refresh`](Self::refresh) is due, or `bell` rings.
    ///
    /// `interval` is how often the operator wants it to look, if they have said.
    fn wait(&self, interval: Option<Duration>, bell: &Notify);

    /// Does what is due, and blocks meanwhile. `is_prompted` means that the operator has asked.
    ///
    /// The credentials may have changed even if this fails.
    fn refresh(&self, is_prompted: bool) -> Result<(), SourceError>;
}

/// Why a [`CredentialSource`] could not refresh.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct SourceError {
    /// One line that is safe to log.
    pub cause: String,
    /// Whether the same attempt may work later.
    pub is_transient: bool,
}

impl From<weftls_pki::Error> for SourceError {
    fn from(error: weftls_pki::Error) -> Self {
        Self {
            cause: error.to_string(),
            is_transient: false,
        }
    }
}

/// Refreshes a source from a thread of its own, until it is dropped.
#[derive(Debug)]
#[must_use = "refreshing stops when this is dropped"]
pub struct Follower(Arc<Orders>);

impl Follower {
    /// Calls `report` on that thread after each refresh.
    pub fn spawn(
        source: Arc<dyn CredentialSource>,
        interval: Option<Duration>,
        mut report: impl FnMut(Result<(), SourceError>) + Send + 'static,
    ) -> io::Result<Self> {
        let orders = Arc::new(Orders {
            interval: Mutex::new(interval),
            ..Orders::default()
        });
        let follower = Self(orders.clone());
        let follow = move || {
            loop {
                let interval = *lock(&orders.interval);
                source.wait(interval, &orders.bell);
                if orders.is_stopped.load(Ordering::SeqCst) {
                    return;
                }
                report(source.refresh(orders.is_prompted.swap(false, Ordering::SeqCst)));
            }
        };
        thread::Builder::new()
            .name("weftls-refresh".into())
            .spawn(follow)?;
        Ok(follower)
    }

    /// Has a refresh start as soon as the present one, if any, has ended.
    pub fn prompt(&self) {
        self.0.is_prompted.store(true, Ordering::SeqCst);
        self.0.bell.notify_one();
    }

    /// Changes the interval, from now on.
    pub fn set_interval(&self, interval: Option<Duration>) {
        if std::mem::replace(&mut *lock(&self.0.interval), interval) != interval {
            self.0.bell.notify_one();
        }
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.0.is_stopped.store(true, Ordering::SeqCst);
        self.0.bell.notify_one();
    }
}

#[derive(Debug, Default)]
struct Orders {
    interval: Mutex<Option<Duration>>,
    is_prompted: AtomicBool,
    is_stopped: AtomicBool,
    bell: Notify,
}
