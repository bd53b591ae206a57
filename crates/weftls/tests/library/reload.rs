//! Configurations that an application already holds follow a reload.

use weftls::Credentials;
use weftls::internal::Distribution;
use weftls::pki::{Algorithm, Trust};

use crate::support::*;

#[test]
fn a_new_key_gets_new_batches_and_the_old_ones_stop() {
    let pki = Pki::new();
    let (client, server) = pki.pair(|builder| builder);
    assert_eq!(connect(&client, &server).auths(), LOOMA);
    let old = client.endpoint.live_records()[0].endorsement().owner_id();
    let keys_left = client.endpoint.stats().keys_left;

    client
        .endpoint
        .reload(pki.credentials(&pki.identity("renamed")))
        .unwrap();
    let outcome = connect(&client, &server);
    assert_eq!(outcome.auths(), LOOMA);
    assert_eq!(common_name(&outcome.server), "renamed");
    assert_ne!(
        client.endpoint.live_records()[0].endorsement().owner_id(),
        old
    );
    eventually(|| client.endpoint.stats().keys_left <= keys_left);
}

#[test]
fn the_same_key_keeps_its_batches() {
    let pki = Pki::new();
    let identity = pki.identity("client");
    let (client, server) = (
        Side::of(pki.credentials(&identity)),
        pki.side("server", |builder| builder),
    );
    for _ in 0..3 {
        assert_eq!(connect(&client, &server).auths(), LOOMA);
        client.endpoint.reload(pki.credentials(&identity)).unwrap();
    }
    assert_eq!(server.endpoint.stats().verified_endorsed, 1);
}

#[test]
fn roots_rotate_whatever_is_cached() {
    let (a, b) = (Pki::new(), Pki::new());
    let identity = a.identity("server");
    let trusting = |roots: &[&Pki]| {
        let bundle: String = roots.iter().map(|pki| pki.ca.root().to_pem()).collect();
        Credentials::new(Trust::from_bytes("bundle", bundle.as_bytes()).unwrap())
            .identity(identity.clone())
    };
    let server = Side::of(trusting(&[&a]));
    let clients = [&a, &b].map(|pki| Side::of(a.credentials(&pki.identity("client"))));
    let admitted = || {
        clients
            .each_ref()
            .map(|client| connect(client, &server).server.is_ok())
    };
    assert_eq!(admitted(), [true, false]);
    server.endpoint.reload(trusting(&[&a, &b])).unwrap();
    assert_eq!(admitted(), [true, true]);
    server.endpoint.reload(trusting(&[&b])).unwrap();
    assert_eq!(admitted(), [false, true]);
}

#[test]
fn a_new_revocation_list_takes_effect_in_both_roles() {
    let pki = Pki::new();
    let (revoked, own) = (pki.identity("server"), pki.identity("server"));
    let (peer, judge) = (
        Side::of(pki.credentials(&revoked)),
        Side::of(pki.credentials(&own)),
    );
    assert_eq!(connect(&peer, &judge).auths(), LOOMA);
    let crl = pki.ca.crl(&[revoked.leaf()]).unwrap();
    let trust = pki
        .ca
        .trust()
        .with_crl_bytes("crl", crl.as_bytes())
        .unwrap();
    judge
        .endpoint
        .reload(Credentials::new(trust).identity(own))
        .unwrap();
    connect(&peer, &judge).server_refuses("revoked");
    connect(&judge, &peer).client_refuses("revoked");
}

#[test]
fn a_refused_reload_changes_nothing() {
    let pki = Pki::new();
    let (client, server) = pki.pair(|builder| builder);
    let classical = Pki::of(Algorithm::Ed25519);
    assert!(
        server
            .endpoint
            .reload(classical.credentials(&classical.identity("server")))
            .is_err()
    );
    assert_eq!(connect(&client, &server).auths(), LOOMA);
}

#[test]
fn a_configuration_outlives_its_endpoint() {
    let pki = Pki::new();
    let client = pki.side("client", |builder| builder);
    let config = pki.builder("server").build().unwrap().server_config();
    let server = Side {
        server: config.into(),
        ..client.clone()
    };
    assert_eq!(connect(&client, &server).auths(), LOOMA);
}

#[test]
fn only_a_new_certificate_starts_a_new_generation() {
    let pki = Pki::new();
    let identity = pki.identity("server");
    let endpoint = Side::of(pki.credentials(&identity)).endpoint;
    let first = endpoint.certificate_generation();
    endpoint.reload(Pki::new().credentials(&identity)).unwrap();
    assert_eq!(endpoint.certificate_generation(), first);
    endpoint
        .reload(pki.credentials(&pki.identity("server")))
        .unwrap();
    assert!(endpoint.certificate_generation() > first);
}
