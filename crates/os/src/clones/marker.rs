//! The sign of a restored process.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

/// One end of a private pipe. Whatever restores a process, as CRIU does, has to make it anew.
///
/// A memfd would do too, but hardened services are often killed for asking for one.
pub(super) struct Marker {
    pipe: OwnedFd,
    identity: Identity,
}

impl Marker {
    pub(super) fn new() -> io::Result<Self> {
        let pipe = OwnedFd::from(io::pipe()?.0);
        let identity = Identity::of(pipe.as_fd())?;
        Ok(Self { pipe, identity })
    }

    pub(super) fn is_intact(&self) -> bool {
        self.identity.matches(self.pipe.as_fd())
    }
}

/// Tells one file from another. The time is there because another kernel may give the same number.
#[derive(PartialEq)]
pub(super) struct Identity {
    device: libc::dev_t,
    inode: libc::ino_t,
    changed: (i64, i64),
}

impl Identity {
    pub(super) fn of(file: BorrowedFd<'_>) -> io::Result<Self> {
        // SAFETY: `stat` is plain integers, and the call writes only to it.
        let (outcome, status) = unsafe {
            let mut status: libc::stat = std::mem::zeroed();
            (libc::fstat(file.as_raw_fd(), &mut status), status)
        };
        crate::check(outcome)?;
        Ok(Self {
            device: status.st_dev,
            inode: status.st_ino,
            changed: (status.st_ctime as _, status.st_ctime_nsec as _),
        })
    }

    pub(super) fn matches(&self, file: BorrowedFd<'_>) -> bool {
        Self::of(file).is_ok_and(|identity| identity == *self)
    }
}
