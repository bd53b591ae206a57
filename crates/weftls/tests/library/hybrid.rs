//! Hybrid mode in real handshakes. The model test of receipts is in `weftls-looma`.

use weftls::pki::Trust;
use weftls::{Credentials, Endpoint, Group, Looma};

use crate::support::*;

fn hybrid(builder: weftls::Builder) -> weftls::Builder {
    builder.looma(Looma::Hybrid)
}

fn omitted(side: &Side) -> u64 {
    side.endpoint.stats().endorsements_omitted
}

fn settle(client: &Side, server: &Side) {
    eventually(|| {
        let before = (omitted(client), omitted(server));
        connect(client, server).auths();
        omitted(client) > before.0 && omitted(server) > before.1
    });
}

#[test]
fn a_settled_handshake_is_smaller_than_one_with_ml_dsa() {
    let pki = Pki::new();
    let (client, server) = pki.pair(hybrid);
    settle(&client, &server);
    let (plain_client, plain_server) = pki.pair(|builder| builder.looma(Looma::Off));
    assert!(connect(&client, &server).bytes + 1000 < connect(&plain_client, &plain_server).bytes);
}

#[test]
fn replicas_and_restarts_behind_one_name_fail_no_handshake() {
    let pki = Pki::new();
    let shared_key = pki.identity("server");
    let replica = || Side::new(hybrid(Endpoint::builder(pki.credentials(&shared_key))));
    let mut servers = [replica(), replica()];
    let mut client = pki.side("client", hybrid);
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..150 {
        let server = &mut servers[random.usize(..2)];
        match random.u8(..30) {
            0 => *server = replica(),
            1 => client = pki.side("client", hybrid),
            2 => server.endpoint.discard_keys(),
            3 => client.endpoint.discard_keys(),
            4 => client
                .endpoint
                .reload(pki.credentials(&pki.identity("client")))
                .unwrap(),
            5 => server
                .endpoint
                .reload(pki.credentials(&shared_key))
                .unwrap(),
            _ => {}
        }
        connect(&client, server).auths();
    }
    settle(&client, &servers[0]);
}

#[test]
fn a_reload_or_a_discard_in_mid_handshake_does_not_fail_it() {
    let pki = Pki::new();
    let (client, server) = pki.pair(hybrid);
    settle(&client, &server);
    let (mut near, mut far) = (End::client(&client, "server"), End::server(&server));
    let hello = near.exchange(&[]);
    client.endpoint.discard_keys();
    let flight = far.exchange(&hello);
    server
        .endpoint
        .reload(pki.credentials(&pki.identity("server")))
        .unwrap();
    client
        .endpoint
        .reload(pki.credentials(&pki.identity("client")))
        .unwrap();
    let flight = near.exchange(&flight);
    Outcome::of(near, far, flight).auths();
}

#[test]
fn it_survives_a_hello_retry() {
    let pki = Pki::new();
    let server = pki.side("server", |builder| {
        hybrid(builder).groups([Group::MLKEM1024])
    });
    let client = pki.side("client", hybrid);
    settle(&client, &server);
    let forgetful = Side {
        client: client.endpoint.client_config().into(),
        ..client
    };
    // The token is tied to a share that the server does not see.
    let before = omitted(&server);
    assert!(connect(&forgetful, &server).retried);
    assert_eq!(omitted(&server), before);
    assert!(!connect(&forgetful, &server).retried);
    assert_eq!(omitted(&server), before + 1);
}

#[test]
fn a_dual_peer_and_a_server_only_one_keep_endorsements() {
    let pki = Pki::new();
    let dual = |builder: weftls::Builder| builder.looma(Looma::Dual);
    let pairs = [
        (pki.side("client", hybrid), pki.side("server", dual)),
        (pki.side("client", dual), pki.side("server", hybrid)),
        (
            pki.side("client", hybrid),
            pki.side("server", |builder| hybrid(builder).client_auth(false)),
        ),
    ];
    for (client, server) in pairs {
        for _ in 0..4 {
            assert_eq!(connect(&client, &server).auths().1, weftls::Auth::Looma);
        }
        assert_eq!((omitted(&client), omitted(&server)), (0, 0));
    }
}

#[test]
fn a_bundle_that_is_too_long_to_list_changes_nothing() {
    let pki = Pki::new();
    let roots = (0..150).map(|_| Pki::of(weftls::pki::Algorithm::Ed25519).ca.root().to_pem());
    let bundle: String = roots.chain([pki.ca.root().to_pem()]).collect();
    let many = || Credentials::new(Trust::from_bytes("bundle", bundle.as_bytes()).unwrap());
    let [client, server] = ["client", "server"].map(|name| many().identity(pki.identity(name)));
    settle(&Side::of(client), &Side::of(server));
}
