//! Who gets in, and what each side learns.

use std::sync::Arc;

use weftls::pki::{Algorithm, Request};
use weftls::rustls::server::WebPkiClientVerifier;
use weftls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use weftls::rustls::{
    AlertDescription, CipherSuite, ClientConfig, Error, RootCertStore, ServerConfig,
};
use weftls::{Auth, Credentials, Endpoint, Group, Looma, ParameterSet, Require};

use crate::support::*;

#[test]
fn the_defaults_are_mutual_looma_with_nothing_classical() {
    let (client, server) = Pki::new().pair(|builder| builder);
    for _ in 0..3 {
        let outcome = connect(&client, &server);
        assert_eq!(outcome.auths(), LOOMA);
        assert_eq!(
            (common_name(&outcome.client), common_name(&outcome.server)),
            ("server", "client")
        );
        let info = outcome.server.unwrap();
        assert_eq!(info.group(), Group::X25519MLKEM768);
        assert_eq!(info.cipher_suite(), CipherSuite::TLS13_AES_128_GCM_SHA256);
        assert!(info.is_post_quantum());
    }
    let stats = server.endpoint.stats();
    assert_eq!((stats.verified_endorsed, stats.verified_held), (1, 2));
}

#[test]
fn every_quick_algorithm_signs_with_looma_and_without() {
    use Algorithm::*;
    for algorithm in [
        MlDsa44, MlDsa65, MlDsa87, FnDsa512, EcdsaP256, EcdsaP384, Ed25519, Rsa,
    ] {
        let pki = Pki::of(algorithm);
        let (client, server) = pki.pair(|builder| builder.require(Require::PqKex));
        let outcome = connect(&client, &server);
        assert_eq!(outcome.auths(), LOOMA, "{algorithm}");
        assert_eq!(
            outcome.server.unwrap().is_post_quantum(),
            algorithm.is_post_quantum()
        );

        let plain = pki.side("server", |builder| {
            builder.require(Require::PqKex).looma(Looma::Off)
        });
        let own = (Auth::Key(algorithm), Auth::Key(algorithm));
        assert_eq!(connect(&client, &plain).auths(), own);
        assert_eq!(connect(&plain, &server).auths(), own);
    }
}

#[test]
fn the_full_set_is_selectable_and_the_compact_one_never_weakens_a_key() {
    let pki = Pki::new();
    let (client, server) = pki.pair(|builder| builder);
    let full = pki.side("client", |builder| builder.looma_set(ParameterSet::Full));
    let outcome = connect(&full, &server);
    assert_eq!(outcome.auths(), LOOMA);
    assert!(outcome.bytes > connect(&client, &server).bytes + 3000);

    let weakened = Pki::of(Algorithm::MlDsa65)
        .builder("client")
        .looma_set(ParameterSet::Compact);
    assert_eq!(
        weakened.build().unwrap_err().to_string(),
        "an ml-dsa-65 key needs the full Looma set"
    );
}

#[test]
fn plain_rustls_is_a_peer_in_both_roles() {
    let pki = Pki::new();
    let mut roots = RootCertStore::empty();
    roots.add(pki.ca.root().der().clone()).unwrap();
    let roots = Arc::new(roots);
    let provider = Arc::new(weftls::rustls::crypto::aws_lc_rs::default_provider());
    let identity = pki.identity("server");
    let key = Arc::new(SingleCertAndKey::from(CertifiedKey::new(
        identity.chain().to_vec(),
        identity.signing_key(),
    )));
    for mode in [Looma::Dual, Looma::Hybrid] {
        let ours = pki.side("server", |builder| builder.looma(mode));
        let clients = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone())
            .build()
            .unwrap();
        let stock = Side {
            client: ClientConfig::builder_with_provider(provider.clone())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_root_certificates(roots.clone())
                .with_client_cert_resolver(key.clone())
                .into(),
            server: ServerConfig::builder_with_provider(provider.clone())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_client_cert_verifier(clients)
                .with_cert_resolver(key.clone())
                .into(),
            ..ours.clone()
        };
        for info in [
            connect(&stock, &ours).server.unwrap(),
            connect(&ours, &stock).client.unwrap(),
        ] {
            assert_eq!((info.own_auth(), info.peer_auth()), ML_DSA);
        }
    }
}

#[test]
fn server_only_tls_needs_the_servers_consent() {
    let pki = Pki::new();
    let anonymous = Side::of(Credentials::new(pki.ca.trust()));
    let outcome = connect(
        &anonymous,
        &pki.side("server", |builder| builder.client_auth(false)),
    );
    assert_eq!(outcome.auths(), (Auth::None, Auth::Looma));
    assert!(outcome.server.unwrap().peer().is_none());
    connect(&anonymous, &pki.side("server", |builder| builder)).server_refuses("no certificate");
}

#[test]
fn warm_caches_admit_nobody_whom_cold_ones_would_refuse() {
    let pki = Pki::new();
    let server = pki.side("server", |builder| {
        builder.admit(|peer| peer.common_name() == Some("client"))
    });
    let brief = pki.expiring("client", 4);
    let client = Side::of(pki.credentials(&brief));
    assert_eq!(connect(&client, &server).auths(), LOOMA);

    connect_to(&client, &server, "other").client_refuses("not valid for name \"other\"");

    let stranger = pki.side("stranger", |builder| builder);
    let foreign = Side::of(pki.credentials(&Pki::new().identity("client")));
    for _ in 0..2 {
        let outcome = connect(&stranger, &server);
        outcome.server_refuses("no access rule admits CN=stranger");
        let alert = outcome.client.unwrap_err();
        assert_eq!(
            alert.tls_error(),
            Some(&Error::AlertReceived(AlertDescription::AccessDenied))
        );
        connect(&foreign, &server).server_refuses("issuer");
    }

    eventually(|| weftls::rustls::pki_types::UnixTime::now() > brief.not_after());
    connect(&client, &server).server_refuses("expired at");
}

#[test]
fn a_client_refuses_a_foreign_or_expired_server() {
    let pki = Pki::new();
    let client = pki.side("client", |builder| builder);
    connect(
        &client,
        &Side::of(pki.credentials(&Pki::new().identity("server"))),
    )
    .client_refuses("issuer");
    connect(
        &client,
        &Side::of(pki.credentials(&pki.expiring("server", -5))),
    )
    .client_refuses("expired at");
}

#[test]
fn a_rule_stands_in_for_the_name_of_a_spiffe_server() {
    let pki = Pki::new();
    let spiffe = |uri| {
        let identity = pki
            .ca
            .issue(&Request::new("server").common_name_only().uri(uri))
            .unwrap();
        Side::of(pki.credentials(&identity))
    };
    let client = pki.side("client", |builder| {
        builder
            .check_server_name(false)
            .admit(|peer| peer.uris() == ["spiffe://example.test/a"])
    });
    assert_eq!(
        connect(&client, &spiffe("spiffe://example.test/a")).auths(),
        LOOMA
    );
    connect(&client, &spiffe("spiffe://example.test/b")).client_refuses("no access rule");
    assert!(
        pki.builder("client")
            .check_server_name(false)
            .build()
            .is_err()
    );
}

#[test]
fn discarding_keys_fails_no_handshake() {
    let (client, server) = Pki::new().pair(|builder| builder);
    for _ in 0..20 {
        client.endpoint.discard_keys();
        server.endpoint.discard_keys();
        connect(&client, &server).auths();
    }
    eventually(|| connect(&client, &server).auths() == LOOMA);
}

#[test]
fn interleaved_handshakes_on_one_thread_keep_their_own_facts() {
    let pki = Pki::new();
    let server = pki.side("server", |builder| builder);
    let clients = [
        pki.side("a", |builder| builder),
        pki.side("b", |builder| builder.looma(Looma::Off)),
    ];
    let started = clients.each_ref().map(|side| {
        let (mut client, mut server) = (End::client(side, "server"), End::server(&server));
        let flight = server.exchange(&client.exchange(&[]));
        (client, server, flight)
    });
    let auths = started.map(|(mut client, server, flight)| {
        let flight = client.exchange(&flight);
        Outcome::of(client, server, flight).auths()
    });
    assert_eq!(auths, [LOOMA, ML_DSA]);
}

#[test]
fn an_unfinished_handshake_describes_nobody() {
    let (client, _) = Pki::new().pair(|builder| builder);
    let end = End::client(&client, "server");
    assert!(client.endpoint.handshake().finish(&end.connection).is_err());
}

#[test]
fn a_misused_watcher_never_names_the_wrong_peer() {
    let pki = Pki::new();
    let server = pki.side("server", |builder| builder.admit(|_| true));
    let complete = |name| {
        let mut client = End::client(&pki.side(name, |builder| builder), "server");
        let (mut end, mut flight) = (End::server(&server), client.exchange(&[]));
        while !flight.is_empty() {
            flight = client.exchange(&end.exchange(&flight));
        }
        end
    };
    let (admin, guest) = (complete("admin"), complete("guest"));
    let unwatched = server.endpoint.handshake().finish(&guest.connection);
    assert!(unwatched.unwrap_err().to_string().contains("outside"));
    assert_eq!(
        common_name(&admin.handshake.finish(&guest.connection)),
        "guest"
    );
}

#[test]
fn files_make_an_endpoint_and_a_missing_one_is_named() {
    let (pki, directory) = (Pki::new(), tempfile::tempdir().unwrap());
    pki.ca.export(&pki.identity("server"), &directory).unwrap();
    let path = |name| directory.path().join(name);
    let endpoint = Endpoint::from_files(path("tls.crt"), path("tls.key"), path("ca.crt")).unwrap();
    let server = Side {
        server: endpoint.server_config().into(),
        client: endpoint.client_config().into(),
        endpoint,
    };
    assert_eq!(connect(&server, &server).auths(), LOOMA);
    let error =
        Endpoint::from_files(path("tls.crt"), path("gone.key"), path("ca.crt")).unwrap_err();
    assert!(error.to_string().contains("gone.key"), "{error}");
}

#[test]
fn a_partners_certificate_shows_only_its_spiffe_id_even_with_no_access_rule() {
    let (ours, theirs) = (Pki::new(), Pki::new());
    let request = Request::new("server").uri("spiffe://bank/a");
    let partner = theirs.ca.issue(&request).unwrap();
    let partner = Side::of(ours.credentials(&partner));
    let trust = ours.ca.trust().federate("bank", theirs.ca.trust()).unwrap();
    let own = Side::of(Credentials::new(trust).identity(ours.identity("server")));

    let info = connect(&partner, &own).server.unwrap();
    let peer = info.peer().unwrap();
    assert_eq!(peer.uris(), ["spiffe://bank/a"]);
    assert!(peer.common_name().is_none() && peer.dns_names().is_empty());
    connect(&own, &partner).client_refuses("no host name");
}
