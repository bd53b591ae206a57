//! The provider as one library context has it: its settings, and the algorithms behind ours.

use std::ffi::CString;
use std::io::{self, Write};
use std::sync::Arc;

use weftls_kex::Group;

use crate::level::{LEVELS, Level};
use crate::settings::Settings;
use crate::sys::crypto::LibraryContext;
use crate::sys::stock::{DefaultProvider, Kem, KeyType, Scheme};

/// The groups that OpenSSL lacks.
pub(crate) fn hqc_groups() -> impl Iterator<Item = Group> {
    (Group::ALL.iter().copied()).filter(|group| !Group::STANDARD.contains(group))
}

pub(crate) struct Provider {
    pub(crate) settings: Settings,
    pub(crate) library: LibraryContext,
    pub(crate) stock: DefaultProvider,
    /// In the order of [`LEVELS`].
    pub(crate) ml_dsa: Vec<MlDsa>,
    /// OpenSSL's own `X25519MLKEM768`.
    pub(crate) hybrid: Arc<KeyType>,
    pub(crate) hybrid_kem: Kem,
    /// The groups of each new context, unless they stay libssl's.
    pub(crate) groups: Option<CString>,
}

/// What is known as soon as OpenSSL loads us.
#[derive(Clone)]
pub(crate) struct Loaded {
    pub(crate) settings: Settings,
    pub(crate) library: LibraryContext,
    pub(crate) version: Version,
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
    pub(crate) fn new(loaded: Loaded) -> Result<Self, String> {
        let Loaded {
            mut settings,
            library,
            version,
        } = loaded;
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
        let hybrid = (stock.key_type(c"X25519MLKEM768")).zip(stock.kem(c"X25519MLKEM768"));
        let (hybrid, hybrid_kem) = hybrid.ok_or("this OpenSSL has no X25519MLKEM768")?;

        // On processors that lack our own back ends, every process would have to wait for aws-lc's
        // generator to start.
        settings.prepared_shares &= weftls_kex::x25519_backend() != "aws-lc";
        if (settings.needs_ml_dsa() || settings.prepared_shares) && !is_preferred(library) {
            let wanted = PREFERENCES.join(",");
            warn(&format!(
                "only HQC is in use: default_properties must include {wanted}"
            ));
            settings = settings.with_only_hqc();
        }
        Ok(Self {
            groups: settings.hqc.then(|| groups_with_hqc(version)).flatten(),
            settings,
            library,
            ml_dsa,
            hybrid,
            hybrid_kem,
            stock,
        })
    }

    /// The parts that are in use, and whether secrets may be made ahead of time.
    ///
    /// The first call looks the machine over, which a server may be unable to do after a `chroot`.
    pub(crate) fn summary(&self) -> String {
        let settings = &self.settings;
        if !settings.looma_signing && !settings.prepared_shares && !settings.hqc {
            return settings.to_string();
        }
        match weftls_os::clones::protection() {
            reason if reason.allows_preparing() => format!("{settings}; {reason}"),
            reason => {
                format!("{settings}; no keys are prepared, because {reason} (see never_cloned)")
            }
        }
    }

    /// Whether a Looma signature would reach us. The host may have changed its properties since.
    pub(crate) fn verifies_looma(&self) -> bool {
        self.settings.looma_verifying && is_preferred(self.library)
    }
}

/// OpenSSL's major, minor and patch numbers.
#[derive(Clone, Copy)]
pub(crate) struct Version([u32; 3]);

impl Version {
    /// Refuses a version whose insides we have not read.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let mut numbers = text.split(['.', '-', '+']).map(str::parse);
        match [(); 3].map(|()| numbers.next().and_then(Result::ok).unwrap_or(0)) {
            numbers @ ([3, (5..), _] | [4, ..]) => Ok(Self(numbers)),
            _ => Err(format!(
                "it needs OpenSSL 3.5, 3.6 or 4, and this is {text}"
            )),
        }
    }

    /// libssl's default groups, with the ranks that make a server insist on a post-quantum one.
    fn default_groups(self) -> &'static str {
        match self.0 {
            // In these, `DEFAULT` puts every group in one rank (CVE-2026-2673). At the end of the
            // list it only adds the groups of a vendor's build.
            [3, 5, ..=5] | [3, 6, ..=1] => {
                "?*X25519MLKEM768/?*X25519:?secp256r1/?X448:?secp384r1:?secp521r1/\
                 ?ffdhe2048:?ffdhe3072/DEFAULT"
            }
            _ => "DEFAULT",
        }
    }
}

/// HQC comes last, so that it is chosen only for a peer that has nothing else.
fn groups_with_hqc(version: Version) -> Option<CString> {
    let hqc: Vec<_> = hqc_groups().map(|group| format!("?{group}")).collect();
    CString::new(format!("{}/{}", version.default_groups(), hqc.join(":"))).ok()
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
/// manager of ML-DSA keys ahead of ours.
///
/// Once OpenSSL has emptied its cache of such choices, it may settle on whichever implementation it
/// happens to need first. So our managers and our KEM have to serve every key, however rarely.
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
            assert!(Version::parse(version).is_ok(), "{version}");
        }
        for version in ["3.0.20", "3.4.9", "1.1.1", "5.0.0", "3", ""] {
            assert!(Version::parse(version).is_err(), "{version}");
        }
    }

    #[test]
    fn the_default_groups_are_spelled_out_where_the_keyword_loses_their_ranks() {
        let uses_keyword = |text| Version::parse(text).unwrap().default_groups() == "DEFAULT";
        assert_eq!(
            ["3.5.0", "3.5.5", "3.6.0-beta1", "3.6.1"].map(uses_keyword),
            [false; 4]
        );
        assert_eq!(
            ["3.5.6", "3.5.10", "3.6.2", "4.0.0"].map(uses_keyword),
            [true; 4]
        );
    }
}
