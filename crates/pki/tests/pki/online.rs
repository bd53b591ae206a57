//! What a client of the online CA may conclude from what it is sent.

use weftls_pki::Certificate;
use weftls_pki::online::{self, Bundle};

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
fn a_bundle_is_signed_data_of_a_bounded_size() {
    let ca = Authority::generate("root", Algorithm::Ed25519).unwrap();
    let lists = online::RevocationList::all_in("crl", ca.crl(&[]).unwrap().as_bytes()).unwrap();
    let with = |count| Bundle::of_lists(vec![lists[0].clone(); count]).to_der();
    assert_eq!(Bundle::from_der(&with(768)).unwrap().lists().len(), 768);
    refused(Bundle::from_der(&with(769)), &["more than 768"]);

    let mut enveloped = with(1);
    let signed_data = enveloped.windows(3).position(|it| it == [1, 7, 2]).unwrap();
    enveloped[signed_data + 2] = 3;
    refused(Bundle::from_der(&enveloped), &["PKCS#7"]);
}

#[test]
fn a_chain_has_every_intermediate_and_no_root_or_link_and_ends() {
    let top = root("root");
    let upper = top.intermediate(&Request::new("upper")).unwrap();
    let lower = upper.intermediate(&Request::new("lower")).unwrap();
    let identity = leaf(&lower, "leaf");
    let expected = [identity.leaf(), lower.certificate(), upper.certificate()];
    let link = upper.link_issuer(lower.certificate()).unwrap();
    let bundle = sent(&[top.root(), expected[1], expected[2], &link]);
    let chain = bundle.chain_of(identity.leaf()).unwrap();
    assert_eq!(Vec::from_iter(&chain), expected);
    refused(sent(&[&link]).chain_of(identity.leaf()), &["is unknown"]);

    let [a, b] = ["a", "b"].map(Party::uncertified);
    let circle = [
        a.certify(&b, &[ca(None)]),
        b.certify(&a, &[ca(None)]),
        a.issue("leaf", &[]),
    ];
    let [b, a, leaf] = circle.map(|it| Certificate::from_der(&it.der).unwrap());
    assert_eq!(sent(&[&a, &b]).chain_of(&leaf).unwrap().len(), 7);
}

#[test]
fn a_list_names_only_a_serial_number_of_its_own_issuer() {
    let [own, other] = ["own", "other"].map(|name| Party::root(name, &[ca(None)]));
    let names = |issuer: &Party, revokes| {
        let list = online::RevocationList::from_der(&own.list(&own.name, revokes, &[])).unwrap();
        list.names(&Certificate::from_der(&issuer.issue("leaf", &[]).der).unwrap())
    };
    assert!(names(&own, true) && !names(&own, false) && !names(&other, true));
}

/// RFC 5280, section 5.1.2.6.
#[test]
fn a_list_with_no_entries_has_no_empty_sequence_for_them() {
    let ca = Authority::generate("root", Algorithm::Ed25519).unwrap();
    let der = to_der(&ca.crl(&[]).unwrap());
    // They would stand between the second time and the extensions.
    assert!(!der.windows(4).any(|it| it == b"Z\x30\x00\xa0"));
}
