//! The last release's binary, from `WEFTLS_RELEASED`, against today's.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::thread;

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
            "--resumption",
            "--groups x25519_hqc1",
            "--quic",
            "--quic --resumption",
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

/// One name leads now to a released server and now to today's, as while a fleet upgrades.
#[test]
#[ignore = "needs WEFTLS_RELEASED"]
fn either_client_survives_mixed_replicas_and_todays_server_answers_no_id() {
    let (site, backend, released) = (Site::new(), Backend::echo(), released());
    let line = format!("server --target {} --allow-cn client", backend.address());
    for program in [TODAY, &released] {
        let servers = [&released, TODAY].map(|program| start(&site, program, "server", &line));
        let (tap, call) = tap();
        let line = format!("client --target {}", tap.address());
        let client = start(&site, program, "client", &line);
        let turns = [0, 1, 0, 0, 1, 1, 1, 0];
        let hellos = turns.map(|turn| call(&client, &servers[turn]));
        let shows_id = hellos.map(|hello| hello.windows(8).any(|part| part == b"looma-v1"));
        let omitted = servers.map(|server| server.metric("looma_chains_omitted_total"));
        if program == TODAY {
            assert_eq!((shows_id, omitted), ([false; 8], [0.0, 2.0]));
        } else {
            // Today's server ignores the id, and its answer makes the client stop sending it.
            let expected = [false, true, false, true, true, false, false, false];
            assert_eq!((shows_id, omitted), (expected, [1.0, 0.0]));
        }
    }
}

/// A relay, and a way to make one call from a client through it to a server. That gives the hello.
pub(crate) fn tap() -> (Backend, impl Fn(&Proxy, &Proxy) -> Vec<u8>) {
    let (tap, accept) = Backend::manual();
    let pipe = |mut from: &TcpStream, mut to: &TcpStream| {
        io::copy(&mut from, &mut to).unwrap();
        let _ = to.shutdown(Shutdown::Write);
    };
    let call = move |client: &Proxy, server: &Proxy| {
        thread::scope(|scope| {
            scope.spawn(|| assert_eq!(echo(&client.address, b"x").unwrap(), b"x"));
            let (mut near, mut far) = (accept(), connect(&server.address));
            let mut header = [0; 5];
            near.read_exact(&mut header).unwrap();
            let mut hello = vec![0; u16::from_be_bytes([header[3], header[4]]).into()];
            near.read_exact(&mut hello).unwrap();
            far.write_all(&[&header, &hello[..]].concat()).unwrap();
            thread::scope(|scope| {
                scope.spawn(|| pipe(&near, &far));
                pipe(&far, &near);
            });
            hello
        })
    };
    (tap, call)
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
            let text = text.replace(&proxies[0].address, "the server");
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
