//! SHA-2 padding for an address and an input that follow the seed's block.

use sha2::block_api::compress512;

use crate::Address;

/// What all the one-block hashes of a schedule have in common.
pub(crate) struct Template {
    pub(crate) midstate: [u32; 8],
    /// The padded block, with zeros for the input and for the address's last two fields.
    pub(crate) words: [u32; 16],
}

impl Template {
    /// For inputs of `len` bytes, at most 32.
    #[inline]
    pub(crate) fn new(midstate: [u32; 8], address: Address, len: usize) -> Self {
        let end = Address::LEN + len;
        let mut words = [0; 16];
        words[..4].copy_from_slice(&address.prefix());
        words[end / 4] = 0x8000_0000 >> (8 * (end % 4));
        words[15] = 8 * (64 + end as u32);
        Self { midstate, words }
    }
}

/// A padded message in blocks of `B` bytes. Only its two ends are copied.
#[derive(Clone, Copy)]
pub(crate) struct Message<'a, const B: usize> {
    /// The blocks that are not in `body`: the first, and up to two more at the end.
    ends: [[u8; B]; 3],
    ends_used: usize,
    body: &'a [[u8; B]],
}

impl<'a, const B: usize> Message<'a, B> {
    pub(crate) const EMPTY: Self = Self {
        ends: [[0; B]; 3],
        ends_used: 0,
        body: &[],
    };

    #[inline]
    pub(crate) fn new(address: Address, input: &'a [u8]) -> Self {
        let (head, rest) = input.split_at(input.len().min(B - Address::LEN));
        let (body, tail) = rest.as_chunks();
        let mut ends = [[0; B]; 3];
        let bytes = ends.as_flattened_mut();
        let mut at = 0;
        for part in [&address.to_bytes(), head, tail, &[0x80]] {
            bytes[at..][..part.len()].copy_from_slice(part);
            at += part.len();
        }
        // The length field takes an eighth of a block in both SHA-256 and SHA-512.
        let ends_used = (at + B / 8).div_ceil(B);
        let bits = 8 * (B + Address::LEN + input.len()) as u64;
        ends[ends_used - 1][B - 8..].copy_from_slice(&bits.to_be_bytes());
        Self {
            ends,
            ends_used,
            body,
        }
    }

    #[inline(always)]
    pub(crate) fn blocks(&self) -> usize {
        self.ends_used + self.body.len()
    }

    #[inline(always)]
    pub(crate) fn block(&self, index: usize) -> &[u8; B] {
        match index {
            0 => &self.ends[0],
            _ if index <= self.body.len() => &self.body[index - 1],
            _ => &self.ends[index - self.body.len()],
        }
    }
}

impl Message<'_, 128> {
    /// The first half of the digest that continues from `state`.
    pub(crate) fn sha512(&self, mut state: [u64; 8]) -> [u8; 32] {
        for run in [&self.ends[..1], self.body, &self.ends[1..self.ends_used]] {
            if !run.is_empty() {
                compress512(&mut state, run);
            }
        }
        let mut digest = [0; 32];
        for (bytes, word) in digest.as_chunks_mut().0.iter_mut().zip(state) {
            *bytes = word.to_be_bytes();
        }
        digest
    }
}
