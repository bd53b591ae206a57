//! Who reaches the backend.

use weftls::pki::{Algorithm, Authority, Request};
use weftls::rustls::pki_types::UnixTime;

use crate::support::*;

#[test]
fn each_kind_of_rule_admits_its_peer_and_no_near_miss() {
    let (site, backend) = (Site::new(), Backend::echo());
    let server = site.server(
        &backend,
        "--allow-cn one --allow-cn two --allow-ou ops --allow-dns DB.example \
         --allow-ip 192.0.2.7 --allow-uri spiffe://td/ns/*/sa/web",
    );
    let other = || Request::new("other");
    for request in [
        Request::new("two"),
        other()
            .organizational_unit("dev")
            .organizational_unit("ops"),
        other().dns("db.example"),
        other().ip([192, 0, 2, 7]),
        other().uri("spiffe://td/ns/shop/sa/web"),
    ] {
        site.issue("peer", &request);
        site.probe(&server.address, "peer", "").unwrap();
    }

    let near_misses = Request::new("ops")
        .organizational_unit("one")
        .dns("two")
        .dns("*.db.example")
        .ip([192, 0, 2, 8])
        .uri("spiffe://td/ns/shop/x/sa/web");
    site.issue("peer", &near_misses);
    let error = site.probe(&server.address, "peer", "").unwrap_err();
    assert_contains(&error, &["AccessDenied"]);
    server.log("handshake failed", "no access rule admits");
    assert_eq!(backend.connections(), 5);
}

#[test]
fn bad_certificates_never_reach_the_backend_even_with_warm_caches() {
    let (site, backend) = (Site::new(), Backend::echo());
    let (server, client) = site.pair(&backend, "--looma hybrid --resumption");
    for _ in 0..3 {
        assert_eq!(echo(&client.address, b"warm").unwrap(), b"warm");
    }

    // Even the root's name is the same.
    let foreign = Authority::generate("test root", Algorithm::MlDsa44).unwrap();
    site.issue_under(&foreign, "foreign", &named("client"));
    site.issue(
        "expired",
        &named("client").valid_between(at(-7200), at(-3600)),
    );
    site.issue("early", &named("client").valid_between(at(3600), at(7200)));
    site.issue("stranger", &named("stranger"));
    for (folder, logged) in [
        ("foreign", "test root"),
        ("expired", "expired at"),
        ("early", "and this clock says"),
        ("stranger", "no access rule admits"),
    ] {
        let error = site.probe(&server.address, folder, "").unwrap_err();
        assert_contains(&error, &["refused us with alert"]);
        server.log("handshake failed", logged);
    }
    let anonymous = site.probe(&server.address, "client", "--disable-authentication");
    assert_contains(&anonymous.unwrap_err(), &["CertificateRequired"]);
    let wrong_name = site.probe(&server.address, "client", "--override-server-name bank");
    assert_contains(&wrong_name.unwrap_err(), &["bank"]);
    assert_eq!(backend.connections(), 3);
}

#[test]
fn a_refused_client_proxy_resets_its_caller_and_logs_the_alert() {
    let (site, backend) = (Site::new(), Backend::echo());
    let server = site.server(&backend, "--allow-cn somebody");
    let client = site.client(&server.address, "");
    assert_reset(&connect(&client.address));
    assert!(echo(&client.address, &[0; 200_000]).is_err());
    client.log("connection rejected", "AccessDenied");
    client.await_metric(r#"connections_closed_total{result="rejected"}"#, 2.0);
    assert_eq!(client.status().0, 503);
    assert_eq!(backend.connections(), 0);
}

#[test]
fn spiffe_certificates_need_no_dns_name() {
    let (site, backend) = (Site::new(), Backend::echo());
    for name in ["server", "client"] {
        let request = Request::new(name).common_name_only();
        site.issue(name, &request.uri(format!("spiffe://td/{name}")));
    }
    let server = site.server(&backend, "--allow-uri spiffe://td/**");
    let client = site.client(&server.address, "--verify-uri spiffe://td/server");
    assert_eq!(echo(&client.address, b"hi").unwrap(), b"hi");

    for flags in [
        "",
        "--verify-uri spiffe://td/other",
        // Only a URI on its own replaces the name check.
        "--verify-cn server",
        "--verify-uri spiffe://td/server --override-server-name server",
    ] {
        site.probe(&server.address, "client", flags).unwrap_err();
    }
    assert_eq!(backend.connections(), 1);
}

#[test]
fn verify_rules_add_to_the_name_check() {
    let (site, backend) = (Site::new(), Backend::echo());
    site.issue("server", &named("server").organizational_unit("ops"));
    let server = site.server(&backend, "--allow-all");
    for (flags, accepted) in [
        ("--verify-ou dev --verify-ou ops", true),
        ("--verify-dns server", true),
        ("--verify-ip 127.0.0.1", true),
        ("--verify-cn other", false),
    ] {
        let outcome = site.probe(&server.address, "client", flags);
        assert_eq!(outcome.is_ok(), accepted, "{flags}: {outcome:?}");
    }
}

#[test]
fn authentication_of_clients_can_be_turned_off() {
    let (site, backend) = (Site::new(), Backend::echo());
    let server = site.server(&backend, "--disable-authentication");
    let client = site.start(&format!(
        "client --target {} --cacert client/ca.crt --disable-authentication",
        server.address
    ));
    assert_eq!(echo(&client.address, b"hi").unwrap(), b"hi");
    let line = server.log("connection", "");
    assert_eq!([&line["peer_auth"], &line["own_auth"]], ["none", "looma"]);
}

#[test]
fn a_session_does_not_resume_after_its_certificate_is_revoked() {
    let (site, backend) = (Site::new(), Backend::echo());
    let identity = site.issue("client", &named("client"));
    site.write("ca.crl", site.ca.crl(&[]).unwrap());
    let (server, client) = site.pair(&backend, "--resumption --crl ca.crl");
    for _ in 0..2 {
        echo(&client.address, b"hi").unwrap();
    }
    assert_eq!(server.metric(RESUMED), 1.0);

    site.write("ca.crl", site.ca.crl(&[identity.leaf()]).unwrap());
    server.reload();
    assert_reset(&connect(&client.address));
    server.log("handshake failed", "revoked");
    assert_eq!(backend.connections(), 2);
}

#[test]
fn a_session_does_not_resume_after_its_certificate_expires() {
    let (site, backend) = (Site::new(), Backend::echo());
    let (server, client) = site.pair(&backend, "--resumption");
    // On a slow machine a certificate can expire before it has been used. Then try a longer one.
    let expiry = (0..6).map(|n| at(1 << n)).find(|&expiry| {
        site.issue("client", &named("client").valid_between(at(-60), expiry));
        client.reload();
        let loaded = client.metric("certificate_expiry") == expiry.as_secs() as f64;
        loaded && (0..2).all(|_| echo(&client.address, b"hi").is_ok())
    });
    assert!(server.metric(RESUMED) >= 1.0);

    eventually("expiry", || UnixTime::now() > expiry.unwrap());
    let before = backend.connections();
    assert_reset(&connect(&client.address));
    server.log("handshake failed", "expired");
    assert_eq!(backend.connections(), before);
}

/// Rules change only with a restart, and no session outlives the process that issued it.
#[test]
fn a_session_does_not_resume_after_its_rule_is_removed() {
    let (site, backend) = (Site::new(), Backend::echo());
    let server = |rule: &str| {
        let (target, identity) = (backend.address(), identity("server"));
        Proxy::start(site.weftls(&format!(
            "server --listen unix:tls.sock --target {target} {identity} --resumption {rule} \
             --log-format json"
        )))
    };
    let first = server("--allow-cn client");
    let client = site.client(
        "unix:tls.sock",
        "--resumption --override-server-name server",
    );
    for _ in 0..2 {
        echo(&client.address, b"hi").unwrap();
    }
    assert_eq!(client.metric(RESUMED), 1.0);

    drop(first);
    let _second = server("--allow-cn somebody");
    assert_reset(&connect(&client.address));
    assert_eq!(backend.connections(), 2);
}

const RESUMED: &str = r#"handshakes_total{result="ok",peer_auth="resumed""#;

#[test]
fn check_refuses_what_can_never_work_and_a_start_warns_of_it() {
    let (site, backend) = (Site::new(), Backend::echo());
    let check = |flags| {
        let route = "--listen 127.0.0.1:8443 --target 127.0.0.1:8080 --trust-domain shop";
        site.run(&format!(
            "server --check {route} {} {flags}",
            identity("server")
        ))
    };
    for (flags, cause) in [
        ("--allow-uri spiffe://shop", "has a path"),
        ("--allow-uri spiffe://*", "has a path"),
        ("--allow-uri spiffe://shop/a/", "no empty segment"),
        ("--allow-uri spiffe://shop/../a", "no empty segment"),
        ("--allow-uri spiffe://Shop/a", "lower-case"),
        ("--allow-uri spiffe://shop:443/a", "lower-case"),
        ("--allow-uri spiffe:///a", "lower-case"),
        ("--allow-uri spiffe://shop/a?b", "only letters"),
        ("--allow-uri spiffe:/shop/a", "starts with"),
        ("--allow-uri SPIFFE://shop/a", "starts with"),
        ("--allow-cn a --allow-uri spiffe://bank/a", "--trust-bundle"),
        ("--allow-dns 10.0.0.1", "an IP address"),
        ("--allow-dns billing,ledger", "not a DNS name"),
        ("--allow-all --target localhost:0", "port 0"),
        (
            "--allow-all --target 127.0.0.1:8443",
            "where the route listens",
        ),
    ] {
        assert_contains(&check(flags).failure(), &[cause]);
    }
    check(
        "--allow-uri spiffe://** --allow-uri spiffe://*/a --allow-uri spiffe://shop/A_b/*/** \
         --allow-uri urn:A/ --allow-dns *.Example. --quic --target 127.0.0.1:8443",
    )
    .success();

    let server = site.server(&backend, "--allow-cn client --allow-uri spiffe://shop");
    server.log("no valid certificate", "has a path");
    site.probe(&server.address, "client", "").unwrap();
}

#[test]
fn a_refusal_by_rule_names_the_uri_and_is_counted_apart() {
    for flag in ["", "--quic"] {
        let (site, backend) = (Site::new(), Backend::echo());
        site.issue("other", &named("other").uri("spiffe://shop.example/other"));
        let server = site.server(&backend, &format!("--allow-uri spiffe://shop/other {flag}"));
        site.probe(&server.address, "other", flag).unwrap_err();
        server.log("handshake failed", "spiffe://shop.example/other");
        server.await_metric(r#"handshakes_total{result="denied""#, 1.0);
        assert_eq!(server.metric("handshakes_total"), 1.0);
    }
}
