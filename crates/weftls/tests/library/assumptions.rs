//! What weftls relies on in rustls, beyond what its documentation promises.

use weftls::rustls::{self, InvalidMessage};
use weftls::{Group, Looma, Require};

use crate::support::*;

fn one_time_signatures(side: &Side) -> u64 {
    let stats = side.endpoint.stats();
    stats.signed_ready + stats.signed_seed
}

#[test]
fn a_retry_and_a_resumption_resolve_a_key_and_spend_none() {
    let pki = Pki::new();
    let client = pki.side("client", |it| it.resumption(true));
    let server = pki.side("server", |it| {
        it.resumption(true).groups([Group::MLKEM1024])
    });
    assert!(connect(&client, &server).retried);
    connect(&client, &server).auths();
    assert_eq!(
        (one_time_signatures(&client), one_time_signatures(&server)),
        (1, 1)
    );
}

#[test]
fn a_client_signs_only_after_it_has_verified_the_server() {
    let pki = Pki::new();
    let (client, server) = pki.pair(|it| it);
    connect_to(&client, &server, "other").client_refuses("name");
    assert_eq!(
        (one_time_signatures(&client), one_time_signatures(&server)),
        (0, 1)
    );
}

#[test]
fn a_server_prefers_ml_kem_to_hqc_whatever_the_order() {
    let (client, server) =
        Pki::new().pair(|it| it.groups([Group::X25519_HQC1, Group::X25519MLKEM768]));
    assert_eq!(
        connect(&client, &server).server.unwrap().group(),
        Group::X25519MLKEM768
    );
}

#[test]
fn a_server_asks_again_rather_than_take_a_classical_share() {
    let pki = Pki::new();
    let client = pki.side("client", |it| {
        it.require(Require::Any)
            .groups([Group::X25519, Group::X25519MLKEM768])
    });
    let outcome = connect(&client, &pki.side("server", |it| it.require(Require::Any)));
    assert!(outcome.retried && outcome.server.unwrap().is_post_quantum());
}

#[test]
fn a_handshake_message_may_not_exceed_64_kib() {
    let server = Pki::new().side("server", |it| it.looma(Looma::Off));
    let claiming = |length: u32| {
        let mut connection = End::server(&server).connection;
        let [_, high, middle, low] = length.to_be_bytes();
        connection
            .read_tls(&mut &[22, 3, 1, 0, 4, 1, high, middle, low][..])
            .unwrap();
        connection.process_new_packets().err()
    };
    assert_eq!(claiming(0xFFFF), None);
    assert_eq!(
        claiming(0x1_0000),
        Some(rustls::Error::InvalidMessage(
            InvalidMessage::HandshakePayloadTooLarge
        ))
    );
}
