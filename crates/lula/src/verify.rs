//! Verification. Nothing here allocates.

use sha2::{Digest, Sha256};
use weftls_hashsig::{Address, Hasher, Kind};

use crate::digest::{Message, Position, Selection};
use crate::error::check_len;
use crate::set::{Layer, MAX_FORS_TREES, Params};
use crate::{Error, N, Node, VerifyingKey, to_node};

impl VerifyingKey {
    /// Checks a signature from [`SigningKey::sign_with_context`](crate::SigningKey::sign_with_context).
    pub fn verify_with_context(
        &self,
        message: &[u8],
        context: &[u8],
        signature: &[u8],
    ) -> Result<(), Error> {
        self.start(&Message::pure(self.set, message, context)?, signature)?
            .finish()
    }

    /// Starts the same check for a message that comes in pieces, and so need not fit in memory.
    pub fn verification<'a>(
        &'a self,
        context: &[u8],
        signature: &'a [u8],
    ) -> Result<Verification<'a>, Error> {
        self.start(&Message::pure(self.set, &[], context)?, signature)
    }

    /// Checks a signature from [`SigningKey::sign_prehashed`](crate::SigningKey::sign_prehashed).
    pub fn verify_prehashed(
        &self,
        sha256: &[u8; 32],
        context: &[u8],
        signature: &[u8],
    ) -> Result<(), Error> {
        self.start(&Message::prehashed(self.set, sha256, context)?, signature)?
            .finish()
    }

    fn start<'a>(
        &'a self,
        message: &Message<'_>,
        signature: &'a [u8],
    ) -> Result<Verification<'a>, Error> {
        check_len("the signature", signature, self.set.signature_len())?;
        Ok(Verification {
            key: self,
            signature,
            hash: message.open_digest(self, &to_node(signature)),
        })
    }

    /// Whether a signature of the right length signs the message whose `U` is `digest`.
    pub(crate) fn accepts(&self, hasher: &Hasher, digest: &[u8; 32], signature: &[u8]) -> bool {
        let params = self.set.params();
        let (counter, rest) = split_counter(&signature[N..]);
        let Some(selection) = Selection::new(self, digest, counter) else {
            return false;
        };
        let (fors, mut rest) = rest.split_at(params.fors_trees * params.fors_tree_len());
        let mut node = fors_public_key(hasher, params, &selection, fors);
        for (number, &layer) in params.layers.iter().enumerate() {
            let (wots, path);
            (wots, rest) = rest.split_at(layer.wots_len());
            (path, rest) = rest.split_at(layer.height * N);
            let position = selection.position(number);
            match wots_leaf(hasher, layer, position, &node, wots) {
                Some(leaf) => node = leaf,
                None => return false,
            }
            hasher.climb(position.node_address(0), &mut node, path);
        }
        node == self.root
    }

    pub(crate) fn hasher(&self) -> Hasher {
        Hasher::with_label(&self.seed, &self.set.params().label)
    }
}

/// The check of one signature, from [`VerifyingKey::verification`].
#[derive(Debug)]
#[must_use = "nothing has been verified until `finish` succeeds"]
pub struct Verification<'a> {
    key: &'a VerifyingKey,
    signature: &'a [u8],
    hash: Sha256,
}

impl Verification<'_> {
    /// Takes the next piece of the message.
    pub fn update(&mut self, piece: &[u8]) {
        self.hash.update(piece);
    }

    /// Fails unless the signature is that of all the pieces together.
    pub fn finish(self) -> Result<(), Error> {
        let digest = self.hash.finalize().into();
        match self
            .key
            .accepts(&self.key.hasher(), &digest, self.signature)
        {
            true => Ok(()),
            false => Err(Error::InvalidSignature),
        }
    }
}

impl Position {
    /// The address of the one-time key, or of the FORS key under it.
    pub(crate) fn key_address(self) -> Address {
        Address::new(self.layer as u8, self.tree).with_key_pair(self.leaf)
    }

    /// The address of the leaf's ancestor at `level`.
    pub(crate) fn node_address(self, level: usize) -> Address {
        Address::new(self.layer as u8, self.tree)
            .with_kind(Kind::Tree)
            .with_height(level as u16)
            .with_index(self.leaf >> level)
    }
}

impl Layer {
    /// The digits of a WOTS+C digest, if it is one that may be signed.
    pub(crate) fn digits(self, digest: &Node) -> Option<[u8; Self::MAX_CHAINS]> {
        let mut rest = u128::from_be_bytes(*digest);
        if (rest.trailing_zeros() as usize) < 128 - self.chains * self.digit_bits {
            return None;
        }
        let mut digits = [0; Self::MAX_CHAINS];
        for digit in &mut digits[..self.chains] {
            *digit = (rest >> 120) as u8 >> (8 - self.digit_bits);
            rest <<= self.digit_bits;
        }
        let sum: u32 = digits.iter().copied().map(u32::from).sum();
        (sum == self.digit_sum).then_some(digits)
    }
}

/// The leaf under which `wots` signs `node`, or nothing if its counter is not accepted.
pub(crate) fn wots_leaf(
    hasher: &Hasher,
    layer: Layer,
    position: Position,
    node: &Node,
    wots: &[u8],
) -> Option<Node> {
    let key = position.key_address();
    let (counter, signed) = split_counter(wots);
    let mut digest = [0; N];
    hasher.wots_digests(key, node, counter, &mut digest);
    let digits = layer.digits(&digest)?;
    let values = &mut [0; Layer::MAX_CHAINS * N][..signed.len()];
    values.copy_from_slice(signed);
    let mut leaf = [0; N];
    hasher.wots_recover(key, &digits[..layer.chains], layer.w(), values, &mut leaf);
    Some(leaf)
}

fn fors_public_key(hasher: &Hasher, params: &Params, selection: &Selection, fors: &[u8]) -> Node {
    let k = params.fors_trees;
    let key = selection.position(0).key_address();
    let trees = key.with_kind(Kind::ForsTree);
    let mut addresses = [trees; MAX_FORS_TREES];
    let mut secrets = [[0; N]; MAX_FORS_TREES];
    let mut paths = [&[][..]; MAX_FORS_TREES];
    for (tree, opening) in fors.chunks_exact(params.fors_tree_len()).enumerate() {
        addresses[tree] = trees.with_index(selection.fors_leaves()[tree]);
        secrets[tree] = to_node(opening);
        paths[tree] = &opening[N..];
    }
    let nodes = &mut [0; MAX_FORS_TREES * N][..k * N];
    hasher.hash_many(&addresses[..k], secrets[..k].as_flattened(), nodes);
    hasher.climb_many(trees, selection.fors_leaves(), nodes, &paths[..k]);
    let mut public_key = [0; N];
    hasher.hash(key.with_kind(Kind::ForsRoots), nodes, &mut public_key);
    public_key
}

fn split_counter(bytes: &[u8]) -> (u32, &[u8]) {
    let (counter, rest) = bytes.split_first_chunk().expect("the length was checked");
    (u32::from_be_bytes(*counter), rest)
}
