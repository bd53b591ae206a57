//! What kind of machine this is, as far as copies of it go.

use std::fs;
use std::path::Path;

use super::signal::Signal;

#[cfg(test)]
mod tests;

pub(super) enum Machine {
    Signalled(Signal),
    Hardware,
    Cloud(&'static str),
    Unknown,
}

impl Machine {
    pub(super) fn detect() -> Self {
        Self::under(Path::new("/"), processor_reports_hypervisor())
    }

    /// A machine counts as hardware or as a cloud's only if its firmware can be read. A sandbox such
    /// as gVisor may run on either and still be copied.
    fn under(root: &Path, processor_reports_hypervisor: bool) -> Self {
        if let Some(signal) = Signal::find(root) {
            return Self::Signalled(signal);
        }
        let text = |path: &str| {
            let bytes = fs::read(root.join(path)).unwrap_or_default();
            String::from_utf8_lossy(&bytes).to_lowercase()
        };
        let has_entries =
            |path| fs::read_dir(root.join(path)).is_ok_and(|mut list| list.next().is_some());

        let maker = match text("sys/class/dmi/id/sys_vendor") {
            // gVisor passes on the product name of its host, and nothing else.
            vendor if vendor.is_empty() => vendor,
            vendor => vendor + &text("sys/class/dmi/id/product_name"),
        };
        if let Some(cloud) = CLOUDS
            .iter()
            .find(|name| maker.contains(&name.to_lowercase()))
        {
            return Self::Cloud(cloud);
        }
        let board = text("sys/firmware/devicetree/base/compatible");
        let is_virtual = processor_reports_hypervisor
            || VIRTUAL_NAMES.iter().any(|name| maker.contains(name) || board.contains(name))
            || root.join("sys/hypervisor/type").exists()
            || root.join("sys/firmware/devicetree/base/hypervisor").exists()
            || has_entries("sys/bus/vmbus/devices")
            // Boards with a device tree also use virtio, to talk to their own coprocessors.
            || (board.is_empty() && has_entries("sys/bus/virtio/devices"));
        match is_virtual || (maker.is_empty() && board.is_empty()) {
            true => Self::Unknown,
            false => Self::Hardware,
        }
    }

    /// A number that changes with each restore, or `None` if it cannot be read.
    pub(super) fn count(&self) -> Option<u64> {
        match self {
            Self::Signalled(signal) => signal.count(),
            _ => Some(0),
        }
    }

    pub(super) fn is_intact(&self) -> bool {
        match self {
            Self::Signalled(signal) => signal.is_intact(),
            _ => true,
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[allow(unused_unsafe, reason = "the call is safe in later versions of Rust")]
fn processor_reports_hypervisor() -> bool {
    // SAFETY: every x86-64 processor has this instruction, and this leaf.
    unsafe { std::arch::x86_64::__cpuid(1) }.ecx >> 31 == 1
}

#[cfg(not(target_arch = "x86_64"))]
fn processor_reports_hypervisor() -> bool {
    false
}

/// Their images and snapshots hold disks, not memory. A guest that hibernates writes its memory to
/// its disk, as hardware does, but then its wall clock jumps when it resumes.
const CLOUDS: [&str; 2] = ["Amazon EC2", "Google Compute Engine"];

/// Parts of the names that hypervisors give their boards.
const VIRTUAL_NAMES: [&str; 12] = [
    "virt",
    "kvm",
    "qemu",
    "xen",
    "vmware",
    "hyper",
    "bochs",
    "bhyve",
    "parallels",
    "openstack",
    "crosvm",
    "innotek",
];
