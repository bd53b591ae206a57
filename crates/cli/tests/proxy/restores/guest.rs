//! An emulated machine with no network, which can be saved and restored.
//!
//! `WEFTLS_KERNELS` names a folder with the unpacked kernel packages `with-driver` and `without-driver`.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::{Value, json};

use crate::support::{Process, Site, eventually, poll};

pub(super) struct Machine {
    pub(super) kernel: &'static str,
    pub(super) processor: &'static str,
    pub(super) has_generation_id: bool,
}

impl Machine {
    pub(super) const DEFAULT: Self = Self {
        kernel: "without-driver",
        processor: "max",
        has_generation_id: true,
    };
}

/// A machine and its files: BusyBox, CRIU, `weftls` and the identities of a [`Site`].
pub(super) struct Image {
    machine: Machine,
    site: Site,
}

impl Image {
    pub(super) fn new(machine: Machine) -> Self {
        let site = Site::new();
        site.write("tree/init", include_str!("init.sh"));
        fs::set_permissions(site.path("tree/init"), PermissionsExt::from_mode(0o755)).unwrap();
        let kernel = kernel_package(machine.kernel);
        let script = format!(
            r#"set -e
            cp {kernel:?}/boot/vmlinuz* vmlinuz
            cd tree
            mkdir bin dev modules proc run sys tmp
            cp -r ../server ../client .
            cp /bin/busybox /usr/sbin/criu "$0" bin
            strip bin/weftls
            cp --parents $(ldd bin/criu bin/weftls | grep -o '/[^ ]* (' | tr -d '(' | sort -u) .
            for name in {CRIU_MODULES}; do
                find {kernel:?} -name $name.ko -exec cp {{}} modules ';'
            done
            find . | busybox cpio -o -H newc >../initrd"#
        );
        Process::spawn(site.shell(&script)).finish().success();
        Self { machine, site }
    }

    pub(super) fn boot(&self) -> Guest<'_> {
        let mut guest = self.start("");
        guest.read_until("booted.\n");
        guest
    }

    /// Starts a copy of the guest that was saved last.
    pub(super) fn restore(&self) -> Guest<'_> {
        let mut guest = self.start("-incoming exec:cat<saved");
        eventually("the snapshot loads", || {
            guest.ask("query-status", json!({}))["status"] != "inmigrate"
        });
        guest.ask("cont", json!({}));
        guest
    }

    fn start(&self, flags: &str) -> Guest<'_> {
        let Machine {
            processor,
            has_generation_id,
            ..
        } = self.machine;
        let device = if has_generation_id {
            "-device vmgenid,guid=auto"
        } else {
            ""
        };
        let _ = fs::remove_file(self.site.path("monitor"));
        let line = format!(
            "-accel tcg -cpu {processor} -m 512 -nodefaults -display none -no-reboot -serial stdio \
             -kernel vmlinuz -initrd initrd -qmp unix:monitor,server=on {device} {flags}"
        );
        let mut command = self.site.command("qemu-system-x86_64", &line);
        command.args([
            "-append",
            "console=ttyS0 quiet panic=-1 no_timer_check cryptomgr.notests",
        ]);
        let process = Process::spawn(command);
        let monitor = poll(|| UnixStream::connect(self.site.path("monitor")).ok());
        let mut guest = Guest {
            image: self,
            process,
            monitor: BufReader::new(monitor.expect("QEMU starts")),
            read: 0,
        };
        guest.ask("qmp_capabilities", json!({}));
        guest
    }
}

pub(super) struct Guest<'a> {
    image: &'a Image,
    process: Process,
    monitor: BufReader<UnixStream>,
    /// How much of the console's output has been consumed.
    read: usize,
}

impl Guest<'_> {
    /// Runs a line in the guest's shell, and returns what it printed.
    #[track_caller]
    pub(super) fn run(&mut self, line: &str) -> String {
        self.process.type_in(&format!("{line}; echo done.\n"));
        self.read_until("done.\n")
    }

    pub(super) fn save(mut self) {
        let file = self.image.site.path("saved");
        self.ask("stop", json!({}));
        self.ask(
            "migrate-set-parameters",
            json!({"max-bandwidth": 1u64 << 33}),
        );
        // The name appears only once the file is whole.
        let _ = fs::remove_file(&file);
        self.ask(
            "migrate",
            json!({"uri": "exec:cat >saving && mv saving saved"}),
        );
        eventually("the snapshot is written", || file.exists());
        assert_ne!(self.ask("query-migrate", json!({}))["status"], "failed");
    }

    #[track_caller]
    fn read_until(&mut self, end: &str) -> String {
        // Emulation is slow, so this is given several deadlines.
        let said = (0..5).find_map(|_| {
            poll(|| {
                assert!(self.process.is_running(), "QEMU has ended");
                let console = self.process.stdout().replace('\r', "");
                Some(console[self.read..].split_once(end)?.0.to_owned())
            })
        });
        let said = said.expect("the guest answers");
        self.read += said.len() + end.len();
        said
    }

    /// Sends a command of the QEMU Machine Protocol, and skips the events before its result.
    fn ask(&mut self, command: &str, arguments: Value) -> Value {
        let request = json!({"execute": command, "arguments": arguments}).to_string();
        self.monitor
            .get_mut()
            .write_all(request.as_bytes())
            .unwrap();
        for line in (&mut self.monitor).lines() {
            let mut reply: Value = serde_json::from_str(&line.unwrap()).unwrap();
            assert!(reply.get("error").is_none(), "{reply}");
            if let Some(result) = reply.get_mut("return") {
                return result.take();
            }
        }
        panic!("QEMU has ended");
    }
}

fn kernel_package(name: &str) -> PathBuf {
    Path::new(&env::var_os("WEFTLS_KERNELS").expect("WEFTLS_KERNELS is set")).join(name)
}

/// The kernel modules that CRIU needs, in the order in which they load.
pub(super) const CRIU_MODULES: &str = "inet_diag tcp_diag udp_diag raw_diag unix_diag netlink_diag \
    af_packet_diag crc32c-intel libcrc32c nfnetlink nf_tables veth";
