//! Why credentials do not load.

use weftls::pki;

/// Credentials could not be loaded. The message names the file and the cause.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct LoadError(Cause);

impl From<pki::Error> for LoadError {
    fn from(error: pki::Error) -> Self {
        Self(Cause::File(error))
    }
}

impl From<Cause> for LoadError {
    fn from(cause: Cause) -> Self {
        Self(cause)
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("{0}")]
    File(pki::Error),
    #[error("{0}")]
    Endpoint(weftls::Error),
    #[error("{0}: {1}; pass --require pq-kex or any")]
    Classical(String, weftls::Error),
    #[error("{0}")]
    Refused(String),
    #[error("--require-crl refuses every peer, because no revocation list was given")]
    NoCrl,
    #[error("{0}")]
    Panicked(tokio::task::JoinError),
    #[error("the files keep changing while they are read")]
    Unsettled,
}
