//! Each kernel of each back end against its portable twin, and those against the definitions.
//!
//! These tests use no files, threads or clock, so that they also run on an emulated processor.

use fastrand::Rng;

use super::{Backend, Kernels, Portable};
use crate::code::{Symbols, reed_muller};
use crate::hash::{Sponge, Stream};
use crate::support::Support;
use crate::{Level, Params, Revision, codeword};

const LEVELS: [Level; 3] = [Level::Hqc1, Level::Hqc3, Level::Hqc5];

#[test]
fn the_cap_removes_only_what_it_names() {
    let names = |cap| Vec::from_iter(Backend::detect(cap).into_iter().map(Backend::name));
    let all = names("");
    assert_eq!(all.last(), Some(&"portable"));
    assert_eq!(names("portable"), ["portable"]);
    let narrow = Vec::from_iter(
        all.iter()
            .copied()
            .filter(|name| !name.starts_with("avx512")),
    );
    assert_eq!(names("avx2"), narrow);
    assert_eq!(names("sha-ni"), narrow);
    for cap in ["avx512", "neon", "unknown"] {
        assert_eq!(names(cap), all);
    }
}

#[test]
fn sponges_match_another_sha3() {
    use sha3::{Digest, Sha3_256, Sha3_512};
    use shake::{ExtendableOutput, Shake256};

    let mut rng = Rng::with_seed(1);
    for kernels in every_backend() {
        for len in [0, 1, 7, 70, 71, 72, 73, 134, 135, 136, 137, 271, 272, 1000] {
            let input = bytes(&mut rng, len);
            let (head, tail) = input.split_at(rng.usize(..=len));
            let with_domain = [&input[..], &[9]].concat();

            let mut sponge = Sponge::sha3_512(kernels);
            sponge.absorb(head);
            sponge.absorb(tail);
            assert_eq!(*sponge.finish::<64>(9), Sha3_512::digest(&with_domain).0);

            let (mut output, mut expected) = (vec![0; 600], vec![0; 600]);
            let (first, rest) = output.split_at_mut(rng.usize(..=600));
            let mut stream = Stream::shake256(kernels, head, tail);
            stream.squeeze(first);
            let mut sponge = Sponge::sha3_256(kernels);
            sponge.absorb(head);
            sponge.absorb_beside(tail, &mut stream, rest);
            assert_eq!(*sponge.finish::<32>(9), Sha3_256::digest(&with_domain).0);
            Shake256::digest_xof(&input, &mut expected);
            assert_eq!(output, expected, "{}, {len} bytes", kernels.name());
        }
    }
}

#[test]
fn portable_products_are_sums_of_rotations() {
    let mut rng = Rng::with_seed(2);
    for level in LEVELS {
        let n = level.ring_bits();
        let dense = vector(level, || rng.u64(..));
        let (mut sparse, mut expected) = (vector(level, || 0), vector(level, || 0));
        for shift in [0, 1, 63, 64, n / 3, n / 2, n - 65, n - 1] {
            flip(&mut sparse, shift);
            for i in (0..n).filter(|i| (dense[i / 64] >> (i % 64)) & 1 == 1) {
                flip(&mut expected, (i + shift) % n);
            }
        }
        assert_eq!(products(&Portable, level, &sparse, &[&dense])[0], expected);

        // Every rotation of all ones is all ones, and `n` is odd. This fills every carry gap.
        let ones = vector(level, || !0);
        assert_eq!(products(&Portable, level, &ones, &[&ones])[0], ones);
    }
}

#[test]
fn products_match() {
    let mut rng = Rng::with_seed(3);
    for level in LEVELS {
        let mut top = vector(level, || 0);
        flip(&mut top, level.ring_bits() - 1);
        let operands = [
            vector(level, || rng.u64(..)),
            vector(level, || rng.u64(..)),
            vector(level, || !0),
            top,
            vector(level, || 0),
        ];
        for (i, common) in operands.iter().enumerate() {
            let others = [&operands[(i + 1) % 5][..], common];
            let expected = products(&Portable, level, common, &others);
            for kernels in every_backend() {
                let name = kernels.name();
                assert!(
                    products(kernels, level, common, &others) == expected,
                    "{name}, {level}, operand {i}"
                );
                assert!(
                    products(kernels, level, common, &others[..1]) == expected[..1],
                    "{name}, {level}, operand {i}"
                );
            }
        }
    }
}

#[test]
fn sampling_follows_the_definition() {
    let mut rng = Rng::with_seed(4);
    for params in every_params() {
        let (n, weight) = (params.level().ring_bits(), params.noise_weight());
        for shape in 0..12 {
            let mut support = Support::unfilled(weight);
            for i in 0..weight {
                support.positions[i] = match shape {
                    0 => n - 1,
                    // One duplicate at the end, whose replacement sets off all the others.
                    1 => (i + 1).min(weight - 1),
                    2 => n - 1 - i,
                    3..8 => rng.usize(i..weight + 2),
                    _ => rng.usize(i..n),
                } as u16;
            }
            let mut expected = support.positions;
            for i in (0..weight).rev() {
                if expected[i + 1..].contains(&expected[i]) {
                    expected[i] = i as u16;
                }
            }
            let mut dense = vector(params.level(), || 0);
            expected[..weight]
                .iter()
                .for_each(|&position| flip(&mut dense, position.into()));

            let kernels = params.kernels();
            support.replace_duplicates(kernels);
            assert_eq!(support.positions, expected, "{params:?}, shape {shape}");
            let mut scattered = vector(params.level(), || 0);
            kernels.scatter(params.level(), &support, &mut scattered);
            assert!(scattered == dense, "{params:?}, shape {shape}");
        }
    }
}

/// Random blocks are far from any word, so they are full of ties.
#[test]
fn reed_muller_decoders_match() {
    let mut rng = Rng::with_seed(5);
    for params in every_params() {
        let level = params.level();
        for input in [
            vector(level, || 0),
            vector(level, || !0),
            vector(level, || rng.u64(..)),
            vector(level, || rng.u64(..) & rng.u64(..)),
        ] {
            let (mut actual, mut expected): (Symbols, Symbols) = ([0; _], [0; _]);
            params
                .kernels()
                .decode_reed_muller(params.variant(), &input, &mut actual);
            Portable.decode_reed_muller(params.variant(), &input, &mut expected);
            assert_eq!(actual, expected, "{params:?}");
        }
    }
}

#[test]
fn reed_muller_corrects_every_weight_below_half_its_distance() {
    let mut rng = Rng::with_seed(6);
    for params in every_params() {
        let level = params.level();
        let (len, block_bits) = (level.symbols(), 128 * level.copies());
        for first in (0..256).step_by(len) {
            let sent = Vec::from_iter((first..first + len).map(|symbol| symbol as u8));
            let mut noisy = vector(level, || 0);
            reed_muller::add_words(params.variant(), &sent, &mut noisy);
            for block in 0..len {
                for bit in distinct(&mut rng, (first + block) % (block_bits / 4), block_bits) {
                    flip(&mut noisy, block * block_bits + bit);
                }
            }
            let mut received: Symbols = [0; _];
            params
                .kernels()
                .decode_reed_muller(params.variant(), &noisy, &mut received);
            assert_eq!(received[..len], sent, "{params:?}");
        }
    }
}

#[test]
fn reed_solomon_corrects_every_weight_up_to_its_limit_and_matches_beyond() {
    let mut rng = Rng::with_seed(7);
    for params in every_params() {
        let level = params.level();
        let k = level.message_len();
        for weight in 0..=level.symbols() {
            let message = match weight % 4 {
                0 => vec![0; k],
                1 => vec![255; k],
                _ => bytes(&mut rng, k),
            };
            let (mut word, mut expected): (Symbols, Symbols) = ([0; _], [0; _]);
            params
                .kernels()
                .encode_reed_solomon(params.variant(), &message, &mut word);
            Portable.encode_reed_solomon(params.variant(), &message, &mut expected);
            assert_eq!(word, expected, "{params:?}");

            for position in distinct(&mut rng, weight, level.symbols()) {
                word[position] ^= rng.u8(1..);
            }
            let expected = match 2 * weight <= level.parity_len() {
                true => message,
                false => Portable.decode_reed_solomon(params.variant(), &word)[..k].to_vec(),
            };
            let decoded = params
                .kernels()
                .decode_reed_solomon(params.variant(), &word);
            assert_eq!(decoded[..k], expected, "{params:?}, {weight} errors");
        }
    }
}

#[test]
fn the_whole_code_survives_its_limit_of_ruined_blocks() {
    let mut rng = Rng::with_seed(8);
    for params in every_params() {
        let level = params.level();
        let (k, words) = (level.message_len(), 2 * level.copies());
        // The blocks at either end are all parity, or mostly message.
        let t = level.parity_len() / 2;
        for first in [0, level.symbols() - t] {
            let message = bytes(&mut rng, k);
            let mut noisy = vector(level, || 0);
            codeword::add(params, &message, &mut noisy);
            noisy[first * words..][..t * words]
                .iter_mut()
                .for_each(|word| *word = !*word);
            assert_eq!(codeword::decode(params, &noisy)[..k], message, "{params:?}");
        }
    }
}

/// `WEFTLS_TEST_BACKEND`, at build time, keeps only the back ends whose names start with it.
fn backends() -> Vec<Backend> {
    let wanted = option_env!("WEFTLS_TEST_BACKEND").unwrap_or_default();
    let mut backends = Backend::available().to_vec();
    backends.retain(|backend| backend.name().starts_with(wanted));
    assert!(!backends.is_empty(), "this processor cannot run {wanted}");
    backends
}

fn every_backend() -> impl Iterator<Item = &'static dyn Kernels> {
    backends().into_iter().map(Backend::kernels)
}

fn every_params() -> impl Iterator<Item = Params> {
    let revisions = [Revision::V5_1, Revision::V2026_02];
    let all = LEVELS
        .into_iter()
        .flat_map(move |level| revisions.map(|revision| Params::new(level, revision)));
    all.flat_map(|params| {
        backends()
            .into_iter()
            .map(move |backend| params.with_backend(backend))
    })
}

fn products(
    kernels: &dyn Kernels,
    level: Level,
    common: &[u64],
    others: &[&[u64]],
) -> Vec<Vec<u64>> {
    let factors = Vec::from_iter(others.iter().map(|other| kernels.prepare(level, other)));
    let mut sums = vec![vector(level, || 0); others.len()];
    let mut terms = Vec::from_iter(factors.iter().zip(sums.iter_mut().map(Vec::as_mut_slice)));
    kernels.multiply_add(level, &kernels.prepare(level, common), &mut terms);
    sums
}

fn vector(level: Level, word: impl FnMut() -> u64) -> Vec<u64> {
    let n = level.ring_bits();
    let mut words = Vec::from_iter(std::iter::repeat_with(word).take(n / 64 + 1));
    words[n / 64] &= (1 << (n % 64)) - 1;
    words.resize(level.padded_words(), 0);
    words
}

fn flip(vector: &mut [u64], bit: usize) {
    vector[bit / 64] ^= 1 << (bit % 64);
}

fn bytes(rng: &mut Rng, len: usize) -> Vec<u8> {
    std::iter::repeat_with(|| rng.u8(..)).take(len).collect()
}

fn distinct(rng: &mut Rng, count: usize, below: usize) -> Vec<usize> {
    rng.choose_multiple(0..below, count)
}
