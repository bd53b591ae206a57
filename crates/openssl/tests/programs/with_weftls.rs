//! The provider at one end, and weftls at the other.

use std::io::{Read, Write};
use std::net::TcpListener;

use weftls_kex::Group;

use super::*;

#[test]
#[ignore = "needs OpenSSL 3.6"]
fn both_roles_use_looma_at_every_level() {
    let site = site();
    for algorithm in ["ml-dsa-44", "ml-dsa-65", "ml-dsa-87"] {
        for name in ["client", "server"] {
            site.issue(name, &format!("--force --algorithm {algorithm}"));
        }
        let (_server, port) = weftls_server(&site, "");
        assert_eq!(signatures(&connect(&site, "eager", port, "")), ["looma"; 2]);
        assert_eq!(signatures(&connect(&site, "stock", port, "")), ["plain"; 2]);

        let probe = probe(&site, "", "");
        assert_eq!([&probe["own_auth"], &probe["peer_auth"]], ["looma"; 2]);
    }
}

#[test]
#[ignore = "needs OpenSSL 3.6"]
fn weftls_may_use_the_full_set_or_no_looma() {
    let site = site();
    for (flags, how) in [("--looma-set full", "looma"), ("--looma off", "plain")] {
        let (_server, port) = weftls_server(&site, flags);
        assert_eq!(signatures(&connect(&site, "eager", port, "")), [how; 2]);
    }
}

#[test]
#[ignore = "needs OpenSSL 3.6"]
fn every_hqc_group_works_in_both_roles() {
    let site = site();
    let groups = Group::ALL.iter().filter(|it| it.name().contains("hqc"));
    assert_eq!(groups.clone().count(), 14);
    for group in groups {
        let (_server, port) = weftls_server(&site, &format!("--groups {group}"));
        assert_eq!(connect(&site, "default", port, "")["group"], group.name());
        assert_eq!(
            probe(&site, "", &format!("--groups {group}"))["group"],
            group.name()
        );
    }
}

#[test]
#[ignore = "needs OpenSSL 3.6"]
fn openssls_own_quic_uses_looma() {
    let site = site();
    let (_server, port) = weftls_server(&site, "--quic");
    let files = "-cert client/tls.crt -key client/tls.key -CAfile client/ca.crt";
    let line =
        format!("openssl s_client -quic -alpn weftls-tunnel/2 -connect 127.0.0.1:{port} {files}");
    site.start("eager", &line).wait_for(|_| {
        let log = std::fs::read_to_string(site.path("log")).ok()?;
        (log.contains("verified looma") && log.contains("signed looma")).then_some(())
    });
}

#[test]
#[ignore = "needs OpenSSL 3.6 and faketime"]
fn a_clock_that_is_off_costs_only_looma() {
    let site = site();
    let probe = probe(&site, AHEAD, "");
    assert_eq!([&probe["own_auth"], &probe["peer_auth"]], ["ml-dsa-44"; 2]);

    // As a client, the provider learns of the difference only by refusing a signature.
    let (_server, port) = weftls_server(&site, "");
    let mut client = site.start("eager", &format!("{AHEAD} host load client {port} 1"));
    let report = client.wait_for(|it| it.reports().pop());
    assert_eq!(signatures(&report), ["plain"; 2]);
}

/// The time in a hello may be a peer's, so the client's own clock may be further off than it says.
#[test]
#[ignore = "needs OpenSSL 3.6 and faketime"]
fn a_server_signs_plainly_if_a_hello_is_two_minutes_off() {
    let probe = probe(&site(), &AHEAD.replace("+30m", "+2m"), "");
    assert_eq!([&probe["own_auth"], &probe["peer_auth"]], ["ml-dsa-44"; 2]);
}

#[test]
#[ignore = "needs OpenSSL 3.6 and faketime"]
fn by_default_a_slow_clock_fails_no_handshake() {
    let site = site();
    // The certificates have to be valid on the slow clock too.
    site.run("stock", "rm -r ca client server");
    site.run("stock", &format!("{BEHIND} weftls ca init --dir ca"));
    for name in ["client", "server"] {
        let flags = format!("--dir ca --name {name} --ip 127.0.0.1 --out {name}");
        site.run("stock", &format!("{BEHIND} weftls ca issue {flags}"));
    }
    let (_server, port) = weftls_server(&site, "");
    assert_eq!(signatures(&connect(&site, "eager", port, "")), ["looma"; 2]);
    site.run("default", &format!("{BEHIND} host connect client {port}"));

    let mut lasting = site.start("default", &format!("{BEHIND} host load client {port} 1"));
    lasting.wait_for(|client| (client.reports().len() > 10).then_some(()));
    let output = lasting.success();
    assert!(!output.contains("refused"), "{output}");

    let mut lasting = site.start("default", &format!("host load client {port} 1"));
    lasting.wait_for(|client| {
        client
            .reports()
            .pop()
            .filter(|last| signatures(last) == ["looma"; 2])
    });
}

fn weftls_server(site: &Site, flags: &str) -> (Process, u16) {
    let backend = TcpListener::bind("127.0.0.1:0").unwrap();
    let (target, port) = (backend.local_addr().unwrap(), free_port());
    std::thread::spawn(move || {
        for mut stream in backend.incoming().flatten() {
            let _ = stream.read(&mut [0; 100]).and_then(|_| stream.write(b"ok"));
        }
    });
    let line =
        format!("weftls server --listen 127.0.0.1:{port} --target {target} --allow-cn client");
    let mut server = site.start("stock", &format!("{line} {} {flags}", identity("server")));
    server.wait_for(|it| it.output().find("listening"));
    (server, port)
}

/// What weftls, as a client, says of a server with the provider.
fn probe(site: &Site, wrapper: &str, flags: &str) -> Value {
    let (_server, port) = serve(site, "eager", "");
    let line = format!(
        "{wrapper} weftls probe 127.0.0.1:{port} --json {} {flags}",
        identity("client")
    );
    let mut probe = site.start("stock", &line);
    probe.success();
    probe.reports().remove(0)
}

fn identity(name: &str) -> String {
    format!("--cert {name}/tls.crt --key {name}/tls.key --cacert {name}/ca.crt")
}
