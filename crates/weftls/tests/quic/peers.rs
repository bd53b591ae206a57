//! Who is let in, what each side learns, and for how long it holds.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use quinn::crypto::rustls::{HandshakeData, QuicClientConfig, QuicServerConfig};
use weftls::pki::{Algorithm, Request};
use weftls::quic::{quinn, to_io_error};
use weftls::rustls::crypto::CryptoProvider;
use weftls::rustls::crypto::aws_lc_rs::{cipher_suite, default_provider};
use weftls::rustls::pki_types::CertificateDer;
use weftls::rustls::{self, CipherSuite};
use weftls::{Auth, Credentials, Endpoint, Group, Looma, Profile, Require};

use crate::support::*;

#[tokio::test]
async fn every_group_connects_with_looma() {
    let ca = authority(Algorithm::MlDsa44);
    let server = named(&ca, "orders")
        .require(Require::Any)
        .groups(Group::ALL.to_vec());
    let mut pair = Pair::new(server, named(&ca, "billing"));
    for &group in Group::ALL {
        pair.billing = named(&ca, "billing")
            .require(Require::Any)
            .groups([group])
            .build()
            .unwrap();
        pair.client
            .set_default_client_config(pair.billing.quic_client_config(ALPN));
        let (accepted, connected) = pair.connect().await;
        for (outcome, peer) in [(accepted, "billing"), (connected, "orders")] {
            let info = outcome.unwrap().1.info().clone();
            assert_eq!(info.peer().unwrap().common_name(), Some(peer));
            assert_eq!(
                (info.group(), info.peer_auth(), info.own_auth()),
                (group, Auth::Looma, Auth::Looma)
            );
        }
    }
}

#[tokio::test]
async fn a_retry_packet_and_a_hello_retry_request_are_both_followed() {
    let ca = authority(Algorithm::MlDsa44);
    let pair = Pair::new(
        named(&ca, "orders")
            .looma(Looma::Hybrid)
            .groups([Group::HQC5]),
        named(&ca, "billing")
            .looma(Looma::Hybrid)
            .groups([Group::HQC1, Group::HQC5]),
    );
    let accepting = async {
        loop {
            match pair.server.accept().await.unwrap() {
                incoming if incoming.may_retry() => incoming.retry().unwrap(),
                incoming => break pair.orders.quic_accept(incoming).await,
            }
        }
    };
    let connecting = pair
        .billing
        .quic_connect(&pair.client, pair.address(), "orders");
    let (server, client) = soon(async { tokio::try_join!(accepting, connecting) })
        .await
        .unwrap();
    assert_eq!(client.1.info().group(), Group::HQC5);
    converse(&server.0, &client.0).await;
}

#[tokio::test]
async fn cnsa2_uses_aes_256_after_the_initial_packets() {
    let pair = Pair::alike(Algorithm::MlDsa87, |builder| {
        builder.profile(Profile::Cnsa2)
    });
    let (accepted, connected) = pair.connect().await;
    let (server, client) = (accepted.unwrap(), connected.unwrap());
    assert_eq!(
        client.1.info().cipher_suite(),
        CipherSuite::TLS13_AES_256_GCM_SHA384
    );
    assert_eq!(server.1.info().peer_auth(), Auth::Key(Algorithm::MlDsa87));
    converse(&server.0, &client.0).await;
}

#[tokio::test]
async fn cnsa2_gets_aes_256_from_other_endpoints_and_never_settles_for_less() {
    let ca = authority(Algorithm::MlDsa87);
    let strict = |name| named(&ca, name).profile(Profile::Cnsa2);
    let mut strict_server = Pair::new(strict("orders"), named(&ca, "billing"));
    let strict_client = Pair::new(named(&ca, "orders"), strict("billing"));
    for pair in [&strict_server, &strict_client] {
        let info = pair.connect().await.0.unwrap().1.info().clone();
        assert_eq!(info.cipher_suite(), CipherSuite::TLS13_AES_256_GCM_SHA384);
    }

    let provider = Arc::new(CryptoProvider {
        cipher_suites: vec![cipher_suite::TLS13_AES_128_GCM_SHA256],
        kx_groups: vec![Group::MLKEM1024.kx_group()],
        ..default_provider()
    });
    let builder = rustls::ClientConfig::builder_with_provider(provider.clone());
    let tls = strict_server
        .billing
        .configure_client(builder.with_safe_default_protocol_versions().unwrap());
    strict_server
        .client
        .set_default_client_config(stock_client(tls));
    let builder = rustls::ServerConfig::builder_with_provider(provider);
    let tls = strict_client
        .orders
        .configure_server(builder.with_safe_default_protocol_versions().unwrap());
    strict_client
        .server
        .set_server_config(Some(stock_server(tls)));
    for refused in [
        strict_server.connect().await.0,
        strict_client.connect().await.1,
    ] {
        assert!(
            refused
                .unwrap_err()
                .to_string()
                .contains("cnsa2 forbids TLS13_AES_128")
        );
    }
}

#[tokio::test]
async fn quinns_own_sessions_agree_with_ours_in_both_roles() {
    for at_server in [true, false] {
        let mut pair = Pair::alike(Algorithm::MlDsa44, |builder| builder);
        if at_server {
            pair.server
                .set_server_config(Some(stock_server(pair.orders.server_config())));
        } else {
            pair.client
                .set_default_client_config(stock_client(pair.billing.client_config()));
        }
        let accepting = async { pair.server.accept().await.unwrap().await };
        let connecting = pair.client.connect(pair.address(), "orders").unwrap();
        let (server, client) = soon(async { tokio::try_join!(accepting, connecting) })
            .await
            .unwrap();
        converse(&server, &client).await;
        client.force_key_update();
        converse(&server, &client).await;

        let [ours, theirs] = [&server, &client].map(|connection| {
            let data = connection
                .handshake_data()
                .unwrap()
                .downcast::<HandshakeData>()
                .unwrap();
            assert_eq!(data.protocol.unwrap(), b"test");
            assert_eq!(
                data.server_name.as_deref(),
                connection.side().is_server().then_some("orders")
            );
            assert!(
                connection
                    .peer_identity()
                    .unwrap()
                    .is::<Vec<CertificateDer<'static>>>()
            );
            let mut secret = [0; 32];
            connection
                .export_keying_material(&mut secret, b"label", b"context")
                .unwrap();
            secret
        });
        assert!(ours == theirs && ours != [0; 32]);
    }
}

#[tokio::test]
async fn a_refusal_is_worded_for_the_operator_and_is_only_an_alert_for_the_peer() {
    let ca = authority(Algorithm::MlDsa44);
    let pair = Pair::new(named(&ca, "orders").admit(|_| false), named(&ca, "billing"));
    let (accepted, connected) = pair.connect().await;
    let error = accepted.unwrap_err().to_string();
    assert!(
        error.contains("no access rule admits") && error.contains("billing"),
        "{error}"
    );

    let closed = soon(connected.unwrap().0.closed()).await;
    assert!(
        matches!(&closed, quinn::ConnectionError::ConnectionClosed(it) if it.reason.is_empty())
    );
    let alert = rustls::Error::AlertReceived(rustls::AlertDescription::AccessDenied);
    assert_eq!(
        to_io_error(closed).get_ref().unwrap().downcast_ref(),
        Some(&alert)
    );
}

#[tokio::test]
async fn both_sides_name_the_requirement_that_a_classical_group_misses() {
    let ca = authority(Algorithm::MlDsa44);
    let client = named(&ca, "billing")
        .require(Require::Any)
        .groups([Group::X25519]);
    let (accepted, connected) = Pair::new(named(&ca, "orders"), client).connect().await;
    assert_eq!(
        accepted.unwrap_err().unmet_requirement(),
        Some(Require::PqKex)
    );
    assert!(
        connected
            .unwrap_err()
            .to_string()
            .contains("no group or algorithm")
    );
}

#[tokio::test]
async fn a_peers_parting_words_stay_text() {
    let pair = Pair::alike(Algorithm::MlDsa44, |builder| builder);
    let (accepted, connected) = pair.connect().await;
    accepted.unwrap().0.close(1_u8.into(), b"bye\nforged line");
    let error = to_io_error(soon(connected.unwrap().0.closed()).await).to_string();
    assert!(error.contains("bye\\nforged"), "{error}");
}

#[tokio::test]
async fn a_session_resumes_without_early_data_and_only_while_its_rule_stands() {
    let ca = authority(Algorithm::MlDsa44);
    let (rule, allowed) = switch();
    let pair = Pair::new(
        named(&ca, "orders").resumption(true).admit(move |_| rule()),
        named(&ca, "billing").resumption(true),
    );
    for auth in [Auth::Looma, Auth::Resumed] {
        let (accepted, connected) = pair.connect().await;
        let (server, client) = (accepted.unwrap(), connected.unwrap());
        assert_eq!(
            (server.1.info().peer_auth(), client.1.info().peer_auth()),
            (auth, auth)
        );
        assert_eq!(
            server.1.info().peer().unwrap().common_name(),
            Some("billing")
        );
        converse(&server.0, &client.0).await;
    }
    allowed.store(false, Ordering::Relaxed);
    assert!(
        pair.connect()
            .await
            .0
            .unwrap_err()
            .to_string()
            .contains("no access rule")
    );
    assert!(
        pair.client
            .connect(pair.address(), "orders")
            .unwrap()
            .into_0rtt()
            .is_err()
    );
}

#[tokio::test]
async fn a_recheck_follows_rules_roots_revocations_and_our_own_certificate() {
    let (ca, other) = (authority(Algorithm::MlDsa44), authority(Algorithm::MlDsa65));
    let identity = ca.issue(&Request::new("orders")).unwrap();
    let trusting = |trust| Credentials::new(trust).identity(identity.clone());
    let (rule, allowed) = switch();
    let server = Endpoint::builder(trusting(ca.trust())).admit(move |_| rule());
    let pair = Pair::new(server, named(&ca, "billing"));
    let (accepted, _connected) = pair.connect().await;
    let (_connection, peer) = accepted.unwrap();

    allowed.store(false, Ordering::Relaxed);
    assert!(
        peer.recheck()
            .unwrap_err()
            .to_string()
            .contains("no access rule")
    );
    allowed.store(true, Ordering::Relaxed);

    let crl = ca.crl(&[peer.info().peer().unwrap()]).unwrap();
    for (changed, reason) in [
        (
            trusting(ca.trust().with_crl_bytes("crl", crl.as_bytes()).unwrap()),
            "revoked",
        ),
        (trusting(other.trust()), "root"),
        (credentials(&ca, "orders"), "replaced"),
    ] {
        pair.orders.reload(trusting(ca.trust())).unwrap();
        peer.recheck().unwrap();
        pair.orders.reload(changed).unwrap();
        let error = peer.recheck().unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

fn stock_server(mut tls: rustls::ServerConfig) -> quinn::ServerConfig {
    tls.alpn_protocols = vec![b"test".to_vec()];
    quinn::ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls).unwrap()))
}

fn stock_client(mut tls: rustls::ClientConfig) -> quinn::ClientConfig {
    tls.alpn_protocols = vec![b"test".to_vec()];
    quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).unwrap()))
}

fn switch() -> (impl Fn() -> bool, Arc<AtomicBool>) {
    let on = Arc::new(AtomicBool::new(true));
    let seen = on.clone();
    (move || seen.load(Ordering::Relaxed), on)
}
