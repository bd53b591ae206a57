//! The steps of moving a fleet, and the choice of algorithms.

use weftls::pki::{Algorithm, Authority};

use crate::support::*;

#[test]
fn each_requirement_admits_exactly_its_peers() {
    let (site, backend) = (Site::new(), Backend::echo());
    let old_root = Authority::generate("old root", Algorithm::EcdsaP256).unwrap();
    site.issue_under(&old_root, "ecdsa", &ecdsa("ecdsa"));
    site.issue_under(&old_root, "mixed", &named("mixed"));
    let bundle = site.read("server/ca.crt") + &old_root.root().to_pem();
    site.write("server/ca.crt", bundle);

    let peers = [
        ("client", ""),
        ("mixed", "--require pq-kex"),
        ("ecdsa", "--require pq-kex"),
        ("client", "--require any --groups X25519"),
    ];
    for (level, expected, classical) in [
        ("--require any", [true, true, true, true], 3.0),
        ("--require pq-kex", [true, true, true, false], 2.0),
        ("", [true, false, false, false], 0.0),
    ] {
        let server = site.server(&backend, &format!("--allow-all {level}"));
        let admitted = peers.map(|(who, flags)| site.probe(&server.address, who, flags).is_ok());
        assert_eq!(admitted, expected, "{level}");
        assert_eq!(server.metric("classical_handshakes_total"), classical);
        if expected[2] {
            assert_eq!(server.log("connection", "ecdsa")["post_quantum"], false);
        } else {
            server.log("handshake failed", "--require pq-kex");
            server.await_metric(r#"handshakes_total{result="policy""#, 3.0);
        }
        if !expected[3] {
            server.log("handshake failed", "--require any");
        }
    }
}

#[test]
fn a_server_with_two_identities_needs_the_new_root_at_capable_clients() {
    let (site, backend) = (Site::new(), Backend::echo());
    let old_root = Authority::generate("old root", Algorithm::EcdsaP256).unwrap();
    site.issue_under(&old_root, "old", &ecdsa("server"));
    let second = "--classical-cert old/tls.crt --classical-key old/tls.key";
    let server = site.server(&backend, &format!("--allow-all --require any {second}"));
    let report = site.probe(&server.address, "client", "--require any");
    assert_eq!(report.unwrap()["post_quantum"], true);
    let expiry = r#"certificate_expiry_timestamp_seconds{certificate="classical""#;
    assert!(server.metric(expiry) > 0.0);

    site.write("client/ca.crt", old_root.root().to_pem());
    let error = site.probe(&server.address, "client", "--require any");
    assert_contains(&error.unwrap_err(), &["test root"]);
}

#[test]
fn a_client_names_the_flag_that_would_accept_a_classical_server() {
    let (site, backend) = (Site::new(), Backend::echo());
    site.issue("server", &ecdsa("server"));
    let server = site.server(&backend, "--allow-all --require any");
    let error = site.probe(&server.address, "client", "").unwrap_err();
    assert_contains(&error, &["--require"]);
    let report = site.probe(&server.address, "client", "--require pq-kex");
    assert_eq!(report.unwrap()["post_quantum"], false);
}

#[test]
fn the_cnsa2_profile_allows_only_its_algorithms() {
    let (site, backend) = (Site::with(Algorithm::MlDsa87), Backend::echo());
    let server = site.server(&backend, "--allow-all --profile cnsa2");
    let report = site.probe(&server.address, "client", "").unwrap();
    assert_eq!(
        ["group", "cipher_suite", "peer_auth", "own_auth"].map(|field| &report[field]),
        [
            "MLKEM1024",
            "TLS_AES_256_GCM_SHA384",
            "ml-dsa-87",
            "ml-dsa-87"
        ]
    );

    site.issue("weak", &named("weak"));
    site.probe(&server.address, "weak", "").unwrap_err();
    let other_group = site.probe(&server.address, "client", "--groups X25519MLKEM768");
    other_group.unwrap_err();
}

#[test]
fn looma_is_used_only_when_both_sides_have_it() {
    let (site, backend) = (Site::new(), Backend::echo());
    let server = site.server(&backend, "--allow-all --looma-set full --pin-core 0");
    for (flags, auth, group) in [
        ("", "looma", "X25519MLKEM768"),
        ("--looma hybrid --groups MLKEM768", "looma", "MLKEM768"),
        ("--looma off", "ml-dsa-44", "X25519MLKEM768"),
    ] {
        let report = site.probe(&server.address, "client", flags).unwrap();
        let found = ["peer_auth", "own_auth", "group"].map(|field| &report[field]);
        assert_eq!(found, [auth, auth, group], "{flags}");
    }
}

#[test]
fn hybrid_proxies_stop_sending_endorsements() {
    let (site, backend) = (Site::new(), Backend::echo());
    let (server, client) = site.pair(&backend, "--looma hybrid");
    for _ in 0..4 {
        assert_eq!(echo(&client.address, b"hi").unwrap(), b"hi");
    }
    for proxy in [server, client] {
        assert!(proxy.metric("looma_endorsements_omitted_total") >= 1.0);
    }
}
