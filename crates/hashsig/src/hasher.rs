//! The tweakable hashes of FIPS 205, sections 11.2.1 and 11.2.2.

use std::fmt;

use sha2::block_api::{compress256, compress512};

use crate::jobs::{Grid, Job, Jobs};
use crate::kernel::MAX_LANES;
use crate::message::{Message, Template};
use crate::{Address, Backend, Kind};

/// The hash functions under one public seed. It takes about a hundred bytes.
#[derive(Clone)]
pub struct Hasher {
    sha256: [u32; 8],
    /// Present when `n` is 32, where inputs of more than one value go through SHA-512.
    sha512: Option<[u64; 8]>,
    backend: Backend,
}

impl Hasher {
    /// Hashes under `public_seed`, whose length is `n`, on [`Backend::best`].
    ///
    /// # Panics
    ///
    /// Unless the seed has 16 or 32 bytes.
    pub fn new(public_seed: &[u8]) -> Self {
        assert!(matches!(public_seed.len(), 16 | 32), "n must be 16 or 32");
        let mut block = [0; 128];
        block[..public_seed.len()].copy_from_slice(public_seed);
        let mut sha256 = SHA256_IV;
        compress256(&mut sha256, &block.as_chunks().0[..1]);
        let sha512 = (public_seed.len() == 32).then(|| {
            let mut state = SHA512_IV;
            compress512(&mut state, &[block]);
            state
        });
        Self {
            sha256,
            sha512,
            backend: Backend::best(),
        }
    }

    /// Hashes with `n` = 16 and `label` in place of the first 16 bytes of padding after the seed.
    ///
    /// A label of zeros gives the functions of FIPS 205; any other gives unrelated ones.
    pub fn with_label(public_seed: &[u8; 16], label: &[u8; 16]) -> Self {
        let mut block = [0; 64];
        block[..16].copy_from_slice(public_seed);
        block[16..32].copy_from_slice(label);
        let mut sha256 = SHA256_IV;
        compress256(&mut sha256, &[block]);
        Self {
            sha256,
            sha512: None,
            backend: Backend::best(),
        }
    }

    /// Computes the same functions on another back end.
    #[must_use]
    pub fn with_backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// The length of a hash value in bytes.
    #[inline]
    pub fn n(&self) -> usize {
        match self.sha512 {
            None => 16,
            Some(_) => 32,
        }
    }

    /// Writes one value: `F` of an input of `n` bytes, `H` of `2n`, and `T` of any other length.
    ///
    /// The input is taken to be public. For secrets there is [`Hasher::prf`].
    pub fn hash(&self, address: Address, input: &[u8], out: &mut [u8]) {
        assert_eq!(out.len(), self.n());
        match self.sha512 {
            Some(midstate) if input.len() != 32 => {
                out.copy_from_slice(&Message::new(address, input).sha512(midstate));
            }
            _ => {
                let message = [Message::new(address, input)];
                let mut digest = [[0; 32]];
                self.backend.digest(&self.sha256, &message, &mut digest);
                out.copy_from_slice(&digest[0][..self.n()]);
            }
        }
    }

    /// [`Hasher::hash`] side by side. `inputs` holds one input for each address, all equally long.
    pub fn hash_many(&self, addresses: &[Address], inputs: &[u8], out: &mut [u8]) {
        let n = self.n();
        let len = inputs.len().checked_div(addresses.len()).unwrap_or(0);
        assert_eq!(inputs.len(), addresses.len() * len);
        assert_eq!(out.len(), addresses.len() * n);
        let input = |index: usize| &inputs[index * len..][..len];
        if let Some(midstate) = self.sha512.as_ref().filter(|_| len != 32) {
            let message = |index: usize| Message::new(addresses[index], input(index));
            let (groups, rest) = out.as_chunks_mut().0.as_chunks_mut();
            for (group, out) in groups.iter_mut().enumerate() {
                let messages = std::array::from_fn(|lane| message(4 * group + lane));
                *out = self.backend.sha512_x4(midstate, &messages);
            }
            for (index, out) in (4 * groups.len()..).zip(rest) {
                *out = message(index).sha512(*midstate);
            }
            return;
        }
        let mut messages = [Message::EMPTY; MAX_LANES];
        let mut digests = [[0; 32]; MAX_LANES];
        for (group, out) in out.chunks_mut(MAX_LANES * n).enumerate() {
            let count = out.len() / n;
            for (index, message) in (group * MAX_LANES..).zip(&mut messages[..count]) {
                *message = Message::new(addresses[index], input(index));
            }
            self.backend
                .digest(&self.sha256, &messages[..count], &mut digests[..count]);
            for (out, digest) in out.chunks_exact_mut(n).zip(&digests) {
                out.copy_from_slice(&digest[..n]);
            }
        }
    }

    /// Fills `out` with `PRF` of `secret_seed` at consecutive addresses from `first`.
    ///
    /// What counts up is the chain number for [`Kind::WotsPrf`], and the index for other kinds.
    pub fn prf(&self, first: Address, secret_seed: &[u8], out: &mut [u8]) {
        self.derive(first, secret_seed, out);
        wipe_stack();
    }

    /// Fills `out` with the FORS leaves of key `first` from its index on: `F` of each secret.
    pub fn fors_leaves(&self, first: Address, secret_seed: &[u8], out: &mut [u8]) {
        let first = first.with_height(0);
        self.derive(first.with_kind(Kind::ForsPrf), secret_seed, out);
        self.sweep(first.with_kind(Kind::ForsTree), out);
        wipe_stack();
    }

    /// [`Hasher::prf`], leaving the stack for the caller to wipe.
    #[inline(never)]
    pub(crate) fn derive(&self, first: Address, secret_seed: &[u8], out: &mut [u8]) {
        match self.n() {
            16 => repeat::<16>(secret_seed, out),
            _ => repeat::<32>(secret_seed, out),
        }
        self.sweep(first, out);
    }

    /// Replaces each value by its hash, at consecutive addresses.
    #[inline(never)]
    fn sweep(&self, first: Address, values: &mut [u8]) {
        let n = self.n();
        let by_chain = first == first.with_kind(Kind::WotsPrf);
        let (dx, dy) = (u16::from(by_chain), u32::from(!by_chain));
        let mut jobs = Grid::new(1, self.count(values), |_, column| Job {
            x: first.x + dx * column as u16,
            y: first.y + dy * column as u32,
            from: column * n,
            to: column * n,
        });
        self.run_f(first, values, &mut jobs);
    }

    /// How many values `bytes` holds.
    pub(crate) fn count(&self, bytes: &[u8]) -> usize {
        assert_eq!(bytes.len() % self.n(), 0, "expected whole values");
        bytes.len() / self.n()
    }

    /// Runs jobs that each hash one value.
    #[inline]
    pub(crate) fn run_f(&self, address: Address, buffer: &mut [u8], jobs: &mut impl Jobs) {
        let template = Template::new(self.sha256, address, self.n());
        match self.n() {
            16 => self.backend.run::<16, 16>(&template, buffer, jobs),
            _ => self.backend.run::<32, 32>(&template, buffer, jobs),
        }
    }

    /// Runs jobs that each hash `len` bytes: more than one value, and zeros up to two.
    #[inline]
    pub(crate) fn run_h(
        &self,
        address: Address,
        len: usize,
        buffer: &mut [u8],
        jobs: &mut impl Jobs,
    ) {
        let Some(midstate) = self.sha512 else {
            let template = Template::new(self.sha256, address, len);
            return self.backend.run::<32, 16>(&template, buffer, jobs);
        };
        while jobs.ready() > 0 {
            let job = jobs.pop();
            let address = address.with_height(job.x).with_index(job.y);
            let value = Message::new(address, &buffer[job.from..][..len]).sha512(midstate);
            buffer[job.to..][..32].copy_from_slice(&value);
        }
    }
}

impl fmt::Debug for Hasher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hasher")
            .field("n", &self.n())
            .field("backend", &self.backend)
            .finish_non_exhaustive()
    }
}

/// Overwrites what the kernels spilled. They must have run in a frame below the caller's.
pub(crate) fn wipe_stack() {
    // AVX-512 goes deepest, at a little over 4 KiB.
    zeroize::zeroize_stack::<{ 8 << 10 }>();
}

fn repeat<const N: usize>(value: &[u8], out: &mut [u8]) {
    let value: &[u8; N] = value.try_into().expect("a secret seed has n bytes");
    out.as_chunks_mut().0.fill(*value);
}

/// FIPS 180-4, section 5.3.5.
const SHA512_IV: [u64; 8] = [
    0x6a09e667f3bcc908,
    0xbb67ae8584caa73b,
    0x3c6ef372fe94f82b,
    0xa54ff53a5f1d36f1,
    0x510e527fade682d1,
    0x9b05688c2b3e6c1f,
    0x1f83d9abfb41bd6b,
    0x5be0cd19137e2179,
];

/// FIPS 180-4, section 5.3.3.
const SHA256_IV: [u32; 8] = [
    0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19,
];
