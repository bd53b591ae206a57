//! Revocation, trust domains and the check of our own chain, as an operator meets them.

use weftls::pki::{Algorithm, Authority, Request};

use crate::support::*;

#[test]
fn a_rotated_intermediate_without_a_list_is_reported_or_refused() {
    let (site, backend) = (Site::new(), Backend::echo());
    let [old, new] = ["old", "new"].map(|name| {
        let ca = site.ca.intermediate(&Request::new(name)).unwrap();
        site.issue_under(&ca, name, &named("client"));
        ca.crl(&[]).unwrap()
    });
    site.write("all.crl", site.ca.crl(&[]).unwrap() + &old);
    let server = site.server(&backend, "--allow-all --crl all.crl");
    let strict = site.server(&backend, "--allow-all --crl all.crl --require-crl");
    let gauges = || ["crls_unmatched", "issuers_without_crl"].map(|name| server.metric(name));
    let (_, metrics) = http_get(&server.status_address, "/_metrics/prometheus");
    assert_contains(&metrics, &["weftls_issuers_without_crl 0"]);
    server.log("check the roots", "matches no known CA");
    assert_eq!(gauges(), [1.0, 0.0]);

    for proxy in [&server, &strict] {
        site.probe(&proxy.address, "old", "").unwrap();
    }
    assert_eq!(gauges(), [0.0, 0.0]);
    site.probe(&server.address, "new", "").unwrap();
    server.log("check the roots", "CN=new");
    assert_eq!(gauges(), [0.0, 1.0]);
    site.probe(&strict.address, "new", "").unwrap_err();
    strict.log("handshake failed", "has no revocation list");

    let verify = |flags: &str| site.run(&format!("verify --cacert old/ca.crt {flags}"));
    for (flags, expected) in [
        ("old/tls.crt", "revocation was not checked"),
        ("new/tls.crt --crl all.crl", "revocation was not checked"),
        ("old/tls.crt --crl all.crl --require-crl", "not revoked"),
    ] {
        assert_contains(&verify(flags).success(), &[expected]);
    }
    assert_eq!(
        verify("new/tls.crt --crl all.crl --require-crl").code,
        Some(1)
    );
    let refusal = site.probe(&server.address, "old", "--require-crl");
    assert_contains(&refusal.unwrap_err(), &["has no revocation list"]);
    site.write("old.crl", &old);
    let probe = format!("probe {} {} --crl old.crl", server.address, identity("old"));
    assert_contains(&site.run(&probe).stderr, &["revocation is not checked"]);

    site.write("all.crl", site.read("all.crl") + &new);
    for proxy in [&server, &strict] {
        proxy.reload();
        site.probe(&proxy.address, "new", "").unwrap();
    }
    assert_eq!(server.metric("issuers_without_crl"), 0.0);
}

#[test]
fn a_partners_root_vouches_only_for_its_spiffe_ids() {
    let (site, backend) = (Site::new(), Backend::echo());
    let bank = Authority::generate("bank", Algorithm::MlDsa44).unwrap();
    site.write("bank.crt", bank.root().to_pem());
    let federate = "--trust-domain shop --trust-bundle bank=bank.crt";
    let rules = "--allow-uri spiffe://*/billing --allow-cn client";
    let server = site.server(&backend, &format!("{federate} {rules}"));
    for (ca, name, uris, admitted) in [
        (&site.ca, "a", &["spiffe://shop/billing"][..], true),
        (
            &site.ca,
            "a",
            &["spiffe://shop/a", "spiffe://shop/billing"],
            false,
        ),
        (&bank, "a", &["spiffe://shop/billing"], false),
        (&bank, "client", &["spiffe://bank/guest"], false),
        (&bank, "a", &["spiffe://bank/billing"], true),
    ] {
        site.issue_under(
            ca,
            "peer",
            &uris
                .iter()
                .copied()
                .fold(named(name).danger_any_spiffe_id(), Request::uri),
        );
        let outcome = site.probe(&server.address, "peer", "");
        assert_eq!(outcome.is_ok(), admitted, "{uris:?}: {outcome:?}");
    }
    server.log("handshake failed", "more than one URI");

    // Its certificate is for 127.0.0.1 too, which a partner cannot vouch for.
    let (target, peer) = (backend.address(), identity("peer"));
    let theirs = site.start(&format!("server --target {target} {peer} --allow-all"));
    let by_name = site.probe(&theirs.address, "client", federate);
    assert_contains(&by_name.unwrap_err(), &["no host name"]);
    let by_id = format!("{federate} --verify-uri spiffe://bank/billing");
    site.probe(&theirs.address, "client", &by_id).unwrap();
}

#[test]
fn a_check_and_a_reload_agree_with_peers() {
    let (site, backend) = (Site::new(), Backend::echo());
    let (target, own) = (backend.address(), identity("server"));
    let line = format!("server --listen 127.0.0.1:0 --target {target} {own} --allow-all --check");
    let check_fails = |flags: &str, cause: &str| {
        let outcome = site.run(&format!("{line} {flags}"));
        assert_eq!(outcome.code, Some(1), "{outcome:?}");
        assert_contains(&outcome.stderr, &[cause]);
    };
    check_fails("--require-crl", "no revocation list");

    let serving = site.issue("server", &named("server"));
    site.write("ca.crl", site.ca.crl(&[]).unwrap());
    let server = site.server(&backend, "--allow-all --crl ca.crl");
    let revoked = site.issue("server", &named("revoked"));
    site.write("ca.crl", site.ca.crl(&[revoked.leaf()]).unwrap());
    check_fails("--crl ca.crl", "was revoked");
    server.reload();
    server.log("cannot reload", "was revoked");
    assert_eq!(
        site.probe(&server.address, "client", "").unwrap()["peer"],
        "server"
    );

    // A list is never held back for naming the certificate in use.
    site.write(
        "ca.crl",
        site.ca.crl(&[revoked.leaf(), serving.leaf()]).unwrap(),
    );
    server.await_metric(r#"reloads_total{result="ok"}"#, 1.0);
    server.log("peers will refuse us", "was revoked");
}

#[test]
fn the_expiry_metric_is_when_peers_begin_to_refuse() {
    let (site, backend) = (Site::new(), Backend::echo());
    let end = at(3600);
    let ca = Authority::new_root(&Request::new("brief").valid_between(at(-600), end)).unwrap();
    site.issue_under(
        &ca,
        "server",
        &named("server").valid_between(at(-60), at(9000)),
    );
    site.write("server/ca.crt", ca.root().to_pem());
    let server = site.server(&backend, "--allow-all");
    assert_eq!(server.metric("certificate_expiry"), end.as_secs() as f64);

    let verify = "verify server/ca.crt --cacert server/ca.crt";
    assert_contains(&site.run(verify).success(), &["valid as a CA"]);
    let as_server = site.run(&format!("{verify} --usage server")).failure();
    assert_contains(&as_server, &["cannot identify an endpoint"]);
}

#[test]
fn a_client_whose_clock_is_from_before_every_root_does_not_call_the_server() {
    let (site, backend) = (Site::new(), Backend::echo());
    let later = named("root").valid_between(at(3600), at(7200));
    let later = Authority::new_root(&later).unwrap().certificate().to_pem();
    let roots = site.read("client/ca.crt");
    for flags in ["", "--quic"] {
        let server = site.server(&backend, &format!("--allow-all {flags}"));
        site.write("client/ca.crt", &later);
        let client = site.client(&server.address, flags);
        assert!(!echo(&client.address, b"hello").is_ok_and(|reply| reply == b"hello"));
        client.log("handshake failed", "no trusted root is valid until");

        site.write("client/ca.crt", later.clone() + &roots);
        client.reload();
        assert_eq!(echo(&client.address, b"hello").unwrap(), b"hello");
        assert_eq!(server.metric("handshakes_total"), 1.0);
    }
}
