//! The names of owners, instances, batches and chains.

use std::fmt;

use sha2::{Digest, Sha256};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name([u8; 32]);

        impl $name {
            /// The id that [`Self::as_bytes`] gave.
            pub const fn from_bytes(bytes: [u8; 32]) -> Self {
                Self(bytes)
            }

            /// The id as it appears on the wire.
            pub const fn as_bytes(&self) -> &[u8; 32] {
                &self.0
            }
        }

        /// Lower-case hexadecimal.
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}({self})", stringify!($name))
            }
        }
    };
}

id! {
    /// Names a long-term key. Replicas that share the key share the id.
    OwnerId
}

id! {
    /// Names one running endpoint of one owner, and with it one table of held batches.
    InstanceId
}

id! {
    /// Names a batch of one-time keys: the SHA-256 of its header.
    BatchId
}

id! {
    /// Names a certificate chain: the SHA-256 of the bytes that carry it.
    ChainId
}

impl ChainId {
    /// The id of the chain that these bytes carry.
    pub fn of(chain: &[u8]) -> Self {
        Self(Sha256::digest(chain).into())
    }
}

impl OwnerId {
    /// The id of the key in this DER `SubjectPublicKeyInfo`, outer `SEQUENCE` included.
    pub fn from_spki(spki: &[u8]) -> Self {
        Self(Sha256::digest(spki).into())
    }
}

impl InstanceId {
    /// Ids are always derived, never read from a signature, so no owner can speak for another's.
    pub(crate) fn derive(owner: &OwnerId, nonce: &InstanceNonce) -> Self {
        let hash = Sha256::new_with_prefix(b"Looma\0")
            .chain_update(owner.0)
            .chain_update(nonce);
        Self(hash.finalize().into())
    }

    /// The number of the verifier group made for this instance.
    pub(crate) fn group(&self) -> u64 {
        u64::from_be_bytes(std::array::from_fn(|i| self.0[i]))
    }
}

/// Public, and drawn afresh whenever an instance drops its keys.
pub(crate) type InstanceNonce = [u8; 16];
