use std::fmt;

use subtle::{Choice, ConstantTimeEq};
use weftls_os::wiping_stack;
use zeroize::{ZeroizeOnDrop, Zeroizing};

use crate::params::{MAX_MESSAGE_LEN, SALT_LEN};
use crate::scheme::{Generated, PrivateKey, PublicKey};
use crate::{Error, Params};

/// A private key, expanded so that each decapsulation reuses all that it can.
///
/// It is wiped on drop, and on Linux left out of core dumps.
pub struct DecapsulationKey {
    private: PrivateKey,
    public: EncapsulationKey,
}

impl DecapsulationKey {
    /// Generates a key with randomness from the operating system.
    pub fn generate(params: Params) -> Result<Self, Error> {
        // Drawn inside, as moving the seed leaves a copy.
        wiping_stack::<STACK, _>(|| Ok(Self::expand(params, &*random_seed()?)))
    }

    /// Generates a key for storing: its seed and its encoded encapsulation key. This skips the
    /// hashing of the public key that [`generate`](Self::generate) does ahead of decapsulation.
    pub fn generate_encoded(params: Params) -> Result<(Zeroizing<[u8; 32]>, Vec<u8>), Error> {
        wiping_stack::<STACK, _>(|| {
            let seed = random_seed()?;
            let encoded = Generated::new(params, &seed).encoded;
            Ok((seed, encoded))
        })
    }

    /// Expands a seed, which must be uniformly random and used with one set of parameters only.
    pub fn from_seed(params: Params, seed: &[u8; 32]) -> Self {
        wiping_stack::<STACK, _>(|| Self::expand(params, seed))
    }

    fn expand(params: Params, seed: &[u8; 32]) -> Self {
        let (private, public) = PrivateKey::expand(params, seed);
        Self {
            private,
            public: EncapsulationKey(public),
        }
    }

    /// The seed: the whole private key, and the form in which to store it.
    pub fn seed(&self) -> &[u8; 32] {
        self.private.seed()
    }

    /// The matching public key.
    pub fn encapsulation_key(&self) -> &EncapsulationKey {
        &self.public
    }

    /// Recovers the secret in `ciphertext`.
    ///
    /// Only a wrong length is an error. A ciphertext that is damaged, or meant for another key,
    /// takes the same time and yields a secret that its sender cannot know.
    pub fn decapsulate(&self, ciphertext: &[u8]) -> Result<SharedSecret, Error> {
        let (expected, actual) = (self.public.params().ciphertext_len(), ciphertext.len());
        if actual != expected {
            return Err(Error::CiphertextLength { expected, actual });
        }
        Ok(self.decapsulate_exact(ciphertext))
    }

    pub(crate) fn decapsulate_exact(&self, ciphertext: &[u8]) -> SharedSecret {
        wiping_stack::<STACK, _>(|| {
            SharedSecret(self.private.decapsulate(&self.public.0, ciphertext))
        })
    }
}

impl fmt::Debug for DecapsulationKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DecapsulationKey")
            .field("params", &self.public.params())
            .finish_non_exhaustive()
    }
}

impl ZeroizeOnDrop for DecapsulationKey {}

/// A public key, expanded so that each encapsulation reuses all that it can.
#[derive(Clone)]
pub struct EncapsulationKey(PublicKey);

impl EncapsulationKey {
    /// Checks and expands an encoded key.
    pub fn from_bytes(params: Params, bytes: &[u8]) -> Result<Self, Error> {
        PublicKey::parse(params, bytes).map(Self)
    }

    /// The encoded key.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    /// The parameters that this key is for.
    pub fn params(&self) -> Params {
        self.0.params()
    }

    /// Makes a secret and its ciphertext with randomness from the operating system.
    pub fn encapsulate(&self) -> Result<(Vec<u8>, SharedSecret), Error> {
        let mut random = Zeroizing::new([0; MAX_MESSAGE_LEN + SALT_LEN]);
        let random = &mut random[..self.params().level().message_len() + SALT_LEN];
        weftls_os::fill_random(random).map_err(|_| Error::Randomness)?;
        Ok(self.encapsulate_from(random))
    }

    /// Makes a secret and its ciphertext, drawing first the message and then the salt from `rng`.
    pub fn encapsulate_with_rng<R>(&self, rng: &mut R) -> (Vec<u8>, SharedSecret)
    where
        R: rand_core::CryptoRng + ?Sized,
    {
        let mut random = Zeroizing::new([0; MAX_MESSAGE_LEN + SALT_LEN]);
        let message_len = self.params().level().message_len();
        let random = &mut random[..message_len + SALT_LEN];
        rng.fill_bytes(&mut random[..message_len]);
        rng.fill_bytes(&mut random[message_len..]);
        self.encapsulate_from(random)
    }

    fn encapsulate_from(&self, random: &[u8]) -> (Vec<u8>, SharedSecret) {
        let (message, salt) = random.split_at(random.len() - SALT_LEN);
        let (ciphertext, secret) = wiping_stack::<STACK, _>(|| self.0.encapsulate(message, salt));
        (ciphertext, SharedSecret(secret))
    }
}

impl PartialEq for EncapsulationKey {
    fn eq(&self, other: &Self) -> bool {
        self.params() == other.params() && self.as_bytes() == other.as_bytes()
    }
}

impl Eq for EncapsulationKey {}

impl fmt::Debug for EncapsulationKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EncapsulationKey")
            .field("params", &self.params())
            .finish_non_exhaustive()
    }
}

/// The secret that both parties end up with. Wiped on drop.
pub struct SharedSecret(Zeroizing<[u8; 32]>);

impl SharedSecret {
    /// The secret itself.
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl ConstantTimeEq for SharedSecret {
    fn ct_eq(&self, other: &Self) -> Choice {
        self.0.ct_eq(&*other.0)
    }
}

impl fmt::Debug for SharedSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SharedSecret").finish_non_exhaustive()
    }
}

impl ZeroizeOnDrop for SharedSecret {}

fn random_seed() -> Result<Zeroizing<[u8; 32]>, Error> {
    let mut seed = Zeroizing::new([0; 32]);
    weftls_os::fill_random(&mut *seed).map_err(|_| Error::Randomness)?;
    Ok(seed)
}

/// How much stack sponges, moved values and spills reach. Only the multiplication goes deeper, and
/// it clears up after itself.
const STACK: usize = 16 << 10;
