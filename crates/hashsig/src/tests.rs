//! Every back end against a plain restatement of FIPS 205, and against another SLH-DSA.
//!
//! These are unit tests that need no files or threads, so that they also run on emulated CPUs.

use fastrand::Rng;
use fips205::traits::{KeyGen, SerDes};
use sha2::{Digest, Sha256, Sha512};

use crate::{Address, Backend, Hasher, Kind, Tree};

mod secrets;

#[test]
fn reproduces_slh_dsa_public_keys() {
    let (secret, public) = ([0x11; 32], [0xe7; 32]);
    let (short_secret, short_public) = ([0x11; 16], [0xe7; 16]);
    let (key_128f, _) =
        fips205::slh_dsa_sha2_128f::KG::keygen_from_seed(&short_secret, &[0; 16], &short_public);
    let (key_256f, _) =
        fips205::slh_dsa_sha2_256f::KG::keygen_from_seed(&secret, &[0; 32], &public);
    let sets: [(&[u8], u8, usize); 2] = [
        (&key_128f.into_bytes(), 21, 3),
        (&key_256f.into_bytes(), 16, 4),
    ];
    for backend in Backend::available() {
        for (expected, top_layer, height) in sets {
            let n = expected.len() / 2;
            let hasher = Hasher::new(&public[..n]).with_backend(backend);
            let top = Address::new(top_layer, 0);
            let mut leaves = vec![0; n << height];
            hasher.wots_leaves(top, &secret[..n], 2 * n + 3, 16, &mut leaves);
            let tree = Tree::build(&hasher, top.with_kind(Kind::Tree), leaves);
            assert_eq!(tree.root(), &expected[n..], "{hasher:?}");
        }
    }
}

#[test]
fn hashes_inputs_of_every_length_around_the_block_boundaries() {
    each_hasher(|hasher, model, rng| {
        for len in (0..=270).chain([1088, 4256]) {
            let (input, at) = (bytes(rng, len), Spot::random(rng));
            let mut out = vec![0; hasher.n()];
            hasher.hash(at.address(), &input, &mut out);
            assert_eq!(out, model.hash(at, &input), "{hasher:?}, {len} bytes");
        }
    });
}

#[test]
fn hashes_any_number_of_inputs_side_by_side() {
    each_hasher(|hasher, model, rng| {
        for count in 0..=35 {
            let len = [0, 32, 33, 34, 97, 98, 106, 300][(count + count / 8) % 8];
            let spots: Vec<_> = (0..count).map(|_| Spot::random(rng)).collect();
            let addresses: Vec<_> = spots.iter().map(|spot| spot.address()).collect();
            let inputs = bytes(rng, count * len);
            let mut out = vec![0; count * hasher.n()];
            hasher.hash_many(&addresses, &inputs, &mut out);
            let expected = concat(count, |i| model.hash(spots[i], &inputs[i * len..][..len]));
            assert_eq!(out, expected, "{hasher:?}, {count} inputs");
        }
    });
}

#[test]
fn derives_secrets_and_fors_leaves() {
    each_hasher(|hasher, model, rng| {
        for count in [0, 1, 2, 7, 8, 17, 41] {
            let secret = bytes(rng, hasher.n());
            // The index crosses the two message words that it is split over.
            let at = Spot::random(rng).at(0, 0xfffd);
            let mut out = vec![0; count * hasher.n()];

            let wots = at.kind(Kind::WotsPrf);
            hasher.prf(wots.address(), &secret, &mut out);
            assert_eq!(
                out,
                concat(count, |i| model.hash(wots.at(i, at.y), &secret))
            );

            let fors = |i: usize| at.kind(Kind::ForsPrf).at(0, at.y + i);
            hasher.prf(fors(0).address(), &secret, &mut out);
            assert_eq!(out, concat(count, |i| model.hash(fors(i), &secret)));

            hasher.fors_leaves(at.address(), &secret, &mut out);
            let leaf = |i| model.hash(fors(i).kind(Kind::ForsTree), &model.hash(fors(i), &secret));
            assert_eq!(out, concat(count, leaf));
        }
    });
}

#[test]
fn runs_chains_of_unequal_length() {
    each_hasher(|hasher, model, rng| {
        let n = hasher.n();
        for (count, low, high) in [(0, 0, 1), (1, 0, 9), (3, 250, 255), (18, 0, 40), (68, 0, 3)] {
            let key = Spot::random(rng);
            let mut positions = || (0..count).map(|_| rng.u8(low..=high)).collect::<Vec<_>>();
            let (from, to) = (positions(), positions());
            let start = bytes(rng, count * n);
            let mut values = start.clone();
            hasher.chains(key.address(), &from, &to, &mut values);
            let chain = |i: usize| model.chain(key, i, &start[i * n..][..n], from[i], to[i]);
            assert_eq!(values, concat(count, chain), "{hasher:?}, {count} chains");
        }

        let (key, start) = (Spot::random(rng), bytes(rng, 255 * n));
        let mut values = start.clone();
        hasher.chains(key.address(), &[0; 255], &[2; 255], &mut values);
        let chain = |i: usize| model.chain(key, i, &start[i * n..][..n], 0, 2);
        assert_eq!(values, concat(255, chain), "{hasher:?}, a full ring");
    });
}

#[test]
fn tables_signatures_and_leaves_agree() {
    each_hasher(|hasher, model, rng| {
        let n = hasher.n();
        for (chains, w) in [(1, 4), (3, 256), (9, 2), (18, 5), (68, 4), (133, 4)] {
            let (key, secret) = (Spot::random(rng), bytes(rng, n));
            let mut expected = concat(chains, |i| {
                model.hash(key.kind(Kind::WotsPrf).at(i, 0), &secret)
            });
            for position in 0..=(w - 2) as u8 {
                let row = &expected[expected.len() - chains * n..];
                let step = |i| model.chain(key, i, &row[i * n..][..n], position, position + 1);
                expected.extend(concat(chains, step));
            }
            let mut table = vec![0; w * chains * n];
            hasher.wots_table(key.address(), &secret, w, &mut table);
            assert_eq!(table, expected, "{hasher:?}, {chains} chains");

            let digits: Vec<_> = (0..chains).map(|_| rng.usize(..w) as u8).collect();
            let mut values = vec![0; chains * n];
            hasher.wots_sign(key.address(), &secret, &digits, &mut values);
            let value = |i| table[(usize::from(digits[i]) * chains + i) * n..][..n].to_vec();
            assert_eq!(values, concat(chains, value));

            let mut leaf = vec![0; n];
            hasher.wots_recover(key.address(), &digits, w, &mut values, &mut leaf);
            assert_eq!(values, table[(w - 1) * chains * n..]);
            assert_eq!(leaf, model.hash(key.kind(Kind::WotsPk).at(0, 0), &values));

            let before = if chains == 9 { 20 } else { 1 };
            let first = key.address().with_key_pair(key.key_pair - before as u32);
            let mut leaves = vec![0; (before + 1) * n];
            hasher.wots_leaves(first, &secret, chains, w, &mut leaves);
            assert_eq!(leaves[before * n..], leaf);
        }
    });
}

#[test]
fn digests_a_node_with_consecutive_counters() {
    each_hasher(|hasher, model, rng| {
        let (key, node) = (Spot::random(rng), bytes(rng, hasher.n()));
        let first = u32::MAX - 40;
        let mut out = vec![0; 75 * hasher.n()];
        hasher.wots_digests(key.address(), &node, first, &mut out);
        let digest = |i| {
            let input = [&node[..], &first.wrapping_add(i as u32).to_be_bytes()].concat();
            model.hash(key.kind(Kind::WotsDigest).at(0, 0), &input)
        };
        assert_eq!(out, concat(75, digest), "{hasher:?}");
    });
}

#[test]
fn builds_subtrees_and_follows_their_paths() {
    each_hasher(|hasher, model, rng| {
        let n = hasher.n();
        for height in [0, 1, 3, 6] {
            let count = 1 << height;
            let first = Spot::random(rng).at(2, 1027 << height);
            let leaves = bytes(rng, count * n);
            let tree = Tree::build(hasher, first.address(), leaves.clone());

            let mut level = leaves.clone();
            for up in 1..=height {
                level = concat(count >> up, |i| {
                    let at = first.at(first.x + up, (first.y >> up) + i);
                    model.hash(at, &level[2 * i * n..][..2 * n])
                });
                assert_eq!(tree.level(up), level, "{hasher:?}");
            }
            assert_eq!(tree.root(), level);

            let indices: Vec<_> = (0..count).map(|leaf| (first.y + leaf) as u32).collect();
            let mut paths = vec![vec![0; height * n]; count];
            for (leaf, path) in paths.iter_mut().enumerate() {
                tree.path(leaf, path);
                let mut node = leaves[leaf * n..][..n].to_vec();
                hasher.climb(first.address().with_index(indices[leaf]), &mut node, path);
                assert_eq!(node, tree.root());
            }
            let mut nodes = leaves;
            let paths: Vec<_> = paths.iter().map(Vec::as_slice).collect();
            hasher.climb_many(first.address(), &indices, &mut nodes, &paths);
            assert_eq!(nodes, tree.root().repeat(count));
        }
    });
}

#[test]
fn a_label_follows_the_seed() {
    let at = Spot::random(&mut Rng::with_seed(1));
    let mut out = [0; 16];
    Hasher::with_label(&[1; 16], &[2; 16]).hash(at.address(), b"input", &mut out);
    let block = [[1; 16], [2; 16], [0; 16], [0; 16]].concat();
    let message = [&block[..], &at.bytes(), b"input"].concat();
    assert_eq!(out, Sha256::digest(message)[..16]);
}

#[test]
fn a_cap_selects_the_back_end_it_names() {
    for backend in Backend::available() {
        assert_eq!(Backend::capped(backend.name()), backend);
        // CI reads this to be sure that an emulator offers the kernels it is there for.
        println!("back end: {backend:?}");
    }
    let cpu = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let is_zen_4 = cpu.contains("AuthenticAMD") && cpu.contains("cpu family\t: 25");
    let fastest = Backend::available().filter(|backend| !(is_zen_4 && backend.name() == "avx512"));
    let fastest = fastest.last();
    for unknown in ["", "fastest"] {
        assert_eq!(Some(Backend::capped(unknown)), fastest);
    }
}

fn each_hasher(mut test: impl FnMut(&Hasher, &Model, &mut Rng)) {
    let mut rng = Rng::with_seed(205);
    for backend in Backend::available() {
        for n in [16, 32] {
            let seed = bytes(&mut rng, n);
            let hasher = Hasher::new(&seed).with_backend(backend);
            test(&hasher, &Model { seed }, &mut rng);
        }
    }
}

struct Model {
    seed: Vec<u8>,
}

impl Model {
    fn hash(&self, at: Spot, input: &[u8]) -> Vec<u8> {
        let n = self.seed.len();
        let message = |block| [&self.seed, &vec![0; block - n], &at.bytes(), input].concat();
        match n == 16 || input.len() == n {
            true => Sha256::digest(message(64))[..n].to_vec(),
            false => Sha512::digest(message(128))[..n].to_vec(),
        }
    }

    fn chain(&self, key: Spot, chain: usize, value: &[u8], from: u8, to: u8) -> Vec<u8> {
        (from..to).fold(value.to_vec(), |value, position| {
            self.hash(key.kind(Kind::WotsHash).at(chain, position.into()), &value)
        })
    }
}

/// An address, encoded without the help of [`Address`].
#[derive(Clone, Copy)]
struct Spot {
    layer: u8,
    tree: u64,
    kind: Kind,
    key_pair: u32,
    x: usize,
    y: usize,
}

impl Spot {
    fn random(rng: &mut Rng) -> Self {
        Self {
            layer: rng.u8(..),
            tree: rng.u64(..),
            kind: [Kind::Tree, Kind::ForsTree, Kind::ForsRoots][rng.usize(..3)],
            key_pair: rng.u32(100..u32::MAX - 100),
            x: rng.u16(..).into(),
            y: rng.u32(..) as usize,
        }
    }

    fn kind(self, kind: Kind) -> Self {
        Self { kind, ..self }
    }

    fn at(self, x: usize, y: usize) -> Self {
        Self { x, y, ..self }
    }

    fn address(self) -> Address {
        Address::new(self.layer, self.tree)
            .with_kind(self.kind)
            .with_key_pair(self.key_pair)
            .with_height(self.x as u16)
            .with_index(self.y as u32)
    }

    fn bytes(self) -> Vec<u8> {
        let words = [self.key_pair, self.x as u32, self.y as u32].map(u32::to_be_bytes);
        let tree = self.tree.to_be_bytes();
        [
            &[self.layer],
            &tree[..],
            &[self.kind as u8],
            words.as_flattened(),
        ]
        .concat()
    }
}

fn bytes(rng: &mut Rng, len: usize) -> Vec<u8> {
    (0..len).map(|_| rng.u8(..)).collect()
}

fn concat(count: usize, value: impl FnMut(usize) -> Vec<u8>) -> Vec<u8> {
    (0..count).flat_map(value).collect()
}
