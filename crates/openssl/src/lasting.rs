//! A thread's place for a value that is passed from one call to the next.

use std::cell::Cell;
use std::mem::ManuallyDrop;

/// It has no destructor, because a thread-local with one is gone by the time that the host's exit
/// handlers run, and those may still use TLS.
pub(crate) struct Lasting<T>(ManuallyDrop<Cell<Option<T>>>);

impl<T> Lasting<T> {
    pub(crate) const fn empty() -> Self {
        Self(ManuallyDrop::new(Cell::new(None)))
    }

    pub(crate) fn put(&self, value: T) {
        self.0.set(Some(value));
    }

    pub(crate) fn take(&self) -> Option<T> {
        self.0.take()
    }
}
