//! The directory under races, damage and failed writes.

use std::fs::{File, TryLockError};
use std::process::{Child, Stdio};

use serde_json::json;

use super::*;
use crate::proxy::support::eventually;

const VERIFY_WEB: &str = "verify web/tls.crt --cacert ca/ca.crt --crl ca/ca.crl";

fn spawn(shell: &Shell, arguments: &str) -> Child {
    let mut command = shell.command(WEFTLS);
    let command = command.args(arguments.split(' ')).stdout(Stdio::piped());
    command.stderr(Stdio::piped()).spawn().unwrap()
}

fn list(shell: &Shell) -> Value {
    serde_json::from_slice(&shell.run("ca list --dir ca --json").stdout).unwrap()
}

#[test]
fn no_issuer_overtakes_a_waiting_revoker() {
    let shell = Shell::with_ca();
    let slow_issuer = File::open(shell.path("ca/lock")).unwrap();
    slow_issuer.lock_shared().unwrap();
    let revoker = spawn(&shell, "ca revoke --dir ca --name web");
    eventually("the revoker waits", || {
        let gate = File::open(shell.path("ca/lock.gate")).unwrap();
        matches!(gate.try_lock(), Err(TryLockError::WouldBlock))
    });
    let mut renewer = spawn(&shell, "ca renew --dir ca --cert web/tls.crt");
    // It stages its file just before it asks for the lock.
    eventually("the renewal is ready", || {
        shell.snapshot("web").len() > 3 || renewer.try_wait().unwrap().is_some()
    });
    drop(slow_issuer);
    succeeded("revoke", revoker.wait_with_output().unwrap());
    let renewal = renewer.wait_with_output().unwrap();
    contains(&String::from_utf8_lossy(&renewal.stderr), &["was revoked"]);
    shell.fails(VERIFY_WEB, &["revoked"]);
}

#[test]
fn a_renewal_that_loses_to_a_new_key_renews_that_key() {
    let shell = Shell::with_ca();
    shell.ok("ca issue --dir ca --name web --out new");
    let issuer = File::open(shell.path("web")).unwrap();
    issuer.lock().unwrap();
    let renewer = spawn(&shell, "ca renew --dir ca --cert web/tls.crt");
    eventually("the renewal is ready", || {
        fs::read_dir(shell.path("web")).unwrap().count() > 3
    });
    // It waits without the CA's lock.
    shell.ok("ca crl --dir ca");
    for file in ["tls.key", "tls.crt"] {
        fs::copy(shell.path("new").join(file), shell.path("web").join(file)).unwrap();
    }
    drop(issuer);
    succeeded("renew", renewer.wait_with_output().unwrap());
    shell.ok("verify web/tls.crt --key new/tls.key --cacert ca/ca.crt");
    assert_ne!(shell.leaf("web/tls.crt"), shell.leaf("new/tls.crt"));
    assert_eq!(list(&shell).as_array().unwrap().len(), 3);
}

#[test]
fn damage_elsewhere_does_not_stop_a_revocation() {
    let shell = Shell::with_ca();
    for name in ["db", "lost", "mail"] {
        shell.ok(&format!("ca issue --dir ca --name {name} --out {name}"));
    }
    shell.ok("ca revoke --dir ca --name mail");
    let serial = |name: &str| shell.leaf(&format!("{name}/tls.crt")).serial();
    shell.write(&format!("ca/issued/{}.crt", serial("lost")), "");
    fs::remove_file(shell.path("ca/revocations")).unwrap();
    fs::create_dir(shell.path("ca/revoked")).unwrap();
    shell.write(&format!("ca/revoked/{}", serial("mail")), [0; 40]);
    shell.write("ca/issued/notes.txt", "hello");
    shell.write("ca/revoked/README", "hello");
    fs::create_dir(shell.path("ca/issued/old")).unwrap();
    fs::remove_file(shell.path("ca/ca.crl")).unwrap();

    let said = shell.ok("ca revoke --dir ca --name web");
    contains(&said, &["notes.txt", "README", "2 damaged record(s)"]);
    shell.ok("ca revoke --dir ca --cert db/tls.crt");
    shell.ok(&format!("ca revoke --dir ca --serial {}", serial("lost")));
    for name in ["web", "db", "lost", "mail"] {
        shell.fails(&VERIFY_WEB.replace("web", name), &["revoked"]);
    }
    assert_eq!(list(&shell).as_array().unwrap().len(), 3);
    contains(&shell.ok("ca list --dir ca"), &["notes.txt"]);
}

#[test]
fn revoked_is_said_only_of_what_the_list_refuses() {
    let shell = Shell::with_ca();
    let (before, empty_list) = (shell.snapshot(""), shell.read("ca/ca.crl"));
    let script = "trap '' XFSZ; ulimit -f 2; exec \"$0\" ca revoke --dir ca --name web";
    let full_disk = shell.command("sh").args(["-c", script, WEFTLS]).output();
    assert_eq!(full_disk.unwrap().status.code(), Some(1));
    assert!(shell.snapshot("") == before);

    // As the first release left it when it could not write the list.
    shell.ok("ca revoke --dir ca --name web");
    shell.write("ca/ca.crl", empty_list);
    contains(
        &shell.ok("ca list --dir ca"),
        &[" pending ", "weftls ca crl"],
    );
    shell.ok("ca crl --dir ca");
    shell.fails(VERIFY_WEB, &["revoked"]);
    assert_eq!(list(&shell)[0]["state"], "revoked");

    // As a crash leaves it just after the list was written.
    fs::remove_file(shell.path("ca/revocations")).unwrap();
    assert_eq!(list(&shell)[0]["state"], "revoked");
    shell.fails("ca renew --dir ca --cert web/tls.crt", &["make a new key"]);
}

#[test]
fn a_lengthened_default_lifetime_is_announced() {
    let shell = Shell::with_ca();
    let renew = |more: &str| shell.ok(&format!("ca renew --dir ca --cert web/tls.crt {more}"));
    assert!(!renew("").contains("note") && !renew("--valid-for 1h").contains("note"));
    contains(&renew("--valid-for 1y"), &["later renewals last 1 year"]);
    contains(
        &renew(""),
        &["this and later renewals last 1 year", "1 day"],
    );

    // The first release's records hold only the certificate.
    renew("--valid-for 1h");
    for (path, record) in shell.snapshot("ca/issued") {
        let record = String::from_utf8(record).unwrap();
        fs::write(path, &record[record.find("-----BEGIN").unwrap()..]).unwrap();
    }
    contains(&renew(""), &["this and later renewals last 1 year"]);
}

#[test]
fn a_renewal_reads_no_other_record() {
    let shell = Shell::with_ca();
    shell.ok("ca issue --dir ca --name db --out db");
    shell.ok("ca revoke --dir ca --name db");
    let db = shell.leaf("db/tls.crt").serial();
    // Whatever reads it says so in a note.
    shell.write(&format!("ca/issued/{db}.crt"), "");
    let renewal = shell.run("ca renew --dir ca --cert web/tls.crt");
    assert!(renewal.status.success() && renewal.stderr.is_empty());
    shell.fails("ca renew --dir ca --cert db/tls.crt", &["make a new key"]);
}

#[test]
fn the_list_comes_as_json() {
    let shell = Shell::new();
    shell.ok("ca init --dir ca --name root");
    assert_eq!(list(&shell), json!([]));
    shell.ok("ca issue --dir ca --name web --ip ::1 --uri spiffe://a/web --out web");
    shell.ok("ca revoke --dir ca --uri spiffe://a/web");
    let row = &list(&shell)[0];
    assert_eq!(row["serial"], shell.leaf("web/tls.crt").serial());
    assert_eq!(
        row["not_after"],
        shell.inspect("web/tls.crt")[0]["not_after"]
    );
    assert_eq!(
        json!([row["state"], row["name"], row["dns"], row["ip"], row["uri"]]),
        json!(["revoked", "web", ["web"], ["::1"], ["spiffe://a/web"]])
    );
}
