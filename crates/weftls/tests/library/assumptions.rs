//! What weftls relies on in rustls, aws-lc-rs and graviola, beyond what they document.

use weftls::rustls::client::{ClientSessionMemoryCache, ClientSessionStore};
use weftls::rustls::pki_types::ServerName;
use weftls::rustls::{self, InvalidMessage, NamedGroup, PeerMisbehaved};
use weftls::{Group, Looma, Require};

use crate::support::*;

fn one_time_signatures(side: &Side) -> u64 {
    let stats = side.endpoint.stats();
    stats.signed_ready + stats.signed_seed
}

#[test]
fn a_retry_and_a_resumption_resolve_a_key_and_spend_none() {
    let pki = Pki::new();
    let client = pki.side("client", |builder| builder.resumption(true));
    let server = pki.side("server", |builder| {
        builder.resumption(true).groups([Group::MLKEM1024])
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
    let (client, server) = pki.pair(|builder| builder);
    connect_to(&client, &server, "other").client_refuses("name");
    assert_eq!(
        (one_time_signatures(&client), one_time_signatures(&server)),
        (0, 1)
    );
}

#[test]
fn a_server_prefers_ml_kem_to_hqc_whatever_the_order() {
    let (client, server) =
        Pki::new().pair(|builder| builder.groups([Group::X25519_HQC1, Group::X25519MLKEM768]));
    assert_eq!(
        connect(&client, &server).server.unwrap().group(),
        Group::X25519MLKEM768
    );
}

#[test]
fn a_server_asks_again_rather_than_take_a_classical_share() {
    let pki = Pki::new();
    let client = pki.side("client", |builder| {
        builder
            .require(Require::Any)
            .groups([Group::X25519, Group::X25519MLKEM768])
    });
    let outcome = connect(
        &client,
        &pki.side("server", |builder| builder.require(Require::Any)),
    );
    assert!(outcome.retried && outcome.server.unwrap().is_post_quantum());
}

#[test]
fn a_handshake_message_may_not_exceed_64_kib() {
    let server = Pki::new().side("server", |builder| builder.looma(Looma::Off));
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

#[test]
fn a_client_cache_holds_a_name_for_each_eight_tickets() {
    let cache = ClientSessionMemoryCache::new(4 * 8);
    let names = ["a", "b", "c", "d", "e"].map(|name| ServerName::try_from(name).unwrap());
    for name in &names {
        cache.set_kx_hint(name.clone(), NamedGroup::X25519);
    }
    let held = names.map(|name| cache.kx_hint(&name).is_some());
    assert_eq!(held, [false, true, true, true, true]);
}

/// The modulus check of FIPS 203, section 7.2.
#[test]
fn an_ml_kem_key_with_a_coefficient_out_of_range_is_invalid() {
    for group in [Group::MLKEM768, Group::MLKEM1024] {
        let with_first_coefficient = |value: u16| {
            let mut key = share(group);
            key[0] = value as u8;
            key[1] = key[1] & 0xf0 | (value >> 8) as u8;
            refusal(group, &key)
        };
        assert_eq!(with_first_coefficient(3328), None);
        assert_eq!(with_first_coefficient(3329), INVALID_SHARE);
    }
}

#[test]
fn a_point_off_its_curve_is_invalid() {
    for (group, point_len) in [
        (Group::SECP256R1, 65),
        (Group::SECP384R1, 97),
        (Group::P521_HQC5, 133),
    ] {
        let mut share = share(group);
        assert_eq!(refusal(group, &share), None);
        share[point_len - 1] ^= 1;
        assert_eq!(refusal(group, &share), INVALID_SHARE);
        share[1..point_len].fill(0);
        assert_eq!(refusal(group, &share), INVALID_SHARE);
    }
}

#[test]
fn an_x25519_point_of_small_order_is_invalid() {
    let near_p = |low: u8| [&[low][..], &[0xff; 30], &[0x7f]].concat();
    let one = [&[1][..], &[0; 31]].concat();
    for point in [one, near_p(0xec), near_p(0xed), near_p(0xee)] {
        assert_eq!(refusal(Group::X25519, &point), INVALID_SHARE);
    }
}

fn share(group: Group) -> Vec<u8> {
    group.kx_group().start().unwrap().pub_key().to_vec()
}

fn refusal(group: Group, share: &[u8]) -> Option<rustls::Error> {
    group.kx_group().start_and_complete(share).err()
}

const INVALID_SHARE: Option<rustls::Error> = Some(rustls::Error::PeerMisbehaved(
    PeerMisbehaved::InvalidKeyShare,
));
