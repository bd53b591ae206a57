//! Private keys, and the index that ties one to its public key.

use std::fmt;
use std::sync::OnceLock;

use weftls_hashsig::Tree;
use zeroize::Zeroizing;

use crate::cache::{Access, Cache};
use crate::engine::Engine;
use crate::error::check_len;
use crate::{Error, N, Node, Options, Set, Stage, VerifyingKey, pem, to_node};

/// A private key with its cache. Share one between threads; it wipes its secrets when dropped.
pub struct SigningKey {
    pub(crate) engine: Engine,
    pub(crate) public: VerifyingKey,
    pub(crate) options: Options,
    pub(crate) cache: OnceLock<Cache>,
    /// The top tree from the index up, checked against the public key.
    pub(crate) index: OnceLock<Result<Tree, Error>>,
}

impl SigningKey {
    /// The length of the seed that a key grows from.
    pub const SEED_LEN: usize = 3 * N;
    /// The length of a private key in bytes.
    pub const LEN: usize = 4 * N;

    /// Makes a key from the operating system's randomness.
    pub fn generate(set: Set, options: Options) -> Result<Self, Error> {
        let mut seed = Zeroizing::new([0; Self::SEED_LEN]);
        weftls_os::fill_random(&mut *seed).map_err(|_| Error::Randomness)?;
        Self::from_seed(set, &seed, options)
    }

    /// Grows the key that belongs to 48 secret, uniformly random bytes.
    ///
    /// This builds the top tree: a fraction of a second for Q40, and minutes for LULA-I, where it
    /// fills the cache file on the way.
    pub fn from_seed(
        set: Set,
        seed: &[u8; Self::SEED_LEN],
        options: Options,
    ) -> Result<Self, Error> {
        let mut key = Self::new(set, seed, [0; N], options)?;
        let cache = Cache::open(&key.public, &key.options, Access::Write, |_| false);
        // With no root to check them against, stored shards cannot be reused.
        let index = key.build_index(&cache, |_| None)?;
        key.public.root = to_node(index.root());
        key.cache().store_index(index.level(0));
        key.index = Ok(index).into();
        Ok(key)
    }

    /// Reads the 64 bytes of [`SigningKey::to_bytes`], which do not record their set.
    ///
    /// Nothing is computed or opened until the key is first used, or [`SigningKey::prepare`]d.
    pub fn from_bytes(set: Set, bytes: &[u8], options: Options) -> Result<Self, Error> {
        check_len("the private key", bytes, Self::LEN)?;
        Self::new(set, bytes, to_node(&bytes[Self::SEED_LEN..]), options)
    }

    /// Reads a private key file. Line endings, indentation and surrounding text do not matter.
    pub fn from_pem(text: impl AsRef<[u8]>, options: Options) -> Result<Self, Error> {
        let (set, bytes) = pem::PRIVATE.decode(text.as_ref())?;
        Self::from_bytes(set, &bytes, options)
    }

    fn new(set: Set, seed: &[u8], root: Node, options: Options) -> Result<Self, Error> {
        let highest = set.params().highest_cache_level;
        if let Some(level) = options.cache_level.filter(|&level| level > highest) {
            return Err(Error::CacheLevel { level, highest });
        }
        Ok(Self {
            engine: Engine::new(set, seed),
            public: VerifyingKey {
                set,
                seed: to_node(&seed[2 * N..]),
                root,
            },
            options,
            cache: OnceLock::new(),
            index: OnceLock::new(),
        })
    }

    /// The 48-byte seed, then the root of the public key.
    pub fn to_bytes(&self) -> Zeroizing<Vec<u8>> {
        Zeroizing::new([self.engine.secrets(), &self.public.to_bytes()].concat())
    }

    /// The text of a private key file, which records the set. It is not encrypted.
    pub fn to_pem(&self) -> Zeroizing<String> {
        pem::PRIVATE.encode(self.public.set, &self.to_bytes())
    }

    /// The public key.
    pub fn verifying_key(&self) -> VerifyingKey {
        self.public
    }

    /// Loads the index now, so that the first signature need not.
    ///
    /// If the cache does not have it, this takes as long as making the key.
    pub fn prepare(&self) -> Result<(), Error> {
        self.index().map(drop)
    }

    /// The first problem that this key has had with its cache file, for a log.
    pub fn cache_error(&self) -> Option<&Error> {
        self.cache.get()?.error()
    }

    pub(crate) fn cache(&self) -> &Cache {
        self.cache.get_or_init(|| self.open_cache(Access::Write))
    }

    pub(crate) fn open_cache(&self, access: Access) -> Cache {
        let is_index = |entries| self.check_index(entries).is_some();
        Cache::open(&self.public, &self.options, access, is_index)
    }

    pub(crate) fn index(&self) -> Result<&Tree, Error> {
        let index = self.index.get_or_init(|| {
            let cache = self.cache();
            if let Some(index) = self.check_index(cache.index()) {
                return self.check_seed(&index).map(|()| index);
            }
            let index = self.rebuild_index(cache)?;
            cache.store_index(index.level(0));
            Ok(index)
        });
        index.as_ref().map_err(Error::clone)
    }

    /// A stored index vouches for the public key alone, so one leaf ties the secret seed to it.
    /// An entry of LULA-I's index costs a whole shard, so there the first signature has to tell.
    fn check_seed(&self, index: &Tree) -> Result<(), Error> {
        let (engine, params) = (&self.engine, self.engine.params);
        if !params.shards_are_signed() {
            return Ok(());
        }
        let first_leaf = || Ok(engine.leaves(params.top_leaf(0), 1));
        match self.options.checked(first_leaf)? == index.level(0)[..N] {
            true => Ok(()),
            false => Err(Error::DamagedKey),
        }
    }

    /// The tree over `entries`, if its root is the public key's.
    pub(crate) fn check_index(&self, entries: Vec<u8>) -> Option<Tree> {
        Some(self.index_tree(entries)).filter(|index| index.root() == self.public.root)
    }

    pub(crate) fn rebuild_index(&self, cache: &Cache) -> Result<Tree, Error> {
        // LULA-I's index costs as much as all its shards, so first try those that look whole.
        // They are hashed and never signed, and the root shows whether they were right.
        let stored_root = |number| {
            let shard = cache.shard_on_disk(number);
            is_whole(&shard).then(|| self.shard_root(number, cache.level, &shard))
        };
        let params = self.engine.params;
        if !params.shards_are_signed() && (0..params.shards()).any(|n| stored_root(n).is_some()) {
            let index = self.build_index(cache, stored_root)?;
            if index.root() == self.public.root {
                return Ok(index);
            }
        }
        let index = self.build_index(cache, |_| None)?;
        match index.root() == self.public.root {
            true => Ok(index),
            false => Err(Error::DamagedKey),
        }
    }

    /// Computes the index. Where its entries are the roots of shards, it takes those that `known`
    /// gives, and stores the shards that it has to build.
    fn build_index(
        &self,
        cache: &Cache,
        known: impl Fn(usize) -> Option<Node>,
    ) -> Result<Tree, Error> {
        let (engine, options) = (&self.engine, &self.options);
        let mut entries = vec![[0; N]; engine.params.shards()];
        if engine.params.shards_are_signed() {
            const GROUP: usize = 64;
            let groups = Vec::from_iter(entries.chunks_mut(GROUP).enumerate());
            options.for_each(Stage::Index, groups, |(group, entries)| {
                let first = engine.params.top_leaf(group * GROUP);
                let leaves = options.checked(|| Ok(engine.leaves(first, entries.len())))?;
                entries.as_flattened_mut().copy_from_slice(&leaves);
                Ok(())
            })?;
        } else {
            let mut missing = Vec::new();
            for (number, entry) in entries.iter_mut().enumerate() {
                match known(number) {
                    Some(root) => *entry = root,
                    None => missing.push((number, entry)),
                }
            }
            options.for_each(Stage::Index, missing, |(number, entry)| {
                let shard = options.checked(|| engine.shard(number, cache.level))?;
                cache.store_shard(number, &shard.bytes);
                *entry = shard.root;
                Ok(())
            })?;
        }
        Ok(self.index_tree(entries.into_flattened()))
    }

    fn index_tree(&self, entries: Vec<u8>) -> Tree {
        let params = self.engine.params;
        let first = params.top_leaf(0).node_address(params.index_level);
        Tree::build(&self.engine.hasher, first, entries)
    }
}

impl fmt::Debug for SigningKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SigningKey")
            .field("public", &self.public)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}

/// Whether a list of nodes has no hole.
pub(crate) fn is_whole(nodes: &[u8]) -> bool {
    !nodes.as_chunks().0.contains(&[0; N])
}
