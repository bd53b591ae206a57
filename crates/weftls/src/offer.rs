//! The `signature_algorithms` list, through which all of Looma is negotiated: ours and the peer's.

use std::time::SystemTime;

use rustls::SignatureScheme;
use weftls_looma::{IN_BAND_SIGNAL, ParameterSet, clock_code_points, stated_clock};

/// How a Looma signature travels in CertificateVerify.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Carriage {
    /// Under its set's own scheme.
    OwnScheme,
    /// Under the certificate's ML-DSA scheme, which is all that an OpenSSL provider can take.
    InBand,
    /// In its first form, under the old code points, for weftls 0.1.0.
    OldScheme,
}

impl Carriage {
    /// Recognises a Looma signature, whether or not it was offered or is sound.
    pub(crate) fn of(scheme: SignatureScheme, signature: &[u8]) -> Option<(Self, ParameterSet)> {
        if let Some(set) = ParameterSet::from_code_point(scheme.into()) {
            return Some((Self::OldScheme, set));
        }
        if let Some(set) = SETS
            .into_iter()
            .find(|set| set.tls_scheme() == u16::from(scheme))
        {
            return Some((Self::OwnScheme, set));
        }
        let is_plain = signature.len() == ml_dsa_signature_len(scheme)?;
        let set = ParameterSet::of_signature(signature).filter(|_| !is_plain)?;
        Some((Self::InBand, set))
    }

    /// The scheme to name in CertificateVerify. `key` is the certificate's own.
    pub(crate) fn scheme(self, set: ParameterSet, key: SignatureScheme) -> SignatureScheme {
        match self {
            Self::OwnScheme => set.tls_scheme().into(),
            Self::InBand => key,
            Self::OldScheme => set.code_point().into(),
        }
    }
}

/// Our list with Looma off. `keys` are the long-term schemes that the policy accepts.
pub(crate) fn without_looma(keys: &[SignatureScheme]) -> Vec<SignatureScheme> {
    let present = keys.iter().map(|scheme| new_value(*scheme));
    present.chain(old_values(keys)).collect()
}

/// Our list with Looma on. `clockless_peers` adds what peers need that do not state their clocks.
pub(crate) fn with_looma(
    keys: &[SignatureScheme],
    now: SystemTime,
    clockless_peers: bool,
) -> Vec<SignatureScheme> {
    let mut list = Vec::with_capacity(keys.len() + 16);
    list.extend(SETS.map(|set| SignatureScheme::from(set.tls_scheme())));
    list.extend(clockless_peers.then_some(SignatureScheme::from(IN_BAND_SIGNAL)));
    list.extend(keys.iter().map(|scheme| new_value(*scheme)));
    list.extend(clock_code_points(now).map(SignatureScheme::from));
    list.extend(OLD_LOOMA.into_iter().filter(|_| clockless_peers));
    list.extend(old_values(keys));
    list
}

/// The value that the API and signed data have for a long-term scheme from the wire.
pub(crate) fn key_scheme(listed: SignatureScheme) -> SignatureScheme {
    let moved = MOVED.iter().find(|(_, new)| *new == listed);
    moved.map_or(listed, |(old, _)| *old)
}

/// A peer's list.
#[derive(Clone, Copy)]
pub(crate) struct Offer<'a>(pub(crate) &'a [SignatureScheme]);

impl Offer<'_> {
    /// The peer's value for a long-term scheme, the new one if it lists both.
    pub(crate) fn value_for(self, key: SignatureScheme) -> Option<SignatureScheme> {
        [new_value(key), key]
            .into_iter()
            .find(|it| self.0.contains(it))
    }

    /// Whether it lists a long-term scheme under a value that can mean nothing else.
    pub(crate) fn surely_has(self, key: SignatureScheme) -> bool {
        self.0.contains(&new_value(key)) || self.is_from_old_weftls() && self.0.contains(&key)
    }

    /// How the peer would take a Looma signature that a key of this scheme has endorsed.
    pub(crate) fn carriage(self, set: ParameterSet, key: SignatureScheme) -> Option<Carriage> {
        // The peer has to check the endorsement.
        self.value_for(key)?;
        if self.0.contains(&set.tls_scheme().into()) {
            Some(Carriage::OwnScheme)
        } else if self.0.contains(&IN_BAND_SIGNAL.into()) && ml_dsa_signature_len(key).is_some() {
            Some(Carriage::InBand)
        } else {
            self.is_from_old_weftls().then_some(Carriage::OldScheme)
        }
    }

    pub(crate) fn is_from_weftls(self) -> bool {
        let lists = |set: &ParameterSet| self.0.contains(&set.tls_scheme().into());
        SETS.iter().any(lists) || self.is_from_old_weftls()
    }

    pub(crate) fn clock(self) -> Option<SystemTime> {
        stated_clock(self.0.iter().map(|scheme| u16::from(*scheme)))
    }

    /// oqs-provider lists the old values too, for SNOVA, but behind its other schemes.
    fn is_from_old_weftls(self) -> bool {
        self.0.starts_with(&OLD_LOOMA)
    }
}

fn new_value(key: SignatureScheme) -> SignatureScheme {
    let moved = MOVED.iter().find(|(old, _)| *old == key);
    moved.map_or(key, |(_, new)| *new)
}

fn old_values(keys: &[SignatureScheme]) -> impl Iterator<Item = SignatureScheme> {
    MOVED
        .iter()
        .map(|(old, _)| *old)
        .filter(|old| keys.contains(old))
}

/// FIPS 204, table 2. No Looma signature has one of these lengths.
fn ml_dsa_signature_len(scheme: SignatureScheme) -> Option<usize> {
    match scheme {
        SignatureScheme::ML_DSA_44 => Some(2420),
        SignatureScheme::ML_DSA_65 => Some(3309),
        SignatureScheme::ML_DSA_87 => Some(4627),
        _ => None,
    }
}

const SETS: [ParameterSet; 2] = [ParameterSet::Compact, ParameterSet::Full];
const OLD_LOOMA: [SignatureScheme; 2] = [
    SignatureScheme::Unknown(SETS[0].code_point()),
    SignatureScheme::Unknown(SETS[1].code_point()),
];
/// The old and the new values of LULA and of FN-DSA. oqs-provider counts upward from 0xFEA0.
const MOVED: [(SignatureScheme, SignatureScheme); 2] = [
    (
        SignatureScheme::Unknown(0xFF50),
        SignatureScheme::Unknown(0xFE30),
    ),
    (
        SignatureScheme::Unknown(0xFF51),
        SignatureScheme::Unknown(0xFE31),
    ),
];
