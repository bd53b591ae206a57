//! Adding a certificate of the same hierarchy to a bundle admits nobody new.

use super::handmade::*;
use super::*;

/// Each kind of restriction, at each level, under each bundle that holds the root.
#[test]
fn a_bundled_intermediate_switches_off_nothing_above_it() {
    let faults = [
        "none",
        "names",
        "uris",
        "purpose",
        "depth",
        "expiry",
        "revocation",
    ];
    for (fault, level) in faults.into_iter().flat_map(|it| [(it, 0), (it, 1)]) {
        let extensions = |own_level| match fault {
            _ if own_level != level => vec![ca(None)],
            "names" => vec![ca(None), permit(&dns("dev"))],
            "uris" => vec![ca(None), permit(&uri("dev"))],
            "purpose" => vec![ca(None), only_for(SERVERS)],
            "depth" => vec![ca(Some(0))],
            _ => vec![ca(None)],
        };
        let top = Party::root("root", &extensions(0));
        let upper = top.issue("upper", &extensions(1));
        let lower = upper.issue("lower", &[ca(None)]);
        let leaf = lower.issue(
            "leaf",
            &[alt_names(&[dns("a.prod"), uri("spiffe://prod/a")])],
        );
        let mut cas = [top.clone(), upper, lower];
        if fault == "expiry" {
            cas[level] = cas[level].expired(&top);
        }
        let list = cas[level].list(&cas[level].name, fault == "revocation", &[]);

        let [top, upper, lower] = &cas;
        for (bundle, sent) in [
            (&[top][..], &cas[1..]),
            (&[top, upper], &cas[1..]),
            (&[upper, top], &cas[2..]),
            (&[top, lower], &cas[1..]),
            (&[lower, top], &cas[1..2]),
            (&[lower, upper, top], &cas[..]),
            (&[top, upper, lower], &[]),
        ] {
            let trust = trusting(bundle).with_crl_bytes("ca.crl", &list).unwrap();
            let outcome = check(&trust, &leaf, sent);
            assert_eq!(
                outcome.is_ok(),
                fault == "none",
                "{fault} at {level}: {outcome:?}"
            );
        }
    }
}

#[test]
fn an_intermediate_alone_is_an_anchor_with_its_own_limits() {
    let top = Party::root("root", &[ca(None)]);
    let outcome = |extension: Vec<u8>| {
        let middle = top.issue("middle", &[ca(None), extension]);
        let leaf = middle.issue("leaf", &[alt_names(&[dns("a.prod")])]);
        check(&trusting(&[&middle]), &leaf, &[middle, top.clone()])
    };
    outcome(only_for(CLIENTS)).unwrap();
    refused(outcome(only_for(SERVERS)), &["CN=middle", "TLS client"]);
    refused(outcome(permit(&dns("dev"))), &["CN=middle", "DNS:a.prod"]);

    let issuer_id = |id| extension(35, false, &sequence(&[&[0x80, 1, id]]));
    let middle = top.issue("middle", &[ca(None), issuer_id(1)]);
    let under_list = |extension: &[u8]| {
        let list = top.list(&top.name, true, extension);
        let trust = trusting(&[&middle]).with_crl_bytes("ca.crl", &list);
        check(&trust.unwrap(), &middle.issue("leaf", &[]), &[])
    };
    refused(under_list(&[]), &["CN=middle", "revoked"]);
    refused(under_list(&issuer_id(1)), &["CN=middle", "revoked"]);
    under_list(&issuer_id(2)).unwrap();
}

#[test]
fn a_ca_stays_below_its_root_though_it_resembles_a_root() {
    let top = Party::root("root", &[ca(None), permit(&dns("dev"))]);
    let namesake = top.issue("root", &[ca(None)]);
    let mut same_key = top.clone();
    same_key.name = name("renamed");
    let same_key = top.certify(&same_key, &[ca(None)]);
    let upper = top.issue("upper", &[ca(None)]);
    let lower = upper.issue("lower", &[ca(None)]);
    let cross = lower.certify(&upper, &[ca(None)]);
    for bundle in [
        &[&namesake, &top][..],
        &[&same_key, &top],
        &[&cross, &lower, &upper, &top],
    ] {
        let outcome = |host| {
            let leaf = bundle[0].issue("leaf", &[alt_names(&[dns(host)])]);
            check(&trusting(bundle), &leaf, &[])
        };
        outcome("a.dev").unwrap();
        outcome("a.prod").unwrap_err();
    }
}

#[test]
fn an_intermediate_of_another_hierarchy_stays_an_anchor_with_a_warning() {
    let [ours, namesake] = [(); 2].map(|()| Party::root("root", &[ca(None)]));
    let theirs = namesake.issue("theirs", &[ca(None)]);
    let trust = trusting(&[&ours, &theirs]);
    check(&trust, &theirs.issue("leaf", &[]), &[theirs, namesake]).unwrap();
    assert!(trust.warnings()[0].contains("\"CN=theirs\" is trusted by itself"));
}

#[test]
fn a_peer_escapes_no_limit_by_leaving_out_the_ca_above_a_bundled_one() {
    for limit in [
        vec![ca(None), permit(&dns("dev"))],
        vec![ca(None), only_for(SERVERS)],
        vec![ca(Some(1))],
        vec![ca(None)],
    ] {
        let top = Party::root("root", &limit);
        let lower = top.issue("upper", &[ca(None)]).issue("lower", &[ca(None)]);
        let leaf = lower.issue("leaf", &[alt_names(&[dns("a.prod")])]);
        let outcome = |lower: &str| {
            let mut bundle = top.pem() + lower;
            if limit == [ca(None)] {
                bundle += &to_pem("X509 CRL", &top.list(&top.name, true, &[]));
            }
            check(
                &Trust::from_bytes("ca.crt", bundle.as_bytes()).unwrap(),
                &leaf,
                &[],
            )
        };
        refused(
            outcome(&lower.pem()),
            &["CN=root", "add its issuer \"CN=upper\""],
        );
        outcome(&to_pem("TRUSTED CERTIFICATE", &lower.der)).unwrap();
    }
}

#[test]
fn the_issuing_cas_of_two_hierarchies_need_no_mark() {
    let [one, other] = ["one", "other"]
        .map(|name| Party::root(name, &[ca(None)]).issue("issuing", &[ca(Some(0))]));
    let trust = trusting(&[&one, &other]);
    check(&trust, &other.issue("leaf", &[]), &[]).unwrap();
    assert!(trust.warnings().is_empty());
}

#[test]
fn a_self_issued_intermediate_is_named_where_it_is_one_too_many() {
    let top = Party::root("root", &[ca(None)]);
    let old = top.issue("middle", &[ca(Some(0))]);
    let new = old.issue("middle", &[ca(None)]);
    let leaf = new.issue("leaf", &[]);
    let is_self_signed = |party: &Party| {
        weftls_pki::Certificate::from_der(&party.der)
            .unwrap()
            .is_self_signed()
    };
    assert_eq!([&top, &new].map(is_self_signed), [true, false]);
    for anchor in [&top, &old] {
        let outcome = check(&trusting(&[anchor]), &leaf, &[new.clone(), old.clone()]);
        refused(
            outcome,
            &["more intermediates", "self-issued \"CN=middle\""],
        );
    }
}

#[test]
fn a_possible_gap_draws_a_warning_even_with_no_root() {
    let top = Party::root("root", &[ca(None)]);
    let [upper, sibling] = ["upper", "sibling"].map(|name| top.issue(name, &[ca(None)]));
    let lower = upper.issue("gap", &[ca(None)]).issue("lower", &[ca(None)]);
    let warnings = trusting(&[&upper, &lower]).warnings().concat();
    assert!(warnings.contains("\"CN=lower\" is trusted by itself"));
    assert!(trusting(&[&upper, &sibling]).warnings().is_empty());
}

/// As when the root's key is too short for any signature to verify under it.
#[test]
fn an_intermediate_that_names_the_key_of_a_root_is_never_an_anchor() {
    let key_id = extension(14, false, &[4, 1, 7]);
    let top = Party::root("root", &[ca(None), key_id, permit(&dns("dev"))]);
    let issuer_id = extension(35, false, &sequence(&[&[0x80, 1, 7]]));
    let mut middle = top.issue("middle", &[ca(None), issuer_id]);
    middle.der = flip_last_bit(&middle.der);
    let leaf = middle.issue("leaf", &[alt_names(&[dns("a.prod")])]);
    let outcome = check(&trusting(&[&top, &middle]), &leaf, &[]);
    refused(outcome, &["does not verify"]);
}

#[test]
fn a_root_does_not_depend_on_its_cross_certificate() {
    let [old, new] = ["old", "new"].map(|name| Party::root(name, &[ca(None)]));
    let cross = old.certify(&new, &[ca(None)]).expired(&old);
    let leaf = new.issue("leaf", &[]);
    let trust = trusting(&[&cross, &old, &new]);
    check(&trust, &leaf, std::slice::from_ref(&cross)).unwrap();
    assert!(trust.first_root_expiry().unwrap() > UnixTime::now());
    refused(check(&trusting(&[&cross, &old]), &leaf, &[]), &["expired"]);
}

#[test]
fn the_algorithm_policy_reaches_the_root_above_a_bundled_intermediate() {
    let top = Authority::generate("root", Algorithm::Ed25519).unwrap();
    let middle = top.intermediate(&Request::new("middle")).unwrap();
    let identity = leaf(&middle, "leaf");
    for (trust, post_quantum) in [
        (bundle(&[&middle, &top]), false),
        (bundle(&[&middle]), true),
    ] {
        assert_eq!(
            verify(&trust, &identity).unwrap().is_post_quantum(),
            post_quantum
        );
        assert_eq!(
            trust.classify(identity.clone()).is_post_quantum(),
            post_quantum
        );
    }
}

#[test]
fn a_ca_is_judged_by_whether_its_leaves_could_pass() {
    let check = |trust: &Trust, ca: &Party| {
        trust.verify_ca(
            &ca.der[..].into(),
            &[],
            Usage::Client,
            UnixTime::now(),
            |_| true,
        )
    };
    let top = Party::root("root", &[ca(Some(1))]);
    let middle = top.issue("middle", &[ca(None), permit(&uri("shop"))]);
    let trust = trusting(&[&top, &middle]);
    check(&trust, &top).unwrap();
    check(&trust, &middle).unwrap();
    check(&trusting(&[&middle]), &middle).unwrap();

    for (ca, cause) in [
        (middle.forged(), "does not verify"),
        (middle.expired(&top), "expired"),
        (middle.issue("deep", &[ca(None)]), "more intermediates"),
        (top.issue("a", &[ca(None), only_for(SERVERS)]), "TLS client"),
        (
            top.issue("b", &[ca(None), key_usage(CRL_SIGN)]),
            "not allowed to sign",
        ),
        (Party::root("other", &[ca(None)]), "not a trusted root"),
    ] {
        refused(check(&trust, &ca), &[cause]);
    }
    let revoked = trust.with_crl_bytes("ca.crl", &top.list(&top.name, true, &[]));
    refused(check(&revoked.unwrap(), &middle), &["revoked"]);

    // It is an anchor only until its chain shows the way to the root.
    let deep = middle.issue("deep", &[ca(None)]);
    let (trust, now) = (trusting(&[&top, &deep]), UnixTime::now());
    let (deep, sent) = (deep.der.into(), [middle.der.into()]);
    let outcome = trust.verify_ca(&deep, &sent, Usage::Client, now, |_| true);
    refused(outcome, &["more intermediates"]);
}
