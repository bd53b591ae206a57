use std::net::IpAddr;
use std::sync::Arc;

use rustls::sign::{Signer, SigningKey};
use rustls::{SignatureAlgorithm, SignatureScheme};
use weftls_pki::{Certificate, ErrorKind};

use super::*;

#[test]
fn names_come_back_as_they_were_requested() {
    let ca = root("root");
    let address: IpAddr = "2001:db8::1".parse().unwrap();
    let request = Request::new("billing")
        .dns("*.billing.svc")
        .dns("billing")
        .ip([10, 0, 0, 1])
        .ip(address);
    let request = request
        .uri("spiffe://example.org/billing")
        .organizational_unit("Zahlungsverkehr, Köln");
    let certificate = Certificate::from_der(&ca.issue(&request).unwrap().chain()[0]).unwrap();
    assert_eq!(certificate.common_name(), Some("billing"));
    assert_eq!(
        certificate.organizational_units(),
        ["Zahlungsverkehr, Köln"]
    );
    assert_eq!(
        certificate.subject(),
        r"OU=Zahlungsverkehr\, Köln, CN=billing"
    );
    assert_eq!(certificate.dns_names(), ["billing", "*.billing.svc"]);
    assert_eq!(certificate.ip_addresses(), [[10, 0, 0, 1].into(), address]);
    assert_eq!(certificate.uris(), ["spiffe://example.org/billing"]);

    let spiffe = ca
        .issue(
            &Request::new("billing")
                .common_name_only()
                .uri("spiffe://a/b"),
        )
        .unwrap();
    assert!(spiffe.leaf().dns_names().is_empty());
    verify(&ca.trust(), &spiffe).unwrap();
    assert_eq!(leaf(&ca, "2001:db8::1").leaf().ip_addresses(), [address]);
    assert!(leaf(&ca, "Gateway 7").leaf().dns_names().is_empty());
}

#[test]
fn names_that_no_peer_could_match_are_refused() {
    let ca = root("root");
    for name in ["", " ", "a\nb", &"x".repeat(254)] {
        refused(ca.issue(&Request::new(name)), &["1 to 253 bytes"]);
    }
    for name in [
        "",
        "host:443",
        "10.0.0.1",
        "a..b",
        "a.",
        "*",
        "a.*.b",
        "bücher.example",
    ] {
        refused(
            ca.issue(&Request::new("a").dns(name)),
            &[name, "not a DNS name"],
        );
    }
    for uri in ["", "example.org/a", "spiffe:", "spiffe://a/b c"] {
        refused(
            ca.issue(&Request::new("a").uri(uri)),
            &[uri, "not an absolute URI"],
        );
    }
}

#[test]
fn a_chain_loads_in_any_order_with_repeats_and_with_its_key_anywhere() {
    let top = root("root");
    let upper = top.intermediate(&Request::new("upper")).unwrap();
    let lower = upper.intermediate(&Request::new("lower")).unwrap();
    let identity = leaf(&lower, "leaf");
    let mut blocks = vec![identity.leaf().to_pem(), key_pem(&identity)];
    blocks.extend([&top, &upper, &lower].map(|ca| ca.certificate().to_pem()));
    blocks.extend(blocks.clone());

    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("combined.pem");
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        random.shuffle(&mut blocks);
        std::fs::write(&path, blocks.concat()).unwrap();
        assert_eq!(
            Identity::from_files(&path, &path).unwrap().chain(),
            identity.chain()
        );
        assert_eq!(
            &Certificate::chain_from_file(&path).unwrap()[0],
            identity.leaf()
        );
    }
    assert_eq!(identity.chain().len(), 3);
}

#[test]
fn what_does_not_belong_is_named() {
    let ca = root("root");
    let (own, other) = (leaf(&ca, "own"), leaf(&ca, "other"));
    let (chain, key) = (own.chain_pem(), key_pem(&own));
    let load = |cert: &str, key: &str| {
        Identity::from_bytes("tls.crt", cert.as_bytes(), "tls.key", key.as_bytes())
    };

    let mismatch = refused(
        load(&chain, &key_pem(&other)),
        &["tls.crt", "tls.key", "does not match"],
    );
    assert_eq!(mismatch.kind(), ErrorKind::KeyMismatch);
    refused(
        load(&key, &chain),
        &["tls.crt: found no certificate, but a private key"],
    );
    refused(
        load(&chain, &chain),
        &["tls.key: found no private key, but a certificate"],
    );
    refused(
        load(&(other.chain_pem() + &chain), &key),
        &["tls.crt", "CN=other", "not part of the chain"],
    );
    refused(
        load(&(ca.crl(&[]).unwrap() + &chain), &key),
        &["tls.crt, line 1", "revocation list"],
    );
    refused(
        load(&chain, &(key.clone() + &key_pem(&other))),
        &["tls.key, line 5", "second"],
    );
    refused(load(&chain.repeat(65), &key), &["tls.crt", "limit is 64"]);
}

#[test]
fn a_chain_too_large_for_a_handshake_is_refused_when_issued() {
    let request = (0..300).fold(Request::new("leaf"), |request, n| {
        request.uri(format!("urn:{n:0200}"))
    });
    let error = refused(
        root("root").issue(&request),
        &["bytes, and the limit is 65535"],
    );
    assert_eq!(error.kind(), ErrorKind::TooLarge);

    let mut ca = root("root");
    for depth in 1..=6 {
        ca = ca
            .intermediate(&Request::new(format!("level {depth}")))
            .unwrap();
    }
    verify(&ca.trust(), &leaf(&ca, "leaf")).unwrap();
    refused(
        ca.intermediate(&Request::new("level 7")),
        &["7 intermediates", "limit is 6"],
    );
}

/// A signer that keeps even its public key to itself.
#[derive(Debug)]
struct Opaque(Arc<dyn SigningKey>);

impl SigningKey for Opaque {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        self.0.choose_scheme(offered)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.0.algorithm()
    }
}

#[test]
fn an_applications_signer_must_match_too() {
    let middle = root("root").intermediate(&Request::new("middle")).unwrap();
    let (own, other) = (leaf(&middle, "own"), leaf(&middle, "other"));
    let reversed: Vec<_> = own.chain().iter().rev().cloned().collect();
    for hide in [
        |key| key,
        |key| Arc::new(Opaque(key)) as Arc<dyn SigningKey>,
    ] {
        let identity = Identity::new(reversed.clone(), hide(own.signing_key())).unwrap();
        assert_eq!(identity.chain(), own.chain());
        assert!(identity.private_key().is_none());
        refused(
            Identity::new(reversed.clone(), hide(other.signing_key())),
            &["does not match"],
        );
        refused(
            Identity::new(Vec::new(), hide(own.signing_key())),
            &["empty"],
        );
    }
}

#[test]
fn a_combined_file_loads_as_other_servers_keep_it() {
    let (top, other) = (root("root"), root("other"));
    let own = leaf(&top.intermediate(&Request::new("middle")).unwrap(), "own");
    let unrelated = other.intermediate(&Request::new("unrelated")).unwrap();
    let combined = [
        unrelated.certificate().to_pem(),
        own.chain_pem(),
        key_pem(&own),
        other.root().to_pem(),
        to_pem("DH PARAMETERS", &sequence(&[&[2, 1, 23], &[2, 1, 5]])),
        to_pem("PUBLIC KEY", own.leaf().spki()),
    ];
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("haproxy.pem");
    std::fs::write(&path, combined.concat()).unwrap();
    let loaded = Identity::from_files(&path, &path).unwrap();
    assert_eq!(loaded.chain(), own.chain());
    assert_eq!(Certificate::chain_from_file(&path).unwrap().len(), 2);
    let checked = top.trust().check_own(&loaded, None, UnixTime::now());
    assert_eq!(
        checked.unwrap().warnings,
        ["\"CN=unrelated\" is not part of the chain, and is not sent"]
    );
}
