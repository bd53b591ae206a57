//! A signer's batch: one secret, and the tree over its one-time keys.

use std::collections::HashSet;
use std::sync::RwLock;
use std::time::Duration;

use sha2::{Digest, Sha256};
use weftls_hashsig::{Hasher, Kind, Tree};
use weftls_os::sync::{read, write};
use weftls_os::{SecretBytes, taint};

use crate::endorsement::{Value, padded};
use crate::wots::{self, W, key_address};
use crate::{Endorsement, Error, InstanceId, ParameterSet};

pub(crate) mod stock;

/// The keys of a batch, before its owner has endorsed them.
pub(crate) struct Draft {
    secret: SecretBytes,
    seed: Value,
    hasher: Hasher,
    tree: Tree,
}

impl Draft {
    /// Lays out the first keys in `ready`, which costs little since their leaves need the same hashes.
    pub(crate) fn generate(
        set: ParameterSet,
        height: u8,
        ready: &mut [SecretBytes],
    ) -> Result<Self, Error> {
        let mut secret = SecretBytes::new(set.n()).map_err(Error::system("map memory"))?;
        let mut seed = Value::default();
        for bytes in [&mut *secret, &mut seed[..set.n()]] {
            weftls_os::fill_random(bytes).map_err(Error::system("get random bytes"))?;
        }
        taint::secret(&mut secret);

        let hasher = Hasher::new(&seed[..set.n()]);
        let mut leaves = vec![0; set.n() << height];
        let (of_ready, of_rest) = leaves.split_at_mut(set.n() * ready.len());
        wots::rows_and_leaves(&hasher, set, &secret, ready, of_ready);
        // Even with no keys left, this wipes the stack after both.
        let rest = key_address(ready.len() as u16);
        hasher.wots_leaves(rest, &secret, set.chains(), W, of_rest);
        taint::public(&mut leaves);
        let tree = Tree::build(&hasher, wots::TREE, leaves);
        let draft = Self {
            secret,
            seed,
            hasher,
            tree,
        };
        for (index, buffer) in (0..).zip(ready) {
            draft.lay_out_head(index, wots::head_and_rows(set, buffer).0);
        }
        Ok(draft)
    }

    pub(crate) fn seed(&self) -> Value {
        self.seed
    }

    pub(crate) fn root(&self) -> Value {
        padded(self.tree.root())
    }

    fn lay_out_head(&self, index: u16, head: &mut [u8]) {
        let (nonce_secret, path) = head.split_at_mut(self.hasher.n());
        self.nonce_secret(index, nonce_secret);
        self.tree.path(index.into(), path);
    }

    /// The secret from which a key's nonce is derived. Its chains never use this address.
    fn nonce_secret(&self, index: u16, out: &mut [u8]) {
        self.hasher.prf(
            key_address(index).with_kind(Kind::ForsPrf),
            &self.secret,
            out,
        );
    }
}

pub(crate) struct Batch {
    keys: Draft,
    pub(crate) endorsement: Endorsement,
    endorsement_digest: [u8; 32],
    /// The instance's generation when the secret was drawn.
    pub(crate) generation: u64,
    /// When its use ends, on the monotonic clock.
    pub(crate) expires: Duration,
    /// The peers that have given a receipt for it.
    holders: RwLock<HashSet<InstanceId>>,
}

impl Batch {
    pub(crate) fn new(
        keys: Draft,
        endorsement: Endorsement,
        generation: u64,
        expires: Duration,
    ) -> Self {
        Self {
            keys,
            endorsement_digest: Sha256::digest(endorsement.as_bytes()).into(),
            endorsement,
            generation,
            expires,
            holders: RwLock::default(),
        }
    }

    pub(crate) fn keys(&self) -> usize {
        1 << self.endorsement.header.height
    }

    pub(crate) fn group(&self) -> u64 {
        self.endorsement.header.group
    }

    /// `out` has [`wots::laid_out_len`] bytes.
    pub(crate) fn lay_out(&self, index: u16, out: &mut [u8]) {
        let Draft { secret, hasher, .. } = &self.keys;
        let (head, rows) = wots::head_and_rows(self.endorsement.header.set, out);
        self.keys.lay_out_head(index, head);
        hasher.wots_table(key_address(index), secret, W, rows);
    }

    /// Past the bound a receipt is forgotten, and that peer is sent the endorsement.
    pub(crate) fn add_holder(&self, peer: InstanceId) {
        if !self.is_held_by(&peer) {
            let mut holders = write(&self.holders);
            if holders.len() < MAX_HOLDERS {
                holders.insert(peer);
            }
        }
    }

    pub(crate) fn is_held_by(&self, peer: &InstanceId) -> bool {
        read(&self.holders).contains(peer)
    }
}

/// This is more than a batch has keys, because a peer that preloads a batch gives a receipt for it
/// without having been sent any of its keys.
const MAX_HOLDERS: usize = 3_584;
