//! Each call is checked against what the kernel then reports or does.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use weftls_os::*;

/// Whether `check` ran without a panic in a child that `fork` made.
fn passes_in_child(fork: unsafe extern "C" fn() -> libc::pid_t, check: impl FnOnce()) -> bool {
    let mut status = 0;
    // SAFETY: the child runs only `check` and leaves without unwinding. The alarm ends it if it hangs.
    unsafe {
        let child = fork();
        if child == 0 {
            libc::alarm(100);
            libc::_exit(catch_unwind(AssertUnwindSafe(check)).is_err().into());
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
    }
    status == 0
}

#[test]
fn the_generation_rises_in_a_child_and_again_in_a_grandchild() {
    let parent = fork_generation();
    assert!(passes_in_child(libc::fork, || {
        let child = fork_generation();
        assert!(child > parent && child == fork_generation());
        assert!(passes_in_child(libc::fork, || assert!(
            fork_generation() > child
        )));
    }));
    assert_eq!(fork_generation(), parent);
}

#[test]
fn a_child_gets_its_own_value_while_the_parents_is_locked() {
    let local = ForkLocal::new(Mutex::new("parent"));
    let guard = local.get(|_| unreachable!()).lock().unwrap();
    assert!(passes_in_child(libc::fork, || {
        assert_eq!(*local.get(|_| Mutex::new("child")).lock().unwrap(), "child");
        assert_eq!(*local.get(|_| unreachable!()).lock().unwrap(), "child");
    }));
    assert_eq!(*guard, "parent");
}

#[test]
fn a_child_forked_while_a_static_is_being_made_makes_its_own() {
    static LOCAL: ForkLocal<&str> = ForkLocal::empty();
    let made = LOCAL.get_or_make(|_| {
        let check = || {
            assert_eq!(
                *LOCAL.get_or_make(|parents| parents.unwrap_or(&"own")),
                "own"
            )
        };
        assert!(passes_in_child(libc::fork, check));
        "parent"
    });
    assert_eq!(*made, "parent");
}

/// With `std::thread::spawn` in its place, about one such child in a thousand hangs.
#[test]
fn a_child_starts_a_thread_while_the_parents_are_starting_and_ending() {
    let start_a_thread = || {
        let (report, started) = mpsc::channel();
        spawn_background(c"child", move || report.send(()).unwrap()).unwrap();
        started.recv().unwrap();
    };
    let done = AtomicBool::new(false);
    let all_passed = thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                while !done.load(SeqCst) {
                    thread::spawn(|| ()).join().unwrap();
                }
            });
        }
        let all_passed = (0..1000).all(|_| passes_in_child(libc::fork, start_a_thread));
        done.store(true, SeqCst);
        all_passed
    });
    assert!(all_passed);
}

#[test]
fn a_panic_ends_only_its_background_thread() {
    let (held, released) = mpsc::channel::<()>();
    let work = move || {
        let _held = held;
        std::panic::resume_unwind(Box::new(()));
    };
    spawn_background(c"panics", work).unwrap();
    assert!(released.recv().is_err());
}

#[test]
fn only_the_process_that_made_a_value_drops_it() {
    let shared = Arc::new(());
    let mut local = Some(ForkLocal::new(shared.clone()));
    assert!(passes_in_child(libc::fork, || {
        local = None;
        assert_eq!(Arc::strong_count(&shared), 2);
    }));
    drop(local);
    assert_eq!(Arc::strong_count(&shared), 1);
}

#[test]
fn buffers_are_separate_and_wiped_on_drop() {
    let mut buffers = SecretBytes::many(3, 100).unwrap();
    (1..)
        .zip(&mut buffers)
        .for_each(|(byte, buffer)| buffer.fill(byte));
    assert_eq!(format!("{:?}", buffers[1]), "SecretBytes(100 bytes)");
    let dropped = buffers.remove(1).as_ptr();
    // SAFETY: the other two buffers keep the mapping alive, and nothing else points here.
    let left = unsafe { dropped.cast::<[u8; 100]>().read_volatile() };
    assert_eq!(left, [0; 100]);
    assert_eq!([&*buffers[0], &*buffers[1]], [[1; 100], [3; 100]]);
}

#[test]
fn impossible_sizes_are_errors() {
    assert!(SecretBytes::new(0).unwrap().is_empty());
    assert!(SecretBytes::new(usize::MAX).is_err());
    assert!(SecretBytes::many(usize::MAX / 2, 64).is_err());
    assert!(SecretBytes::many(1, usize::MAX).is_err());
}

#[test]
fn cpu_time_is_counted_for_the_thread_that_spent_it() {
    const WORK: Duration = Duration::from_millis(20);
    let before = process_cpu_time();
    let work = || while thread_cpu_time() < WORK {};
    thread::spawn(work).join().unwrap();
    assert!(process_cpu_time() - before >= WORK);
    assert!(thread::spawn(thread_cpu_time).join().unwrap() < process_cpu_time() - WORK);
}

#[test]
fn the_coarse_clocks_follow_the_fine_ones() {
    let since_1970 = || std::time::UNIX_EPOCH.elapsed().unwrap();
    let before = (since_1970(), coarse_monotonic_time());
    thread::sleep(Duration::from_millis(100));
    assert!((before.0..=since_1970() + Duration::from_secs(60)).contains(&coarse_wall_time()));
    assert!(coarse_monotonic_time() > before.1);
}

#[cfg(target_os = "linux")]
mod linux {
    use super::*;

    /// The `VmFlags` of the mapping that holds `address`.
    fn flags_at(address: usize) -> String {
        let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
        let holds = |line: &str| {
            let (start, end) = line.split(' ').next()?.split_once('-')?;
            let [start, end] = [start, end].map(|bound| usize::from_str_radix(bound, 16).ok());
            Some((start?..end?).contains(&address))
        };
        let mut lines = maps.lines().skip_while(|line| holds(line) != Some(true));
        lines
            .find(|line| line.starts_with("VmFlags"))
            .unwrap()
            .to_owned()
    }

    #[test]
    fn secrets_are_left_out_of_core_dumps() {
        let (secret, plain) = (SecretBytes::new(32).unwrap(), Box::new([0u8; 32]));
        assert!(flags_at(secret.as_ptr().addr()).contains(" dd"));
        assert!(!flags_at(plain.as_ptr().addr()).contains(" dd"));
    }

    #[test]
    fn a_fork_that_bypasses_libc_is_seen_and_takes_no_secret() {
        unsafe extern "C" fn raw_fork() -> libc::pid_t {
            // SAFETY: with no flags but the signal and no stack, `clone` is `fork`.
            unsafe { libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0, 0, 0, 0) as libc::pid_t }
        }
        let mut secret = SecretBytes::new(32).unwrap();
        secret.fill(7);
        let parent = fork_generation();
        assert!(passes_in_child(raw_fork, || assert!(
            fork_generation() > parent && *secret == [0; 32]
        )));
        assert_eq!(*secret, [7; 32]);
    }

    #[test]
    fn core_dumps_can_be_forbidden_for_good() {
        assert!(passes_in_child(libc::fork, || {
            forbid_core_dumps().unwrap();
            let mut limit = libc::rlimit {
                rlim_cur: 1,
                rlim_max: 1,
            };
            // SAFETY: the first call writes only to `limit`, and the second touches no memory.
            let dumpable = unsafe {
                libc::getrlimit(libc::RLIMIT_CORE, &mut limit);
                libc::prctl(libc::PR_GET_DUMPABLE)
            };
            assert_eq!((limit.rlim_max, dumpable), (0, 0));
        }));
    }

    #[test]
    fn a_background_thread_is_named_and_leaves_signals_to_others() {
        let status = || std::fs::read_to_string("/proc/thread-self/status").unwrap();
        let blocks = |status: &str, signal: i32| {
            let mask = status
                .lines()
                .find_map(|line| line.strip_prefix("SigBlk:\t"));
            u64::from_str_radix(mask.unwrap(), 16).unwrap() >> (signal - 1) & 1 == 1
        };
        let (report, reported) = mpsc::channel();
        spawn_background(c"named", move || report.send(status()).unwrap()).unwrap();
        let theirs = reported.recv().unwrap();
        assert!(theirs.starts_with("Name:\tnamed\n"));
        assert!(blocks(&theirs, libc::SIGTERM) && !blocks(&theirs, libc::SIGSEGV));
        assert!(!blocks(&status(), libc::SIGTERM));
    }

    #[test]
    fn a_thread_can_be_pinned_and_lowered() {
        let check = || {
            // SAFETY: this call and `sched_getscheduler` below touch no memory.
            let core = unsafe { libc::sched_getcpu() } as usize;
            pin_thread(core).unwrap();
            let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
            assert!(status.contains(&format!("Cpus_allowed_list:\t{core}\n")));
            assert!(pin_thread(usize::MAX).is_err());

            for (priority, policy) in [
                (Priority::Batch, libc::SCHED_BATCH),
                (Priority::Idle, libc::SCHED_IDLE),
            ] {
                lower_thread_priority(priority).unwrap();
                // SAFETY: see above.
                assert_eq!(unsafe { libc::sched_getscheduler(0) }, policy);
            }
        };
        thread::spawn(check).join().unwrap();
    }

    #[test]
    fn a_wary_process_survives_a_filter_that_forbids_priorities() {
        let survives = |is_wary| {
            passes_in_child(libc::fork, || {
                forbid_core_dumps().unwrap();
                if is_wary {
                    keep_priorities_if_filtered();
                }
                die_on(libc::SYS_sched_setscheduler);
                let _ = lower_thread_priority(Priority::Batch);
            })
        };
        assert!(survives(true) && !survives(false));
    }

    fn die_on(call: libc::c_long) {
        use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, c_ulong};
        let step = |code: u32, k, jf| libc::sock_filter {
            code: code as u16,
            jt: 0,
            jf,
            k,
        };
        let mut steps = [
            step(BPF_LD | BPF_ABS, 0, 0),
            step(BPF_JMP | BPF_JEQ, call as u32, 1),
            step(BPF_RET, libc::SECCOMP_RET_KILL_PROCESS, 0),
            step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        ];
        let program = libc::sock_fprog {
            len: steps.len() as u16,
            filter: steps.as_mut_ptr(),
        };
        let [no, yes, mode]: [c_ulong; 3] = [0, 1, libc::SECCOMP_MODE_FILTER.into()];
        // SAFETY: the calls only read the program.
        unsafe {
            assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, yes, no, no, no), 0);
            assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, mode, &program), 0);
        }
    }
}

#[test]
fn a_box_drops_its_value_once_however_that_leaves() {
    let shared = Arc::new(());
    let [dropped, opened] = [(); 2].map(|()| SecretBox::new((7u8, shared.clone())));
    assert_eq!(
        (dropped.0, format!("{dropped:?}")),
        (7, "SecretBox { .. }".into())
    );
    drop(dropped);
    assert_eq!(Arc::strong_count(&shared), 2);
    let value = opened.into_inner();
    assert_eq!(Arc::strong_count(&shared), 2);
    drop(value);
    assert_eq!(Arc::strong_count(&shared), 1);
}

#[test]
fn a_box_is_wiped_however_its_value_leaves() {
    // No other test uses this size, and the box that stays keeps the mapping alive.
    type Value = [u8; 77];
    let _stays = SecretBox::<Value>::new([1; 77]);
    for leave in [drop, |boxed: SecretBox<Value>| _ = boxed.into_inner()] {
        let boxed = SecretBox::new([2; 77]);
        let place: *const Value = &*boxed;
        leave(boxed);
        // SAFETY: the memory is still mapped, and nothing writes to it.
        assert_eq!(unsafe { place.read_volatile() }, [0; 77]);
    }
}

/// A client may start its handshake and then go on as a daemon.
#[test]
fn a_child_finds_a_box_whole_and_makes_its_own() {
    let boxed = SecretBox::<[u64]>::from(&[1, 2, 3][..]);
    assert!(passes_in_child(libc::fork, || {
        let own = SecretBox::<[u64]>::from(&[4, 5, 6][..]);
        assert_eq!([&*boxed, &*own], [[1, 2, 3], [4, 5, 6]]);
    }));
}
