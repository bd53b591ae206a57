//! SHA-256 with one message in each 32-bit lane of a vector, for any number of lanes.
//!
//! As in [`super::rounds`], everything is inlined into a kernel's `#[target_feature]` functions.

#![allow(clippy::needless_range_loop)]

use super::rounds::{Arithmetic, splat_all};
use super::{chunk, chunk_mut};
use crate::jobs::{Job, Jobs};
use crate::message::{Message, Template};

/// Moving messages in and out of vectors of `L` words.
pub(super) trait Lanes<const L: usize>: Arithmetic<Word = u32> {
    fn load(self, words: [u32; L]) -> Self::Vector;
    /// Reads four big-endian words for each lane.
    fn gather(self, chunks: [&[u8; 16]; L]) -> [Self::Vector; 4];
    /// The inverse of `gather`.
    fn scatter(self, words: [Self::Vector; 4]) -> [[u8; 16]; L];

    /// Calls [`super::rounds::compress`], out of line so that there is one copy of it.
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
