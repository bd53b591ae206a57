//! Endpoints that share keys and roots, and differ in their rules.

use weftls::pki::{Algorithm, Usage};
use weftls::rustls::pki_types::UnixTime;
use weftls::{Auth, Builder, Endpoint, Looma, Require};

use crate::support::*;

fn only(name: &'static str, keys: &Endpoint) -> Builder {
    let view = keys.view().resumption(true);
    view.admit(move |peer| peer.common_name() == Some(name))
}

#[test]
fn a_session_of_one_view_does_not_pass_the_rule_of_another() {
    let pki = Pki::new();
    let keys = pki.builder("server").build().unwrap();
    let [open, closed] = ["client", "other"].map(|name| Side::new(only(name, &keys)));
    let client = pki.side("client", |builder| builder.resumption(true));

    assert_eq!(connect(&client, &open).auths(), LOOMA);
    assert_eq!(connect(&client, &open).auths().0, Auth::Resumed);
    connect(&client, &closed).server_refuses("no access rule admits");
    let stats = keys.stats();
    assert!(stats.signed_ready + stats.signed_seed > 0, "one pool");
}

#[test]
fn views_follow_a_reload_and_judge_a_chain_again() {
    let (pki, other) = (Pki::new(), Pki::new());
    let keys = pki.builder("server").build().unwrap();
    let [open, closed] = ["client", "other"].map(|name| only(name, &keys).build().unwrap());
    let client = pki.identity("client");
    let admits = |view: &Endpoint, chain| {
        let checked = view.recheck_peer(chain, Usage::Client, UnixTime::now());
        checked.is_ok()
    };
    assert!(admits(&open, client.chain()));
    assert!(!admits(&closed, client.chain()) && !admits(&open, &[]));

    let replacement = other.credentials(&other.identity("server"));
    keys.reload(replacement).unwrap();
    assert!(!admits(&open, client.chain()));
}

#[test]
fn a_view_presents_only_what_its_own_policy_allows() {
    let pki = Pki::new();
    let keys = pki.builder("client").build().unwrap();
    let anonymous = Side::new(keys.view().anonymous(true));
    connect(&anonymous, &pki.side("server", |builder| builder)).server_refuses("no certificate");
    assert!(keys.view().looma(Looma::Off).build().is_err());

    let classical = Pki::of(Algorithm::EcdsaP256).builder("server");
    let keys = classical.require(Require::Any).build().unwrap();
    assert!(keys.view().require(Require::PqKex).build().is_ok());
    assert!(keys.view().build().is_err());
}

#[test]
fn a_view_and_its_configurations_take_under_8_kib() {
    let keys = Pki::new().builder("server").build().unwrap();
    let before = crate::counting::BYTES.get();
    let view = only("client", &keys).build().unwrap();
    let _configurations = (view.client_config(), view.server_config());
    let used = crate::counting::BYTES.get() - before;
    assert!(used < 8 << 10, "{used} bytes");
}
