//! Key exchange groups in real handshakes.

use weftls::rustls::{AlertDescription, Error};
use weftls::{Group, Looma, Require};

use crate::support::*;

#[test]
fn every_group_completes_directly_and_after_a_retry() {
    let pki = Pki::new();
    for &group in Group::ALL {
        let side = |name, groups: &[Group]| {
            pki.side(name, |builder| {
                builder
                    .looma(Looma::Off)
                    .require(Require::Any)
                    .groups(groups.to_vec())
            })
        };
        let server = side("server", &[group]);
        let direct = connect(&side("client", &[group]), &server);
        assert!(!direct.retried);
        assert_eq!(
            direct.server.unwrap().is_post_quantum(),
            group.is_post_quantum()
        );

        let mut others = vec![Group::HQC1, Group::HQC3, Group::X25519, Group::SECP256R1];
        others.retain(|other| *other != group);
        let client = side("client", &[&others[..], &[group]].concat());
        let retried = connect(&client, &server);
        assert!(retried.retried, "{group}");
        assert_eq!(retried.client.unwrap().group(), group);
        assert!(
            !connect(&client, &server).retried,
            "the client remembers {group}"
        );
    }
}

#[test]
fn the_two_hqc_revisions_do_not_meet() {
    let pki = Pki::new();
    let client = pki.side("client", |builder| builder.groups([Group::HQC1]));
    let server = pki.side("server", |builder| builder.groups([Group::HQC1_OQS]));
    connect(&client, &server).server_refuses("none of our key exchange groups");
}

#[test]
fn a_share_of_the_wrong_length_draws_illegal_parameter() {
    let pki = Pki::new();
    let client = pki.side("client", |builder| {
        builder.groups([Group::HQC1, Group::HQC3])
    });
    let server = pki.side("server", |builder| builder.groups([Group::HQC3]));
    let mut near = End::client(&client, "server");
    let mut hello = near.exchange(&[]);
    // Relabels the HQC-1 share, of 2,241 bytes, as HQC-3.
    let share = hello
        .windows(4)
        .position(|bytes| bytes == [0xFE, 0xA0, 0x08, 0xC1])
        .unwrap();
    hello[share + 1] = 0xA1;
    let error = Outcome::of(near, End::server(&server), hello)
        .client
        .unwrap_err();
    assert_eq!(
        error.tls_error(),
        Some(&Error::AlertReceived(AlertDescription::IllegalParameter))
    );
}

#[test]
fn a_damaged_ciphertext_leaves_the_sides_with_different_keys() {
    let (client, server) = Pki::new().pair(|builder| builder.groups([Group::HQC1]));
    let (mut near, mut far) = (End::client(&client, "server"), End::server(&server));
    let mut flight = far.exchange(&near.exchange(&[]));
    flight[1000] ^= 1;
    let flight = near.exchange(&flight);
    let error = Outcome::of(near, far, flight).client.unwrap_err();
    assert_eq!(error.tls_error(), Some(&Error::DecryptError));
}
