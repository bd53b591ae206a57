//! The check of our own chain agrees with what a peer does.

use weftls_pki::{Error, OwnChain};

use super::handmade::*;
use super::*;

fn check_own(trust: &Trust, leaf: &Party, rest: &[Party]) -> Result<OwnChain, Error> {
    let chain = leaf.pem() + &String::from_iter(rest.iter().map(Party::pem));
    let key = leaf.key.to_pem();
    let identity = Identity::from_bytes("tls.crt", chain.as_bytes(), "tls.key", key.as_bytes());
    trust.check_own(&identity.unwrap(), Some(Usage::Client), UnixTime::now())
}

#[test]
fn what_every_peer_refuses_fails_whatever_roots_we_have() {
    let top = Party::root("root", &[ca(None)]);
    let good = top.issue("leaf", &[]);
    let mut version_1 = good.clone();
    version_1.der = top.sign(&good.body(&top.name, None));
    let below = |extension: Vec<u8>| {
        let middle = top.issue("middle", &[ca(None), extension]);
        (
            middle.issue("leaf", &[alt_names(&[dns("a")])]),
            vec![middle],
        )
    };
    let middle = top.issue("middle", &[ca(None)]);
    let alone = |leaf| (leaf, Vec::new());
    for ((leaf, rest), cause) in [
        (alone(version_1), "version 3"),
        (alone(Party::root("pinned", &[ca(None)])), "CA certificate"),
        (alone(good.expired(&top)), "expired"),
        (alone(top.issue("leaf", &[only_for(SERVERS)])), "TLS client"),
        (
            alone(top.issue("leaf", &[key_usage(0x20)])),
            "digitalSignature",
        ),
        (
            alone(top.issue("leaf", &[extension(99, true, &[5, 0])])),
            "critical",
        ),
        (below(only_for(SERVERS)), "TLS client"),
        (below(permit(&dns("b"))), "DNS:a"),
        (below(key_usage(CRL_SIGN)), "not allowed to sign"),
        (
            (middle.issue("leaf", &[]), vec![middle.expired(&top)]),
            "expired",
        ),
    ] {
        refused(check(&trusting(&[&top]), &leaf, &rest), &[cause]);
        for trust in [trusting(&[&top]), root("of clients").trust()] {
            refused(check_own(&trust, &leaf, &rest), &[cause]);
        }
    }

    assert!(
        check_own(&trusting(&[&top]), &good, &[])
            .unwrap()
            .warnings
            .is_empty()
    );
    let elsewhere = check_own(&root("of clients").trust(), &good, &[]).unwrap();
    assert!(elsewhere.warnings[0].contains("peers need other roots"));
    let revoked = trusting(&[&top]).with_crl_bytes("ca.crl", &top.list(&top.name, true, &[]));
    refused(check_own(&revoked.unwrap(), &good, &[]), &["revoked"]);
}

#[test]
fn an_expired_certificate_that_no_path_needs_does_not_count() {
    let [old, new] = ["old", "new"].map(|name| Party::root(name, &[ca(None)]));
    let cross = old.certify(&new, &[ca(None)]).expired(&old);
    let middle = new.issue("middle", &[ca(None)]);
    let leaf = middle.issue("leaf", &[]);
    let rest = [middle.expired(&new), middle, cross];
    for trust in [
        trusting(&[&new]),
        trusting(&[&old, &new]),
        root("of clients").trust(),
    ] {
        assert!(check_own(&trust, &leaf, &rest).unwrap().not_after > from_now(DAY));
    }
    refused(check_own(&trusting(&[&old]), &leaf, &rest), &["expired"]);
}

#[test]
fn the_expiry_is_that_of_the_path_that_lasts_longest() {
    let end = from_now(HOUR);
    let top = Authority::new_root(&Request::new("root").valid_between(unix(0), end)).unwrap();
    let identity = top.issue(&Request::new("leaf").valid_between(unix(0), from_now(DAY)));
    let own = top
        .trust()
        .check_own(&identity.unwrap(), None, UnixTime::now());
    assert_eq!(own.unwrap().not_after, end);

    let lasting = root("root");
    let brief = lasting.issue(&Request::new("leaf").valid_between(from_now(-60), end));
    let verified = verify(&lasting.trust(), &brief.unwrap());
    assert_eq!(verified.unwrap().not_after(), end);

    let top = Party::root("root", &[ca(None)]);
    let identity = top.issue("leaf", &[]);
    let file = identity.pem() + &identity.key.to_pem();
    let identity = Identity::from_bytes("a", file.as_bytes(), "a", file.as_bytes()).unwrap();
    let in_2020 = unix(1_600_000_000);
    let own = trusting(&[&top.expired(&top), &top]).check_own(&identity, None, in_2020);
    assert_eq!(own.unwrap().not_after, identity.not_after());
}

#[test]
fn a_classical_ca_that_only_the_bundle_shows_draws_a_warning() {
    let top = Authority::generate("root", Algorithm::Ed25519).unwrap();
    let middle = top.intermediate(&Request::new("middle")).unwrap();
    let full = leaf(&middle, "leaf");
    let bare = Identity::new(full.chain()[..1].to_vec(), full.signing_key()).unwrap();
    let own = bundle(&[&top, &middle]).check_own(&bare, None, UnixTime::now());
    assert!(own.unwrap().warnings[0].contains("require post-quantum"));
}
