//! Regenerates the official response files, and checks implicit rejection.

use std::convert::Infallible;

use aes::Aes256;
use aes::cipher::{BlockCipherEncrypt, KeyInit};
use rand_core::{Rng, TryCryptoRng, TryRng};
use sha2::{Digest, Sha256};
use sha3::Sha3_512;
use shake::{ExtendableOutput, Shake256, Shake256Reader, Update, XofReader};
use weftls_hqc::{DecapsulationKey, EncapsulationKey, Params, Revision};

use crate::answers::ANSWERS;
use crate::backends;

#[test]
fn response_files_match() {
    for backend in backends() {
        for answers in &ANSWERS {
            let params = answers.params.with_backend(backend);
            let digest = Sha256::digest(response_file(params));
            assert_eq!(hex::encode(digest), answers.response_sha256, "{params:?}");
        }
    }
}

/// The start of each file, for emulators on which the whole takes minutes.
#[test]
fn first_cases_match() {
    for backend in backends() {
        println!("HQC on {}", backend.name());
        for answers in &ANSWERS {
            let params = answers.params.with_backend(backend);
            let mut digest = Sha256::new();
            for case in cases(params).take(5) {
                let received = case.key.decapsulate(&case.ciphertext).unwrap();
                assert_eq!(received.as_bytes(), &case.secret, "{params:?}");
                digest = digest
                    .chain_update(Sha256::digest(case.key.encapsulation_key().as_bytes()))
                    .chain_update(Sha256::digest(&case.ciphertext))
                    .chain_update(case.secret);
            }
            assert_eq!(
                hex::encode(digest.finalize()),
                answers.first_cases_sha256,
                "{params:?}"
            );
        }
    }
}

#[test]
fn damaged_ciphertexts_give_the_rejection_secret() {
    for backend in backends() {
        for answers in &ANSWERS {
            let params = answers.params.with_backend(backend);
            for (case, secrets) in cases(params).zip(answers.rejections) {
                for (ciphertext, expected) in damaged(params, &case.ciphertext).iter().zip(secrets)
                {
                    let secret = case.key.decapsulate(ciphertext).unwrap();
                    assert_eq!(hex::encode(secret.as_bytes()), expected, "{params:?}");
                }
            }
        }
    }
}

/// Flips the first, last and a padding bit of `u`, the first and last of `v` and one of the salt;
/// then come all zeros and all ones.
fn damaged(params: Params, ciphertext: &[u8]) -> Vec<Vec<u8>> {
    let (u_len, len) = (params.encapsulation_key_len() - 32, ciphertext.len());
    let last_bit = if u_len == 4482 { 4 } else { 16 };
    let flips = [
        (0, 1),
        (u_len - 1, last_bit),
        (u_len - 1, 128),
        (u_len, 1),
        (len - 17, 128),
        (len - 1, 1),
    ];
    let flipped = flips.map(|(offset, bit)| {
        let mut copy = ciphertext.to_vec();
        copy[offset] ^= bit;
        copy
    });
    [&flipped[..], &[vec![0; len], vec![255; len]]].concat()
}

fn response_file(params: Params) -> Vec<u8> {
    let mut file = format!("# {}\n\n", params.level())
        .to_uppercase()
        .into_bytes();
    for (count, case) in cases(params).take(100).enumerate() {
        let received = case.key.decapsulate(&case.ciphertext).unwrap();
        assert_eq!(
            received.as_bytes(),
            &case.secret,
            "{params:?}, case {count}"
        );
        file.extend(format!("count = {count}\n").bytes());
        for (name, value) in [
            ("seed = ", &case.seed[..]),
            ("pk = ", case.key.encapsulation_key().as_bytes()),
            ("sk = ", &stored_private_key(params, &case.key)),
            ("ct = ", &case.ciphertext),
            ("ss = ", &case.secret),
        ] {
            file.extend(name.bytes());
            file.extend(
                value
                    .iter()
                    .flat_map(|byte| [byte >> 4, byte & 15])
                    .map(|digit| b"0123456789ABCDEF"[usize::from(digit)]),
            );
            file.push(b'\n');
        }
        file.push(b'\n');
    }
    file
}

/// Revision 2026-02 lists `ek || seed_dk || sigma || seed`.
fn stored_private_key(params: Params, key: &DecapsulationKey) -> Vec<u8> {
    if params.revision() == Revision::V5_1 {
        return key.seed().to_vec();
    }
    let public = key.encapsulation_key().as_bytes();
    let sigma_len = match public.len() {
        2241 => 16,
        4514 => 24,
        _ => 32,
    };
    let mut expanded = vec![0; 32 + sigma_len];
    shake256(key.seed(), 1).read(&mut expanded);
    let seeds = Sha3_512::digest([&expanded[..32], &[2]].concat());
    [public, &seeds[..32], &expanded[32..], key.seed()].concat()
}

struct Case {
    seed: [u8; 48],
    key: DecapsulationKey,
    ciphertext: Vec<u8>,
    secret: [u8; 32],
}

fn cases(params: Params) -> impl Iterator<Item = Case> {
    let mut seeds = Generator::new(params.revision(), &std::array::from_fn(|i| i as u8));
    std::iter::repeat_with(move || {
        let seed = seeds.draw();
        let mut generator = Generator::new(params.revision(), &seed);
        let key = DecapsulationKey::from_seed(params, &generator.draw());
        let public =
            EncapsulationKey::from_bytes(params, key.encapsulation_key().as_bytes()).unwrap();
        let (ciphertext, secret) = public.encapsulate_with_rng(&mut generator);
        Case {
            seed,
            key,
            ciphertext,
            secret: *secret.as_bytes(),
        }
    })
}

/// The source of randomness behind a revision's response files.
enum Generator {
    /// NIST's AES-256 generator.
    Counter {
        key: [u8; 32],
        counter: u128,
    },
    Shake(Box<Shake256Reader>),
}

impl Generator {
    fn new(revision: Revision, seed: &[u8; 48]) -> Self {
        match revision {
            Revision::V5_1 => Self::update(&Aes256::new(&[0; 32].into()), 0, seed),
            _ => Self::Shake(Box::new(shake256(seed, 0))),
        }
    }

    fn update(cipher: &Aes256, mut counter: u128, data: &[u8; 48]) -> Self {
        let mut state = *data;
        add_keystream(cipher, &mut counter, &mut state);
        Self::Counter {
            key: state[..32].try_into().unwrap(),
            counter: u128::from_be_bytes(state[32..].try_into().unwrap()),
        }
    }

    fn draw<const N: usize>(&mut self) -> [u8; N] {
        let mut bytes = [0; N];
        self.fill_bytes(&mut bytes);
        bytes
    }
}

impl TryRng for Generator {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(u32::from_le_bytes(self.draw()))
    }

    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(u64::from_le_bytes(self.draw()))
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        match self {
            Self::Counter { key, counter } => {
                let cipher = Aes256::new(&(*key).into());
                bytes.fill(0);
                add_keystream(&cipher, counter, bytes);
                *self = Self::update(&cipher, *counter, &[0; 48]);
            }
            Self::Shake(reader) => reader.read(bytes),
        }
        Ok(())
    }
}

impl TryCryptoRng for Generator {}

fn add_keystream(cipher: &Aes256, counter: &mut u128, bytes: &mut [u8]) {
    for chunk in bytes.chunks_mut(16) {
        *counter = counter.wrapping_add(1);
        let mut block = counter.to_be_bytes().into();
        cipher.encrypt_block(&mut block);
        chunk
            .iter_mut()
            .zip(block)
            .for_each(|(byte, key)| *byte ^= key);
    }
}

fn shake256(seed: &[u8], domain: u8) -> Shake256Reader {
    Shake256::default()
        .chain(seed)
        .chain([domain])
        .finalize_xof()
}
