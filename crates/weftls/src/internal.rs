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
