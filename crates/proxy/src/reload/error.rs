//! Why credentials do not load.

use std::path::PathBuf;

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
    #[error("{}: {}; pass --require pq-kex or any", .0.display(), .1)]
    Classical(PathBuf, weftls::Error),
    #[error("{0}")]
    Refused(String),
    #[error("--require-crl refuses every peer, because no revocation list was given")]
    NoCrl,
    #[error("{0}")]
    Source(Box<dyn std::error::Error + Send + Sync>),
    #[error("the files keep changing while they are read")]
    Unsettled,
}
