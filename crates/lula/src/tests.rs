//! These are unit tests because they need the tiny sets, a choice of back end, and faults.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::digest::Position;
use crate::{Error, Node, Options, Set, Signature, SigningKey};

mod cache;
mod faults;
mod formats;
mod refusals;
mod secrets;
mod vectors;

/// The bytes 0 to 47.
fn seed() -> [u8; 48] {
    std::array::from_fn(|at| at as u8)
}

fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// A tiny key, and what it produces when nothing is wrong.
struct Honest {
    set: Set,
    key: Vec<u8>,
    full_cache: Vec<u8>,
    /// Of the messages `[0]`, `[1]` and so on, made without a cache file. They use every shard.
    signatures: Vec<Signature>,
    /// What each one-time key signs for those messages.
    signed: HashMap<Position, (Node, u32)>,
}

impl Honest {
    /// One for each shape of cache.
    fn both() -> &'static [Self; 2] {
        static BOTH: OnceLock<[Honest; 2]> = OnceLock::new();
        BOTH.get_or_init(|| [Set::DangerTiny, Set::TinyI].map(Self::new))
    }

    fn new(set: Set) -> Self {
        let key = SigningKey::from_seed(set, &seed(), Options::new()).unwrap();
        let sign = |message| key.sign_with_context(&[message], b"").unwrap();
        let signatures = (0..32).map(sign).collect();

        let file = Scratch::new();
        let filled = SigningKey::from_bytes(set, &key.to_bytes(), file.options()).unwrap();
        filled.fill().unwrap();
        let honest = Self {
            set,
            key: key.to_bytes().to_vec(),
            full_cache: file.read(),
            signatures,
            signed: key.engine.probe.signed_once(),
        };
        let file = Scratch::new();
        honest.check(&honest.open(file.options()));
        assert_eq!(file.read(), honest.full_cache, "use more messages");
        honest
    }

    fn open(&self, options: Options) -> SigningKey {
        SigningKey::from_bytes(self.set, &self.key, options).unwrap()
    }

    /// Signs every message, and checks the bytes and all that the one-time keys signed on the way.
    fn check(&self, key: &SigningKey) {
        for (message, expected) in (0..).zip(&self.signatures) {
            assert!(key.sign_with_context(&[message], b"").unwrap() == *expected);
        }
        for (position, signed) in key.engine.probe.signed_once() {
            assert_eq!(signed, self.signed[&position], "{position:?}");
        }
    }

    /// Where shard `number` is in the full cache.
    fn shard(&self, number: usize) -> std::ops::Range<usize> {
        let params = self.set.params();
        let len = params.shard_len(params.default_cache_level.into());
        let start = self.full_cache.len() - (params.shards() - number) * len;
        start..start + len
    }
}

/// A path for a cache file, in a folder of its own.
struct Scratch {
    path: PathBuf,
    _folder: TempDir,
}

impl Scratch {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            path: folder.path().join("key.cache"),
            _folder: folder,
        }
    }

    fn holding(bytes: &[u8]) -> Self {
        let scratch = Self::new();
        fs::write(&scratch.path, bytes).unwrap();
        scratch
    }

    fn options(&self) -> Options {
        Options::new().cache_file(&self.path)
    }

    fn read(&self) -> Vec<u8> {
        fs::read(&self.path).unwrap()
    }
}

#[track_caller]
fn assert_cache_error(error: Option<&Error>, path: &Path, cause: &str) {
    let text = error.expect("the cache should be refused").to_string();
    assert!(text.contains(path.to_str().unwrap()), "{text}");
    assert!(text.contains(cause), "{text}");
}

/// Watches and disturbs one key's computations.
#[derive(Default)]
pub(crate) struct Probe {
    signed: Mutex<Vec<(Position, Node, u32)>>,
    /// Corrupts the next list of leaves that is in this layer and has at least this many.
    fault: Mutex<Option<(usize, usize)>>,
}

impl Probe {
    pub(crate) fn record(&self, position: Position, node: &Node, counter: u32) {
        self.signed.lock().unwrap().push((position, *node, counter));
    }

    pub(crate) fn glitch(&self, first: Position, leaves: &mut [u8]) {
        let count = leaves.len() / 16;
        let hits = |&mut (layer, fewest): &mut _| layer == first.layer && count >= fewest;
        if self.fault.lock().unwrap().take_if(hits).is_some() {
            leaves[0] ^= 1;
        }
    }

    fn arm(&self, layer: usize, fewest: usize) {
        *self.fault.lock().unwrap() = Some((layer, fewest));
    }

    /// What each one-time key has signed. Panics if one has signed two values or counters.
    fn signed_once(&self) -> HashMap<Position, (Node, u32)> {
        let mut first = HashMap::new();
        for &(position, node, counter) in self.signed.lock().unwrap().iter() {
            let first = first.entry(position).or_insert((node, counter));
            assert_eq!(*first, (node, counter), "{position:?} signed twice");
        }
        first
    }

    fn times_signed_in(&self, layer: usize) -> usize {
        let signed = self.signed.lock().unwrap();
        signed.iter().filter(|each| each.0.layer == layer).count()
    }
}
