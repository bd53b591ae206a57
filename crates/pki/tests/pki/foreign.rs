//! Certificates and revocation lists that our own CA would never make, built element by element.

use weftls_pki::{Certificate, PrivateKey};

use super::handmade::*;
use super::*;

#[test]
fn a_root_limits_the_depth_below_it() {
    for (limit, deepest) in [(Some(0), 0), (Some(1), 1), (None, 2)] {
        let mut chain = vec![Party::root("root", &[ca(limit)])];
        for depth in 0..=2 {
            let issuer = chain.last().unwrap();
            let (leaf, next) = (
                issuer.issue("leaf", &[]),
                issuer.issue(&format!("ca {depth}"), &[ca(None)]),
            );
            let outcome = check(&trusting(&[&chain[0]]), &leaf, &chain[1..]);
            assert_eq!(outcome.is_ok(), depth <= deepest, "{limit:?}, {depth}");
            chain.push(next);
        }
    }
}

#[test]
fn a_self_signed_leaf_among_the_roots_vouches_only_for_itself() {
    let pinned = Party::root("pinned", &[key_usage(DIGITAL_SIGNATURE | KEY_CERT_SIGN)]);
    let trust = trusting(&[&pinned]);
    check(&trust, &pinned, &[]).unwrap();
    refused(
        check(&trust, &pinned.issue("admin", &[]), &[]),
        &["CN=pinned"],
    );
}

#[test]
fn an_issuer_needs_the_key_usage_for_certificates() {
    for (usage, may) in [(KEY_CERT_SIGN, true), (DIGITAL_SIGNATURE | CRL_SIGN, false)] {
        let extensions = [ca(None), key_usage(usage)];
        let root = Party::root("root", &extensions);
        assert_eq!(
            check(&trusting(&[&root]), &root.issue("leaf", &[]), &[]).is_ok(),
            may
        );

        let root = Party::root("root", &[ca(None)]);
        let middle = root.issue("middle", &extensions);
        let leaf = middle.issue("leaf", &[]);
        assert_eq!(check(&trusting(&[&root]), &leaf, &[middle]).is_ok(), may);
    }
}

#[test]
fn a_version_1_certificate_is_a_root_only_if_it_is_self_signed() {
    let root = Party::root("root", &[]);
    check(&trusting(&[&root]), &root.issue("leaf", &[]), &[]).unwrap();
    let mut old_leaf = root.issue("old leaf", &[]);
    old_leaf.der = root.sign(&old_leaf.body(&root.name, None));
    refused(Trust::from_bytes("ca.der", &old_leaf.der), &["not a CA"]);
}

#[test]
fn a_root_counts_from_its_first_second_to_its_last() {
    let (first, last) = (from_now(-HOUR), from_now(HOUR));
    let request = Request::new("root").algorithm(Algorithm::Ed25519);
    let made = Authority::new_root(&request.valid_between(first, last)).unwrap();
    let key = made.key_pem(None).unwrap();
    let root = Party {
        name: name("root"),
        key: PrivateKey::from_bytes("ca.key", key.as_bytes()).unwrap(),
        der: made.certificate().der().to_vec(),
    };
    let (trust, leaf) = (trusting(&[&root]), root.issue("leaf", &[]).der.into());
    let [first, last] = [first, last].map(|time| time.as_secs());
    let admitted = [first - 1, first, last, last + 1]
        .map(|now| (trust.verify(&leaf, &[], Usage::Client, unix(now), |_| true)).is_ok());
    assert_eq!(admitted, [false, true, true, false]);
}

#[test]
fn a_list_needs_an_issuer_with_the_key_usage_for_lists() {
    let root = Party::root("root", &[ca(None), key_usage(KEY_CERT_SIGN)]);
    let outcome = trusting(&[&root]).with_crl_bytes("ca.crl", &root.revoke(&[], &[]));
    refused(outcome, &["CN=root"]);
}

#[test]
fn a_list_with_a_critical_extension_is_refused_unless_that_only_gives_its_scope() {
    let root = Party::root("root", &[ca(None), key_usage(KEY_CERT_SIGN | CRL_SIGN)]);
    let load = |of_entry: &[u8], of_list: &[u8]| {
        trusting(&[&root]).with_crl_bytes("ca.crl", &root.revoke(of_entry, of_list))
    };
    let [critical, optional] =
        [true, false].map(|critical| move |id| extension(id, critical, &[0x30, 0]));
    for marked in [critical, optional] {
        refused(load(&marked(CERTIFICATE_ISSUER), &[]), &["indirect"]);
        refused(load(&[], &marked(DELTA_INDICATOR)), &["delta"]);
    }
    refused(load(&[], &critical(99)), &["critical extension 2.5.29.99"]);
    refused(load(&critical(99), &[]), &["critical extension 2.5.29.99"]);
    for trust in [
        load(&optional(99), &optional(99)),
        load(&[], &critical(ISSUING_DISTRIBUTION_POINT)),
    ] {
        refused(
            check(&trust.unwrap(), &root.issue("leaf", &[]), &[]),
            &["revoked"],
        );
    }
}

/// With no key identifiers, only the signature says whose list it is.
#[test]
fn of_two_roots_with_one_name_each_answers_for_its_own_list() {
    let [old, new, stranger] = [(); 3].map(|()| Party::root("root", &[ca(None)]));
    let with_list_of =
        |issuer: &Party| trusting(&[&old, &new]).with_crl_bytes("ca.crl", &issuer.revoke(&[], &[]));
    let trust = with_list_of(&old).unwrap();
    assert_eq!((trust.roots().len(), trust.subjects().len()), (2, 1));
    refused(check(&trust, &old.issue("leaf", &[]), &[]), &["revoked"]);
    check(&trust, &new.issue("leaf", &[]), &[]).unwrap();
    refused(with_list_of(&stranger), &["does not verify"]);
}

/// Having verified under one intermediate's key does not excuse it under another of that name.
#[test]
fn a_list_of_a_namesake_is_not_ignored() {
    let root = Party::root("root", &[ca(None)]);
    let [old, new] = [(); 2].map(|()| root.issue("middle", &[ca(None)]));
    let trust = trusting(&[&root])
        .with_crl_bytes("ca.crl", &old.revoke(&[], &[]))
        .unwrap();
    refused(check(&trust, &old.issue("leaf", &[]), &[old]), &["revoked"]);
    refused(
        check(&trust, &new.issue("leaf", &[]), &[new]),
        &["revocation list"],
    );
}

#[test]
fn roots_that_have_signed_each_other_do_not_send_the_search_for_revocations_round() {
    let [mut first, mut second] = ["first", "second"].map(Party::uncertified);
    first.der = second.sign(&first.body(&second.name, Some(&[ca(None)])));
    second.der = first.sign(&second.body(&first.name, Some(&[ca(None)])));
    let unrelated = Party::root("other", &[ca(None)]).revoke(&[], &[]);
    let trust = trusting(&[&first, &second]).with_crl_bytes("ca.crl", &unrelated);
    check(&trust.unwrap(), &first.issue("leaf", &[]), &[]).unwrap();
}

/// Access rules compare these.
#[test]
fn a_common_name_is_read_in_each_of_its_encodings() {
    let root = Party::root("root", &[ca(None)]);
    for (tag, bytes, expected) in [
        (UTF8_STRING, "caf\u{e9}".as_bytes(), Some("caf\u{e9}")),
        (TELETEX_STRING, b"caf\xe9", Some("caf\u{e9}")),
        (BMP_STRING, b"\0c\0a\0f\0\xe9", Some("caf\u{e9}")),
        (BMP_STRING, b"\0c\0a\0f\0", None),
        (UTF8_STRING, b"caf\xe9", None),
    ] {
        let mut party = Party::uncertified("");
        party.name = encoded_name(&element(tag, bytes));
        let der = root.sign(&party.body(&root.name, Some(&[])));
        assert_eq!(Certificate::from_der(&der).unwrap().common_name(), expected);
    }
}

#[test]
fn a_leaf_serves_only_the_purposes_that_it_names() {
    let root = Party::root("root", &[ca(None)]);
    let for_servers = extension(37, false, &sequence(&[&[6, 8, 0x2b, 6, 1, 5, 5, 7, 3, 1]]));
    let outcome = check(
        &trusting(&[&root]),
        &root.issue("leaf", &[for_servers]),
        &[],
    );
    assert!(refused(outcome, &["CN=leaf"]).is_wrong_usage());
}

#[test]
fn a_list_that_is_overdue_draws_a_warning_and_a_fresh_one_does_not() {
    let root = Party::root("root", &[ca(None)]);
    for (next_update, warnings) in [(LONG_AGO, 1), (FAR_AHEAD, 0)] {
        let list = root.sign(&sequence(&[
            ONE,
            ED25519,
            &root.name,
            LONG_AGO,
            next_update,
        ]));
        let trust = trusting(&[&root]).with_crl_bytes("ca.crl", &list).unwrap();
        assert_eq!(trust.warnings().len(), warnings);
    }
}

#[test]
fn a_leaf_with_a_key_usage_needs_the_one_for_signatures() {
    const KEY_ENCIPHERMENT: u8 = 0x20;
    let root = Party::root("root", &[ca(None)]);
    let with = |usage| {
        check(
            &trusting(&[&root]),
            &root.issue("leaf", &[key_usage(usage)]),
            &[],
        )
    };
    with(DIGITAL_SIGNATURE | KEY_ENCIPHERMENT).unwrap();
    refused(with(KEY_ENCIPHERMENT), &["CN=leaf", "digitalSignature"]);
}

#[test]
fn an_unusual_pss_salt_is_named_as_the_cause() {
    let root = Party::root("root", &[ca(None)]);
    let sha256 = sequence(&[&hex::decode("06096086480165030402010500").unwrap()]);
    let rsa = |arc| vec![6, 9, 0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 1, arc];
    let parameters = sequence(&[
        &element(0xa0, &sha256),
        &element(0xa1, &sequence(&[&rsa(8), &sha256])),
        &element(0xa2, &[2, 2, 0, 222]),
    ]);
    let pss = sequence(&[&rsa(10), &parameters]);
    let signed = |body: &[u8]| sequence(&[body, &pss, &bits(&[0; 256])]);

    let mut leaf = Party::uncertified("leaf");
    let validity = sequence(&[LONG_AGO, FAR_AHEAD]);
    let (version, spki) = (element(0xa0, &[2, 1, 2]), leaf.key.public_key().spki());
    leaf.der = signed(&sequence(&[
        &version, ONE, &pss, &root.name, &validity, &leaf.name, spki,
    ]));
    let parts = ["salt of 222 bytes", "rsa_pss_saltlen:digest"];
    refused(check(&trusting(&[&root]), &leaf, &[]), &parts);
    let list = signed(&sequence(&[ONE, &pss, &root.name, LONG_AGO]));
    refused(trusting(&[&root]).with_crl_bytes("ca.crl", &list), &parts);
}

/// The party with an RSA key of 1,024 bits in its certificate, which `issuer` signs.
fn with_short_key(party: &Party, issuer: &Party, extensions: &[Vec<u8>]) -> Party {
    let rsa = sequence(&[&[6, 9, 0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 1, 1, 5, 0]]);
    let modulus = element(2, &[&[0][..], &[0xc1; 128]].concat());
    let spki = sequence(&[&rsa, &bits(&sequence(&[&modulus, &[2, 3, 1, 0, 1]]))]);
    let body = sequence(&[
        &element(0xa0, &[2, 1, 2]),
        ONE,
        ED25519,
        &issuer.name,
        &sequence(&[LONG_AGO, FAR_AHEAD]),
        &party.name,
        &spki,
        &element(0xa3, &sequence(&[&extensions.concat()])),
    ]);
    Party {
        der: issuer.sign(&body),
        ..party.clone()
    }
}

#[test]
fn a_key_that_is_too_short_is_named_wherever_it_stands() {
    let top = Party::root("root", &[ca(None)]);
    let middle = top.issue("middle", &[ca(None)]);
    let leaf = middle.issue("leaf", &[]);
    let short_top = with_short_key(&top, &top, &[ca(None)]);
    let short_middle = with_short_key(&middle, &top, &[ca(None)]);
    let short_leaf = with_short_key(&leaf, &middle, &[key_usage(DIGITAL_SIGNATURE)]);
    for (top, middle, leaf, culprit) in [
        (&short_top, &middle, &leaf, "CN=root"),
        (&top, &short_middle, &leaf, "CN=middle"),
        (&top, &middle, &short_leaf, "CN=leaf"),
    ] {
        let outcome = check(&trusting(&[top]), leaf, std::slice::from_ref(middle));
        refused(outcome, &[culprit, "too short", "1024 bits"]);
    }
}

#[test]
fn an_address_that_is_written_as_a_dns_name_is_pointed_out() {
    let top = Party::root("root", &[ca(None)]);
    let caveat = |names: &[Vec<u8>]| {
        let leaf = top.issue("leaf", &[alt_names(names)]);
        Certificate::from_der(&leaf.der).unwrap().caveat()
    };
    let misplaced = caveat(&[dns("web"), dns("10.0.0.1")]).unwrap();
    assert!(misplaced.contains("10.0.0.1 written as a DNS name"));
    assert_eq!(
        caveat(&[dns("10.0.0.1"), element(0x87, &[10, 0, 0, 1])]),
        None
    );
}
