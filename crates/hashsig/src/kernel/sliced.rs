//! SHA-256 with one message in each 32-bit lane of a vector, for any number of lanes.
//!
//! Everything here is inlined into a kernel's `#[target_feature]` functions. That is why it uses
//! plain loops: a closure would be compiled without those features.

#![allow(clippy::needless_range_loop)]

use super::{K, chunk, chunk_mut};
use crate::jobs::{Job, Jobs};
use crate::message::{Message, Template};

/// Operations on vectors of `L` words.
pub(super) trait Lanes<const L: usize>: Copy {
    type Vector: Copy;

    fn splat(self, word: u32) -> Self::Vector;
    fn load(self, words: [u32; L]) -> Self::Vector;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn xor(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn and(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn shift_left(self, a: Self::Vector, bits: u32) -> Self::Vector;
    fn shift_right(self, a: Self::Vector, bits: u32) -> Self::Vector;
    fn rotate_right(self, a: Self::Vector, bits: u32) -> Self::Vector;

    /// Reads four big-endian words for each lane.
    fn gather(self, chunks: [&[u8; 16]; L]) -> [Self::Vector; 4];
    /// The inverse of `gather`.
    fn scatter(self, words: [Self::Vector; 4]) -> [[u8; 16]; L];

    /// Calls [`compress`], out of line so that there is one copy of it.
    fn compress(self, state: &mut [Self::Vector; 8], block: &[Self::Vector; 16]);
}

/// See [`super::Kernel::run`].
#[inline(always)]
pub(super) fn run<const L: usize, const IN: usize, const OUT: usize>(
    v: impl Lanes<L>,
    template: &Template,
    buffer: &mut [u8],
    jobs: &mut impl Jobs,
    fewest: usize,
) {
    while jobs.ready() >= fewest {
        // Idle lanes hash the start of the buffer, and their results are dropped.
        let busy = jobs.ready().min(L);
        let mut group = [Job::default(); L];
        let mut tweaks = [[0; L]; 2];
        for lane in 0..busy {
            group[lane] = jobs.pop();
            [tweaks[0][lane], tweaks[1][lane]] = group[lane].words();
        }

        let mut block = splat_all(v, &template.words);
        block[4] = v.load(tweaks[0]);
        block[5] = v.load(tweaks[1]);
        for part in 0..IN / 16 {
            let mut chunks = [&[0; 16]; L];
            for lane in 0..L {
                chunks[lane] = chunk(buffer, group[lane].from + 16 * part);
            }
            let words = v.gather(chunks);
            // The input starts in the middle of word 5.
            for i in 0..4 {
                let at = 5 + 4 * part + i;
                block[at] = v.xor(block[at], v.shift_right(words[i], 16));
                block[at + 1] = v.xor(block[at + 1], v.shift_left(words[i], 16));
            }
        }

        let mut state = splat_all(v, &template.midstate);
        v.compress(&mut state, &block);
        for part in 0..OUT / 16 {
            let chunks = v.scatter(state.as_chunks().0[part]);
            for lane in 0..busy {
                *chunk_mut(buffer, group[lane].to + 16 * part) = chunks[lane];
            }
        }
    }
}

/// See [`super::Kernel::digest`].
#[inline(always)]
pub(super) fn digest<const L: usize>(
    v: impl Lanes<L>,
    midstate: &[u32; 8],
    messages: &[Message<'_, 64>],
    out: &mut [[u8; 32]],
) {
    for (messages, out) in messages.chunks(L).zip(out.chunks_mut(L)) {
        let mut state = splat_all(v, midstate);
        for index in 0..messages[0].blocks() {
            let mut blocks = [&[0; 64]; L];
            for lane in 0..messages.len() {
                blocks[lane] = messages[lane].block(index);
            }
            let mut block = [v.splat(0); 16];
            for part in 0..4 {
                let mut chunks = [&[0; 16]; L];
                for lane in 0..L {
                    chunks[lane] = chunk(blocks[lane], 16 * part);
                }
                block.as_chunks_mut().0[part] = v.gather(chunks);
            }
            v.compress(&mut state, &block);
        }
        for part in 0..2 {
            let chunks = v.scatter(state.as_chunks().0[part]);
            for lane in 0..out.len() {
                *chunk_mut(&mut out[lane], 16 * part) = chunks[lane];
            }
        }
    }
}

/// FIPS 180-4, section 6.2.2.
#[inline(always)]
pub(super) fn compress<const L: usize, V: Lanes<L>>(
    v: V,
    state: &mut [V::Vector; 8],
    block: &[V::Vector; 16],
) {
    let mut working = *state;
    let mut w = *block;
    macro_rules! unrolled {
        ($extend:literal, $k:expr) => {
            unrolled!($extend, $k, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
        };
        ($extend:literal, $k:expr, $($t:literal)*) => {$(
            if $extend {
                w[$t] = extend(v, &w, $t);
            }
            working = round(v, working, v.add(w[$t], v.splat($k[$t])));
        )*};
    }
    unrolled!(false, K);
    for k in &K.as_chunks::<16>().0[1..] {
        unrolled!(true, k);
    }
    for i in 0..8 {
        state[i] = v.add(state[i], working[i]);
    }
}

#[inline(always)]
fn round<const L: usize, V: Lanes<L>>(
    v: V,
    [a, b, c, d, e, f, g, h]: [V::Vector; 8],
    scheduled: V::Vector,
) -> [V::Vector; 8] {
    let choice = v.xor(g, v.and(e, v.xor(f, g)));
    let majority = v.xor(b, v.and(v.xor(a, b), v.xor(b, c)));
    let sum_e = v.xor(rotations(v, e, 6, 11), v.rotate_right(e, 25));
    let sum_a = v.xor(rotations(v, a, 2, 13), v.rotate_right(a, 22));
    let t1 = v.add(v.add(v.add(h, scheduled), choice), sum_e);
    let t2 = v.add(sum_a, majority);
    [v.add(t1, t2), a, b, c, v.add(d, t1), e, f, g]
}

/// The word that replaces `w[t]` in a window over the message schedule.
#[inline(always)]
fn extend<const L: usize, V: Lanes<L>>(v: V, w: &[V::Vector; 16], t: usize) -> V::Vector {
    let (early, late) = (w[(t + 1) % 16], w[(t + 14) % 16]);
    let sigma0 = v.xor(rotations(v, early, 7, 18), v.shift_right(early, 3));
    let sigma1 = v.xor(rotations(v, late, 17, 19), v.shift_right(late, 10));
    v.add(v.add(w[t], w[(t + 9) % 16]), v.add(sigma0, sigma1))
}

#[inline(always)]
fn rotations<const L: usize, V: Lanes<L>>(v: V, x: V::Vector, a: u32, b: u32) -> V::Vector {
    v.xor(v.rotate_right(x, a), v.rotate_right(x, b))
}

#[inline(always)]
fn splat_all<const L: usize, V: Lanes<L>, const N: usize>(
    v: V,
    words: &[u32; N],
) -> [V::Vector; N] {
    let mut vectors = [v.splat(0); N];
    for i in 0..N {
        vectors[i] = v.splat(words[i]);
    }
    vectors
}
