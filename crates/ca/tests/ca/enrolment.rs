//! What the online CA asks before it issues, and what its clients may conclude of it.

use std::fs;

use weftls_ca::CaDirectory;
use weftls_ca::directory::{Applicant, Refusal, Terms};
use weftls_pki::online::{self, Bundle};
use weftls_pki::{Certificate, PrivateKey};

use super::*;

#[test]
fn only_the_service_of_the_pinned_issuer_passes_for_it() {
    let scratch = tempfile::tempdir().unwrap();
    let top = CaDirectory::create(scratch.path().join("top"), &Request::new("top")).unwrap();
    let [ours, sibling] = ["ours", "sibling"]
        .map(|name| (top.intermediate(&Request::new(name), scratch.path().join(name))).unwrap());
    let names = Request::new("ca.internal");
    let service = |ca: &CaDirectory| {
        ca.service_identity(&names, Duration::from_secs(60))
            .unwrap()
    };
    let (known, pin) = (
        [ours.chain(), sibling.chain()].concat(),
        online::key_hash(ours.certificate()),
    );
    let check = |leaf: &Certificate| Bundle::default().check_service(leaf, &known, Some(&pin));

    check(service(&ours).leaf()).unwrap();
    refused(check(service(&sibling).leaf()), &["not our issuing CA"]);

    let request = online::nameless_request(&PrivateKey::generate(Algorithm::Ed25519).unwrap());
    let (request, mut terms) = (request.unwrap(), Terms::default());
    terms.renew_unenrolled = true;
    let ask = |applicant, quota| ours.enrol(&applicant, &request, &terms, |_| quota);
    let workload = ask(Applicant::vouched(names.clone()), true)
        .unwrap()
        .certificate;
    refused(check(&workload), &["id-kp-cmcRA"]);
    let own = service(&ours).leaf().clone();
    ours.record_service(&own).unwrap();
    refused(ask(Applicant::Holder(own), true), &["the service's own"]);
    let below = ours.intermediate(&Request::new("below"), scratch.path().join("below"));
    let below = Applicant::Holder(below.unwrap().certificate().clone());
    refused(ask(below, true), &["only leaves"]);
    refused(ask(Applicant::Holder(workload), true), &["is a pod's"]);
    let (pod, account) = (Applicant::vouched(names), |name: &str| {
        name == "CN=ca.internal"
    });
    ours.enrol(&pod, &request, &terms, account).unwrap();
    let own_key = PrivateKey::from_file(scratch.path().join("ours/ca.key")).unwrap();
    let replayed = online::nameless_request(&own_key).unwrap();
    let renewed = ours.enrol(&pod, &replayed, &terms, account);
    refused(renewed, &["the key of a CA"]);
    let over_quota = ask(pod, false);
    assert!(matches!(over_quota, Err(Refusal::Excessive(_))));
}

#[test]
fn a_crash_between_the_two_renames_of_a_rotation_leaves_the_old_ca() {
    let scratch = tempfile::tempdir().unwrap();
    let (path, next) = (scratch.path().join("ca"), scratch.path().join("next"));
    let old = CaDirectory::create(&path, &Request::new("old")).unwrap();
    old.intermediate(&Request::new("next"), &next).unwrap();
    old.rotate(&next, Duration::ZERO).unwrap();
    fs::write(path.join("ca.crt"), old.certificate().to_pem()).unwrap();

    let reopened = CaDirectory::open(&path).unwrap();
    assert_eq!(reopened.certificate(), old.certificate());
    reopened.rotate(&next, Duration::ZERO).unwrap();
    let rotated = CaDirectory::open(&path).unwrap();
    assert_eq!(rotated.certificate().subject(), "CN=next");
    assert_eq!(rotated.published().unwrap().lists.len(), 2);
}
