//! The single algorithms that groups are made of, and their sizes.

use weftls_hqc::{Level, Params};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Ecdh(Curve),
    MlKem(MlKem),
    Hqc(Params),
}

impl Part {
    /// Bytes in the client's share.
    pub(crate) fn offer_len(self) -> usize {
        match self {
            Self::Ecdh(curve) => curve.point_len(),
            Self::MlKem(MlKem::K768) => 1184,
            Self::MlKem(MlKem::K1024) => 1568,
            Self::Hqc(params) => params.encapsulation_key_len(),
        }
    }

    /// Bytes in the server's share.
    pub(crate) fn answer_len(self) -> usize {
        match self {
            Self::Ecdh(curve) => curve.point_len(),
            Self::MlKem(MlKem::K768) => 1088,
            Self::MlKem(MlKem::K1024) => 1568,
            Self::Hqc(params) => params.ciphertext_len(),
        }
    }

    pub(crate) fn secret_len(self) -> usize {
        match self {
            Self::Ecdh(curve) => curve.coordinate_len(),
            Self::MlKem(_) | Self::Hqc(_) => 32,
        }
    }

    pub(crate) fn security_bits(self) -> u16 {
        match self {
            Self::Ecdh(Curve::X25519 | Curve::P256) => 128,
            Self::Ecdh(Curve::P384) | Self::MlKem(MlKem::K768) => 192,
            Self::Ecdh(Curve::P521) | Self::MlKem(MlKem::K1024) => 256,
            Self::Hqc(params) => match params.level() {
                Level::Hqc5 => 256,
                Level::Hqc3 => 192,
                _ => 128,
            },
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Curve {
    X25519,
    P256,
    P384,
    P521,
}

impl Curve {
    fn coordinate_len(self) -> usize {
        match self {
            Self::X25519 | Self::P256 => 32,
            Self::P384 => 48,
            Self::P521 => 66,
        }
    }

    /// A point on a NIST curve is a byte for its form, and both coordinates.
    fn point_len(self) -> usize {
        match self {
            Self::X25519 => self.coordinate_len(),
            _ => 1 + 2 * self.coordinate_len(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MlKem {
    K768,
    K1024,
}

pub(crate) const X25519: Part = Part::Ecdh(Curve::X25519);
pub(crate) const P256: Part = Part::Ecdh(Curve::P256);
pub(crate) const P384: Part = Part::Ecdh(Curve::P384);
pub(crate) const P521: Part = Part::Ecdh(Curve::P521);
pub(crate) const MLKEM768: Part = Part::MlKem(MlKem::K768);
pub(crate) const MLKEM1024: Part = Part::MlKem(MlKem::K1024);
