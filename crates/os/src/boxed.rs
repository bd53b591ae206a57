//! A box for the secrets that other libraries keep in types of their own.

use std::alloc::{Layout, handle_alloc_error};
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::{Mutex, MutexGuard};
use std::{fmt, ptr};

use crate::ForkLocal;
use crate::secret::{CACHE_LINE, InChild, SecretBytes};

/// Like a `Box`, but its memory is wiped when the value leaves, and on Linux is left out of core
/// dumps. That covers the value's own bytes, not what it points to or the stack it came by.
///
/// The memory is reused, so that a box seldom costs a system call.
pub struct SecretBox<T: ?Sized> {
    value: *mut T,
    /// Where `value` points. Nothing looks at these bytes while the value is there.
    block: ManuallyDrop<SecretBytes>,
}

impl<T> SecretBox<T> {
    /// Moves `value` in. It does not compile for a type aligned to more than 64 bytes.
    pub fn new(value: T) -> Self {
        let block = take_block::<T>(Layout::new::<T>());
        let place = block.start().cast::<T>();
        // SAFETY: the block is ours alone, and has a `T`'s size and alignment.
        unsafe { place.write(value) };
        Self {
            value: place,
            block: ManuallyDrop::new(block),
        }
    }

    /// Moves the value out.
    pub fn into_inner(self) -> T {
        let mut this = ManuallyDrop::new(self);
        // SAFETY: `drop` will not run, so the value and the block are each taken once.
        unsafe {
            let value = this.value.read();
            return_block(ManuallyDrop::take(&mut this.block));
            value
        }
    }
}

impl<T: Copy> From<&[T]> for SecretBox<[T]> {
    fn from(items: &[T]) -> Self {
        let block = take_block::<T>(Layout::for_value(items));
        let place = block.start().cast::<T>();
        // SAFETY: the block is ours alone, and has the slice's size and alignment.
        unsafe { place.copy_from_nonoverlapping(items.as_ptr(), items.len()) };
        Self {
            value: ptr::slice_from_raw_parts_mut(place, items.len()),
            block: ManuallyDrop::new(block),
        }
    }
}

impl<T: ?Sized> Deref for SecretBox<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the value is there for as long as the box is, in the child of a `fork` too.
        unsafe { &*self.value }
    }
}

impl<T: ?Sized> Drop for SecretBox<T> {
    fn drop(&mut self) {
        // SAFETY: neither the value nor the block is used again.
        unsafe {
            self.value.drop_in_place();
            return_block(ManuallyDrop::take(&mut self.block));
        }
    }
}

impl<T: ?Sized> fmt::Debug for SecretBox<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SecretBox").finish_non_exhaustive()
    }
}

// SAFETY: it owns its value, as a `Box` does.
unsafe impl<T: ?Sized + Send> Send for SecretBox<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: ?Sized + Sync> Sync for SecretBox<T> {}

fn take_block<T>(layout: Layout) -> SecretBytes {
    const { assert!(align_of::<T>() <= CACHE_LINE) };
    let mut spare = spare_blocks();
    let found = spare.iter().rposition(|block| block.len() == layout.size());
    if let Some(block) = found.and_then(|index| spare.remove(index)) {
        return block;
    }
    drop(spare);
    let mapped = SecretBytes::sharing(BLOCKS_IN_A_MAPPING, layout.size(), InChild::Copy);
    let mut blocks = mapped.into_iter().flatten();
    let first = blocks.next().unwrap_or_else(|| handle_alloc_error(layout));
    blocks.for_each(keep_blank);
    first
}

fn return_block(mut block: SecretBytes) {
    block.wipe();
    keep_blank(block);
}

fn keep_blank(block: SecretBytes) {
    let mut spare = spare_blocks();
    let oldest = (spare.len() == MAX_SPARE_BLOCKS).then(|| spare.pop_front());
    spare.push_back(block);
    // Dropping a block may unmap, which is too slow to do under the lock.
    drop(spare);
    drop(oldest);
}

fn spare_blocks() -> MutexGuard<'static, VecDeque<SecretBytes>> {
    static SPARE: ForkLocal<Mutex<VecDeque<SecretBytes>>> = ForkLocal::empty();
    let spare = SPARE.get_or_make(|_| Mutex::new(VecDeque::with_capacity(MAX_SPARE_BLOCKS)));
    crate::sync::lock(spare)
}

const BLOCKS_IN_A_MAPPING: usize = 16;
const MAX_SPARE_BLOCKS: usize = 256;
