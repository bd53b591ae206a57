//! One lane in ordinary integers.

use super::Kernel;
use super::rounds::{self, Arithmetic};
use super::sliced::{self, Lanes};
use crate::jobs::Jobs;
use crate::message::{Message, Template};

#[derive(Clone, Copy)]
pub(crate) struct Portable;

impl Kernel for Portable {
    #[inline(never)]
    fn run<const IN: usize, const OUT: usize>(
        self,
        template: &Template,
        buffer: &mut [u8],
        jobs: &mut impl Jobs,
        fewest: usize,
    ) {
        sliced::run::<1, IN, OUT>(self, template, buffer, jobs, fewest);
    }

    fn digest(self, midstate: &[u32; 8], messages: &[Message<'_, 64>], out: &mut [[u8; 32]]) {
        sliced::digest(self, midstate, messages, out);
    }
}

impl Arithmetic for Portable {
    type Word = u32;
    type Vector = u32;

    #[inline(always)]
    fn splat(self, word: u32) -> u32 {
        word
    }

    #[inline(always)]
    fn add(self, a: u32, b: u32) -> u32 {
        a.wrapping_add(b)
    }

    #[inline(always)]
    fn xor(self, a: u32, b: u32) -> u32 {
        a ^ b
    }

    #[inline(always)]
    fn and(self, a: u32, b: u32) -> u32 {
        a & b
    }

    #[inline(always)]
    fn shift_left(self, a: u32, bits: u32) -> u32 {
        a << bits
    }

    #[inline(always)]
    fn shift_right(self, a: u32, bits: u32) -> u32 {
        a >> bits
    }

    #[inline(always)]
    fn rotate_right(self, a: u32, bits: u32) -> u32 {
        a.rotate_right(bits)
    }
}

impl Lanes<1> for Portable {
    #[inline(always)]
    fn load(self, [word]: [u32; 1]) -> u32 {
        word
    }

    #[inline(always)]
    fn gather(self, [chunk]: [&[u8; 16]; 1]) -> [u32; 4] {
        std::array::from_fn(|i| u32::from_be_bytes(chunk.as_chunks().0[i]))
    }

    #[inline(always)]
    fn scatter(self, words: [u32; 4]) -> [[u8; 16]; 1] {
        let mut chunk = [0; 16];
        chunk.copy_from_slice(words.map(u32::to_be_bytes).as_flattened());
        [chunk]
    }

    #[inline(never)]
    fn compress(self, state: &mut [u32; 8], block: &[u32; 16]) {
        rounds::compress(self, state, block);
    }
}
