use std::thread;

use super::*;

#[test]
fn nothing_is_overwritten_without_being_asked() {
    let shell = Shell::with_ca();
    shell.ok("ca init --dir other --name other");
    shell.ok("ca crl --dir other");
    let before = shell.snapshot("");
    shell.fails("ca init --dir ca", &["ca/ca.key already exists"]);
    shell.fails(
        "ca intermediate --dir ca --name x --out other",
        &["other/ca.key already exists"],
    );
    shell.fails(
        "ca issue --dir ca --name web --out web",
        &["web/tls.key already exists", "--force"],
    );
    shell.fails(
        "ca issue --dir other --name web --out web --force",
        &["web/ca.crt", "CN=other"],
    );
    shell.fails(
        "ca issue --dir ca --name web --out other",
        &["other/ca.crt", "CN=root"],
    );
    shell.fails(
        "ca issue --dir ca --name web --dns a:1 --out web --force",
        &["a:1"],
    );
    assert!(shell.snapshot("") == before);

    let bundle = shell.read("ca/ca.crt") + &shell.read("other/ca.crt");
    shell.write("web/ca.crt", &bundle);
    shell.ok("ca issue --dir other --name web --out web --force");
    assert_eq!(shell.read("web/ca.crt"), bundle);
    shell.ok("verify web/tls.crt --key web/tls.key --cacert other/ca.crt");
}

/// A limit on file size lets a key be written and stops its certificate half-way. Ignoring the
/// signal makes that a write error, as from a full disk; otherwise the process dies on the spot.
#[cfg(unix)]
#[test]
fn a_full_disk_or_a_crash_leaves_no_half_file() {
    for (trap, status) in [("trap '' XFSZ", Some(1)), ("ulimit -c 0", None)] {
        let shell = Shell::with_ca();
        let before = shell.snapshot("");
        let commands = [
            "ca init --dir new",
            "ca issue --dir ca --name db --out db",
            "ca issue --dir ca --name web --out web --force",
            "ca renew --dir ca --cert web/tls.crt",
            "ca intermediate --dir ca --name issuing --out issuing",
            "ca csr --name gateway --out gateway",
            "ca crl --dir ca",
        ];
        for arguments in commands {
            let script = format!("{trap}; ulimit -f 2; exec \"$0\" {arguments}");
            let output = shell
                .command("sh")
                .args(["-c", &script, WEFTLS])
                .output()
                .unwrap();
            assert_eq!(output.status.code(), status, "{arguments}: {output:?}");
        }
        let mut after = shell.snapshot("");
        if status.is_none() {
            after.retain(|path, _| {
                !path
                    .file_name()
                    .unwrap()
                    .to_string_lossy()
                    .starts_with(".weftls-")
            });
        }
        assert!(after == before, "{:?}", after.keys());
        for arguments in commands {
            shell.ok(arguments);
        }
    }
}

#[test]
fn issuers_and_revokers_at_once_do_not_collide() {
    let shell = &Shell::with_ca();
    let winners = thread::scope(|scope| {
        let mut racers = Vec::new();
        for n in 0..6 {
            racers.push(scope.spawn(|| shell.run("ca init --dir contested").status.success()));
            scope.spawn(move || {
                shell.ok(&format!("ca issue --dir ca --name host{n} --out host{n}"));
                shell.ok("ca issue --dir ca --name web --out web --force");
                shell.ok(&format!("ca revoke --dir ca --name host{n}"));
            });
        }
        racers
            .into_iter()
            .map(|racer| usize::from(racer.join().unwrap()))
            .sum::<usize>()
    });
    assert_eq!(winners, 1);
    shell.ok("ca issue --dir contested --name a --out a");
    shell.ok("verify a/tls.crt --cacert contested/ca.crt --crl contested/ca.crl");

    assert_eq!(shell.ok("ca list --dir ca").lines().count(), 13);
    assert_eq!(
        shell.inspect("ca/ca.crl")[0]["revoked"]
            .as_array()
            .unwrap()
            .len(),
        6
    );
    shell.ok("verify web/tls.crt --key web/tls.key --cacert ca/ca.crt --crl ca/ca.crl");
}

#[test]
fn a_directory_of_a_later_version_is_left_alone() {
    let shell = Shell::with_ca();
    shell.write("ca/version", "weftls-ca 3\n");
    let before = shell.snapshot("");
    shell.fails(
        "ca issue --dir ca --name db --out db",
        &["ca/version", "weftls-ca 2"],
    );
    assert!(shell.snapshot("") == before);
}
