//! Credentials that arrive by themselves.

use std::error::Error;
use std::fmt::Debug;
use std::path::Path;
use std::time::Duration;

use zeroize::Zeroizing;

/// Supplies some of an endpoint's [`CredentialFiles`](super::CredentialFiles), as an online CA does.
pub trait CredentialSource: Debug + Send + Sync {
    /// Whether it has files to supply.
    fn is_prepared(&self) -> bool;

    /// Gets its first files, unless it has some. It may block.
    fn prepare(&self) -> Result<(), Box<dyn Error + Send + Sync>>;

    /// Brings its files up to date, before each reload. It may block.
    ///
    /// An error is reported, and the files are applied all the same.
    fn refresh(&self) -> Result<(), Box<dyn Error + Send + Sync>>;

    /// How long until it wants a reload, to renew or to try again.
    fn due(&self) -> Duration;

    /// The contents of `path`, if that is one of its files.
    ///
    /// They come from memory, so that a full disk keeps no revocation from taking effect.
    fn read(&self, path: &Path) -> Option<Zeroizing<Vec<u8>>>;
}
