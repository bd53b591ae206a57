//! Signatures as 0.1.1 makes them, and a second verifier that follows
//! the manual's description of them and uses nothing but SHA-2.

use sha2::{Digest, Sha256, Sha512};

use super::support::START;
use super::*;

/// Each file has, in hexadecimal, a signature with its endorsement, one without, and one by the
/// owner key. All are of `MESSAGE`, by test key 1 at `START`, and carry one receipt.
fn recorded(set: ParameterSet) -> Vec<Vec<u8>> {
    let text = match set {
        ParameterSet::Compact => include_str!("recorded/compact.hex"),
        ParameterSet::Full => include_str!("recorded/full.hex"),
    };
    text.lines()
        .map(|line| hex::decode(line).unwrap())
        .collect()
}

#[test]
fn recorded_signatures_verify() {
    for set in SETS {
        let [signer, verifier] =
            [1, 2].map(|name| Node::with(name, Mode::Hybrid, small(set), Limits::DEFAULT));
        let proofs: Vec<_> = recorded(set)
            .iter()
            .map(|signature| verifier.verify(&signer, signature).unwrap())
            .collect();
        assert_eq!(proofs, [Proof::Endorsed, Proof::Held, Proof::Owner]);
    }
}

#[test]
fn recorded_signatures_follow_the_manual() {
    let key = TestKey::new(1);
    let owner = Sha256::digest(1u32.to_be_bytes());
    for (set, n, code_point) in [(SETS[0], 16, [0xff, 0x4c]), (SETS[1], 32, [0xff, 0x4d])] {
        let [endorsed, bare, by_owner] = &recorded(set)[..] else {
            panic!("expected three signatures");
        };
        let endorsement = &endorsed[bare.len()..];
        let (header, rest) = endorsement.split_at(84 + 2 * n);
        let signed = [&[b' '; 64][..], b"Looma, batch endorsement\0", header].concat();
        assert_eq!(
            rest,
            [&[9, 4, 0, 32], &key.sign(&signed).unwrap()[..]].concat()
        );
        assert_eq!(header[..35], [&[1][..], &code_point, &owner].concat());
        let numbers = [0, 0, START - 300, START + 900]
            .map(u64::to_be_bytes)
            .concat();
        assert_eq!(header[51..84], [&numbers[..], &[10]].concat());
        let instance = Sha256::digest([b"Looma\0", &header[3..51]].concat());
        assert_eq!(
            Endorsement::parse(endorsement)
                .unwrap()
                .instance_id()
                .as_bytes()[..],
            instance[..]
        );

        let preamble = [&[4][..], &code_point, &START.to_be_bytes(), &[1], &[0; 4]].concat();
        let (seed, root) = header[84..].split_at(n);
        for (signature, kind, bound) in [(endorsed, 1, endorsement), (bare, 2, header)] {
            let body = signature.strip_prefix(&preamble[..]).unwrap();
            assert_eq!([body[0], body[1], body[34]], [kind, 1, 10]);
            assert_eq!(body[37..69], Sha256::digest(header)[..]);
            assert_eq!(
                root_of(&signature[..bare.len()], KIND, seed, &Sha256::digest(bound)),
                root
            );
        }

        let (fields, rest) = by_owner.split_at(KIND + 2 + 32 + 16 + 2);
        let signed = [
            &[b' '; 64][..],
            b"Looma, owner signature\0",
            &code_point,
            &owner,
            fields,
            MESSAGE,
        ]
        .concat();
        let body = fields.strip_prefix(&preamble[..]).unwrap();
        assert_eq!([&body[..2], &body[50..]], [[3, 1], [9, 4]]);
        assert_eq!(rest, [&[0, 32], &key.sign(&signed).unwrap()[..]].concat());
    }
}

#[test]
fn a_preamble_follows_the_manual() {
    let [signer, verifier] = [1, 2].map(|name| Node::new(name, Mode::Hybrid));
    let start = [&[4, 0xff, 0x4c][..], &START.to_be_bytes(), &[2]].concat();
    let first = signer.sign_for(&verifier);
    assert_eq!(first[..18], [&start[..], &[0; 4], &[1, 0]].concat());

    meet(&signer, &verifier);
    let receipt = [
        &86_400_u32.to_be_bytes()[..],
        &Sha256::digest(verifier.chain()),
    ]
    .concat();
    let signature = signer.sign_for(&verifier);
    assert_eq!(signature[..50], [&start[..], &receipt, &[1, 1]].concat());

    let endorsement = signer.endorsement();
    let (one_time, carried) = signature.split_at(signature.len() - endorsement.as_bytes().len());
    let (seed, root) = carried[84..116].split_at(16);
    assert_eq!(root_of(one_time, 48, seed, &Sha256::digest(carried)), root);
}

/// A verifier tells a signature in band from a plain one by its length alone.
#[test]
fn no_signature_has_the_length_of_an_ml_dsa_one() {
    struct OfLength(usize);
    impl OwnerKey for OfLength {
        fn scheme(&self) -> u16 {
            0
        }
        fn sign(&self, _: &[u8]) -> Result<Vec<u8>, Box<dyn std::error::Error + Send + Sync>> {
            Ok(vec![0; self.0])
        }
    }
    for (set, plain) in SETS
        .into_iter()
        .flat_map(|set| [2420, 3309, 4627].map(|len| (set, len)))
    {
        let (signer, mut worker) = Signer::without_thread(Config {
            instance: Instance::new(Mode::Dual),
            owner: TestKey::new(1).owner(),
            key: Arc::new(OfLength(plain)),
            options: SignerOptions::new(set).batch_height(1),
        });
        let sign = || signer.sign_for(MESSAGE, &Recipient::default()).unwrap().0;
        assert_eq!(signer.try_sign_for(MESSAGE, &Recipient::default()), None);
        let by_owner = sign();
        while worker.step() {}
        let endorsed = sign();
        assert_eq!(ParameterSet::of_signature(&by_owner), Some(set));
        assert!(by_owner.len() > plain && endorsed.len() > plain);

        // Up to five receipts of either sort, nine more levels of the tree, and an introduction.
        let bare = endorsed.len() - Endorsement::len(set, plain);
        for more in (0..=5).flat_map(|ids| (0..=9).map(move |up| 32 * ids + up * set.n())) {
            assert!(bare + more != plain && bare + more + 20 != plain);
        }
        let longest = endorsed.len() + 20 + 32 * 5 + 9 * set.n();
        assert_eq!(set.max_signature_len(plain), longest);
    }
}

fn root_of(signature: &[u8], preamble: usize, seed: &[u8], bound: &[u8]) -> Vec<u8> {
    let n = seed.len();
    let (fields, values) = signature.split_at(preamble + 2 + 32 + 3);
    let index = u32::from(u16::from_be_bytes(*fields.last_chunk().unwrap()));
    let mut values = values[32..].chunks(n);

    let input = [values.next().unwrap(), fields, bound, MESSAGE].concat();
    let digest = if n == 16 {
        Sha256::digest(input).to_vec()
    } else {
        Sha512::digest(input).to_vec()
    };
    let base_4 = |number: u32, digits: u32| {
        (0..digits)
            .rev()
            .map(move |place| number >> (2 * place) & 3)
    };
    let mut digits: Vec<u32> = digest[..n]
        .iter()
        .flat_map(|byte| base_4((*byte).into(), 4))
        .collect();
    digits.extend(base_4(
        digits.iter().map(|digit| 3 - digit).sum(),
        if n == 16 { 4 } else { 5 },
    ));

    let mut ends = Vec::new();
    for ((chain, digit), value) in (0..).zip(digits).zip(&mut values) {
        let step = |value: Vec<u8>, position| tweaked(seed, 0, [index, chain, position], &value);
        ends.extend((digit..3).fold(value.to_vec(), step));
    }
    let leaf = tweaked(seed, 1, [index, 0, 0], &ends);
    (1..).zip(values).fold(leaf, |node, (height, sibling)| {
        let pair = if index >> (height - 1) & 1 == 0 {
            [&node, sibling]
        } else {
            [sibling, &node]
        };
        tweaked(seed, 2, [0, height, index >> height], &pair.concat())
    })
}

fn tweaked(seed: &[u8], kind: u8, words: [u32; 3], input: &[u8]) -> Vec<u8> {
    let n = seed.len();
    let address = [&[0; 9][..], &[kind], &words.map(u32::to_be_bytes).concat()].concat();
    let padded = |block: usize| [seed, &vec![0; block - n], &address, input].concat();
    match n == 32 && kind != 0 {
        true => Sha512::digest(padded(128))[..n].to_vec(),
        false => Sha256::digest(padded(64))[..n].to_vec(),
    }
}
