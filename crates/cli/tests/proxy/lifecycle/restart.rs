//! A successor starts on its predecessor's addresses.

use rustix::process::Signal;

use crate::support::*;

#[test]
fn no_connection_fails_over_tcp() {
    restart_both_under_load("127.0.0.1:0", "");
}

#[test]
fn no_connection_fails_over_a_unix_socket() {
    restart_both_under_load("unix:tls.sock", "");
}

#[test]
fn no_connection_fails_over_quic() {
    restart_both_under_load("127.0.0.1:0", "--quic");
}

/// Replaces each proxy of a pair twice, while one connection to each generation stays open.
fn restart_both_under_load(listen: &str, flags: &str) {
    let (site, backend) = (Site::new(), Backend::echo());
    let line = |role, target: &str, rule| {
        format!("{role} --target {target} {rule} {} {flags}", identity(role))
    };
    let server_line = line("server", backend.address(), "--allow-all");
    let mut server = start_at(&site, &server_line, listen, "127.0.0.1:0");
    let client_line = line("client", &server.address, "--override-server-name server");
    let mut client = start_at(&site, &client_line, "127.0.0.1:0", "127.0.0.1:0");
    let load = Load::start(&client.address);

    for _ in 0..2 {
        let mut open = connect(&client.address);
        ping(&mut open);
        let old =
            [(&mut server, &server_line), (&mut client, &client_line)].map(|(proxy, line)| {
                let successor = start_at(&site, line, &proxy.address, &proxy.status_address);
                let old = std::mem::replace(proxy, successor);
                load.goes_on();
                ping(&mut open);
                old.process.signal(Signal::TERM);
                old.log("draining", "");
                load.goes_on();
                assert_eq!(proxy.status().1["draining"], false);
                old
            });
        ping(&mut open);
        drop(open);
        for proxy in old {
            proxy.process.finish().success();
        }
    }
    load.finish();
}

#[test]
fn another_service_gets_the_addresses_only_in_a_drain_or_when_told_to_take_them() {
    let (site, [first, second]) = (Site::new(), [(); 2].map(|()| Backend::echo()));
    let (server, client) = site.pair(&first, "");
    let line = |backend: &Backend| {
        format!(
            "server --allow-all --target {} {}",
            backend.address(),
            identity("server")
        )
    };
    let (listen, status) = (&server.address, &server.status_address);
    for (backend, taken) in [
        (&second, format!("--listen {listen}")),
        (&first, format!("--listen 127.0.0.1:0 --status {status}")),
        (
            &first,
            format!("--quic --listen {listen} --status {status}"),
        ),
    ] {
        let error = site.run(&format!("{} {taken}", line(backend))).failure();
        assert_contains(&error, &["in use"]);
    }

    let mut open = connect(&client.address);
    ping(&mut open);
    server.process.signal(Signal::TERM);
    server.log("draining", "");
    let successor = start_at(&site, &line(&second), listen, status);
    assert_eq!(successor.status().0, 200);
    ping(&mut open);

    let _third = start_at(
        &site,
        &format!("{} --take-over", line(&first)),
        listen,
        status,
    );
    let before = first.connections();
    echo(&client.address, b"hi").unwrap();
    assert_eq!(first.connections(), before + 1);
}

#[test]
fn a_successor_that_cannot_start_takes_nothing_away() {
    let (site, backend) = (Site::new(), Backend::echo());
    let line = format!(
        "server --allow-all --target {} {}",
        backend.address(),
        identity("server")
    );
    let _server = start_at(&site, &line, "unix:tls.sock", "127.0.0.1:0");
    let blocked = format!(
        "{line} --listen unix:tls.sock --status {}",
        backend.address()
    );
    assert_contains(&site.run(&blocked).failure(), &["in use"]);
    site.probe("unix:tls.sock", "client", "--override-server-name server")
        .unwrap();
}

#[test]
fn keydist_starts_beside_its_predecessor() {
    let site = Site::new();
    let line = format!("keydist {}", identity("server"));
    let old = site.start(&line);
    let new = start_at(&site, &line, &old.address, &old.status_address);
    old.process.signal(Signal::TERM);
    old.process.finish().success();
    site.probe(&new.address, "client", "").unwrap();
    assert_eq!(new.status().0, 200);
}

#[test]
fn a_ca_starts_beside_its_predecessor_but_not_beside_another_ca() {
    let site = Site::new();
    site.run("ca init --dir a").success();
    site.run("ca init --dir b").success();
    let old = site.start("ca serve --dir a");
    let other = site.run(&format!("ca serve --dir b --listen {}", old.address));
    assert_contains(&other.stderr, &["in use"]);
    start_at(&site, "ca serve --dir a", &old.address, &old.status_address);
}

fn start_at(site: &Site, line: &str, listen: &str, status: &str) -> Proxy {
    let addresses = format!("--listen {listen} --status {status}");
    Proxy::start(site.weftls(&format!("{line} {addresses} --log-format json")))
}
