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
}

impl Carriage {
    /// Recognises a Looma signature, whether or not it was offered or is sound.
    pub(crate) fn of(scheme: SignatureScheme, signature: &[u8]) -> Option<(Self, ParameterSet)> {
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
        }
    }
}

/// Adds Looma to our list. `clockless_peers` adds what peers need that do not state their clocks.
pub(crate) fn list_looma(list: &mut Vec<SignatureScheme>, now: SystemTime, clockless_peers: bool) {
    list.extend(SETS.map(|set| SignatureScheme::from(set.tls_scheme())));
    list.extend(clockless_peers.then_some(SignatureScheme::from(IN_BAND_SIGNAL)));
    list.extend(clock_code_points(now).map(SignatureScheme::from));
}

/// The number of a long-term scheme in Looma's signed data, and so in KeyDist's stored records.
pub(crate) fn signed_number(scheme: SignatureScheme) -> u16 {
    match u16::from(scheme) {
        // LULA and FN-DSA.
        0xFE30 => 0xFF50,
        0xFE31 => 0xFF51,
        standard => standard,
    }
}

/// A peer's list.
#[derive(Clone, Copy)]
pub(crate) struct Offer<'a>(pub(crate) &'a [SignatureScheme]);

impl Offer<'_> {
    pub(crate) fn has(self, scheme: impl Into<SignatureScheme>) -> bool {
        self.0.contains(&scheme.into())
    }

    /// How the peer would take a Looma signature that a key of this scheme has endorsed.
    pub(crate) fn carriage(self, set: ParameterSet, key: SignatureScheme) -> Option<Carriage> {
        // The peer has to check the endorsement.
        if !self.has(key) {
            None
        } else if self.has(set.tls_scheme()) {
            Some(Carriage::OwnScheme)
        } else {
            let fits = self.has(IN_BAND_SIGNAL) && ml_dsa_signature_len(key).is_some();
            fits.then_some(Carriage::InBand)
        }
    }

    pub(crate) fn is_from_weftls(self) -> bool {
        SETS.iter().any(|set| self.has(set.tls_scheme()))
    }

    pub(crate) fn clock(self) -> Option<SystemTime> {
        stated_clock(self.0.iter().map(|scheme| u16::from(*scheme)))
    }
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
/// Room for all that we ever list.
pub(crate) const LONGEST_LIST: usize = 64;
/// Listed and never signed under. It says: "I time my own side of a half-closed connection."
pub(crate) const CLOSE_TIMEOUT: SignatureScheme = SignatureScheme::Unknown(0xFE2F);
/// The same from a server that asks for no certificate, and so lists no schemes. It takes the place
/// of an OCSP response, and goes only to a client that has listed [`CLOSE_TIMEOUT`] itself.
pub(crate) const CLOSE_TIMEOUT_STAPLE: &[u8] = &[0xFE, 0x2F];
