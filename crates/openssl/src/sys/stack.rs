//! Room on the stack for our cryptography, which needs far more than OpenSSL's.
//!
//! A host may call from a small thread, or from one of OpenSSL's asynchronous jobs, which have 32 KiB.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;

use corosensei::stack::DefaultStack;

/// Runs `work` on this stack if it has room, and else on a new one.
pub(crate) fn with_room<T>(work: impl FnOnce() -> T) -> Option<T> {
    #[inline(never)]
    fn in_own_frame<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
    match has_room() {
        true => Some(in_own_frame(work)),
        false => Some(corosensei::on_stack(DefaultStack::new(ROOM).ok()?, work)),
    }
}

/// The first call on a process's main thread is slow. Children of a `fork` inherit its result.
pub(crate) fn has_room() -> bool {
    thread_local! {
        static STACK: Range<usize> = threads_stack().unwrap_or_default();
    }
    let here = 0_u8;
    let here = ptr::from_ref(&here).addr();
    STACK.with(|stack| stack.contains(&here) && here - stack.start >= ROOM)
}

fn threads_stack() -> Option<Range<usize>> {
    let mut attributes = MaybeUninit::uninit();
    let (mut start, mut len) = (ptr::null_mut(), 0);
    // SAFETY: the attributes are used only after they have been filled, and are destroyed once.
    let status = unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) != 0 {
            return None;
        }
        let status = libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut len);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
        status
    };
    (status == 0).then(|| start.addr()..start.addr() + len)
}

/// Several times what any of our operations needs.
const ROOM: usize = if cfg!(debug_assertions) { 1536 } else { 512 } << 10;
