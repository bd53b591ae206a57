//! What the check makes of a changed process. The proxy's tests restore real ones, and whole guests.

use std::fs::File;
use std::os::fd::AsRawFd;

use weftls_os::clones::{self, Protection};

use self::process::{go_blind, passes_in_child, pose_as_restored};

#[path = "support/process.rs"]
mod process;

#[test]
fn each_restore_of_a_process_starts_one_generation() {
    let first = clones::generation().unwrap();
    assert!(passes_in_child(|| {
        for restores in 0..3 {
            clones::check();
            clones::check();
            assert_eq!(clones::generation(), Some(first + restores));
            pose_as_restored();
        }
    }));
}

#[test]
fn a_process_that_cannot_watch_has_no_generation_whatever_is_declared() {
    assert!(passes_in_child(|| {
        clones::declare_never_cloned();
        go_blind();
        assert_eq!(clones::generation(), None);
        assert_eq!(clones::protection(), Protection::NoMarker);
    }));
}

#[test]
fn descriptors_that_the_program_has_reused_are_left_alone() {
    assert!(passes_in_child(|| {
        let before = clones::generation().unwrap();
        for descriptor in 3..1024 {
            // SAFETY: the child uses none of them again, except through the code under test.
            unsafe { libc::close(descriptor) };
        }
        let files = [(); 32].map(|()| File::open("/dev/zero").unwrap());
        clones::check();
        assert_eq!(clones::generation(), Some(before + 1));
        for file in files {
            let kind = file.metadata().unwrap().file_type();
            let is_still_ours = std::os::unix::fs::FileTypeExt::is_char_device(&kind);
            assert!(is_still_ours, "{}", file.as_raw_fd());
        }
    }));
}
