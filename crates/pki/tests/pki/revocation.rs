use rustls::CertificateError;

use super::handmade::*;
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

/// A CA that lacked cRLSign has been certified again with it, and both certificates are about.
#[test]
fn a_list_is_not_escaped_through_another_certificate_for_its_key() {
    let top = Party::root("root", &[ca(None)]);
    let key_id = |id| extension(14, false, &[4, 1, id]);
    let new = top.issue("middle", &[ca(None), key_id(1)]);
    let leaf = new.issue("leaf", &[]);
    let from_new = extension(35, false, &sequence(&[&[0x80, 1, 1]]));
    for (old_id, revokes) in [(1, true), (2, true), (1, false), (2, false)] {
        let old = top.certify(&new, &[ca(None), key_usage(KEY_CERT_SIGN), key_id(old_id)]);
        let list = new.list(&new.name, revokes, &from_new);
        for bundle in [&[&top, &new][..], &[&top, &old, &new], &[&new, &old]] {
            let trust = trusting(bundle).with_crl_bytes("ca.crl", &list).unwrap();
            let outcome = check(&trust, &leaf, std::slice::from_ref(&old));
            assert_eq!(outcome.is_err(), revokes, "{old_id}: {outcome:?}");
        }
    }
}

#[test]
fn a_list_revokes_however_it_spells_its_issuer() {
    let top = Party::root("Acme Caf\u{e9} CA", &[ca(None)]);
    let middle = top.issue("Issuing CA", &[ca(None)]);
    let (leaf, sent) = (middle.issue("leaf", &[]), [middle.clone()]);
    let utf16 = Vec::from_iter("Issuing CA".encode_utf16().flat_map(u16::to_be_bytes));
    let utf32 = Vec::from_iter(b"Issuing CA".iter().flat_map(|&byte| [0, 0, 0, byte]));
    for (signer, tag, spelling, revokes) in [
        (&middle, PRINTABLE_STRING, &b"Issuing CA"[..], true),
        (&middle, BMP_STRING, &utf16, true),
        (&middle, UNIVERSAL_STRING, &utf32, true),
        (&middle, UTF8_STRING, b"  ISSUING   ca ", true),
        (&top, TELETEX_STRING, b"acme CAF\xc9 ca", true),
        (&top, UTF8_STRING, "Acme Cafe\u{301} CA".as_bytes(), true),
        (&middle, UTF8_STRING, b"IssuingCA", false),
    ] {
        let list = signer.list(&encoded_name(&element(tag, spelling)), true, &[]);
        let trust = trusting(&[&top]).with_crl_bytes("ca.crl", &list).unwrap();
        let refusal = check(&trust, &leaf, &sent).err().map(|it| it.to_string());
        assert_eq!(refusal.is_some_and(|it| it.contains("revoked")), revokes);
        assert_eq!(trust.unmatched_crls(), usize::from(!revokes));
    }

    let respelled = encoded_name(&element(PRINTABLE_STRING, b"Issuing CA"));
    let forged = Party::uncertified("").list(&respelled, true, &[]);
    let loaded = trusting(&[&top, &middle]).with_crl_bytes("ca.crl", &forged);
    refused(loaded, &["does not verify"]);
}

#[test]
fn a_list_revokes_whatever_the_order_within_a_part_of_its_issuers_name() {
    let attribute = |id| sequence(&[&[6, 3, 0x55, 4, id], &element(UTF8_STRING, b"a")]);
    let named = |ids: [u8; 2]| sequence(&[&element(0x31, &ids.map(attribute).concat())]);
    let mut top = Party::uncertified("");
    top.name = named([3, 11]);
    let top = top.certify(&top, &[ca(None)]);
    let list = top.list(&named([11, 3]), true, &[]);
    let trust = trusting(&[&top]).with_crl_bytes("ca.crl", &list).unwrap();
    refused(check(&trust, &top.issue("leaf", &[]), &[]), &["revoked"]);
}

#[test]
fn a_list_of_no_known_ca_is_reported_until_its_ca_is_seen() {
    let top = root("root");
    let middle = top.intermediate(&Request::new("middle")).unwrap();
    let lists = [&top, &middle, &root("stranger"), &root("root")].map(|ca| ca.crl(&[]).unwrap());
    let trust = with(top.trust(), &lists.concat());
    assert_eq!(trust.unmatched_crls(), 3);
    verify(&trust, &leaf(&middle, "leaf")).unwrap();
    assert_eq!(trust.unmatched_crls(), 2);
    let warnings = trust.warnings();
    assert_eq!(warnings.len(), 2);
    assert!(warnings[0].contains("\"CN=stranger\" matches no known CA"));
}

#[test]
fn an_issuer_without_a_list_is_reported_or_refused() {
    let top = root("root");
    // A rotation that keeps the name.
    let [old, new] = [(); 2].map(|()| top.intermediate(&Request::new("middle")).unwrap());
    let (under_old, under_new) = (leaf(&old, "leaf"), leaf(&new, "leaf"));
    let no_lists = top.trust();
    assert!(
        !verify(&no_lists, &under_old)
            .unwrap()
            .is_revocation_checked()
    );
    assert!(no_lists.warnings().is_empty());

    let trust = with(
        top.trust(),
        &(top.crl(&[]).unwrap() + &old.crl(&[]).unwrap()),
    );
    assert!(verify(&trust, &under_old).unwrap().is_revocation_checked());
    assert_eq!(trust.issuers_without_crl(), 0);
    for _ in 0..2 {
        assert!(!verify(&trust, &under_new).unwrap().is_revocation_checked());
        assert_eq!(trust.issuers_without_crl(), 1);
    }
    assert!(trust.warnings()[0].contains("not checked for the certificates that \"CN=middle\""));

    let strict = trust.require_crl(true);
    verify(&strict, &under_old).unwrap();
    refused(
        verify(&strict, &under_new),
        &["\"CN=middle\" has no revocation list"],
    );
    refused(
        verify(&no_lists.require_crl(true), &under_old),
        &["no revocation list"],
    );
    let only_old = |trust| with(trust, &old.crl(&[]).unwrap()).require_crl(true);
    refused(
        verify(&only_old(top.trust()), &under_old),
        &["\"CN=root\" has no"],
    );
    verify(&only_old(bundle(&[&old])), &under_old).unwrap();
}

#[test]
fn a_required_list_must_cover_the_certificate() {
    let top = Party::root("root", &[ca(None)]);
    let place = |name| element(0xa0, &element(0xa0, &uri(name)));
    let points = extension(31, false, &sequence(&[&sequence(&[&place("http://ca/1")])]));
    let leaf = top.issue("leaf", &[points]);
    for (scope, covers) in [
        (vec![0x81, 1, 0xff], true),
        (vec![0x82, 1, 0xff], false),
        (vec![0x82, 1, 0], true),
        (vec![0x83, 2, 6, 0x40], false),
        (vec![0x85, 1, 0xff], false),
        (place("http://ca/1"), true),
        (place("http://ca/2"), false),
        (
            element(
                0xa0,
                &element(0xa0, &["http://ca/2", "http://ca/1"].map(uri).concat()),
            ),
            true,
        ),
    ] {
        let scope = extension(ISSUING_DISTRIBUTION_POINT, true, &sequence(&[&scope]));
        let trust = trusting(&[&top]).with_crl_bytes("ca.crl", &top.list(&top.name, false, &scope));
        let outcome = check(&trust.unwrap().require_crl(true), &leaf, &[]);
        assert_eq!(outcome.is_ok(), covers, "{scope:x?}");
    }

    let middle = top.issue("middle", &[ca(None)]);
    let only_leaves = extension(ISSUING_DISTRIBUTION_POINT, true, &[0x30, 3, 0x81, 1, 0xff]);
    let lists =
        [&top, &middle].map(|ca| to_pem("X509 CRL", &ca.list(&ca.name, false, &only_leaves)));
    let trust = with(trusting(&[&top]), &lists.concat()).require_crl(true);
    let outcome = check(&trust, &middle.issue("leaf", &[]), &[middle]);
    refused(outcome, &["\"CN=root\" has no"]);
}

#[test]
fn the_next_update_is_that_of_the_list_which_is_due_first() {
    let (ca, now) = (root("root"), UnixTime::now());
    let list = |hours: u64| {
        let life = Some(Duration::from_secs(hours * 3600));
        ca.sign_crl(1, now, life, &[].into(), None).unwrap()
    };
    let trust = with(ca.trust(), &(list(2) + &list(1) + &list(3)));
    assert_eq!(trust.next_crl_update(), Some(unix(now.as_secs() + 3600)));
}
