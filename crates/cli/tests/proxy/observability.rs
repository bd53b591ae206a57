//! Logs, status and metrics.

use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};

use rustix::process::Signal;

use crate::support::*;

#[test]
fn each_connection_is_logged_once_and_counted() {
    let (site, backend) = (Site::new(), Backend::echo());
    let own = site.issue("server", &named("server"));
    let (server, client) = site.pair(&backend, "");
    // A load balancer's check is not a failed handshake.
    drop(connect(&server.address));
    for _ in 0..3 {
        echo(&client.address, b"hi").unwrap();
    }

    let ok = r#"handshakes_total{result="ok",peer_auth="looma",group="X25519MLKEM768"}"#;
    let expiry =
        r#"certificate_expiry_timestamp_seconds{certificate="primary",algorithm="ml-dsa-44"}"#;
    for (metric, value) in [
        (ok, 3.0),
        ("handshakes_total", 3.0),
        ("handshake_duration_seconds_count", 3.0),
        ("looma_signatures_total{tier=", 3.0),
        (r#"looma_verifications_total{batch="endorsed"}"#, 1.0),
        (r#"looma_verifications_total{batch="held"}"#, 2.0),
        (expiry, own.not_after().as_secs() as f64),
    ] {
        assert_eq!(server.metric(metric), value, "{metric}");
    }
    assert!(server.metric("looma_pool_keys") > 0.0);

    for (proxy, peer) in [(server, "client"), (client, "server")] {
        proxy.process.signal(Signal::TERM);
        proxy.log("stopped", "");
        let lines = proxy.logs("connection");
        assert_eq!(lines.len(), 3);
        let fields = ["peer", "group", "peer_auth", "own_auth"].map(|name| &lines[2][name]);
        assert_eq!(fields, [peer, "X25519MLKEM768", "looma", "looma"]);
    }
}

#[test]
fn status_follows_the_backend() {
    let site = Site::new();
    let identity = identity("server");
    let server = site.start(&format!(
        "server --target unix:app.sock --allow-all {identity}"
    ));
    let (code, status) = server.status();
    assert_eq!(code, 503);
    assert_eq!([&status["ok"], &status["backend_ok"]], [false, false]);
    assert!(!server.is_serving());
    assert_contains(status["backend_error"].as_str().unwrap(), &["app.sock"]);

    let _backend = UnixListener::bind(site.path("app.sock")).unwrap();
    let client = site.client(&server.address, "");
    for (code, status) in [server.status(), client.status()] {
        assert_eq!(code, 200);
        assert_eq!([&status["ok"], &status["backend_ok"]], [true, true]);
        humantime::parse_rfc3339(status["last_reload"].as_str().unwrap()).unwrap();
    }
}

#[test]
fn the_status_port_outlasts_bad_requests() {
    let (site, backend) = (Site::new(), Backend::echo());
    let server = site.server(&backend, "--allow-all");
    let oversized = format!("GET / HTTP/1.1\r\nA: {}", "a".repeat(20_000));
    for (request, code) in [
        ("POST /_status HTTP/1.0\r\n\r\n", "405"),
        ("GET /other HTTP/1.0\r\n\r\n", "404"),
        ("\x16\x03\x01 junk\r\n\r\n", "400"),
        (&oversized, "431"),
    ] {
        let (mut stream, mut head) = (connect(&server.status_address), [0; 12]);
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_exact(&mut head).unwrap();
        assert!(head.ends_with(code.as_bytes()), "{}", head.escape_ascii());
    }
    let _idlers = [(); 32].map(|()| connect(&server.status_address));
    assert_eq!(server.status().0, 200);
}

#[test]
fn a_flood_is_counted_in_full_and_logged_in_part() {
    let (site, backend) = (Site::new(), Backend::echo());
    let server = site.server(&backend, "--allow-all");
    let mut sent = 0;
    eventually("a note of dropped lines", || {
        for _ in 0..100 {
            let mut stream = connect(&server.address);
            stream.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
            let _ = io::copy(&mut stream, &mut io::sink());
        }
        sent += 100;
        !server.logs("log lines dropped").is_empty()
    });
    server.await_metric(r#"handshakes_total{result="failed""#, sent as f64);
    assert!(server.logs("handshake failed").len() < sent);

    site.probe(&server.address, "client", "").unwrap();
    server.log("connection", "client");
}

#[test]
fn a_log_reader_that_has_stalled_holds_up_nothing() {
    let (site, backend) = (Site::new(), Backend::echo());
    let (full, _never_read) = full_socket();
    let (target, identity) = (backend.address(), identity("server"));
    let script = format!(
        "exec \"$0\" server --listen unix:tls.sock --target {target} {identity} --allow-all 2>&0"
    );
    let _server = Process::spawn_with_input(site.shell(&script), OwnedFd::from(full).into());
    eventually("start", || site.path("tls.sock").exists());
    let report = site.probe("unix:tls.sock", "client", "--override-server-name server");
    assert_eq!(report.unwrap()["confirmed"], true);
}

#[test]
fn closed_or_blocked_streams_change_no_exit_status() {
    let site = Site::new();
    let server = "server --listen 127.0.0.1:0 --target unix:app.sock --allow-all";
    let check = format!("{server} {} --check", identity("server"));
    let missing = format!("{server} {}", identity("absent"));
    let closed = || OwnedFd::from(io::pipe().unwrap().1);
    let (blocked, _never_read) = full_socket();
    let blocked = || OwnedFd::from(blocked.try_clone().unwrap());

    let mut running = Vec::new();
    for (line, code, has_result) in [
        ("--version", 0, true),
        ("man", 0, true),
        ("completions bash", 0, true),
        ("inspect server/tls.crt", 0, true),
        (&check, 0, false),
        ("inspect absent", 1, false),
        (&missing, 1, false),
        ("--no-such-flag", 2, false),
    ] {
        let stdout = if has_result { closed() } else { blocked() };
        for (stdout, stderr) in [(closed(), closed()), (stdout, blocked())] {
            let child = site.weftls(line).stdout(stdout).stderr(stderr).spawn();
            running.push((line, code, child.unwrap()));
        }
    }
    for (line, code, mut child) in running {
        let status = poll(|| child.try_wait().unwrap());
        let _ = child.kill();
        assert_eq!(
            status.and_then(|status| status.code()),
            Some(code),
            "{line}"
        );
    }
}

#[test]
fn a_peers_text_is_escaped_in_both_kinds_of_log() {
    let (site, backend) = (Site::new(), Backend::echo());
    let name = "a\u{202e}b";
    site.issue(
        "client",
        &weftls::pki::Request::new(name).common_name_only(),
    );
    let server = site.server(&backend, "--allow-all");
    site.probe(&server.address, "client", "").unwrap();
    assert_eq!(server.log("connection", "")["peer"], name);
    assert_contains(&server.process.stderr(), &[r"a\u202eb"]);

    let (target, identity) = (backend.address(), identity("server"));
    let line = format!("server --listen unix:tls.sock --target {target} {identity} --allow-all");
    let server = Process::spawn(site.weftls(&line));
    eventually("start", || server.stderr().contains("listening"));
    let flags = "--override-server-name server";
    site.probe("unix:tls.sock", "client", flags).unwrap();
    eventually("the line", || server.stderr().contains(r"a\u{202e}b"));
}

/// A socket that takes no more bytes, and its other end.
fn full_socket() -> (UnixStream, UnixStream) {
    let (mut full, other) = UnixStream::pair().unwrap();
    full.set_nonblocking(true).unwrap();
    while full.write(&[0; 4096]).is_ok() {}
    full.set_nonblocking(false).unwrap();
    (full, other)
}

#[test]
fn a_handshake_that_waits_for_its_audit_line_does_not_hold_up_the_exit() {
    let (site, backend) = (Site::new(), Backend::echo());
    let (full, _never_read) = full_socket();
    let (target, own) = (backend.address(), identity("server"));
    let script = format!(
        "TOKIO_WORKER_THREADS=1 exec \"$0\" server --listen unix:tls.sock --target {target} {own} \
         --allow-all --log-level trace 2>&0"
    );
    let server = Process::spawn_with_input(site.shell(&script), OwnedFd::from(full).into());
    eventually("start", || site.path("tls.sock").exists());
    let flags = "--override-server-name server --connect-timeout 2s";
    site.probe("unix:tls.sock", "client", flags).unwrap_err();
    server.signal(Signal::TERM);
    assert!(server.finish().code.is_some());
}

#[test]
fn the_counters_that_alerts_use_start_at_0() {
    let (site, backend) = (Site::new(), Backend::echo());
    let server = site.server(&backend, "--allow-all");
    let (_, text) = http_get(&server.status_address, "/_metrics/prometheus");
    assert_contains(
        &text,
        &[
            "weftls_handshakes_total{result=\"policy\",peer_auth=\"none\",group=\"none\"} 0\n",
            "weftls_connections_closed_total{result=\"cut\"} 0\n",
            "weftls_classical_handshakes_total 0\n",
            "weftls_reloads_total{result=\"failed\"} 0\n",
            concat!(
                "weftls_build_info{version=\"",
                env!("CARGO_PKG_VERSION"),
                "\"} 1\n"
            ),
        ],
    );
}
