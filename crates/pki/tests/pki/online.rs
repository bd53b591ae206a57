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
