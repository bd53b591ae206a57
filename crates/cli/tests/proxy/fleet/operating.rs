//! A host tells the truth, and does what its operator asks.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use super::*;

#[test]
fn a_proxy_that_waits_to_join_answers_its_status_port_and_outlives_sighup() {
    let fleet = Fleet::new("");
    fleet.token("web", "");
    fleet.set_down(true);
    let (host, target) = (fleet.host("web"), Backend::echo().address().to_owned());
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let status_address = port.local_addr().unwrap().to_string();
    let line = format!(
        "server --allow-all --listen 127.0.0.1:0 --target {target} --status {status_address} \
         --log-format json {host}"
    );
    let proxy = Proxy {
        process: Process::spawn(fleet.site.weftls(&line)),
        address: String::new(),
        status_address,
    };
    proxy.log("cannot join yet", "cannot reach the CA");
    // As a predecessor would.
    drop(port);
    proxy.log("joining", "");
    let (code, status) = proxy.status();
    assert_eq!(code, 503);
    assert_contains(&status.to_string(), &["not joined", "cannot reach the CA"]);

    fleet.set_down(false);
    proxy.process.signal(Signal::HUP);
    proxy.log("listening", "");
    assert_eq!(proxy.status().0, 200);
}

#[test]
fn a_revoked_host_is_not_ready_until_it_has_joined_again() {
    let fleet = Fleet::new("");
    let server = fleet.server("orders", "");
    assert_eq!(server.status().0, 200);
    fleet.ca("revoke --cert hosts/orders/tls.crt");
    eventually("it is not ready", || server.status().0 == 503);
    let error = server.status().1["certificate_error"].to_string();
    assert_contains(&error, &["hosts/orders/tls.crt", "revoked"]);
    fleet.token("orders", "");
    server.process.signal(Signal::HUP);
    eventually("it is ready", || server.status().0 == 200);
}

#[test]
fn a_hung_ca_holds_up_neither_the_routes_nor_the_files() {
    let fleet = Fleet::new("");
    fleet.join("orders");
    fleet.join("billing");
    let (ca, backend) = (fleet.front.address(), Backend::echo());
    let write = |allowed: &str| {
        let target = backend.address();
        let routes = format!(
            "ca = '{ca}'\nidentity = 'hosts/orders'\nlog-format = 'json'\nextra-cacert = 'extra'\n\
             [server.a]\nlisten = '127.0.0.1:0'\ntarget = '{target}'\nallow-cn = '{allowed}'\n"
        );
        fleet.site.write("routes.toml", routes);
    };
    write("billing");
    fleet.site.write("extra", "");
    let server = Proxy::start(fleet.site.weftls("run --config routes.toml"));
    fleet.service.await_metric("ca_waiting_hosts", 1.0);

    // It keeps the host busy for as long as an exchange may last.
    let hung = Backend::new(|mut stream| {
        stream.write_all(&[22, 3, 3, 0x3f, 0xff])?;
        loop {
            thread::sleep(std::time::Duration::from_millis(500));
            stream.write_all(&[0])?;
        }
    });
    fleet.lead_to(hung.address());
    server.process.signal(Signal::HUP);
    eventually("the host is stuck", || hung.connections() > 0);
    write("other");
    fleet.site.write("extra", fleet.site.read("client/ca.crt"));
    server.process.signal(Signal::HUP);
    server.log("credentials reloaded", "");
    server.log("configuration reloaded", "");
    assert!(!fleet.admits(&server, "billing"));
}

#[test]
fn a_new_token_is_used_when_the_operator_asks_or_the_host_says_why_not() {
    let fleet = Fleet::new("");
    fleet.token("web", "--uses 5");
    fleet.enroll("web", "").success();
    let finished = fleet.enroll("web", "--force");
    assert_eq!((finished.code, &*finished.stderr), (Some(0), ""));
    assert_contains(&fleet.ca("tokens"), &["1/5 used"]);
    let has = |name: &str| fleet.certificate("web").dns_names().contains(&name.into());

    fleet.token("web", "--dns one.internal");
    assert_contains(&fleet.enroll("web", "").stderr, &["not used", "--force"]);
    assert!(!has("one.internal"));
    fleet.enroll("web", "--force").success();
    assert!(has("one.internal"));

    let server = fleet.server("web", "");
    fleet.token("web", "--dns two.internal");
    server.process.signal(Signal::HUP);
    eventually("the new name", || has("two.internal"));

    fleet.token("web", "");
    fleet.ca(&format!("withdraw {}", fleet.site.read("web.token")));
    server.process.signal(Signal::HUP);
    server.log("the token is not used", "withdrawn");
    assert!(has("two.internal"));
}

#[test]
fn the_keys_group_can_reach_it_after_a_renewal_under_any_umask() {
    let fleet = Fleet::new("");
    fleet.join("web");
    let path = |name: &str| fleet.site.path(&format!("hosts/web/{name}"));
    fs::set_permissions(path("tls.key"), PermissionsExt::from_mode(0o640)).unwrap();
    fleet.shell(&format!(
        "umask 077; $0 enroll --force {}",
        fleet.host("web")
    ));
    let mode = |name| path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(["current", "tls.key"].map(mode), [0o755, 0o640]);
}

#[test]
fn further_roots_count_while_they_are_in_their_file_and_cacert_does_not() {
    let fleet = Fleet::new("");
    let (ours, old) = (
        fleet.site.read("root/ca.crt"),
        fleet.site.read("client/ca.crt"),
    );
    fleet.site.write("both.crt", ours + &old);
    fleet.site.write("extra.crt", "\r\n");
    let server = fleet.server("orders", "--cacert both.crt --extra-cacert extra.crt");
    server.log("this root is not trusted", "CN=test root");
    assert_eq!(server.logs("this root is not trusted").len(), 1);

    let keys = "--cert client/tls.crt --key client/tls.key --cacert both.crt";
    let probe = || fleet.site.run(&format!("probe {} {keys}", server.address));
    assert_eq!(probe().code, Some(1));
    for (contents, code) in [(&*old, 0), ("", 1)] {
        fleet.site.write("extra.crt", contents);
        server.process.signal(Signal::HUP);
        eventually("the file counts", || probe().code == Some(code));
        assert_eq!(fleet.roots("orders"), ["CN=root-1"]);
    }
}

#[test]
fn a_file_that_does_not_load_holds_back_no_revocation_and_no_new_certificate() {
    let fleet = Fleet::new("");
    fleet
        .site
        .write("extra.crt", fleet.site.read("client/ca.crt"));
    let both = fleet.site.read("root/ca.crt") + &fleet.site.read("client/ca.crt");
    fleet.site.write("both.crt", both);
    let server = fleet.server("orders", "--extra-cacert extra.crt");
    let keys = "--cert client/tls.crt --key client/tls.key --cacert both.crt";

    for (name, damage) in [("billing", "echo junk >"), ("web", "rm")] {
        fleet.join(name);
        assert!(fleet.admits(&server, name));
        fleet.shell(&format!("{damage} extra.crt"));
        fleet.ca(&format!("revoke --name {name}"));
        eventually("the revocation", || !fleet.admits(&server, name));
    }
    fleet.ca("revoke --cert hosts/orders/tls.crt");
    eventually("it is not ready", || server.status().0 == 503);
    fleet.token("orders", "");
    server.process.signal(Signal::HUP);
    eventually("it is ready", || server.status().0 == 200);

    assert_contains(
        &server.status().1["reload_error"].to_string(),
        &["extra.crt"],
    );
    let probed = fleet.site.run(&format!("probe {} {keys}", server.address));
    assert_eq!(probed.code, Some(0));
}
