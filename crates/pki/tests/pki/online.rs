//! What a client of the online CA may conclude from what it is sent, and what the CA asks first.

use std::fs;

use weftls_pki::directory::{Applicant, Refusal, Terms};
use weftls_pki::online::{self, Bundle};
use weftls_pki::{CaDirectory, Certificate, PrivateKey};

use super::handmade::*;
use super::*;

fn sent(certificates: &[&Certificate]) -> Bundle {
    let bundle = Bundle::of_certificates(certificates.iter().copied().cloned());
    Bundle::from_der(&bundle.to_der()).unwrap()
}

#[test]
fn the_sets_of_a_bundle_are_sorted_as_der_demands() {
    let cas = ["a much longer name", "b", "a"].map(root);
    let roots = sent(&cas.each_ref().map(Authority::root));
    let roots: Vec<&[u8]> = (roots.certificates().iter())
        .map(|root| &root.der()[..])
        .collect();
    assert!(roots.len() == 3 && roots.is_sorted());

    let crl =
        |ca: &Authority| online::RevocationList::all_in("crl", ca.crl(&[]).unwrap().as_bytes());
    let mut crls: Vec<_> = cas.iter().flat_map(|ca| crl(ca).unwrap()).collect();
    let first = Bundle::of_lists(crls.clone()).to_der();
    crls.reverse();
    assert_eq!(Bundle::of_lists(crls).to_der(), first);
}

#[test]
fn a_new_root_counts_only_through_links_from_a_trusted_one() {
    let [first, second, third, stranger] = ["first", "second", "third", "stranger"].map(root);
    let link = |from: &Authority, to: &Authority| from.link_root(to.root()).unwrap();
    let (one, two) = (link(&first, &second), link(&second, &third));
    let trusted = [first.root().clone()];
    let pin = online::sha256(first.root().der());
    assert_eq!(online::fingerprint(first.root()), pin);
    let vouched = |all: &[&Certificate]| sent(all).vouched_roots(&trusted);

    let all = [third.root(), stranger.root(), &two, &one];
    assert_eq!(vouched(&all), [third.root().clone()]);
    assert_eq!(vouched(&all[..3]), []);
    assert_eq!(vouched(&[second.root(), &link(&stranger, &second)]), []);
    assert_eq!(vouched(&[second.root(), &link(&second, &first)]), []);
    // A link for the next issuing CA is made by the online key.
    let next_issuer = first.link_issuer(second.root()).unwrap();
    assert_eq!(vouched(&[second.root(), &next_issuer]), []);
}

#[test]
fn a_link_and_its_root_have_to_be_whole_signed_and_in_force() {
    let [old, new] = ["old", "new"].map(|name| Party::root(name, &[ca(None)]));
    let marks = [
        ca(None),
        only_for(27),
        alt_names(&[uri("urn:weftls:next-root")]),
    ];
    let is_vouched = |root: &Party, link: &Party| {
        let [old, root, link] =
            [&old, root, link].map(|it| Certificate::from_der(&it.der).unwrap());
        sent(&[&root, &link]).vouched_roots(&[old]) == [root]
    };
    let link = old.certify(&new, &marks);
    assert!(is_vouched(&new, &link));

    for missing in 0..marks.len() {
        let mut marks = marks.to_vec();
        marks.remove(missing);
        assert!(!is_vouched(&new, &old.certify(&new, &marks)), "{missing}");
    }
    assert!(!is_vouched(&new, &link.expired(&old)));
    assert!(!is_vouched(&new, &link.forged()));
    assert!(!is_vouched(&new.forged(), &link));
    assert!(!is_vouched(&Party::root("new", &[ca(None)]), &link));
    let mut renamed = new.clone();
    renamed.name = name("other");
    assert!(!is_vouched(&renamed.certify(&renamed, &[ca(None)]), &link));
}

#[test]
fn an_intermediate_cannot_replace_the_roots() {
    let (real, forged) = (root("real"), root("forged"));
    let online = real.intermediate(&Request::new("online")).unwrap();
    let (own, link) = (
        online.certificate(),
        online.link_root(forged.root()).unwrap(),
    );
    for trusted in [&[real.root()][..], &[real.root(), own]] {
        let trusted = sent(trusted).certificates().to_vec();
        assert_eq!(
            sent(&[own, forged.root(), &link]).vouched_roots(&trusted),
            []
        );
    }
    // Nor where peers trust it with no root above it.
    let alone = [own.clone()];
    let vouched = sent(&[own, forged.root(), &link]).vouched_roots(&alone);
    assert_eq!(vouched, alone);
}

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
