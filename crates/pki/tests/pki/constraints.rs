//! Name constraints of every kind, wherever they stand.

use super::handmade::*;
use super::*;

/// The outcome for a leaf, which must be the same wherever the constraint stands above it.
fn under(constraint: &[u8], common_name: &str, names: &[Vec<u8>]) -> Result<(), ChainError> {
    let (limited, free) = ([ca(None), constraint.to_vec()], [ca(None)]);
    let names = Vec::from_iter((!names.is_empty()).then(|| alt_names(names)));
    let root = Party::root("limited", &limited);
    let direct = check(&trusting(&[&root]), &root.issue(common_name, &names), &[]);

    let top = Party::root("root", &free);
    let middle = top.issue("limited", &limited);
    let leaf = middle.issue(common_name, &names);
    let bundled = check(&trusting(&[&top, &middle]), &leaf, &[]);
    let sent = check(&trusting(&[&top]), &leaf, &[middle]);
    assert_eq!(
        [bundled.is_ok(), sent.is_ok()],
        [direct.is_ok(); 2],
        "{sent:?}"
    );
    sent.map(drop)
}

#[test]
fn names_that_obey_a_constraint_pass_and_others_are_named() {
    let email = |address: &str| element(0x81, address.as_bytes());
    let ip = |bytes: &[u8]| element(0x87, bytes);
    let directory = |text| element(0xa4, &name(text));
    for (base, inside, outside, printed) in [
        (dns("dev"), dns("a.dev"), dns("a.prod"), "DNS:a.prod"),
        (
            uri("shop"),
            uri("spiffe://shop/a"),
            uri("spiffe://bank/a"),
            "URI:spiffe://bank/a",
        ),
        (
            email("shop"),
            email("a@shop"),
            email("a@bank"),
            "email:a@bank",
        ),
        (
            ip(&[10, 0, 0, 0, 255, 0, 0, 0]),
            ip(&[10, 1, 1, 1]),
            ip(&[11, 0, 0, 1]),
            "IP:11.0.0.1",
        ),
    ] {
        let both = [inside, outside];
        under(&permit(&base), "a leaf", &both[..1]).unwrap();
        refused(
            under(&permit(&base), "a leaf", &both),
            &["CN=limited", printed],
        );
        under(&exclude(&base), "a leaf", &both[1..]).unwrap();
        refused(under(&exclude(&base), "a leaf", &both), &["is excluded"]);
    }

    under(&permit(&directory("Leaf")), "leaf", &[]).unwrap();
    refused(
        under(&permit(&directory("leaf")), "other", &[]),
        &["\"CN=other\", which"],
    );
    refused(
        under(&permit(&directory("leaf")), "leaf", &[directory("other")]),
        &["CN=other"],
    );
    under(&exclude(&directory("other")), "leaf", &[]).unwrap();
    refused(
        under(&exclude(&directory("LEAF")), "leaf", &[]),
        &["is excluded"],
    );
    refused(
        under(&exclude(&uri("shop")), "leaf", &[uri("urn:a")]),
        &["cannot be compared"],
    );
}

/// Only webpki notices this, so the constraint must reach it even through a stand-in.
#[test]
fn a_wildcard_fails_the_exclusion_of_a_name_that_it_covers() {
    let subtree = |base: Vec<u8>| sequence(&[&base]);
    let secret = || dns("secret.example.org");
    let both = element(0xa1, &[subtree(secret()), subtree(uri("bank"))].concat());
    for constraint in [exclude(&secret()), extension(30, true, &sequence(&[&both]))] {
        under(&constraint, "a leaf", &[dns("*.other.example.org")]).unwrap();
        refused(
            under(&constraint, "a leaf", &[dns("*.example.org")]),
            &["may not certify"],
        );
    }
}

#[test]
fn no_name_escapes_a_constraint_by_where_it_stands() {
    let (shop, bank) = (permit(&uri("shop")), [uri("spiffe://bank/a")]);
    // A CA that has its issuer's name is exempt, but a leaf is not.
    refused(under(&shop, "limited", &bank), &["URI:spiffe://bank/a"]);

    let top = Party::root("root", &[ca(None), shop]);
    let middle = top.issue("middle", &[ca(None), alt_names(&bank)]);
    let outcome = check(&trusting(&[&top]), &middle.issue("leaf", &[]), &[middle]);
    refused(outcome, &["CN=middle", "URI:spiffe://bank/a"]);

    let top = Party::root("root", &[ca(None), permit(&element(0x81, b"shop"))]);
    let address = sequence(&[EMAIL_ADDRESS, &element(0x16, b"jo@bank")]);
    let mut leaf = Party::uncertified("");
    leaf.name = sequence(&[&element(0x31, &address)]);
    let outcome = check(&trusting(&[&top]), &top.certify(&leaf, &[]), &[]);
    refused(outcome, &["email:jo@bank"]);
}

#[test]
fn a_constraint_with_a_maximum_depth_is_not_read_as_one_without() {
    let shallow = permit(&[uri(".shop"), vec![0x81, 1, 1]].concat());
    refused(under(&shallow, "leaf", &[uri("spiffe://a.b.shop/a")]), &[]);
}

#[test]
fn a_kind_of_constraint_that_is_not_supported_is_named() {
    let other_name = element(0xa0, &[6, 1, 42, 0xa0, 2, 0x0c, 0]);
    under(&permit(&other_name), "leaf", &[dns("a")]).unwrap();
    let outcome = under(&permit(&other_name), "leaf", &[other_name]);
    refused(outcome, &["otherName", "not supported"]);
}

/// webpki is shown such an intermediate without its URI constraint, which must not become a way in.
#[test]
fn a_constraint_cannot_be_removed_from_a_signed_certificate() {
    let top = Party::root("root", &[ca(None)]);
    let middle = top.issue("middle", &[ca(None), permit(&uri("shop"))]);
    let leaf = middle.issue("leaf", &[alt_names(&[uri("spiffe://bank/a")])]);
    let signature = &middle.der[middle.der.len() - 64..];
    for constraint in [extension(30, true, &sequence(&[])), permit(&uri("bank"))] {
        let body = middle.body(&top.name, Some(&[ca(None), constraint]));
        let mut altered = middle.clone();
        altered.der = sequence(&[&body, ED25519, &bits(signature)]);
        let sent = [middle.clone(), altered, middle.clone()];
        for sent in [&sent[..2], &sent[1..], &sent[1..2]] {
            refused(check(&trusting(&[&top]), &leaf, sent), &[]);
        }
    }
}

#[test]
fn an_altered_leaf_cannot_borrow_the_signature_of_the_real_one() {
    let top = Party::root("root", &[ca(None)]);
    let real = top.issue("leaf", &[permit(&uri("shop"))]);
    let mut altered = top.certify(&real, &[extension(30, true, &sequence(&[]))]);
    altered.der = flip_last_bit(&altered.der);
    let outcome = check(&trusting(&[&top]), &altered, &[real]);
    refused(outcome, &["does not verify"]);
}

#[test]
fn a_common_name_outside_a_constraint_does_not_count() {
    let top = Party::root("root", &[ca(None)]);
    for (constraint, common_name, counts) in [
        (permit(&dns("dev.example")), "a.dev.example", true),
        (permit(&dns("dev.example")), "Jo Smith", true),
        (permit(&dns("dev.example")), "a.prod.example", false),
        (permit(&dns("dev.example")), "*.prod.example", false),
        (permit(&dns("dev.example")), "billing", false),
        (exclude(&dns("prod.example")), "billing", true),
        (exclude(&dns("prod.example")), "A.PROD.example.", false),
        (permit(&uri("dev")), "billing", true),
        (permit(&uri("dev")), "spiffe://prod/a", false),
        (permit(&element(0x81, b"dev")), "jo@prod", false),
        (permit(&element(0x81, b"jo@dev")), "jo@prod", false),
        (exclude(&uri("prod")), "spiffe:///prod", false),
        (
            permit(&element(0x87, &[10, 0, 0, 0, 255, 0, 0, 0])),
            "a00::1",
            false,
        ),
        (
            permit(&element(0x87, &[10, 0, 0, 0, 255, 0, 0, 0])),
            "11.0.0.1",
            false,
        ),
    ] {
        let upper = top.issue("upper", &[ca(None), constraint]);
        let lower = upper.issue("lower", &[ca(None)]);
        let leaf = lower.issue(common_name, &[alt_names(&[dns("b.dev.example")])]);
        let verified = check(&trusting(&[&top]), &leaf, &[lower, upper]).unwrap();
        let peer = verified.peer(&leaf.der.into()).unwrap();
        assert_eq!(peer.common_name(), counts.then_some(common_name));
        assert_eq!(peer.caveat().is_none(), counts, "{common_name}");
        assert_eq!(peer.dns_names(), ["b.dev.example"]);
    }
}

const EMAIL_ADDRESS: &[u8] = &[6, 9, 0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 1, 9, 1];
