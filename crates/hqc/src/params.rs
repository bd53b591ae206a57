use crate::backend::Backend;
use crate::kernels::Kernels;
use crate::variant::{Level, Revision, Variant};

/// A security level and a revision of the scheme. Both parties must use the same.
#[derive(Clone, Copy, Debug)]
pub struct Params {
    level: Level,
    revision: Revision,
    backend: Option<Backend>,
}

impl Params {
    /// Parameters that run on [`Backend::best`].
    pub const fn new(level: Level, revision: Revision) -> Self {
        Self {
            level,
            revision,
            backend: None,
        }
    }

    /// Runs keys made with these parameters on `backend`. Results do not depend on it.
    #[must_use]
    pub const fn with_backend(mut self, backend: Backend) -> Self {
        self.backend = Some(backend);
        self
    }

    /// The security level.
    pub const fn level(self) -> Level {
        self.level
    }

    /// The revision of the scheme.
    pub const fn revision(self) -> Revision {
        self.revision
    }

    /// The length of an encapsulation key in bytes.
    pub const fn encapsulation_key_len(self) -> usize {
        SEED_LEN + self.level.ring_bytes()
    }

    /// The length of a ciphertext in bytes.
    pub const fn ciphertext_len(self) -> usize {
        self.level.ring_bytes() + self.level.code_bytes() + SALT_LEN
    }

    /// The weight of `x` and `y`.
    pub(crate) const fn key_weight(self) -> usize {
        match self.revision {
            Revision::V5_1 => self.level.pick([67, 101, 132]),
            Revision::V2026_02 => self.level.pick([66, 100, 131]),
        }
    }

    /// The weight of `r1`, `r2` and `e`.
    pub(crate) const fn noise_weight(self) -> usize {
        match self.revision {
            Revision::V5_1 => self.level.pick([76, 114, 150]),
            Revision::V2026_02 => self.level.pick([75, 114, 149]),
        }
    }

    pub(crate) const fn variant(self) -> Variant {
        Variant {
            level: self.level,
            revision: self.revision,
        }
    }

    pub(crate) fn kernels(self) -> &'static dyn Kernels {
        self.backend.unwrap_or_else(Backend::best).kernels()
    }
}

/// Compares the level and the revision, not the back end.
impl PartialEq for Params {
    fn eq(&self, other: &Self) -> bool {
        (self.level, self.revision) == (other.level, other.revision)
    }
}

impl Eq for Params {}

pub(crate) const SEED_LEN: usize = 32;
pub(crate) const SALT_LEN: usize = 16;
pub(crate) const MAX_MESSAGE_LEN: usize = 32;
