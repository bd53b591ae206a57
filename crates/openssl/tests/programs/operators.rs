//! Seeing that the provider is in use, turning it off, and what it does where it cannot work.

use super::*;

#[test]
#[ignore = "needs OpenSSL 3.6"]
fn each_part_can_be_turned_off_alone() {
    let site = site();
    site.configure("quiet", "--looma-after 0");
    let parts = [
        ("looma-signing", "signed looma"),
        ("looma-verifying", "verified looma"),
        ("remembered-chains", "remembered ML-DSA-44"),
        ("prepared-shares", "exchanged X25519MLKEM768"),
        ("hqc", "exchanged hqc1"),
    ];
    site.issue("other", "");
    for (off, _) in parts {
        site.configure(
            "partial",
            &format!("--looma-after 0 --log log --without {off}"),
        );
        let listing = site.run("partial", "openssl list -providers -verbose");
        assert_contains(&listing, &format!("{}=off", off.replace('-', "_")));
        assert_eq!(listing.matches("=on").count(), 4);

        site.write("log", "");
        let (_server, port) = servers::nginx(&site, "partial", "", 1);
        let sign = |part| if off == part { "plain" } else { "looma" };
        for _ in 0..2 {
            let report = connect(&site, "quiet", port, "");
            assert_eq!(
                signatures(&report),
                [sign("looma-verifying"), sign("looma-signing")]
            );
        }
        let line = format!("openssl s_client -groups hqc1 -connect 127.0.0.1:{port}");
        site.start("quiet", &line).finish();
        let log = std::fs::read_to_string(site.path("log")).unwrap();
        for (part, event) in parts {
            assert_eq!(log.contains(event), part != off, "without {off}:\n{log}");
        }
    }
}

#[test]
#[ignore = "needs nginx"]
fn a_process_signs_plainly_until_it_has_shown_demand() {
    let site = site();
    site.issue("other", "");
    let (mut server, port) = servers::nginx(&site, "default", "", 1);
    let servers_signature = || connect(&site, "eager", port, "")["server"].clone();
    assert_eq!([servers_signature(), servers_signature()], ["plain"; 2]);
    server.wait_for(|_| (servers_signature() == "looma").then_some(()));
}

#[test]
#[ignore = "needs OpenSSL 3.0"]
fn an_old_openssl_works_as_before_and_is_told_why() {
    let site = site_on("WEFTLS_OPENSSL30");
    let listing = site.run("default", "openssl list -providers -verbose");
    let reason = "not in use: it needs OpenSSL 3.5, 3.6 or 4, and this is 3.0.";
    assert_contains(&listing, &format!("weftls provider: {reason}"));
    assert_contains(&listing, &format!("build info: {reason}"));

    let key = "-newkey ec -pkeyopt group:P-256 -noenc -keyout key";
    site.run(
        "default",
        &format!("openssl req -x509 {key} -subj /CN=old -out cert"),
    );
    let port = free_port();
    let line = format!("openssl s_server -www -accept 127.0.0.1:{port} -cert cert -key key");
    let _server = site.start("default", &line).listening_on(port);
    let line = format!("openssl s_client -connect 127.0.0.1:{port} -CAfile cert");
    assert_contains(&site.run("default", &line), "Verification: OK");
}

#[test]
#[ignore = "needs OpenSSL 3.6"]
fn a_faulty_configuration_costs_only_speed() {
    let site = site();
    let sound = std::fs::read_to_string(site.path("eager.cnf")).unwrap();
    for (from, to, complaint) in [
        (
            "hqc = on",
            "hqc = maybe",
            "not in use: hqc must be on or off",
        ),
        (
            "default_properties",
            "# ",
            "only HQC is in use: default_properties must include",
        ),
        ("module = \"", "module = \"/missing", ""),
    ] {
        site.write("faulty.cnf", sound.replace(from, to));
        let (server, port) = serve(&site, "faulty", "");
        assert_eq!(signatures(&connect(&site, "eager", port, "")), ["plain"; 2]);
        assert_contains(&server.output(), complaint);
    }
}

#[test]
#[ignore = "needs OpenSSL 3.6 and faketime"]
fn a_refusal_names_the_clocks_and_the_next_attempt_passes() {
    let site = site();
    site.issue("other", "");
    let (_server, port) = servers::nginx(&site, "eager", "", 1);
    let mut client = site.start("eager", &format!("{AHEAD} host load client {port} 1"));
    let report = client.wait_for(|it| it.reports().pop());
    assert_eq!(signatures(&report), ["plain"; 2]);
    let output = client.success();
    assert_eq!(
        output
            .matches("weftls: refused the peer's signature")
            .count(),
        1,
        "{output}"
    );
    assert_contains(&output, "clock");
}

/// Anything more could clash with the host's own symbols, or bind to the wrong OpenSSL.
#[test]
#[ignore = "needs binutils"]
fn the_module_exports_one_function_and_links_to_no_openssl() {
    let (site, module) = (site(), tool("WEFTLS_MODULE"));
    let exports = site.run(
        "stock",
        &format!("nm -D -j --defined-only {}", module.display()),
    );
    assert_eq!(exports, "OSSL_provider_init\n");
    let links = site.run("stock", &format!("readelf -d {}", module.display()));
    assert!(
        !links.contains("libssl") && !links.contains("libcrypto"),
        "{links}"
    );
    assert_contains(&links, "NODELETE");
}
