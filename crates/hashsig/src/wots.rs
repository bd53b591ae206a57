//! Winternitz chains (FIPS 205, section 5). Turning a digest into digits is the scheme's part.

use crate::hasher::wipe_stack;
use crate::jobs::{Grid, Job, Ring};
use crate::kernel::MAX_LANES;
use crate::{Address, Hasher, Kind};

/// Winternitz keys of at most 255 chains, each with `w` positions, at most 256.
///
/// Only the layer, tree and key pair of a `key` address count. These methods set the rest.
impl Hasher {
    /// Takes value `i` along chain `i`, from position `from[i]` to position `to[i]`.
    ///
    /// A chain whose `to` is not above its `from` stays as it is.
    pub fn chains(&self, key: Address, from: &[u8], to: &[u8], values: &mut [u8]) {
        assert_eq!(from.len(), to.len());
        self.advance(key, from, to, values);
        wipe_stack();
    }

    /// Writes, for each `i`, the value of chain `i` at position `digits[i]`.
    pub fn wots_sign(&self, key: Address, secret_seed: &[u8], digits: &[u8], out: &mut [u8]) {
        self.derive(within(key, Kind::WotsPrf), secret_seed, out);
        self.advance(key, &[0; Ring::CAPACITY], digits, out);
        wipe_stack();
    }

    /// Writes the leaf that `values` is a signature of `digits` under, and leaves the chain ends
    /// in `values`.
    pub fn wots_recover(
        &self,
        key: Address,
        digits: &[u8],
        w: usize,
        values: &mut [u8],
        leaf: &mut [u8],
    ) {
        self.advance(key, digits, &[last_position(w); Ring::CAPACITY], values);
        self.hash(within(key, Kind::WotsPk), values, leaf);
    }

    /// Writes every value of a key, so that signing is a copy.
    ///
    /// `table` has `w` rows of one value for each chain: chain `i` at position `p` is value
    /// `p * chains + i`. A smaller `w` than the key's leaves out the last rows.
    pub fn wots_table(&self, key: Address, secret_seed: &[u8], w: usize, table: &mut [u8]) {
        let row = table.len() / w;
        assert_eq!(table.len(), row * w);
        self.derive(within(key, Kind::WotsPrf), secret_seed, &mut table[..row]);
        self.walk(key, row / self.n(), w, row, table);
        wipe_stack();
    }

    /// Fills `out` with the leaves of consecutive key pairs, starting at `first`.
    pub fn wots_leaves(
        &self,
        first: Address,
        secret_seed: &[u8],
        chains: usize,
        w: usize,
        out: &mut [u8],
    ) {
        self.leaves(first, secret_seed, chains, w, out);
        // The side-by-side hash at the end goes deeper than anything else does.
        zeroize::zeroize_stack::<{ 16 << 10 }>();
    }

    /// Fills `out` with the WOTS+C digests of `node`: its hash with each 32-bit big-endian
    /// counter from `first_counter` on, wrapping around.
    pub fn wots_digests(&self, key: Address, node: &[u8], first_counter: u32, out: &mut [u8]) {
        const GROUP: usize = 32;
        let n = self.n();
        assert_eq!(node.len(), n);
        // Inputs fill the lower part and are reused; outputs go after them.
        let mut buffer = [0; 3 * 32 * GROUP];
        let outputs = 2 * n * GROUP;
        for input in buffer[..outputs].chunks_exact_mut(2 * n) {
            input[..n].copy_from_slice(node);
        }
        let mut counter = first_counter;
        for out in out.chunks_mut(GROUP * n) {
            for input in buffer[..outputs].chunks_exact_mut(2 * n) {
                input[n..n + 4].copy_from_slice(&counter.to_be_bytes());
                counter = counter.wrapping_add(1);
            }
            let mut jobs = Grid::new(1, self.count(out), |_, column| Job {
                from: 2 * n * column,
                to: outputs + n * column,
                ..Job::default()
            });
            self.run_h(within(key, Kind::WotsDigest), n + 4, &mut buffer, &mut jobs);
            out.copy_from_slice(&buffer[outputs..][..out.len()]);
        }
    }

    #[inline(never)]
    fn leaves(&self, first: Address, secret_seed: &[u8], chains: usize, w: usize, out: &mut [u8]) {
        let n = self.n();
        let key_len = chains * n;
        // Chains run in place, so by the time this is freed it holds only their public ends.
        let mut ends = vec![0; self.count(out).min(MAX_LANES) * key_len];
        let mut key_pairs = first.key_pair..;
        for leaves in out.chunks_mut(MAX_LANES * n) {
            let count = leaves.len() / n;
            let ends = &mut ends[..count * key_len];
            let mut addresses = [first; MAX_LANES];
            let keys = ends.chunks_exact_mut(key_len).zip(&mut key_pairs);
            for ((values, key_pair), address) in keys.zip(&mut addresses) {
                let key = first.with_key_pair(key_pair);
                self.derive(within(key, Kind::WotsPrf), secret_seed, values);
                self.walk(key, chains, w, 0, values);
                *address = within(key, Kind::WotsPk);
            }
            self.hash_many(&addresses[..count], ends, leaves);
        }
    }

    /// Runs as many chains as the shorter of `from` and `to` describes.
    #[inline(never)]
    fn advance(&self, key: Address, from: &[u8], to: &[u8], values: &mut [u8]) {
        let chains = from.len().min(to.len());
        assert!(chains <= Ring::CAPACITY);
        assert_eq!(values.len(), chains * self.n());
        let mut ring = Ring::new(self.n());
        for (chain, (&from, &to)) in from.iter().zip(to).enumerate() {
            ring.push(chain as u8, from, to);
        }
        self.run_f(within(key, Kind::WotsHash), values, &mut ring);
    }

    /// Runs every chain from its start to its end, each step landing `stride` bytes further on.
    #[inline(never)]
    fn walk(&self, key: Address, chains: usize, w: usize, stride: usize, values: &mut [u8]) {
        let n = self.n();
        let mut jobs = Grid::new(last_position(w).into(), chains, |position, chain| {
            let from = position * stride + chain * n;
            Job {
                x: chain as u16,
                y: position as u32,
                from,
                to: from + stride,
            }
        });
        self.run_f(within(key, Kind::WotsHash), values, &mut jobs);
    }
}

/// The first address of `kind` in `key`.
fn within(key: Address, kind: Kind) -> Address {
    key.with_kind(kind).with_height(0).with_index(0)
}

fn last_position(w: usize) -> u8 {
    u8::try_from(w.wrapping_sub(1)).expect("w is between 1 and 256")
}
