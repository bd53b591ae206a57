//! Changes to a whole process, for the tests of this crate and of those that prepare secrets.

use std::os::fd::AsRawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Whether `check` ran without a panic in a forked child.
pub(crate) fn passes_in_child(check: impl FnOnce()) -> bool {
    let mut status = 0;
    // SAFETY: the child runs only `check` and leaves without unwinding. The alarm ends it if it hangs.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(100);
            libc::_exit(catch_unwind(AssertUnwindSafe(check)).is_err().into());
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
    }
    status == 0
}

/// Puts a new pipe in the place of each old one, as CRIU does. Only for a child.
pub(crate) fn pose_as_restored() {
    let (new, _) = std::io::pipe().unwrap();
    for descriptor in (3..1024).filter(|descriptor| *descriptor != new.as_raw_fd()) {
        // SAFETY: `stat` is plain integers, and the child has no other use for its pipes.
        unsafe {
            let mut status: libc::stat = std::mem::zeroed();
            if libc::fstat(descriptor, &mut status) == 0
                && status.st_mode & libc::S_IFMT == libc::S_IFIFO
            {
                assert_eq!(libc::dup2(new.as_raw_fd(), descriptor), descriptor);
            }
        }
    }
}

/// Leaves the process with no means to notice a restore, because it can open nothing. Only for a child.
pub(crate) fn go_blind() {
    assert!(weftls_os::clones::generation().is_some());
    pose_as_restored();
    let none = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: the call only reads `none`.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &none) }, 0);
    weftls_os::clones::check();
}
