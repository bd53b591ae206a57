//! What the other weftls crates need. It may change in any release.

#[cfg(feature = "tokio")]
pub use crate::admission::{Admission, Slot};
pub use crate::builder::BuilderExt;
pub use crate::distribution::{Distribution, Record, RecordError};
#[cfg(feature = "tokio")]
pub use crate::source::{CredentialSource, Follower, SourceError};
pub use crate::stock::stock_provider;
pub use crate::subscribers::Subscriber;
pub use weftls_looma::Endorsement;

/// [`Trust::first_root_start`](crate::pki::Trust::first_root_start) for the roots in use.
pub fn first_root_start(endpoint: &crate::Endpoint) -> Option<rustls::pki_types::UnixTime> {
    endpoint.shared.loaded.load().trust.first_root_start()
}
