//! What the key exchange needs of whatever holds the master keys.

use std::fmt;

use zeroize::Zeroizing;

use crate::error::Error;
use crate::version::Version;

/// A holder of PSP master keys. The operations are named after those of Linux's netlink family.
pub trait Device: Send + Sync {
    /// The receiving half of a session.
    type Rx;
    /// The sending half of a session.
    type Tx;

    /// Derives a key, under an SPI that the active master key has never used.
    fn rx_assoc(&self, version: Version) -> Result<(Self::Rx, Association), Error>;

    /// Installs the key that the peer's device derived.
    fn tx_assoc(&self, association: Association) -> Result<Self::Tx, Error>;

    /// Makes a new master key the active one.
    ///
    /// Associations under the previous key go on working until the rotation after this one.
    fn rotate(&self) -> Result<(), Error>;

    /// Resolves once the master key behind `rx` is no longer the active one.
    fn rotated(&self, rx: &Self::Rx) -> impl Future<Output = ()> + Send + 'static;
}

/// What a sender needs for one direction: `(version, SPI, key)`.
///
/// It is not `Clone`, because two senders under one key would repeat each other's IVs.
pub struct Association {
    version: Version,
    spi: u32,
    key: Zeroizing<Vec<u8>>,
}

impl Association {
    /// Checks that the SPI is not a reserved one, and that the key has the version's length.
    pub fn new(version: Version, spi: u32, key: &[u8]) -> Result<Self, Error> {
        if spi & !MASTER_KEY_BIT == 0 {
            return Err(Error::Invalid("the SPI is a reserved one"));
        }
        if key.len() != version.key_len() {
            return Err(Error::Invalid("the key's length does not suit its version"));
        }
        Ok(Self {
            version,
            spi,
            key: Zeroizing::new(key.to_vec()),
        })
    }

    /// The cipher.
    pub fn version(&self) -> Version {
        self.version
    }

    /// The security parameters index, whose top bit picks the receiver's master key.
    pub fn spi(&self) -> u32 {
        self.spi
    }

    /// The secret key.
    pub fn key(&self) -> &[u8] {
        &self.key
    }
}

impl fmt::Debug for Association {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Association")
            .field("version", &self.version)
            .field("spi", &self.spi)
            .finish_non_exhaustive()
    }
}

pub(crate) const MASTER_KEY_BIT: u32 = 1 << 31;
