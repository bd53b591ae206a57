//! `--ca` on the long-running commands.

use rustix::process::Signal;

use super::*;

#[test]
fn proxies_join_and_renew_with_no_reload_interval_or_signal() {
    let fleet = Fleet::new("--valid-for 2s --renew-after-expiry 1h");
    let (server, client) = fleet.pair("");
    for proxy in [&server, &client] {
        eventually("a renewal", || proxy.logs("certificate received").len() > 1);
    }
    let first = server.logs("certificate received").remove(0);
    eventually("it is saved", || {
        first["serial"] != fleet.certificate("orders").serial()
    });
    let applied = r#"reloads_total{result="ok"}"#;
    eventually("it is served", || server.metric(applied) > 0.0);
    eventually("traffic", || works(&client));
}

#[test]
fn a_revocation_reaches_a_proxy_that_cannot_write_and_no_older_list_undoes_it() {
    let fleet = Fleet::new("--crl root/ca.crl");
    let (server, client) = fleet.pair("--timed-reload 100ms --require-crl");
    assert!(works(&client));
    Process::spawn(fleet.site.command("cp", "-r ca backup"))
        .finish()
        .success();

    // Even root cannot write below a file.
    let hosts = fleet.site.path("hosts");
    eventually("the directories are blocked", || {
        let _ = std::fs::remove_dir_all(&hosts);
        std::fs::write(&hosts, "").is_ok()
    });
    let revoke = "ca revoke --dir ca --name billing";
    fleet.site.run(revoke).success();
    eventually("the revocation", || !works(&client));
    // That connection may have been admitted and then ended. This one is refused.
    assert!(!works(&client));
    server.log("handshake failed", "revoked");
    server.log("cannot reload", "cannot write");
    client.log("cannot reload", "403");

    std::fs::remove_file(&hosts).unwrap();
    eventually("both are saved", || {
        server.status().1["reload_error"].is_null() && hosts.join("billing/tls.crt").exists()
    });
    drop(client);

    let restored = serve(&fleet.site, "backup", "");
    fleet.lead_to(&restored.address);
    server.log("ignoring part", "older than ours");
    let refused = fleet.site.probe(&server.address, "hosts/billing", "");
    assert_contains(&refused.unwrap_err(), &["revoked"]);
}

#[test]
fn traffic_and_restarts_go_on_while_the_ca_is_down() {
    let fleet = Fleet::new("");
    let (server, client) = fleet.pair("");
    fleet.set_down(true);
    client.process.signal(Signal::KILL);
    let line = format!(
        "client --target {} {}",
        server.address,
        fleet.host("billing")
    );
    let client = fleet.site.start(&line);
    client.log("cannot reload", "cannot reach the CA");
    assert!(works(&client));
    assert_eq!(client.status().0, 200);
    assert!(client.metric("certificate_expiry_timestamp_seconds") > 0.0);

    fleet.set_down(false);
    client.await_metric("reload_failing", 0.0);
}

#[test]
fn keydist_and_a_route_file_take_the_same_settings() {
    let fleet = Fleet::new("");
    fleet.token("keydist", "");
    let keydist = (fleet.site).start(&format!("keydist {}", fleet.host("keydist")));

    fleet.token("web", "");
    let (ca, backend) = (fleet.front.address(), Backend::echo());
    let target = backend.address();
    let routes = format!(
        "ca = '{ca}'\nidentity = '../hosts/web'\ntoken-file = '../web.token'\n\
         [server.echo]\nlisten = 'unix:echo.sock'\ntarget = '{target}'\nallow-all = true\n"
    );
    fleet.site.write("etc/weftls.toml", routes);
    let run = Process::spawn(fleet.site.weftls("run --config etc/weftls.toml"));
    eventually("it listens", || run.stderr().contains("listening"));

    let flags = "--override-server-name web";
    let report = fleet
        .site
        .probe("unix:etc/echo.sock", "hosts/keydist", flags);
    assert_eq!(report.unwrap()["peer"], "web");
    let report = fleet.site.probe(&keydist.address, "hosts/web", "");
    assert_eq!(report.unwrap()["peer"], "keydist");
}

#[test]
fn a_check_sends_nothing_and_a_waiting_proxy_can_be_stopped() {
    let fleet = Fleet::new("");
    fleet.token("web", "");
    let line = format!(
        "client --listen 127.0.0.1:0 --target 127.0.0.1:1 {}",
        fleet.host("web")
    );
    fleet.site.run(&format!("{line} --check")).success();
    assert_eq!(fleet.front.connections(), 0);
    assert!(!fleet.site.path("hosts").exists());
    let both = fleet.site.run(&format!("{line} --cert client/tls.crt"));
    assert_eq!(both.code, Some(2));

    fleet.set_down(true);
    let waiting = Process::spawn(fleet.site.weftls(&line));
    eventually("a warning", || waiting.stderr().contains("cannot join yet"));
    waiting.signal(Signal::TERM);
    waiting.finish().success();
}
