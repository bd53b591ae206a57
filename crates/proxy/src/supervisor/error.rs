//! Why a process could not start, or did not end cleanly.

use std::io;

use crate::address::Address;
use crate::config::Route;
use crate::listener::BindError;
use crate::reload::LoadError;

/// A [`Supervisor`](crate::Supervisor) failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// The credentials could not be loaded.
    #[error(transparent)]
    Credentials(#[from] LoadError),
    /// The host could not get its first certificate.
    #[error(transparent)]
    Joining(#[from] weftls::internal::SourceError),
    /// The thread that refreshes the credentials could not be started.
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
    /// A route's policy contradicts itself or the credentials.
    #[error(transparent)]
    Policy(#[from] weftls::Error),
    /// An address could not be listened on.
    #[error(transparent)]
    Bind(#[from] BindError),
    /// A client's listener turned out not to be local.
    #[error(
        "--listen {0} would put plaintext on the network: \
         use loopback or a unix socket, or pass --unsafe-listen"
    )]
    Exposed(Address),
    /// The routes do not go together.
    #[error("{0}")]
    Invalid(String),
    /// One of the other errors, in a route whose [origin](Route::origin) is known.
    #[error("{0}: {1}")]
    InRoute(String, Box<Self>),
    /// The signal handlers could not be installed.
    #[error("cannot handle signals: {0}")]
    Signals(io::Error),
    /// A second signal ended the drain.
    #[error("stopped by a second signal; open connections were reset")]
    Interrupted,
    /// Connections were still open at the end of the drain's time.
    #[error("--shutdown-timeout passed; open connections were reset")]
    DrainTimedOut,
}

impl RunError {
    pub(super) fn of(self, route: &Route) -> Self {
        match &route.origin {
            Some(origin) => Self::InRoute(origin.clone(), Box::new(self)),
            None => self,
        }
    }
}
