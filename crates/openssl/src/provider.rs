//! The provider as one library context has it: its settings, and the algorithms behind ours.

use std::io::{self, Write};
use std::sync::Arc;

use crate::level::{LEVELS, Level};
use crate::settings::Settings;
use crate::sys::crypto::LibraryContext;
use crate::sys::stock::{DefaultProvider, KeyType, Scheme};

pub(crate) struct Provider {
    pub(crate) settings: Settings,
    pub(crate) library: LibraryContext,
    /// In the order of [`LEVELS`].
    pub(crate) ml_dsa: Vec<MlDsa>,
    /// OpenSSL's own `X25519MLKEM768`.
    pub(crate) hybrid: Arc<KeyType>,
}

/// One level of ML-DSA, and OpenSSL's own implementation of it.
#[derive(Clone)]
pub(crate) struct MlDsa {
    pub(crate) level: &'static Level,
    pub(crate) keys: Arc<KeyType>,
    pub(crate) scheme: Arc<Scheme>,
}

impl Provider {
    /// Call it once the whole configuration has been read. The error says why we stay out of the way.
    pub(crate) fn new(mut settings: Settings, library: LibraryContext) -> Result<Self, String> {
        let stock = DefaultProvider::of(library).ok_or("the default provider is not active")?;
        let ml_dsa = LEVELS.iter().map(|level| {
            Some(MlDsa {
                level,
                keys: stock.key_type(level.name)?,
                scheme: stock.scheme(level.name)?,
            })
        });
        let ml_dsa = ml_dsa.collect::<Option<_>>();
        let ml_dsa =
            ml_dsa.ok_or("this OpenSSL has no ML-DSA, or one with functions that are new")?;
        let hybrid = stock.key_type(c"X25519MLKEM768");
        let hybrid = hybrid.ok_or("this OpenSSL has no X25519MLKEM768")?;

        // On processors that lack our own back ends, every process would have to wait for aws-lc's
        // generator to start. See also `sys::fork`.
        settings.prepared_shares &= weftls_kex::x25519_backend() != "aws-lc";
        if (settings.needs_ml_dsa() || settings.prepared_shares) && !is_preferred(library) {
            let wanted = PREFERENCES.join(",");
            warn(&format!(
                "only HQC is in use: default_properties must include {wanted}"
            ));
            settings = settings.with_only_hqc();
        }
        settings.log(format_args!("in use: {settings}"));
        Ok(Self {
            settings,
            library,
            ml_dsa,
            hybrid,
        })
    }

    /// Whether a Looma signature would reach us. The host may have changed its properties since.
    pub(crate) fn verifies_looma(&self) -> bool {
        self.settings.looma_verifying && is_preferred(self.library)
    }
}

/// Refuses a version of OpenSSL whose insides we have not read.
pub(crate) fn check_version(version: &str) -> Result<(), String> {
    let mut numbers = version.split('.').map(|number| number.parse::<u32>().ok());
    match (numbers.next().flatten(), numbers.next().flatten()) {
        (Some(3), Some(5..)) | (Some(4), _) => Ok(()),
        _ => Err(format!(
            "it needs OpenSSL 3.5, 3.6 or 4, and this is {version}"
        )),
    }
}

/// Tells whoever started the program.
pub(crate) fn warn(message: &str) {
    let _ = io::stderr().write_all(format!("weftls provider: {message}\n").as_bytes());
}

fn is_preferred(library: LibraryContext) -> bool {
    let query = library.default_properties();
    (PREFERENCES.iter()).all(|wanted| query.split(',').any(|clause| clause == *wanted))
}

/// OpenSSL picks the implementation that meets most of these. Ours meet two more than its own, so
/// that a host's own wish, such as `?provider=default`, makes no tie. The last keeps OpenSSL's
/// manager of ML-DSA keys ahead of ours, or libssl would drop the ML-DSA schemes.
const PREFERENCES: [&str; 3] = [
    "?weftls.prefer=yes",
    "?weftls.insist=yes",
    "?weftls.shadow!=yes",
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_versions_are_served() {
        for version in ["3.5.0", "3.6.5", "4.0.1", "4.1.0"] {
            assert_eq!(check_version(version), Ok(()));
        }
        for version in ["3.0.20", "3.4.9", "1.1.1", "5.0.0", "3", ""] {
            assert!(check_version(version).is_err(), "{version}");
        }
    }
}
