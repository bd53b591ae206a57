//! Finding functions in the very library that has called us.
//!
//! Linking to OpenSSL would bind to whichever copy the system has, and a global search would miss
//! one that the program has loaded privately, as Python does.

use std::ffi::{CStr, c_void};
use std::ptr;

use super::abi::Opaque;

/// A loaded library, or the program itself. It is never closed, so its functions stay loaded.
pub(super) struct Library {
    handle: Opaque,
    base: usize,
    is_program: bool,
    has_exports: bool,
}

impl Library {
    pub(super) fn containing(function: *const c_void) -> Option<Self> {
        let place = locate(function)?;
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
        // SAFETY: the name is the loader's own string, and with `RTLD_NOLOAD` no new code runs.
        let library = unsafe { libc::dlopen(place.dli_fname, flags) };
        let is_program = library.is_null();
        let handle = match is_program {
            // SAFETY: this only asks for a handle on the program.
            true => unsafe { libc::dlopen(ptr::null(), libc::RTLD_LAZY) },
            false => library,
        };
        (!handle.is_null()).then_some(Self {
            handle,
            base: place.dli_fbase.addr(),
            is_program,
            has_exports: false,
        })
    }

    /// The function of this name, unless it belongs to some other copy of OpenSSL.
    pub(super) fn function(&mut self, name: &CStr) -> Option<*const c_void> {
        // SAFETY: the handle is open.
        let function = unsafe { libc::dlsym(self.handle, name.as_ptr()) }.cast_const();
        // The check is slow. A library exports all of OpenSSL or none, but a program may export part.
        if self.is_program || !self.has_exports {
            self.has_exports = base_of(function)? == self.base;
        }
        (self.has_exports && !function.is_null()).then_some(function)
    }
}

/// A number that is the same for all functions of one library.
pub(super) fn base_of(function: *const c_void) -> Option<usize> {
    Some(locate(function)?.dli_fbase.addr())
}

fn locate(function: *const c_void) -> Option<libc::Dl_info> {
    // SAFETY: the structure is all pointers, and `dladdr` does not read from `function`.
    unsafe {
        let mut place = std::mem::zeroed();
        (libc::dladdr(function, &mut place) != 0).then_some(place)
    }
}
