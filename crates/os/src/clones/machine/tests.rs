use std::os::unix::fs::FileExt;

use tempfile::TempDir;

use super::*;

/// A stand-in for `/sys` and `/dev`.
struct Root(TempDir);

impl Root {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn with(self, path: &str, contents: impl AsRef<[u8]>) -> Self {
        self.write(path, contents);
        self
    }

    fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    fn with_line(self, number: u32, handlers: &str) -> Self {
        self.set_count(number, "0,0\n");
        self.with(
            &format!("sys/kernel/irq/{number}/actions"),
            format!("{handlers}\n"),
        )
    }

    fn set_count(&self, line: u32, counts: &str) {
        self.write(&format!("sys/kernel/irq/{line}/per_cpu_count"), counts);
    }

    fn with_device(self, ids: &str) -> Self {
        self.with(
            &format!("sys/bus/acpi/devices/{ids}/modalias"),
            format!("acpi:{ids}:\n"),
        )
    }

    fn made_by(self, vendor: &str, product: &str) -> Self {
        self.with("sys/class/dmi/id/sys_vendor", format!("{vendor}\n"))
            .with("sys/class/dmi/id/product_name", format!("{product}\n"))
    }

    fn guest(&self) -> Machine {
        Machine::under(self.0.path(), true)
    }

    /// Those of `lines` whose interrupts change the count.
    fn watched(&self, lines: &[u32]) -> Vec<u32> {
        let machine = self.guest();
        let is_watched = |line: &u32| {
            let before = machine.count().unwrap();
            self.set_count(*line, "0,1\n");
            machine.count().unwrap() != before
        };
        lines.iter().copied().filter(is_watched).collect()
    }
}

#[test]
fn the_lines_that_may_announce_a_restore_are_counted() {
    let qemu = Root::new().with_device("QEMUVGID:VM_GEN_COUNTER");
    let qemu = qemu.with_line(4, "ttyS0").with_line(9, "i801_smbus,acpi");
    assert_eq!(qemu.watched(&[4, 9]), [9]);

    let device_tree = Root::new()
        .with_line(12, "vmgenid")
        .with_line(13, "virtio0");
    assert_eq!(device_tree.watched(&[12, 13]), [12]);

    let two_lines = || {
        Root::new()
            .with_line(9, "ACPI:Ged")
            .with_line(10, "ACPI:Ged")
    };
    let unfamiliar = two_lines().with_device("VMGENCTR:VM_Gen_Counter");
    assert_eq!(unfamiliar.watched(&[9, 10]), [9, 10]);
    let firecracker = || {
        two_lines()
            .with_device("VMGENCTR")
            .with_device("AMZNC10C:VMCLOCK")
    };
    assert_eq!(firecracker().watched(&[9, 10]), [9]);
    assert_eq!(
        firecracker()
            .with_line(11, "ACPI:Ged")
            .watched(&[9, 10, 11]),
        [9, 10, 11]
    );
}

#[test]
fn a_count_that_cannot_be_read_whole_is_none() {
    let root = Root::new().with_line(12, "vmgenid");
    let machine = root.guest();
    root.set_count(12, "3,0,4\n");
    assert_eq!(machine.count(), Some(7));
    for text in ["", "\n", "3,0,4", "3,x\n", "18446744073709551615,1\n"] {
        root.set_count(12, text);
        assert_eq!(machine.count(), None, "{text:?}");
    }
}

#[test]
fn a_mapped_counter_is_read_in_place() {
    let mut vmclock = [0; 112];
    vmclock[..4].copy_from_slice(b"VCLK");
    assert!(matches!(
        Root::new().with("dev/vmclock0", vmclock).guest(),
        Machine::Unknown
    ));
    assert!(matches!(
        Root::new().with("dev/sysgenid", "").guest(),
        Machine::Unknown
    ));
    vmclock[25] = 1;
    for (path, page, offset) in [
        ("dev/vmclock0", vmclock, 104),
        ("dev/sysgenid", [0; 112], 0),
    ] {
        let root = Root::new().with(path, page);
        let machine = root.guest();
        assert_eq!(machine.count(), Some(0));
        let device = fs::File::options()
            .write(true)
            .open(root.0.path().join(path));
        device.unwrap().write_all_at(&[5], offset).unwrap();
        assert_eq!(machine.count(), Some(5));
    }
}

#[test]
fn a_guest_without_a_signal_is_unknown() {
    let device = || Root::new().with_device("XEN0000:VM_GEN_COUNTER");
    for root in [
        Root::new(),
        Root::new().made_by("Dell Inc.", "PowerEdge R650"),
        Root::new().with_device("PNP0501").with_line(9, "acpi"),
        device().with_line(4, "ttyS0"),
        device()
            .with_line(9, "acpi")
            .with("sys/hypervisor/type", "xen\n"),
    ] {
        assert!(matches!(root.guest(), Machine::Unknown));
    }
}

#[test]
fn two_clouds_are_known_by_name() {
    for (vendor, product) in [
        ("Amazon EC2", "m7g.large"),
        ("Google", "Google Compute Engine"),
    ] {
        assert!(matches!(
            Root::new().made_by(vendor, product).guest(),
            Machine::Cloud(_)
        ));
    }
}

#[test]
fn a_sandbox_is_not_taken_for_its_host() {
    for host in ["Google Compute Engine\n", "PowerEdge R650\n"] {
        let sandbox = Root::new().with("sys/class/dmi/id/product_name", host);
        let machine = Machine::under(sandbox.0.path(), false);
        assert!(matches!(machine, Machine::Unknown), "{host}");
    }
}

#[test]
fn hardware_has_firmware_and_no_trace_of_a_hypervisor() {
    let is_hardware =
        |root: Root| matches!(Machine::under(root.0.path(), false), Machine::Hardware);
    let board = |name: &str| Root::new().with("sys/firmware/devicetree/base/compatible", name);
    let (server, virtio) = (
        || Root::new().made_by("Ampere", "Altra"),
        "sys/bus/virtio/devices/0",
    );

    assert!(is_hardware(server()));
    assert!(is_hardware(board("raspberrypi,4-model-b\0brcm,bcm2711\0")));
    assert!(is_hardware(board("fsl,imx8mm\0").with(virtio, "")));

    assert!(!is_hardware(Root::new()));
    assert!(!is_hardware(board("linux,dummy-virt\0")));
    assert!(!is_hardware(
        board("acme\0").with("sys/firmware/devicetree/base/hypervisor", "")
    ));
    assert!(!is_hardware(
        Root::new().made_by("Microsoft Corporation", "Virtual Machine")
    ));
    for trace in [virtio, "sys/bus/vmbus/devices/0", "sys/hypervisor/type"] {
        assert!(!is_hardware(server().with(trace, "")));
    }
}
