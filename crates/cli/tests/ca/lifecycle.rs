use serde_json::json;

use super::*;

fn lifetime(certificate: &Certificate) -> u64 {
    const BACKDATING: u64 = 300;
    certificate.not_after().as_secs() - certificate.not_before().as_secs() - BACKDATING
}

#[test]
fn init_and_issue_make_a_working_identity() {
    let shell = Shell::new();
    shell.ok("ca init --dir pki/ca --algorithm ML-DSA-65");
    let said = shell.ok(
        "ca issue --dir pki/ca --name web --out web --dns web.svc --ip ::1 --uri spiffe://a/web --ou shop --valid-for 2h",
    );
    contains(
        &said,
        &[
            "web, web.svc, ::1, spiffe://a/web",
            "weaker than the CA's ml-dsa-65",
        ],
    );
    assert_eq!(shell.read("web/ca.crt"), shell.read("pki/ca/ca.crt"));
    assert_eq!(lifetime(&shell.leaf("web/tls.crt")), 7200);

    let described = shell.inspect("web/tls.crt web/tls.key web/ca.crt");
    let (leaf, key, root) = (&described[0], &described[1], &described[2]);
    assert_eq!(leaf["subject"], "OU=shop, CN=web");
    assert_eq!(
        [&leaf["algorithm"], &leaf["signature"]],
        ["ml-dsa-44", "ml-dsa-65"]
    );
    assert_eq!(
        [&leaf["role"], &root["role"], &key["kind"]],
        ["leaf", "root", "private key"]
    );
    assert_eq!(leaf["usage"], json!(["server", "client"]));
    assert_eq!(leaf["key_sha256"], key["key_sha256"]);
    assert_eq!(leaf["issuer"], root["subject"]);
    contains(
        &shell.ok("inspect web/tls.crt"),
        &["web/tls.crt: certificate\n", "  dns           web.svc\n"],
    );

    let verify =
        "verify web/tls.crt --cacert web/ca.crt --key web/tls.key --crl pki/ca/ca.crl --require pq";
    for name in ["web", "WEB.svc", "::1"] {
        contains(
            &shell.ok(&format!("{verify} --name {name}")),
            &["a server or a client", "is post-quantum"],
        );
    }
    #[cfg(unix)]
    for key in ["pki/ca/ca.key", "web/tls.key"] {
        use std::os::unix::fs::MetadataExt;
        assert_eq!(fs::metadata(shell.path(key)).unwrap().mode() & 0o777, 0o600);
    }
}

#[test]
fn verify_says_why_in_a_sentence() {
    let shell = Shell::with_ca();
    shell.ok("ca init --dir other --name other --algorithm ecdsa-p256");
    contains(
        &shell.ok("ca issue --dir other --name old --out old"),
        &["not post-quantum"],
    );
    for (arguments, parts) in [
        (
            "web/tls.crt --cacert other/ca.crt",
            &["web/tls.crt", "unknown issuer \"CN=root\""][..],
        ),
        (
            "web/tls.crt --cacert ca/ca.crt --name db",
            &["not for db, but for web"],
        ),
        (
            "web/tls.crt --cacert ca/ca.crt --at 2300-01-01",
            &["expired at", "2300-01-01T00:00:00Z"],
        ),
        (
            "web/tls.crt --cacert ca/ca.crt --at 1970-01-01T00:00:00Z",
            &["not valid until", "1970"],
        ),
        (
            "web/tls.crt --cacert ca/ca.crt --key old/tls.key",
            &["old/tls.key", "does not match"],
        ),
        (
            "--cert old/tls.crt --cacert old/ca.crt --require pq",
            &["CN=other", "ecdsa-p256", "--require pq"],
        ),
        (
            "web/tls.key --cacert ca/ca.crt",
            &["web/tls.key", "no certificate"],
        ),
        ("web/tls.crt --cacert none.crt", &["cannot read none.crt"]),
    ] {
        shell.fails(&format!("verify {arguments}"), parts);
    }
    contains(
        &shell.ok("verify old/tls.crt --cacert old/ca.crt"),
        &["not post-quantum"],
    );
}

#[test]
fn wrong_usage_exits_2_and_writes_nothing() {
    let shell = Shell::new();
    for arguments in [
        "ca init --dir ca --algorithm rot13",
        "ca init --dir ca --valid-for 0s",
        "ca issue --dir ca --name a --out a --ip host",
        "ca sign --dir ca --csr a.csr --out a --dns without-a-name",
        "ca revoke --dir ca",
        "verify --cacert ca.crt",
    ] {
        assert_eq!(shell.run(arguments).status.code(), Some(2), "{arguments}");
    }
    shell.fails(
        "ca issue --dir ca --name a --out a",
        &["ca/ca.crt", "weftls ca init"],
    );
    assert_eq!(fs::read_dir(&shell.0).unwrap().count(), 0);
}

#[test]
fn an_intermediate_works_while_its_root_is_offline() {
    let shell = Shell::new();
    shell.ok("ca init --dir root --name root --algorithm fn-dsa-512 --valid-for 30d");
    contains(
        &shell.ok("ca intermediate --dir root --name issuing --out issuing"),
        &["expires with its CA"],
    );
    fs::rename(shell.path("root"), shell.path("safe")).unwrap();

    shell.ok("ca issue --dir issuing --name web --out web --valid-for 1y");
    assert_eq!(shell.read("web/ca.crt"), shell.read("safe/ca.crt"));
    assert_eq!(
        shell.leaf("web/tls.crt").not_after(),
        shell.leaf("safe/ca.crt").not_after()
    );
    let verify = "verify web/tls.crt --cacert web/ca.crt --crl issuing/ca.crl --crl safe/ca.crl";
    shell.ok(verify);

    shell.fails(
        "ca revoke --dir safe --cert web/tls.crt",
        &["not signed by the CA in safe", "CN=issuing"],
    );
    shell.fails(
        "ca revoke --dir safe --cert safe/ca.crt",
        &["a root cannot be revoked"],
    );
    shell.ok("ca revoke --dir safe --cert issuing/ca.crt");
    shell.fails(verify, &["CN=issuing", "revoked"]);
}

#[test]
fn a_gateway_gets_a_certificate_without_its_key_leaving() {
    let shell = Shell::with_ca();
    shell.ok("ca csr --name gateway --ip 10.0.0.7 --ou edge --algorithm ml-dsa-87 --out gateway");
    assert_eq!(shell.inspect("gateway/tls.csr")[0]["proof_of_key"], "valid");
    contains(
        &shell.ok("ca sign --dir ca --csr gateway/tls.csr --out signed"),
        &["OU=edge, CN=gateway", "gateway, 10.0.0.7"],
    );
    assert!(!shell.path("signed/tls.key").exists());
    shell.ok("verify signed/tls.crt --cacert signed/ca.crt --key gateway/tls.key --name 10.0.0.7");

    shell.ok("ca sign --dir ca --csr gateway/tls.csr --out gateway --name edge-7 --valid-for 1h");
    let renamed = shell.leaf("gateway/tls.crt");
    assert_eq!(
        (renamed.subject().as_str(), lifetime(&renamed)),
        ("CN=edge-7", 3600)
    );
    assert!(renamed.ip_addresses().is_empty());

    shell.fails(
        "ca csr --name gateway --out gateway",
        &["gateway/tls.key already exists"],
    );
    shell.ok("ca csr --name again --key gateway/tls.key --out gateway");
    let mut lines: Vec<String> = shell
        .read("gateway/tls.csr")
        .lines()
        .map(String::from)
        .collect();
    lines.swap(5, 6);
    shell.write("changed.csr", lines.join("\n"));
    shell.fails(
        "ca sign --dir ca --csr changed.csr --out changed",
        &["changed.csr", "signature does not verify"],
    );
}

#[test]
fn renewal_changes_only_the_certificate() {
    let shell = Shell::with_ca();
    shell.ok("ca issue --dir ca --name db --uri spiffe://a/db --common-name-only --out db --valid-for 3h");
    let (before, key) = (shell.leaf("db/tls.crt"), shell.read("db/tls.key"));
    shell.ok("ca renew --dir ca --cert db/tls.crt");
    let after = shell.leaf("db/tls.crt");
    assert_ne!(after.serial(), before.serial());
    assert_eq!(
        (after.uris(), after.dns_names().len(), lifetime(&after)),
        (before.uris(), 0, 3 * 3600)
    );
    assert_eq!(shell.read("db/tls.key"), key);
    shell.ok("verify db/tls.crt --key db/tls.key --cacert db/ca.crt");

    shell.write(
        "all.pem",
        shell.read("db/tls.crt") + &shell.read("db/ca.crt") + &key,
    );
    shell.ok("ca renew --dir ca --cert all.pem --valid-for 90d");
    assert_eq!(lifetime(&shell.leaf("all.pem")), 90 * 86400);
    shell.ok("verify all.pem --key all.pem --cacert all.pem");

    shell.ok("ca init --dir twin --name root");
    shell.fails(
        "ca renew --dir twin --cert db/tls.crt",
        &["db/tls.crt", "not signed by the CA in twin"],
    );
}

#[test]
fn renewed_authorities_still_vouch_for_their_old_leaves() {
    let shell = Shell::with_ca();
    shell.ok("ca intermediate --dir ca --name issuing --out issuing");
    shell.ok("ca issue --dir issuing --name db --out db");
    shell.ok("ca renew --dir ca --cert ca/ca.crt --valid-for 30y");
    shell.ok("ca renew --dir ca --cert issuing/ca.crt --valid-for 20y");
    assert_eq!(lifetime(&shell.leaf("issuing/ca.crt")), 20 * 31_557_600);
    shell.ok("verify db/tls.crt --cacert ca/ca.crt");
    shell.ok("ca renew --dir issuing --cert db/tls.crt");
    shell.ok("verify db/tls.crt --cacert db/ca.crt");
    shell.ok("ca issue --dir issuing --name db --out db --force");
}

#[test]
fn revoking_covers_every_certificate_of_the_key_for_good() {
    let shell = Shell::with_ca();
    shell.ok("ca issue --dir ca --name db --out db");
    shell.write("earlier.crt", shell.read("web/tls.crt"));
    shell.ok("ca renew --dir ca --cert web/tls.crt");
    let verify = |file| format!("verify {file} --cacert ca/ca.crt --crl ca/ca.crl");
    let number = || {
        shell.inspect("ca/ca.crl")[0]["number"]
            .as_str()
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let first = number();

    let serial = shell.leaf("web/tls.crt").serial().to_lowercase();
    shell.ok(&format!(
        "ca revoke --dir ca --serial {serial} --reason key-compromise"
    ));
    assert!(number() > first);
    fs::remove_file(shell.path("ca/ca.crl")).unwrap();
    shell.ok("ca crl --dir ca");
    shell.fails(&verify("web/tls.crt"), &["revoked"]);
    shell.fails(&verify("earlier.crt"), &["revoked"]);
    shell.ok(&verify("db/tls.crt"));
    contains(
        &shell.ok("inspect ca/ca.crl"),
        &[&serial.to_uppercase(), "key-compromise"],
    );
    let list = shell.ok("ca list --dir ca");
    assert_eq!(
        (
            list.matches(" revoked ").count(),
            list.matches(" valid ").count()
        ),
        (2, 1)
    );

    shell.fails("ca renew --dir ca --cert earlier.crt", &["make a new key"]);
    shell.ok("ca csr --name innocent --key web/tls.key --out again");
    shell.fails(
        "ca sign --dir ca --csr again/tls.csr --out again",
        &["make a new key"],
    );
    shell.ok("ca issue --dir ca --name web --out web --force");
    shell.ok(&verify("web/tls.crt"));

    shell.fails(
        "ca revoke --dir ca --name nobody",
        &["no record of \"nobody\""],
    );
    shell.ok("ca revoke --dir ca --name db");
    shell.fails(&verify("db/tls.crt"), &["revoked"]);
}

#[test]
fn superseding_spares_the_key() {
    let shell = Shell::with_ca();
    shell.write("earlier.crt", shell.read("web/tls.crt"));
    shell.ok("ca renew --dir ca --cert web/tls.crt");
    shell.ok("ca revoke --dir ca --cert earlier.crt --reason superseded");
    shell.fails(
        "verify earlier.crt --cacert ca/ca.crt --crl ca/ca.crl",
        &["revoked"],
    );
    shell.ok("verify web/tls.crt --cacert ca/ca.crt --crl ca/ca.crl");
    shell.ok("ca renew --dir ca --cert web/tls.crt");
}

#[test]
fn a_closed_standard_output_is_no_failure() {
    let shell = Shell::with_ca();
    for arguments in [
        "inspect web/tls.crt",
        "ca list --dir ca",
        "verify web/tls.crt --cacert ca/ca.crt",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = shell
            .command(WEFTLS)
            .args(arguments.split(' '))
            .stdout(writer)
            .output();
        assert_eq!(succeeded(arguments, output.unwrap()), "");
    }
}

#[test]
fn a_lula_ca_signs_with_its_cache_and_without() {
    let shell = Shell::new();
    contains(
        &shell.ok("ca init --dir ca --algorithm lula"),
        &["lula is not standardised"],
    );
    shell.ok("ca issue --dir ca --name web --out web");
    let cache = fs::read(shell.path("ca/ca.key.cache")).unwrap();
    assert!(cache.starts_with(b"CHS1CACH") && cache.len() > 65_536);

    shell.write("ca/ca.key.cache", "not a cache");
    shell.ok("ca renew --dir ca --cert web/tls.crt");
    shell.ok("verify web/tls.crt --cacert web/ca.crt --crl ca/ca.crl --require pq");
    assert_eq!(
        shell.inspect("web/tls.crt")[0]["signature"],
        "lula (not standardised)"
    );
}

#[test]
fn a_key_for_signing_files_is_described_and_is_no_tls_key() {
    let shell = Shell::with_ca();
    let key =
        weftls_lula::SigningKey::from_bytes(weftls_lula::Set::Q40, &[7; 64], Default::default())
            .unwrap();
    shell.write("release.key", key.to_pem());
    shell.write("release.pub", key.verifying_key().to_pem());
    let described = shell.inspect("release.key release.pub");
    assert_eq!(
        [&described[0]["kind"], &described[1]["kind"]],
        ["private key", "public key"]
    );
    assert_eq!(described[0]["public_key"], described[1]["public_key"]);
    shell.fails(
        "ca csr --name a --key release.key --out a",
        &["release.key", "signing files"],
    );
}
