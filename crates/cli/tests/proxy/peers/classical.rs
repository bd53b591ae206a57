//! Peers with nothing post-quantum: the fleet that is still to be moved.

use super::*;

#[test]
#[ignore = "needs OpenSSL 3.5 and Debian 12's curl"]
fn debians_curl_is_served_under_any_and_refused_under_pq() {
    let backend = Backend::http();
    for (key, algorithm) in [(ECDSA, "ecdsa-p256"), ("RSA", "rsa")] {
        let site = mixed_site(key);
        for mode in MODES {
            let server = site.server(&backend, &format!("--allow-all {MIGRATING} {mode}"));
            let page = curl(&site, "/usr/bin/curl".into(), &server, "old-client");
            assert_eq!(page.success(), "hello");
            let line = server.log("connection", "old-client");
            assert_eq!([&line["peer_auth"], &line["own_auth"]], [algorithm; 2]);
            assert_eq!(line["post_quantum"], false);

            let capable = site.probe(&server.address, "client", "").unwrap();
            assert_eq!(capable["peer_auth"], "looma");
            assert_eq!(server.metric("classical_handshakes_total"), 1.0);
        }

        let unused = Backend::http();
        let server = site.server(&unused, "--allow-all");
        let refused = curl(&site, "/usr/bin/curl".into(), &server, "old-client");
        assert_contains(&refused.stderr, &["handshake failure"]);
        server.log("handshake failed", "--require");
        assert_eq!(unused.connections(), 0);
    }
}

#[test]
#[ignore = "needs OpenSSL 3.5 and Java 17"]
fn java_is_a_client_and_a_server_of_hybrid_proxies() {
    let (site, backend) = (mixed_site(ECDSA), Backend::echo());
    site.write("Peer.java", include_str!("Peer.java"));
    Process::spawn(site.command("javac", "Peer.java"))
        .finish()
        .success();
    let flags = format!("{MIGRATING} --looma hybrid");

    let server = site.server(&backend, &format!("--allow-cn old-client {flags}"));
    let (_, port) = server.address.split_once(':').unwrap();
    let java = site.command("java", &format!("Peer old-client {port}"));
    assert_eq!(Process::spawn(java).finish().success(), "CN=old-server\n");
    server.log("connection", "old-client");

    let java = Process::spawn(site.command("java", "Peer old-server"));
    let address = java.announced("listening ");
    let client = site.client(&address, &flags.replace("old-server", "old-client"));
    assert_eq!(echo(&client.address, b"").unwrap(), b"CN=old-client\n");
}

/// Beside the ML-DSA identities, `old-server` and `old-client` under a classical root.
fn mixed_site(key: &str) -> Site {
    let site = Site::new();
    openssl_root(&site, "old-root", key);
    let bundle = site.read("server/ca.crt") + &site.read("old-root.crt");
    for name in ["server", "client"] {
        openssl_issue(&site, "old-root", &format!("old-{name}"), key);
        site.write(&format!("{name}/ca.crt"), &bundle);
    }
    site
}

const ECDSA: &str = "EC -pkeyopt ec_paramgen_curve:P-256";
const MIGRATING: &str =
    "--require any --classical-cert old-server/tls.crt --classical-key old-server/tls.key";
