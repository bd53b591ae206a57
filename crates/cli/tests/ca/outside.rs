//! A CA under an outside one or above it, with limits and with a passphrase.

use super::openssl::{CA, LEAF};
use super::*;

#[test]
fn a_request_is_signed_installed_renewed_and_revoked() {
    let shell = Shell::with_ca();
    shell.ok("ca request --dir sub --name sub --permit-uri shop --permit-dns prod.example");
    let sign = "ca sign-intermediate --dir ca --csr sub/ca.csr --permit-dns dev.example --out";
    shell.ok(&format!("{sign} answer.crt"));
    shell.fails(&format!("{sign} answer.crt"), &["already exists"]);
    let answer = &shell.inspect("answer.crt")[0];
    assert_eq!(answer["path_length"], "0");
    assert_eq!(
        answer["permitted"],
        serde_json::json!(["DNS:dev.example", "URI:shop"])
    );

    let before = shell.snapshot("sub");
    shell.fails(
        "ca install --dir sub --cert web/tls.crt",
        &["does not match"],
    );
    shell.fails("ca request --dir sub --name again", &["already exists"]);
    shell.fails("ca issue --dir sub --name a --out a", &["ca install"]);
    assert_eq!(shell.snapshot("sub"), before);

    shell.ok("ca install --dir sub --cert answer.crt");
    shell.ok("ca issue --dir sub --name a.dev.example --uri spiffe://shop/a --out a");
    shell.fails(
        "ca issue --dir sub --name a.prod.example --out b",
        &["DNS:a.prod.example"],
    );
    shell.fails(
        "ca intermediate --dir sub --name below --out b",
        &["path length"],
    );
    let bare = "ca issue --dir sub --name billing --common-name-only --out b";
    contains(&shell.ok(bare), &["common name does not count"]);

    shell.ok(&format!("{sign} renewed.crt"));
    shell.ok("ca install --dir sub --cert renewed.crt");
    assert_eq!(shell.leaf("sub/ca.crt"), shell.leaf("renewed.crt"));
    let verify =
        "verify a/tls.crt --cacert ca/ca.crt --crl ca/ca.crl --crl sub/ca.crl --require-crl";
    shell.ok(verify);
    shell.ok("ca revoke --dir ca --cert renewed.crt");
    shell.fails(verify, &["CN=sub", "revoked"]);
    shell.fails(&format!("{sign} again.crt"), &["revoked"]);
}

#[test]
fn a_rotation_says_when_it_drops_name_constraints() {
    let shell = Shell::with_ca();
    shell.ok("ca intermediate --dir ca --name old --out old --exclude-ip 10.0.0.0/8");
    shell.ok("ca intermediate --dir ca --name new --out new");
    contains(
        &shell.ok("ca rotate --dir old --to new"),
        &["name constraints"],
    );
}

#[test]
fn a_passphrase_covers_every_ca_key_that_is_made_with_it() {
    let shell = Shell::new();
    shell.write("secret", "correct horse\r\n");
    shell.write("wrong", "correct horse \n");
    for command in [
        "init --dir ca --path-length 1",
        "intermediate --dir ca --name below --out below",
        "request --dir sub --name sub",
        "issue --dir below --name web --out web",
        "serve --dir below --listen 127.0.0.1:0 --check",
    ] {
        shell.ok(&format!("ca {command} --passphrase-file secret"));
    }
    for key in ["ca/ca.key", "below/ca.key", "sub/ca.key"] {
        assert_eq!(shell.inspect(key)[0]["kind"], "encrypted private key");
    }
    shell.ok("verify web/tls.crt --key web/tls.key --cacert ca/ca.crt");
    shell.fails("ca crl --dir ca", &["ca/ca.key", "--passphrase-file"]);
    shell.fails(
        "ca crl --dir ca --passphrase-file wrong",
        &["passphrase is wrong"],
    );
}

#[test]
#[ignore = "needs OpenSSL 3.5"]
fn openssl_is_the_ca_above() {
    let shell = Shell::new();
    shell.openssl_certificate("company", "RSA", "company", CA);
    shell.openssl_certificate("policy", "RSA", "company", CA);
    shell.ok("ca request --dir ca --name payments --path-length 0 --permit-uri shop");
    let sign = "x509 -req -in ca/ca.csr -CA policy.crt -CAkey policy.key -days 1 -out answer.crt";
    let install = "ca install --dir ca --cert company.crt --cert answer.crt";
    shell.openssl(sign);
    shell.fails("ca install --dir ca --cert answer.crt", &["subordinate CA"]);
    shell.openssl(&format!(
        "{sign} -copy_extensions copy -subj /O=Acme/CN=payments"
    ));
    shell.fails(install, &["\"CN=policy\"", "not among"]);
    contains(
        &shell.ok(&format!("{install} --cert policy.crt")),
        &["--require pq-kex"],
    );

    shell.ok("ca issue --dir ca --name web --uri spiffe://shop/web --out web");
    shell.fails(
        "ca issue --dir ca --name b --uri spiffe://bank/b --out b",
        &["URI:shop"],
    );
    shell.openssl("verify -CAfile company.crt -untrusted web/tls.crt web/tls.crt");
    shell.fails(
        "verify web/tls.crt --cacert web/ca.crt --require pq",
        &["rsa"],
    );

    contains(
        &shell.ok("ca install --dir ca --cert answer.crt"),
        &["by itself"],
    );
    shell.ok("ca issue --dir ca --name db --out db");
    shell.ok("verify db/tls.crt --cacert db/ca.crt --require pq");
    shell.openssl(&format!("{sign} -copy_extensions copy"));
    shell.fails("ca install --dir ca --cert answer.crt", &["would not fit"]);
}

#[test]
#[ignore = "needs OpenSSL 3.5"]
fn openssl_is_the_ca_below() {
    let shell = Shell::with_ca();
    shell.openssl(
        "req -new -newkey ED25519 -noenc -keyout sub.key -subj /O=Bank/CN=sub -out sub.csr",
    );
    shell.ok("ca sign-intermediate --dir ca --csr sub.csr --out sub.crt --permit-dns localhost --permit-ip 10.0.0.0/8");
    for (address, accepted) in [("10.1.2.3", true), ("11.1.2.3", false)] {
        shell.openssl_certificate("leaf", "ED25519", "sub", &format!("{LEAF},IP:{address}"));
        shell.join("chain.crt", &["leaf.crt", "sub.crt"]);
        let ours = shell.run("verify chain.crt --cacert ca/ca.crt");
        let theirs = shell.try_openssl("verify -CAfile ca/ca.crt -untrusted sub.crt leaf.crt");
        assert_eq!([ours, theirs].map(|it| it.status.success()), [accepted; 2]);
    }
}

#[test]
#[ignore = "needs OpenSSL 3.5"]
fn encrypted_keys_pass_to_and_from_openssl() {
    let shell = Shell::new();
    shell.write("secret", "correct horse\n");
    shell.ok("ca init --dir ca --passphrase-file secret");
    shell.openssl("pkey -in ca/ca.key -passin file:secret -out plain.key");
    let encrypt = "pkcs8 -topk8 -in plain.key -passout file:secret -out ca/ca.key";
    let sign = "ca crl --dir ca --passphrase-file secret";
    for form in [
        "",
        "-v2 des3",
        "-v2 aes-128-cbc -v2prf hmacWithSHA1",
        "-scrypt",
        "-outform DER",
    ] {
        shell.openssl(&format!("{encrypt} {form}"));
        shell.ok(sign);
    }
    shell.openssl(&format!("{encrypt} -v1 PBE-SHA1-3DES"));
    shell.fails(sign, &["openssl pkcs8 -topk8"]);
}
