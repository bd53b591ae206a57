//! The ways in which a hypervisor tells its guest of a restore.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::{io, ptr};

use super::marker::Identity;

pub(super) enum Signal {
    /// `/dev/vmclock0`, as the UAPI group specifies it.
    VmClock(Page),
    /// `/dev/sysgenid`, of AWS Lambda.
    SysGenId(Page),
    /// The interrupts that may announce a new VM generation id. The kernel counts them on arrival,
    /// which is before its driver acts, and also if it has none.
    Interrupts(Vec<Line>),
}

impl Signal {
    pub(super) fn find(root: &Path) -> Option<Self> {
        let vmclock = || {
            let page = Page::map(&root.join("dev/vmclock0")).ok()?;
            let has_counter = page.word(VMCLOCK_FLAGS) & VMCLOCK_HAS_GENERATION != 0;
            (page.word(0) == VMCLOCK_MAGIC && has_counter).then_some(Self::VmClock(page))
        };
        let sysgenid = || Page::map(&root.join("dev/sysgenid")).ok();
        let interrupts = || {
            announcing_lines(root)
                .ok()
                .filter(|lines| !lines.is_empty())
        };
        vmclock()
            .or_else(|| sysgenid().map(Self::SysGenId))
            .or_else(|| interrupts().map(Self::Interrupts))
    }

    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::VmClock(_) => "/dev/vmclock0",
            Self::SysGenId(_) => "/dev/sysgenid",
            Self::Interrupts(_) => "the VM generation id",
        }
    }

    /// A number that changes with each restore.
    pub(super) fn count(&self) -> Option<u64> {
        match self {
            Self::VmClock(page) => {
                let [low, high] = [0, 4].map(|half| page.word(VMCLOCK_GENERATION + half));
                Some(u64::from(high) << 32 | u64::from(low))
            }
            Self::SysGenId(page) => Some(page.word(0).into()),
            Self::Interrupts(lines) => {
                (lines.iter()).try_fold(0, |sum: u64, line| sum.checked_add(line.count()?))
            }
        }
    }

    /// Whether its descriptors still belong to the files that it opened.
    pub(super) fn is_intact(&self) -> bool {
        match self {
            Self::VmClock(_) | Self::SysGenId(_) => true,
            Self::Interrupts(lines) => {
                (lines.iter()).all(|line| line.identity.matches(line.counts.as_fd()))
            }
        }
    }
}

/// The start of a device's memory, which the hypervisor writes.
pub(super) struct Page(*mut libc::c_void);

impl Page {
    fn map(path: &Path) -> io::Result<Self> {
        let device = File::open(path)?;
        let status = device.metadata()?;
        // Reading past the end of an ordinary file would be a bus error.
        if status.is_file() && status.len() < PAGE_LEN as u64 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let (access, flags, fd) = (libc::PROT_READ, libc::MAP_SHARED, device.as_raw_fd());
        // SAFETY: a new mapping, placed by the kernel, disturbs no other memory.
        match unsafe { libc::mmap(ptr::null_mut(), PAGE_LEN, access, flags, fd, 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(Self(start)),
        }
    }

    fn word(&self, offset: usize) -> u32 {
        assert!(offset < PAGE_LEN && offset.is_multiple_of(4));
        // The caller's work must not be moved to after the reading.
        fence(SeqCst);
        // SAFETY: the word is aligned and inside the mapping, and any value is valid.
        u32::from_le(unsafe { self.0.byte_add(offset).cast::<u32>().read_volatile() })
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // SAFETY: the range came from `mmap`, and nothing else points into it.
        unsafe { libc::munmap(self.0, PAGE_LEN) };
    }
}

/// One interrupt line.
pub(super) struct Line {
    counts: File,
    identity: Identity,
}

impl Line {
    fn open(directory: &Path) -> io::Result<Self> {
        let counts = File::open(directory.join("per_cpu_count"))?;
        let identity = Identity::of(counts.as_fd())?;
        Ok(Self { counts, identity })
    }

    /// The file has a number for each processor, between commas.
    fn count(&self) -> Option<u64> {
        let mut text = [0; 4096];
        let len = self.counts.read_at(&mut text, 0).ok()?;
        let numbers = str::from_utf8(&text[..len]).ok()?.strip_suffix('\n')?;
        (numbers.split(',')).try_fold(0, |sum: u64, number| sum.checked_add(number.parse().ok()?))
    }
}

fn announcing_lines(root: &Path) -> io::Result<Vec<Line>> {
    let mut lines = Vec::new();
    for entry in fs::read_dir(root.join("sys/kernel/irq"))? {
        let directory = entry?.path();
        let handlers = fs::read_to_string(directory.join("actions"))?;
        let mut handlers = handlers.trim_end().split(',');
        let handler = handlers.find_map(|name| HANDLERS.into_iter().find(|known| *known == name));
        lines.extend(handler.map(|handler| (handler, directory)));
    }
    let number = |directory: &PathBuf| directory.file_name()?.to_str()?.parse::<u32>().ok();
    lines.sort_by_key(|(_, directory)| number(directory));

    // With a device tree, the device has a line of its own. With ACPI it notifies through one of
    // the firmware's, and only the firmware's code says which.
    if lines.iter().any(|(handler, _)| *handler == OWN_LINE) {
        lines.retain(|(handler, _)| *handler == OWN_LINE);
    } else {
        let ids = acpi_ids(root)?;
        let has = |id| ids.contains(id);
        // Xen has the device, but changes the id without an interrupt.
        let is_xen = root.join("sys/hypervisor/type").exists();
        if is_xen || !(has(":VM_GEN_COUNTER:") || has(":VMGENCTR:")) {
            return Ok(Vec::new());
        }
        // Firecracker has one line for each of these two devices, and raises both on every restore.
        let is_firecracker = has("ACPI:VMGENCTR:") && has("ACPI:AMZNC10C:");
        if is_firecracker && matches!(lines[..], [(EVENT_LINE, _), (EVENT_LINE, _)]) {
            lines.truncate(1);
        }
    }
    (lines.iter().map(|(_, directory)| Line::open(directory))).collect()
}

/// A line such as `ACPI:QEMUVGID:VM_GEN_COUNTER:` for each device that is present.
fn acpi_ids(root: &Path) -> io::Result<String> {
    let devices = fs::read_dir(root.join("sys/bus/acpi/devices"))?;
    let ids =
        devices.filter_map(|device| fs::read_to_string(device.ok()?.path().join("modalias")).ok());
    Ok(ids.collect::<String>().to_ascii_uppercase())
}

const OWN_LINE: &str = "vmgenid";
const EVENT_LINE: &str = "ACPI:Ged";
const HANDLERS: [&str; 3] = [OWN_LINE, EVENT_LINE, "acpi"];

const PAGE_LEN: usize = 112;
const VMCLOCK_MAGIC: u32 = u32::from_le_bytes(*b"VCLK");
const VMCLOCK_FLAGS: usize = 24;
const VMCLOCK_HAS_GENERATION: u32 = 1 << 8;
const VMCLOCK_GENERATION: usize = 104;
