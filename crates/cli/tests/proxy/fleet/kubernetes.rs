//! Service-account tokens, from an issuer that the test plays.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{self, EcdsaKeyPair, KeyPair, RsaKeyPair, RsaPublicKeyComponents};
use aws_lc_rs::{hmac, rsa};
use base64ct::{Base64UrlUnpadded, Encoding};
use serde_json::{Value, json};
use weftls_ca::kubernetes::{Cluster, Error, Settings, Source};

use super::*;

mod pods;
mod real;

#[test]
fn a_pod_joins_only_once_it_knows_the_ca() {
    let (site, key) = (Site::new(), Key::rsa());
    site.write("jwks.json", jwks(&[("one", &key)]));
    let flags = "--kubernetes-jwks jwks.json --kubernetes-issuer https://cluster.test \
                 --kubernetes-trust-domain shop.test";
    let fleet = Fleet::at(site, flags);
    fleet.site.write("pod.token", key.token("one", json!({})));
    assert_contains(&fleet.enroll("pod", "").failure(), &["--ca-fingerprint"]);
    assert_eq!(fleet.front.connections(), 0);

    let wrong = format!("--ca-fingerprint {}", "ab".repeat(32));
    assert_contains(&fleet.enroll("pod", &wrong).failure(), &["no root with"]);
    let fingerprint = fleet.site.run("ca fingerprint --dir ca").success();
    let known = format!("--ca-fingerprint {fingerprint}");
    fleet.enroll("pod", &known).success();
    fleet.enroll("pod", "--force").success();
    let certificate = fleet.certificate("pod");
    assert_eq!(certificate.uris(), [URI]);
    assert!(certificate.dns_names().is_empty());

    fleet
        .site
        .write("next.token", key.token("one", json!({"aud": "vault"})));
    let refused = fleet.enroll("next", "--cacert ca/ca.crt").failure();
    assert_contains(&refused, &["401", "another audience"]);

    let revoke = format!("ca revoke --dir ca --uri {URI}");
    fleet.site.run(&revoke).success();
    let refused = fleet.enroll("pod", "--force").failure();
    assert_contains(&refused, &["barred"]);

    // A pod that keeps its directory under another account does not keep its name.
    for name in ["cart", "stock"] {
        let account = json!({"sub": format!("system:serviceaccount:shop:{name}")});
        fleet.site.write("pod.token", key.token("one", account));
        fleet.enroll("pod", "").success();
        let certificate = fleet.certificate("pod");
        assert_eq!(certificate.uris(), [URI.replace("billing", name)]);
    }
}

#[test]
fn every_claim_and_the_signature_are_checked() {
    let (site, key) = (Site::new(), Key::ecdsa());
    let published_secret = Key::Hmac(b"everyone can read this");
    site.write(
        "jwks",
        jwks(&[("one", &key), ("shared", &published_secret)]),
    );
    let mut limited = settings(Source::file(site.path("jwks")));
    limited.namespaces = vec!["other".into(), "shop".into()];
    let cluster = Cluster::new(limited).unwrap();
    let with = |changes| key.token("one", changes);
    for good in [json!({"aud": "weftls"}), json!({"nbf": at(30).as_secs()})] {
        assert!(cluster.check(&with(good)).is_ok());
    }

    let good = with(json!({}));
    let (_, claims) = good.rsplit_once('.').unwrap().0.split_once('.').unwrap();
    for (token, cause) in [
        (with(json!({"exp": at(-2).as_secs()})), "expired"),
        (with(json!({"exp": null})), "no \"exp\""),
        (with(json!({"nbf": at(3000).as_secs()})), "not valid yet"),
        (
            with(json!({"iss": "https://other.test"})),
            "another issuer, \"https://other.test\"",
        ),
        (with(json!({"iss": null})), "no \"iss\""),
        (
            with(json!({"aud": ["https://cluster.test"]})),
            "another audience, \"https://cluster.test\"",
        ),
        (with(json!({"iss": "\n".repeat(9999)})), "another issuer"),
        (with(json!({"exp": "soon"})), "malformed"),
        (
            with(json!({"kubernetes.io": {"pod": {"name": "a\nb", "uid": "c"}}})),
            "malformed pod",
        ),
        (
            with(json!({"kubernetes.io": {"pod": {"name": "a", "uid": "b\nc"}}})),
            "malformed pod",
        ),
        (
            with(json!({"sub": "system:serviceaccount:a.shop:b"})),
            "not a service account",
        ),
        (with(json!({"aud": null})), "no \"aud\""),
        (with(json!({"sub": "alice"})), "not a service account"),
        (
            with(json!({"sub": "system:serviceaccount:shop:a/../b"})),
            "not a service account",
        ),
        (
            with(json!({"sub": "system:serviceaccount:shop:.."})),
            "not a service account",
        ),
        (
            with(json!({"sub": "system:serviceaccount:shop/sa/a:b"})),
            "not a service account",
        ),
        (
            with(json!({"sub": "system:serviceaccount:lab:billing"})),
            "namespace lab",
        ),
        (Key::ecdsa().token("one", json!({})), "not signed by"),
        (published_secret.token("shared", json!({})), "not signed by"),
        (published_secret.token("one", json!({})), "not signed by"),
        (
            format!("{}.{claims}.", encode(r#"{"alg":"none"}"#)),
            "not a signed JWT",
        ),
    ] {
        let refusal = cluster.check(&token).unwrap_err();
        assert!(matches!(refusal, Error::Refused(_)), "{refusal}");
        let text = refusal.to_string();
        assert_contains(&text, &[cause]);
        assert!(text.len() < 300 && !text.contains('\n'), "{text}");
    }

    site.write("jwks", jwks(&[("one", &Key::ecdsa())]));
    assert!(cluster.check(&good).is_err());

    for (issuer, audience, domain) in [("", "a", "a"), ("a", "", "a"), ("a", "a", "a/b")] {
        let mut wrong = Settings::new(Source::file(site.path("jwks")), domain);
        (wrong.issuer, wrong.audience) = (Some(issuer.into()), audience.into());
        let made = Cluster::new(wrong);
        assert!(matches!(made, Err(Error::Setting(_))));
    }
    site.write(
        "jwks",
        jwks(&[("one", &key)]).replace(r#""sig""#, r#""enc""#),
    );
    let unusable = Cluster::new(settings(Source::file(site.path("jwks"))));
    assert_contains(
        &unusable.unwrap_err().to_string(),
        &["no public signing key"],
    );
}

#[test]
fn keys_at_a_url_follow_the_issuer_and_outlast_an_outage() {
    let (site, old, new) = (Site::new(), Key::ecdsa(), Key::ecdsa());
    let published = Arc::new(Mutex::new(jwks(&[("old", &old)])));
    let served = published.clone();
    let issuer = Backend::new(move |mut stream| {
        let mut request = [0; 4096];
        let count = stream.read(&mut request)?;
        let known = String::from_utf8_lossy(&request[..count]).contains("Bearer reader\r\n");
        let (status, body) = (if known { 200 } else { 401 }, served.lock().unwrap());
        let length = body.len();
        write!(
            stream,
            "HTTP/1.1 {status} \r\nContent-Length: {length}\r\n\r\n{body}"
        )
    });
    let classical = Site::with(weftls::pki::Algorithm::EcdsaP256);
    let tls = classical.server(&issuer, "--disable-authentication --require any");
    let source = Source::url(&format!("https://{}/openid/v1/jwks", tls.address)).unwrap();
    site.write("reader", "reader\n");
    let source = source.token_file(site.path("reader"));

    let (old, renewed) = (old.token("old", json!({})), new.token("new", json!({})));
    let suspicious = cluster(source.clone().roots(site.path("server/ca.crt")));
    assert!(matches!(suspicious.check(&old), Err(Error::Unavailable(_))));

    let cluster = cluster(source.roots(classical.path("server/ca.crt")));
    eventually("the first keys", || cluster.check(&old).is_ok());
    *published.lock().unwrap() = jwks(&[("new", &new)]);
    eventually("the new key", || cluster.check(&renewed).is_ok());
    assert!(cluster.check(&old).is_err());

    drop(tls);
    eventually("the outage", || {
        matches!(cluster.check(&old), Err(Error::Unavailable(_)))
    });
    assert!(cluster.check(&renewed).is_ok());
    for wrong in [
        "http://cluster.test/a",
        "https://me:a@cluster.test:443",
        "https://cluster.test:a",
        "cluster.test",
    ] {
        assert!(
            Source::url(wrong).is_err() && Source::api_server(wrong).is_err(),
            "{wrong}"
        );
    }
}

#[test]
fn a_key_server_may_speak_only_tls_1_2() {
    let (site, key) = (Site::with(weftls::pki::Algorithm::EcdsaP256), Key::ecdsa());
    let identity = site.issue("keys", &ecdsa("keys").ip([127, 0, 0, 1]));
    let own = rustls::sign::CertifiedKey::new(identity.chain().to_vec(), identity.signing_key());
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let config = (rustls::ServerConfig::builder_with_provider(provider))
        .with_protocol_versions(&[&rustls::version::TLS12])
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(rustls::sign::SingleCertAndKey::from(own)));
    let (config, body) = (Arc::new(config), jwks(&[("one", &key)]));
    let server = Backend::new(move |stream| {
        let tls = rustls::ServerConnection::new(config.clone()).unwrap();
        let mut stream = rustls::StreamOwned::new(tls, stream);
        assert_ne!(stream.read(&mut [0; 4096])?, 0);
        let length = body.len();
        write!(
            stream,
            "HTTP/1.1 200 \r\nContent-Length: {length}\r\n\r\n{body}"
        )
    });
    let source = Source::url(&format!("https://{}/keys", server.address())).unwrap();
    let cluster = cluster(source.roots(site.path("keys/ca.crt")));
    eventually("the keys come", || {
        cluster.check(&key.token("one", json!({}))).is_ok()
    });
}

#[test]
fn each_algorithm_of_a_cluster_works_with_its_own_key_alone() {
    let site = Site::new();
    let keys = [
        Key::rsa(),
        Key::ecdsa(),
        Key::on(&signature::ECDSA_P384_SHA384_FIXED_SIGNING),
        Key::on(&signature::ECDSA_P521_SHA512_FIXED_SIGNING),
    ];
    for (place, published) in keys.iter().enumerate() {
        site.write("jwks", jwks(&[("one", published)]));
        let cluster = cluster(Source::file(site.path("jwks")));
        for (signer, key) in keys.iter().enumerate() {
            let token = key.token("one", json!({}));
            assert_eq!(cluster.check(&token).is_ok(), signer == place);
            let (signed, signature) = token.rsplit_once('.').unwrap();
            let later = key.token("one", json!({"exp": at(9999).as_secs()}));
            let forged = format!("{}.{signature}", later.rsplit_once('.').unwrap().0);
            assert!(!forged.starts_with(signed) && cluster.check(&forged).is_err());
        }
    }
}

fn cluster(keys: Source) -> Cluster {
    Cluster::new(settings(keys)).unwrap()
}

fn settings(keys: Source) -> Settings {
    Settings {
        issuer: Some("https://cluster.test".into()),
        ..Settings::new(keys, "shop.test")
    }
}

enum Key {
    Rsa(RsaKeyPair),
    Ecdsa(EcdsaKeyPair),
    Hmac(&'static [u8]),
}

impl Key {
    fn rsa() -> Self {
        Self::Rsa(RsaKeyPair::generate(rsa::KeySize::Rsa2048).unwrap())
    }

    fn ecdsa() -> Self {
        Self::on(&signature::ECDSA_P256_SHA256_FIXED_SIGNING)
    }

    fn on(curve: &'static signature::EcdsaSigningAlgorithm) -> Self {
        Self::Ecdsa(EcdsaKeyPair::generate(curve).unwrap())
    }

    /// A token of the account `shop/billing`, with `changes` to its claims. Null removes one.
    fn token(&self, id: &str, changes: Value) -> String {
        let claims = json!({
            "iss": "https://cluster.test",
            "aud": ["weftls"],
            "sub": "system:serviceaccount:shop:billing",
            "exp": at(3600).as_secs(),
        });
        let claims = changed(claims, &changes);
        let header = json!({"alg": self.public()["alg"], "kid": id});
        let signed = [header, claims]
            .map(|part| encode(part.to_string()))
            .join(".");
        let (message, random) = (signed.as_bytes(), SystemRandom::new());
        let signature = match self {
            Self::Rsa(key) => {
                let mut signature = [0; 256];
                let padding = &signature::RSA_PKCS1_SHA256;
                key.sign(padding, &random, message, &mut signature).unwrap();
                encode(signature)
            }
            Self::Ecdsa(key) => encode(key.sign(&random, message).unwrap()),
            Self::Hmac(key) => encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message)),
        };
        format!("{signed}.{signature}")
    }

    fn public(&self) -> Value {
        match self {
            Self::Rsa(key) => {
                let key = RsaPublicKeyComponents::<Vec<u8>>::from(key.public_key());
                json!({"kty": "RSA", "alg": "RS256", "n": encode(key.n), "e": encode(key.e)})
            }
            Self::Ecdsa(key) => {
                let point = &key.public_key().as_ref()[1..];
                let (x, y) = point.split_at(point.len() / 2);
                let (algorithm, curve) = match x.len() {
                    32 => ("ES256", "P-256"),
                    48 => ("ES384", "P-384"),
                    _ => ("ES512", "P-521"),
                };
                json!({"kty": "EC", "alg": algorithm, "crv": curve, "x": encode(x), "y": encode(y)})
            }
            Self::Hmac(key) => json!({"kty": "oct", "alg": "HS256", "k": encode(key)}),
        }
    }
}

fn jwks(keys: &[(&str, &Key)]) -> String {
    let keys = keys.iter().map(|(id, key)| {
        let mut fields = key.public();
        (fields["kid"], fields["use"]) = (json!(id), json!("sig"));
        fields
    });
    json!({"keys": keys.collect::<Vec<_>>()}).to_string()
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    Base64UrlUnpadded::encode_string(bytes.as_ref())
}

/// `object` with the fields of `changes`. Null removes one.
fn changed(mut object: Value, changes: &Value) -> Value {
    let fields = object.as_object_mut().unwrap();
    fields.extend(changes.as_object().cloned().unwrap_or_default());
    fields.retain(|_, value| !value.is_null());
    object
}

const KNOWN: &str = "--cacert ca/ca.crt";
const URI: &str = "spiffe://shop.test/ns/shop/sa/billing";
