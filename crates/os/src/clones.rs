//! Noticing that this process has been restored from a snapshot, and so may have twins.
//!
//! A secret that is made ahead of time and must be used only once follows three steps:
//!
//! 1. Read [`generation`], and then draw the secret. If there is no generation, prepare nothing.
//! 2. Do everything that decides how the secret is used, and then call [`check`].
//! 3. Release the result only if [`generation`] is still the same.
//!
//! A snapshot from before the check is then noticed, and one from after it gives every copy the same
//! result. Nothing here takes a lock, so it all works in the child of a `fork`.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::{fmt, ptr};

use self::machine::Machine;
use self::marker::Marker;
use crate::coarse_monotonic_time;
use crate::random::has_processor_random;

mod machine;
mod marker;
mod signal;

/// A number that grows when [`check`] finds a change. `None` while nothing may be prepared.
///
/// The first call looks the machine over. Later ones make no system call.
pub fn generation() -> Option<u64> {
    // In this order, because a pause begins before the generation that it is for.
    let generation = GENERATION.load(SeqCst);
    protection().allows_preparing().then_some(generation)
}

/// Looks for signs of a restore, with one or two system calls on most machines. A sign that cannot
/// be read counts as a change.
pub fn check() {
    // Until someone has asked for a generation, nothing has been prepared.
    let Some(watch) = Watch::current() else {
        return;
    };
    if watch.is_blind() {
        return watch.try_again();
    }
    let count = watch.machine.count();
    let is_same_process = watch.marker.as_ref().is_some_and(Marker::is_intact);
    if !is_same_process || count != Some(watch.count.load(SeqCst)) {
        watch.note_change(count, is_same_process);
    }
}

/// What keeps this process's copies from sharing secrets, if anything does.
pub fn protection() -> Protection {
    match Watch::current_or_first().protection() {
        protection if protection.allows_preparing() && is_reseeding() => Protection::Reseeding,
        protection => protection,
    }
}

/// Promises that this machine is never copied while it runs, for the life of the process.
///
/// Setting the environment variable [`NEVER_CLONED_VARIABLE`] to `1` does the same. Whatever signs
/// of a restore there are still count.
pub fn declare_never_cloned() {
    IS_NEVER_CLONED.store(true, SeqCst);
}

/// See [`declare_never_cloned`].
pub const NEVER_CLONED_VARIABLE: &str = "WEFTLS_NEVER_CLONED";

/// Why secrets may be prepared here, or why not. It displays as that reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protection {
    /// The hypervisor announces each restore, by the means that is named.
    Signal(&'static str),
    /// This is no virtual machine.
    Hardware,
    /// The cloud that is named gives no way to copy a running machine.
    Cloud(&'static str),
    /// See [`declare_never_cloned`].
    Declared,
    /// The machine was restored a moment ago, and its random generator may not be its own yet.
    Reseeding,
    /// A restored machine would not know it.
    NoSignal,
    /// A restored process would not know it, because it could not open a pipe.
    NoMarker,
}

impl Protection {
    /// Whether secrets may be made ahead of time.
    pub fn allows_preparing(self) -> bool {
        !matches!(self, Self::Reseeding | Self::NoSignal | Self::NoMarker)
    }
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Signal(means) => write!(f, "the hypervisor announces a restore through {means}"),
            Self::Hardware => f.write_str("this is not a virtual machine"),
            Self::Cloud(name) => write!(f, "{name} does not copy running machines"),
            Self::Declared => f.write_str("this machine is declared to be never cloned"),
            Self::Reseeding => f.write_str(
                "this machine may just have been restored, and its processor has no random generator",
            ),
            Self::NoSignal => {
                f.write_str("this machine gives no sign of being restored from a snapshot")
            }
            Self::NoMarker => f.write_str("no pipe could be opened to notice a restored process"),
        }
    }
}

/// The open signs of a restore.
///
/// One that has been in use is never dropped. Other threads may be reading it, and the host program
/// may have closed its descriptors and reused their numbers.
///
/// Every new reading is followed by a new generation before it becomes the one to compare with.
/// So a secret of the present generation was always drawn after that reading.
struct Watch {
    marker: Option<Marker>,
    machine: Machine,
    /// The machine's count at the last change.
    count: AtomicU64,
    /// If it is blind: when to look the machine over again, in seconds of the monotonic clock.
    retry_at: AtomicU64,
}

impl Watch {
    fn current() -> Option<&'static Self> {
        // SAFETY: the pointer is null, or came from a box that is never freed.
        unsafe { WATCH.load(SeqCst).as_ref() }
    }

    fn current_or_first() -> &'static Self {
        loop {
            match Self::current() {
                Some(watch) => return watch,
                None => Self::open().replace(None),
            }
        }
    }

    #[cold]
    fn open() -> Self {
        if std::env::var_os(NEVER_CLONED_VARIABLE).is_some_and(|value| value == "1") {
            declare_never_cloned();
        }
        let machine = Machine::detect();
        let (count, machine) = match machine.count() {
            Some(count) => (count, machine),
            None => (0, Machine::Unknown),
        };
        Self {
            marker: Marker::new().ok(),
            machine,
            count: count.into(),
            retry_at: (now() + RETRY_SECONDS).into(),
        }
    }

    /// Takes the place of `old`, unless another thread's has.
    fn replace(self, old: Option<&Self>) {
        let old = old.map_or(ptr::null(), ptr::from_ref).cast_mut();
        let new = Box::into_raw(Box::new(self));
        // Before the first one there is nothing to give up, and a race to open it is no change.
        if !old.is_null() {
            GENERATION.fetch_add(1, SeqCst);
        }
        if WATCH.compare_exchange(old, new, SeqCst, SeqCst).is_err() {
            // SAFETY: `new` came from `Box::into_raw` above and was never shared.
            drop(unsafe { Box::from_raw(new) });
        }
    }

    fn protection(&self) -> Protection {
        match &self.machine {
            _ if self.marker.is_none() => Protection::NoMarker,
            Machine::Signalled(signal) => Protection::Signal(signal.name()),
            Machine::Hardware => Protection::Hardware,
            Machine::Cloud(name) => Protection::Cloud(name),
            Machine::Unknown if IS_NEVER_CLONED.load(SeqCst) => Protection::Declared,
            Machine::Unknown => Protection::NoSignal,
        }
    }

    fn is_blind(&self) -> bool {
        !self.protection().allows_preparing()
    }

    /// The process may only have been short of descriptors when it last looked.
    fn try_again(&self) {
        if now() >= self.retry_at.load(SeqCst) {
            self.retry_at.store(now() + RETRY_SECONDS, SeqCst);
            let new = Self::open();
            if !new.is_blind() {
                new.replace(Some(self));
            }
        }
    }

    #[cold]
    fn note_change(&self, count: Option<u64>, is_same_process: bool) {
        // A restored process has a kernel that is not a copy, but a restored machine does not.
        let is_new_machine = count.is_some_and(|count| count != self.count.load(SeqCst));
        if is_new_machine && !has_processor_random() {
            RESEEDED_AT.store(now() + RESEEDING_SECONDS, SeqCst);
        }
        match count.filter(|_| is_same_process && self.machine.is_intact()) {
            // Other events share the interrupt, so this may happen often, and must leak nothing.
            Some(count) => {
                GENERATION.fetch_add(1, SeqCst);
                self.count.store(count, SeqCst);
            }
            None => Self::open().replace(Some(self)),
        }
    }
}

fn is_reseeding() -> bool {
    let until = RESEEDED_AT.load(SeqCst);
    until != 0 && now() < until
}

fn now() -> u64 {
    coarse_monotonic_time().as_secs()
}

static WATCH: AtomicPtr<Watch> = AtomicPtr::new(ptr::null_mut());
static GENERATION: AtomicU64 = AtomicU64::new(0);
static IS_NEVER_CLONED: AtomicBool = AtomicBool::new(false);
static RESEEDED_AT: AtomicU64 = AtomicU64::new(0);

/// Linux reseeds every minute, and before 5.18 every five.
const RESEEDING_SECONDS: u64 = 300;
const RETRY_SECONDS: u64 = 60;
