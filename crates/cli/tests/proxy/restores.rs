//! A pair of proxies is saved once and restored twice, and the two copies must share no secret.

use std::collections::HashSet;

use serde_json::Value;

use self::guest::{CRIU_MODULES, Guest, Image, Machine};
use crate::support::{Backend, Process, Proxy, Site, assert_contains, echo, identity};

mod guest;

#[test]
fn the_log_and_the_status_say_why_keys_are_prepared() {
    let (site, backend) = (Site::new(), Backend::echo());
    let server = site.server(&backend, "--allow-all --never-cloned");
    let (line, (_, status)) = (server.log("protection against clones", ""), server.status());
    assert_eq!(
        [&line["prepares_keys"], &status["prepares_keys"]],
        [true; 2]
    );
    assert_eq!(
        line["reason"].as_str().unwrap(),
        status["prepares_keys_reason"]
    );
}

#[test]
#[ignore = "needs root, for a mount namespace"]
fn as_root_a_machine_without_a_signal_prepares_keys_only_if_declared() {
    let (site, backend) = (Site::new(), Backend::echo());
    let without_signal = |line: &str| {
        let mut command = site.command("unshare", "--mount sh -c");
        let hide = "mount -t tmpfs none /sys && mount -t tmpfs none /dev";
        command.arg(format!(r#"{hide} && exec "$0" {line}"#));
        command.arg(env!("CARGO_BIN_EXE_weftls"));
        command.env_remove(weftls_os::clones::NEVER_CLONED_VARIABLE);
        command
    };
    for (flag, prepares) in [("", false), ("--never-cloned", true)] {
        let (target, identity) = (backend.address(), identity("server"));
        let line = format!("server --target {target} --allow-all {identity} {flag}");
        let server = Proxy::start(without_signal(&format!("{line} {}", Proxy::FLAGS)));
        let client = site.client(&server.address, "");
        for _ in 0..4 {
            echo(&client.address, b"hi").unwrap();
        }
        assert_eq!(server.status().1["prepares_keys"], prepares);
        assert_eq!(server.logs("one-time keys are off").is_empty(), prepares);
        assert_eq!(server.metric("looma_batches_total") > 0.0, prepares);
        assert_eq!(
            server.metric(r#"looma_signatures_total{tier="owner"}"#) == 0.0,
            prepares
        );
        assert_eq!(server.metric("looma_verifications_total"), 4.0);
    }
    // Their keys are thrown away, so these need no promise.
    for line in ["demo --requests 20", "bench signature --rounds 1"] {
        let finished = Process::spawn(without_signal(line)).finish();
        assert_contains(&finished.success(), &["Looma"]);
    }
}

#[test]
#[ignore = "needs QEMU"]
fn in_a_guest_with_a_driver_for_the_generation_id() {
    copies_part_and_recover(Machine {
        kernel: "with-driver",
        ..Machine::DEFAULT
    });
}

#[test]
#[ignore = "needs QEMU"]
fn in_a_guest_without_a_driver_for_the_generation_id() {
    copies_part_and_recover(Machine::DEFAULT);
}

/// Without AVX2, aws-lc makes the shares. It does not trust this processor's RDRAND.
#[test]
#[ignore = "needs QEMU"]
fn in_a_guest_where_aws_lc_makes_the_shares() {
    copies_part_and_recover(Machine {
        processor: "max,-avx2",
        ..Machine::DEFAULT
    });
}

fn copies_part_and_recover(machine: Machine) {
    let (kernel, image) = (machine.kernel, Image::new(machine));
    let mut guest = image.boot();
    let has_driver = guest.run("ls /sys/bus/*/drivers").contains("vmgenid");
    assert_eq!(has_driver, kernel == "with-driver");
    start_pair(&mut guest, "");
    assert_contains(&reason(&mut guest), &["generation id"]);
    warm_up(&mut guest);
    guest.save();
    let [first, second] = [(); 2].map(|()| spend_until_recovered(&mut image.restore()));
    assert_eq!(first.in_common_with(&second), (0, 0));
}

/// Neither the kernel's generator nor aws-lc's has anything to tell the copies apart.
#[test]
#[ignore = "needs QEMU"]
fn in_a_guest_whose_processor_has_no_random_generator() {
    let image = Image::new(Machine {
        processor: "max,-rdrand,-avx2",
        ..Machine::DEFAULT
    });
    let mut guest = image.boot();
    start_pair(&mut guest, "");
    warm_up(&mut guest);
    guest.save();
    let [first, second] = [(); 2].map(|()| {
        let mut copy = image.restore();
        let spent = Spent::in_calls(&mut copy, CALLS);
        assert_contains(&reason(&mut copy), &["no random generator"]);
        spent
    });
    assert!(first.keys.is_empty());
    assert_eq!(first.in_common_with(&second), (0, 0));
}

/// With the false promise, this also shows that the other tests would see a fault.
#[test]
#[ignore = "needs QEMU"]
fn in_a_guest_without_a_signal_only_a_false_promise_repeats_secrets() {
    let image = Image::new(Machine {
        has_generation_id: false,
        ..Machine::DEFAULT
    });
    let restore_twice = || [(); 2].map(|()| Spent::in_calls(&mut image.restore(), CALLS));

    let mut guest = image.boot();
    start_pair(&mut guest, "");
    assert_contains(&reason(&mut guest), &["no sign"]);
    assert!(Spent::in_calls(&mut guest, ENOUGH_CALLS).keys.is_empty());
    guest.save();
    let [first, second] = restore_twice();
    assert_eq!(first.in_common_with(&second), (0, 0));

    let mut guest = image.restore();
    guest.run("kill -KILL $(cat *.pid); wait $(cat *.pid)");
    start_pair(&mut guest, "--never-cloned");
    warm_up(&mut guest);
    guest.save();
    let [first, second] = restore_twice();
    let (shares, keys) = first.in_common_with(&second);
    assert!(shares > 0 && keys > 0, "{shares} shares and {keys} keys");
}

#[test]
#[ignore = "needs QEMU and CRIU"]
fn in_a_guest_whose_processes_criu_restores() {
    let image = Image::new(Machine::DEFAULT);
    let mut guest = image.boot();
    guest.run(&format!(
        "for name in {CRIU_MODULES}; do insmod /modules/$name.ko; done"
    ));
    start_pair(&mut guest, "");
    warm_up(&mut guest);
    let for_both = |action: &str| {
        format!("for side in server client; do {action} || cat $side.criu/*.log; done")
    };
    let dump = "mkdir $side.criu; criu dump -D $side.criu -o dump.log -t $(cat $side.pid)";
    assert_eq!(guest.run(&for_both(dump)).trim(), "");
    guest.run("wait $(cat *.pid); mkdir saved; cp *.log saved");

    let [first, second] = [(); 2].map(|()| {
        guest.run("cp saved/* .");
        let restore = "criu restore -D $side.criu -o restore.log --restore-detached";
        assert_eq!(guest.run(&for_both(restore)).trim(), "");
        let spent = spend_until_recovered(&mut guest);
        // The restore also made the clocks jump. A second look at the machine shows that the
        // proxies would have noticed without that.
        let looks = guest.run(&for_both(
            "ls -l /proc/$(cat $side.pid)/fd | grep -c per_cpu_count",
        ));
        assert_eq!(looks, "2\n2\n");
        guest.run(&for_both("kill -KILL $(cat $side.pid)"));
        guest.run(&for_both(
            "while [ -e /proc/$(cat $side.pid) ]; do sleep 0.1; done",
        ));
        spent
    });
    assert_eq!(first.in_common_with(&second), (0, 0));
}

/// Calls go from port 1 through the client, a tap and the server to an echo on port 4.
fn start_pair(guest: &mut Guest<'_>, flags: &str) {
    for (side, route) in [
        (
            "server",
            "--listen 127.0.0.1:3 --target 127.0.0.1:4 --allow-all --status http://127.0.0.1:5",
        ),
        ("client", "--listen 127.0.0.1:1 --target 127.0.0.1:2"),
    ] {
        let identity = identity(&format!("/{side}"));
        let command = format!("weftls {side} {route} {identity} {flags} --log-level trace");
        guest.run(&format!(
            ": >{side}.log; setsid {command} </dev/null >>{side}.log 2>&1 & echo $! >{side}.pid"
        ));
    }
    guest.run(
        "until grep -q listening server.log && grep -q listening client.log; do sleep 0.2; done",
    );
}

fn reason(guest: &mut Guest<'_>) -> String {
    let status = guest.run("wget -qO- http://127.0.0.1:5/_status");
    let status: Value = serde_json::from_str(&status).unwrap();
    status["prepares_keys_reason"].to_string()
}

/// Leaves both sides with one-time keys and prepared shares.
fn warm_up(guest: &mut Guest<'_>) {
    assert_eq!(
        Spent::in_calls(guest, ENOUGH_CALLS).keys.len(),
        2 * ENOUGH_CALLS
    );
}

/// Goes on until both sides sign with one-time keys again.
fn spend_until_recovered(guest: &mut Guest<'_>) -> Spent {
    let mut all = Spent::default();
    for _ in 0..20 {
        let spent = Spent::in_calls(guest, CALLS);
        all.shares.extend(spent.shares);
        all.keys.extend(spent.keys.iter().cloned());
        if spent.keys.len() == 2 * CALLS {
            return all;
        }
    }
    panic!("one-time keys never came back");
}

/// What the two proxies have sent.
#[derive(Default)]
struct Spent {
    /// The start of each ML-KEM share, and each X25519 share.
    shares: HashSet<Vec<u8>>,
    keys: HashSet<String>,
}

impl Spent {
    fn in_calls(guest: &mut Guest<'_>, calls: usize) -> Self {
        guest.run("rm -f *.tap; : >server.log; : >client.log");
        let answers = guest.run(&format!(
            "for _ in $(seq {calls}); do echo hi | nc 127.0.0.1 1; done"
        ));
        assert_eq!(answers.trim(), vec!["hi"; calls].join("\n"));

        let hellos =
            guest.run(r"for tap in *.tap; do xxd -p -l 2000 $tap | tr -d '\n'; echo; done");
        let mut shares = HashSet::new();
        for hello in hellos.split_whitespace() {
            let share = hybrid_share(&hex::decode(hello).unwrap()).to_vec();
            shares.extend([&share[..32], &share[share.len() - 32..]].map(<[u8]>::to_vec));
        }
        assert_eq!(shares.len(), 4 * calls);
        let keys = guest.run("grep -ho 'batch=.* index=[0-9]*' server.log client.log");
        Self {
            shares,
            keys: keys.lines().map(str::to_owned).collect(),
        }
    }

    /// How many shares, and how many one-time keys.
    fn in_common_with(&self, other: &Self) -> (usize, usize) {
        let shares = self.shares.intersection(&other.shares).count();
        (shares, self.keys.intersection(&other.keys).count())
    }
}

/// Finds X25519MLKEM768's code point with the length of a client's or a server's share behind it.
fn hybrid_share(hello: &[u8]) -> &[u8] {
    let share = [1216, 1120].into_iter().find_map(|len| {
        let header = [[0x11, 0xEC], (len as u16).to_be_bytes()].concat();
        let start = hello.windows(4).position(|bytes| bytes == header)? + 4;
        hello.get(start..start + len)
    });
    share.expect("a hybrid key share")
}

const CALLS: usize = 3;
/// To start the thread that prepares shares.
const ENOUGH_CALLS: usize = 10;
