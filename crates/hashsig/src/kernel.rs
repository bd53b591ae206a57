//! SHA-256 compression on each kind of CPU.
//!
//! Holding a kernel's token proves that the CPU has its instructions: only `detect` makes one.

#![allow(unsafe_code)]

use crate::jobs::Jobs;
use crate::message::{Message, Template};

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
pub(crate) mod neon;
pub(crate) mod portable;
#[cfg(target_arch = "x86_64")]
pub(crate) mod sha_ni;
mod sliced;
#[cfg(any(
    target_arch = "x86_64",
    all(target_arch = "aarch64", target_endian = "little")
))]
mod streamed;

/// The most hashes that any kernel computes at once.
pub(crate) const MAX_LANES: usize = 16;

pub(crate) trait Kernel: Copy {
    /// Takes jobs for as long as at least `fewest` are ready.
    ///
    /// Each reads `IN` bytes of `buffer` and writes the first `OUT` bytes of the hash. Both are 16
    /// or 32. Input bytes past the template's length must be zero.
    fn run<const IN: usize, const OUT: usize>(
        self,
        template: &Template,
        buffer: &mut [u8],
        jobs: &mut impl Jobs,
        fewest: usize,
    );

    /// Hashes equally long messages from `midstate`, one for each element of `out`.
    fn digest(self, midstate: &[u32; 8], messages: &[Message<'_, 64>], out: &mut [[u8; 32]]);
}

#[inline(always)]
fn chunk(bytes: &[u8], at: usize) -> &[u8; 16] {
    bytes[at..].first_chunk().expect("jobs stay in the buffer")
}

#[inline(always)]
fn chunk_mut(bytes: &mut [u8], at: usize) -> &mut [u8; 16] {
    bytes[at..]
        .first_chunk_mut()
        .expect("jobs stay in the buffer")
}

/// FIPS 180-4, section 4.2.2.
#[rustfmt::skip]
const K: [u32; 64] = [
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
];
