use std::time::Duration;

use rustls::NamedGroup;
use rustls::pki_types::ServerName;
use weftls_looma::Introduction;

use super::client::{Draft, KnownServers};
use super::server::{KnownClients, MAX_CLIENTS};
use super::*;

const ALICE: InstanceId = InstanceId::from_bytes([1; 32]);
const BOB: InstanceId = InstanceId::from_bytes([2; 32]);
const SHARE: &[u8] = b"share";
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

fn name() -> ServerName<'static> {
    "server".try_into().unwrap()
}

fn spend(client: &KnownServers, id: InstanceId) -> Option<Token> {
    Draft::start(&name(), None);
    Draft::add_share(NamedGroup::X25519, SHARE);
    client.spend(Draft::take().unwrap(), id)
}

fn introduce(client: &KnownServers, now: Duration) -> Introduction {
    client.introduce(name(), ALICE, now).unwrap()
}

fn acquainted() -> (KnownServers, KnownClients) {
    let (client, server) = (KnownServers::new(), KnownClients::new());
    server.meet(ALICE, &introduce(&client, Duration::ZERO), Duration::ZERO);
    (client, server)
}

/// Computed with Python's `hmac`.
#[test]
fn a_known_answer() {
    let token = Series::new(&[7; 16], &ALICE).token(258, SHARE);
    assert_eq!(token.tag, 0x7bf9_f47f_5815_f911);
    assert_eq!(u64::from_be_bytes(token.proof), 0x1b4d_55de_25f9_465a);
}

#[test]
fn only_a_whole_token_is_found_in_a_list() {
    let mut random = fastrand::Rng::with_seed(22);
    for _ in 0..200 {
        let (tag, proof) = (random.u64(..), random.u64(..).to_be_bytes());
        let token = Token { tag, proof };
        let mut list: Vec<_> = token.schemes().collect();
        list.insert(random.usize(..=22), SignatureScheme::ML_DSA_44);
        assert_eq!(Token::find(&list), Some(token));
        assert_eq!(Token::find(&list[2..]), None);
        list.push(0xFE7F.into());
        assert_eq!(Token::find(&list), None);
    }
}

#[test]
fn a_token_serves_once_and_only_with_its_share() {
    let (client, server) = acquainted();
    for round in 0..1000 {
        let token = spend(&client, ALICE).unwrap();
        match round % 3 {
            0 => assert_eq!(server.recognise(token, b"another share"), None),
            _ => assert_eq!(server.recognise(token, SHARE), Some(ALICE)),
        }
        assert_eq!(server.recognise(token, SHARE), None);
    }
    assert_eq!(server.sizes(), (1, 32));
}

#[test]
fn an_introduction_that_arrives_late_revives_no_tag() {
    let (client, server) = acquainted();
    let late = introduce(&client, Duration::ZERO);
    let token = spend(&client, ALICE).unwrap();
    assert_eq!(server.recognise(token, SHARE), Some(ALICE));
    server.meet(ALICE, &late, Duration::ZERO);
    assert_eq!(server.recognise(token, SHARE), None);
}

#[test]
fn hellos_may_be_lost_or_overtaken_and_an_introduction_repairs_a_longer_gap() {
    let (client, server) = acquainted();
    let tokens: Vec<_> = (0..200).map(|_| spend(&client, ALICE).unwrap()).collect();
    let hits = [32, 31, 0, 63, 31, 32, 1, 96].map(|n| server.recognise(tokens[n], SHARE).is_some());
    assert_eq!(hits, [false, true, true, true, false, true, false, false]);
    server.meet(ALICE, &introduce(&client, Duration::ZERO), Duration::ZERO);
    let token = spend(&client, ALICE).unwrap();
    assert_eq!(server.recognise(token, SHARE), Some(ALICE));
    assert!(server.sizes().1 <= 64);
}

#[test]
fn whoever_knows_a_key_cannot_take_over_its_tags() {
    let (client, server) = acquainted();
    server.meet(BOB, &introduce(&client, Duration::ZERO), Duration::ZERO);
    let token = spend(&client, ALICE).unwrap();
    assert_eq!(server.recognise(token, SHARE), Some(ALICE));
}

#[test]
fn a_key_lasts_for_a_day_and_for_one_id() {
    let client = KnownServers::new();
    assert_eq!(spend(&client, ALICE), None);
    let [first, same, next] = [DAY, DAY * 3 / 2, DAY * 2].map(|now| introduce(&client, now));
    assert!(first.key() == same.key() && first.key() != next.key());
    assert_eq!(spend(&client, BOB), None);
    assert!(client.introduce(name(), BOB, DAY * 2).unwrap().key() != next.key());
}

#[test]
fn the_last_numbers_do_not_overflow() {
    let server = KnownClients::new();
    let number = u32::MAX - 1;
    server.meet(ALICE, &Introduction::new([7; 16], number), DAY);
    let token = Series::new(&[7; 16], &ALICE).token(number, SHARE);
    assert_eq!(server.recognise(token, SHARE), Some(ALICE));
    server.meet(ALICE, &Introduction::new([7; 16], u32::MAX), DAY);
    assert_eq!(server.sizes(), (1, 0));
}

#[test]
fn a_server_forgets_its_quietest_clients_when_full_and_silent_ones_after_a_day() {
    let server = KnownClients::new();
    // The last number has no successors to file, which keeps this quick.
    let meet = |key: u128, now| {
        let introduction = Introduction::new(key.to_be_bytes(), u32::MAX - 1);
        server.meet(ALICE, &introduction, now);
    };
    for key in 0..=MAX_CLIENTS as u64 {
        meet(key.into(), Duration::from_millis(key));
    }
    let left = MAX_CLIENTS - MAX_CLIENTS / 8 + 1;
    assert_eq!(server.sizes(), (left, left));
    let [oldest, newest] = [0, MAX_CLIENTS as u128].map(|key| {
        let token = Series::new(&key.to_be_bytes(), &ALICE).token(u32::MAX - 1, SHARE);
        server.recognise(token, SHARE)
    });
    assert_eq!((oldest, newest), (None, Some(ALICE)));
    meet(u128::MAX, DAY * 2);
    assert_eq!(server.sizes(), (1, 1));
}
