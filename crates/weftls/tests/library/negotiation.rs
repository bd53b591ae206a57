//! What goes into `signature_algorithms`, and what we make of other peers' lists.

use std::sync::{Arc, Mutex};

use weftls::internal::{Distribution, Record};
use weftls::pki::{Algorithm, Request};
use weftls::rustls::SignatureScheme;
use weftls::rustls::server::{ClientHello, ResolvesServerCert};
use weftls::rustls::sign::{CertifiedKey, Signer};
use weftls::{Auth, Endpoint, Looma, ParameterSet, Require};

use crate::impostors::impostor;
use crate::support::*;

const ML_DSA_44: u16 = 0x0904;
const SIGNAL: u16 = 0xFE2E;

/// The schemes in a client's hello, and the number of its `certificate_authorities`.
pub(crate) fn hello_to(client: &Side, name: &'static str) -> (Vec<u16>, usize) {
    read_hello(client, &End::client(client, name).exchange(&[]))
}

/// The same for a hello that has been written. `client` lends a server to parse it.
pub(crate) fn read_hello(client: &Side, hello: &[u8]) -> (Vec<u16>, usize) {
    #[derive(Debug, Default)]
    struct Recorder(Mutex<(Vec<u16>, usize)>);
    impl ResolvesServerCert for Recorder {
        fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
            let schemes = hello
                .signature_schemes()
                .iter()
                .map(|scheme| u16::from(*scheme));
            let names = hello.certificate_authorities().map_or(0, <[_]>::len);
            *self.0.lock().unwrap() = (schemes.collect(), names);
            None
        }
    }
    let (recorder, mut config) = (
        Arc::new(Recorder::default()),
        client.endpoint.server_config(),
    );
    config.cert_resolver = recorder.clone();
    let server = Side {
        server: config.into(),
        ..client.clone()
    };
    End::server(&server).exchange(hello);
    recorder.0.lock().unwrap().clone()
}

/// How `side` would sign for a peer with this list.
pub(crate) fn signer_for(side: &Side, list: &[u16]) -> Box<dyn Signer> {
    let list: Vec<_> = list
        .iter()
        .map(|scheme| SignatureScheme::from(*scheme))
        .collect();
    let key = side.client.client_auth_cert_resolver.resolve(&[], &list);
    key.unwrap().key.choose_scheme(&list).unwrap()
}

/// wolfSSL 5.5 reads no further.
#[test]
fn the_common_schemes_are_among_the_first_19() {
    use SignatureScheme as Tls;
    let side = Pki::new().side("client", |builder| builder.require(Require::Any));
    let (list, _) = hello_to(&side, "server");
    assert_eq!(list[0], ML_DSA_44);
    for scheme in [
        Tls::ML_DSA_87,
        Tls::ECDSA_NISTP256_SHA256,
        Tls::ECDSA_NISTP521_SHA512,
        Tls::ED25519,
        Tls::RSA_PSS_SHA256,
        Tls::RSA_PKCS1_SHA256,
    ] {
        assert!(list[..19].contains(&scheme.into()), "{scheme:?}");
    }
}

/// oqs-provider counts upward from 0xFEA0.
#[test]
fn no_private_value_is_one_of_oqs_providers() {
    let pki = Pki::new();
    let private = |mode| {
        let (mut list, _) = hello_to(&pki.side("client", |builder| builder.looma(mode)), "server");
        list.retain(|value| *value >= 0xFE20);
        list
    };
    assert_eq!(private(Looma::Off), [0xFE31, 0xFE30]);
    assert_eq!(
        private(Looma::Hybrid),
        [0xFE31, 0xFE30, 0xFE2C, 0xFE2D, SIGNAL]
    );
}

#[test]
fn each_kind_of_peer_gets_the_signature_that_it_can_check() {
    let pki = Pki::new();
    let identity = pki.identity("client");
    let (client, server) = (
        Side::of(pki.credentials(&identity)),
        pki.side("server", |builder| builder),
    );
    let plain = Auth::Key(Algorithm::MlDsa44);
    for (list, scheme, auth) in [
        (&[0xFE2C, SIGNAL, ML_DSA_44][..], 0xFE2C, Auth::Looma),
        // The provider, alone and beside oqs-provider.
        (&[ML_DSA_44, SIGNAL], ML_DSA_44, Auth::Looma),
        (&[ML_DSA_44, 0xFF4C, 0xFF4D, SIGNAL], ML_DSA_44, Auth::Looma),
        // oqs-provider with SNOVA.
        (&[ML_DSA_44, 0xFF4B, 0xFF4C, 0xFF4D], ML_DSA_44, plain),
    ] {
        let signer = signer_for(&client, list);
        assert_eq!(u16::from(signer.scheme()), scheme, "{list:x?}");
        let sign = move |message: &[u8]| signer.sign(message).unwrap();
        let outcome = connect(&impostor(&client, &identity, scheme.into(), sign), &server);
        assert_eq!(outcome.server.unwrap().peer_auth(), auth, "{list:x?}");
    }
}

#[test]
fn in_band_either_set_passes_but_only_under_the_keys_own_scheme_and_with_looma_on() {
    let pki = Pki::new();
    let identity = pki.identity("client");
    let (on, off) = (
        pki.side("server", |builder| builder),
        pki.side("server", |builder| builder.looma(Looma::Off)),
    );
    for set in [ParameterSet::Compact, ParameterSet::Full] {
        let client = Side::new(Endpoint::builder(pki.credentials(&identity)).looma_set(set));
        let under = |scheme: u16| {
            let signer = signer_for(&client, &[ML_DSA_44, SIGNAL]);
            impostor(&client, &identity, scheme.into(), move |message| {
                signer.sign(message).unwrap()
            })
        };
        assert_eq!(
            connect(&under(ML_DSA_44), &on).server.unwrap().peer_auth(),
            Auth::Looma
        );
        connect(&under(ML_DSA_44), &off).server_refuses("signature is invalid");
        connect(&under(0x0905), &on).server_refuses("signature is invalid");
        connect(&under(0xFF4C), &on).server_refuses("did not offer");
    }
}

#[test]
fn fn_dsa_has_one_number_in_tls_and_another_in_endorsements() {
    let pki = Pki::new();
    let request = Request::new("server").algorithm(Algorithm::FnDsa512);
    let identity = pki.ca.issue(&request).unwrap();
    let side = Side::of(pki.credentials(&identity).identity(pki.identity("server")));
    for (list, scheme) in [
        ([ML_DSA_44, 0xFE31], 0xFE31),
        ([0xFF51, ML_DSA_44], ML_DSA_44),
    ] {
        assert_eq!(u16::from(signer_for(&side, &list).scheme()), scheme);
    }
    let records = side.endpoint.live_records();
    assert_eq!(records[0].endorsement().scheme(), 0xFF51);
    assert_eq!(connect(&side, &side).auths(), LOOMA);
}

#[test]
fn only_ml_dsa_keys_sign_in_band() {
    let side = Pki::of(Algorithm::Ed25519).side("client", |builder| builder.require(Require::Any));
    let signature = signer_for(&side, &[0x0807, SIGNAL]).sign(b"transcript");
    assert_eq!(signature.unwrap().len(), 64);
}

#[test]
fn a_certificate_that_forbids_looma_signs_each_handshake_and_still_verifies_looma() {
    let pki = Pki::new();
    let identity = pki
        .ca
        .issue(&Request::new("server").no_looma(true))
        .unwrap();
    let strict = Side::new(Endpoint::builder(pki.credentials(&identity)).resumption(true));
    let other = pki.side("server", |builder| builder.resumption(true));
    let plain = Auth::Key(Algorithm::MlDsa44);
    // Both allow resumption, and in neither role does it take the place of the signature.
    for _ in 0..3 {
        assert_eq!(connect(&strict, &other).auths(), (plain, Auth::Looma));
        assert_eq!(connect(&other, &strict).auths(), (Auth::Looma, plain));
    }
    assert_eq!(strict.endpoint.stats().batches_made, 0);
    assert!(strict.endpoint.live_records().is_empty());
}

#[test]
fn a_batch_that_the_key_has_endorsed_counts_only_if_the_certificate_allows_it() {
    use weftls_looma::{Instance, Mode, OwnerId, OwnerKey, Recipient, SignerOptions};

    struct Borrowed(Box<dyn Signer>);
    impl OwnerKey for Borrowed {
        fn scheme(&self) -> u16 {
            ML_DSA_44
        }
        fn sign(
            &self,
            message: &[u8],
        ) -> Result<Vec<u8>, Box<dyn std::error::Error + Send + Sync>> {
            Ok(self.0.sign(message)?)
        }
    }
    let pki = Pki::new();
    let (client, server) = pki.pair(|builder| builder);
    for (forbids, is_forged) in [(false, false), (true, false), (false, true)] {
        let identity = pki
            .ca
            .issue(&Request::new("client").no_looma(forbids))
            .unwrap();
        // A forger names the certificate's key as the owner, and endorses with its own.
        let endorser = match is_forged {
            true => pki.identity("forger"),
            false => identity.clone(),
        };
        let key = Borrowed(
            endorser
                .signing_key()
                .choose_scheme(&[ML_DSA_44.into()])
                .unwrap(),
        );
        let (instance, owner) = (
            Instance::new(Mode::Dual),
            OwnerId::from_spki(identity.leaf().spki()),
        );
        let options = SignerOptions::new(ParameterSet::Compact).batch_height(4);
        let signer = weftls_looma::Signer::start(instance.clone(), owner, Arc::new(key), options);
        let signer = Arc::new(signer.unwrap());
        eventually(|| !instance.live_endorsements().is_empty());

        let record = Record::new(
            instance.live_endorsements().remove(0),
            identity.chain().to_vec(),
        );
        let is_refused = forbids || is_forged;
        assert_eq!(server.endpoint.check_record(&record).is_err(), is_refused);
        assert_eq!(server.endpoint.preload(&record).is_err(), is_refused);
        for scheme in [0xFE2C, ML_DSA_44] {
            let signer = signer.clone();
            let sign =
                move |message: &[u8]| signer.sign_for(message, &Recipient::default()).unwrap().0;
            let outcome = connect(&impostor(&client, &identity, scheme.into(), sign), &server);
            match forbids {
                true => _ = outcome.server_refuses("its certificate forbids"),
                false if is_forged => _ = outcome.server_refuses("Looma"),
                false => _ = outcome.server.unwrap(),
            }
        }
    }
}
