//! The frames on a stream. Each starts with one byte for its kind, and three for a count.

/// The peer broke the protocol. That ends one stream, and not its tunnel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the peer {0}")]
pub(crate) struct Violation(pub(super) &'static str);

#[derive(Debug)]
pub(super) enum Frame<'a> {
    /// The parser yields a long payload in several parts.
    Payload(&'a [u8]),
    End,
    /// The receiver has passed on this many more bytes. None means that earlier ones are moving.
    Taken(u32),
    /// The receiver enlarges the window.
    Grow(u32),
    /// The sender gives part of the window back.
    Shrink(u32),
}

impl Frame<'_> {
    pub(super) fn encode(&self) -> Vec<u8> {
        let (kind, count, payload) = match *self {
            Self::Payload(bytes) => (PAYLOAD, bytes.len() as u32, bytes),
            Self::End => (PAYLOAD, 0, &[][..]),
            Self::Taken(count) => (TAKEN, count, &[][..]),
            Self::Grow(count) => (GROW, count, &[][..]),
            Self::Shrink(count) => (SHRINK, count, &[][..]),
        };
        debug_assert!(count <= MAX_COUNT);
        [&(kind << 24 | count).to_be_bytes(), payload].concat()
    }
}

#[derive(Default)]
pub(super) struct Parser {
    header: u32,
    header_len: u8,
    /// What is left of the current payload.
    remaining: usize,
}

impl Parser {
    /// Takes the next frame off `input`, or else all of `input`.
    pub(super) fn next<'a>(
        &mut self,
        input: &mut &'a [u8],
    ) -> Result<Option<Frame<'a>>, Violation> {
        while let Some((first, rest)) = input.split_first() {
            if self.remaining > 0 {
                let payload;
                (payload, *input) = input.split_at(input.len().min(self.remaining));
                self.remaining -= payload.len();
                return Ok(Some(Frame::Payload(payload)));
            }
            *input = rest;
            self.header = self.header << 8 | u32::from(*first);
            self.header_len = (self.header_len + 1) % 4;
            if self.header_len > 0 {
                continue;
            }
            match (self.header >> 24, self.header & MAX_COUNT) {
                (PAYLOAD, 0) => return Ok(Some(Frame::End)),
                (PAYLOAD, length) => self.remaining = length as usize,
                (TAKEN, count) => return Ok(Some(Frame::Taken(count))),
                (GROW, count) => return Ok(Some(Frame::Grow(count))),
                (SHRINK, count) => return Ok(Some(Frame::Shrink(count))),
                _ => return Err(Violation("sent an unknown kind of frame")),
            }
        }
        Ok(None)
    }
}

const PAYLOAD: u32 = 0;
const TAKEN: u32 = 1;
const GROW: u32 = 2;
const SHRINK: u32 = 3;
const MAX_COUNT: u32 = (1 << 24) - 1;
