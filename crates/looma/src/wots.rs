//! WOTS+ with w = 4 under a Merkle tree, on the hashes and addresses of FIPS 205.

use sha2::{Digest, Sha256, Sha512};
use weftls_hashsig::{Address, Hasher, Kind};
use weftls_os::SecretBytes;

use crate::ParameterSet;
use crate::endorsement::Value;
use crate::signature::OneTime;

pub(crate) const W: usize = 4;
const MAX_CHAINS: usize = ParameterSet::Full.chains();

/// Every batch has its own public seed, so each is tree zero of layer zero.
pub(crate) const TREE: Address = Address::new(0, 0).with_kind(Kind::Tree);

pub(crate) fn key_address(index: u16) -> Address {
    Address::new(0, 0).with_key_pair(index.into())
}

/// A ready key is its nonce's secret, its path, and a row of values for each position in the chains.
pub(crate) fn laid_out_len(set: ParameterSet, height: u8) -> usize {
    (1 + usize::from(height) + W * set.chains()) * set.n()
}

/// Splits a ready key between its path and its rows.
pub(crate) fn head_and_rows(set: ParameterSet, key: &mut [u8]) -> (&mut [u8], &mut [u8]) {
    key.split_at_mut(key.len() - W * set.chains() * set.n())
}

/// Writes the rows of a batch's first keys, and the leaves that their last rows hash to.
pub(crate) fn rows_and_leaves(
    hasher: &Hasher,
    set: ParameterSet,
    secret: &[u8],
    keys: &mut [SecretBytes],
    leaves: &mut [u8],
) {
    const SIDE_BY_SIDE: usize = 16;
    let mut indices = 0..;
    let groups = keys.chunks_mut(SIDE_BY_SIDE);
    for (keys, leaves) in groups.zip(leaves.chunks_mut(SIDE_BY_SIDE * set.n())) {
        // The ends of the chains are public.
        let (mut addresses, mut ends) = (Vec::new(), Vec::new());
        for (key, index) in keys.iter_mut().zip(&mut indices) {
            let rows = head_and_rows(set, key).1;
            hasher.wots_table(key_address(index), secret, W, rows);
            ends.extend_from_slice(&rows[rows.len() / W * (W - 1)..]);
            addresses.push(key_address(index).with_kind(Kind::WotsPk));
        }
        hasher.hash_many(&addresses, &ends, leaves);
    }
}

/// The position to reveal in each chain.
pub(crate) struct Digits {
    digits: [u8; MAX_CHAINS],
    len: usize,
}

impl Digits {
    /// `fields` is the signature up to its batch id. `batch` is the hash of the endorsement if the
    /// signature carries one, and else the batch id. The Merkle path need not be hashed, because
    /// only one path leads to the root.
    pub(crate) fn of(
        set: ParameterSet,
        nonce: &[u8],
        fields: &[u8],
        batch: &[u8; 32],
        message: &[u8],
    ) -> Self {
        let parts = [nonce, fields, batch, message];
        match set {
            ParameterSet::Compact => Self::encode(set, &hash::<Sha256>(parts)),
            ParameterSet::Full => Self::encode(set, &hash::<Sha512>(parts)),
        }
    }

    /// The first n bytes in base 4, then the checksum of FIPS 205, algorithm 7.
    fn encode(set: ParameterSet, digest: &[u8]) -> Self {
        let mut digits = [0; MAX_CHAINS];
        let (of_digest, of_checksum) = digits[..set.chains()].split_at_mut(4 * set.n());
        for (four, byte) in of_digest.as_chunks_mut().0.iter_mut().zip(digest) {
            *four = [byte >> 6, byte >> 4 & 3, byte >> 2 & 3, byte & 3];
        }
        let mut checksum: u16 = of_digest.iter().map(|digit| u16::from(3 - digit)).sum();
        for digit in of_checksum.iter_mut().rev() {
            *digit = (checksum & 3) as u8;
            checksum >>= 2;
        }
        Self {
            digits,
            len: set.chains(),
        }
    }

    pub(crate) fn as_slice(&self) -> &[u8] {
        &self.digits[..self.len]
    }

    /// Copies from `rows` the value of each chain at its digit.
    pub(crate) fn select(&self, rows: &[u8], out: &mut [u8]) {
        match out.len() == 16 * self.len {
            true => self.select_values::<16>(rows, out),
            false => self.select_values::<32>(rows, out),
        }
    }

    fn select_values<const N: usize>(&self, rows: &[u8], out: &mut [u8]) {
        let (rows, out) = (rows.as_chunks::<N>().0, out.as_chunks_mut().0);
        for (chain, (value, &digit)) in out.iter_mut().zip(self.as_slice()).enumerate() {
            *value = rows[usize::from(digit) * self.len + chain];
        }
    }
}

/// Replaces a key's secret by the nonce for one message, as `PRF_msg` does in FIPS 205.
///
/// If a process is cloned, both copies hold the key. Because the nonce depends on all that the
/// digest hashes, one copy's signature does not let anyone predict, and so choose, the other's
/// digest. At least half of the hash is cut off, which rules out length extension.
pub(crate) fn secret_into_nonce(
    set: ParameterSet,
    secret: &mut [u8],
    fields: &[u8],
    batch: &[u8; 32],
    message: &[u8],
) {
    #[inline(never)]
    fn replace<H: Digest>(secret: &mut [u8], [fields, batch, message]: [&[u8]; 3]) {
        let nonce = hash::<H>([secret, fields, batch, message]);
        secret.copy_from_slice(&nonce[..secret.len()]);
    }
    match set {
        ParameterSet::Compact => replace::<Sha256>(secret, [fields, batch, message]),
        ParameterSet::Full => replace::<Sha512>(secret, [fields, batch, message]),
    }
    // The hash's buffer and state held the secret.
    zeroize::zeroize_stack::<2048>();
}

/// The leaf of the key for which `signature` is a signature of `digits`.
pub(crate) fn leaf_from(hasher: &Hasher, signature: &OneTime<'_>, digits: &Digits) -> Value {
    let mut leaf = Value::default();
    let mut recover = |values: &mut [u8]| {
        values.copy_from_slice(signature.chains);
        let key = key_address(signature.index);
        hasher.wots_recover(key, digits.as_slice(), W, values, &mut leaf[..hasher.n()]);
    };
    match hasher.n() {
        16 => recover(&mut [0; 16 * ParameterSet::Compact.chains()]),
        _ => recover(&mut [0; 32 * ParameterSet::Full.chains()]),
    }
    leaf
}

/// Follows `path` up from the node at `height` above leaf `index`.
pub(crate) fn climb(
    hasher: &Hasher,
    height: u8,
    index: u16,
    mut node: Value,
    path: &[u8],
) -> Value {
    let address = TREE
        .with_height(height.into())
        .with_index((index >> height).into());
    hasher.climb(address, &mut node[..hasher.n()], path);
    node
}

fn hash<H: Digest>(parts: [&[u8]; 4]) -> sha2::digest::Output<H> {
    let mut hash = H::new();
    parts.iter().for_each(|part| hash.update(part));
    hash.finalize()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_checksum_counts_the_steps_that_remain() {
        let checksum = |set: ParameterSet, byte| {
            Digits::encode(set, &[byte; 32]).as_slice()[4 * set.n()..].to_vec()
        };
        assert_eq!(checksum(ParameterSet::Compact, 0x00), [3, 0, 0, 0]);
        assert_eq!(checksum(ParameterSet::Compact, 0x1b), [1, 2, 0, 0]);
        assert_eq!(checksum(ParameterSet::Compact, 0xff), [0, 0, 0, 0]);
        assert_eq!(checksum(ParameterSet::Full, 0x00), [1, 2, 0, 0, 0]);
        assert_eq!(checksum(ParameterSet::Full, 0xfe), [0, 0, 2, 0, 0]);
    }
}
