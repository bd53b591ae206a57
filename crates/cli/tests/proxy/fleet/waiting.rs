//! Hosts wait at the CA for news, and that costs next to nothing.

use std::time::Duration;

use rustix::process::Signal;

use super::*;
use crate::released::released;

#[test]
fn a_revocation_arrives_on_the_connection_that_is_already_open() {
    let fleet = Fleet::new("");
    let (server, client) = fleet.pair("");
    fleet.service.await_metric("ca_waiting_hosts", 2.0);
    drop(client);
    fleet.service.await_metric("ca_waiting_hosts", 1.0);
    let connections = fleet.front.connections();
    fleet.ca("revoke --name billing");
    eventually("the revocation", || !fleet.admits(&server, "billing"));
    assert_eq!(fleet.front.connections(), connections);

    // The drain does not wait for those who wait, and they find the next replica.
    let next = serve(&fleet.site, "ca", "");
    fleet.route.lock().unwrap().target = next.address.clone();
    fleet.service.process.signal(Signal::TERM);
    fleet.service.log("stopped", "");
    next.await_metric("ca_waiting_hosts", 1.0);
}

#[test]
fn a_host_leaves_a_replica_that_has_lost_its_store() {
    let fleet = Fleet::new("");
    fleet.shell("ln -s ca mount");
    let lonely = serve(&fleet.site, "mount", "");
    fleet.lead_to(&lonely.address);
    let server = fleet.server("orders", "");
    fleet.join("billing");
    lonely.await_metric("ca_waiting_hosts", 1.0);

    let connections = fleet.front.connections();
    std::os::unix::fs::symlink("ca/ca.crt", fleet.site.path("broken")).unwrap();
    std::fs::rename(fleet.site.path("broken"), fleet.site.path("mount")).unwrap();
    eventually("a try", || fleet.front.connections() > connections);
    assert!(fleet.admits(&server, "billing"));
    fleet.ca("revoke --name billing");
    fleet.route.lock().unwrap().target = fleet.service.address.clone();
    eventually("the revocation", || !fleet.admits(&server, "billing"));
}

#[test]
fn a_short_outage_of_the_store_costs_no_handshake() {
    let fleet = Fleet::new("");
    fleet.join("billing");
    let server = fleet.server("orders", "");
    fleet.service.await_metric("ca_waiting_hosts", 1.0);
    let connections = fleet.front.connections();

    fleet.site.write("ca/moved", "");
    fleet.service.log("cannot read the store", "");
    // The replica tells its hosts after a second.
    thread::sleep(Duration::from_millis(1500));
    std::fs::remove_file(fleet.site.path("ca/moved")).unwrap();
    fleet.ca("revoke --name billing");
    eventually("the revocation", || !fleet.admits(&server, "billing"));
    assert_eq!(fleet.front.connections(), connections);
}

#[test]
fn news_from_a_replica_that_has_lost_its_store_is_taken_at_once() {
    let fleet = Fleet::new("--crl root/ca.crl");
    let _server = fleet.server("orders", "");
    fleet.service.await_metric("ca_waiting_hosts", 1.0);
    let lists = || fleet.site.read("hosts/orders/ca.crl");
    let (connections, old) = (fleet.front.connections(), lists());

    fleet.site.write("ca/moved", "");
    fleet.service.log("cannot read the store", "");
    thread::sleep(Duration::from_millis(1500));
    fleet.site.run("ca crl --dir root").success();
    eventually("the root's new list", || lists() != old);
    assert_eq!(fleet.front.connections(), connections);
}

#[test]
fn a_new_issuers_list_arrives_before_its_certificates() {
    let fleet = Fleet::new("--crl root/ca.crl");
    let (server, client) = fleet.pair("--require-crl");
    let intermediate = "ca intermediate --dir root --name issuer-2 --out issuer-2";
    fleet.site.run(intermediate).success();
    fleet.ca("rotate --to issuer-2");
    for host in ["orders", "billing"] {
        let lists = || fleet.site.read(&format!("hosts/{host}/ca.crl"));
        eventually("three lists", || lists().matches("BEGIN").count() == 3);
        assert_eq!(fleet.certificate(host).issuer(), "CN=issuer-1");
    }
    fleet.enroll("billing", "--force").success();
    assert!(works(&client) && fleet.admits(&server, "billing"));
    assert!(fleet.service.logs("no --crl file").is_empty());
    serve(&fleet.site, "ca", "").log("no --crl file", "CN=root-1");
}

#[test]
fn hosts_that_wait_leave_room_for_a_newcomer_and_are_not_evicted() {
    let fleet = Fleet::new("--max-concurrent-conns 4 --max-pending-handshakes 2");
    let _pair = fleet.pair("");
    fleet.service.await_metric("ca_waiting_hosts", 2.0);
    let _strangers = [(); 2].map(|()| connect(&fleet.service.address));
    let third = fleet.server("third", "");
    let unchanged = r#"reloads_total{result="unchanged"}"#;
    eventually("it has asked", || third.metric(unchanged) >= 2.0);
    assert_eq!(fleet.service.metric("ca_waiting_hosts"), 2.0);
}

#[test]
fn a_host_that_is_turned_away_once_soon_asks_again() {
    let fleet = Fleet::new("--max-concurrent-conns 4 --max-pending-handshakes 2");
    fleet.join("third");
    let _pair = fleet.pair("");
    fleet.service.await_metric("ca_waiting_hosts", 2.0);

    let free = serve(&fleet.site, "ca", "");
    let (first, later) = (Mutex::new(Some(fleet.route)), Route::to(&free.address));
    let front = Backend::new(move |near| {
        let first = first.lock().unwrap().take();
        relay(&near, first.as_ref().unwrap_or(&later))
    });
    let host = format!("--ca {} --identity hosts/third", front.address());
    let line = format!("client --target 127.0.0.1:1 {host} --timed-reload 5m");
    let _third = fleet.site.start(&line);
    free.await_metric("ca_waiting_hosts", 1.0);
    assert_eq!(front.connections(), 2);
}

#[test]
fn a_host_that_cannot_renew_waits_for_news_all_the_same() {
    let fleet = Fleet::new("");
    fleet.join("orders");
    let path = "hosts/orders/current/state.json";
    let mut state: serde_json::Value = serde_json::from_str(&fleet.site.read(path)).unwrap();
    state["received_ms"] = 0.into();
    fleet.site.write(path, state.to_string());
    fleet.shell("mv ca/issued issued && touch ca/issued");

    let server = fleet.server("orders", "");
    server.log("cannot reload", "503");
    fleet.service.await_metric("ca_waiting_hosts", 1.0);
}

#[test]
fn a_revoked_host_may_not_wait() {
    let fleet = Fleet::new("");
    let _server = fleet.server("orders", "");
    fleet.service.await_metric("ca_waiting_hosts", 1.0);
    fleet.ca("revoke --name orders");
    fleet.service.await_metric("ca_waiting_hosts", 0.0);
}

#[test]
fn a_long_interval_keeps_no_connection() {
    let fleet = Fleet::new("");
    let server = fleet.server("orders", "--timed-reload 1h");
    fleet.join("billing");
    server.reload();
    fleet.service.await_metric("connections_open", 0.0);
    fleet.ca("revoke --name billing");
    fleet.enroll("billing", "").failure();
    assert!(fleet.admits(&server, "billing"));
    server.reload();
    eventually("the revocation", || !fleet.admits(&server, "billing"));
}

#[test]
#[cfg(target_os = "linux")]
fn an_idle_proxy_sleeps() {
    let fleet = Fleet::new("");
    let server = fleet.server("orders", "--looma off");
    fleet.service.await_metric("ca_waiting_hosts", 1.0);
    let wakings = || {
        let threads = std::fs::read_dir(format!("/proc/{}/task", server.process.id())).unwrap();
        let statuses =
            threads.flat_map(|task| std::fs::read_to_string(task?.path().join("status")));
        let count = |status: String| {
            let (_, rest) = status.split_once("\nvoluntary_ctxt_switches:").unwrap();
            rest.split_whitespace().next().unwrap().to_owned()
        };
        statuses.map(count).collect::<Vec<_>>()
    };
    eventually("three seconds pass with no waking", || {
        let before = wakings();
        thread::sleep(Duration::from_secs(3));
        wakings() == before
    });
}

#[test]
#[ignore = "needs WEFTLS_RELEASED"]
fn a_host_polls_a_ca_of_the_last_release() {
    let (site, old) = (Site::new(), released());
    let run = |line: &str| Process::spawn(site.command(&old, line)).finish().success();
    run("ca init --dir ca");
    let line = format!("ca serve --dir ca --ip 127.0.0.1 {}", Proxy::FLAGS);
    let ca = Proxy::start(site.command(&old, &line));
    let host = |name: &str| {
        let token = run(&format!("ca token --dir ca --name {name} --ip 127.0.0.1"));
        site.write(&format!("{name}.token"), token);
        let address = &ca.address;
        format!("--ca {address} --identity {name} --token-file {name}.token")
    };
    let line = format!("enroll {}", host("billing"));
    site.run(&line).success();
    site.run(&format!("{line} --force")).success();
    let (target, host) = (Backend::echo().address().to_owned(), host("orders"));
    let server = site.start(&format!(
        "server --allow-all --target {target} {host} --timed-reload 1s"
    ));
    site.probe(&server.address, "billing", "").unwrap();
    run("ca revoke --dir ca --name billing");
    eventually("the revocation", || {
        site.probe(&server.address, "billing", "").is_err()
    });
    assert!(server.logs("cannot reload").is_empty());
}

#[test]
#[ignore = "needs WEFTLS_RELEASED"]
fn a_host_of_the_last_release_shares_the_ca_and_the_directory() {
    let (fleet, old) = (Fleet::new(""), released());
    fleet.join("orders");
    fleet.token("billing", "");
    let run = |line: String| Process::spawn(fleet.site.command(&old, &line)).finish();
    run(format!("enroll {}", fleet.host("billing"))).success();
    run(format!("enroll --force {}", fleet.host("orders"))).success();
    let (target, host) = (Backend::echo().address().to_owned(), fleet.host("orders"));
    let line = format!("server --allow-all --target {target} {host} --timed-reload 100ms");
    let server = Proxy::start((fleet.site).command(&old, &format!("{line} {}", Proxy::FLAGS)));
    assert!(fleet.admits(&server, "billing"));
    fleet.ca("revoke --name billing");
    eventually("the revocation", || !fleet.admits(&server, "billing"));
}
