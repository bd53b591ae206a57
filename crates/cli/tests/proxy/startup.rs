//! Flags, files and addresses are checked before anything is served.

use crate::support::*;

#[test]
fn a_bad_file_gives_one_line_that_names_it() {
    let (site, backend) = (Site::new(), Backend::echo());
    site.write("junk", "not a certificate");
    site.issue("ecdsa", &ecdsa("ecdsa"));
    for (cert, key, roots, expected) in [
        (
            "absent",
            "server/tls.key",
            "server/ca.crt",
            ["absent", "No such file"],
        ),
        (
            "server/tls.crt",
            "client/tls.key",
            "server/ca.crt",
            ["client/tls.key", "server/tls.crt"],
        ),
        (
            "server/tls.crt",
            "server/tls.key",
            "junk",
            ["junk", "BEGIN"],
        ),
        (
            "server/tls.crt",
            "server",
            "server/ca.crt",
            ["server", "directory"],
        ),
        (
            "ecdsa/tls.crt",
            "ecdsa/tls.key",
            "server/ca.crt",
            ["ecdsa/tls.crt", "--require"],
        ),
    ] {
        let files = format!("--cert {cert} --key {key} --cacert {roots}");
        let addresses = format!("--listen 127.0.0.1:0 --target {}", backend.address());
        for command in ["server --allow-all", "client", "server --allow-all --check"] {
            let error = site
                .run(&format!("{command} {addresses} {files}"))
                .failure();
            assert_contains(&error, &expected);
        }
    }
}

#[test]
fn an_address_in_use_gives_one_line_that_names_it() {
    let (site, backend) = (Site::new(), Backend::echo());
    let taken = backend.address();
    let server = format!(
        "server --allow-all --target unix:app {}",
        identity("server")
    );
    site.write("precious", "data");
    for (flags, address) in [
        (format!("--listen {taken}"), taken),
        (
            format!("--listen 127.0.0.1:0 --status http://{taken}"),
            taken,
        ),
        ("--listen unix:precious".into(), "unix:precious"),
    ] {
        let error = site.run(&format!("{server} {flags}")).failure();
        assert_contains(&error, &[address, "in use"]);
    }
    assert_eq!(site.read("precious"), "data");

    // A check must work beside the instance that it is about to replace.
    let checked = site.run(&format!("{server} --listen {taken} --check"));
    assert_eq!(checked.success(), "the configuration is valid\n");
}

#[test]
fn unsafe_or_contradictory_flags_are_usage_errors() {
    let (site, backend) = (Site::new(), Backend::echo());
    let local = backend.address();
    let public = local.replace("127.0.0.1", "0.0.0.0");
    let check = |line: &str| site.run(&format!("{line} {} --check", identity("server")));
    let server = format!("server --listen {local} --target {local}");
    let exposed_server = format!("server --allow-all --listen {local} --target {public}");
    let exposed_client = format!("client --listen {public} --target {local}");
    for (line, expected) in [
        (&server, "--allow-all"),
        (
            &format!("{server} --allow-all --allow-cn a"),
            "cannot be used",
        ),
        (
            &format!("{server} --disable-authentication --allow-ou a"),
            "cannot be used",
        ),
        (
            &format!("{server} --allow-uri spiffe://td/web-*"),
            "whole segments",
        ),
        (
            &format!("{server} --allow-all --connect-timeout 0"),
            "--connect-timeout",
        ),
        (
            &format!("{server} --allow-all --status https://{local}"),
            "plain HTTP",
        ),
        (
            &format!("{server} --allow-all --classical-cert a"),
            "--require",
        ),
        (
            &format!("client --listen {local} --target unix:a"),
            "--override-server-name",
        ),
        (&exposed_server, "--unsafe-target"),
        (&exposed_client, "--unsafe-listen"),
    ] {
        let outcome = check(line);
        assert_eq!(outcome.code, Some(2), "{line}: {outcome:?}");
        assert_contains(&outcome.stderr, &[expected]);
    }
    check(&format!("{exposed_server} --unsafe-target")).success();
    check(&format!("{exposed_client} --unsafe-listen")).success();
}

#[test]
fn a_check_fails_on_an_expired_certificate_that_a_start_only_warns_of() {
    let (site, backend) = (Site::new(), Backend::echo());
    site.issue("server", &named("server").valid_between(at(-120), at(-60)));
    let (target, identity) = (backend.address(), identity("server"));
    let line = format!("server --listen 127.0.0.1:0 --target {target} {identity} --allow-all");
    let error = site.run(&format!("{line} --check")).failure();
    assert_contains(&error, &["server/tls.crt", "expired at"]);
    let server = site.server(&backend, "--allow-all");
    server.log("peers will refuse us", "expired at");
    let (code, status) = server.status();
    assert_eq!((code, &status["backend_ok"]), (503, &true.into()));
    assert_contains(status["certificate_error"].as_str().unwrap(), &["expired"]);

    site.issue("server", &named("server").valid_between(at(-9000), at(900)));
    server.reload();
    server.log("our certificate expires soon", "server/tls.crt");
    assert_eq!(server.status().0, 200);
}

#[test]
fn one_combined_file_may_come_from_the_environment() {
    let (site, backend) = (Site::new(), Backend::echo());
    let combined = site.read("server/tls.key") + &site.read("server/tls.crt");
    site.write("all.pem", combined.replace('\n', "\r\n"));
    let target = backend.address().replace("127.0.0.1", "localhost");
    let line = format!("server --allow-all --target {target} {}", Proxy::FLAGS);
    let mut command = site.weftls(&line);
    command.envs([("CERT_PATH", "all.pem"), ("CACERT_PATH", "server/ca.crt")]);
    let server = Proxy::start(command);
    let client = site.client(&server.address, "");
    assert_eq!(echo(&client.address, b"hi").unwrap(), b"hi");
}
