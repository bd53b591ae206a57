//! A hello says nothing of who sends it, to an observer or to a stranger who repeats it.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

use weftls::internal::BuilderExt;
use weftls::rustls::client::ResolvesClientCert;
use weftls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use weftls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use weftls::rustls::sign::CertifiedKey;
use weftls::rustls::{
    ClientConnection, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme,
};
use weftls::{Auth, Group, Looma, Require};

use crate::clock::TestClock;
use crate::negotiation::{hello_to, read_hello};
use crate::support::*;

const TOKEN: RangeInclusive<u16> = 0xFE40..=0xFE7F;
const CLOCK: RangeInclusive<u16> = 0xFE10..=0xFE1F;
/// More than a server's flight without its chain, and less than one with it.
const SMALL_ANSWER: usize = 4_000;

fn within(range: RangeInclusive<u16>, mut list: Vec<u16>) -> Vec<u16> {
    list.retain(|value| range.contains(value));
    list
}

pub(crate) fn has_token(client: &Side, name: &'static str) -> bool {
    !within(TOKEN, hello_to(client, name).0).is_empty()
}

fn first_hello(client: &Side) -> Vec<u8> {
    End::client(client, "server").exchange(&[])
}

fn is_recognised(hello: &[u8], server: &Side) -> bool {
    let answer = End::server(server).exchange(hello).len();
    assert!(answer > 2_000, "the hello was refused");
    answer < SMALL_ANSWER
}

fn acquainted(pki: &Pki) -> (Side, Side) {
    let (client, server) = pki.pair(|builder| builder);
    connect(&client, &server).auths();
    (client, server)
}

#[test]
fn hellos_differ_only_in_fresh_tokens_whoever_sends_them() {
    let pki = Pki::new();
    let ((alice, server), bob) = (acquainted(&pki), pki.side("bob", |builder| builder));
    connect(&bob, &server).auths();
    let (mut shapes, mut halves) = (HashSet::new(), HashSet::new());
    for client in [&alice, &bob].repeat(20) {
        let hello = first_hello(client);
        let (mut list, authorities) = read_hello(client, &hello);
        let token = list.split_off(list.len() - 22);
        assert_eq!(within(TOKEN, token.clone()), token);
        assert!(token.chunks(11).all(|half| halves.insert(half.to_vec())));
        list.retain(|value| !CLOCK.contains(value));
        shapes.insert((hello.len(), list));
        assert_eq!(authorities, 0);
        assert!(is_recognised(&hello, &server));
    }
    assert_eq!(shapes.len(), 1);
}

#[test]
fn a_repeated_hello_gets_a_strangers_answer() {
    let (client, server) = acquainted(&Pki::new());
    let hello = first_hello(&client);
    assert!(is_recognised(&hello, &server));
    assert!(!is_recognised(&hello, &server));
}

#[test]
fn a_withheld_token_is_of_no_use_with_another_key_share() {
    let (client, server) = acquainted(&Pki::new());
    let (list, _) = hello_to(&client, "server");
    assert!(!is_recognised(&forge(&client, list, vec![]), &server));
    assert!(is_recognised(&first_hello(&client), &server));
}

/// weftls 0.1.1 puts its id in its hellos. A client that is also a server tells it to anyone.
#[test]
fn an_instance_id_in_a_hello_is_ignored() {
    let pki = Pki::new();
    let (client, server) = acquainted(&pki);
    let names = Arc::new(NameRecorder::default());
    let mut asker = pki.side("client", |builder| {
        builder.check_server_name(false).admit(|_| true)
    });
    Arc::make_mut(&mut asker.client).client_auth_cert_resolver = names.clone();
    connect(&asker, &client);
    let names = names.0.lock().unwrap().clone();
    assert!(names[0].as_ref().windows(8).any(|part| part == b"looma-v1"));

    let (list, _) = hello_to(&client, "other");
    assert!(!is_recognised(&forge(&client, list, names), &server));
}

#[test]
fn only_servers_that_have_a_use_for_tokens_are_sent_any() {
    let pki = Pki::new();
    let (client, server) = pki.pair(|builder| builder);
    assert!(!has_token(&client, "server"));
    for other in [
        pki.side("server", |builder| builder.looma(Looma::Off)),
        pki.side("server", |builder| builder.client_auth(false)),
    ] {
        connect(&client, &server).auths();
        assert!(has_token(&client, "server") && !has_token(&client, "other"));
        assert!(!has_token(
            &Side::new(client.endpoint.view().anonymous(true)),
            "server"
        ));
        connect(&client, &other).auths();
        assert!(!has_token(&client, "server"));
    }
}

#[test]
fn tokens_end_with_the_instance_id() {
    let (client, server) = acquainted(&Pki::new());
    client.endpoint.discard_keys();
    assert!(!has_token(&client, "server"));
    connect(&client, &server).auths();
    assert!(is_recognised(&first_hello(&client), &server));
}

#[test]
fn tokens_keep_up_through_resumed_handshakes() {
    let (client, server) = Pki::new().pair(|builder| builder.resumption(true));
    connect(&client, &server).auths();
    for _ in 0..40 {
        assert_eq!(connect(&client, &server).auths().0, Auth::Resumed);
    }
    let without_tickets = Side::new(client.endpoint.view());
    assert!(is_recognised(&first_hello(&without_tickets), &server));
}

#[test]
fn a_server_that_takes_the_second_share_recognises_its_clients_too() {
    let pki = Pki::new();
    let client = pki.side("client", |builder| builder.require(Require::Any));
    let server = pki.side("server", |builder| {
        builder.require(Require::Any).groups([Group::X25519])
    });
    assert!(!connect(&client, &server).retried);
    connect(&client, &server).auths();
    assert_eq!(server.endpoint.stats().chains_omitted, 1);
}

/// Go's servers refuse a second hello whose schemes differ from the first's.
#[test]
fn each_second_hello_repeats_its_own_first_outside_a_handshake_too() {
    let pki = Pki::new();
    let picky = pki.side("server", |builder| builder.groups([Group::MLKEM1024]));
    for (looma, require) in [
        (Looma::Hybrid, Require::PqKex),
        (Looma::Hybrid, Require::Any),
        (Looma::Dual, Require::PqKex),
    ] {
        let clock = TestClock::off_by(0);
        let (client, server) =
            pki.pair(|builder| builder.looma(looma).require(require).clock(clock.clone()));
        connect(&client, &server).auths();
        let schemes = |hello: &[u8]| read_hello(&client, hello).0;
        let started = [(); 3].map(|()| {
            let mut near = End::client(&client, "server");
            let first = near.exchange(&[]);
            clock.skip_minutes(1);
            (near, first)
        });
        let mut lists = HashSet::new();
        for (mut near, first) in started {
            let retry = End::server(&picky).exchange(&first);
            near.connection.read_tls(&mut &retry[..]).unwrap();
            near.connection.process_new_packets().unwrap();
            // A ChangeCipherSpec record comes ahead of the second.
            assert_eq!(schemes(&near.exchange(&[])[6..]), schemes(&first));
            assert!(lists.insert(schemes(&first)));
        }
        assert_eq!(has_token(&client, "server"), looma == Looma::Hybrid);
    }
}

/// With a cookie, rustls does not look at the old shares, so only a `Handshake` knows the first.
#[test]
fn after_a_cookie_a_second_hello_repeats_the_first_or_has_no_token_from_then_on() {
    let pki = Pki::new();
    let (client, _) = acquainted(&pki);
    let picky = pki.side("server", |builder| builder.groups([Group::MLKEM1024]));
    let tokens_of_both = |mut near: End| {
        let first = near.exchange(&[]);
        let _another = End::client(&client, "server");
        let second = near.exchange(&with_cookie(&End::server(&picky).exchange(&first)));
        [&first[..], &second[6..]].map(|hello| within(TOKEN, read_hello(&client, hello).0))
    };

    let mut watched = End::client(&client, "other");
    let start = || {
        Ok(ClientConnection::new(
            client.client.clone(),
            "server".try_into().unwrap(),
        ))
    };
    watched.connection = watched.handshake.drive(start).unwrap().unwrap().into();
    let [first, second] = tokens_of_both(watched);
    assert!(first.len() == 22 && second == first);

    let [first, second] = tokens_of_both(End::client(&client, "server"));
    assert!(first.len() == 22 && second.is_empty());
    assert!(!has_token(&client, "server"));
}

/// The HelloRetryRequest at the start of `flight`, with a cookie added.
fn with_cookie(flight: &[u8]) -> Vec<u8> {
    const COOKIE: [u8; 7] = [0, 44, 0, 3, 0, 1, 7];
    let mut record = [&flight[..5 + usize::from(flight[4])], &COOKIE].concat();
    // The last bytes of the lengths of the record, the message and the extensions.
    for place in [4, 8, 80] {
        record[place] += COOKIE.len() as u8;
    }
    record
}

#[test]
fn a_wrong_clock_does_not_mark_a_clients_hellos() {
    let pki = Pki::new();
    let server = pki.side("server", |builder| builder);
    let stated =
        |client: &Side| weftls_looma::stated_clock(hello_to(client, "anywhere").0).unwrap();
    let mut withheld = HashSet::new();
    for (error, auths) in [
        (150, LOOMA),
        (-150, LOOMA),
        (600, ML_DSA),
        (-86_400, ML_DSA),
    ] {
        let client = pki.side("client", |builder| builder.clock(TestClock::off_by(error)));
        connect(&client, &server).auths();
        assert_eq!(connect(&client, &server).auths(), auths);
        if auths == LOOMA {
            let apart = stated(&client)
                .elapsed()
                .unwrap_or_else(|ahead| ahead.duration());
            assert!(apart.as_secs() < 90, "{apart:?}");
        } else {
            withheld.insert(stated(&client));
        }
    }
    assert_eq!(withheld.len(), 1);
}

#[test]
fn a_time_that_was_withheld_is_not_reported_as_the_clients() {
    let pki = Pki::new();
    let client = pki.side("client", |builder| builder.clock(TestClock::off_by(600)));
    let server = pki.side("server", |builder| builder.client_auth(false));
    let has_clock = || {
        connect(&client, &server)
            .server
            .unwrap()
            .peer_clock()
            .is_some()
    };
    assert_eq!([has_clock(), has_clock()], [true, false]);
}

/// A hello with a fresh key share, and these schemes and `certificate_authorities`.
fn forge(model: &Side, schemes: Vec<u16>, names: Vec<DistinguishedName>) -> Vec<u8> {
    let mut side = model.clone();
    let mut config = Arc::make_mut(&mut side.client).dangerous();
    config.set_certificate_verifier(Arc::new(Forger { schemes, names }));
    first_hello(&side)
}

#[derive(Debug)]
struct Forger {
    schemes: Vec<u16>,
    names: Vec<DistinguishedName>,
}

impl ServerCertVerifier for Forger {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        unreachable!("it only writes hellos")
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        unreachable!("it only writes hellos")
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        unreachable!("it only writes hellos")
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.schemes.iter().map(|value| (*value).into()).collect()
    }

    fn root_hint_subjects(&self) -> Option<&[DistinguishedName]> {
        (!self.names.is_empty()).then_some(&self.names)
    }
}

/// Keeps the `certificate_authorities` of a CertificateRequest.
#[derive(Debug, Default)]
struct NameRecorder(Mutex<Vec<DistinguishedName>>);

impl ResolvesClientCert for NameRecorder {
    fn resolve(&self, names: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        *self.0.lock().unwrap() = names.iter().map(|name| name.to_vec().into()).collect();
        None
    }

    fn has_certs(&self) -> bool {
        true
    }
}
