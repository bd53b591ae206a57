//! SHA3-256, SHA3-512 and SHAKE256 (FIPS 202) over a back end's permutation.

use zeroize::Zeroizing;

use crate::kernels::Kernels;
use crate::secret::wipe;

/// The bytes in a block of SHA3-256 and of SHAKE256.
const RATE_256: usize = 136;
const RATE_512: usize = 72;

/// A sponge that is absorbing. A full block is permuted only when more input follows.
pub(crate) struct Sponge {
    kernels: &'static dyn Kernels,
    state: [u64; 25],
    rate: usize,
    used: usize,
}

impl Sponge {
    pub(crate) fn sha3_256(kernels: &'static dyn Kernels) -> Self {
        Self::new(kernels, RATE_256)
    }

    pub(crate) fn sha3_512(kernels: &'static dyn Kernels) -> Self {
        Self::new(kernels, RATE_512)
    }

    fn new(kernels: &'static dyn Kernels, rate: usize) -> Self {
        Self {
            kernels,
            state: [0; 25],
            rate,
            used: 0,
        }
    }

    pub(crate) fn absorb(&mut self, mut input: &[u8]) {
        self.fill_block(&mut input);
        while !input.is_empty() {
            self.permute();
            self.fill_block(&mut input);
        }
    }

    /// Absorbs `input` while `stream` fills `output`, permuting both states at once for as long as
    /// both have work left.
    pub(crate) fn absorb_beside(
        &mut self,
        mut input: &[u8],
        stream: &mut Stream,
        mut output: &mut [u8],
    ) {
        self.fill_block(&mut input);
        stream.drain_block(&mut output);
        while !input.is_empty() && !output.is_empty() {
            self.permute_beside(&mut stream.0);
            self.fill_block(&mut input);
            stream.drain_block(&mut output);
        }
        self.absorb(input);
        stream.squeeze(output);
    }

    /// Appends HQC's domain byte and returns the SHA-3 digest.
    pub(crate) fn finish<const N: usize>(mut self, domain: u8) -> Zeroizing<[u8; N]> {
        self.absorb(&[domain]);
        self.pad(0x06);
        Stream(self).read()
    }

    fn pad(&mut self, suffix: u8) {
        self.absorb(&[suffix]);
        self.state[self.rate / 8 - 1] ^= 1 << 63;
        self.used = self.rate;
    }

    /// Moves as much of `input` into the state as the block has room for.
    fn fill_block(&mut self, input: &mut &[u8]) {
        let (now, later) = input.split_at(input.len().min(self.rate - self.used));
        *input = later;
        let (head, aligned) = now.split_at(now.len().min(self.used.wrapping_neg() % 8));
        let (words, tail) = aligned.as_chunks();
        self.add_bytes(head);
        for (lane, word) in self.state[self.used / 8..].iter_mut().zip(words) {
            *lane ^= u64::from_le_bytes(*word);
        }
        self.used += 8 * words.len();
        self.add_bytes(tail);
    }

    fn add_bytes(&mut self, bytes: &[u8]) {
        for byte in bytes {
            self.state[self.used / 8] ^= u64::from(*byte) << (self.used % 8 * 8);
            self.used += 1;
        }
    }

    fn permute_beside(&mut self, other: &mut Self) {
        self.kernels.permute_pair(&mut self.state, &mut other.state);
        (self.used, other.used) = (0, 0);
    }

    fn permute(&mut self) {
        self.kernels.permute(&mut self.state);
        self.used = 0;
    }
}

impl Drop for Sponge {
    fn drop(&mut self) {
        wipe(&mut self.state, 0);
    }
}

/// A sponge that is being squeezed.
pub(crate) struct Stream(Sponge);

impl Stream {
    pub(crate) fn shake256(kernels: &'static dyn Kernels, seed: &[u8], suffix: &[u8]) -> Self {
        let mut sponge = Sponge::new(kernels, RATE_256);
        sponge.absorb(seed);
        sponge.absorb(suffix);
        sponge.pad(0x1f);
        Self(sponge)
    }

    pub(crate) fn read<const N: usize>(&mut self) -> Zeroizing<[u8; N]> {
        let mut output = Zeroizing::new([0; N]);
        self.squeeze(&mut *output);
        output
    }

    pub(crate) fn squeeze(&mut self, mut output: &mut [u8]) {
        self.drain_block(&mut output);
        while !output.is_empty() {
            self.0.permute();
            self.drain_block(&mut output);
        }
    }

    /// Fills `output` while `other` fills `other_output`.
    pub(crate) fn squeeze_beside(
        &mut self,
        mut output: &mut [u8],
        other: &mut Self,
        mut other_output: &mut [u8],
    ) {
        self.drain_block(&mut output);
        other.drain_block(&mut other_output);
        while !output.is_empty() && !other_output.is_empty() {
            self.0.permute_beside(&mut other.0);
            self.drain_block(&mut output);
            other.drain_block(&mut other_output);
        }
        self.squeeze(output);
        other.squeeze(other_output);
    }

    /// Fills the front of `output` with what is left of the block, and advances it.
    fn drain_block(&mut self, output: &mut &mut [u8]) {
        let len = output.len().min(self.0.rate - self.0.used);
        let (now, later) = std::mem::take(output).split_at_mut(len);
        *output = later;
        let (head, aligned) = now.split_at_mut(len.min(self.0.used.wrapping_neg() % 8));
        let (words, tail) = aligned.as_chunks_mut();
        self.take_bytes(head);
        for (word, lane) in words.iter_mut().zip(&self.0.state[self.0.used / 8..]) {
            *word = lane.to_le_bytes();
        }
        self.0.used += 8 * words.len();
        self.take_bytes(tail);
    }

    fn take_bytes(&mut self, bytes: &mut [u8]) {
        for byte in bytes {
            *byte = (self.0.state[self.0.used / 8] >> (self.0.used % 8 * 8)) as u8;
            self.0.used += 1;
        }
    }
}
