//! Unmodified programs, each facing `host` with and without the provider.

use super::servers::{nginx, postgres, postgres_url};
use super::*;

#[test]
#[ignore = "needs curl, Python, Node, psql and Mosquitto"]
fn clients_use_looma_only_with_a_server_that_has_the_provider() {
    let site = site_with_scripts();
    let files = "--cert client/tls.crt --key client/tls.key";
    let clients: [(&str, &dyn Fn(u16) -> String); _] = [
        ("", &|port| {
            format!("curl -sS --cacert client/ca.crt {files} https://127.0.0.1:{port}")
        }),
        ("", &|port| format!("python peer.py client {port}")),
        ("", &|port| format!("node peer.js client {port}")),
        ("", &|port| {
            format!("mosquitto_pub -h 127.0.0.1 -p {port} -t a -m b --cafile client/ca.crt {files}")
        }),
        ("postgres", &|port| {
            format!("psql -X {}", postgres_url(port))
        }),
    ];
    for (protocol, line) in clients {
        for (configuration, how) in PEERS {
            let (mut server, port) = serve(&site, configuration, protocol);
            let client = site.start("eager", &line(port));
            assert!(
                server.finish().success(),
                "{}{}",
                server.output(),
                client.output()
            );
            assert_eq!(signatures(&server.reports()[0]), [how; 2], "{}", line(port));
        }
    }
}

#[test]
#[ignore = "needs Python and Node"]
fn python_and_node_are_servers() {
    let site = site_with_scripts();
    for program in ["python peer.py", "node peer.js"] {
        let port = free_port();
        let _server = site
            .start("eager", &format!("{program} server {port}"))
            .listening_on(port);
        assert_serves(&site, port, "");
    }
}

#[test]
#[ignore = "needs Mosquitto"]
fn mosquitto_is_a_server() {
    let (site, port) = (site(), free_port());
    let files = "cafile server/ca.crt\ncertfile server/tls.crt\nkeyfile server/tls.key";
    let rules = "require_certificate true\nuse_identity_as_username true\nuser root";
    site.write(
        "broker.conf",
        format!("listener {port} 127.0.0.1\n{files}\n{rules}\n"),
    );
    let _server = site
        .start("eager", "mosquitto -c broker.conf")
        .listening_on(port);
    assert_serves(&site, port, "mqtt");

    let files = "--cafile client/ca.crt --cert client/tls.crt --key client/tls.key";
    let options = format!("-h 127.0.0.1 -p {port} -t topic -q 1 {files}");
    site.run("eager", &format!("mosquitto_pub {options} -r -m hello"));
    assert_eq!(
        site.run("eager", &format!("mosquitto_sub {options} -C 1")),
        "hello\n"
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_makes_no_one_time_keys_for_a_single_connection() {
    let site = site();
    let (_server, port) = postgres(&site, "default");
    for _ in 0..5 {
        assert_eq!(
            signatures(&connect(&site, "eager", port, "postgres")),
            ["plain"; 2]
        );
    }
    site.write(
        "query",
        "select client_dn from pg_stat_ssl where pid = pg_backend_pid()",
    );
    let line = format!("psql -XAt -f query {}", postgres_url(port));
    assert_eq!(site.run("eager", &line), "/CN=client\n");

    let (_server, port) = postgres(&site, "eager");
    assert_serves(&site, port, "postgres");

    // libpq loads the key again for each connection, and that must add up to demand.
    site.configure("logging", "--log log");
    let line = format!("pgbench -n -C -f query -T 120 {}", postgres_url(port));
    site.write("log", "");
    let log = || std::fs::read_to_string(site.path("log")).unwrap();
    site.start("logging", &line)
        .wait_for(|_| log().find("signed looma"));
}

#[test]
#[ignore = "needs nginx and curl"]
fn nginx_serves_the_certificate_that_is_named() {
    let site = site();
    site.issue("other", "");
    let (_server, port) = nginx(&site, "eager", "", 1);
    assert_serves(&site, port, "");
    for name in ["other", "server", "other"] {
        let files = "--cacert client/ca.crt --cert client/tls.crt --key client/tls.key";
        let line =
            format!("curl -sS {files} --resolve {name}:{port}:127.0.0.1 https://{name}:{port}");
        site.write("log", "");
        assert_eq!(site.run("eager", &line), format!("{name} greets CN=client"));
        let log = std::fs::read_to_string(site.path("log")).unwrap();
        assert_eq!(log.matches("verified looma").count(), 2, "{log}");
    }
}

#[test]
#[ignore = "needs nginx"]
fn nginx_repeats_no_key_or_share_under_load_and_reloads() {
    let site = site();
    site.issue("other", "");
    let (mut server, port) = nginx(&site, "default", "", 2);
    let line = format!("host load client {port} 3");
    let mut clients = ["default", "default", "stock"].map(|it| site.start(it, &line));

    // A key is its index and then its batch. Each worker of each generation has batches of its own.
    let mut batches = HashSet::new();
    for generation in 1..=4 {
        let start = clients[0].reports().len();
        clients[0].wait_for(|client| {
            let reports = client.reports();
            let keys = reports.iter().filter_map(|it| it["server_key"].as_str());
            batches.extend(keys.map(|key| key[4..].to_owned()));
            (batches.len() >= 2 * generation && reports.len() >= start + 100).then_some(())
        });
        server.signal(libc::SIGHUP);
        server.wait_for(|it| {
            (it.output().matches("exited with code 0").count() == 2 * generation).then_some(())
        });
    }
    for client in &mut clients {
        // A verifier would refuse a repeat, and so keep it out of the reports.
        let output = client.success();
        assert!(
            !output.contains("weftls") && !output.contains("alert"),
            "{output}"
        );
    }
    assert_nothing_repeats(&Vec::from_iter(clients.iter().flat_map(Process::reports)));
    assert!(
        clients[2]
            .reports()
            .iter()
            .all(|it| signatures(it) == ["plain"; 2])
    );
    let log = server.output();
    assert!(
        !log.contains("exited on signal") && !log.contains("[crit]"),
        "{log}"
    );
}

/// The other end's configuration, and how both ends then sign.
const PEERS: [(&str, &str); 2] = [("eager", "looma"), ("stock", "plain")];

#[track_caller]
fn assert_serves(site: &Site, port: u16, protocol: &str) {
    for (configuration, how) in PEERS {
        assert_eq!(
            signatures(&connect(site, configuration, port, protocol)),
            [how; 2]
        );
    }
}

fn site_with_scripts() -> Site {
    let site = site();
    site.write("peer.py", include_str!("peer.py"));
    site.write("peer.js", include_str!("peer.js"));
    site
}
