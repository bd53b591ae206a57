//! Revoking in a running service.

use super::*;

pub(super) fn revoking_one_certificate_ends_its_enrolment(store: Store) {
    let ca = Ca::new(store);
    let service = ca.serve("");
    let (first, neighbour) = (service.join("--name web"), service.join("--name web"));
    let (replaced, thief) = (service.renew(&first), service.renew(&first));
    let owner = service.renew(&replaced);

    let serial = replaced.leaf().serial();
    ca.ca(&format!("revoke --serial {serial} --reason superseded"));
    service.try_renew(&replaced).is_refusal(403, "revoked");
    let thief = service.renew(&thief);

    let fetch = |tag: &str| {
        let head = format!("GET {} HTTP/1.1\r\nIf-None-Match: {tag}", wire::CRLS);
        service.send(None, &head, b"")
    };
    let head = fetch("\"none\"").head;
    let tag = head
        .lines()
        .find_map(|line| line.strip_prefix("etag: "))
        .unwrap();
    assert_eq!(fetch(tag).status, 304);

    let serial = owner.leaf().serial();
    ca.ca(&format!("revoke --serial {serial} --reason key-compromise"));
    assert_eq!(fetch(tag).status, 200);
    for holder in [&first, &owner, &thief] {
        service.try_renew(holder).is_refusal(403, "revoked");
        contains(&service.judge(holder).unwrap_err(), &["revoked"]);
    }
    service.judge(&service.renew(&neighbour)).unwrap();
    assert_eq!(
        ca.inspect("ca/ca.crl")[0]["revoked"]
            .as_array()
            .unwrap()
            .len(),
        5
    );

    let logged = service
        .process
        .log("certificate revoked", &thief.leaf().serial());
    assert_eq!(
        [&logged["subject"], &logged["reason"]],
        ["CN=web", "key-compromise"]
    );
    contains(logged["who"].as_str().unwrap(), &["uid "]);
}

pub(super) fn a_revoked_name_is_barred_until_lifted(store: Store) {
    let ca = Ca::new(store);
    let service = ca.serve("");
    for (name, which) in [("web", "--name web"), ("db", "--uri spiffe://a/db")] {
        let names = format!("token --name {name} --uri spiffe://a/{name} --uses 9");
        let (token, stolen) = (ca.ca(&names), key());
        let holder = service.identity(service.enrol(&token, &request(&stolen)), &stolen);
        ca.ca(&format!("revoke {which}"));
        service.try_renew(&holder).is_refusal(403, "revoked");
        service
            .enrol(&token, &request(&key()))
            .is_refusal(403, "is barred");
        ca.refuses(&names, &["is barred"]);
        contains(&ca.ca("bar"), &[name]);

        ca.ca(&format!("bar --lift {which}"));
        service.try_renew(&holder).is_refusal(403, "revoked");
        service
            .enrol(&token, &request(&stolen))
            .is_refusal(403, "revoked");
        service.enrol(&token, &request(&key())).leaf();
    }
    assert_eq!(ca.ca("bar"), "");
}

pub(super) fn no_renewal_slips_past_a_revocation(store: Store) {
    let ca = Ca::new(store);
    let service = ca.serve("");
    let first = service.join("--name web");
    let renewed = || {
        service
            .process
            .metric(r#"ca_requests_total{operation="renew",result="issued""#)
    };
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| eventually("a refusal", || service.try_renew(&first).status == 403));
        }
        eventually("renewals are under way", || renewed() >= 3.0);
        ca.ca(&format!("revoke --serial {}", first.leaf().serial()));
    });
    assert_eq!(ca.states("web"), vec!["revoked"; renewed() as usize + 1]);
}

pub(super) fn a_revocation_outlasts_the_grace_and_pruning(store: Store) {
    let ca = Ca::new(store);
    let lenient = ca.serve("--valid-for 1s --renew-after-expiry 1h");
    let (sleeper, stolen) = (
        lenient.join("--name sleeper"),
        lenient.join("--name stolen"),
    );
    let thief = lenient.renew(&stolen);
    eventually("all expire", || ca.states("stolen") == ["expired"; 2]);
    lenient.outlast_stalls();
    ca.serve("")
        .try_renew(&sleeper)
        .is_refusal(403, "too long ago");

    ca.ca(&format!("revoke --serial {}", stolen.leaf().serial()));
    ca.ca("bar --name other");
    contains(&ca.ca("prune"), &["0 record(s)"]);
    lenient.try_renew(&thief).is_refusal(403, "revoked");
    let awake = lenient.renew(&sleeper);

    eventually("it expires again", || {
        ca.states("sleeper") == ["expired"; 2]
    });
    ca.ca("prune --keep 0s --force");
    assert!(ca.states("sleeper").is_empty());
    lenient.try_renew(&awake).is_refusal(403, "not enrolled");
    lenient.try_renew(&thief).is_refusal(403, "revoked");
    contains(&ca.ca("bar"), &["other"]);
}

#[test]
fn the_service_replaces_its_own_certificate_and_its_list() {
    let ca = Ca::new(Store::Directory);
    let service = ca.serve("");
    let own = || service.send(None, "GET / HTTP/1.1", b"").server.unwrap();
    let first = own();
    Bundle::default().check_service(&first, &[], None).unwrap();
    ca.ca(&format!("revoke --serial {}", first.serial()));
    eventually("a new certificate", || own() != first);

    let names_it = || {
        let described = ca.run("inspect ca/ca.crl").stdout;
        String::from_utf8_lossy(&described).contains(&first.serial())
    };
    fs::remove_file(ca.path("ca/ca.crl")).unwrap();
    eventually("a lost list is rebuilt", names_it);
    ca.ca("crl --valid-for 1s");
    let signings = || service.process.logs("revocation lists signed").len();
    eventually("a list that is due is replaced", || signings() == 2);
    assert!(names_it());
}
