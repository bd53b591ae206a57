//! `weftls run`: many routes in one process, and changes to them.

use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::Value;
use weftls::pki::{Algorithm, Authority};

use crate::support::*;

mod file;

/// The identity `server`, which also serves as a client's. Paths start from the file's folder.
const TOP: &str = r#"cert = "../server/tls.crt"
key = "../server/tls.key"
cacert = "../server/ca.crt"
status = "http://127.0.0.1:0"
log-format = "json"
"#;

#[test]
fn routes_of_each_kind_run_side_by_side_with_rules_of_their_own() {
    let (site, backend) = (Site::new(), Backend::echo());
    let far = site.server(&backend, "--allow-cn server");
    let routes = [
        "resumption = true\nallow-cn = 'client'\n".to_owned(),
        route("server.open", backend.address(), ""),
        route("server.closed", backend.address(), "allow-ou = 'other'"),
        route("server.udp", backend.address(), "quic = true"),
        route("server.legacy", backend.address(), "require = 'any'"),
        route("client.open", &far.address, ""),
        route(
            "client.lost",
            "unix:absent.sock",
            "override-server-name = 'x'",
        ),
    ];
    let host = Host::start(&site, &routes);
    let probe = |name, flags| site.probe(&host.address(name), "client", flags);
    probe("server.open", "").unwrap();
    probe("server.udp", "--quic").unwrap();
    assert_contains(&probe("server.closed", "").unwrap_err(), &["access rules"]);
    let classical = "--require any --groups X25519";
    assert!(probe("server.legacy", classical).is_ok() && probe("server.open", classical).is_err());
    assert_eq!(echo(&host.address("client.open"), b"hi").unwrap(), b"hi");

    let bytes =
        |role| format!(r#"bytes_total{{direction="encrypted",route="open",role="{role}"}}"#);
    host.proxy.await_metric(&bytes("client"), 2.0);
    assert_eq!(host.proxy.metric(&bytes("server")), 0.0);
    assert_eq!(
        host.proxy.log("handshake failed", "no access rule")["span"]["route"],
        "closed"
    );

    let (code, status) = host.proxy.status();
    assert_eq!((code, status["routes"].as_array().unwrap().len()), (503, 6));
    assert_contains(
        status["backend_error"].as_str().unwrap(),
        &["[client.lost]: unix:etc/absent.sock"],
    );
    let codes = ["server/open", "client/lost", "client/udp"]
        .map(|path| http_get(&host.proxy.status_address, &format!("/_status/{path}")).0);
    assert_eq!(codes, [200, 503, 404]);
}

#[test]
fn routes_come_and_go_under_load_and_a_removed_one_drains() {
    for quic in ["", "quic = true"] {
        let (site, [first, second]) = (Site::new(), [(); 2].map(|()| Backend::echo()));
        let server = |name, backend: &Backend| route(name, backend.address(), "");
        let defaults = format!("allow-cn = 'client'\n{quic}\n");
        let host = Host::start(
            &site,
            &[
                defaults.clone(),
                server("server.a", &first),
                server("server.b", &first),
            ],
        );
        let flags = if quic.is_empty() { "" } else { "--quic" };
        let [to_a, to_b] =
            ["server.a", "server.b"].map(|title| site.client(&host.address(title), flags));
        let (load, mut open) = (Load::start(&to_a.address), connect(&to_b.address));
        ping(&mut open);

        host.reload(&[
            defaults.clone(),
            server("server.c", &first),
            server("server.a", &second),
        ]);
        eventually("the new target is used", || second.connections() > 0);
        site.probe(&host.address("server.c"), "client", flags)
            .unwrap();
        assert_eq!(host.proxy.log("draining", "")["span"]["route"], "b");
        load.finish();
        ping(&mut open);
        drop(open);
        host.proxy.log("route removed", r#""route":"b""#);
    }
}

#[test]
fn a_file_with_one_fault_changes_nothing() {
    let (site, backend) = (Site::new(), Backend::echo());
    let server = |name, rule| route(name, backend.address(), rule);
    let host = Host::start(&site, &[server("server.a", "allow-cn = 'client'")]);
    let (address, changed) = (
        host.address("server.a"),
        server("server.a", "allow-cn = 'other'"),
    );
    let blocked =
        server("server.b", "allow-all = true").replacen("127.0.0.1:0", backend.address(), 1);
    for (before, after, cause) in [
        (
            "",
            blocked.as_str(),
            "routes.toml:10: [server.b]: cannot listen",
        ),
        (
            "",
            "alow-ou = 'x'",
            "routes.toml:10: [server.a]: unknown key",
        ),
        ("crl = 'absent.crl'\n", "", "absent.crl"),
        (
            "",
            "close-timeout = 'postgres://me:hunter2@db'",
            "holds a database's password",
        ),
        ("looma = 'off'\n", "", "routes.toml:6: looma cannot change"),
    ] {
        host.write(&[before.into(), changed.clone(), after.into()]);
        host.proxy.process.signal(Signal::HUP);
        host.proxy.log("cannot reload", cause);
        assert_contains(
            host.proxy.status().1["reload_error"].as_str().unwrap(),
            &[cause],
        );
        site.probe(&address, "client", "").unwrap();
    }

    assert!(!host.proxy.process.stderr().contains("hunter2"));

    // The certificate is not held up by the routes.
    site.issue("server", &named("next"));
    host.proxy.process.signal(Signal::HUP);
    eventually("the new certificate", || {
        site.probe(&address, "client", "").unwrap()["peer"] == "next"
    });

    host.write(&[changed]);
    host.proxy.await_metric("reload_failing", 0.0);
    assert!(site.probe(&address, "client", "").is_err());
}

#[test]
fn a_timed_reload_takes_a_rule_away_from_sessions_and_tunnels() {
    for (key, flag) in [("resumption", "--resumption"), ("quic", "--quic")] {
        let (site, backend) = (Site::new(), Backend::echo());
        let file = |peer| {
            let keys = format!("{key} = true\nallow-cn = '{peer}'\ndisconnect-revoked = false");
            [
                "timed-reload = '50ms'\n".into(),
                route("server.a", backend.address(), &keys),
            ]
        };
        let host = Host::start(&site, &file("client"));
        let client = site.client(&host.address("server.a"), flag);
        echo(&client.address, b"hi").unwrap();
        let mut open = connect(&client.address);
        ping(&mut open);

        host.write(&file("other"));
        host.proxy.log("configuration reloaded", "");
        assert_reset(&connect(&client.address));
        // Longer than it takes to judge the open connections, where that is on.
        std::thread::sleep(std::time::Duration::from_millis(1500));
        ping(&mut open);
    }
}

#[test]
fn a_peer_that_loses_its_right_loses_its_connections_and_nobody_else_does() {
    for (quic, flag) in [("", ""), ("quic = true", "--quic")] {
        let (site, backend) = (Site::new(), Backend::echo());
        let other_ca = Authority::generate("other root", Algorithm::MlDsa44).unwrap();
        site.issue_under(&other_ca, "unrooted", &named("unrooted"));
        site.issue("unruled", &named("unruled"));
        let revoked = site.issue("revoked", &named("revoked"));
        let roots = site.ca.root().to_pem();
        site.write("server/ca.crt", roots.clone() + &other_ca.root().to_pem());
        let file = |top: &str, names| {
            let keys = format!("{quic}\nallow-cn = ['client', 'revoked', {names}]");
            [top.into(), route("server.a", backend.address(), &keys)]
        };
        let host = Host::start(&site, &file("", "'unrooted', 'unruled'"));
        let peers = ["client", "unruled", "unrooted", "revoked"].map(|name| {
            let target = host.address("server.a");
            site.start(&format!(
                "client --target {target} {} {flag}",
                identity(name)
            ))
        });
        let mut open = peers.each_ref().map(|peer| connect(&peer.address));
        open.iter_mut().for_each(ping);
        let mut only_first_loses = |lost: usize, cause: &str| {
            assert_reset(&open[lost]);
            host.proxy.log("connection ended", cause);
            let others = open.iter_mut().enumerate();
            others
                .filter(|(n, _)| *n == 0 || *n > lost)
                .for_each(|(_, stream)| ping(stream));
        };
        host.proxy.await_metric("target_connections_total", 4.0);

        host.reload(&file("", "'unrooted'"));
        only_first_loses(1, "no access rule admits CN=unruled");
        site.write("server/ca.crt", roots);
        host.proxy.reload();
        only_first_loses(2, "other root");
        site.write("etc/ca.crl", site.ca.crl(&[revoked.leaf()]).unwrap());
        host.reload(&file("crl = 'ca.crl'\n", "'unrooted'"));
        only_first_loses(3, "revoked");
    }
}

#[test]
fn taking_away_the_last_rule_admits_nobody() {
    let (site, backend) = (Site::new(), Backend::echo());
    for (before, after) in [
        ("allow-cn = ['client']", "allow-cn = []"),
        ("allow-all = true", "allow-all = false"),
        (
            "allow-all = true\ndisconnect-revoked = 'Yes'",
            "allow-uri = []",
        ),
    ] {
        // The default must not take the place of the empty list.
        let file = |rule| {
            [
                "allow-cn = 'client'\n".into(),
                route("server.a", backend.address(), rule),
            ]
        };
        let host = Host::start(&site, &file(before));
        let client = site.client(&host.address("server.a"), "--disconnect-revoked");
        let mut open = connect(&client.address);
        ping(&mut open);
        host.reload(&file(after));
        assert_reset(&open);
        assert_reset(&connect(&client.address));
        host.proxy.log("handshake failed", "no access rule admits");
    }
}

#[test]
fn a_client_leaves_a_server_that_has_lost_its_last_rule() {
    for (quic, flag) in [("", ""), ("quic = true", "--quic")] {
        let (site, backend) = (Site::new(), Backend::echo());
        let flags = format!("--allow-all --disconnect-revoked=false --log-level debug {flag}");
        let server = site.server(&backend, &flags);
        let file = |names| {
            [route(
                "client.a",
                &server.address,
                &format!("verify-cn = {names}\n{quic}"),
            )]
        };
        let host = Host::start(&site, &file("['server']"));
        let mut open = connect(&host.address("client.a"));
        ping(&mut open);
        host.reload(&file("[]"));
        assert_reset(&open);
        assert_reset(&connect(&host.address("client.a")));
        host.proxy.log("handshake failed", "no access rule admits");
        if !quic.is_empty() {
            server.log("tunnel closed", "");
        }
    }
}

#[test]
fn a_removed_route_is_cut_after_the_shutdown_timeout_and_a_renamed_one_keeps_its_listener() {
    let (site, backend) = (Site::new(), Backend::echo());
    let top = "allow-all = true\nshutdown-timeout = '100ms'\n".to_owned();
    let on_socket =
        |name| route(name, backend.address(), "").replacen("127.0.0.1:0", "unix:tls.sock", 1);
    let host = Host::start(
        &site,
        &[
            top.clone(),
            on_socket("server.a"),
            route("server.b", backend.address(), ""),
        ],
    );
    let clients = ["server.a", "server.b"]
        .map(|title| site.client(&host.address(title), "--override-server-name server"));
    let [mut kept, mut removed] = clients.each_ref().map(|client| connect(&client.address));
    ping(&mut kept);
    ping(&mut removed);

    host.reload(&[top, on_socket("server.renamed")]);
    assert_reset(&removed);
    assert!(TcpStream::connect(host.address("server.b")).is_err());
    ping(&mut kept);
    assert_eq!(host.proxy.logs("listening").len(), 2);
    assert_eq!(host.proxy.status().1["routes"][0]["name"], "renamed");
}

#[test]
fn strangers_on_one_route_give_way_to_a_client_on_another_when_descriptors_run_short() {
    let (site, backend) = (Site::new(), Backend::echo());
    let routes = ["server.a", "server.b"].map(|name| route(name, backend.address(), ""));
    let text = format!(
        "{TOP}allow-all = true\nconnect-timeout = '1h'\n{}",
        routes.concat()
    );
    site.write("etc/routes.toml", text);
    let proxy =
        Proxy::start(site.shell("ulimit -n 84 && exec \"$0\" run --config etc/routes.toml"));
    let host = Host { site: &site, proxy };

    // Half of the 80 descriptors are kept back, and a connection needs two.
    let _strangers = [(); 20].map(|()| connect(&host.address("server.a")));
    host.proxy.await_metric("handshakes_pending", 20.0);
    site.probe(&host.address("server.b"), "client", "").unwrap();
    assert_eq!(
        host.proxy.log("handshake abandoned", "evicted")["span"]["route"],
        "a"
    );
}

#[test]
fn fifty_routes_have_no_more_threads_than_one() {
    let (site, backend) = (Site::new(), Backend::echo());
    let [one, fifty] = [1, 50].map(|count| {
        let route = |n| {
            route(
                &format!("server.r{n}"),
                backend.address(),
                "allow-all = true",
            )
        };
        let host = Host::start(&site, &(0..count).map(route).collect::<Vec<_>>());
        let threads = std::fs::read_dir(format!("/proc/{}/task", host.proxy.process.id()));
        threads.unwrap().count()
    });
    assert!(fifty <= one, "{fifty} against {one}");
}

/// A route on any port, in four lines if `keys` is one.
fn route(title: &str, target: &str, keys: &str) -> String {
    format!("[{title}]\nlisten = '127.0.0.1:0'\ntarget = '{target}'\n{keys}\n")
}

/// A `weftls run`, and its file.
struct Host<'a> {
    site: &'a Site,
    proxy: Proxy,
}

impl<'a> Host<'a> {
    fn start(site: &'a Site, parts: &[String]) -> Self {
        site.write("etc/routes.toml", TOP.to_owned() + &parts.concat());
        let proxy = Proxy::start(site.weftls("run --config etc/routes.toml"));
        Self { site, proxy }
    }

    fn write(&self, parts: &[String]) {
        self.site
            .write("etc/next", TOP.to_owned() + &parts.concat());
        std::fs::rename(
            self.site.path("etc/next"),
            self.site.path("etc/routes.toml"),
        )
        .unwrap();
    }

    fn reload(&self, parts: &[String]) {
        let before = self.proxy.logs("configuration reloaded").len();
        self.write(parts);
        self.proxy.process.signal(Signal::HUP);
        eventually("a reload", || {
            self.proxy.logs("configuration reloaded").len() > before
        });
    }

    /// Where a route such as `server.orders` listens.
    fn address(&self, title: &str) -> String {
        let (role, name) = title.split_once('.').unwrap();
        let is_its = |line: &Value| line["span"]["role"] == role && line["span"]["route"] == name;
        let line = poll(|| self.proxy.logs("listening").into_iter().find(is_its));
        line.expect(title)["listen"].as_str().unwrap().into()
    }
}
