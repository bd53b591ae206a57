//! `weftls probe`.

use crate::support::*;

#[test]
fn it_reports_the_connection_as_text() {
    let (site, backend) = (Site::new(), Backend::echo());
    let server = site.server(&backend, "--allow-all");
    let line = format!("probe {} {}", server.address, identity("client"));
    assert_contains(
        &site.run(&line).success(),
        &[
            "peer            server\n",
            "group           X25519MLKEM768\n",
            "peer_auth       looma\n",
            "post_quantum    true\n",
        ],
    );
    server.await_metric(r#"connections_closed_total{result="clean"}"#, 1.0);
}

#[test]
fn it_finishes_although_the_backend_neither_speaks_nor_closes() {
    let (site, (backend, _accept)) = (Site::new(), Backend::manual());
    let server = site.server(&backend, "--allow-all --close-timeout 1h");
    let report = site.probe(&server.address, "client", "").unwrap();
    assert_eq!(report["own_auth"], "looma");
    assert_eq!(report["confirmed"], false);
}

#[test]
fn it_says_what_is_wrong_with_the_other_end() {
    let site = Site::new();
    let fails = |target: &str, flags: &str, cause: &str| {
        let line = format!("probe {target} {} {flags}", identity("client"));
        assert_contains(&site.run(&line).failure(), &[target, cause]);
    };
    fails(
        "unix:absent.sock",
        "--override-server-name x",
        "cannot connect",
    );

    let (silent, _accept) = Backend::manual();
    fails(
        silent.address(),
        "--connect-timeout 100ms",
        "--connect-timeout",
    );

    let flags = format!(
        "--target unix:absent.sock --allow-cn client {}",
        identity("server")
    );
    let server = site.start(&format!("server {flags}"));
    fails(&server.address, "", "backend down");
    server.log("cannot reach the backend", "absent.sock");
}

#[test]
fn a_failure_is_json_too() {
    let site = Site::new();
    for (flags, code, cause) in [
        (
            "--cert client/tls.crt --key client/tls.key",
            1,
            "cannot connect",
        ),
        ("--cert absent.crt", 1, "absent.crt"),
        ("", 2, "--cert"),
    ] {
        let target = "unix:absent.sock --override-server-name x --cacert client/ca.crt";
        let failed = site.run(&format!("probe --json {target} {flags}"));
        let report: serde_json::Value = serde_json::from_str(&failed.stdout).unwrap();
        assert_eq!((failed.code, &report["ok"]), (Some(code), &false.into()));
        assert_contains(report["error"].as_str().unwrap(), &[cause]);
    }
}
