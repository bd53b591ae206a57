//! Merkle trees and their authentication paths (FIPS 205, sections 6 and 8).

use std::fmt;

use crate::jobs::{Grid, Job};
use crate::{Address, Hasher};

/// Every node of a complete binary tree.
#[derive(Clone)]
pub struct Tree {
    /// The levels one after another, leaves first.
    nodes: Vec<u8>,
    n: usize,
}

impl Tree {
    /// Hashes `leaves`, a power of two of them, up to a root.
    ///
    /// `first` is the address of the leftmost leaf, and gives all nodes their kind. Its height and
    /// index are zero for a whole tree; others make this a part of a larger one.
    pub fn build(hasher: &Hasher, first: Address, leaves: Vec<u8>) -> Self {
        let n = hasher.n();
        let count = hasher.count(&leaves);
        assert!(count.is_power_of_two(), "expected 2^height leaves");
        assert_eq!(first.y as usize % count, 0, "expected an aligned subtree");
        let mut nodes = leaves;
        nodes.reserve_exact((count - 1) * n);
        nodes.resize((2 * count - 1) * n, 0);
        let mut below = 0;
        for level in 1..=count.ilog2() {
            let width = count >> level;
            let above = below + 2 * width * n;
            let mut jobs = Grid::new(1, width, |_, column| Job {
                x: first.x + level as u16,
                y: (first.y >> level) + column as u32,
                from: below + 2 * column * n,
                to: above + column * n,
            });
            hasher.run_h(first, 2 * n, &mut nodes, &mut jobs);
            below = above;
        }
        Self { nodes, n }
    }

    /// The node at the top.
    pub fn root(&self) -> &[u8] {
        &self.nodes[self.nodes.len() - self.n..]
    }

    /// The nodes `height` levels above the leaves, left to right.
    pub fn level(&self, height: usize) -> &[u8] {
        let width = self.leaves() >> height;
        assert!(width > 0, "the tree is not that high");
        &self.nodes[2 * (self.leaves() - width) * self.n..][..width * self.n]
    }

    /// Writes the siblings of `leaf` and of its ancestors, lowest first: one for each level below
    /// the root.
    pub fn path(&self, leaf: usize, out: &mut [u8]) {
        let n = self.n;
        assert!(leaf < self.leaves());
        assert_eq!(out.len(), self.leaves().ilog2() as usize * n);
        for (height, sibling) in out.chunks_exact_mut(n).enumerate() {
            let index = (leaf >> height) ^ 1;
            copy_value(&self.level(height)[index * n..], sibling, n);
        }
    }

    fn leaves(&self) -> usize {
        // Dividing by either `n` is a shift.
        (self.nodes.len() >> self.n.trailing_zeros()).div_ceil(2)
    }
}

impl fmt::Debug for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tree")
            .field("leaves", &self.leaves())
            .finish_non_exhaustive()
    }
}

/// Following authentication paths.
impl Hasher {
    /// Replaces `node` by the root that `path` leads to. `address` is the node's own.
    pub fn climb(&self, address: Address, node: &mut [u8], path: &[u8]) {
        self.climb_group(address, &[address.y], node, &[path], &mut [0; 64]);
    }

    /// [`Hasher::climb`] side by side, for nodes whose addresses differ only in their `indices`.
    /// The paths are equally long.
    pub fn climb_many(&self, address: Address, indices: &[u32], nodes: &mut [u8], paths: &[&[u8]]) {
        const GROUP: usize = 32;
        assert_eq!(nodes.len(), indices.len() * self.n());
        assert_eq!(paths.len(), indices.len());
        let groups = indices.chunks(GROUP).zip(paths.chunks(GROUP));
        for ((indices, paths), nodes) in groups.zip(nodes.chunks_mut(GROUP * self.n())) {
            self.climb_group(address, indices, nodes, paths, &mut [0; 64 * GROUP]);
        }
    }

    /// Each node keeps a pair in `pairs`, and its hash lands in the half that it has next.
    fn climb_group(
        &self,
        address: Address,
        indices: &[u32],
        nodes: &mut [u8],
        paths: &[&[u8]],
        pairs: &mut [u8],
    ) {
        let n = self.n();
        let levels = self.count(paths[0]);
        assert!(levels < 32);
        assert!(paths.iter().all(|path| path.len() == levels * n));
        assert_eq!(nodes.len(), indices.len() * n);
        let side = |column: usize, level: usize| (indices[column] >> level) as usize & 1;
        let offset = |column: usize, side: usize| (2 * column + side) * n;

        for (column, node) in nodes.chunks_exact(n).enumerate() {
            copy_value(node, &mut pairs[offset(column, side(column, 0))..], n);
        }
        for level in 0..levels {
            for (column, path) in paths.iter().enumerate() {
                let sibling = offset(column, side(column, level) ^ 1);
                copy_value(&path[level * n..], &mut pairs[sibling..], n);
            }
            let mut jobs = Grid::new(1, indices.len(), |_, column| Job {
                x: address.x + level as u16 + 1,
                y: indices[column] >> (level + 1),
                from: offset(column, 0),
                to: offset(column, side(column, level + 1)),
            });
            self.run_h(address, 2 * n, pairs, &mut jobs);
        }
        for (column, node) in nodes.chunks_exact_mut(n).enumerate() {
            copy_value(&pairs[offset(column, side(column, levels))..], node, n);
        }
    }
}

/// Copies the first `n` bytes, without the call that a length unknown to the compiler costs.
#[inline(always)]
fn copy_value(from: &[u8], to: &mut [u8], n: usize) {
    to[..16].copy_from_slice(&from[..16]);
    if n == 32 {
        to[16..32].copy_from_slice(&from[16..32]);
    }
}
