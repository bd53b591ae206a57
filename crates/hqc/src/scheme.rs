//! Key generation, encapsulation and decapsulation. Letters follow the specification.

use zeroize::Zeroizing;

use crate::hash::{self, Sponge, Stream};
use crate::params::{MAX_MESSAGE_LEN, SALT_LEN, SEED_LEN};
use crate::ring::Factor;
use crate::secret::{Kept, Masks, Words, keep, wipe};
use crate::support::MAX_WEIGHT;
use crate::{Error, Params, codeword, sample};

type Secret = Zeroizing<[u8; 32]>;

/// All that key generation works out on its way to the encoded public key.
pub(crate) struct Generated {
    pub(crate) encoded: Vec<u8>,
    /// The rest of the stream that gave `seed_pke`, which starts with `sigma`.
    expansion: Stream,
    y: Factor,
    h: Factor,
    s: Words,
}

impl Generated {
    pub(crate) fn new(params: Params, seed: &[u8; SEED_LEN]) -> Self {
        let (level, kernels) = (params.level(), params.kernels());
        let mut expansion = hash::expand(params, seed);
        let seeds = hash::i(params, &*expansion.read::<SEED_LEN>());
        let (seed_dk, seed_ek) = seeds.split_at(SEED_LEN);

        let mut encoded = vec![0; params.encapsulation_key_len()];
        let (head, body) = encoded.split_at_mut(SEED_LEN);
        let mut stream = hash::xof(params, seed_dk);
        let mut candidates = [[0; 3]; 2 * MAX_WEIGHT];
        let candidates = &mut candidates[..2 * params.key_weight()];
        stream.squeeze_beside(
            candidates.as_flattened_mut(),
            &mut hash::xof(params, seed_ek),
            body,
        );
        // `s` starts as `x`.
        let [y, mut s] = sample::keys_vartime(params, candidates, &mut stream);
        wipe(candidates, [0; 3]);

        let y = kernels.prepare(level, &y);
        let h = kernels.prepare(level, &vector(params, body));
        kernels.multiply_add(level, &y, &mut [(&h, &mut s)]);
        head.copy_from_slice(seed_ek);
        s.write_bytes(body);
        Self {
            encoded,
            expansion,
            y,
            h,
            s,
        }
    }
}

pub(crate) struct PrivateKey {
    seed: Kept<u8>,
    sigma: Kept<u8>,
    /// The words of a [`Factor`].
    y: Kept<u64>,
}

impl PrivateKey {
    pub(crate) fn expand(params: Params, seed: &[u8; SEED_LEN]) -> (Self, PublicKey) {
        let (level, kernels) = (params.level(), params.kernels());
        let Generated {
            encoded,
            mut expansion,
            y,
            h,
            s,
        } = Generated::new(params, seed);
        let sigma = expansion.read::<MAX_MESSAGE_LEN>();
        let private = Self {
            seed: keep(seed),
            sigma: keep(&sigma[..level.message_len()]),
            y: keep(&y.0),
        };

        let mut digest = Sponge::sha3_256(kernels);
        digest.absorb(&encoded);
        let digest = *digest.finish(hash::DOMAIN_H);
        let s = kernels.prepare(level, &s);
        (
            private,
            PublicKey {
                params,
                bytes: encoded,
                digest,
                h,
                s,
            },
        )
    }

    pub(crate) fn seed(&self) -> &[u8; SEED_LEN] {
        self.seed
            .first_chunk()
            .expect("it was copied from an array")
    }

    /// `ciphertext` must have the right length.
    pub(crate) fn decapsulate(&self, public: &PublicKey, ciphertext: &[u8]) -> Secret {
        let params = public.params;
        let (level, kernels) = (params.level(), params.kernels());
        let (u, rest) = ciphertext.split_at(level.ring_bytes());
        let (v, salt) = rest.split_at(level.code_bytes());

        let mut noisy = Words::from_bytes(v, level.padded_words());
        let u = kernels.prepare(level, &vector(params, u));
        let y = Factor(Words::copy_of(&self.y));
        kernels.multiply_add(level, &y, &mut [(&u, &mut noisy)]);
        let message = codeword::decode(params, &noisy);
        let message = &message[..level.message_len()];

        let derived = hash::g(params, &public.digest, message, salt);
        let (accepted, theta) = derived.split_at(32);
        let mut rejection = Sponge::sha3_256(kernels);
        rejection.absorb(&public.digest);
        rejection.absorb(&self.sigma);
        let mut coins = sample::Coins::new(params);
        rejection.absorb_beside(ciphertext, &mut hash::xof(params, theta), coins.as_mut());
        let mut secret: Secret = rejection.finish(hash::DOMAIN_J);

        // The bytes as received are compared, so padding bits set in `u` cause a rejection.
        let mut expected = public.encrypt(message, &coins, salt);
        let difference = expected
            .iter()
            .zip(ciphertext)
            .fold(0, |sum, (a, b)| sum | (a ^ b));
        wipe(&mut expected, 0);
        let valid = Masks::new().equal(difference.into(), 0) as u8;
        for (byte, accepted) in secret.iter_mut().zip(accepted) {
            *byte ^= valid & (*byte ^ accepted);
        }
        secret
    }
}

#[derive(Clone)]
pub(crate) struct PublicKey {
    params: Params,
    bytes: Vec<u8>,
    digest: [u8; 32],
    h: Factor,
    s: Factor,
}

impl PublicKey {
    pub(crate) fn parse(params: Params, encoded: &[u8]) -> Result<Self, Error> {
        let (level, kernels) = (params.level(), params.kernels());
        let (expected, actual) = (params.encapsulation_key_len(), encoded.len());
        if actual != expected {
            return Err(Error::KeyLength { expected, actual });
        }
        // Implementations disagree on what such a key means, so none is accepted.
        if encoded[actual - 1] >> (level.ring_bits() % 8) != 0 {
            return Err(Error::KeyPadding);
        }
        let (seed_ek, s) = encoded.split_at(SEED_LEN);

        let mut h = vec![0; level.ring_bytes()];
        let mut digest = Sponge::sha3_256(kernels);
        digest.absorb_beside(encoded, &mut hash::xof(params, seed_ek), &mut h);
        Ok(Self {
            params,
            bytes: encoded.to_vec(),
            digest: *digest.finish(hash::DOMAIN_H),
            h: kernels.prepare(level, &vector(params, &h)),
            s: kernels.prepare(level, &vector(params, s)),
        })
    }

    pub(crate) fn params(&self) -> Params {
        self.params
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn encapsulate(&self, message: &[u8], salt: &[u8]) -> (Vec<u8>, Secret) {
        let derived = hash::g(self.params, &self.digest, message, salt);
        let (shared, theta) = derived.split_at(32);
        let mut coins = sample::Coins::new(self.params);
        hash::xof(self.params, theta).squeeze(coins.as_mut());
        let mut secret = Secret::default();
        secret.copy_from_slice(shared);
        (self.encrypt(message, &coins, salt), secret)
    }

    fn encrypt(&self, message: &[u8], coins: &sample::Coins, salt: &[u8]) -> Vec<u8> {
        let (level, kernels) = (self.params.level(), self.params.kernels());
        // `v` starts as `e`, and `u` as `r1`.
        let [r2, mut v, mut u] = coins.noise();
        let r2 = kernels.prepare(level, &r2);
        kernels.multiply_add(level, &r2, &mut [(&self.h, &mut u), (&self.s, &mut v)]);
        codeword::add(self.params, message, &mut v);

        let mut ciphertext = vec![0; self.params.ciphertext_len()];
        let (u_bytes, rest) = ciphertext.split_at_mut(level.ring_bytes());
        let (v_bytes, salt_bytes) = rest.split_at_mut(rest.len() - SALT_LEN);
        u.write_bytes(u_bytes);
        v.write_bytes(v_bytes);
        salt_bytes.copy_from_slice(salt);
        ciphertext
    }
}

/// Reads a ring element, ignoring its padding bits.
fn vector(params: Params, bytes: &[u8]) -> Words {
    let n = params.level().ring_bits();
    let mut words = Words::from_bytes(bytes, params.level().padded_words());
    words[n / 64] &= (1 << (n % 64)) - 1;
    words
}
