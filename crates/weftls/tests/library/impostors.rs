//! Clients that hold a good certificate and sign wrongly.

use std::sync::{Arc, Mutex};

use weftls::pki::{Algorithm, Identity};
use weftls::rustls::client::ResolvesClientCert;
use weftls::rustls::sign::{CertifiedKey, Signer, SigningKey, SingleCertAndKey};
use weftls::rustls::{Error, SignatureAlgorithm, SignatureScheme};
use weftls::{Looma, ParameterSet, Require};

use crate::support::*;

type Sign = Arc<dyn Fn(&[u8]) -> Vec<u8> + Send + Sync>;

/// Claims one scheme whatever was offered, and signs as it is told.
#[derive(Clone)]
struct Scripted(SignatureScheme, Sign);

impl std::fmt::Debug for Scripted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl SigningKey for Scripted {
    fn choose_scheme(&self, _: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        Some(Box::new(self.clone()))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::Unknown(0)
    }
}

impl Signer for Scripted {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        Ok(self.1(message))
    }

    fn scheme(&self) -> SignatureScheme {
        self.0
    }
}

pub(crate) fn impostor(
    side: &Side,
    shown: &Identity,
    scheme: SignatureScheme,
    sign: impl Fn(&[u8]) -> Vec<u8> + Send + Sync + 'static,
) -> Side {
    let key = CertifiedKey::new(
        shown.chain().to_vec(),
        Arc::new(Scripted(scheme, Arc::new(sign))),
    );
    let mut config = side.endpoint.client_config();
    config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(key));
    Side {
        client: config.into(),
        ..side.clone()
    }
}

fn compact() -> SignatureScheme {
    ParameterSet::Compact.tls_scheme().into()
}

/// The side's real signer for `scheme`.
fn honest(side: &Side, scheme: SignatureScheme) -> impl Fn(&[u8]) -> Vec<u8> + Send + Sync + use<> {
    let offered = [scheme, SignatureScheme::ML_DSA_44];
    let resolver: &dyn ResolvesClientCert = &*side.client.client_auth_cert_resolver;
    let signer = resolver
        .resolve(&[], &offered)
        .unwrap()
        .key
        .choose_scheme(&offered)
        .unwrap();
    assert_eq!(signer.scheme(), scheme);
    move |message| signer.sign(message).unwrap()
}

fn cast() -> (Pki, Identity, Side, Side) {
    let pki = Pki::new();
    let identity = pki.identity("client");
    let (client, server) = (
        Side::of(pki.credentials(&identity)),
        pki.side("server", |builder| builder),
    );
    (pki, identity, client, server)
}

#[test]
fn a_changed_or_cut_signature_is_refused() {
    let (_, identity, client, server) = cast();
    for scheme in [compact(), SignatureScheme::ML_DSA_44] {
        connect(
            &impostor(&client, &identity, scheme, honest(&client, scheme)),
            &server,
        )
        .server
        .unwrap();
        for seed in 0..60 {
            let sign = honest(&client, scheme);
            let damaged = impostor(&client, &identity, scheme, move |message| {
                let (mut signature, mut random) = (sign(message), fastrand::Rng::with_seed(seed));
                let place = random.usize(..signature.len());
                match seed % 4 {
                    0 => signature.truncate(place),
                    _ => signature[place] ^= 1 << random.u8(..8),
                }
                signature
            });
            connect(&damaged, &server).server_refuses("");
        }
    }
}

#[test]
fn a_replayed_signature_is_refused() {
    let (_, identity, client, server) = cast();
    let (sign, first) = (honest(&client, compact()), Mutex::new(None));
    let replayer = impostor(&client, &identity, compact(), move |message| {
        first
            .lock()
            .unwrap()
            .get_or_insert_with(|| sign(message))
            .clone()
    });
    connect(&replayer, &server).server.unwrap();
    connect(&replayer, &server).server_refuses("Looma");
}

#[test]
fn a_held_batch_does_not_count_under_another_certificate() {
    let (pki, _, client, server) = cast();
    assert_eq!(connect(&client, &server).auths(), LOOMA);
    let victim = pki.identity("victim");
    assert_eq!(
        connect(&Side::of(pki.credentials(&victim)), &server).auths(),
        LOOMA
    );
    connect(
        &impostor(&client, &victim, compact(), honest(&client, compact())),
        &server,
    )
    .server_refuses("another key");
}

#[test]
fn looma_is_refused_where_it_was_not_offered() {
    let (pki, identity, client, _) = cast();
    let server = pki.side("server", |builder| builder.looma(Looma::Off));
    connect(
        &impostor(&client, &identity, compact(), honest(&client, compact())),
        &server,
    )
    .server_refuses("did not offer");
}

#[test]
fn a_scheme_has_to_be_the_keys_own_and_fit_for_tls_13() {
    let (_, identity, client, server) = cast();
    let mislabelled = impostor(
        &client,
        &identity,
        SignatureScheme::ML_DSA_65,
        honest(&client, SignatureScheme::ML_DSA_44),
    );
    connect(&mislabelled, &server).server_refuses("signature is invalid");

    let pki = Pki::of(Algorithm::Rsa);
    let identity = pki.identity("server");
    let side =
        Side::new(weftls::Endpoint::builder(pki.credentials(&identity)).require(Require::Any));
    let legacy = SignatureScheme::RSA_PKCS1_SHA256;
    let signer = identity.signing_key().choose_scheme(&[legacy]).unwrap();
    connect(
        &impostor(&side, &identity, legacy, move |message| {
            signer.sign(message).unwrap()
        }),
        &side,
    )
    .server_refuses("");
}

#[test]
fn a_classical_key_gains_nothing_by_signing_with_looma() {
    let pki = Pki::new();
    let identity = pki
        .ca
        .issue(&weftls::pki::Request::new("client").algorithm(Algorithm::Ed25519))
        .unwrap();
    let client =
        Side::new(weftls::Endpoint::builder(pki.credentials(&identity)).require(Require::Any));
    let offered = [compact(), SignatureScheme::ED25519];
    let key = client
        .client
        .client_auth_cert_resolver
        .resolve(&[], &offered)
        .unwrap();
    let signer = key.key.choose_scheme(&offered).unwrap();
    let pushy = impostor(&client, &identity, compact(), move |message| {
        signer.sign(message).unwrap()
    });
    let outcome = connect(&pushy, &pki.side("server", |builder| builder));
    assert_eq!(
        outcome.server_refuses("ed25519").unmet_requirement(),
        Some(Require::Pq)
    );
}
