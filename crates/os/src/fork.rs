//! Noticing a `fork`, with no system call and no lock that the parent might have held.

use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};

use crate::secret::{InChild, Mapping};

/// A number that stays the same within a process, and is greater in the child of a `fork`.
///
/// It lives in a page that Linux zeroes in every child, however the child was made. A
/// `pthread_atfork` handler does the same for other systems, where a raw system call goes unseen.
#[inline]
pub fn fork_generation() -> u64 {
    // SAFETY: `MARK` is null, or points to a word that is never freed.
    let mark = unsafe { MARK.load(Acquire).as_ref() }.unwrap_or_else(install_mark);
    match mark.load(Acquire) {
        0 => next_generation(mark),
        generation => generation,
    }
}

/// A value that each process has for itself.
///
/// Only the forking thread lives on in a child, so a lock that another thread held stays locked for
/// ever, over data that may be half changed. The child therefore gets a new value, and never drops
/// its copy of the parent's.
pub struct ForkLocal<T> {
    current: AtomicPtr<Stamped<T>>,
    // Threads share the value, and any of them may make or drop it: the bounds of an `Arc`.
    bounds: PhantomData<std::sync::Arc<T>>,
}

impl<T> ForkLocal<T> {
    /// Makes `value` the calling process's.
    pub fn new(value: T) -> Self {
        Self {
            current: AtomicPtr::new(Stamped::boxed(value)),
            bounds: PhantomData,
        }
    }

    /// One with no value yet, for a static, to be read with [`Self::get_or_make`].
    ///
    /// Use this in place of a `OnceLock`, which hangs a child that was forked while it was being set.
    pub const fn empty() -> Self {
        Self {
            current: AtomicPtr::new(ptr::null_mut()),
            bounds: PhantomData,
        }
    }

    /// This process's value. After a `fork`, `renew` makes it from the parent's, on whose locks it
    /// must not wait. If threads race to do so, one result is kept and the others are dropped.
    ///
    /// # Panics
    /// If it was made by [`Self::empty`] and has no value yet.
    #[inline]
    pub fn get(&self, renew: impl FnOnce(&T) -> T) -> &T {
        self.get_or_make(|parents| renew(parents.expect("`new` stored a value")))
    }

    /// As [`Self::get`], but `make` also makes the very first value, from `None`.
    #[inline]
    pub fn get_or_make(&self, make: impl FnOnce(Option<&T>) -> T) -> &T {
        let current = self.current.load(Acquire);
        // SAFETY: a box that has been stored is freed only in `drop`.
        let stamped = unsafe { current.as_ref() };
        if let Some(stamped) = stamped.filter(|stamped| stamped.generation == fork_generation()) {
            return &stamped.value;
        }
        let new = Stamped::boxed(make(stamped.map(|parents| &parents.value)));
        let kept = match self.current.compare_exchange(current, new, AcqRel, Acquire) {
            Ok(_) => new,
            Err(winner) => {
                // SAFETY: `new` came from `Box::into_raw` above and was never shared.
                drop(unsafe { Box::from_raw(new) });
                winner
            }
        };
        // SAFETY: `kept` has been stored, so it too lives until `drop`.
        unsafe { &(*kept).value }
    }
}

impl<T> Drop for ForkLocal<T> {
    fn drop(&mut self) {
        let current = *self.current.get_mut();
        // SAFETY: `current` is null or came from `Box::into_raw`, and no borrow of `self` is left.
        unsafe {
            if !current.is_null() && (*current).generation == fork_generation() {
                drop(Box::from_raw(current));
            }
        }
    }
}

struct Stamped<T> {
    generation: u64,
    value: T,
}

impl<T> Stamped<T> {
    fn boxed(value: T) -> *mut Self {
        let generation = fork_generation();
        Box::into_raw(Box::new(Self { generation, value }))
    }
}

/// The word that holds this process's generation, or zero if it has not been given one.
static MARK: AtomicPtr<AtomicU64> = AtomicPtr::new(ptr::null_mut());

#[cold]
fn next_generation(mark: &AtomicU64) -> u64 {
    // Unlike the mark, this is inherited, so a child counts on from its ancestors.
    static LAST: AtomicU64 = AtomicU64::new(0);
    let next = LAST.fetch_add(1, AcqRel) + 1;
    mark.compare_exchange(0, next, AcqRel, Acquire)
        .map_or_else(|winner| winner, |_| next)
}

/// Not a `Once`, which would hang a child that was forked while it ran. Racing threads each
/// register the handler, which is harmless.
#[cold]
fn install_mark() -> &'static AtomicU64 {
    static WITHOUT_A_PAGE: AtomicU64 = AtomicU64::new(0);
    // SAFETY: the handler only stores to an atomic, which is allowed in a child.
    let status = unsafe { libc::pthread_atfork(None, None, Some(clear_mark)) };
    assert_eq!(status, 0, "out of memory for a fork handler");
    let page = Mapping::secret(size_of::<AtomicU64>(), InChild::Zero).ok();
    let word = match &page {
        Some(page) => page.start.cast(),
        None => ptr::from_ref(&WITHOUT_A_PAGE).cast_mut(),
    };
    let kept = match MARK.compare_exchange(ptr::null_mut(), word, AcqRel, Acquire) {
        Ok(_) => {
            std::mem::forget(page);
            word
        }
        Err(winner) => winner,
    };
    // SAFETY: `kept` is a static, or the start of a zeroed page that is never unmapped.
    unsafe { &*kept }
}

extern "C" fn clear_mark() {
    // SAFETY: as in `fork_generation`.
    if let Some(mark) = unsafe { MARK.load(Acquire).as_ref() } {
        mark.store(0, Release);
    }
}
