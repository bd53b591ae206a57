//! PEM and DER files of every kind: certificates, keys, signing requests and revocation lists.

#![no_main]

use std::fs;
use std::sync::LazyLock;

use aws_lc_rs::agreement;
use aws_lc_rs::encoding::{AsDer, EcPrivateKeyRfc5915Der};
use weftls::pki::{
    Algorithm, Authority, Certificate, Identity, PrivateKey, PublicKey, Request, Trust, Usage,
    describe,
};
use weftls::rustls::pki_types::{CertificateDer, UnixTime};
use weftls_fuzz::{Script, assert_printable, der};

libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&SITE); }, |data: &[u8]| {
    let mut script = Script(data);
    let (pem, der) = script.choose(&SITE.files);
    let edited = match script.byte() % 8 {
        0 => script.edit(pem.as_bytes()),
        1 => {
            let units = "\u{feff}".encode_utf16().chain(pem.encode_utf16());
            script.edit(&Vec::from_iter(units.flat_map(u16::to_le_bytes)))
        }
        2 => script.edit(der),
        _ => der::edit(der, script),
    };
    read_as_file(&edited);
    read_from_peer(&edited[..].into());
});

fn read_as_file(bytes: &[u8]) {
    for item in describe("input", bytes)
        .map_err(assert_printable)
        .unwrap_or_default()
    {
        item.fields().for_each(|(_, value)| assert_printable(value));
        item.lists()
            .flat_map(|(_, values)| values)
            .for_each(assert_printable);
    }
    if let Ok(key) = PrivateKey::from_bytes("input", bytes).map_err(assert_printable) {
        let again = PrivateKey::from_bytes("output", key.to_pem().as_bytes()).unwrap();
        assert_eq!(again.public_key(), key.public_key());
    }
    let _ =
        Identity::from_bytes("input", bytes, "key", SITE.key.as_bytes()).map_err(assert_printable);

    let chain = SITE.leaf.chain();
    if let Ok(trust) = Trust::from_bytes("input", bytes).map_err(assert_printable) {
        trust.warnings().iter().for_each(assert_printable);
        if admits(&trust, &chain[0], &chain[1..]) {
            let is_ours =
                |root: &Certificate| SITE.issuers.iter().any(|it| it.spki() == root.spki());
            assert!(
                trust.roots().iter().any(is_ours),
                "a stranger's root vouched for our leaf"
            );
        }
    }
    if let Ok(trust) = SITE
        .trust
        .clone()
        .with_crl_bytes("input", bytes)
        .map_err(assert_printable)
    {
        trust.warnings().iter().for_each(assert_printable);
        admits(&trust, &chain[0], &chain[1..]);
    }
}

/// No changed certificate passes as a leaf, or as its issuer.
fn read_from_peer(der: &CertificateDer<'_>) {
    if let Ok(certificate) = Certificate::from_der(der).map_err(assert_printable) {
        assert_eq!(certificate.der(), der);
        assert_eq!(
            PublicKey::of_certificate(der).unwrap(),
            certificate.public_key()
        );
        assert_printable(certificate.subject() + &certificate.issuer());
    }
    let chain = SITE.leaf.chain();
    assert_eq!(admits(&SITE.trust, der, &chain[1..]), *der == chain[0]);
    assert_eq!(
        admits(&SITE.trust, &chain[0], std::slice::from_ref(der)),
        *der == chain[1]
    );
}

fn admits(trust: &Trust, leaf: &CertificateDer<'_>, rest: &[CertificateDer<'_>]) -> bool {
    let verified = trust.verify(leaf, rest, Usage::Client, UnixTime::now(), |_| true);
    verified.map_err(assert_printable).is_ok()
}

struct Site {
    trust: Trust,
    issuers: [Certificate; 2],
    leaf: Identity,
    key: String,
    /// Each as PEM, and its first block as DER.
    files: Vec<(String, Vec<u8>)>,
}

static SITE: LazyLock<Site> = LazyLock::new(|| {
    // Ed25519, because a second valid ECDSA signature would look like a forgery.
    let root = Authority::generate("root", Algorithm::Ed25519).unwrap();
    let issuer = root
        .intermediate(&Request::new("issuer").algorithm(Algorithm::Ed25519))
        .unwrap();
    let request = Request::new("leaf")
        .algorithm(Algorithm::EcdsaP256)
        .ip([10, 0, 0, 1]);
    let request = request
        .uri("spiffe://example.org/leaf")
        .organizational_unit("unit");
    let leaf = issuer.issue(&request).unwrap();
    let key = leaf.private_key().unwrap().to_pem().to_string();
    let folder = tempfile::tempdir().unwrap();
    request.write_csr(&folder, None).unwrap();

    let mut files = vec![
        leaf.chain_pem(),
        format!("a comment\r\n{key}{}", leaf.chain_pem()),
        issuer.certificate().to_pem(),
        root.certificate().to_pem(),
        issuer.crl(&[leaf.leaf()]).unwrap(),
        root.crl(&[]).unwrap(),
        fs::read_to_string(folder.path().join("tls.csr")).unwrap(),
        include_str!("../../../crates/pki/tests/fixtures/lula-and-fn-dsa/root.crt").into(),
        include_str!("../../../crates/lula/fixtures/q40.pub").into(),
    ];
    // Keys of the hash-based algorithms take too long to load.
    for algorithm in [Algorithm::Ed25519, Algorithm::MlDsa44, Algorithm::FnDsa512] {
        files.push(
            PrivateKey::generate(algorithm)
                .unwrap()
                .to_pem()
                .to_string(),
        );
    }
    let rsa = PrivateKey::generate(Algorithm::Rsa).unwrap().to_pem();
    let pkcs8 = der::from_pem(&rsa);
    let (_, pkcs1) = der::elements(der::elements(&pkcs8)[0].1)[2];
    let ec = agreement::PrivateKey::generate(&agreement::ECDH_P256).unwrap();
    let sec1: EcPrivateKeyRfc5915Der<'_> = ec.as_der().unwrap();
    for pem in [
        rsa.to_string(),
        der::to_pem("RSA PRIVATE KEY", pkcs1),
        der::to_pem("EC PRIVATE KEY", sec1.as_ref()),
    ] {
        PrivateKey::from_bytes("sample", pem.as_bytes()).unwrap();
        files.push(pem);
    }
    let with_der = |pem: String| {
        let der = der::from_pem(&pem);
        (pem, der)
    };
    Site {
        trust: root.trust(),
        issuers: [root.certificate().clone(), issuer.certificate().clone()],
        leaf,
        key,
        files: files.into_iter().map(with_der).collect(),
    }
});
