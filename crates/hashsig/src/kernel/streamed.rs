//! SHA-256 on a CPU's own SHA instructions, with `S` hashes interleaved to hide their latency.
//!
//! As in [`super::rounds`], everything is inlined into a kernel's `#[target_feature]` functions.

#![allow(clippy::needless_range_loop)]

use super::rounds::K256;
use super::{chunk, chunk_mut};
use crate::jobs::{Job, Jobs};
use crate::message::{Message, Template};

/// Two streams fill the round unit of Zen 3, and a third does not fit in x86's 16 registers.
const STREAMS: usize = 2;

/// What a CPU's SHA instructions offer.
pub(super) trait Instructions: Copy {
    /// Four message words.
    type Quad: Copy;

    fn load(self, words: [u32; 4]) -> Self::Quad;
    fn load_big_endian(self, bytes: &[u8; 16]) -> Self::Quad;
    /// The words of `low` and `high` when they start six bytes into three quads of zeros.
    fn load_shifted(self, low: &[u8; 16], high: &[u8; 16]) -> [Self::Quad; 3];
    fn add(self, a: Self::Quad, b: Self::Quad) -> Self::Quad;

    /// The eight working variables, in whichever order `four_rounds` wants them.
    fn to_state(self, words: &[u32; 8]) -> [Self::Quad; 2];
    fn to_digest(self, state: [Self::Quad; 2]) -> [[u8; 16]; 2];

    /// The round constants have been added to `words`.
    fn four_rounds(self, state: [Self::Quad; 2], words: Self::Quad) -> [Self::Quad; 2];
    /// The next four words of the message schedule, from the last sixteen.
    fn extend(self, window: [Self::Quad; 4]) -> Self::Quad;
}

/// See [`super::Kernel::run`].
#[inline(always)]
pub(super) fn run<const IN: usize, const OUT: usize>(
    cpu: impl Instructions,
    template: &Template,
    buffer: &mut [u8],
    jobs: &mut impl Jobs,
    fewest: usize,
) {
    run_streams::<_, STREAMS, IN, OUT>(cpu, template, buffer, jobs, fewest.max(STREAMS));
    run_streams::<_, 1, IN, OUT>(cpu, template, buffer, jobs, fewest);
}

/// See [`super::Kernel::digest`].
#[inline(always)]
pub(super) fn digest(
    cpu: impl Instructions,
    midstate: &[u32; 8],
    messages: &[Message<'_, 64>],
    out: &mut [[u8; 32]],
) {
    let (groups, rest) = messages.as_chunks::<STREAMS>();
    let (groups_out, rest_out) = out.as_chunks_mut();
    digest_streams(cpu, midstate, groups, groups_out);
    digest_streams::<_, 1>(
        cpu,
        midstate,
        rest.as_chunks().0,
        rest_out.as_chunks_mut().0,
    );
}

#[inline(always)]
fn run_streams<C: Instructions, const S: usize, const IN: usize, const OUT: usize>(
    cpu: C,
    template: &Template,
    buffer: &mut [u8],
    jobs: &mut impl Jobs,
    fewest: usize,
) {
    if jobs.ready() < fewest {
        return;
    }
    let midstate = cpu.to_state(&template.midstate);
    let mut common = [cpu.load([0; 4]); 4];
    for quad in 0..4 {
        common[quad] = cpu.load(template.words.as_chunks().0[quad]);
    }
    // The first four words are the same in every job, and so are the first four rounds.
    let started = rounds(cpu, midstate, common[0], 0);

    while jobs.ready() >= fewest {
        let mut group = [Job::default(); S];
        let mut blocks = [common; S];
        for (job, block) in group.iter_mut().zip(&mut blocks) {
            *job = jobs.pop();
            let high = match IN {
                16 => &[0; 16],
                _ => chunk(buffer, job.from + 16),
            };
            let input = cpu.load_shifted(chunk(buffer, job.from), high);
            let [word4, word5] = job.words();
            // No two of these overlap, so adding merges them.
            block[1] = cpu.add(input[0], cpu.load([word4, word5, 0, 0]));
            block[2] = cpu.add(input[1], common[2]);
            block[3] = cpu.add(input[2], common[3]);
        }
        let states = last_sixty_rounds(cpu, [started; S], blocks);
        for stream in 0..S {
            let digest = cpu.to_digest(add_states(cpu, states[stream], midstate));
            for part in 0..OUT / 16 {
                *chunk_mut(buffer, group[stream].to + 16 * part) = digest[part];
            }
        }
    }
}

#[inline(always)]
fn digest_streams<C: Instructions, const S: usize>(
    cpu: C,
    midstate: &[u32; 8],
    groups: &[[Message<'_, 64>; S]],
    out: &mut [[[u8; 32]; S]],
) {
    for (messages, out) in groups.iter().zip(out) {
        let mut states = [cpu.to_state(midstate); S];
        for index in 0..messages[0].blocks() {
            let mut blocks = [[cpu.load([0; 4]); 4]; S];
            let mut started = states;
            for stream in 0..S {
                let bytes = messages[stream].block(index);
                for quad in 0..4 {
                    blocks[stream][quad] = cpu.load_big_endian(chunk(bytes, 16 * quad));
                }
                started[stream] = rounds(cpu, states[stream], blocks[stream][0], 0);
            }
            let mixed = last_sixty_rounds(cpu, started, blocks);
            for stream in 0..S {
                states[stream] = add_states(cpu, states[stream], mixed[stream]);
            }
        }
        for stream in 0..S {
            out[stream].copy_from_slice(cpu.to_digest(states[stream]).as_flattened());
        }
    }
}

#[inline(always)]
fn last_sixty_rounds<C: Instructions, const S: usize>(
    cpu: C,
    mut states: [[C::Quad; 2]; S],
    mut windows: [[C::Quad; 4]; S],
) -> [[C::Quad; 2]; S] {
    macro_rules! unrolled {
        ($($quad:literal)*) => {$(
            for stream in 0..S {
                let [a, b, c, d] = windows[stream];
                let words = if $quad < 4 { windows[stream][$quad % 4] } else {
                    windows[stream] = [b, c, d, cpu.extend([a, b, c, d])];
                    windows[stream][3]
                };
                states[stream] = rounds(cpu, states[stream], words, $quad);
            }
        )*};
    }
    unrolled!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
    states
}

/// Rounds `4 * quad` to `4 * quad + 3`.
#[inline(always)]
fn rounds<C: Instructions>(
    cpu: C,
    state: [C::Quad; 2],
    words: C::Quad,
    quad: usize,
) -> [C::Quad; 2] {
    cpu.four_rounds(state, cpu.add(words, cpu.load(K256.as_chunks().0[quad])))
}

#[inline(always)]
fn add_states<C: Instructions>(cpu: C, a: [C::Quad; 2], b: [C::Quad; 2]) -> [C::Quad; 2] {
    [cpu.add(a[0], b[0]), cpu.add(a[1], b[1])]
}
