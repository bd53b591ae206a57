//! CAs that we make with a path length or name constraints.

use weftls_pki::{CaLimits, NameConstraint};

use super::*;

#[test]
fn a_ca_with_name_constraints_vouches_only_within_them() {
    let limits = CaLimits::default()
        .permit(NameConstraint::dns("dev.example").unwrap())
        .exclude(NameConstraint::dns("db.dev.example").unwrap())
        .permit(NameConstraint::uri("shop").unwrap())
        .permit(NameConstraint::ip("10.16.0.0/12").unwrap())
        .permit(NameConstraint::ip("::1").unwrap());
    let request = Request::new("limited").limits(limits);
    let first = root("root").intermediate(&request).unwrap();
    let root = Authority::new_root(&request).unwrap();
    for ca in [first, root] {
        for (request, accepted) in [
            (Request::new("a.dev.example"), true),
            (Request::new("a.db.dev.example"), false),
            (Request::new("billing"), false),
            (Request::new("10.31.255.255"), true),
            (Request::new("10.32.0.0"), false),
            (Request::new("::1"), true),
            (Request::new("::2"), false),
            (Request::new("a b").uri("spiffe://shop/a"), true),
            (Request::new("a b").uri("spiffe://bank/a"), false),
        ] {
            let outcome = verify(&ca.trust(), &ca.issue(&request).unwrap());
            assert_eq!(outcome.is_ok(), accepted, "{request:?}");
        }
    }
}

#[test]
fn a_constraint_that_would_not_mean_what_it_says_is_refused() {
    for domain in [
        "",
        ".",
        "*.example.org",
        "spiffe://shop",
        "shop/a",
        "a.",
        "10.0.0.1",
    ] {
        refused(NameConstraint::dns(domain), &["bare domain"]);
        refused(NameConstraint::uri(domain), &["bare domain"]);
    }
    for network in [
        "",
        "10.0.0.1/8",
        "10.0.0.0/33",
        "10.0.0.0/",
        "::/129",
        "host",
    ] {
        refused(NameConstraint::ip(network), &["not a network"]);
    }
    NameConstraint::ip("0.0.0.0/0").unwrap();
}

#[test]
fn a_path_length_is_inherited_and_cannot_be_raised() {
    let limited = |name, levels| Request::new(name).limits(CaLimits::default().path_length(levels));
    let top = Authority::new_root(&limited("root", 2)).unwrap();
    refused(
        top.intermediate(&limited("a", 2)),
        &["path length", "CN=root"],
    );
    let upper = top.intermediate(&Request::new("upper")).unwrap();
    let lower = upper.intermediate(&Request::new("lower")).unwrap();
    verify(&top.trust(), &leaf(&lower, "leaf")).unwrap();
    for last in [lower, top.intermediate(&limited("last", 0)).unwrap()] {
        refused(last.intermediate(&Request::new("a")), &["path length"]);
    }
}
