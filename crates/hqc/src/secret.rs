//! Memory that is wiped after use, and masks that the optimiser cannot turn into branches.

use std::hint::black_box;
use std::ops::{Deref, DerefMut};

/// A secret that is kept for a while. It is wiped on drop, and on Linux left out of core dumps.
#[cfg(unix)]
pub(crate) type Kept<T> = weftls_os::SecretBox<[T]>;
#[cfg(not(unix))]
pub(crate) type Kept<T> = zeroize::Zeroizing<Box<[T]>>;

pub(crate) fn keep<T: zeroize::DefaultIsZeroes>(items: &[T]) -> Kept<T> {
    #[cfg(not(unix))]
    let items = Box::<[T]>::from(items);
    items.into()
}

/// Words on the heap that start on a cache line and are wiped on drop.
pub(crate) struct Words {
    storage: Vec<u64>,
    start: usize,
}

impl Words {
    const SLACK: usize = 7;

    pub(crate) fn zeroed(len: usize) -> Self {
        let storage = vec![0; len + Self::SLACK];
        let start = storage.as_ptr().addr().wrapping_neg() % 64 / 8;
        Self { storage, start }
    }

    pub(crate) fn copy_of(words: &[u64]) -> Self {
        let mut copy = Self::zeroed(words.len());
        copy.copy_from_slice(words);
        copy
    }

    /// `len` words that begin with `bytes`, little-endian.
    pub(crate) fn from_bytes(bytes: &[u8], len: usize) -> Self {
        let mut words = Self::zeroed(len);
        let (whole, rest) = bytes.as_chunks();
        for (word, bytes) in words.iter_mut().zip(whole) {
            *word = u64::from_le_bytes(*bytes);
        }
        for (i, byte) in rest.iter().enumerate() {
            words[whole.len()] |= u64::from(*byte) << (8 * i);
        }
        words
    }

    /// Fills `bytes` from the first words, little-endian.
    pub(crate) fn write_bytes(&self, bytes: &mut [u8]) {
        let (whole, rest) = bytes.as_chunks_mut();
        for (bytes, word) in whole.iter_mut().zip(self.iter()) {
            *bytes = word.to_le_bytes();
        }
        for (i, byte) in rest.iter_mut().enumerate() {
            *byte = (self[whole.len()] >> (8 * i)) as u8;
        }
    }
}

impl Clone for Words {
    fn clone(&self) -> Self {
        Self::copy_of(self)
    }
}

impl Deref for Words {
    type Target = [u64];

    #[inline]
    fn deref(&self) -> &[u64] {
        &self.storage[self.start..][..self.storage.len() - Self::SLACK]
    }
}

impl DerefMut for Words {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u64] {
        let len = self.storage.len() - Self::SLACK;
        &mut self.storage[self.start..][..len]
    }
}

impl Drop for Words {
    fn drop(&mut self) {
        wipe(&mut self.storage, 0);
    }
}

/// Overwrites `items` at the speed of `memset`; `Zeroize` would store them one at a time.
#[inline(always)]
pub(crate) fn wipe<T: Copy>(items: &mut [T], zero: T) {
    items.fill(zero);
    zeroize::optimization_barrier(items);
}

/// Makes masks by shifting a sign bit down. The optimiser is not told the distance, so it cannot
/// learn that a mask has only two values.
#[derive(Clone, Copy)]
pub(crate) struct Masks {
    sign_shift: u32,
}

impl Masks {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self {
            sign_shift: black_box(63),
        }
    }

    /// All ones if `a < b`, else zero.
    #[inline(always)]
    pub(crate) fn less(self, a: u32, b: u32) -> u64 {
        self.top_bit(u64::from(a).wrapping_sub(b.into()))
    }

    /// The same for values below 2^31. It suits vector registers, which may lack a 64-bit signed shift.
    #[inline(always)]
    pub(crate) fn narrow_less(self, a: u32, b: u32) -> u32 {
        (a.wrapping_sub(b) as i32).wrapping_shr(self.sign_shift) as u32
    }

    /// All ones if `a == b`, else zero.
    #[inline(always)]
    pub(crate) fn equal(self, a: u32, b: u32) -> u64 {
        self.less(a ^ b, 1)
    }

    /// All ones if bit `index` of `word` is set, else zero.
    #[inline(always)]
    pub(crate) fn bit(self, word: u64, index: usize) -> u64 {
        self.top_bit(word << (63 - index))
    }

    #[inline(always)]
    fn top_bit(self, word: u64) -> u64 {
        (word as i64).wrapping_shr(self.sign_shift) as u64
    }
}

/// Turns a mask into a public fact. This is the crate's only branch on a value derived from a
/// secret, and the Valgrind check excuses it by name.
#[inline(never)]
pub(crate) fn declassify(mask: u16) -> bool {
    let mut public = false;
    if mask != 0 {
        *black_box(&mut public) = true;
    }
    public
}
