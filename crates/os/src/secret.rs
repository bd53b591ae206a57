//! Memory for secrets.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::{fmt, io, ptr, slice};

use crate::check;

/// Bytes that start as zeros and are wiped on drop.
///
/// On Linux they are also left out of core dumps, and the child of a `fork` finds them zero: check
/// [`fork_generation`](crate::fork_generation) before using them.
pub struct SecretBytes {
    mapping: Arc<Mapping>,
    offset: usize,
    len: usize,
}

impl SecretBytes {
    /// Maps `len` bytes. That takes system calls and at least a page: see [`Self::many`].
    pub fn new(len: usize) -> io::Result<Self> {
        Ok(Self {
            mapping: Arc::new(Mapping::secret(len, InChild::Zero)?),
            offset: 0,
            len,
        })
    }

    /// Makes `count` buffers of `len` bytes, each starting on a cache line. They share one
    /// mapping, which goes with the last of them.
    pub fn many(count: usize, len: usize) -> io::Result<Vec<Self>> {
        Self::sharing(count, len, InChild::Zero).map(Iterator::collect)
    }

    pub(crate) fn sharing(
        count: usize,
        len: usize,
        in_child: InChild,
    ) -> io::Result<impl Iterator<Item = Self>> {
        let too_large = || io::Error::from(io::ErrorKind::OutOfMemory);
        let stride = len
            .checked_next_multiple_of(CACHE_LINE)
            .ok_or_else(too_large)?;
        let total = stride.checked_mul(count).ok_or_else(too_large)?;
        let mapping = Arc::new(Mapping::secret(total, in_child)?);
        let buffer = move |index| Self {
            mapping: mapping.clone(),
            offset: index * stride,
            len,
        };
        Ok((0..count).map(buffer))
    }

    /// Sets every byte to zero, at the speed of `memset`, in a way that is never optimised out.
    #[inline]
    pub fn wipe(&mut self) {
        // SAFETY: as in `deref_mut`. No slice is made first, as a `SecretBox` leaves padding unset.
        unsafe { self.start().write_bytes(0, self.len) };
        zeroize::optimization_barrier(&**self);
    }

    #[inline]
    pub(crate) fn start(&self) -> *mut u8 {
        self.mapping.start.wrapping_add(self.offset)
    }
}

impl Deref for SecretBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the range is initialised, inside a mapping that `self` keeps alive, and overlaps
        // no other buffer.
        unsafe { slice::from_raw_parts(self.start(), self.len) }
    }
}

impl DerefMut for SecretBytes {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `self` is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.start(), self.len) }
    }
}

impl Drop for SecretBytes {
    fn drop(&mut self) {
        self.wipe();
    }
}

impl fmt::Debug for SecretBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SecretBytes({} bytes)", self.len)
    }
}

/// Stops this process from ever writing a core dump, for secrets that libraries keep on their heaps.
///
/// Linux ignores the size limit when dumps are piped to a program, so there the process is also
/// marked as not dumpable. That keeps unprivileged debuggers and profilers from attaching too.
pub fn forbid_core_dumps() -> io::Result<()> {
    let nothing = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: the call only reads `nothing`.
    check(unsafe { libc::setrlimit(libc::RLIMIT_CORE, &nothing) })?;
    #[cfg(target_os = "linux")]
    // SAFETY: this request takes one integer and touches no memory.
    check(unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong) })?;
    Ok(())
}

/// What the child of a `fork` finds in a mapping.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum InChild {
    Zero,
    Copy,
}

pub(crate) const CACHE_LINE: usize = 64;

/// Private, zeroed pages.
pub(crate) struct Mapping {
    pub(crate) start: *mut u8,
    len: usize,
}

impl Mapping {
    pub(crate) fn secret(len: usize, in_child: InChild) -> io::Result<Self> {
        let len = len.max(1);
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANON;
        // SAFETY: a new anonymous mapping, placed by the kernel, disturbs no other memory.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, access, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // Old kernels and some sandboxes refuse this advice. The memory still serves there, and
        // forks are also detected by other means.
        #[cfg(target_os = "linux")]
        // SAFETY: the range is the new mapping, and `InChild::Zero` is only for plain bytes.
        unsafe {
            libc::madvise(start, len, libc::MADV_DONTDUMP);
            if in_child == InChild::Zero {
                libc::madvise(start, len, libc::MADV_WIPEONFORK);
            }
        }
        #[cfg(not(target_os = "linux"))]
        let _ = in_child;
        Ok(Self {
            start: start.cast(),
            len,
        })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range came from `mmap`, and everything that points into it owns a share of it.
        unsafe { libc::munmap(self.start.cast(), self.len) };
    }
}

// SAFETY: pages belong to no thread, and a mapping never touches its own contents.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}
