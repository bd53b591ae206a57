//! Looma between proxies: its size, wrong clocks, the age of a tunnel, and certificates that forbid it.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::mpsc;
use std::thread;

use weftls::pki::Algorithm;

use crate::released::{TODAY, released, tap};
use crate::support::*;

const LOOMA: &str = r#"handshakes_total{result="ok",peer_auth="looma"#;

#[test]
fn a_pair_that_has_met_needs_at_most_6300_bytes() {
    let (site, backend) = (Site::new(), Backend::echo());
    let issuer = site.ca.intermediate(&named("issuer")).unwrap();
    for name in ["server", "client"] {
        site.issue_under(&issuer, name, &named(name));
    }
    let server = site.server(&backend, "--allow-cn client");
    let (address, (report, totals)) = (server.address.clone(), mpsc::channel());
    let counter = Backend::new(move |near| {
        let far = connect(&address);
        let pipe = |mut from: &TcpStream, mut to: &TcpStream| {
            let bytes = io::copy(&mut from, &mut to).unwrap();
            let _ = to.shutdown(Shutdown::Write);
            bytes
        };
        let total = thread::scope(|scope| {
            let up = scope.spawn(|| pipe(&near, &far));
            pipe(&far, &near) + up.join().unwrap()
        });
        report.send(total).map_err(io::Error::other)
    });
    let client = site.client(counter.address(), "");
    // These include a byte of data each way, and the two closing alerts.
    let [first, second] = [(); 2].map(|()| {
        assert_eq!(echo(&client.address, b"x").unwrap(), b"x");
        totals.recv().unwrap()
    });
    assert!(first > 26_000 && second <= 6_300, "{first}, {second}");
}

#[test]
#[ignore = "needs unshare"]
fn a_machine_whose_copies_would_go_unnoticed_sends_no_token_and_promises_nothing() {
    let (site, backend) = (Site::new(), Backend::echo());
    site.write(
        "blind",
        "mount -t tmpfs none /sys && mount -t tmpfs none /dev && exec \"$@\"",
    );
    let start = |role: &str, line: &str, is_blind: bool| {
        let line = format!("{role} {line} {} {}", identity(role), Proxy::FLAGS);
        if !is_blind {
            return Proxy::start(site.weftls(&line));
        }
        let mut command = site.command("unshare", "-rm sh blind");
        command.arg(TODAY).args(line.split_whitespace());
        command.env_remove("WEFTLS_NEVER_CLONED");
        Proxy::start(command)
    };
    let is_token = |values: &[u8]| {
        values
            .chunks(2)
            .all(|pair| matches!(pair, [0xFE, 0x40..0x80]))
    };
    for blind in [[false, false], [true, false], [false, true]] {
        let (tap, call) = tap();
        let line = format!("--target {} --allow-cn client", backend.address());
        let server = start("server", &line, blind[0]);
        let client = start("client", &format!("--target {}", tap.address()), blind[1]);
        let tokens = [(); 3].map(|()| call(&client, &server).windows(44).any(is_token));
        let both_see = blind == [false; 2];
        assert_eq!(tokens, [false, both_see, both_see], "{blind:?}");
        for proxy in [&server, &client] {
            for what in ["chains", "endorsements"] {
                let omitted = proxy.metric(&format!("looma_{what}_omitted_total"));
                assert_eq!(omitted > 0.0, both_see, "{blind:?}");
            }
        }
    }
}

#[test]
fn either_end_replaces_an_old_tunnel_and_no_caller_notices() {
    let (site, backend) = (Site::new(), Backend::echo());
    let (lax, strict) = (
        "--quic --resumption",
        "--quic --resumption --max-auth-age 2s",
    );
    for (server_flags, client_flags) in [(strict, lax), (lax, strict)] {
        let server = site.server(&backend, &format!("--allow-cn client {server_flags}"));
        let client = site.client(&server.address, client_flags);
        let mut open = connect(&client.address);
        eventually("a second full handshake", || {
            assert_eq!(echo(&client.address, b"x").unwrap(), b"x");
            server.metric(LOOMA) >= 2.0
        });
        assert!(server.metric("looma_chains_omitted_total") >= 1.0);
        assert!(client.metric("looma_chains_omitted_total") >= 1.0);
        open.write_all(b"x").unwrap();
        open.read_exact(&mut [0]).unwrap();
    }
}

#[test]
fn a_certificate_that_forbids_looma_still_does_after_renewal() {
    let (site, backend) = (Site::new(), Backend::echo());
    site.run("ca init --dir ca").success();
    site.run("ca issue --dir ca --name server --ip 127.0.0.1 --no-looma --out hsm")
        .success();
    site.run("ca issue --dir ca --name client --out caller")
        .success();
    site.run("ca renew --dir ca --cert hsm/tls.crt").success();
    assert_contains(&site.run("inspect hsm/tls.crt").success(), &["forbidden"]);

    let (target, identity) = (backend.address(), identity("hsm"));
    let server = site.start(&format!("server --target {target} {identity} --allow-all"));
    let report = site.probe(&server.address, "caller", "").unwrap();
    assert_eq!(
        (&report["peer_auth"], &report["own_auth"]),
        (&"ml-dsa-44".into(), &"looma".into())
    );
}

#[test]
#[ignore = "needs libfaketime"]
fn a_caller_gets_through_a_wrong_clock_and_both_logs_name_it() {
    let (site, backend) = (site_for_wrong_clocks(), Backend::echo());
    for flags in ["", "--quic"] {
        for errors in [[600, 0], [-600, 0], [0, 600], [0, -600]] {
            let [server, client] = pair(&site, &backend, [TODAY; 2], errors, flags);
            assert_eq!(echo(&client.address, b"hello").unwrap(), b"hello");
            for proxy in [&server, &client] {
                let warning = proxy.log("the peer's clock is", "CN=");
                assert_ne!(warning["peer_clock"], warning["own_clock"]);
                assert_eq!(proxy.metric("handshakes_total"), 1.0);
            }
            if errors[0] == 0 {
                let other = site.client(&server.address, flags);
                assert_eq!(echo(&other.address, b"hello").unwrap(), b"hello");
                server.await_metric(LOOMA, 1.0);
                other.await_metric(LOOMA, 1.0);
            }
        }
    }
}

#[test]
#[ignore = "needs libfaketime and WEFTLS_RELEASED"]
fn a_wrong_clock_fails_no_handshake_with_a_released_peer() {
    let (site, backend, released) = (site_for_wrong_clocks(), Backend::echo(), released());
    for programs in [[TODAY, &released], [&released, TODAY]] {
        for errors in [[600, 0], [0, -150]] {
            let [server, client] = pair(&site, &backend, programs, errors, "");
            for _ in 0..3 {
                assert_eq!(echo(&client.address, b"hello").unwrap(), b"hello");
            }
            for proxy in [&server, &client] {
                assert_eq!(proxy.metric("handshakes_total"), 3.0);
            }
        }
    }
}

#[test]
#[ignore = "needs WEFTLS_RELEASED"]
fn keys_with_private_code_points_work_with_released_peers() {
    let (backend, released) = (Backend::echo(), released());
    for algorithm in [Algorithm::FnDsa512, Algorithm::Lula] {
        let site = Site::with(algorithm);
        for programs in [[TODAY, &released], [&released, TODAY]] {
            for (flags, auth) in [("", "looma"), ("--looma off", algorithm.name())] {
                let proxies = pair(&site, &backend, programs, [0; 2], flags);
                assert_eq!(echo(&proxies[1].address, b"hello").unwrap(), b"hello");
                let handshakes = format!("handshakes_total{{result=\"ok\",peer_auth=\"{auth}");
                proxies
                    .iter()
                    .for_each(|proxy| proxy.await_metric(&handshakes, 1.0));
            }
        }
    }
}

/// A site whose certificates have been valid for an hour.
fn site_for_wrong_clocks() -> Site {
    let old = |name| named(name).valid_between(at(-3600), at(3600));
    let mut site = Site::new();
    site.ca = weftls::pki::Authority::new_root(&old("root")).unwrap();
    for name in ["server", "client"] {
        site.issue(name, &old(name));
    }
    site
}

/// A server and its client, each with its clock wrong by so many seconds.
fn pair(
    site: &Site,
    backend: &Backend,
    programs: [&str; 2],
    errors: [i32; 2],
    flags: &str,
) -> [Proxy; 2] {
    let start = |side: usize, role: &str, line: &str| {
        let line = format!("{role} {line} {flags} {} {}", identity(role), Proxy::FLAGS);
        let mut command = site.command(programs[side], &line);
        if errors[side] != 0 {
            command
                .env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1")
                .env("FAKETIME", format!("{:+}", errors[side]))
                .env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
        }
        Proxy::start(command)
    };
    let server = start(
        0,
        "server",
        &format!("--target {} --allow-cn client", backend.address()),
    );
    let client = start(1, "client", &format!("--target {}", server.address));
    [server, client]
}
