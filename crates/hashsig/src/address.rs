//! The compressed address of FIPS 205, section 11.2.

/// Where in a key a hash is computed. No two different inputs should share an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    layer: u8,
    tree: u64,
    kind: Kind,
    pub(crate) key_pair: u32,
    /// The chain number or the tree height.
    pub(crate) x: u16,
    /// The position in a chain or the index in a tree level.
    pub(crate) y: u32,
}

impl Address {
    pub(crate) const LEN: usize = 22;

    /// An address in the given tree, of kind [`Kind::WotsHash`] and with all other fields zero.
    pub const fn new(layer: u8, tree: u64) -> Self {
        Self {
            layer,
            tree,
            kind: Kind::WotsHash,
            key_pair: 0,
            x: 0,
            y: 0,
        }
    }

    /// Sets the type. Unlike the standard's `setTypeAndClear`, it keeps the other fields.
    #[must_use]
    pub const fn with_kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    /// Sets the number of the one-time or few-time key within its tree.
    #[must_use]
    pub const fn with_key_pair(self, key_pair: u32) -> Self {
        Self { key_pair, ..self }
    }

    /// Sets the tree height, where leaves are 0. WOTS+ keeps the chain number in this field.
    #[must_use]
    pub const fn with_height(self, height: u16) -> Self {
        Self { x: height, ..self }
    }

    /// Sets the index within a tree level. WOTS+ keeps the position in a chain in this field.
    #[must_use]
    pub const fn with_index(self, index: u32) -> Self {
        Self { y: index, ..self }
    }

    /// The first 16 bytes as big-endian words. They hold everything but `x` and `y`.
    #[inline]
    pub(crate) fn prefix(self) -> [u32; 4] {
        let prefix = u128::from(self.layer) << 120
            | u128::from(self.tree) << 56
            | (self.kind as u128) << 48
            | u128::from(self.key_pair) << 16;
        [96, 64, 32, 0].map(|shift| (prefix >> shift) as u32)
    }

    #[inline]
    pub(crate) fn to_bytes(self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        bytes[0] = self.layer;
        bytes[1..9].copy_from_slice(&self.tree.to_be_bytes());
        bytes[9] = self.kind as u8;
        bytes[10..14].copy_from_slice(&self.key_pair.to_be_bytes());
        bytes[16..18].copy_from_slice(&self.x.to_be_bytes());
        bytes[18..].copy_from_slice(&self.y.to_be_bytes());
        bytes
    }
}

/// The type field of an [`Address`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// A step along a Winternitz chain.
    WotsHash = 0,
    /// The compression of a key's chain ends into a leaf.
    WotsPk = 1,
    /// A node of a Merkle tree over one-time keys.
    Tree = 2,
    /// A leaf or node of a FORS tree.
    ForsTree = 3,
    /// The compression of the FORS roots.
    ForsRoots = 4,
    /// The secret at the start of a chain.
    WotsPrf = 5,
    /// The secret under a FORS leaf.
    ForsPrf = 6,
    /// The digest that WOTS+C takes its digits from. FIPS 205 does not have it.
    WotsDigest = 7,
}
