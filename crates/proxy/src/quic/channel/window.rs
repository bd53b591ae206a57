//! How many bytes one direction of a stream may have that its receiver has not passed on.
//!
//! Every stream has a small window by right, so that none can hold up another. One whose reader
//! keeps up borrows more from its tunnel's budget, and gives that back when it falls idle.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use tokio::time::Instant;

use super::frame::Violation;

/// The bytes that a tunnel has left for windows to grow by.
#[derive(Debug)]
pub(crate) struct Budget(AtomicU32);

impl Budget {
    /// Lends at most an eighth of what is left, so that the first streams cannot take it all.
    fn borrow(&self, count: u32) -> bool {
        let lend = |left: u32| (count <= left / 8).then(|| left - count);
        (self.0)
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, lend)
            .is_ok()
    }

    fn repay(&self, count: u32) {
        self.0.fetch_add(count, Ordering::Relaxed);
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self(BUDGET.into())
    }
}

pub(super) struct SendWindow {
    size: u32,
    /// Sent, and not yet reported as taken.
    outstanding: u32,
    used_since_look: bool,
    /// Given up, which the peer has yet to be told.
    shrinkage: u32,
}

impl SendWindow {
    pub(super) fn new() -> Self {
        Self {
            size: MIN_WINDOW,
            outstanding: 0,
            used_since_look: false,
            shrinkage: 0,
        }
    }

    /// Uses up room for at most `wanted` bytes, and says for how many.
    pub(super) fn spend(&mut self, wanted: u32) -> u32 {
        let count = wanted.min(self.size - self.outstanding);
        self.outstanding += count;
        self.used_since_look = true;
        count
    }

    pub(super) fn refund(&mut self, count: u32) -> Result<(), Violation> {
        let left = self.outstanding.checked_sub(count);
        self.outstanding = left.ok_or(Violation("took more than was sent"))?;
        Ok(())
    }

    pub(super) fn grow(&mut self, count: u32) -> Result<(), Violation> {
        if self.size + self.shrinkage + count > MAX_WINDOW {
            return Err(Violation("made the window too large"));
        }
        self.size += count;
        Ok(())
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.outstanding > 0
    }

    pub(super) fn shrink_if_idle(&mut self) {
        if !mem::take(&mut self.used_since_look) && !self.is_waiting() {
            self.shrinkage += mem::replace(&mut self.size, MIN_WINDOW) - MIN_WINDOW;
        }
    }

    pub(super) fn shrinkage(&mut self) -> Option<u32> {
        Some(mem::take(&mut self.shrinkage)).filter(|count| *count > 0)
    }
}

pub(super) struct ReceiveWindow {
    budget: Arc<Budget>,
    size: u32,
    /// Received, and not yet reported as taken.
    held: u32,
    /// The part of that which the relay has taken, and which no receipt covers yet.
    taken: u32,
    /// What the peer has yet to be told.
    receipt: Option<u32>,
    growth: u32,
    /// When the relay last finished a quarter of the window.
    last_quarter: Option<Instant>,
}

impl ReceiveWindow {
    pub(super) fn new(budget: Arc<Budget>) -> Self {
        Self {
            budget,
            size: MIN_WINDOW,
            held: 0,
            taken: 0,
            receipt: None,
            growth: 0,
            last_quarter: None,
        }
    }

    pub(super) fn size(&self) -> u32 {
        self.size
    }

    pub(super) fn admit(&mut self, count: u32) -> Result<(), Violation> {
        if self.held + count > self.size {
            return Err(Violation("overran its window"));
        }
        self.held += count;
        Ok(())
    }

    /// Notes that the relay has taken `count` bytes. The window doubles if it is what limits the
    /// stream, which shows as a quarter of it being taken within about a round trip.
    pub(super) fn take(&mut self, count: u32, round_trip: impl FnOnce() -> Duration) {
        self.taken += count;
        if self.taken < self.size / 4 {
            return;
        }
        self.write_receipt(true);
        let now = Instant::now();
        let is_quick = (self.last_quarter.replace(now))
            .is_some_and(|last| now - last <= round_trip() * 3 / 2 + SCHEDULING_DELAY);
        if is_quick && 2 * self.size <= MAX_WINDOW && self.budget.borrow(self.size) {
            self.growth += self.size;
            self.size *= 2;
        }
    }

    pub(super) fn report(&mut self, moved: bool, waiting: bool) {
        if moved || (!waiting && self.taken > 0) {
            self.write_receipt(waiting);
        }
    }

    pub(super) fn shrink(&mut self, count: u32) -> Result<(), Violation> {
        if MIN_WINDOW.max(self.held) + self.growth + count > self.size {
            return Err(Violation("gave back more than it had"));
        }
        self.size -= count;
        self.budget.repay(count);
        Ok(())
    }

    pub(super) fn receipt(&mut self) -> Option<u32> {
        let count = self.receipt.take()?;
        self.held -= count;
        Some(count)
    }

    pub(super) fn growth(&mut self) -> Option<u32> {
        Some(mem::take(&mut self.growth)).filter(|count| *count > 0)
    }

    /// While bytes may be `waiting` for the reader beyond us, one stays off the receipt. That is
    /// how the peer knows that the stream is not silent.
    fn write_receipt(&mut self, waiting: bool) {
        let count = self.taken.saturating_sub(waiting.into());
        self.taken -= count;
        *self.receipt.get_or_insert(0) += count;
    }
}

impl Drop for ReceiveWindow {
    fn drop(&mut self) {
        self.budget.repay(self.size - MIN_WINDOW);
    }
}

pub(super) const MIN_WINDOW: u32 = 64 << 10;
pub(super) const MAX_WINDOW: u32 = 2 << 20;
pub(super) const BUDGET: u32 = 32 << 20;
/// On a fast link it is the two processes that keep the window waiting, and not the network.
const SCHEDULING_DELAY: Duration = Duration::from_millis(5);
