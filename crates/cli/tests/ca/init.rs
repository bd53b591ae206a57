//! What an init container asks of `ca init`.

use std::os::unix::fs::PermissionsExt;

use super::*;

#[test]
fn if_absent_makes_a_ca_once_and_never_replaces_it() {
    let shell = Shell::new();
    shell.ok("ca init --dir ca --name first --if-absent");
    shell.ok("ca init --dir other");
    let before = shell.snapshot("ca");
    for flags in ["--name second", "--from other"] {
        let report = shell.ok(&format!("ca init --dir ca --if-absent {flags}"));
        contains(&report, &["kept the CA CN=first"]);
    }
    shell.fails("ca init --dir ca --from other", &["ca.key"]);
    assert_eq!(shell.snapshot("ca"), before);
}

#[test]
fn if_absent_does_not_build_on_the_remains_of_a_ca() {
    for lost in ["ca/ca.crt", "ca/ca.key"] {
        let shell = Shell::with_ca();
        fs::remove_file(shell.path(lost)).unwrap();
        let before = shell.snapshot("ca");
        shell.fails("ca init --dir ca --if-absent", &["ca.key"]);
        assert_eq!(shell.snapshot("ca"), before);
    }
}

#[test]
fn a_copy_issues_with_the_same_key_and_keeps_the_revocations() {
    let shell = Shell::with_ca();
    shell.ok("ca revoke --dir ca --name web");
    let source = shell.snapshot("ca");
    shell.ok("ca init --dir copy --from ca");
    assert_eq!(shell.snapshot("ca"), source);
    let key = fs::metadata(shell.path("copy/ca.key")).unwrap();
    assert_eq!(key.permissions().mode() & 0o777, 0o600);

    shell.ok("ca issue --dir copy --name api --out api");
    shell.ok("ca crl --dir copy");
    let verify = |name| format!("verify {name}/tls.crt --cacert ca/ca.crt --crl copy/ca.crl");
    shell.ok(&verify("api"));
    shell.fails(&verify("web"), &["revoked"]);
}

#[test]
fn nothing_is_copied_from_a_source_that_is_not_a_whole_ca() {
    let shell = Shell::with_ca();
    fs::remove_file(shell.path("ca/ca.crl")).unwrap();
    shell.fails("ca init --dir copy --from ca", &["ca.crl"]);
    shell.write("ca/ca.key", shell.read("web/tls.key"));
    shell.fails("ca init --dir copy --from ca", &["key"]);
    for flag in [
        "--name x",
        "--algorithm lula",
        "--valid-for 1y",
        "--path-length 0",
    ] {
        let output = shell.run(&format!("ca init --dir copy --from ca {flag}"));
        assert_eq!(output.status.code(), Some(2), "{flag}");
    }
    assert!(!shell.path("copy").exists());
}
