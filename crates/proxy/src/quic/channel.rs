//! The protocol on one stream of a tunnel, with no I/O. docs/spec/tunnel.md has the wire format.
//!
//! QUIC's own signals cannot mark how a connection ended: quinn finishes a stream that is dropped,
//! which would make a failure look complete, and a reset discards the bytes before it. So bytes
//! travel in frames, and an empty frame is the clean end.
//!
//! Nor can QUIC's flow control keep streams apart. Bytes that we leave unread count against the
//! whole tunnel, and quinn closes the tunnel if one stream's bytes lie in too many pieces. So we
//! take everything from quinn at once, and each stream has a window of its own.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use self::frame::{Frame, Parser};
use self::reorder::Reorder;
use self::window::{ReceiveWindow, SendWindow};
use crate::buffer::{Chunk, Size};

pub(crate) use self::frame::Violation;
pub(crate) use self::window::Budget;

mod frame;
mod reorder;
mod window;

pub(crate) struct Channel {
    reorder: Reorder,
    incoming: Incoming,
    send: SendWindow,
    receive: ReceiveWindow,
    /// How many times the peer has said that our bytes are moving.
    receipts: u64,
}

impl Channel {
    /// The stream's window may grow at the expense of `budget`, which a tunnel's streams share.
    pub(crate) fn new(budget: &Arc<Budget>) -> Self {
        Self {
            reorder: Reorder::default(),
            incoming: Incoming::default(),
            send: SendWindow::new(),
            receive: ReceiveWindow::new(budget.clone()),
            receipts: 0,
        }
    }

    /// Takes in the stream's bytes at `offset`. Pieces may come in any order, but only once.
    pub(crate) fn receive(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Violation> {
        let window = self.receive.size();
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

    /// The client's request or the server's answer, which comes before the frames.
    pub(crate) fn first_byte(&self) -> Option<u8> {
        self.incoming.first_byte
    }

    /// The next of the peer's payload.
    pub(crate) fn take(&mut self, round_trip: impl FnOnce() -> Duration) -> Option<Chunk> {
        let chunk = self.incoming.payload.pop_front()?;
        self.receive.take(chunk.bytes().len() as u32, round_trip);
        Some(chunk)
    }

    /// Whether the peer's clean end has arrived, perhaps behind payload that is not taken yet.
    pub(crate) fn has_ended(&self) -> bool {
        self.incoming.ended
    }

    /// Frames as many of `bytes` as the peer has room for, if any, and says how many that was.
    pub(crate) fn frame(&mut self, bytes: &[u8]) -> Option<(Vec<u8>, usize)> {
        let wanted = bytes.len().min(Size::Usual.bytes());
        let count = self.send.spend(wanted as u32) as usize;
        (count > 0).then(|| (Frame::Payload(&bytes[..count]).encode(), count))
    }

    pub(crate) fn end_frame() -> Vec<u8> {
        Frame::End.encode()
    }

    /// The frames about windows that are due to be sent. Mostly there are none.
    pub(crate) fn window_frames(&mut self) -> Vec<u8> {
        let frames = [
            self.receive.growth().map(Frame::Grow),
            self.receive.receipt().map(Frame::Taken),
            self.send.shrinkage().map(Frame::Shrink),
        ];
        (frames.iter().flatten().flat_map(Frame::encode)).collect()
    }

    /// Tells the peer whether its bytes have `moved` beyond us, and whether some are `waiting`.
    pub(crate) fn report(&mut self, moved: bool, waiting: bool) {
        self.receive.report(moved, waiting);
    }

    /// A number that changes when our bytes move on at the far end, and whether some have yet to.
    pub(crate) fn look(&mut self) -> (u64, bool) {
        self.send.shrink_if_idle();
        (self.receipts, self.send.is_waiting())
    }

    fn parse(&mut self, mut bytes: &[u8]) -> Result<(), Violation> {
        let incoming = &mut self.incoming;
        if incoming.first_byte.is_none() {
            incoming.first_byte = bytes.split_off_first().copied();
        }
        while let Some(frame) = incoming.parser.next(&mut bytes)? {
            match frame {
                Frame::Payload(_) | Frame::End if incoming.ended => {
                    return Err(Violation("went on after its end"));
                }
                Frame::End => incoming.ended = true,
                Frame::Payload(bytes) => {
                    self.receive.admit(bytes.len() as u32)?;
                    incoming.store(bytes);
                }
                Frame::Taken(count) => {
                    self.send.refund(count)?;
                    self.receipts += 1;
                }
                Frame::Grow(count) => self.send.grow(count)?,
                Frame::Shrink(count) => self.receive.shrink(count)?,
            }
        }
        Ok(())
    }
}

#[derive(Default)]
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

#[cfg(test)]
mod tests;
