//! Bounds and timeouts, with strangers in the way.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::support::*;

#[test]
fn idle_and_slow_strangers_give_way_to_a_real_client() {
    let (site, backend) = (Site::new(), Backend::echo());
    let flags = "--allow-all --max-pending-handshakes 8 --connect-timeout 1h";
    let server = site.server(&backend, flags);
    let client = site.client(&server.address, "--connect-timeout 1h");
    let mut established = connect(&client.address);
    server.log("connection", "");

    for first_bytes in [&b""[..], b"\x16\x03\x01"] {
        let strangers: Vec<_> = (0..8).map(|_| connect(&server.address)).collect();
        for mut stranger in &strangers {
            stranger.write_all(first_bytes).unwrap();
        }
        server.await_metric("handshakes_pending", 8.0);
        assert_eq!(echo(&client.address, b"hi").unwrap(), b"hi");
        assert_eq!(
            (&strangers[0]).read(&mut [0]).unwrap(),
            0,
            "the oldest went"
        );
        drop(strangers);
        server.await_metric("handshakes_pending", 0.0);
    }
    assert_eq!(server.metric(r#"handshakes_total{result="evicted""#), 2.0);
    established.write_all(b"x").unwrap();
    established.read_exact(&mut [0]).unwrap();
}

#[test]
fn a_connection_over_the_limit_is_refused_at_once() {
    let (site, backend) = (Site::new(), Backend::echo());
    let server = site.server(&backend, "--allow-all --max-concurrent-conns 2");
    let client = site.client(&server.address, "--max-concurrent-conns 3");
    let open = [(); 2].map(|()| connect(&client.address));
    server.await_metric(r#"handshakes_total{result="ok""#, 2.0);

    assert_reset(&connect(&client.address));
    server.log("connection refused", "--max-concurrent-conns");
    drop(open);
    server.await_metric("connections_open", 0.0);
    client.await_metric("connections_open", 0.0);
    assert_eq!(echo(&client.address, b"hi").unwrap(), b"hi");
}

#[test]
fn handshakes_and_connections_time_out() {
    let (site, (silent, _accept)) = (Site::new(), Backend::manual());
    let impatient = site.server(&silent, "--allow-all --connect-timeout 100ms");
    assert_eq!(connect(&impatient.address).read(&mut [0]).unwrap(), 0);
    impatient.log("handshake abandoned", "--connect-timeout");

    let impatient = site.client(silent.address(), "--connect-timeout 100ms");
    assert_reset(&connect(&impatient.address));
    impatient.log("handshake abandoned", "--connect-timeout");

    let server = site.server(&silent, "--allow-all --max-conn-lifetime 100ms");
    let client = site.client(&server.address, "");
    assert_reset(&connect(&client.address));
    server.log("connection cut", "--max-conn-lifetime");
}

#[test]
fn running_out_of_descriptors_neither_spins_nor_kills() {
    let (site, backend) = (Site::new(), Backend::echo());
    let (target, identity, flags) = (backend.address(), identity("server"), Proxy::FLAGS);
    let script = format!(
        "ulimit -n 40 && exec \"$0\" server --target {target} {identity} {flags} \
         --allow-all --max-concurrent-conns 1000 --connect-timeout 1h"
    );
    let server = Proxy::start(site.shell(&script));

    let crowd: Vec<TcpStream> = (0..40).map(|_| connect(&server.address)).collect();
    server.log("cannot accept", "Too many open files");
    // Shedding starts after half a second. A loop that spun until then would log far more.
    server.log("handshake abandoned", "evicted");
    assert!(server.logs("cannot accept").len() <= 30);
    let dropped = server.logs("log lines dropped");
    assert!(
        dropped
            .iter()
            .all(|line| line["count"].as_u64() < Some(100))
    );

    drop(crowd);
    server.await_metric("connections_open", 0.0);
    site.probe(&server.address, "client", "").unwrap();
}

#[test]
#[cfg(target_os = "linux")]
fn both_ends_of_the_encrypted_side_take_the_keep_alive_time() {
    let (site, backend) = (Site::new(), Backend::echo());
    let (server, client) = site.pair(&backend, "--keep-alive 2h");
    let mut caller = connect(&client.address);
    ping(&mut caller);
    let port: u16 = server.address.rsplit(':').next().unwrap().parse().unwrap();
    // Past the relays' first look, which would set the usual time.
    std::thread::sleep(std::time::Duration::from_millis(1500));
    eventually("both timers run for over an hour", || {
        let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let sockets = table
            .lines()
            .filter(|row| row.contains(&format!(":{port:04X} ")));
        // A timer of kind 2 is the keep-alive, and counts hundredths of a second.
        let timers = sockets.filter_map(|row| row.split_whitespace().nth(5)?.strip_prefix("02:"));
        let is_long = |ticks: &&str| u64::from_str_radix(ticks, 16).unwrap() > 360_000;
        timers.filter(is_long).count() == 2
    });
}
