use rustls::CertificateError;
use rustls_pki_types::CertificateDer;

use super::*;

#[test]
fn mixed_chains_verify_and_policy_sees_every_level() {
    use Algorithm::{EcdsaP256, FnDsa512, MlDsa65, SlhDsaSha2_128f};
    for levels in [
        [SlhDsaSha2_128f, FnDsa512, MlDsa65],
        [EcdsaP256, MlDsa65, MlDsa65],
        [MlDsa65, EcdsaP256, MlDsa65],
        [MlDsa65, MlDsa65, EcdsaP256],
    ] {
        let top = Authority::generate("root", levels[0]).unwrap();
        let middle = top
            .intermediate(&Request::new("middle").algorithm(levels[1]))
            .unwrap();
        let identity = middle
            .issue(&Request::new("leaf").algorithm(levels[2]))
            .unwrap();
        let (trust, chain) = (top.trust(), identity.chain());
        let post_quantum = !levels.contains(&EcdsaP256);
        assert_eq!(identity.is_post_quantum(), post_quantum);
        assert_eq!(
            verify(&trust, &identity).unwrap().is_post_quantum(),
            post_quantum
        );

        for banned in levels {
            let result = trust.verify(
                &chain[0],
                &chain[1..],
                Usage::Server,
                UnixTime::now(),
                |a| a != banned,
            );
            assert_eq!(
                refused(result, &[banned.name()]).disallowed_algorithm(),
                Some(banned)
            );
        }
    }
}

#[test]
fn a_slow_clock_passes_and_one_in_1970_is_named() {
    let ca = root("root");
    let identity = leaf(&ca.intermediate(&Request::new("middle")).unwrap(), "leaf");
    verify_at(&ca.trust(), &identity, from_now(-30)).unwrap();

    let start = der::DateTime::from_unix_duration(Duration::from_secs(
        identity.leaf().not_before().as_secs(),
    ));
    let parts = [
        "CN=leaf",
        "1970-01-01T00:00:05Z",
        &start.unwrap().to_string(),
    ];
    let error = refused(verify_at(&ca.trust(), &identity, unix(5)), &parts);
    assert!(matches!(
        error.into(),
        rustls::Error::InvalidCertificate(CertificateError::NotValidYetContext { .. })
    ));
}

#[test]
fn expiry_at_any_level_is_refused_with_a_warm_cache() {
    for expiring in ["root", "middle", "leaf"] {
        let end = from_now(HOUR);
        let request = |name| {
            Request::new(name)
                .valid_between(unix(0), if name == expiring { end } else { from_now(DAY) })
        };
        let top = Authority::new_root(&request("root")).unwrap();
        let identity = top
            .intermediate(&request("middle"))
            .unwrap()
            .issue(&request("leaf"))
            .unwrap();

        let trust = top.trust();
        assert_eq!(verify_at(&trust, &identity, end).unwrap().not_after(), end);
        let late = verify_at(&trust, &identity, unix(end.as_secs() + 1));
        let error = refused(
            late,
            &[&format!("CN={expiring}\" expired at"), "this clock says"],
        );
        assert_eq!(error.disallowed_algorithm(), None);
    }
}

#[test]
fn lifetimes_are_capped_by_the_issuer() {
    let top =
        Authority::new_root(&Request::new("root").valid_for(Duration::from_secs(3600))).unwrap();
    let middle = top.intermediate(&Request::new("middle")).unwrap();
    let identity = middle
        .issue(&Request::new("leaf").valid_for(Duration::MAX))
        .unwrap();
    assert_eq!(middle.certificate().not_after(), top.root().not_after());
    assert_eq!(identity.leaf().not_after(), top.root().not_after());

    let expired =
        Authority::new_root(&Request::new("old").valid_between(unix(0), unix(60))).unwrap();
    refused(
        expired.issue(&Request::new("leaf")),
        &["CN=old", "1970-01-01T00:01:00Z"],
    );
    assert_eq!(
        expired.trust().warnings(),
        ["the root \"CN=old\" expired at 1970-01-01T00:01:00Z"]
    );
}

#[test]
fn dates_survive_the_change_of_encoding_in_2050() {
    let ca = root("root");
    for end in [2_524_607_999, 2_524_608_000, 253_402_300_799] {
        let identity = ca
            .issue(&Request::new("leaf").valid_between(unix(0), unix(end)))
            .unwrap();
        assert_eq!(identity.leaf().not_after(), unix(end));
        verify(&ca.trust(), &identity).unwrap();
    }
}

#[test]
fn a_bundle_rotates_from_a_through_both_to_b() {
    // Roots are often remade under their old name.
    for name_of_b in ["B", "A"] {
        let (a, b) = (root("A"), root(name_of_b));
        let (under_a, under_b) = (leaf(&a, "old"), leaf(&b, "new"));
        for (trust, accepted) in [
            (bundle(&[&a]), [true, false]),
            (bundle(&[&a, &b]), [true, true]),
            (bundle(&[&b]), [false, true]),
        ] {
            for (identity, accepted) in [&under_a, &under_b].into_iter().zip(accepted) {
                if accepted {
                    verify(&trust, identity).unwrap();
                } else {
                    let error = refused(
                        verify(&trust, identity),
                        &["unknown issuer", &identity.leaf().issuer()],
                    );
                    assert_eq!(
                        rustls::Error::from(error),
                        CertificateError::UnknownIssuer.into()
                    );
                }
            }
        }
    }
}

#[test]
fn no_changed_byte_passes_with_a_warm_cache() {
    let ca = Authority::generate("root", Algorithm::Ed25519).unwrap();
    let identity = ca
        .issue(&Request::new("leaf").algorithm(Algorithm::Ed25519))
        .unwrap();
    for trust in [ca.trust(), ca.trust().without_signature_cache()] {
        verify(&trust, &identity).unwrap();
        for index in 0..identity.chain()[0].len() {
            let mut changed = identity.chain()[0].to_vec();
            changed[index] ^= 1;
            refused(
                trust.verify(&changed.into(), &[], Usage::Client, UnixTime::now(), |_| {
                    true
                }),
                &[],
            );
        }
    }
}

#[test]
fn faults_of_structure_are_named() {
    let top = root("root");
    let middle = top.intermediate(&Request::new("middle")).unwrap();
    let identity = leaf(&middle, "leaf");
    let (own, issuer) = (&identity.chain()[0], identity.chain()[1].clone());
    let check = |leaf: &CertificateDer<'_>, rest: &[CertificateDer<'_>]| {
        top.trust()
            .verify(leaf, rest, Usage::Server, UnixTime::now(), |_| true)
    };

    refused(
        check(own, &[]),
        &["CN=leaf", "unknown issuer \"CN=middle\""],
    );
    refused(check(&issuer, &[]), &["CN=middle", "CA certificate"]);
    refused(
        check(own, &[flip_last_bit(&issuer).into()]),
        &["does not verify"],
    );
    refused(check(&own[..100].into(), &[]), &["not valid X.509"]);
    refused(
        check(own, &vec![issuer.clone(); 7]),
        &["7 certificates", "limit is 6"],
    );
    check(own, &[top.root().der().clone(), issuer.clone(), issuer]).unwrap();
}

#[test]
fn a_peers_names_are_escaped() {
    let ca = root("root\u{202e}AAAAAAA");
    let mut der = leaf(&ca, "leaf").chain()[0].to_vec();
    let at = der
        .windows(7)
        .position(|window| window == b"AAAAAAA")
        .unwrap();
    der[at..at + 7].copy_from_slice(b"\n\x1b[2J\",");
    let result =
        root("other")
            .trust()
            .verify(&der.into(), &[], Usage::Client, UnixTime::now(), |_| true);
    refused(result, &[r#""CN=root\u{202e}\n\u{1b}[2J\"\,""#]);
}

#[test]
fn a_root_of_an_unknown_algorithm_spoils_only_its_own_chains() {
    let (good, odd) = (
        root("good"),
        Authority::generate("odd", Algorithm::Ed25519).unwrap(),
    );
    // Ed448's OID follows Ed25519's.
    let as_ed448 =
        |der: &[u8]| hex::decode(hex::encode(der).replace("06032b6570", "06032b6571")).unwrap();
    let odd_pem = to_pem("CERTIFICATE", &as_ed448(odd.root().der()));

    let trust = Trust::from_bytes(
        "ca.crt",
        (odd_pem.clone() + &good.root().to_pem()).as_bytes(),
    )
    .unwrap();
    verify(&trust, &leaf(&good, "leaf")).unwrap();
    assert_eq!((trust.roots().len(), trust.subjects().len()), (1, 1));
    assert_eq!(
        trust.warnings(),
        [
            "ca.crt, line 1: the root \"CN=odd\" is not used: the key algorithm Ed448 (1.3.101.113) is not supported"
        ]
    );
    refused(verify(&trust, &leaf(&odd, "leaf")), &["CN=odd", "Ed448"]);
    refused(
        Trust::from_bytes("ca.crt", odd_pem.as_bytes()),
        &["ca.crt", "Ed448"],
    );

    let signed_with_ed448 = as_ed448(&leaf(&odd, "leaf").chain()[0]).into();
    let result = odd.trust().verify(
        &signed_with_ed448,
        &[],
        Usage::Client,
        UnixTime::now(),
        |_| true,
    );
    refused(result, &["CN=leaf", "signed with Ed448"]);
}

#[test]
fn a_leaf_in_the_bundle_is_not_a_root() {
    let ca = root("root");
    let identity = leaf(&ca, "leaf");
    let combined = key_pem(&identity) + &identity.chain_pem() + &ca.root().to_pem();
    let trust = Trust::from_bytes("all.pem", combined.as_bytes()).unwrap();
    assert_eq!(trust.roots(), [ca.root().clone()]);
    let warnings = trust.warnings();
    assert!(
        warnings[0].contains("a private key") && warnings[1].contains("not a CA"),
        "{warnings:?}"
    );
}
