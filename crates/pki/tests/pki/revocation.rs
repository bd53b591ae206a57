use rustls::CertificateError;

use super::*;

fn with(trust: Trust, crl: &str) -> Trust {
    trust.with_crl_bytes("ca.crl", crl.as_bytes()).unwrap()
}

#[test]
fn any_list_from_the_issuer_revokes_even_with_a_warm_cache() {
    let (ca, other) = (root("root"), root("other"));
    let (stolen, kept, foreign) = (
        leaf(&ca, "stolen"),
        leaf(&ca, "kept"),
        leaf(&other, "foreign"),
    );
    let warm = bundle(&[&ca, &other]);
    verify(&warm, &stolen).unwrap();

    let (old, new) = (
        ca.crl(&[]).unwrap(),
        ca.crl(&[stolen.leaf(), foreign.leaf()]).unwrap(),
    );
    let in_the_bundle = ca.root().to_pem() + &new + &other.root().to_pem();
    for trust in [
        with(warm.clone(), &(old.clone() + &new)),
        with(with(warm.clone(), &new), &old),
        warm.with_crl_bytes("ca.der", &to_der(&new)).unwrap(),
        Trust::from_bytes("ca.crt", in_the_bundle.as_bytes()).unwrap(),
    ] {
        let error = refused(
            verify(&trust, &stolen),
            &["CN=stolen", &stolen.leaf().serial(), "revoked at"],
        );
        assert_eq!(rustls::Error::from(error), CertificateError::Revoked.into());
        verify(&trust, &kept).unwrap();
        // Its own issuer has no list, and another's does not speak for it.
        verify(&trust, &foreign).unwrap();
    }
}

#[test]
fn a_revoked_intermediate_takes_its_leaves_even_if_it_is_in_the_bundle() {
    let top = root("root");
    let middle = top.intermediate(&Request::new("middle")).unwrap();
    let identity = leaf(&middle, "leaf");
    let crl = top.crl(&[middle.certificate()]).unwrap();
    for trust in [top.trust(), bundle(&[&middle, &top])] {
        verify(&trust, &identity).unwrap();
        refused(
            verify(&with(trust, &crl), &identity),
            &["CN=middle", "revoked"],
        );
    }
}

#[test]
fn bundling_a_deeper_intermediate_does_not_hide_a_revocation_above_it() {
    let top = root("root");
    let upper = top.intermediate(&Request::new("upper")).unwrap();
    let lower = upper.intermediate(&Request::new("lower")).unwrap();
    let (identity, trust) = (leaf(&lower, "leaf"), bundle(&[&lower, &upper, &top]));
    verify(&with(trust.clone(), &top.crl(&[]).unwrap()), &identity).unwrap();
    let crl = top.crl(&[upper.certificate()]).unwrap();
    refused(
        verify(&with(trust, &crl), &identity),
        &["CN=upper", "revoked"],
    );
}

#[test]
fn a_stale_list_still_revokes_and_refuses_nobody_else() {
    let ca = root("root");
    let issue = |name| {
        ca.issue(&Request::new(name).valid_between(unix(0), from_now(400 * DAY)))
            .unwrap()
    };
    let (stolen, kept) = (issue("stolen"), issue("kept"));
    let trust = with(ca.trust(), &ca.crl(&[stolen.leaf()]).unwrap());
    let later = from_now(100 * DAY);
    assert!(trust.next_crl_update().unwrap() < later);
    verify_at(&trust, &kept, later).unwrap();
    refused(verify_at(&trust, &stolen, later), &["revoked"]);
}

#[test]
fn a_list_with_a_bad_signature_is_never_ignored() {
    let top = root("root");
    let middle = top.intermediate(&Request::new("middle")).unwrap();
    let damaged = |ca: &Authority| flip_last_bit(&to_der(&ca.crl(&[]).unwrap()));
    refused(
        top.trust().with_crl_bytes("ca.crl", &damaged(&top)),
        &["ca.crl", "CN=root", "does not verify"],
    );

    let trust = top
        .trust()
        .with_crl_bytes("ca.crl", &damaged(&middle))
        .unwrap();
    refused(
        verify(&trust, &leaf(&middle, "leaf")),
        &["revocation list", "CN=middle"],
    );
    verify(&trust, &leaf(&top, "leaf")).unwrap();
}

#[test]
fn the_list_of_an_earlier_root_of_the_same_name_does_no_harm() {
    let (old, new) = (root("root"), root("root"));
    verify(
        &with(new.trust(), &old.crl(&[]).unwrap()),
        &leaf(&new, "leaf"),
    )
    .unwrap();
}
