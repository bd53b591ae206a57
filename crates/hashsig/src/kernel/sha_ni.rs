//! The x86 SHA extensions, with independent hashes interleaved to hide their latency.

#![allow(clippy::needless_range_loop)]

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{K, Kernel, chunk, chunk_mut};
use crate::jobs::{Job, Jobs};
use crate::message::{Message, Template};

/// Two streams keep the round unit busy, and a third no longer fits in 16 registers.
const STREAMS: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ShaNi(());

impl ShaNi {
    pub(crate) fn detect() -> Option<Self> {
        (is_x86_feature_detected!("sha") && is_x86_feature_detected!("sse4.1")).then_some(Self(()))
    }
}

impl Kernel for ShaNi {
    #[inline]
    fn run<const IN: usize, const OUT: usize>(
        self,
        template: &Template,
        buffer: &mut [u8],
        jobs: &mut impl Jobs,
        fewest: usize,
    ) {
        // SAFETY: the token proves SHA and SSE4.1.
        unsafe {
            if jobs.ready() >= STREAMS {
                run::<STREAMS, IN, OUT>(template, buffer, jobs, fewest.max(STREAMS));
            }
            if jobs.ready() >= fewest {
                run::<1, IN, OUT>(template, buffer, jobs, fewest);
            }
        }
    }

    fn digest(self, midstate: &[u32; 8], messages: &[Message<'_, 64>], out: &mut [[u8; 32]]) {
        let (groups, rest) = messages.as_chunks::<STREAMS>();
        let (groups_out, rest_out) = out.as_chunks_mut();
        // SAFETY: the token proves SHA and SSE4.1.
        unsafe {
            digest(midstate, groups, groups_out);
            digest::<1>(midstate, rest.as_chunks().0, rest_out.as_chunks_mut().0);
        }
    }
}

/// The working variables in the order that the round instruction wants, `a` and `c` on top.
#[derive(Clone, Copy)]
struct State {
    abef: __m128i,
    cdgh: __m128i,
}

#[target_feature(enable = "sha,sse4.1")]
fn run<const S: usize, const IN: usize, const OUT: usize>(
    template: &Template,
    buffer: &mut [u8],
    jobs: &mut impl Jobs,
    fewest: usize,
) {
    let midstate = to_state(&template.midstate);
    // SAFETY: both types are plain bytes of the same size.
    let common: [__m128i; 4] = unsafe { transmute(template.words) };
    // The first four words are the same in every job, and so are the first four rounds.
    let [started] = four_rounds([midstate], [common[0]], 0);

    while jobs.ready() >= fewest {
        let mut group = [Job::default(); S];
        let mut blocks = [common; S];
        for (job, block) in group.iter_mut().zip(&mut blocks) {
            *job = jobs.pop();
            let low = from_bytes(chunk(buffer, job.from));
            let high = match IN {
                16 => _mm_setzero_si128(),
                _ => from_bytes(chunk(buffer, job.from + 16)),
            };
            // The input starts six bytes into the second vector.
            let [word4, word5] = job.words().map(u64::from);
            let tweak = _mm_cvtsi64_si128((word4 | word5 << 32) as i64);
            block[1] = _mm_or_si128(tweak, swap_bytes(_mm_slli_si128::<6>(low)));
            block[2] = _mm_or_si128(block[2], swap_bytes(_mm_alignr_epi8::<10>(high, low)));
            block[3] = _mm_or_si128(block[3], swap_bytes(_mm_srli_si128::<10>(high)));
        }
        // SAFETY: this function has the same requirement.
        let states = unsafe { last_sixty_rounds([started; S], blocks) };
        for (job, state) in group.into_iter().zip(states) {
            let digest = to_digest(add(state, midstate));
            for part in 0..OUT / 16 {
                *chunk_mut(buffer, job.to + 16 * part) = digest[part];
            }
        }
    }
}

#[target_feature(enable = "sha,sse4.1")]
fn digest<const S: usize>(
    midstate: &[u32; 8],
    groups: &[[Message<'_, 64>; S]],
    out: &mut [[[u8; 32]; S]],
) {
    for (messages, out) in groups.iter().zip(out) {
        let mut states = [to_state(midstate); S];
        for index in 0..messages[0].blocks() {
            let mut blocks = [[_mm_setzero_si128(); 4]; S];
            for (message, block) in messages.iter().zip(&mut blocks) {
                let bytes = message.block(index);
                for part in 0..4 {
                    block[part] = swap_bytes(from_bytes(chunk(bytes, 16 * part)));
                }
            }
            let mut started = states;
            for (state, block) in started.iter_mut().zip(&blocks) {
                [*state] = four_rounds([*state], [block[0]], 0);
            }
            // SAFETY: this function has the same requirement.
            let mixed = unsafe { last_sixty_rounds(started, blocks) };
            for (state, mixed) in states.iter_mut().zip(mixed) {
                *state = add(*state, mixed);
            }
        }
        for (out, state) in out.iter_mut().zip(states) {
            out.copy_from_slice(to_digest(state).as_flattened());
        }
    }
}

/// Always inlined, which `#[target_feature]` does not allow, so that the streams stay in registers.
///
/// # Safety
///
/// The CPU must have SHA and SSE4.1.
#[inline(always)]
unsafe fn last_sixty_rounds<const S: usize>(
    mut states: [State; S],
    mut w: [[__m128i; 4]; S],
) -> [State; S] {
    macro_rules! unrolled {
        ($($quad:literal)*) => {$(
            let mut words = [w[0][0]; S];
            for stream in 0..S {
                let w = &mut w[stream];
                if $quad >= 4 {
                    w[$quad % 4] = extend([w[$quad % 4], w[($quad + 1) % 4], w[($quad + 2) % 4], w[($quad + 3) % 4]]);
                }
                words[stream] = w[$quad % 4];
            }
            states = four_rounds(states, words, $quad);
        )*};
    }
    // SAFETY: the caller has SHA and SSE4.1.
    unsafe {
        unrolled!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
    }
    states
}

#[inline]
#[target_feature(enable = "sha,sse4.1")]
fn four_rounds<const S: usize>(
    mut states: [State; S],
    mut words: [__m128i; S],
    quad: usize,
) -> [State; S] {
    let k = from_words(K.as_chunks().0[quad]);
    for (state, words) in states.iter_mut().zip(&mut words) {
        *words = _mm_add_epi32(*words, k);
        state.cdgh = _mm_sha256rnds2_epu32(state.cdgh, state.abef, *words);
    }
    for (state, words) in states.iter_mut().zip(words) {
        state.abef =
            _mm_sha256rnds2_epu32(state.abef, state.cdgh, _mm_shuffle_epi32::<0x0e>(words));
    }
    states
}

/// The next four words of the message schedule, from the last sixteen.
#[inline]
#[target_feature(enable = "sha,sse4.1")]
fn extend([a, b, c, d]: [__m128i; 4]) -> __m128i {
    let partial = _mm_add_epi32(_mm_sha256msg1_epu32(a, b), _mm_alignr_epi8::<4>(d, c));
    _mm_sha256msg2_epu32(partial, d)
}

#[inline]
#[target_feature(enable = "sse4.1")]
fn add(a: State, b: State) -> State {
    State {
        abef: _mm_add_epi32(a.abef, b.abef),
        cdgh: _mm_add_epi32(a.cdgh, b.cdgh),
    }
}

#[inline]
fn to_state(&[a, b, c, d, e, f, g, h]: &[u32; 8]) -> State {
    State {
        abef: from_words([f, e, b, a]),
        cdgh: from_words([h, g, d, c]),
    }
}

#[inline]
#[target_feature(enable = "sse4.1")]
fn to_digest(state: State) -> [[u8; 16]; 2] {
    let reverse = _mm_set_epi64x(0x00010203_04050607, 0x08090a0b_0c0d0e0f);
    let abcd = _mm_shuffle_epi8(_mm_unpackhi_epi64(state.cdgh, state.abef), reverse);
    let efgh = _mm_shuffle_epi8(_mm_unpacklo_epi64(state.cdgh, state.abef), reverse);
    // SAFETY: both types are plain bytes of the same size.
    unsafe { transmute([abcd, efgh]) }
}

#[inline]
#[target_feature(enable = "sse4.1")]
fn swap_bytes(words: __m128i) -> __m128i {
    _mm_shuffle_epi8(
        words,
        _mm_set_epi64x(0x0c0d0e0f_08090a0b, 0x04050607_00010203),
    )
}

#[inline(always)]
fn from_bytes(bytes: &[u8; 16]) -> __m128i {
    // SAFETY: both types are plain bytes of the same size.
    unsafe { transmute(*bytes) }
}

#[inline(always)]
fn from_words(words: [u32; 4]) -> __m128i {
    // SAFETY: both types are plain bytes of the same size.
    unsafe { transmute(words) }
}
