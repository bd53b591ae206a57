//! Signing: the lower part comes from the seeds, the upper part from the cache, and nothing leaves
//! before it has verified.

use weftls_hashsig::Tree;
use zeroize::Zeroizing;

use crate::cache::Cache;
use crate::digest::{Message, Selection};
use crate::engine::grow;
use crate::verify::wots_leaf;
use crate::{Error, N, Node, Signature, SigningKey, to_node};

impl SigningKey {
    /// Signs `message`. The same key, message and context always give the same bytes.
    ///
    /// `context` has at most 255 bytes, and keeps apart signatures made for different purposes.
    ///
    /// The message is read twice, and changing it in between would let someone choose which
    /// secrets are revealed. So never pass a memory-mapped file: prehash it instead.
    pub fn sign_with_context(&self, message: &[u8], context: &[u8]) -> Result<Signature, Error> {
        self.sign_message(&Message::pure(self.public.set, message, context)?)
    }

    /// Signs a message by its SHA-256 digest. The result differs from a signature of the message
    /// itself, and relies on SHA-256's collision resistance.
    pub fn sign_prehashed(&self, sha256: &[u8; 32], context: &[u8]) -> Result<Signature, Error> {
        self.sign_message(&Message::prehashed(self.public.set, sha256, context)?)
    }

    fn sign_message(&self, message: &Message<'_>) -> Result<Signature, Error> {
        let (engine, params) = (&self.engine, self.engine.params);
        let (index, cache) = (self.index()?, self.cache());
        let randomizer = engine.randomizer(&self.public, message);
        let digest = message.digest(&self.public, &randomizer);
        let (counter, selection) = Selection::first(&self.public, &digest)?;
        let lower = self
            .options
            .checked(|| engine.lower_part(&selection, cache.level))?;

        let number = selection.shard();
        let height = params.shard_height() - cache.level;
        let leaf = selection.position(params.shard_layer()).leaf as usize;
        let assemble = |shard: &[u8]| {
            let mut bytes = Zeroizing::new(Vec::with_capacity(self.public.set.signature_len()));
            for part in [&randomizer[..], &counter.to_be_bytes(), &lower] {
                bytes.extend_from_slice(part);
            }
            let (wots, tree) = self.split_shard(number, cache.level, shard);
            let node = (leaf >> cache.level) % (1 << height);
            tree.path(node, grow(&mut bytes, height * N));
            bytes.extend_from_slice(wots);
            index.path(number, grow(&mut bytes, params.index_height() * N));
            let valid = self.public.accepts(&engine.hasher, &digest, &bytes);
            valid.then(|| Signature(std::mem::take(&mut *bytes).into()))
        };

        let stored = cache.shard(number);
        if let Some(signature) = assemble(&stored) {
            return Ok(signature);
        }
        let rebuilt = self.rebuild_shard(index, cache, number, &stored)?;
        let signature = assemble(&rebuilt).ok_or(Error::Fault)?;
        cache.store_shard(number, &rebuilt);
        Ok(signature)
    }

    /// Builds a shard from the seeds, to replace `stored`.
    pub(crate) fn rebuild_shard(
        &self,
        index: &Tree,
        cache: &Cache,
        number: usize,
        stored: &[u8],
    ) -> Result<Vec<u8>, Error> {
        let level = cache.level;
        let shard = self.options.checked(|| self.engine.shard(number, level))?;
        // If the top key has validly signed another root, one of the two builds was faulty, and
        // releasing this one would make that key's second signature.
        let stored_root = self.valid_root(index, number, level, stored);
        let consistent = stored_root.is_none_or(|root| root == shard.root)
            && self.valid_root(index, number, level, &shard.bytes) == Some(shard.root);
        consistent.then_some(shard.bytes).ok_or(Error::Fault)
    }

    /// The root of the shard's own nodes, if the shard leads from there to its index entry.
    pub(crate) fn valid_root(
        &self,
        index: &Tree,
        number: usize,
        level: usize,
        shard: &[u8],
    ) -> Option<Node> {
        let params = self.engine.params;
        let root = self.shard_root(number, level, shard);
        let entry = match params.shards_are_signed() {
            true => {
                let (layer, position) = (params.layers[params.top()], params.top_leaf(number));
                let wots = &shard[..params.shard_wots_len()];
                wots_leaf(&self.engine.hasher, layer, position, &root, wots)?
            }
            false => root,
        };
        (entry == index.level(0)[number * N..][..N]).then_some(root)
    }

    pub(crate) fn shard_root(&self, number: usize, level: usize, shard: &[u8]) -> Node {
        to_node(self.split_shard(number, level, shard).1.root())
    }

    /// A shard's signature, and the tree over its nodes.
    fn split_shard<'a>(&self, number: usize, level: usize, shard: &'a [u8]) -> (&'a [u8], Tree) {
        let params = self.engine.params;
        let (wots, nodes) = shard.split_at(params.shard_wots_len());
        let first = params.shard_start(number).node_address(level);
        (
            wots,
            Tree::build(&self.engine.hasher, first, nodes.to_vec()),
        )
    }
}
