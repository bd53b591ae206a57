//! The last release's binary, from `WEFTLS_RELEASED`, against today's.

use std::collections::BTreeSet;

use crate::support::*;

pub(crate) const TODAY: &str = env!("CARGO_BIN_EXE_weftls");

pub(crate) fn released() -> String {
    std::env::var("WEFTLS_RELEASED").expect("WEFTLS_RELEASED is not set")
}

fn start(site: &Site, program: &str, folder: &str, line: &str) -> Proxy {
    let line = format!("{line} {} {}", identity(folder), Proxy::FLAGS);
    Proxy::start(site.command(program, &line))
}

fn pair(site: &Site, backend: &Backend, programs: [&str; 2], flags: &str) -> [Proxy; 2] {
    let line = format!(
        "server --target {} --allow-cn client {flags}",
        backend.address()
    );
    let server = start(site, programs[0], "server", &line);
    let line = format!("client --target {} {flags}", server.address);
    let client = start(site, programs[1], "client", &line);
    [server, client]
}

#[test]
#[ignore = "needs WEFTLS_RELEASED"]
fn both_sides_sign_with_looma_in_either_role() {
    let (site, backend, released) = (Site::new(), Backend::echo(), released());
    for programs in [[TODAY, &released], [&released, TODAY]] {
        for flags in [
            "",
            "--looma dual",
            "--looma hybrid",
            "--resumption",
            "--groups x25519_hqc1",
            "--quic",
            "--quic --looma hybrid",
        ] {
            let [server, client] = pair(&site, &backend, programs, flags);
            for size in [0, 1, 100, 1 << 20] {
                let data = random_bytes(1, size);
                assert!(
                    echo(&client.address, &data).unwrap() == data,
                    "{programs:?} {flags}"
                );
            }
            for proxy in [&server, &client] {
                proxy.await_metric(r#"connections_closed_total{result="clean"}"#, 4.0);
                let [all, looma, resumed] =
                    ["", "\"ok\",peer_auth=\"looma", "\"ok\",peer_auth=\"resumed"]
                        .map(|labels| proxy.metric(&format!("handshakes_total{{result={labels}")));
                assert!(
                    looma >= 1.0 && looma + resumed == all,
                    "{programs:?} {flags}"
                );
            }
        }
    }
}

#[test]
#[ignore = "needs WEFTLS_RELEASED"]
fn either_keydist_carries_the_records_of_both() {
    let (site, backend, released) = (Site::new(), Backend::echo(), released());
    site.issue("keydist", &named("keydist"));
    for program in [TODAY, &released] {
        let keydist = start(&site, program, "keydist", "keydist");
        let flags = format!("--keydist {}", keydist.address);
        let [server, client] = pair(&site, &backend, [TODAY, &released], &flags);
        for proxy in [&server, &client] {
            eventually("the peer's batch is prefetched", || {
                proxy.metric(r#"keydist_client_received_total{result="preloaded"}"#) >= 1.0
            });
        }
    }
}

#[test]
#[ignore = "needs WEFTLS_RELEASED"]
fn every_released_sample_keeps_its_name_and_labels() {
    let (site, backend) = (Site::new(), Backend::echo());
    let [before, after] = [&released(), TODAY].map(|program| {
        let proxies = pair(&site, &backend, [program; 2], "");
        assert_eq!(echo(&proxies[1].address, b"hello").unwrap(), b"hello");
        proxies.each_ref().map(|proxy| {
            proxy.await_metric(r#"connections_closed_total{result="clean"}"#, 1.0);
            let (_, text) = http_get(&proxy.status_address, "/_metrics/prometheus");
            let samples = text.lines().filter(|line| !line.starts_with('#'));
            BTreeSet::from_iter(samples.map(|line| line.rsplit_once(' ').unwrap().0.to_owned()))
        })
    });
    for (before, after) in before.iter().zip(&after) {
        assert!(before.len() > 20);
        assert_eq!(Vec::from_iter(before.difference(after)), [""; 0]);
    }
}

#[test]
#[ignore = "needs WEFTLS_RELEASED"]
fn every_released_command_keeps_its_flags() {
    let site = Site::new();
    // The completions name every command and flag, hidden ones too.
    let [before, after] = [&released(), TODAY].map(|program| {
        let script = Process::spawn(site.command(program, "completions bash"))
            .finish()
            .success();
        let (mut words, mut command) = (BTreeSet::new(), "");
        for line in script.lines().map(str::trim) {
            if line.starts_with("weftls") && line.ends_with(')') {
                command = line;
            } else if let Some(options) = line.strip_prefix("opts=\"") {
                let flags = options
                    .trim_end_matches('"')
                    .split(' ')
                    .filter(|it| it.starts_with('-'));
                words.extend(flags.map(|flag| format!("{command} {flag}")));
            }
        }
        words
    });
    assert!(before.len() > 300, "{before:?}");
    assert_eq!(Vec::from_iter(before.difference(&after)), [""; 0]);
}
