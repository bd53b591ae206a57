//! The settings that decide which peers and algorithms an endpoint accepts.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use rustls::SignatureScheme;
use weftls_pki::{Algorithm, Certificate, Identity};

use crate::error::{Error, find_by_name};
use crate::kx::Group;

/// Whether, and how, handshakes are signed with one-time keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Looma {
    /// Neither sign with Looma nor accept it.
    Off,
    /// Every handshake carries our chain and our batch's endorsement.
    Dual,
    /// Leave out the chain and the endorsement for a peer that has promised to hold them.
    ///
    /// This saves two thirds of the bytes, so a handshake's size shows whether its sides have met.
    #[default]
    Hybrid,
}

/// How much of a connection has to be post-quantum. The values are the steps of moving a fleet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Require {
    /// Accept classical peers.
    Any,
    /// Require a post-quantum key exchange.
    PqKex,
    /// Also require post-quantum keys and signatures throughout both certificate chains.
    #[default]
    Pq,
}

/// A regulator's choice of algorithms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Profile {
    /// ML-DSA-87, ML-KEM-1024 and AES-256, with nothing experimental, so no Looma.
    Cnsa2,
}

/// Gives a setting its names, for `Display` and `FromStr`.
macro_rules! names {
    ($type:ident, $setting:literal, $($value:ident => $name:literal),+) => {
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$value => $name),+ })
            }
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(name: &str) -> Result<Self, Error> {
                find_by_name($setting, name, &[$(Self::$value),+])
            }
        }
    };
}

names!(Looma, "Looma mode", Off => "off", Dual => "dual", Hybrid => "hybrid");
names!(Require, "requirement", Any => "any", PqKex => "pq-kex", Pq => "pq");
names!(Profile, "profile", Cnsa2 => "cnsa2");

pub(crate) type Admit = Box<dyn Fn(&Certificate) -> bool + Send + Sync>;

/// The settings that the verifiers apply to a peer.
pub(crate) struct Policy {
    pub(crate) looma: Looma,
    pub(crate) require: Require,
    pub(crate) profile: Option<Profile>,
    pub(crate) client_auth: bool,
    pub(crate) check_server_name: bool,
    pub(crate) anonymous: bool,
    pub(crate) announces_close_timeout: bool,
    pub(crate) admit: Option<Admit>,
    pub(crate) defers_client_chain: bool,
    pub(crate) max_auth_age: Duration,
}

impl Policy {
    /// The test for every key and signature in a chain.
    pub(crate) fn allowed(&self) -> fn(Algorithm) -> bool {
        match (self.profile, self.require) {
            (Some(Profile::Cnsa2), _) => |algorithm| algorithm == Algorithm::MlDsa87,
            (None, Require::Pq) => |algorithm| algorithm.is_post_quantum(),
            (None, Require::PqKex | Require::Any) => |_| true,
        }
    }

    /// The long-term schemes to offer. `PublicKey::verify` refuses those that suit only certificates.
    ///
    /// The common ones come first, because wolfSSL 5.5 reads only 19.
    pub(crate) fn long_term_schemes(&self) -> Vec<SignatureScheme> {
        use Algorithm::{MlDsa44, MlDsa65, MlDsa87};
        use SignatureScheme::{RSA_PKCS1_SHA256, RSA_PKCS1_SHA384, RSA_PKCS1_SHA512};

        let is_common = |algorithm: &Algorithm| {
            matches!(algorithm, MlDsa44 | MlDsa65 | MlDsa87) || !algorithm.is_post_quantum()
        };
        let allowed = Algorithm::ALL.iter().copied();
        let allowed = allowed.filter(|algorithm| self.allowed()(*algorithm));
        let (common, rare): (Vec<_>, Vec<_>) = allowed.partition(is_common);
        let mut schemes = Vec::new();
        for algorithm in common.into_iter().chain(rare) {
            schemes.extend(algorithm.tls_schemes());
            if algorithm == Algorithm::Rsa {
                // Peers read this list as also limiting their chains, and RSA CAs sign with PKCS #1.
                schemes.extend([RSA_PKCS1_SHA256, RSA_PKCS1_SHA384, RSA_PKCS1_SHA512]);
            }
        }
        schemes
    }

    /// Fails unless the requirement and the profile allow this key exchange group.
    pub(crate) fn check_group(&self, group: Group) -> Result<(), Error> {
        Err(Error::Conflict(match self.profile {
            Some(Profile::Cnsa2) if group == Group::MLKEM1024 => return Ok(()),
            None if self.require == Require::Any || group.is_post_quantum() => return Ok(()),
            Some(profile) => format!("profile {profile} forbids group {group}"),
            None => format!("group {group} is classical and needs `require any`"),
        }))
    }

    /// Whether one of our own chains meets what we ask of a peer's.
    pub(crate) fn may_present(&self, identity: &Identity) -> bool {
        let allowed = self.allowed();
        allowed(identity.algorithm())
            && identity.leaf().signature_algorithm().is_none_or(allowed)
            && (self.require < Require::Pq || identity.is_post_quantum())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_round_trip() {
        for (name, value) in [
            ("any", Require::Any),
            ("pq-kex", Require::PqKex),
            ("pq", Require::Pq),
        ] {
            assert_eq!(name.parse::<Require>().unwrap(), value);
            assert_eq!(value.to_string(), name);
        }
    }

    #[test]
    fn an_unknown_name_lists_the_known_ones() {
        assert_eq!(
            "on".parse::<Looma>().unwrap_err().to_string(),
            "unknown Looma mode \"on\": expected one of off, dual, hybrid"
        );
    }
}
