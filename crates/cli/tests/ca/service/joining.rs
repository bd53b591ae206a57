//! Who gets a certificate, and with which names.

use super::*;

/// A request in PEM that asks for `names`.
fn asking_for(ca: &Ca, names: Request) -> Vec<u8> {
    names.write_csr(ca.path("csr"), Some(&key())).unwrap();
    ca.read("csr/tls.csr").into()
}

pub(super) fn a_token_fixes_the_names_and_renewal_keeps_them(store: Store) {
    let ca = Ca::new(store);
    let service = ca.serve("--valid-for 2h");
    let first = service.join("--name web --ou shop --ip ::1 --uri spiffe://a/web --no-looma");
    let second = service.renew(&first);
    assert_ne!(first.leaf().spki(), second.leaf().spki());
    for leaf in [first.leaf(), second.leaf()] {
        assert_eq!(leaf.subject(), "OU=shop, CN=web");
        assert_eq!(
            [leaf.dns_names(), leaf.uris()],
            [["web"], ["spiffe://a/web"]]
        );
        assert!(leaf.forbids_looma() && leaf.ip_addresses().len() == 1);
        assert_eq!(
            leaf.not_after().as_secs() - leaf.not_before().as_secs(),
            7500
        );
    }
    service.judge(&second).unwrap();
    let fewer = asking_for(&ca, Request::new("web"));
    assert_eq!(
        service.reenrol(Some(&second), &fewer).leaf().uris().len(),
        1
    );

    let log = &service.process;
    let joined = log.log("certificate issued", &first.leaf().serial());
    contains(
        &ca.ca("tokens"),
        &[&joined["who"].as_str().unwrap()[6..], "spent"],
    );
    let renewed = log.log("certificate issued", &second.leaf().serial());
    contains(renewed["who"].as_str().unwrap(), &[&first.leaf().serial()]);
    assert_eq!(renewed["enrolment"], first.leaf().serial());
    assert_eq!(log.log("connection", "web")["peer_auth"], "ml-dsa-44");
    assert_eq!(
        log.metric(r#"ca_requests_total{operation="renew",result="issued""#),
        2.0
    );
}

pub(super) fn bad_requests_are_refused_and_change_nothing(store: Store) {
    let (ca, foreign) = (Ca::new(store), Ca::new(store));
    let service = ca.serve("");
    let (holder, token) = (service.join("--name db"), ca.ca("token --name web"));
    let state = || (ca.ca("list --json"), ca.ca("tokens"));
    let (before, good) = (state(), request(&key()));

    let wrong = format!("{}AAAAAAAA", &token[..token.len() - 8]);
    service.enrol(&wrong, &good).is_refusal(401, "unknown");
    let other = foreign.ca("token --name web");
    service.enrol(&other, &good).is_refusal(401, "another CA's");
    service
        .enrol(&token[..99], &good)
        .is_refusal(401, "cut short");
    let anonymous = service.send(None, &format!("POST {} HTTP/1.1", wire::ENROLL), &good);
    anonymous.is_refusal(401, "Basic password");
    contains(&anonymous.head, &["www-authenticate: Basic"]);
    service
        .reenrol(None, &good)
        .is_refusal(401, "current certificate");

    let web = || Request::new("web");
    for (names, excess) in [
        (Request::new("admin").common_name_only(), "admin"),
        (web().dns("db"), "db"),
        (web().ip([10, 0, 0, 1]), "10.0.0.1"),
        (web().uri("spiffe://a/db"), "spiffe://a/db"),
        (web().organizational_unit("root"), "root"),
    ] {
        let body = asking_for(&ca, names);
        service.enrol(&token, &body).is_refusal(403, excess);
    }
    let body = asking_for(&ca, web());
    service
        .reenrol(Some(&holder), &body)
        .is_refusal(403, "\"web\"");

    let mut forged = wire::decode(&good).unwrap();
    *forged.last_mut().unwrap() ^= 1;
    let forged = wire::encode(&forged);
    service
        .enrol(&token, forged.as_bytes())
        .is_refusal(400, "signature");
    service.enrol(&token, b"").is_refusal(400, "PKCS#10");
    service.enrol(&token, b"\xff!").is_refusal(400, "base64");
    service
        .enrol(&token, &[b'A'; 200 << 10])
        .is_refusal(413, "128 KiB");
    service
        .send(None, "GET / HTTP/1.1", b"")
        .is_refusal(404, "cacerts");

    assert_eq!(state(), before);
    service.process.log("request refused", "spiffe://a/db");
    assert!(
        !service
            .process
            .process
            .stderr()
            .contains(&token[token.len() - 20..])
    );
    service.enrol(&token, &good).leaf();
}

pub(super) fn a_token_ends_by_use_time_or_withdrawal(store: Store) {
    let ca = Ca::new(store);
    let service = ca.serve("");
    let brief = ca.ca("token --name web --expires-in 1s");
    let (twice, keys) = (ca.ca("token --name web --uses 2"), [key(), key(), key()]);
    let ask = |token, key: usize| service.enrol(token, &request(&keys[key]));
    let (first, second) = (ask(&twice, 0).leaf(), ask(&twice, 1).leaf());
    ask(&twice, 2).is_refusal(401, "spent");
    assert_eq!(
        [ask(&twice, 0).leaf(), ask(&twice, 1).leaf()],
        [first, second]
    );
    assert_eq!(ca.states("web").len(), 2);

    let withdrawn = ca.ca("token --name mail");
    let listed = ca.ca("tokens");
    let line = listed.lines().find(|line| line.ends_with("CN=mail"));
    ca.ca(&format!("withdraw {}", &line.unwrap()[..16]));
    ask(&withdrawn, 2).is_refusal(401, "withdrawn");
    ca.refuses("withdraw 0123", &["no token has the id"]);

    eventually("the token expires", || ca.ca("tokens").contains("expired"));
    ask(&brief, 2).is_refusal(401, "expired at");
    contains(&ca.ca("prune"), &["0 record(s) and 1 token(s)"]);
    ask(&twice, 2).is_refusal(401, "spent");
}

pub(super) fn replicas_that_race_on_a_token_spend_each_use_once(store: Store) {
    let ca = Ca::new(store);
    let replicas = [ca.serve(""), ca.serve("")];
    let race = |token: &str, bodies: Vec<Vec<u8>>| {
        thread::scope(|scope| {
            let racers = (bodies.iter().zip(replicas.iter().cycle()))
                .map(|(body, replica)| scope.spawn(move || replica.enrol(token, body)));
            Vec::from_iter(
                Vec::from_iter(racers)
                    .into_iter()
                    .map(|it| it.join().unwrap()),
            )
        })
    };
    for (name, uses) in [("once", 1), ("thrice", 3)] {
        let token = ca.ca(&format!("token --name {name} --uses {uses}"));
        let replies = race(&token, (0..8).map(|_| request(&key())).collect());
        let count = |status| replies.iter().filter(|it| it.status == status).count();
        assert_eq!((count(200), count(401)), (uses, 8 - uses));
        assert_eq!(ca.states(name).len(), uses);
    }
    let replies = race(&ca.ca("token --name same"), vec![request(&key()); 6]);
    assert!(replies.iter().all(|it| it.leaf() == replies[0].leaf()));
    assert_eq!(ca.states("same").len(), 1);
}

pub(super) fn only_what_was_enrolled_renews_unless_others_are_opted_in(store: Store) {
    let ca = Ca::new(store);
    ca.ca("issue --name web --out web");
    let issued = Identity::from_files(ca.path("web/tls.crt"), ca.path("web/tls.key")).unwrap();
    let twin = weftls_pki::Authority::generate("root", Algorithm::MlDsa44).unwrap();
    let foreign = twin.issue(&Request::new("web")).unwrap();
    let (strict, open) = (ca.serve(""), ca.serve("--renew-unenrolled"));
    strict
        .try_renew(&issued)
        .is_refusal(403, "--renew-unenrolled");
    open.try_renew(&foreign)
        .is_refusal(403, "not enrolled by this CA");

    // Nor does a copy of a recorded certificate with another key in it.
    let (own, mut der) = (key(), issued.leaf().der().to_vec());
    let (old, new) = (issued.leaf().spki(), own.public_key().spki());
    let at = der.windows(old.len()).position(|it| it == old).unwrap();
    der[at..at + old.len()].copy_from_slice(new);
    let copy = Identity::new(vec![der.into()], own.signing_key()).unwrap();
    open.try_renew(&copy)
        .is_refusal(403, "not enrolled by this CA");

    let adopted = strict.renew(&open.renew(&issued));
    ca.ca("revoke --cert web/tls.crt");
    strict.try_renew(&adopted).is_refusal(403, "revoked");
}

#[test]
fn failures_are_limited_but_hold_up_no_neighbour() {
    let ca = Ca::new(Store::Directory);
    let service = ca.serve("");
    let (holder, token) = (service.join("--name db"), ca.ca("token --name web"));
    let body = request(&key());
    // All on one connection, so that they come faster than they are forgiven.
    let guess = format!(
        "POST {} HTTP/1.1\r\nHost: ca\r\nAuthorization: Bearer x",
        wire::ENROLL
    );
    let guesses = || service.send(None, &[guess.as_str(); 35].join("\r\n\r\n"), b"");
    assert!(guesses().body.matches("401 Unauthorized").count() >= 29);
    let throttled = r#"ca_requests_total{operation="join",result="throttled""#;
    eventually("the limit is reached", || {
        service.process.metric(throttled) > 0.0 || guesses().body.contains("retry-after: 1")
    });
    service.enrol(&token, &body).leaf();
    service.renew(&holder);
}

#[test]
fn every_kind_of_key_can_be_the_ca() {
    for algorithm in [
        "lula",
        "fn-dsa-512",
        "slh-dsa-sha2-128f",
        "ml-dsa-87",
        "ecdsa-p256",
    ] {
        let init = format!("init --dir ca --algorithm {algorithm}");
        let ca = Ca::made_by(Store::Directory, &[&init]);
        let service = ca.serve("");
        let holder = service.join("--name web");
        assert_eq!(
            holder.leaf().signature_algorithm().unwrap().name(),
            algorithm
        );
        ca.ca("revoke --name web");
        contains(&service.judge(&holder).unwrap_err(), &["revoked"]);
    }
}

#[test]
fn require_pq_certifies_no_classical_key() {
    let ca = Ca::new(Store::Directory);
    let (token, classical) = (ca.ca("token --name web"), Algorithm::Ed25519);
    let body = request(&PrivateKey::generate(classical).unwrap());
    ca.serve("--require pq")
        .enrol(&token, &body)
        .is_refusal(403, "no ed25519 key");
    ca.serve("").enrol(&token, &body).leaf();
}

#[test]
fn a_token_lets_its_own_hosts_renew_late() {
    let ca = Ca::new(Store::Directory);
    let service = ca.serve("--valid-for 1s");
    let gateway = service.join("--name gateway --renew-after-expiry 2d");
    let other = service.join("--name other");
    contains(&ca.ca("tokens"), &["renews 2days late  CN=gateway"]);
    contains(&ca.ca("tokens --json"), &["172800"]);
    eventually("both expire", || ca.states("other") == ["expired"]);
    service.outlast_stalls();
    service.try_renew(&other).is_refusal(403, "too long ago");
    service.renew(&gateway);
}

#[test]
fn each_path_names_the_methods_that_it_takes() {
    let ca = Ca::new(Store::Directory);
    let service = ca.serve("");
    for (method, path, allowed) in [
        ("GET", wire::ENROLL, "POST"),
        ("PUT", wire::CRLS, "GET, HEAD, POST"),
        ("POST", wire::CACERTS, "GET, HEAD"),
    ] {
        let reply = service.send(None, &format!("{method} {path} HTTP/1.1"), b"");
        reply.is_refusal(405, allowed);
        contains(&reply.head, &[&format!("allow: {allowed}")]);
    }
    // A cache must not hold back a revocation, and a sound replica must not send hosts away.
    let reply = service.send(None, &format!("GET {} HTTP/1.1", wire::CRLS), b"");
    contains(&reply.head, &["cache-control: no-cache"]);
    assert!(!reply.head.contains(wire::STALE));
}
