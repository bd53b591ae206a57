//! Why joining or renewing failed.

use std::fmt::{self, Display};
use std::time::Duration;

use weftls::internal::SourceError;

/// Joining, renewing or fetching failed. It is one line, with the CA's own words escaped.
#[derive(Clone, Debug)]
pub struct Error {
    pub(super) kind: Kind,
    /// By how much our own clock is known to be behind.
    pub(super) clock_lag: Duration,
    message: String,
}

impl Error {
    /// Whether the CA was out of reach or busy, or a clock is wrong, so that the same attempt may work later.
    pub fn is_transient(&self) -> bool {
        matches!(self.kind, Kind::Unreachable | Kind::Throttled | Kind::Clock)
    }

    /// Whether the CA turned down our token or our certificate.
    pub fn is_refusal(&self) -> bool {
        self.kind == Kind::Refused
    }

    pub(super) fn new(kind: Kind, message: impl Display) -> Self {
        let message = weftls_pki::escape(&message.to_string());
        Self {
            kind,
            clock_lag: Duration::ZERO,
            message,
        }
    }

    pub(super) fn clock(clock_lag: Duration, message: impl Display) -> Self {
        Self {
            clock_lag,
            ..Self::new(Kind::Clock, message)
        }
    }

    pub(super) fn local(message: impl Display) -> Self {
        Self::new(Kind::Local, message)
    }

    pub(super) fn untrusted(message: impl Display) -> Self {
        Self::new(Kind::Untrusted, message)
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<Error> for SourceError {
    fn from(error: Error) -> Self {
        Self {
            is_transient: error.is_transient(),
            cause: error.message,
        }
    }
}

impl From<weftls_pki::Error> for Error {
    fn from(error: weftls_pki::Error) -> Self {
        Self::local(error)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// No answer came, or the CA cannot serve just now.
    Unreachable,
    /// The CA wants fewer attempts from this address.
    Throttled,
    Refused,
    /// A certificate would be good at another time, so our clock or the CA's is wrong.
    Clock,
    /// The server is not our CA, or what it sent does not verify.
    Untrusted,
    /// A file or a setting.
    Local,
}
