//! Why a peer was refused.

use std::fmt;
use std::sync::Arc;

use rustls::{CertificateError, OtherError};
use weftls_pki::ChainError;

use crate::facts::note;
use crate::refusal::Refusal;

/// A refusal, as the error that picks rustls's alert and as a sentence for the operator.
pub(crate) struct Verdict {
    error: rustls::Error,
    pub(crate) refusal: Refusal,
}

impl Verdict {
    pub(crate) fn new(error: impl Into<rustls::Error>, reason: impl fmt::Display) -> Self {
        Self {
            error: error.into(),
            refusal: Refusal::because(reason),
        }
    }

    pub(crate) fn of_chain(error: ChainError) -> Self {
        let reason = error.to_string();
        Self::new(error, reason)
    }

    /// Only `Other` carries a message, such as the two clocks' times, to a plain rustls user.
    pub(crate) fn of_looma(error: weftls_looma::Error) -> Self {
        use weftls_looma::Error::{BadEndorsement, BadSignature, Malformed};
        let reason = error.to_string();
        match error {
            BadSignature | BadEndorsement { .. } | Malformed(_) => {
                Self::new(CertificateError::BadSignature, reason)
            }
            _ => Self::new(CertificateError::Other(OtherError(Arc::new(error))), reason),
        }
    }

    pub(crate) fn bad_encoding(reason: impl fmt::Display) -> Self {
        Self::new(CertificateError::BadEncoding, reason)
    }

    pub(crate) fn report(self) -> rustls::Error {
        note(|facts| facts.refusal = Some(self.refusal));
        self.error
    }
}
