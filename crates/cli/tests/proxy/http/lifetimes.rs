//! How long a connection is kept, and how it ends.

use rustix::process::Signal;

use super::*;
use crate::support::named;

const HANDSHAKES: &str = "handshakes_total{result=\"ok\"";

#[test]
fn a_shutdown_finishes_open_requests_and_says_that_it_closes() {
    let (site, (backend, accept)) = (Site::new(), Backend::manual());
    let (server, client) = site.pair(&backend, HTTP);
    let mut caller = Wire::to(&client);
    caller.send(GET);
    let mut service = Wire::new(accept());
    service.head();
    for proxy in [&server, &client] {
        proxy.process.signal(Signal::TERM);
        proxy.log("draining", "");
    }
    service.send(OK);
    let response = caller.message().unwrap();
    assert_eq!(
        (body(&response), field(&response, "connection")),
        ("ok", Some("close"))
    );
    for proxy in [server, client] {
        proxy.process.finish().success();
    }
}

#[test]
fn an_idle_connection_holds_up_no_shutdown_and_does_not_stay_for_ever() {
    let (site, backend) = (Site::new(), mirror());
    let (server, client) = site.pair(&backend, &format!("{HTTP} --idle-timeout 1h"));
    let mut caller = Wire::to(&client);
    caller.ask(GET);
    server.process.signal(Signal::TERM);
    server.process.finish().success();

    let client = site.client("127.0.0.1:1", &format!("{HTTP} --idle-timeout 100ms"));
    for sent in ["", "GET / HTTP/1.1\r\nHo"] {
        let mut caller = Wire::to(&client);
        caller.send(sent);
        assert_ne!(caller.rest().1, Err(io::ErrorKind::WouldBlock));
    }
}

#[test]
fn after_a_reload_an_open_connection_reaches_the_new_target_if_the_new_rules_admit_it() {
    for (admitted, answer) in [("client", "ok"), ("other", "GET")] {
        let site = Site::new();
        let new = Backend::new(|stream| {
            let mut wire = Wire::new(stream);
            wire.message().map(|_| wire.send(OK))
        });
        let write = |backend: &Backend, admitted: &str| {
            let text = format!(
                "cert = 'server/tls.crt'\nkey = 'server/tls.key'\ncacert = 'server/ca.crt'\n\
                 status = 'http://127.0.0.1:0'\nlog-format = 'json'\nprotocol = 'http'\n\
                 disconnect-revoked = false\n[server.web]\nlisten = '127.0.0.1:0'\n\
                 target = '{}'\nallow-cn = '{admitted}'\n",
                backend.address()
            );
            site.write("routes.toml", text);
        };
        write(&mirror(), "client");
        let server = Proxy::start(site.weftls("run --config routes.toml"));
        let client = site.client(&server.address, "");
        let mut caller = Wire::to(&client);
        assert_status(&caller.ask(GET), 200);

        write(&new, admitted);
        server.reload();
        server.log("route changed", "");
        let response = caller.ask(GET);
        assert!(body(&response).starts_with(answer), "{response}");
        assert_eq!(field(&response, "connection"), Some("close"));
    }
}

#[test]
fn the_request_after_a_download_that_outlasts_the_authentication_is_the_last() {
    let (site, (backend, accept)) = (Site::new(), Backend::manual());
    let server = site.server(&backend, &format!("--allow-all {HTTP} --max-auth-age 3s"));
    let client = site.client(&server.address, "");
    let mut caller = Wire::to(&client);
    caller.send(GET);
    let mut service = Wire::new(accept());
    service.head();
    service.send("HTTP/1.1 200 OK\r\nContent-Length: 1\r\nConnection: close\r\n\r\n");
    caller.head();
    std::thread::sleep(std::time::Duration::from_secs(9));
    service.send("\n");
    caller.until("\n").unwrap();
    caller.send(GET);
    let mut service = Wire::new(accept());
    service.head();
    service.send(OK);
    assert_eq!(
        field(&caller.message().unwrap(), "connection"),
        Some("close")
    );
}

#[test]
fn either_side_has_a_kept_connection_authenticate_afresh() {
    let (site, backend) = (Site::new(), mirror());
    let brief = "--resumption --max-auth-age 1s";
    for (on_server, on_client) in [(brief, "--resumption"), ("--resumption", brief)] {
        let server = site.server(&backend, &format!("--allow-all {HTTP} {on_server}"));
        let client = site.client(&server.address, &format!("{HTTP} {on_client}"));
        let mut caller = Wire::to(&client);
        eventually("a second full handshake", || {
            assert_status(&caller.ask(GET), 200);
            let resumed = server.metric(&format!("{HANDSHAKES},peer_auth=\"resumed\""));
            server.metric(HANDSHAKES) - resumed >= 2.0
        });
    }
}

#[test]
fn a_new_certificate_is_used_for_the_next_request() {
    let (site, backend) = (Site::new(), mirror());
    let (_server, client) = site.pair(&backend, HTTP);
    let mut caller = Wire::to(&client);
    assert!(!caller.ask(GET).contains("OU=new"));
    site.issue("client", &named("client").organizational_unit("new"));
    client.reload();
    assert_contains(&caller.ask(GET), &["OU=new"]);
}

#[test]
fn a_revoked_peer_loses_its_kept_connections_and_open_requests() {
    for (judge, revoked) in [(0, "client"), (1, "server")] {
        let (site, (backend, accept)) = (Site::new(), Backend::manual());
        site.run("ca init --dir ca").success();
        for name in ["client", "server"] {
            let issue = format!("ca issue --dir ca --name {name} --ip 127.0.0.1 --out {name}");
            std::fs::remove_dir_all(site.path(name)).unwrap();
            site.run(&issue).success();
        }
        let proxies = <[Proxy; 2]>::from(site.pair(&backend, &format!("{HTTP} --crl ca/ca.crl")));
        let mut caller = Wire::to(&proxies[1]);
        caller.send(GET);
        let mut service = Wire::new(accept());
        service.head();

        site.run(&format!("ca revoke --dir ca --name {revoked}"))
            .success();
        proxies[judge].reload();
        assert_status(&caller.message().unwrap(), 502);
        assert_eq!(service.rest().0, "");
        let next = caller.ask(GET);
        assert_status(&next, 502);
        assert_contains(&next, &["revoked"]);
    }
}
