//! The groups: each is a list of parts, whose shares and secrets are joined in order.

use std::fmt;

use weftls_hqc::{Level, Params, Revision};

use crate::part::{MLKEM768, MLKEM1024, P256, P384, P521, Part, X25519};

/// A TLS 1.3 key exchange group. It displays as its name.
///
/// HQC is not standardised yet. Groups on its version 5.1 use private code points, and those whose
/// names end in `-oqs` use revision 2026-02 and the code points of oqs-provider.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Group {
    name: &'static str,
    code: u16,
    pub(crate) parts: &'static [Part],
}

macro_rules! groups {
    ($($constant:ident $name:literal $code:literal $parts:expr;)+) => {
        impl Group {
            $(
                #[doc = concat!("`", $name, "`, code point ", stringify!($code), ".")]
                pub const $constant: Self = Self { name: $name, code: $code, parts: &$parts };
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
    /// The groups that IANA has registered, most preferred first.
    pub const STANDARD: &[Self] = &[
        Self::X25519MLKEM768,
        Self::SECP256R1MLKEM768,
        Self::SECP384R1MLKEM1024,
        Self::MLKEM768,
        Self::MLKEM1024,
        Self::X25519,
        Self::SECP256R1,
        Self::SECP384R1,
    ];

    /// The group with this code point.
    pub fn from_code(code: u16) -> Option<Self> {
        Self::ALL.iter().copied().find(|group| group.code == code)
    }

    /// The group's name.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// Its code point in TLS.
    pub fn code(self) -> u16 {
        self.code
    }

    /// Whether some part of it is believed to resist a quantum computer.
    pub fn is_post_quantum(self) -> bool {
        !self.parts.iter().all(|part| matches!(part, Part::Ecdh(_)))
    }

    /// The length of the AES key that is about as hard to find as its strongest part is to break.
    pub fn security_bits(self) -> u16 {
        let bits = self.parts.iter().map(|part| part.security_bits());
        bits.fold(0, u16::max)
    }

    /// Bytes in the client's share.
    pub fn offer_len(self) -> usize {
        self.parts.iter().map(|part| part.offer_len()).sum()
    }

    /// Bytes in the server's share.
    pub fn answer_len(self) -> usize {
        self.parts.iter().map(|part| part.answer_len()).sum()
    }

    /// Bytes in the shared secret.
    pub fn secret_len(self) -> usize {
        self.parts.iter().map(|part| part.secret_len()).sum()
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

const fn hqc(level: Level) -> Part {
    Part::Hqc(Params::new(level, Revision::V5_1))
}

const fn oqs(level: Level) -> Part {
    Part::Hqc(Params::new(level, Revision::V2026_02))
}
