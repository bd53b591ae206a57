//! Each version of OpenSSL, under its own commands and under the scenarios in `host`.

use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{KeyPair, ML_DSA_44_SIGNING, PqdsaKeyPair};
use weftls_looma::{
    Instance, Mode, OwnerId, OwnerKey, ParameterSet, Recipient, Signer, SignerOptions,
};

use super::*;

/// In 3.5.1, `DEFAULT` in a list of groups loses their ranks.
pub(super) const VERSIONS: [&str; 4] = [
    "WEFTLS_OPENSSL351",
    "WEFTLS_OPENSSL35",
    "WEFTLS_PEERS",
    "WEFTLS_OPENSSL4",
];

#[test]
#[ignore = "needs OpenSSL 3.5, 3.6 and 4"]
fn scenarios_pass_and_no_key_or_share_repeats() {
    for version in VERSIONS {
        run_scenarios(version, "");
    }
}

#[test]
#[ignore = "needs Valgrind"]
fn scenarios_pass_under_valgrind() {
    let leaks = "--leak-check=full --errors-for-leak-kinds=definite --show-leak-kinds=definite";
    let valgrind = format!("valgrind -q --error-exitcode=9 --fair-sched=yes {leaks}");
    run_scenarios("WEFTLS_PEERS", &valgrind);
}

#[test]
#[ignore = "needs OpenSSL 3.6"]
fn no_child_hangs_on_a_lock_of_a_background_thread() {
    site().run("default", "host forks");
}

#[test]
#[ignore = "needs OpenSSL 3.6"]
fn a_host_that_may_not_change_priorities_survives() {
    site().run("eager", "host filtered");
}

#[test]
#[ignore = "needs OpenSSL 3.6"]
fn a_second_hello_lists_what_the_first_did() {
    site().run("default", "host retry");
}

#[test]
#[ignore = "needs OpenSSL 3.5, 3.6 and 4"]
fn everything_works_whichever_implementation_openssl_has_cached() {
    for site in VERSIONS.map(site_on) {
        site.run("eager", "host cache");
    }
}

fn run_scenarios(version: &str, wrapper: &str) {
    let site = site_on(version);
    site.issue("other", "");
    site.issue("level65", "--algorithm ml-dsa-65");
    site.issue("level87", "--algorithm ml-dsa-87");
    site.issue("classical", "--algorithm ecdsa-p256");
    site.issue("forbidding", "--no-looma");
    let mut host = site.start("eager", &format!("{wrapper} host scenarios"));
    host.success();
    assert_eq!(host.reports().len(), 109);
    assert_nothing_repeats(&host.reports());
}

#[test]
#[ignore = "needs OpenSSL 3.5, 3.6 and 4"]
fn s_client_and_s_server_use_looma_only_if_both_have_the_provider() {
    for site in VERSIONS.map(site_on) {
        for (client, server) in [("eager", "eager"), ("eager", "stock"), ("stock", "eager")] {
            let port = free_port();
            let line = format!("s_server -www -accept 127.0.0.1:{port} -Verify 1");
            let _server = site
                .start(server, &openssl(&line, "server"))
                .listening_on(port);
            site.write("request", "GET / HTTP/1.0\r\n\r\n");
            let line = format!("s_client -msg -ign_eof -connect 127.0.0.1:{port}");
            let line = format!("{} <request", openssl(&line, "client"));
            let mut command = site.command(client, "sh -c");
            command.arg(line);
            let trace = Process::spawn(command).success();

            assert_contains(&trace, "HTTP/1.0 200 ok");
            let lengths = trace
                .lines()
                .filter(|line| line.ends_with("CertificateVerify"));
            // With its header, a plain ML-DSA-44 signature takes 0x97c bytes.
            let are_plain = Vec::from_iter(lengths.map(|line| line.contains("[length 097c]")));
            assert_eq!(are_plain, [client != server; 2], "{trace}");
        }
    }
}

fn openssl(line: &str, identity: &str) -> String {
    let files =
        format!("-cert {identity}/tls.crt -key {identity}/tls.key -CAfile {identity}/ca.crt");
    format!("openssl {line} {files} -verify_return_error")
}

#[test]
#[ignore = "needs OpenSSL 3.5, 3.6 and 4"]
fn ml_dsa_commands_work_as_without_the_provider() {
    for site in VERSIONS.map(site_on) {
        site.write("text", "some text");
        for (signer, verifier) in [("eager", "stock"), ("stock", "eager")] {
            let sign = |line| site.run(signer, &format!("openssl {line}"));
            let verify = |line| site.run(verifier, &format!("openssl {line}"));
            sign("genpkey -algorithm ML-DSA-65 -out key");
            sign("req -x509 -key key -subj /CN=test -out cert");
            sign("pkeyutl -sign -inkey key -in text -pkeyopt context-string:a -out signature");
            sign("cms -sign -signer cert -inkey key -md sha512 -nodetach -in text -out message");
            verify("pkey -check -noout -in key");
            verify("verify -check_ss_sig -CAfile cert cert");
            verify(
                "pkeyutl -verify -inkey key -in text -pkeyopt context-string:a -sigfile signature",
            );
            assert_contains(&verify("cms -verify -CAfile cert -in message"), "some text");
        }
    }
}

#[test]
#[ignore = "needs OpenSSL 3.5, 3.6 and 4"]
fn a_certificate_that_its_ca_signed_with_looma_is_refused() {
    for site in VERSIONS.map(site_on) {
        site.run(
            "stock",
            "openssl x509 -in client/tls.crt -outform DER -out cert.der",
        );
        site.run(
            "stock",
            "openssl pkey -in ca/ca.key -outform DER -out key.der",
        );
        let read = |name| std::fs::read(site.path(name)).unwrap();
        let ca = Arc::new(Ca(PqdsaKeyPair::from_pkcs8(
            &ML_DSA_44_SIGNING,
            &read("key.der"),
        )
        .unwrap()));
        let id = OwnerId::from_spki(ca.0.public_key().as_der().unwrap().as_ref());
        let options = SignerOptions::new(ParameterSet::Compact);
        let signer = Signer::start(Instance::new(Mode::Dual), id, ca.clone(), options).unwrap();
        assert!(signer.wait_ready(Duration::from_secs(60)));

        // A certificate is a sequence of what is signed, the algorithm's 13 bytes, and a bit string.
        let certificate = read("cert.der");
        let kept = &certificate[4..certificate.len() - 2425];
        let signed = &kept[..kept.len() - 13];
        let der =
            |tag, body: &[u8]| [&[tag, 0x82], &(body.len() as u16).to_be_bytes(), body].concat();
        let looma = signer.try_sign_for(signed, &Recipient::default()).unwrap();
        for (signature, is_good) in [(ca.sign(signed).unwrap(), true), (looma, false)] {
            let bits = der(3, &[&[0], &signature[..]].concat());
            site.write("remade.der", der(0x30, &[kept, &bits].concat()));
            site.run("stock", "openssl x509 -in remade.der -out client/tls.crt");
            let mut verify = site.start("eager", "openssl verify -CAfile ca/ca.crt client/tls.crt");
            assert_eq!(verify.finish().success(), is_good, "{}", verify.output());

            let (mut server, port) = serve(&site, "eager", "");
            site.start("eager", &format!("host connect client {port}"))
                .finish();
            assert_eq!(server.finish().success(), is_good, "{}", server.output());
        }
    }
}

struct Ca(PqdsaKeyPair);

impl OwnerKey for Ca {
    fn scheme(&self) -> u16 {
        0x0904
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Box<dyn std::error::Error + Send + Sync>> {
        let mut signature = vec![0; 2420];
        self.0.sign(message, &mut signature).unwrap();
        Ok(signature)
    }
}
