//! What can go wrong in setting up an endpoint.

use std::fmt;

use weftls_pki::Algorithm;

/// An endpoint could not be built or reloaded.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A key, certificate or bundle could not be read.
    #[error(transparent)]
    Pki(#[from] weftls_pki::Error),
    /// Looma could not start.
    #[error(transparent)]
    Looma(#[from] weftls_looma::Error),
    /// No identity meets [`Require::Pq`](crate::Require::Pq). Lower the requirement, or issue
    /// another certificate.
    #[error("the {0} certificate's chain is not post-quantum throughout, as `require pq` demands")]
    ClassicalIdentity(Algorithm),
    /// Two settings contradict each other, or a setting and the credentials do.
    #[error("{0}")]
    Conflict(String),
    /// A name is not one of a setting's values.
    #[error("unknown {setting} {name:?}: expected one of {expected}")]
    #[non_exhaustive]
    UnknownName {
        /// The setting.
        setting: &'static str,
        /// The name that was given.
        name: String,
        /// The names that the setting takes.
        expected: String,
    },
}

pub(crate) fn find_by_name<T: Copy + fmt::Display>(
    setting: &'static str,
    name: &str,
    values: &[T],
) -> Result<T, Error> {
    let found = values
        .iter()
        .find(|value| value.to_string().eq_ignore_ascii_case(name.trim()));
    found.copied().ok_or_else(|| Error::UnknownName {
        setting,
        name: name.to_owned(),
        expected: values
            .iter()
            .map(T::to_string)
            .collect::<Vec<_>>()
            .join(", "),
    })
}
