//! FIPS 205 SHA2 tweakable hashes over many lanes, Winternitz chains and Merkle trees.
//!
//! These are the parts that hash-based signatures are made of, not a signature scheme. A
//! [`Hasher`] holds a public seed of `n` bytes, 16 or 32. Every hash value has `n` bytes too, and
//! lists of values are flat byte slices, as they are in a signature.
//!
//! This crate is internal: it serves the other weftls crates, and may change in any release.
//!
//! ```
//! use weftls_hashsig::{Address, Hasher, Kind, Tree};
//!
//! const N: usize = 16;
//! let hasher = Hasher::new(&[1; N]);
//! let secret_seed = [2; N];
//! let (chains, w) = (4, 16);
//! let tree_address = Address::new(0, 0);
//!
//! // Eight one-time keys under one root.
//! let mut leaves = vec![0; 8 * N];
//! hasher.wots_leaves(tree_address, &secret_seed, chains, w, &mut leaves);
//! let tree = Tree::build(&hasher, tree_address.with_kind(Kind::Tree), leaves);
//!
//! // Key 5 signs four digits. A real scheme adds a checksum or fixes their sum.
//! let (key, digits) = (tree_address.with_key_pair(5), [3, 15, 0, 9]);
//! let (mut values, mut path) = ([0; 4 * N], [0; 3 * N]);
//! hasher.wots_sign(key, &secret_seed, &digits, &mut values);
//! tree.path(5, &mut path);
//!
//! // The verifier completes the chains and climbs the path.
//! let mut node = [0; N];
//! hasher.wots_recover(key, &digits, w, &mut values, &mut node);
//! hasher.climb(tree_address.with_kind(Kind::Tree).with_index(5), &mut node, &path);
//! assert_eq!(node, tree.root());
//! ```
//!
//! # Panics
//!
//! Lengths come from a scheme's parameters, so slices that do not fit each other are a bug in the
//! caller and cause a panic. Check the length of a signature before cutting it up.
//!
//! # Secrets
//!
//! Seeds and hash values steer no branch and no memory address; digits, lengths and [`Address`]es
//! are taken to be public. Functions that take a secret wipe the stack that they used. The caller
//! wipes its own buffers. Only [`Tree::build`] and [`Hasher::wots_leaves`] allocate.

#![deny(unsafe_code)]

mod address;
mod backend;
mod hasher;
mod jobs;
mod kernel;
mod message;
#[cfg(test)]
mod tests;
mod tree;
mod wots;

pub use address::{Address, Kind};
pub use backend::Backend;
pub use hasher::Hasher;
pub use tree::Tree;
