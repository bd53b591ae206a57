//! Key exchange groups: each is a list of parts, whose shares and secrets are joined in order.

use std::fmt;
use std::str::FromStr;

use rustls::client::{KeyShareSelection, KeyShareSelector};
use rustls::crypto::{ActiveKeyExchange, CompletedKeyExchange, SharedSecret, SupportedKxGroup};
use rustls::ffdhe_groups::FfdheGroup;
use rustls::{NamedGroup, ProtocolVersion};
use weftls_hqc::{Level, Params, Revision};
use zeroize::Zeroizing;

use self::part::{Curve, INVALID_SHARE, KeyPair, MlKem, Part};
pub(crate) use self::pool::discard_prepared;
use crate::error::Error;
use crate::policy::find_by_name;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod graviola;
mod part;
mod pool;
#[cfg(test)]
mod tests;

/// A TLS 1.3 key exchange group. It parses from its name, in either case, and displays as it.
///
/// HQC is not standardised yet. Groups on its version 5.1 use private code points, and those whose
/// names end in `-oqs` use revision 2026-02 and the code points of oqs-provider.
#[derive(Clone, Copy)]
pub struct Group(&'static Definition);

macro_rules! groups {
    ($($constant:ident $name:literal $code:literal $parts:expr;)+) => {
        impl Group {
            $(
                #[doc = concat!("`", $name, "`, code point ", stringify!($code), ".")]
                pub const $constant: Self = Self(&Definition { name: $name, code: $code, parts: &$parts });
            )+

            /// Every group.
            pub const ALL: &[Self] = &[$(Self::$constant),+];
        }
    };
}

groups! {
    X25519MLKEM768 "X25519MLKEM768" 0x11EC [MLKEM768, X25519];
    SECP256R1MLKEM768 "SecP256r1MLKEM768" 0x11EB [P256, MLKEM768];
    SECP384R1MLKEM1024 "SecP384r1MLKEM1024" 0x11ED [P384, MLKEM1024];
    MLKEM768 "MLKEM768" 0x0201 [MLKEM768];
    MLKEM1024 "MLKEM1024" 0x0202 [MLKEM1024];
    X25519 "x25519" 0x001D [X25519];
    SECP256R1 "secp256r1" 0x0017 [P256];
    SECP384R1 "secp384r1" 0x0018 [P384];
    HQC1 "hqc1" 0xFEA0 [hqc(Level::Hqc1)];
    HQC3 "hqc3" 0xFEA1 [hqc(Level::Hqc3)];
    HQC5 "hqc5" 0xFEA2 [hqc(Level::Hqc5)];
    X25519_HQC1 "x25519_hqc1" 0xFEA3 [X25519, hqc(Level::Hqc1)];
    P384_HQC3 "p384_hqc3" 0xFEA4 [P384, hqc(Level::Hqc3)];
    P521_HQC5 "p521_hqc5" 0xFEA5 [P521, hqc(Level::Hqc5)];
    X25519_MLKEM768_HQC1 "x25519_mlkem768_hqc1" 0xFEA6 [X25519, MLKEM768, hqc(Level::Hqc1)];
    HQC1_OQS "hqc1-oqs" 0xFE33 [oqs(Level::Hqc1)];
    P256_HQC1_OQS "p256_hqc1-oqs" 0xFE34 [P256, oqs(Level::Hqc1)];
    X25519_HQC1_OQS "x25519_hqc1-oqs" 0xFE35 [X25519, oqs(Level::Hqc1)];
    HQC3_OQS "hqc3-oqs" 0xFE36 [oqs(Level::Hqc3)];
    P384_HQC3_OQS "p384_hqc3-oqs" 0xFE37 [P384, oqs(Level::Hqc3)];
    HQC5_OQS "hqc5-oqs" 0xFE39 [oqs(Level::Hqc5)];
    P521_HQC5_OQS "p521_hqc5-oqs" 0xFE3A [P521, oqs(Level::Hqc5)];
}

impl Group {
    /// The defaults, before the policy has thinned them.
    pub(crate) const STANDARD: &[Self] = &[
        Self::X25519MLKEM768,
        Self::SECP256R1MLKEM768,
        Self::SECP384R1MLKEM1024,
        Self::MLKEM768,
        Self::MLKEM1024,
        Self::X25519,
        Self::SECP256R1,
        Self::SECP384R1,
    ];

    pub(crate) fn from_named(group: NamedGroup) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|it| it.0.code == u16::from(group))
    }

    /// The group's name.
    pub fn name(self) -> &'static str {
        self.0.name
    }

    /// Whether some part of it is believed to resist a quantum computer.
    pub fn is_post_quantum(self) -> bool {
        !self
            .0
            .parts
            .iter()
            .all(|part| matches!(part, Part::Ecdh(_)))
    }

    /// The group as an entry for the `kx_groups` of a rustls `CryptoProvider`.
    ///
    /// Its key pairs are made in the background wherever an endpoint's are.
    pub fn kx_group(self) -> &'static dyn SupportedKxGroup {
        self.0
    }
}

impl PartialEq for Group {
    fn eq(&self, other: &Self) -> bool {
        self.0.code == other.0.code
    }
}

impl Eq for Group {}

impl FromStr for Group {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        find_by_name("group", name, Self::ALL)
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

struct Definition {
    name: &'static str,
    code: u16,
    parts: &'static [Part],
}

impl SupportedKxGroup for Definition {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, rustls::Error> {
        let keys = self.parts.iter().map(|part| pool::take(*part));
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        Ok(Box::new(Offer {
            group: self.name(),
            share: Vec::from_iter(keys.iter().map(|key| &key.public[..])).concat(),
            parts: self.parts,
            keys,
        }))
    }

    fn start_and_complete(&self, mut offer: &[u8]) -> Result<CompletedKeyExchange, rustls::Error> {
        if offer.len() != self.parts.iter().map(|part| part.offer_len()).sum() {
            return Err(INVALID_SHARE);
        }
        let mut answer = Vec::with_capacity(answer_len(self.parts));
        let mut secret = empty_secret();
        for part in self.parts {
            let share = offer.split_off(..part.offer_len()).ok_or(INVALID_SHARE)?;
            part.answer(share, || pool::take(*part), &mut answer, &mut secret)?;
        }
        Ok(CompletedKeyExchange {
            group: self.name(),
            pub_key: answer,
            secret: SharedSecret::from(&secret[..]),
        })
    }

    fn ffdhe_group(&self) -> Option<FfdheGroup<'static>> {
        None
    }

    fn name(&self) -> NamedGroup {
        self.code.into()
    }

    fn usable_for_version(&self, version: ProtocolVersion) -> bool {
        version == ProtocolVersion::TLSv1_3
    }
}

impl fmt::Debug for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}

/// A client's share, waiting for the server's.
struct Offer {
    group: NamedGroup,
    share: Vec<u8>,
    parts: &'static [Part],
    keys: Vec<KeyPair>,
}

impl ActiveKeyExchange for Offer {
    fn complete(self: Box<Self>, mut answer: &[u8]) -> Result<SharedSecret, rustls::Error> {
        if answer.len() != answer_len(self.parts) {
            return Err(INVALID_SHARE);
        }
        let mut secret = empty_secret();
        for (part, key) in self.parts.iter().zip(self.keys) {
            let share = answer.split_off(..part.answer_len()).ok_or(INVALID_SHARE)?;
            key.finish(share, &mut secret)?;
        }
        Ok(SharedSecret::from(&secret[..]))
    }

    fn pub_key(&self) -> &[u8] {
        &self.share
    }

    fn ffdhe_group(&self) -> Option<FfdheGroup<'static>> {
        None
    }

    fn group(&self) -> NamedGroup {
        self.group
    }
}

/// Chooses the shares in a ClientHello. rustls's own choice takes HQC for classical.
#[derive(Debug)]
pub(crate) struct ShareSelector;

impl KeyShareSelector for ShareSelector {
    fn select_key_shares(
        &self,
        hint: Option<usize>,
        supported: &[&'static dyn SupportedKxGroup],
    ) -> KeyShareSelection {
        let is_classical = |index: &usize| {
            Group::from_named(supported[*index].name()).is_none_or(|it| !it.is_post_quantum())
        };
        match hint.or_else(|| (0..supported.len()).find(is_classical)) {
            // A server that was classical last time must get the chance to have been upgraded.
            Some(index) if is_classical(&index) => KeyShareSelection::new().with(0).with(index),
            chosen => KeyShareSelection::new().with(chosen.unwrap_or(0)),
        }
    }
}

fn answer_len(parts: &[Part]) -> usize {
    parts.iter().map(|part| part.answer_len()).sum()
}

/// Roomy enough for any group, because growing would leave a copy behind.
fn empty_secret() -> Zeroizing<Vec<u8>> {
    Zeroizing::new(Vec::with_capacity(128))
}

const fn hqc(level: Level) -> Part {
    Part::Hqc(Params::new(level, Revision::V5_1))
}

const fn oqs(level: Level) -> Part {
    Part::Hqc(Params::new(level, Revision::V2026_02))
}

const X25519: Part = Part::Ecdh(Curve::X25519);
const P256: Part = Part::Ecdh(Curve::P256);
const P384: Part = Part::Ecdh(Curve::P384);
const P521: Part = Part::Ecdh(Curve::P521);
const MLKEM768: Part = Part::MlKem(MlKem::K768);
const MLKEM1024: Part = Part::MlKem(MlKem::K1024);
