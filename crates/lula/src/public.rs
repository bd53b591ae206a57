//! Public keys.

use std::fmt;

use crate::error::check_len;
use crate::{Error, N, Node, Set, pem, to_node};

/// A public key and its parameter set.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct VerifyingKey {
    pub(crate) set: Set,
    pub(crate) seed: Node,
    pub(crate) root: Node,
}

impl VerifyingKey {
    /// The length of a public key in bytes.
    pub const LEN: usize = 2 * N;

    /// Reads the 32 bytes of [`VerifyingKey::to_bytes`], which do not record their set.
    pub fn from_bytes(set: Set, bytes: &[u8]) -> Result<Self, Error> {
        check_len("the public key", bytes, Self::LEN)?;
        Ok(Self {
            set,
            seed: to_node(bytes),
            root: to_node(&bytes[N..]),
        })
    }

    /// Reads a public key file. Line endings, indentation and surrounding text do not matter.
    pub fn from_pem(text: impl AsRef<[u8]>) -> Result<Self, Error> {
        let (set, bytes) = pem::PUBLIC.decode(text.as_ref())?;
        Self::from_bytes(set, &bytes)
    }

    /// The public seed, then the root.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        bytes.copy_from_slice([self.seed, self.root].as_flattened());
        bytes
    }

    /// The text of a public key file, which records the set.
    pub fn to_pem(&self) -> String {
        pem::PUBLIC.encode(self.set, &self.to_bytes()).to_string()
    }

    /// The parameter set.
    pub fn set(&self) -> Set {
        self.set
    }
}

impl fmt::Debug for VerifyingKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [seed, root] = [self.seed, self.root].map(u128::from_be_bytes);
        write!(f, "VerifyingKey({}, {seed:032x}{root:032x})", self.set)
    }
}
