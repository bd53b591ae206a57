//! Files pass between weftls and OpenSSL 3.5 or later, in both directions.

use super::*;

pub(super) const CA: &str =
    "-addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign,cRLSign";
pub(super) const LEAF: &str =
    "-addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost";

impl Shell {
    pub(super) fn try_openssl(&self, arguments: &str) -> Output {
        let peers =
            std::env::var_os("WEFTLS_PEERS").expect("WEFTLS_PEERS names the folder of OpenSSL 3.5");
        let mut command = self.command(Path::new(&peers).join("openssl"));
        // An empty configuration adds no extensions of its own.
        command
            .env("OPENSSL_CONF", "/dev/null")
            .args(arguments.split_whitespace());
        command.output().unwrap()
    }

    #[track_caller]
    pub(super) fn openssl(&self, arguments: &str) -> String {
        succeeded(arguments, self.try_openssl(arguments))
    }

    /// Makes `NAME.key` and `NAME.crt`, self-signed if `issuer` is `name`.
    pub(super) fn openssl_certificate(
        &self,
        name: &str,
        key: &str,
        issuer: &str,
        extensions: &str,
    ) {
        self.openssl(&format!("genpkey -algorithm {key} -out {name}.key"));
        let signer = match issuer == name {
            true => String::new(),
            false => format!("-CA {issuer}.crt -CAkey {issuer}.key"),
        };
        self.openssl(&format!("req -x509 -new -key {name}.key -subj /CN={name} -days 2 {signer} {extensions} -out {name}.crt"));
    }

    pub(super) fn join(&self, out: &str, files: &[&str]) {
        self.write(
            out,
            files.iter().map(|file| self.read(file)).collect::<String>(),
        );
    }
}

#[test]
#[ignore = "needs OpenSSL 3.5"]
fn an_slh_dsa_root_and_intermediate_from_openssl_verify_here() {
    let shell = Shell::new();
    shell.openssl_certificate("root", "SLH-DSA-SHA2-128s", "root", CA);
    shell.openssl_certificate("middle", "SLH-DSA-SHAKE-128f", "root", CA);
    shell.openssl_certificate("leaf", "ML-DSA-44", "middle", LEAF);
    shell.join("chain.crt", &["middle.crt", "leaf.crt"]);
    shell.ok("verify chain.crt --key leaf.key --cacert root.crt --name localhost --require pq");
}

#[test]
#[ignore = "needs OpenSSL 3.5"]
fn our_slh_dsa_root_and_intermediate_verify_there() {
    let shell = Shell::new();
    shell.ok("ca init --dir root --algorithm slh-dsa-sha2-128s");
    shell.ok("ca intermediate --dir root --name middle --out middle --algorithm slh-dsa-sha2-128f");
    shell.ok("ca issue --dir middle --name web --out web");
    shell.join("all.crl", &["root/ca.crl", "middle/ca.crl"]);
    let verify = "verify -x509_strict -check_ss_sig -crl_check_all -CRLfile all.crl -CAfile web/ca.crt -untrusted web/tls.crt";
    shell.openssl(&format!(
        "{verify} -purpose sslserver -verify_hostname web web/tls.crt"
    ));
    for key in ["root", "middle"] {
        let public = shell.openssl(&format!("pkey -in {key}/ca.key -pubout"));
        assert_eq!(
            public,
            shell.openssl(&format!("x509 -in {key}/ca.crt -noout -pubkey"))
        );
    }
}

#[test]
#[ignore = "needs OpenSSL 3.5"]
fn every_slh_dsa_set_from_openssl_verifies_here() {
    let shell = &Shell::new();
    let sets = weftls_pki::Algorithm::ALL
        .iter()
        .map(|algorithm| algorithm.name());
    let sets: Vec<_> = sets.filter(|name| name.starts_with("slh-dsa")).collect();
    assert_eq!(sets.len(), 12);
    std::thread::scope(|scope| {
        for set in sets {
            // A self-signed leaf needs one signature, and some of these take seconds.
            scope.spawn(move || {
                shell.openssl_certificate(set, set, set, LEAF);
                let verify = format!("verify {set}.crt --cacert {set}.crt --require pq");
                // The size is checked last, so the signature of such a leaf has verified too.
                match set.ends_with("192f") || set.contains("256") {
                    true => shell.fails(&verify, &["bytes, and the limit is 65535"]),
                    false => drop(shell.ok(&verify)),
                }
                assert_eq!(shell.inspect(&format!("{set}.crt"))[0]["algorithm"], set);
            });
        }
    });

    let too_large = "slh-dsa-sha2-192f";
    let load = format!("verify {too_large}.crt --key {too_large}.key --cacert {too_large}.crt");
    shell.fails(&load, &["192f.crt", "bytes, and the limit is 65535"]);
}

#[test]
#[ignore = "needs OpenSSL 3.5"]
fn our_certificates_keys_requests_and_lists_are_read_there() {
    for algorithm in [
        "ml-dsa-44",
        "ml-dsa-65",
        "ml-dsa-87",
        "ecdsa-p256",
        "ecdsa-p384",
        "ecdsa-p521",
        "ed25519",
        "rsa",
    ] {
        let shell = Shell::new();
        shell.ok(&format!("ca init --dir ca --algorithm {algorithm}"));
        shell.ok(&format!(
            "ca csr --name web --ip ::1 --out web --algorithm {algorithm}"
        ));
        contains(
            &shell.openssl("req -in web/tls.csr -verify -noout -text"),
            &["verify OK", "DNS:web"],
        );
        shell.ok("ca sign --dir ca --csr web/tls.csr --out web");
        assert_eq!(
            shell.openssl("pkey -in web/tls.key -pubout"),
            shell.openssl("x509 -in web/tls.crt -noout -pubkey")
        );
        contains(
            &shell.openssl("x509 -in web/tls.crt -noout -serial"),
            &[&shell.leaf("web/tls.crt").serial()],
        );

        let verify = "verify -x509_strict -check_ss_sig -purpose sslclient -verify_ip ::1 -crl_check -CRLfile ca/ca.crl -CAfile web/ca.crt web/tls.crt";
        shell.openssl(verify);
        shell.ok("ca revoke --dir ca --name web --reason key-compromise");
        contains(
            &String::from_utf8_lossy(&shell.try_openssl(verify).stderr),
            &["certificate revoked"],
        );
        contains(
            &shell.openssl("crl -in ca/ca.crl -noout -text"),
            &["Key Compromise"],
        );
    }
}

#[test]
#[ignore = "needs OpenSSL 3.5"]
fn keys_load_in_every_form_that_openssl_writes() {
    let ml_dsa = [
        "seed-only",
        "priv-only",
        "seed-priv",
        "bare-seed",
        "bare-priv",
        "oqskeypair",
    ]
    .map(|form| format!("pkey -provparam ml-dsa.output_formats={form}"));
    let classical = [
        "pkey",
        "pkey -traditional",
        "pkey -text",
        "pkcs8 -topk8 -nocrypt",
    ]
    .map(String::from);
    for (key, forms) in [
        ("ML-DSA-44", &ml_dsa[..]),
        ("ML-DSA-65", &ml_dsa),
        ("ML-DSA-87", &ml_dsa),
        ("RSA", &classical),
        ("EC -pkeyopt group:P-256", &classical),
        (
            "EC -pkeyopt group:P-384",
            &["ec -no_public".to_owned(), "ec".to_owned()],
        ),
        ("ED25519", &classical[..1]),
    ] {
        let shell = Shell::new();
        shell.openssl_certificate("leaf", key, "leaf", LEAF);
        shell.openssl("x509 -in leaf.crt -outform DER -out leaf.der");
        shell.openssl("x509 -in leaf.crt -text -out leaf.txt");
        for form in forms {
            for encoding in
                ["PEM", "DER"]
                    .into_iter()
                    .take(if form.ends_with("-text") { 1 } else { 2 })
            {
                shell.openssl(&format!(
                    "{form} -in leaf.key -outform {encoding} -out form.key"
                ));
                shell.ok("verify leaf.der --key form.key --cacert leaf.txt");
            }
        }
    }

    let shell = Shell::new();
    shell.openssl("ecparam -name prime256v1 -genkey -out with-parameters.key");
    assert_eq!(
        shell.inspect("with-parameters.key")[0]["algorithm"],
        "ecdsa-p256"
    );
}

#[test]
#[ignore = "needs OpenSSL 3.5"]
fn what_is_not_read_is_refused_with_a_command_that_works() {
    let shell = Shell::new();
    shell.openssl_certificate("leaf", "RSA", "leaf", LEAF);
    let key = (
        "verify leaf.crt --cacert leaf.crt --key",
        "-passin pass:secret",
    );
    let certificate = ("verify --cacert leaf.crt", "");
    for (make, (check, passphrase)) in [
        ("pkey -in leaf.key -aes256 -passout pass:secret", key),
        (
            "pkey -in leaf.key -aes256 -traditional -passout pass:secret",
            key,
        ),
        (
            "pkcs8 -topk8 -in leaf.key -outform DER -passout pass:secret",
            key,
        ),
        (
            "pkcs12 -export -in leaf.crt -inkey leaf.key -passout pass:secret",
            key,
        ),
        ("crl2pkcs7 -nocrl -certfile leaf.crt", certificate),
        (
            "crl2pkcs7 -nocrl -certfile leaf.crt -outform DER",
            certificate,
        ),
        ("x509 -in leaf.crt -addtrust clientAuth", certificate),
    ] {
        shell.openssl(&format!("{make} -out unread"));
        shell.fails(&format!("{check} unread"), &["weftls: unread", "`openssl "]);
        let error = String::from_utf8(shell.run(&format!("{check} unread")).stderr).unwrap();
        let advice = error
            .split('`')
            .nth(1)
            .unwrap()
            .strip_prefix("openssl ")
            .unwrap();
        shell.openssl(&format!("{advice} {passphrase}"));
        shell.ok(&format!("{check} {}", advice.rsplit(' ').next().unwrap()));
    }

    for (key, named) in [
        ("ED448", "Ed448"),
        ("EC -pkeyopt group:secp256k1", "secp256k1"),
        ("RSA -pkeyopt rsa_keygen_bits:1024", "2048"),
    ] {
        shell.openssl(&format!("genpkey -algorithm {key} -out odd.key"));
        shell.fails("inspect odd.key", &["odd.key", named]);
    }
}

#[test]
#[ignore = "needs OpenSSL 3.5"]
fn constraints_in_openssls_chains_are_enforced() {
    let shell = Shell::new();
    let make = |name, issuer, extensions: &str| {
        shell.openssl_certificate(name, "ED25519", issuer, extensions)
    };
    make("root", "root", CA);
    make(
        "client",
        "root",
        &format!("{LEAF} -addext extendedKeyUsage=clientAuth"),
    );
    contains(
        &shell.ok("verify client.crt --cacert root.crt"),
        &["valid as a client"],
    );
    shell.fails(
        "verify client.crt --cacert root.crt --usage server",
        &["does not allow a TLS server"],
    );

    for (extensions, why) in [
        ("-addext basicConstraints=CA:FALSE", "not a CA"),
        (
            "-addext basicConstraints=CA:TRUE -addext keyUsage=digitalSignature",
            "not allowed to sign",
        ),
        (
            &format!("{CA} -addext nameConstraints=permitted;DNS:example.org"),
            "may not certify",
        ),
    ] {
        make("middle", "root", extensions);
        make("leaf", "middle", LEAF);
        shell.join("chain.crt", &["leaf.crt", "middle.crt"]);
        shell.fails("verify chain.crt --cacert root.crt", &[why]);
    }

    make("pinned", "pinned", LEAF);
    make("leaf", "pinned", LEAF);
    shell.ok("verify pinned.crt --cacert pinned.crt");
    shell.fails(
        "verify leaf.crt --cacert pinned.crt",
        &["CN=pinned", "not allowed to sign"],
    );

    make(
        "narrow",
        "narrow",
        "-addext basicConstraints=CA:TRUE,pathlen:0",
    );
    make("middle", "narrow", CA);
    make("leaf", "middle", LEAF);
    shell.join("chain.crt", &["leaf.crt", "middle.crt"]);
    shell.fails(
        "verify chain.crt --cacert narrow.crt",
        &["CN=narrow", "more intermediates"],
    );
}

#[test]
#[ignore = "needs OpenSSL 3.5"]
fn a_ca_made_by_openssl_can_be_taken_over() {
    let shell = Shell::new();
    shell.openssl_certificate(
        "ca",
        "ML-DSA-65",
        "ca",
        "-set_serial 1 -addext basicConstraints=critical,CA:TRUE,pathlen:0",
    );
    // Hand-run CAs give out their root's serial number again. Revoking that must spare the root.
    shell.openssl_certificate(
        "stolen",
        "ML-DSA-44",
        "ca",
        &format!("-set_serial 1 {LEAF}"),
    );
    shell.write("index.txt", "");
    // With no CRL number, OpenSSL writes a version 1 list.
    shell.write(
        "ca.cnf",
        "[ca]\ndefault_ca=c\n[c]\ndatabase=index.txt\ndefault_md=default\n",
    );
    let ca = "ca -config ca.cnf -cert ca.crt -keyfile ca.key";
    shell.openssl(&format!("{ca} -revoke stolen.crt"));
    shell.openssl(&format!(
        "{ca} -gencrl -crl_lastupdate 20200101000000Z -crl_nextupdate 20200201000000Z -out ca.crl"
    ));
    shell.fails(
        "verify stolen.crt --cacert ca.crt --crl ca.crl",
        &["revoked"],
    );

    shell.openssl("req -new -newkey ML-DSA-44 -noenc -keyout bare.key -subj /O=Acme/CN=bare -outform DER -out bare.csr");
    shell.ok("ca sign --dir . --csr bare.csr --out bare");
    let verdict =
        shell.ok("verify bare/tls.crt --key bare.key --cacert ca.crt --name bare --crl ca.crl");
    contains(
        &verdict,
        &["O=Acme, CN=bare", "due to be replaced at 2020-02-01"],
    );
    shell.openssl("verify -CAfile ca.crt bare/tls.crt");

    shell.ok("ca crl --dir .");
    shell.fails(
        "verify stolen.crt --cacert ca.crt --crl ca.crl",
        &["revoked"],
    );
    shell.fails("ca renew --dir . --cert stolen.crt", &["revoked"]);
    shell.fails(
        "ca intermediate --dir . --name below --out below",
        &["path length"],
    );
    shell.openssl(&format!(
        "req -new -key bare.key -subj /CN=greedy {CA} -out greedy.csr"
    ));
    shell.fails(
        "ca sign --dir . --csr greedy.csr --out greedy",
        &["greedy.csr", "asks for a CA"],
    );
}
