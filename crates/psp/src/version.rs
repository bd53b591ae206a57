//! The versions of PSP.

/// The cipher of a PSP packet. The two versions that only authenticate are not supported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Version {
    /// Version 0, which every PSP device has.
    AesGcm128,
    /// Version 1.
    AesGcm256,
}

impl Version {
    pub(crate) fn from_code(code: u8) -> Option<Self> {
        let mut all = [Self::AesGcm128, Self::AesGcm256].into_iter();
        all.find(|version| version.code() == code)
    }

    pub(crate) fn code(self) -> u8 {
        match self {
            Self::AesGcm128 => 0,
            Self::AesGcm256 => 1,
        }
    }

    pub(crate) fn key_len(self) -> usize {
        match self {
            Self::AesGcm128 => 16,
            Self::AesGcm256 => 32,
        }
    }
}
