//! Everything that is computed from the secret seeds.
//!
//! A one-time key that signs two values, or one value under two counters, lets others forge. So
//! no function here takes anything read from a cache: what gets signed is a function of the seeds
//! and the position alone.

use weftls_hashsig::{Hasher, Kind, Tree};
use zeroize::Zeroizing;

use crate::digest::{Message, Position, Selection};
use crate::set::Params;
use crate::{Error, N, Node, Set, VerifyingKey, to_node};

pub(crate) struct Engine {
    /// `SK.seed` and `SK.prf`, boxed so that moving a key leaves no copy behind.
    secrets: Box<Zeroizing<[Node; 2]>>,
    pub(crate) hasher: Hasher,
    pub(crate) params: &'static Params,
    #[cfg(test)]
    pub(crate) probe: crate::tests::Probe,
}

/// One entry of the cache, as built from the seeds.
#[derive(PartialEq)]
pub(crate) struct Shard {
    pub(crate) root: Node,
    /// The top layer's signature on the root, if the set has one, then one level of nodes.
    pub(crate) bytes: Vec<u8>,
}

impl Engine {
    /// `seed` starts with `SK.seed`, `SK.prf` and `PK.seed`.
    pub(crate) fn new(set: Set, seed: &[u8]) -> Self {
        let mut secrets = Box::new(Zeroizing::new([[0; N]; 2]));
        secrets.as_flattened_mut().copy_from_slice(&seed[..2 * N]);
        Self {
            secrets,
            hasher: Hasher::with_label(&to_node(&seed[2 * N..]), &set.params().label),
            params: set.params(),
            #[cfg(test)]
            probe: Default::default(),
        }
    }

    pub(crate) fn secrets(&self) -> &[u8] {
        self.secrets.as_flattened()
    }

    pub(crate) fn randomizer(&self, public: &VerifyingKey, message: &Message<'_>) -> Node {
        let mut randomizer = message.randomizer(public, &self.secrets[1]);
        zeroize::zeroize_stack::<4096>();
        publish(&mut randomizer);
        randomizer
    }

    /// The signature from its FORS part up to where a shard of `cache_level` takes over.
    pub(crate) fn lower_part(
        &self,
        selection: &Selection,
        cache_level: usize,
    ) -> Result<Zeroizing<Vec<u8>>, Error> {
        // Until it is released, a signature holds secrets. Growing it would leave copies.
        let mut out = Zeroizing::new(Vec::with_capacity(8192));
        let mut node = self.fors_sign(selection, &mut out);
        for layer in 0..=self.params.shard_layer() {
            let position = selection.position(layer);
            self.wots_sign(position, &node, &mut out)?;
            let height = match layer == self.params.shard_layer() {
                true => cache_level,
                false => self.params.layers[layer].height,
            };
            let tree = self.subtree(position, height);
            let leaf = position.leaf as usize % (1 << height);
            tree.path(leaf, grow(&mut out, height * N));
            node = to_node(tree.root());
        }
        Ok(out)
    }

    pub(crate) fn shard(&self, number: usize, cache_level: usize) -> Result<Shard, Error> {
        let tree = self.subtree(self.params.shard_start(number), self.params.shard_height());
        let root = to_node(tree.root());
        let mut bytes = Vec::with_capacity(self.params.shard_len(cache_level));
        if self.params.shards_are_signed() {
            self.wots_sign(self.params.top_leaf(number), &root, &mut bytes)?;
        }
        bytes.extend_from_slice(tree.level(cache_level));
        Ok(Shard { root, bytes })
    }

    /// The `2^height` leaves around `position`, hashed up to their common ancestor.
    pub(crate) fn subtree(&self, position: Position, height: usize) -> Tree {
        let first = Position {
            leaf: position.leaf >> height << height,
            ..position
        };
        let leaves = self.leaves(first, 1 << height);
        Tree::build(&self.hasher, first.node_address(0), leaves)
    }

    pub(crate) fn leaves(&self, first: Position, count: usize) -> Vec<u8> {
        let layer = self.params.layers[first.layer];
        let mut leaves = vec![0; count * N];
        let (key, seed) = (first.key_address(), &self.secrets[0]);
        self.hasher
            .wots_leaves(key, seed, layer.chains, layer.w(), &mut leaves);
        publish(&mut leaves);
        #[cfg(test)]
        self.probe.glitch(first, &mut leaves);
        leaves
    }

    /// Appends the opened secrets and their paths, and returns the FORS public key.
    fn fors_sign(&self, selection: &Selection, out: &mut Vec<u8>) -> Node {
        let (hasher, seed) = (&self.hasher, &self.secrets[0]);
        let height = self.params.fors_height;
        let key = selection.position(0).key_address();
        let mut roots = Vec::with_capacity(self.params.fors_trees * N);
        for &opened in selection.fors_leaves() {
            let secret = grow(out, N);
            hasher.prf(
                key.with_kind(Kind::ForsPrf).with_index(opened),
                seed,
                secret,
            );
            publish(secret);

            let first = opened >> height << height;
            let address = key.with_kind(Kind::ForsTree).with_index(first);
            let mut leaves = vec![0; N << height];
            hasher.fors_leaves(address, seed, &mut leaves);
            publish(&mut leaves);
            let tree = Tree::build(hasher, address, leaves);
            tree.path((opened - first) as usize, grow(out, height * N));
            roots.extend_from_slice(tree.root());
        }
        let mut public_key = [0; N];
        hasher.hash(key.with_kind(Kind::ForsRoots), &roots, &mut public_key);
        public_key
    }

    /// Appends the smallest accepted counter for `node` and the chain values that it selects.
    fn wots_sign(&self, position: Position, node: &Node, out: &mut Vec<u8>) -> Result<(), Error> {
        const GROUP: usize = 64;
        let layer = self.params.layers[position.layer];
        let key = position.key_address();
        let mut digests = [[0; N]; GROUP];
        let accepted = (0..=u32::MAX).step_by(GROUP).find_map(|first| {
            self.hasher
                .wots_digests(key, node, first, digests.as_flattened_mut());
            let mut trials = (first..=u32::MAX).zip(&digests);
            trials.find_map(|(counter, digest)| Some((counter, layer.digits(digest)?)))
        });
        // Sound hardware runs out of counters with a probability below 2^-290000.
        let (counter, digits) = accepted.ok_or(Error::Fault)?;
        #[cfg(test)]
        self.probe.record(position, node, counter);

        out.extend_from_slice(&counter.to_be_bytes());
        let values = grow(out, layer.chains * N);
        self.hasher
            .wots_sign(key, &self.secrets[0], &digits[..layer.chains], values);
        publish(values);
        Ok(())
    }
}

impl Params {
    pub(crate) fn top_leaf(&self, leaf: usize) -> Position {
        Position {
            layer: self.top(),
            tree: 0,
            leaf: leaf as u32,
        }
    }

    /// The leftmost leaf of a shard's tree.
    pub(crate) fn shard_start(&self, number: usize) -> Position {
        match self.shards_are_signed() {
            true => Position {
                layer: self.shard_layer(),
                tree: number as u64,
                leaf: 0,
            },
            false => self.top_leaf(number << self.index_level),
        }
    }
}

/// Appends `len` zeros and returns them.
pub(crate) fn grow(bytes: &mut Vec<u8>, len: usize) -> &mut [u8] {
    let start = bytes.len();
    bytes.resize(start + len, 0);
    &mut bytes[start..]
}

/// Marks where a value computed from secrets becomes one that signatures may reveal. The
/// constant-time check allows branches on it from here on.
fn publish(_bytes: &mut [u8]) {
    #[cfg(test)]
    weftls_os::taint::public(_bytes);
}
