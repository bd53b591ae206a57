//! The X.509-SVID rules, and bundles that are tied to a trust domain.

use weftls_pki::Certificate;

use super::handmade::*;
use super::*;

#[test]
fn a_spiffe_id_counts_only_in_a_proper_svid() {
    let top = Party::root("root", &[ca(None)]);
    let id = "spiffe://shop/a";
    for (uris, usage, counting) in [
        (&[id][..], DIGITAL_SIGNATURE, &[id][..]),
        (&[id], DIGITAL_SIGNATURE | KEY_CERT_SIGN, &[]),
        (&[id], DIGITAL_SIGNATURE | CRL_SIGN, &[]),
        (&[id, "spiffe://shop/b"], DIGITAL_SIGNATURE, &[]),
        (&[id, "urn:a"], DIGITAL_SIGNATURE, &["urn:a"]),
        (&["spiffe://shop"], DIGITAL_SIGNATURE, &[]),
        (&["spiffe://shop/"], DIGITAL_SIGNATURE, &[]),
        (&["spiffe:///shop/a"], DIGITAL_SIGNATURE, &[]),
        (
            &["spiffe://a-b.c/d"],
            DIGITAL_SIGNATURE,
            &["spiffe://a-b.c/d"],
        ),
        (&["SPIFFE://bank@shop/a"], DIGITAL_SIGNATURE, &[]),
        (&["spiffe:bank/x://shop/a"], DIGITAL_SIGNATURE, &[]),
        (
            &["urn:a", "urn:b"],
            DIGITAL_SIGNATURE | CRL_SIGN,
            &["urn:a", "urn:b"],
        ),
    ] {
        let names = alt_names(&Vec::from_iter(uris.iter().map(|it| uri(it))));
        let leaf =
            Certificate::from_der(&top.issue("leaf", &[names, key_usage(usage)]).der).unwrap();
        assert_eq!(Vec::from_iter(leaf.identifying_uris()), counting);
    }
    let of_ca = top.issue("middle", &[ca(None), alt_names(&[uri(id)])]);
    let of_ca = Certificate::from_der(&of_ca.der).unwrap();
    assert_eq!(of_ca.identifying_uris().count(), 0);
}

#[test]
fn each_bundle_vouches_only_for_its_trust_domain() {
    let (ours, theirs) = (root("ours"), root("theirs"));
    let trust = ours.trust().federate("bank", theirs.trust()).unwrap();
    let tied = trust.clone().for_trust_domain("spiffe://shop").unwrap();
    assert_eq!(trust.subjects().len(), 2);
    for (ca, uris, admitted) in [
        (&ours, &["spiffe://shop/a"][..], [true, true]),
        (&ours, &[], [true, true]),
        (&ours, &["spiffe://third/a"], [true, false]),
        (&ours, &["spiffe://BANK/a"], [false, false]),
        (&theirs, &["spiffe://bank/a"], [true, true]),
        (&theirs, &["spiffe://shop/a"], [false, false]),
        (&theirs, &["spiffe://bank.shop/a"], [false, false]),
        (
            &theirs,
            &["spiffe://bank/a", "spiffe://shop/a"],
            [false, false],
        ),
        (&theirs, &[], [false, false]),
    ] {
        let request = uris
            .iter()
            .copied()
            .fold(Request::new("billing").danger_any_spiffe_id(), Request::uri);
        let identity = ca.issue(&request).unwrap();
        let outcomes = [&trust, &tied].map(|trust| verify(trust, &identity).is_ok());
        assert_eq!(outcomes, admitted, "{uris:?}");
    }
    refused(verify(&trust, &leaf(&theirs, "a")), &["trust domain bank"]);
    let alone = ours.trust().for_trust_domain("shop").unwrap();
    let third = ours.issue(&Request::new("a").uri("spiffe://third/a"));
    refused(verify(&alone, &third.unwrap()), &["third"]);
    refused(tied.federate("Shop", theirs.trust()), &["two bundles"]);
    refused(
        trust.for_trust_domain("shop/a"),
        &["not a SPIFFE trust domain"],
    );
}

#[test]
fn a_bundle_for_our_own_trust_domain_is_named_as_what_shuts_our_ca_out() {
    let ours = root("ours");
    let trust = ours.trust().federate("shop", root("old").trust()).unwrap();
    let request = Request::new("billing").uri("spiffe://shop/billing");
    let (own, stranger) = (
        ours.issue(&request).unwrap(),
        root("other").issue(&request).unwrap(),
    );
    let cause = ["our own CA", "trust domain shop"];
    refused(verify(&trust, &own), &cause);
    refused(trust.check_own(&own, None, UnixTime::now()), &cause);
    refused(
        verify(&trust, &stranger),
        &["unknown issuer", "trust domain shop"],
    );
    trust
        .check_own(&leaf(&ours, "web"), None, UnixTime::now())
        .unwrap();
}

#[test]
fn a_partner_gives_no_name_but_the_spiffe_id_and_can_revoke_it() {
    let theirs = root("theirs");
    let trust = root("ours")
        .trust()
        .federate("bank", theirs.trust())
        .unwrap();
    let request = Request::new("billing").organizational_unit("admins");
    let request = request.ip([10, 0, 0, 1]).uri("spiffe://bank/a");
    let identity = theirs.issue(&request).unwrap();
    let verified = verify(&trust, &identity).unwrap();
    assert!(!verified.vouches_for_hosts() && !verified.vouches_for_every_name());
    let peer = verified.peer(&identity.chain()[0]).unwrap();
    assert_eq!(peer.uris(), ["spiffe://bank/a"]);
    assert!(peer.common_name().is_none() && peer.organizational_units().is_empty());
    assert!(peer.dns_names().is_empty() && peer.ip_addresses().is_empty());

    let list = theirs.crl(&[identity.leaf()]).unwrap();
    let trust = trust.with_crl_bytes("bank.crl", list.as_bytes()).unwrap();
    refused(verify(&trust, &identity), &["revoked"]);

    let bundled = theirs.root().to_pem() + &list;
    let bundled = Trust::from_bytes("bank.crt", bundled.as_bytes()).unwrap();
    let trust = root("ours").trust().federate("bank", bundled).unwrap();
    refused(verify(&trust, &identity), &["revoked"]);
}
