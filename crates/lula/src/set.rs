//! The parameter sets, and the sizes that follow from them.

use std::fmt;

use crate::N;

/// A parameter set. A key belongs to exactly one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Set {
    /// 128-bit security for up to 2^40 messages. Without a cache it signs in under a second.
    #[default]
    Q40,
    /// LULA I as published, with the same security. Making a key takes minutes, and so does
    /// signing without a cache. It has neither context strings nor prehashing.
    LulaI,
    /// A miniature of Q40 with no security.
    #[cfg(any(test, feature = "danger-tiny"))]
    DangerTiny,
    /// A miniature of LULA-I, to test its differently shaped cache.
    #[cfg(test)]
    TinyI,
}

impl Set {
    pub(crate) const ALL: &[Self] = &[
        Self::Q40,
        Self::LulaI,
        #[cfg(any(test, feature = "danger-tiny"))]
        Self::DangerTiny,
        #[cfg(test)]
        Self::TinyI,
    ];

    /// The length of every signature in bytes.
    pub const fn signature_len(self) -> usize {
        let params = self.params();
        let mut len = N + 4 + params.fors_trees * params.fors_tree_len();
        let mut layer = 0;
        while layer < params.layers.len() {
            len += params.layers[layer].wots_len() + params.layers[layer].height * N;
            layer += 1;
        }
        len
    }

    pub(crate) const fn params(self) -> &'static Params {
        match self {
            Self::Q40 => &Q40,
            Self::LulaI => &LULA_I,
            #[cfg(any(test, feature = "danger-tiny"))]
            Self::DangerTiny => &TINY,
            #[cfg(test)]
            Self::TinyI => &TINY_I,
        }
    }
}

/// Writes `q40` or `lula-i`.
impl fmt::Display for Set {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.params().name)
    }
}

pub(crate) struct Params {
    name: &'static str,
    /// Names the set in key files.
    pub(crate) id: u8,
    pub(crate) label: [u8; 16],
    /// Whether messages are framed with a mode and a context, and randomised with HMAC.
    pub(crate) framed: bool,
    pub(crate) fors_trees: usize,
    pub(crate) fors_height: usize,
    /// Bits of the message digest that must be zero.
    pub(crate) zero_bits: usize,
    /// Bottom first.
    pub(crate) layers: &'static [Layer],
    /// The level of the top tree that the cache's index holds. At 0, a shard is a tree of the
    /// layer below with its signature; otherwise it is the part of the top tree under one entry.
    pub(crate) index_level: usize,
    pub(crate) default_cache_level: u8,
    pub(crate) highest_cache_level: u8,
}

impl Params {
    /// The bytes that one FORS tree adds to a signature.
    pub(crate) const fn fors_tree_len(&self) -> usize {
        (1 + self.fors_height) * N
    }

    pub(crate) fn top(&self) -> usize {
        self.layers.len() - 1
    }

    /// The total height of the layers below `layer`.
    pub(crate) fn height_below(&self, layer: usize) -> usize {
        self.layers[..layer].iter().map(|layer| layer.height).sum()
    }

    /// Whether a shard carries the top layer's signature on its root.
    pub(crate) fn shards_are_signed(&self) -> bool {
        self.index_level == 0
    }

    /// The layer that shards are cut from.
    pub(crate) fn shard_layer(&self) -> usize {
        self.top() - usize::from(self.shards_are_signed())
    }

    pub(crate) fn shard_height(&self) -> usize {
        match self.shards_are_signed() {
            true => self.layers[self.shard_layer()].height,
            false => self.index_level,
        }
    }

    /// The height of the tree above the index.
    pub(crate) fn index_height(&self) -> usize {
        self.layers[self.top()].height - self.index_level
    }

    /// Also the number of entries in the index.
    pub(crate) fn shards(&self) -> usize {
        1 << self.index_height()
    }

    pub(crate) fn shard_wots_len(&self) -> usize {
        usize::from(self.shards_are_signed()) * self.layers[self.top()].wots_len()
    }

    pub(crate) fn shard_len(&self, level: usize) -> usize {
        self.shard_wots_len() + (N << (self.shard_height() - level))
    }
}

/// One layer of the hypertree, with its WOTS+C parameters.
#[derive(Clone, Copy)]
pub(crate) struct Layer {
    pub(crate) height: usize,
    pub(crate) digit_bits: usize,
    pub(crate) chains: usize,
    pub(crate) digit_sum: u32,
}

impl Layer {
    pub(crate) const MAX_CHAINS: usize = 32;

    const fn new(height: usize, digit_bits: usize, chains: usize, digit_sum: u32) -> Self {
        Self {
            height,
            digit_bits,
            chains,
            digit_sum,
        }
    }

    pub(crate) fn w(self) -> usize {
        1 << self.digit_bits
    }

    /// A counter and one value for each chain.
    pub(crate) const fn wots_len(self) -> usize {
        4 + self.chains * N
    }
}

pub(crate) const MAX_FORS_TREES: usize = 17;

const Q40: Params = Params {
    name: "q40",
    id: 1,
    label: *b"CHS1-Q40\0\0\0\0\0\0\0\0",
    framed: true,
    fors_trees: 17,
    fors_height: 9,
    zero_bits: 9,
    layers: &[
        Layer::new(5, 4, 31, 232),
        Layer::new(5, 4, 31, 232),
        Layer::new(5, 4, 31, 232),
        Layer::new(14, 4, 31, 232),
        Layer::new(12, 7, 18, 1500),
    ],
    index_level: 0,
    default_cache_level: 4,
    highest_cache_level: 14,
};

const LULA_I: Params = Params {
    name: "lula-i",
    id: 2,
    label: [0; 16],
    framed: false,
    layers: &[
        Layer::new(5, 4, 32, 240),
        Layer::new(5, 4, 32, 240),
        Layer::new(5, 4, 32, 240),
        Layer::new(5, 4, 32, 240),
        Layer::new(21, 8, 16, 2040),
    ],
    index_level: 9,
    default_cache_level: 0,
    highest_cache_level: 0,
    ..Q40
};

#[cfg(any(test, feature = "danger-tiny"))]
const TINY: Params = Params {
    name: "danger-tiny",
    id: 255,
    label: *b"CHS1-TINY\0\0\0\0\0\0\0",
    framed: true,
    fors_trees: 6,
    fors_height: 4,
    zero_bits: 3,
    layers: &[
        Layer::new(2, 4, 31, 232),
        Layer::new(3, 4, 32, 240),
        Layer::new(4, 4, 31, 232),
        Layer::new(3, 7, 18, 1300),
    ],
    index_level: 0,
    default_cache_level: 2,
    highest_cache_level: 4,
};

#[cfg(test)]
const TINY_I: Params = Params {
    name: "tiny-i",
    id: 254,
    fors_trees: 6,
    fors_height: 4,
    zero_bits: 3,
    layers: &[Layer::new(2, 4, 32, 240), Layer::new(5, 4, 32, 240)],
    index_level: 2,
    ..LULA_I
};
