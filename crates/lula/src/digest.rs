//! From a message to the FORS leaves and the hypertree route that sign it.

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

use crate::set::{MAX_FORS_TREES, Params};
use crate::{Error, Node, Set, VerifyingKey, to_node};

/// The DER of SHA-256's object identifier.
const SHA256_OID: &[u8] = b"\x06\x09\x60\x86\x48\x01\x65\x03\x04\x02\x01";

/// What is signed, framed as in FIPS 205 where the set asks for that.
pub(crate) struct Message<'a> {
    /// The mode and the length of the context.
    frame: Option<[u8; 2]>,
    context: &'a [u8],
    oid: &'static [u8],
    body: &'a [u8],
}

impl<'a> Message<'a> {
    pub(crate) fn pure(set: Set, body: &'a [u8], context: &'a [u8]) -> Result<Self, Error> {
        Self::new(set, context, &[], body)
    }

    pub(crate) fn prehashed(
        set: Set,
        sha256: &'a [u8; 32],
        context: &'a [u8],
    ) -> Result<Self, Error> {
        Self::new(set, context, SHA256_OID, sha256)
    }

    fn new(set: Set, context: &'a [u8], oid: &'static [u8], body: &'a [u8]) -> Result<Self, Error> {
        let len = u8::try_from(context.len()).map_err(|_| Error::ContextTooLong(context.len()))?;
        let frame = [u8::from(!oid.is_empty()), len];
        let frame = match set.params().framed {
            true => Some(frame),
            false if frame == [0, 0] => None,
            false => return Err(Error::BareMessagesOnly(set)),
        };
        Ok(Self {
            frame,
            context,
            oid,
            body,
        })
    }

    /// `R`. This leaves copies of `prf_key` on the stack, below the caller's frame.
    #[inline(never)]
    pub(crate) fn randomizer(&self, public: &VerifyingKey, prf_key: &Node) -> Node {
        if self.frame.is_none() {
            let keyed = Sha256::new_with_prefix(prf_key).chain_update(public.seed);
            return to_node(&keyed.chain_update(self.body).finalize());
        }
        let mut mac = Hmac::<Sha256>::new_from_slice(prf_key).expect("HMAC takes any key");
        let seed_block: [&[u8]; 3] = [&public.seed, &public.set.params().label, &[0; 32]];
        for part in seed_block.into_iter().chain(self.parts()) {
            mac.update(part);
        }
        to_node(&mac.finalize().into_bytes())
    }

    /// `U`, after which the message is no longer needed.
    pub(crate) fn digest(&self, public: &VerifyingKey, randomizer: &Node) -> [u8; 32] {
        self.open_digest(public, randomizer).finalize().into()
    }

    /// The hash that gives `U`, ready for more of the body.
    pub(crate) fn open_digest(&self, public: &VerifyingKey, randomizer: &Node) -> Sha256 {
        let hash = Sha256::new_with_prefix(randomizer).chain_update(public.to_bytes());
        self.parts().into_iter().fold(hash, Sha256::chain_update)
    }

    fn parts(&self) -> [&[u8]; 4] {
        let frame = self.frame.as_ref().map_or(&[][..], |frame| frame);
        [frame, self.context, self.oid, self.body]
    }
}

/// The keys that sign one message.
pub(crate) struct Selection {
    /// The leaf that each FORS tree opens, counted across all the trees.
    fors_leaves: [u32; MAX_FORS_TREES],
    /// The bottom leaf, counted across the whole hypertree.
    route: u64,
    params: &'static Params,
}

impl Selection {
    /// What `D(counter)` selects, if its zero bits are zero.
    pub(crate) fn new(public: &VerifyingKey, digest: &[u8; 32], counter: u32) -> Option<Self> {
        let params = public.set.params();
        let hash = Sha256::new_with_prefix(digest).chain_update(counter.to_be_bytes());
        let d: [u8; 32] = hash.chain_update(public.seed).finalize().into();
        let (k, a) = (params.fors_trees, params.fors_height);
        if bits(&d, k * a, params.zero_bits) != 0 {
            return None;
        }
        let mut fors_leaves = [0; MAX_FORS_TREES];
        for (tree, leaf) in fors_leaves[..k].iter_mut().enumerate() {
            *leaf = (tree << a) as u32 + bits(&d, tree * a, a) as u32;
        }
        let height = params.height_below(params.layers.len());
        Some(Self {
            fors_leaves,
            route: bits(&d, k * a + params.zero_bits, height),
            params,
        })
    }

    /// The smallest counter that selects anything, with its selection.
    pub(crate) fn first(public: &VerifyingKey, digest: &[u8; 32]) -> Result<(u32, Self), Error> {
        (0..=u32::MAX)
            .find_map(|counter| Some((counter, Self::new(public, digest, counter)?)))
            .ok_or(Error::Fault)
    }

    pub(crate) fn fors_leaves(&self) -> &[u32] {
        &self.fors_leaves[..self.params.fors_trees]
    }

    /// The one-time key on the route in `layer`.
    pub(crate) fn position(&self, layer: usize) -> Position {
        let leaf = self.route >> self.params.height_below(layer);
        let height = self.params.layers[layer].height;
        Position {
            layer,
            tree: leaf >> height,
            leaf: (leaf % (1 << height)) as u32,
        }
    }

    pub(crate) fn shard(&self) -> usize {
        self.position(self.params.top()).leaf as usize >> self.params.index_level
    }
}

/// A leaf of the hypertree, which is a one-time key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Position {
    pub(crate) layer: usize,
    pub(crate) tree: u64,
    pub(crate) leaf: u32,
}

/// The big-endian number in `len` bits from bit `start`.
fn bits(bytes: &[u8; 32], start: usize, len: usize) -> u64 {
    let bit = |at: usize| u64::from(bytes[at / 8] >> (7 - at % 8) & 1);
    (start..start + len).fold(0, |value, at| value << 1 | bit(at))
}
