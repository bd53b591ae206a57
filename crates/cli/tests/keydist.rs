//! Drives the real `weftls keydist`, the `--keydist` flags and `bench load`.

use rustix::process::Signal;
use weftls::pki::{Algorithm, Authority, Request};

use self::support::{Backend, Proxy, Site, assert_contains, echo, eventually, identity, named};

#[allow(dead_code, unused_imports)]
#[path = "proxy"]
mod shared {
    pub(crate) mod support;
}
use shared::support;

fn start_keydist(site: &Site, flags: &str) -> Proxy {
    site.issue("keydist", &named("keydist"));
    site.start(&format!("keydist {} {flags}", identity("keydist")))
}

const PRELOADED: &str = r#"keydist_client_received_total{result="preloaded"}"#;

#[test]
fn proxies_prefetch_their_configured_peers_and_outlive_the_service() {
    let (site, backend) = (Site::new(), Backend::echo());
    site.issue(
        "client",
        &Request::new("pod")
            .common_name_only()
            .uri("spiffe://example/web"),
    );
    let (first, second) = (
        start_keydist(&site, ""),
        start_keydist(&site, "--store-size 1"),
    );
    let flags = format!("--keydist {} --keydist {}", first.address, second.address);
    let server = site.server(
        &backend,
        &format!("--allow-uri spiffe://example/web --allow-uri spiffe://other/* {flags}"),
    );
    let client = site.client(
        &server.address,
        &format!("--override-server-name server {flags}"),
    );
    for proxy in [&server, &client] {
        proxy.await_metric("keydist_client_connected", 2.0);
        eventually("the peer is prefetched", || proxy.metric(PRELOADED) >= 1.0);
        assert_eq!(proxy.metric("keydist_client_names"), 1.0);
    }
    assert_eq!(echo(&client.address, b"hello").unwrap(), b"hello");
    for proxy in [&server, &client] {
        assert_eq!(
            proxy.metric(r#"looma_verifications_total{batch="held"}"#),
            1.0
        );
        assert_eq!(
            proxy.metric(r#"looma_verifications_total{batch="endorsed"}"#),
            0.0
        );
    }
    assert_eq!(first.status().0, 200);
    assert_eq!(first.metric("keydist_subscriptions"), 2.0);
    assert_eq!(first.metric("keydist_published_total"), 2.0);

    // Subscriptions do not hold up a shutdown.
    first.process.signal(Signal::TERM);
    first.process.finish().success();
    for fault in [Signal::STOP, Signal::KILL] {
        second.process.signal(fault);
        server.process.signal(Signal::USR2);
        for _ in 0..10 {
            assert_eq!(echo(&client.address, b"hello").unwrap(), b"hello");
        }
    }
    server.await_metric("keydist_client_connected", 0.0);
}

#[test]
fn a_probe_publishes_and_a_wrong_service_name_is_logged() {
    let (site, backend) = (Site::new(), Backend::echo());
    let keydist = start_keydist(&site, "");
    let flag = format!("--keydist {}", keydist.address);
    let server = site.server(
        &backend,
        &format!("--allow-all {flag} --keydist-name other"),
    );
    assert_contains(
        &server.log("no KeyDist", "").to_string(),
        &["not valid for name", "other"],
    );
    // A probe waits for two seconds, which a loaded machine may need more than once.
    eventually("a probe publishes", || {
        assert_eq!(
            site.probe(&server.address, "client", &flag).unwrap()["peer_auth"],
            "looma"
        );
        keydist.metric("keydist_published_total") > 0.0
    });
}

#[test]
fn wrong_usage_names_the_cause_and_no_password() {
    let site = Site::new();
    let identity = identity("server");
    let (keydist, probe) = ("keydist --check --listen 127.0.0.1:0", "probe 127.0.0.1:0");
    for (command, flags, cause) in [
        (
            keydist,
            "--store memcached://:hunter2@127.0.0.1",
            "cannot use the store",
        ),
        (
            keydist,
            "--store redis://:hunter2@127.0.0.1 --store-cacert server/ca.crt",
            "rediss://",
        ),
        (
            keydist,
            "--store redis://:hunter2@127.0.0.1 --store-size 9",
            "--store-size",
        ),
        (probe, "--keydist unix:socket", "HOST:PORT"),
        (
            probe,
            "--keydist 127.0.0.1:0 --keydist-name a/b",
            "DNS name",
        ),
        (probe, "--keydist-name keys", "--keydist <ADDR>"),
    ] {
        let finished = site.run(&format!("{command} {identity} {flags}"));
        assert_eq!(finished.code, Some(2), "{finished:?}");
        assert!(
            finished.stderr.contains(cause) && !finished.stderr.contains("hunter2"),
            "{finished:?}"
        );
    }
}

#[test]
#[ignore = "needs valkey-server"]
fn the_store_flags_reach_valkey_over_tls() {
    let site = Site::new();
    let ca = Authority::generate("store root", Algorithm::EcdsaP256).unwrap();
    site.issue_under(
        &ca,
        "store",
        &named("valkey").algorithm(Algorithm::EcdsaP256),
    );
    site.write("store/ca.crt", ca.root().to_pem());
    site.write(
        "windows.crt",
        format!("\u{feff}{}", ca.root().to_pem().replace('\n', "\r\n")),
    );

    let peers = std::env::var("WEFTLS_PEERS").expect("WEFTLS_PEERS is not set");
    let (valkey, port) = support::poll(|| {
        // Valkey cannot choose its own port, and another process may take the one that we found.
        let port = std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let line = format!(
            "--bind 127.0.0.1 --port 0 --tls-port {port} --tls-cert-file store/tls.crt \
             --tls-key-file store/tls.key --tls-ca-cert-file store/ca.crt"
        );
        let mut valkey =
            support::Process::spawn(site.command(format!("{peers}/valkey-server"), &line));
        eventually("Valkey starts", || {
            valkey.stdout().contains("Ready to accept") || !valkey.is_running()
        });
        valkey.is_running().then_some((valkey, port))
    })
    .unwrap();

    let keydist = start_keydist(
        &site,
        &format!(
            "--store rediss://127.0.0.1:{port} --store-cacert windows.crt \
             --store-cert store/tls.crt --store-key store/tls.key"
        ),
    );
    keydist.await_metric("keydist_store_up", 1.0);
    drop(valkey);
    keydist.await_metric("keydist_store_up", 0.0);
    keydist.log("the store is out of reach", "127.0.0.1");
    assert_eq!(keydist.status().0, 503);
}

#[test]
fn the_load_benchmark_reports_peaks_tiers_and_a_picture() {
    let site = Site::new();
    let output = site
        .run("bench load --json --peers 2 --step 10ms --plot load.svg")
        .success();
    let report: serde_json::Value = serde_json::from_str(&output).unwrap();
    let rows = report["rows"].as_array().unwrap();
    let row = |name: &str| rows.iter().find(|row| row["name"] == name).expect(name);
    for name in [
        "looma-peak",
        "ml-dsa-44-peak",
        "ecdsa-peak",
        "ecdsa-tuned-peak",
        "looma-fan-out-peak",
    ] {
        assert!(row(name)["per_second"].as_f64().unwrap() > 0.0);
    }
    let shares = ["ready", "seed", "owner"].map(|tier| row("looma-peak")[tier].as_f64().unwrap());
    assert!((shares.iter().sum::<f64>() - 1.0).abs() < 1e-9 && shares[0] > 0.0);
    assert!(row("ml-dsa-44-peak")["ready"].is_null() && row("ecdsa-tuned-peak")["ready"].is_null());
    assert!(report["ratios"]["looma-peak / ml-dsa-44-peak"]["per_second"].as_f64() > Some(0.0));
    assert!(rows.iter().filter(|row| row["offered"].is_u64()).count() >= 6);
    assert_contains(
        &site.read("load.svg"),
        &["</svg>", "Looma", "2 clients, one server"],
    );

    assert_contains(
        &site.run("bench load --plot missing/load.svg").stderr,
        &["cannot write missing/load.svg"],
    );
}
