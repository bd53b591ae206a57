//! Holds the bytes that arrive after a lost packet, until it has been sent again.

use std::collections::BTreeMap;

use super::frame::Violation;

#[derive(Default)]
pub(super) struct Reorder {
    /// The offset of the first byte that has not been passed on.
    next: u64,
    /// Runs of bytes beyond it, by their offsets.
    early: BTreeMap<u64, Vec<u8>>,
    /// Their bytes, and [`RUN_COST`] for each.
    cost: usize,
}

impl Reorder {
    /// Says whether `bytes` come next. If not, it keeps them, up to a cost of `limit` in all.
    pub(super) fn is_next(
        &mut self,
        offset: u64,
        bytes: &[u8],
        limit: usize,
    ) -> Result<bool, Violation> {
        if offset == self.next {
            self.next += bytes.len() as u64;
            return Ok(true);
        }
        match self.early.range_mut(..offset).next_back() {
            Some((start, run)) if start + run.len() as u64 == offset => run.extend(bytes),
            _ => {
                self.early.insert(offset, bytes.into());
                self.cost += RUN_COST;
            }
        }
        self.cost += bytes.len();
        match self.cost <= limit {
            true => Ok(false),
            false => Err(Violation("sent too much out of order")),
        }
    }

    /// Kept bytes whose turn has come.
    pub(super) fn pop(&mut self) -> Option<Vec<u8>> {
        let run = self.early.remove(&self.next)?;
        self.next += run.len() as u64;
        self.cost -= run.len() + RUN_COST;
        Some(run)
    }
}

/// About what the map and the allocator spend on a run.
const RUN_COST: usize = 64;
