//! The protocol on one stream of a tunnel, with no I/O. docs/spec/tunnel.md has the wire format.
//!
//! QUIC's own signals cannot mark how a connection ended: quinn finishes a stream that is dropped,
//! which would make a failure look complete, and a reset discards the bytes before it. So bytes
//! travel in frames, and an empty frame is the clean end.
//!
//! Nor can QUIC's flow control keep streams apart. Bytes that we leave unread count against the
//! whole tunnel, and quinn closes the tunnel if one stream's bytes lie in too many pieces. So in
//! version 2 we take everything from quinn at once, and each stream has a window of its own.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use self::frame::{Frame, Parser};
use self::reorder::Reorder;
use self::window::{ReceiveWindow, SendWindow};
use crate::buffer::{Chunk, Size};

pub(crate) use self::frame::{Version, Violation};
pub(crate) use self::window::Budget;

mod frame;
mod reorder;
mod window;

pub(crate) struct Channel {
    reorder: Reorder,
    incoming: Incoming,
    /// Version 1 has no windows.
    windows: Option<Windows>,
    /// How many times the peer has said that our bytes are moving.
    receipts: u64,
}

impl Channel {
    /// The stream's window may grow at the expense of `budget`, which a tunnel's streams share.
    pub(crate) fn new(version: Version, budget: &Arc<Budget>) -> Self {
        let windows = (version == Version::Two).then(|| Windows {
            send: SendWindow::new(),
            receive: ReceiveWindow::new(budget.clone()),
        });
        Self {
            reorder: Reorder::default(),
            incoming: Incoming {
                first_byte: None,
                parser: Parser::new(version),
                payload: VecDeque::new(),
                ended: false,
            },
            windows,
            receipts: 0,
        }
    }

    /// Takes in the stream's bytes at `offset`. Pieces may come in any order, but only once.
    pub(crate) fn receive(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Violation> {
        let window = self.windows.as_ref().map_or(0, |it| it.receive.size());
        // The second half allows for the frames' headers.
        if !self.reorder.is_next(offset, bytes, 2 * window as usize)? {
            return Ok(());
        }
        self.parse(bytes)?;
        while let Some(bytes) = self.reorder.pop() {
            self.parse(&bytes)?;
        }
        Ok(())
    }

    /// Whether more bytes should be taken from QUIC. In version 1, leaving them there is the only
    /// way to hold the peer back.
    pub(crate) fn is_hungry(&self) -> bool {
        self.windows.is_some() || (self.incoming.payload.len() < 2 && !self.incoming.ended)
    }

    /// The client's request or the server's answer, which comes before the frames.
    pub(crate) fn first_byte(&self) -> Option<u8> {
        self.incoming.first_byte
    }

    /// The next of the peer's payload.
    pub(crate) fn take(&mut self, round_trip: impl FnOnce() -> Duration) -> Option<Chunk> {
        let chunk = self.incoming.payload.pop_front()?;
        if let Some(windows) = &mut self.windows {
            let count = chunk.bytes().len() as u32;
            windows.receive.take(count, round_trip);
        }
        Some(chunk)
    }

    /// Whether the peer's clean end has arrived, perhaps behind payload that is not taken yet.
    pub(crate) fn has_ended(&self) -> bool {
        self.incoming.ended
    }

    /// Frames as many of `bytes` as the peer has room for, if any, and says how many that was.
    pub(crate) fn frame(&mut self, bytes: &[u8]) -> Option<(Vec<u8>, usize)> {
        let mut count = bytes.len().min(Size::Usual.bytes());
        if let Some(windows) = &mut self.windows {
            count = windows.send.spend(count as u32) as usize;
        }
        (count > 0).then(|| (Frame::Payload(&bytes[..count]).encode(), count))
    }

    pub(crate) fn end_frame() -> Vec<u8> {
        Frame::End.encode()
    }

    /// The frames about windows that are due to be sent. Mostly there are none.
    pub(crate) fn window_frames(&mut self) -> Vec<u8> {
        let Some(Windows { send, receive }) = &mut self.windows else {
            return Vec::new();
        };
        let frames = [
            receive.growth().map(Frame::Grow),
            receive.receipt().map(Frame::Taken),
            send.shrinkage().map(Frame::Shrink),
        ];
        (frames.iter().flatten().flat_map(Frame::encode)).collect()
    }

    /// Tells the peer whether its bytes have `moved` beyond us, and whether some are `waiting`.
    pub(crate) fn report(&mut self, moved: bool, waiting: bool) {
        if let Some(windows) = &mut self.windows {
            windows.receive.report(moved, waiting);
        }
    }

    /// A number that changes when our bytes move on at the far end, and whether some have yet to.
    pub(crate) fn look(&mut self) -> (u64, bool) {
        let Some(Windows { send, .. }) = &mut self.windows else {
            return (0, false);
        };
        send.shrink_if_idle();
        (self.receipts, send.is_waiting())
    }

    fn parse(&mut self, mut bytes: &[u8]) -> Result<(), Violation> {
        let incoming = &mut self.incoming;
        if incoming.first_byte.is_none() {
            incoming.first_byte = bytes.split_off_first().copied();
        }
        while let Some(frame) = incoming.parser.next(&mut bytes)? {
            match (frame, &mut self.windows) {
                (Frame::Payload(_) | Frame::End, _) if incoming.ended => {
                    return Err(Violation("went on after its end"));
                }
                (Frame::End, _) => incoming.ended = true,
                (Frame::Payload(bytes), windows) => {
                    if let Some(windows) = windows {
                        windows.receive.admit(bytes.len() as u32)?;
                    }
                    incoming.store(bytes);
                }
                (Frame::Taken(count), Some(windows)) => {
                    windows.send.refund(count)?;
                    self.receipts += 1;
                }
                (Frame::Grow(count), Some(windows)) => windows.send.grow(count)?,
                (Frame::Shrink(count), Some(windows)) => windows.receive.shrink(count)?,
                (_, None) => return Err(Violation("sent a frame of another version")),
            }
        }
        Ok(())
    }
}

struct Incoming {
    first_byte: Option<u8>,
    parser: Parser,
    /// All but the last are full, however small the frames were.
    payload: VecDeque<Chunk>,
    ended: bool,
}

impl Incoming {
    fn store(&mut self, mut bytes: &[u8]) {
        if let Some(last) = self.payload.back_mut() {
            bytes = last.append(bytes);
        }
        while !bytes.is_empty() {
            let mut chunk = Chunk::empty(Size::Usual);
            bytes = chunk.append(bytes);
            self.payload.push_back(chunk);
        }
    }
}

struct Windows {
    send: SendWindow,
    receive: ReceiveWindow,
}

#[cfg(test)]
mod tests;
