//! `--quic` on `server`, `client` and `probe`.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream, UdpSocket};
use std::thread;

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use weftls::pki::{Algorithm, Authority};

use crate::support::*;

#[test]
fn connections_share_one_looma_handshake() {
    let (site, backend) = (Site::new(), Backend::echo());
    let (server, client) = site.pair(&backend, "--quic --groups hqc5");
    for length in [0, 1, 3 << 20] {
        let data = random_bytes(1, length);
        assert!(echo(&client.address, &data).unwrap() == data);
    }
    for proxy in [&server, &client] {
        proxy.await_metric(r#"connections_closed_total{result="clean"}"#, 3.0);
        proxy.await_metric("connections_open", 0.0);
        assert_eq!(proxy.metric("bytes_total"), 2.0 * f64::from((3 << 20) + 1));
        assert!(
            proxy.metric(r#"handshakes_total{result="ok",peer_auth="looma",group="hqc5"}"#) >= 1.0
        );
    }
    assert_eq!(client.status().1["backend_ok"], true);
}

#[test]
#[ignore = "slow in a debug build"]
fn one_stream_carries_more_than_a_whole_tunnels_window() {
    const BLOCK: usize = 1 << 20;
    let (site, backend) = (Site::new(), Backend::echo());
    let (_server, client) = site.pair(&backend, "--quic");
    let (caller, noise) = (connect(&client.address), random_bytes(1, 2 * BLOCK));
    // Each block starts at another place in the noise, so none can stand in for another.
    let blocks = || noise.windows(BLOCK).take(300);
    thread::scope(|scope| {
        scope.spawn(|| {
            blocks().for_each(|block| (&caller).write_all(block).unwrap());
            caller.shutdown(Shutdown::Write).unwrap();
        });
        let mut received = vec![0; BLOCK];
        for block in blocks() {
            (&caller).read_exact(&mut received).unwrap();
            assert!(received == block);
        }
        assert_eq!((&caller).read(&mut received).unwrap(), 0);
    });
}

#[test]
fn a_thousand_streams_are_open_at_once_and_stay_apart() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    )
    .unwrap();
    let (site, backend) = (Site::new(), Backend::echo());
    let (server, client) = site.pair(&backend, "--quic --connect-timeout 60s");

    // More than one tunnel takes, in groups that the backend's accept queue has room for.
    let mut callers = Vec::new();
    while callers.len() < 1100 {
        callers.extend((0..100).map(|_| connect(&client.address)));
        eventually("the streams open", || {
            backend.connections() >= callers.len()
        });
    }
    server.await_metric("connections_open", 1100.0);
    assert!((2.0..20.0).contains(&server.metric("handshakes_total")));
    for (seed, mut caller) in (0..).zip(&callers) {
        caller.write_all(&random_bytes(seed, 8000)).unwrap();
        caller.shutdown(Shutdown::Write).unwrap();
    }
    for (seed, mut caller) in (0..).zip(&callers) {
        let mut answer = Vec::new();
        caller.read_to_end(&mut answer).unwrap();
        assert!(answer == random_bytes(seed, 8000), "stream {seed}");
    }
}

#[test]
fn a_stalled_stream_holds_up_no_other() {
    let (site, (backend, next)) = (Site::new(), Backend::manual());
    let (_server, client) = site.pair(&backend, "--quic");
    let (mut stalled, _unread) = (connect(&client.address), next());
    stalled
        .set_write_timeout(Some(std::time::Duration::from_millis(500)))
        .unwrap();
    let pushed = io::copy(&mut io::repeat(7).take(1 << 30), &mut stalled);
    assert!(pushed.is_err(), "there is no back-pressure");

    // Here the backend speaks first.
    let caller = connect(&client.address);
    next().write_all(b"220 ready").unwrap();
    assert_eq!(io::read_to_string(caller).unwrap(), "220 ready");
}

#[test]
fn a_reset_on_either_side_is_a_reset_on_the_other() {
    let (site, (backend, next)) = (Site::new(), Backend::manual());
    let (server, client) = site.pair(&backend, "--quic");
    for caller_breaks in [true, false] {
        let ends = (connect(&client.address), next());
        let (mut broken, other) = if caller_breaks {
            ends
        } else {
            (ends.1, ends.0)
        };
        broken.write_all(b"partial").unwrap();
        other.peek(&mut [0]).unwrap();
        reset(broken);
        assert_eq!(assert_reset(&other), b"partial");
    }
    server.await_metric(r#"connections_closed_total{result="cut"}"#, 2.0);
}

#[test]
fn the_client_recovers_from_a_restart_and_from_a_crash() {
    let (site, backend) = (Site::new(), Backend::echo());
    let (mut server, client) = site.pair(&backend, "--quic --connect-timeout 60s");
    let (address, target) = (server.address.clone(), backend.address());
    for signal in [Signal::TERM, Signal::KILL] {
        assert_eq!(echo(&client.address, b"before").unwrap(), b"before");
        server.process.signal(signal);
        server.process.finish();
        // This caller arrives while there is no server.
        let waiting = thread::spawn({
            let address = client.address.clone();
            move || echo(&address, b"during")
        });
        server = Proxy::start(site.weftls(&format!(
            "server --quic --listen {address} --target {target} --allow-cn client --log-format json {}",
            identity("server")
        )));
        assert_eq!(waiting.join().unwrap().unwrap(), b"during");
    }
    client.log("tunnel retired", "gone silent");
    assert_eq!(echo(&client.address, b"after").unwrap(), b"after");
}

#[test]
fn a_drain_finishes_open_streams_and_takes_no_new_ones() {
    let (site, (backend, next)) = (Site::new(), Backend::manual());
    let (server, client) = site.pair(&backend, "--quic --connect-timeout 3s");
    let (mut caller, mut service) = (connect(&client.address), next());
    server.process.signal(Signal::TERM);
    assert_eq!(server.log("draining", "")["open"], 1);
    assert_reset(&connect(&client.address));
    assert_eq!(backend.connections(), 1);
    client.process.signal(Signal::TERM);
    client.log("draining", "");

    // The server has nothing left to do once it has queued the last of these bytes.
    let data = random_bytes(2, 2 << 20);
    caller.shutdown(Shutdown::Write).unwrap();
    let mut received = Vec::new();
    thread::scope(|scope| {
        scope.spawn(|| {
            service.write_all(&data).unwrap();
            service.shutdown(Shutdown::Write).unwrap();
        });
        caller.read_to_end(&mut received).unwrap();
    });
    assert!(received == data);
    for proxy in [server, client] {
        assert_eq!(proxy.process.finish().code, Some(0));
    }
}

#[test]
fn a_drain_that_times_out_resets_the_far_side() {
    for server_stops in [true, false] {
        let (site, (backend, next)) = (Site::new(), Backend::manual());
        let (server, client) = site.pair(&backend, "--quic --shutdown-timeout 100ms");
        let (caller, service) = (connect(&client.address), next());
        client.log("stream", "");
        let (stopped, _other) = if server_stops {
            (server, client)
        } else {
            (client, server)
        };
        stopped.process.signal(Signal::TERM);
        assert_eq!(stopped.process.finish().code, Some(1));
        assert_reset(&caller);
        assert_reset(&service);
    }
}

#[test]
fn a_tunnel_does_not_outlive_its_root_for_new_streams() {
    for folder in ["server", "client"] {
        let (site, backend) = (Site::new(), Backend::echo());
        let (server, client) = site.pair(&backend, "--quic --disconnect-revoked false");
        let open = established(&client);
        let roots = format!("{folder}/ca.crt");
        let reloader = if folder == "server" { &server } else { &client };

        let other = Authority::generate("another root", Algorithm::MlDsa44).unwrap();
        site.write(&roots, other.root().to_pem());
        reloader.reload();
        assert_reset(&connect(&client.address));
        assert_eq!(backend.connections(), 1);
        reloader.log("handshake failed", "");
        still_echoes(&open);

        site.write(&roots, site.ca.root().to_pem());
        reloader.reload();
        established(&client);
    }
}

#[test]
fn new_streams_use_a_replaced_certificate_and_meet_the_rule_again() {
    let (site, backend) = (Site::new(), Backend::echo());
    let (server, client) = site.pair(&backend, "--quic");
    let open = established(&client);

    site.issue("server", &named("renewed"));
    server.reload();
    established(&client);
    client.log("connection", "renewed");

    site.issue("client", &named("stranger"));
    client.reload();
    assert_reset(&connect(&client.address));
    server.log("handshake failed", "no access rule admits");
    client.log("connection rejected", "AccessDenied");
    assert_eq!(backend.connections(), 2);
    still_echoes(&open);
}

#[test]
fn a_tunnel_does_not_outlive_its_certificate_for_new_streams() {
    let (site, backend) = (Site::new(), Backend::echo());
    let (server, client) = site.pair(&backend, "--quic");
    // A loaded machine may let the first few expire before they are used.
    let tunnel = poll(|| {
        site.issue("client", &named("client").valid_between(at(-60), at(2)));
        client.reload();
        echo(&client.address, b"hi").ok()
    });
    assert!(tunnel.is_some());
    eventually("the certificate expires", || {
        echo(&client.address, b"hi").is_err()
    });
    server.log("tunnel retired", "expired");
    client.log("connection rejected", "CertificateExpired");
}

#[test]
fn limits_count_streams() {
    let (site, backend) = (Site::new(), Backend::echo());
    let server = site.server(&backend, "--quic --allow-all --max-concurrent-conns 1");
    let client = site.client(&server.address, "--quic");
    let only = established(&client);
    assert_reset(&connect(&client.address));
    server.await_metric(r#"connections_closed_total{result="over_limit"}"#, 1.0);
    client.log("connection rejected", "--max-concurrent-conns");
    drop(only);
    server.await_metric("connections_open", 0.0);
    established(&client);

    let brief = site.client(&server.address, "--quic --max-conn-lifetime 200ms");
    server.await_metric("connections_open", 0.0);
    assert_reset(&connect(&brief.address));
    brief.await_metric(r#"connections_closed_total{result="timeout"}"#, 1.0);
}

#[test]
fn junk_is_ignored_and_a_crowded_server_has_clients_prove_their_address() {
    let (site, backend) = (Site::new(), Backend::echo());
    let server = site.server(
        &backend,
        "--quic --allow-all --max-pending-handshakes 4 --connect-timeout 60s",
    );

    // Real first packets, from an address that never answers.
    let mute = UdpSocket::bind("127.0.0.1:0").unwrap();
    let mut hellos = Vec::new();
    for _ in 0..6 {
        let trap = UdpSocket::bind("127.0.0.1:0").unwrap();
        let line = format!(
            "probe --quic {} {}",
            trap.local_addr().unwrap(),
            identity("client")
        );
        let _probe = Process::spawn(site.weftls(&line));
        trap.set_read_timeout(Some(DEADLINE)).unwrap();
        let mut hello = vec![0; 1200];
        trap.recv(&mut hello).unwrap();
        hellos.push(hello);
    }
    for (seed, hello) in (0..).zip(&hellos) {
        mute.send_to(&random_bytes(seed, 1200), &server.address)
            .unwrap();
        mute.send_to(hello, &server.address).unwrap();
    }
    site.probe(&server.address, "client", "--quic").unwrap();
    assert_eq!(server.metric("handshakes_pending"), 1.0);
}

#[test]
fn the_backend_is_told_who_each_stream_is_from() {
    let (site, (backend, next)) = (Site::new(), Backend::manual());
    let server = site.server(&backend, "--quic --allow-all --proxy-protocol");
    let client = site.client(&server.address, "--quic");
    for _ in 0..2 {
        let mut caller = connect(&client.address);
        caller.write_all(b"payload").unwrap();
        caller.shutdown(Shutdown::Write).unwrap();
        let mut seen = Vec::new();
        next().read_to_end(&mut seen).unwrap();
        let (header, payload) =
            seen.split_at(16 + usize::from(u16::from_be_bytes([seen[14], seen[15]])));
        assert!(header.starts_with(b"\r\n\r\n\0\r\nQUIT\n\x21\x11"));
        assert!(header.windows(6).any(|text| text == b"client"));
        assert_eq!(payload, b"payload");
    }
}

#[test]
fn probe_reports_the_handshake_or_the_reason() {
    let (site, backend) = (Site::new(), Backend::echo());
    let server = site.server(&backend, "--quic --allow-cn client");
    let report = site
        .probe(
            &server.address,
            "client",
            "--quic --override-server-name server",
        )
        .unwrap();
    for (key, value) in [
        ("peer", "server"),
        ("peer_auth", "looma"),
        ("own_auth", "looma"),
    ] {
        assert_eq!(report[key], value);
    }
    assert_eq!(report["confirmed"], true);

    site.issue("stranger", &named("stranger"));
    let failure = |target: &str, folder, flags| {
        site.probe(target, folder, &format!("--quic {flags}"))
            .unwrap_err()
    };
    assert_contains(&failure(&server.address, "stranger", ""), &["AccessDenied"]);
    assert_contains(
        &failure(&server.address, "client", "--override-server-name other"),
        &["other"],
    );
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    let silent = silent.local_addr().unwrap().to_string();
    assert_contains(
        &failure(&silent, "client", "--connect-timeout 200ms"),
        &["--connect-timeout"],
    );

    let orphan = site.start(&format!(
        "server --quic --allow-all --target unix:gone {}",
        identity("server")
    ));
    assert_contains(
        &failure(&orphan.address, "client", ""),
        &["cannot reach its backend"],
    );
}

#[test]
fn an_address_without_a_udp_port_is_wrong_usage() {
    let (site, identity) = (Site::new(), identity("client"));
    for line in [
        "server --listen unix:here --target unix:there --allow-all --check",
        "client --listen unix:here --target unix:there --override-server-name server",
        "probe unix:there --override-server-name server",
    ] {
        let outcome = site.run(&format!("{line} --quic {identity}"));
        assert_eq!(outcome.code, Some(2));
        assert_contains(&outcome.stderr, &["--quic needs HOST:PORT"]);
    }
}

/// A connection that has reached the backend.
#[track_caller]
fn established(client: &Proxy) -> TcpStream {
    let caller = connect(&client.address);
    still_echoes(&caller);
    caller
}

#[track_caller]
fn still_echoes(mut caller: &TcpStream) {
    let mut answer = [0; 4];
    caller.write_all(b"ping").unwrap();
    caller.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"ping");
}
