//! The steps of moving a fleet, and the regulated profile.

use weftls::internal::BuilderExt;
use weftls::pki::{Algorithm, Request, Trust};
use weftls::rustls::CipherSuite;
use weftls::{Auth, Credentials, Endpoint, Group, Looma, Profile, Require};

use crate::support::*;

/// An old root and a new one, and a bundle of both.
fn mixed() -> (Pki, Pki, impl Fn() -> Credentials) {
    let (old, new) = (Pki::of(Algorithm::EcdsaP256), Pki::new());
    let bundle = old.ca.root().to_pem() + &new.ca.root().to_pem();
    (old, new, move || {
        Credentials::new(Trust::from_bytes("bundle", bundle.as_bytes()).unwrap())
    })
}

#[test]
fn each_step_refuses_what_it_should_and_says_which_step_it_is() {
    let (old, new, trust) = mixed();
    let server = |require| {
        Side::new(Endpoint::builder(trust().identity(new.identity("server"))).require(require))
    };
    let client = |group| {
        Side::new(
            Endpoint::builder(trust().identity(old.identity("client")))
                .require(Require::Any)
                .groups([group]),
        )
    };
    let (classical, halfway) = (client(Group::X25519), client(Group::X25519MLKEM768));
    let unmet = |client, require| {
        connect(client, &server(require))
            .server
            .map(|info| info.is_post_quantum())
            .map_err(|error| error.unmet_requirement())
    };
    assert_eq!(unmet(&classical, Require::Any), Ok(false));
    assert_eq!(unmet(&classical, Require::PqKex), Err(Some(Require::PqKex)));
    assert_eq!(unmet(&halfway, Require::PqKex), Ok(false));
    assert_eq!(unmet(&halfway, Require::Pq), Err(Some(Require::Pq)));
}

#[test]
fn a_post_quantum_leaf_under_a_classical_root_is_classical() {
    let (old, new, trust) = mixed();
    let leaf = old
        .ca
        .issue(&Request::new("server").algorithm(Algorithm::MlDsa44))
        .unwrap();
    let error = Endpoint::builder(trust().identity(leaf.clone()))
        .build()
        .unwrap_err();
    assert!(matches!(error, weftls::Error::ClassicalIdentity(_)));

    let weak = Side::new(Endpoint::builder(trust().identity(leaf)).require(Require::PqKex));
    let strict = Side::of(trust().identity(new.identity("server")));
    assert_eq!(
        connect(&weak, &strict)
            .server_refuses("ecdsa-p256")
            .unmet_requirement(),
        Some(Require::Pq)
    );
    assert_eq!(
        connect(&strict, &weak)
            .client_refuses("ecdsa-p256")
            .unmet_requirement(),
        Some(Require::Pq)
    );
}

#[test]
fn a_second_identity_serves_only_those_who_cannot_verify_the_first() {
    use weftls::rustls::SignatureScheme::{ECDSA_NISTP256_SHA256, ML_DSA_44};
    let (old, new, trust) = mixed();
    let (classical, modern) = (old.identity("server"), new.identity("server"));
    let both = trust().identity(classical.clone()).identity(modern.clone());
    let presented = |require, schemes: &[_]| {
        let side = Side::new(Endpoint::builder(both.clone()).require(require));
        side.client
            .client_auth_cert_resolver
            .resolve(&[], schemes)
            .unwrap()
            .cert
            .clone()
    };
    assert_eq!(
        presented(Require::Any, &[ECDSA_NISTP256_SHA256, ML_DSA_44]),
        modern.chain()
    );
    assert_eq!(
        presented(Require::Any, &[ECDSA_NISTP256_SHA256]),
        classical.chain()
    );
    assert_eq!(
        presented(Require::Pq, &[ECDSA_NISTP256_SHA256]),
        modern.chain()
    );
}

#[test]
fn cnsa2_uses_and_accepts_only_its_own_algorithms() {
    let pki = Pki::of(Algorithm::MlDsa87);
    let server = pki.side("server", |builder| builder.profile(Profile::Cnsa2));
    let outcome = connect(&pki.side("client", |builder| builder), &server);
    assert_eq!(
        outcome.auths(),
        (Auth::Key(Algorithm::MlDsa87), Auth::Key(Algorithm::MlDsa87))
    );
    let info = outcome.server.unwrap();
    assert_eq!(
        (info.group(), info.cipher_suite()),
        (Group::MLKEM1024, CipherSuite::TLS13_AES_256_GCM_SHA384)
    );

    let weaker = pki
        .ca
        .intermediate(&Request::new("weaker").algorithm(Algorithm::MlDsa65))
        .unwrap();
    let below = weaker
        .issue(&Request::new("client").algorithm(Algorithm::MlDsa87))
        .unwrap();
    connect(&Side::of(pki.credentials(&below)), &server).server_refuses("ml-dsa-65");
    connect(
        &pki.side("client", |builder| builder.groups([Group::X25519MLKEM768])),
        &server,
    )
    .server_refuses("groups");
}

#[test]
fn settings_that_disagree_are_named() {
    let pki = Pki::new();
    let cnsa2 = || pki.builder("server").profile(Profile::Cnsa2);
    let cases = [
        (cnsa2(), "needs a chain that is ml-dsa-87"),
        (cnsa2().looma(Looma::Dual), "forbids Looma"),
        (cnsa2().groups([Group::HQC5]), "forbids group hqc5"),
        (cnsa2().require(Require::Any), "needs `require pq`"),
        (pki.builder("server").groups([]), "empty"),
        (
            pki.builder("server").groups([Group::X25519]),
            "x25519 is classical",
        ),
    ];
    for (builder, reason) in cases {
        let error = builder.build().unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn a_configuration_of_ones_own_can_be_held_to_the_requirement() {
    use weftls::rustls::crypto::{CryptoProvider, aws_lc_rs};
    use weftls::rustls::{ClientConfig, ServerConfig, version};

    let pki = Pki::new();
    for (require, group, allowed) in [
        (Require::Pq, aws_lc_rs::kx_group::X25519, false),
        (Require::PqKex, aws_lc_rs::kx_group::X25519, false),
        (Require::Any, aws_lc_rs::kx_group::X25519, true),
        (Require::Pq, aws_lc_rs::kx_group::X25519MLKEM768, true),
    ] {
        let endpoint = pki
            .builder("server")
            .looma(Looma::Off)
            .require(require)
            .build()
            .unwrap();
        let provider = std::sync::Arc::new(CryptoProvider {
            kx_groups: vec![group],
            ..aws_lc_rs::default_provider()
        });
        let server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&version::TLS13]);
        let client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&version::TLS13]);
        assert_eq!(
            endpoint.try_configure_server(server.unwrap()).is_ok(),
            allowed
        );
        assert_eq!(
            endpoint.try_configure_client(client.unwrap()).is_ok(),
            allowed
        );
    }
}

#[test]
fn a_rule_that_would_never_run_draws_a_warning_or_an_error() {
    let pki = Pki::new();
    let open = || pki.builder("server").looma(Looma::Off).client_auth(false);
    let warnings = crate::drift::warnings_of(|| drop(Side::new(open().admit(|_| false))));
    assert!(warnings[0].contains("never applied"), "{warnings:?}");
    assert!(open().admit_only(|_| false).build().is_err());

    let server = pki.side("server", |builder| builder.admit_only(|_| false));
    let outcome = connect(&pki.side("client", |builder| builder), &server);
    let source = std::error::Error::source(outcome.server_refuses("no access rule"));
    assert!(source.unwrap().is::<std::io::Error>());
}

#[test]
fn a_server_that_defers_the_chain_takes_any_or_none() {
    let (pki, other) = (Pki::new(), Pki::new());
    assert!(
        pki.builder("server")
            .danger_defer_client_chain(true)
            .build()
            .is_err()
    );
    let server = pki.side("server", |builder| {
        builder.looma(Looma::Off).danger_defer_client_chain(true)
    });
    let stranger = Side::of(pki.credentials(&other.identity("stranger")));
    assert_eq!(common_name(&connect(&stranger, &server).server), "stranger");
    let nobody = pki.side("client", |builder| builder.anonymous(true));
    assert!(connect(&nobody, &server).server.unwrap().peer().is_none());
}

#[test]
fn a_denial_names_what_the_rule_saw_and_is_told_from_other_refusals() {
    let pki = Pki::new();
    let request = weftls::pki::Request::new("client").uri("spiffe://shop.example/billing");
    let request = (0..20).fold(request, |request, last| request.ip([10, 0, 0, last]));
    let client = Side::of(pki.credentials(&pki.ca.issue(&request).unwrap()));
    let outcome = connect(
        &client,
        &pki.side("server", |builder| builder.admit(|_| false)),
    );
    let denial = outcome.server_refuses("admits CN=client (URI spiffe://shop.example/billing, ");
    assert!(denial.is_denied() && denial.to_string().contains(", and more)"));
    assert!(!outcome.client.unwrap_err().is_denied());

    let outcome = connect(&client, &Pki::new().side("server", |builder| builder));
    assert!(!outcome.client_refuses("issuer").is_denied());
}
