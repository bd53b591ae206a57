//! PEM and DER files of every kind: certificates, keys, signing requests and revocation lists.
//! Edited certificates and lists are also signed again, to reach what lies behind a signature.

#![no_main]

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use aws_lc_rs::agreement;
use aws_lc_rs::encoding::{AsDer, EcPrivateKeyRfc5915Der};
use weftls::rustls::pki_types::{CertificateDer, UnixTime};
use weftls_ca::CaDirectory;
use weftls_fuzz::{Script, assert_printable, der};
use weftls_pki::file::Existing;
use weftls_pki::{
    Algorithm, Authority, CaLimits, Certificate, Identity, NameConstraint, Passphrase, PrivateKey,
    PublicKey, Request, Trust, Usage, describe,
};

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
    read_as_signed(&edited);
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
    // An edit can ask for millions of iterations, which would only time the fuzzer out.
    if bytes
        .windows(ONE_ITERATION.len())
        .any(|it| it == ONE_ITERATION)
    {
        let _ =
            PrivateKey::unlock("input", bytes, Some(&SITE.passphrase)).map_err(assert_printable);
    }
    let identity = Identity::from_bytes("input", bytes, "key", SITE.key.as_bytes());
    if let Ok(identity) = identity.map_err(assert_printable) {
        check_own(&identity);
    }
    if let Ok(text) = str::from_utf8(bytes) {
        for parse in [NameConstraint::dns, NameConstraint::uri, NameConstraint::ip] {
            let _ = parse(text).map_err(assert_printable);
        }
    }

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

/// What a CA may sign: any leaf, intermediate or list. The root's constraints hold all the same.
fn read_as_signed(bytes: &[u8]) {
    let [(0x30, fields)] = der::elements(bytes)[..] else {
        return;
    };
    let Some(&(tag, body)) = der::elements(fields).first() else {
        return;
    };
    let [by_root, by_issuer] =
        (SITE.issuer_keys.each_ref()).map(|key| sign(key, &der::encode(tag, body)));
    let chain = SITE.leaf.chain();
    let federated = (SITE
        .stranger
        .clone()
        .federate("example.org", SITE.trust.clone()))
    .unwrap();
    for trust in [&SITE.trust, &federated] {
        admits(trust, &chain[0], std::slice::from_ref(&by_root));
        let now = UnixTime::now();
        let _ = (trust.verify_ca(&by_root, &[], Usage::Client, now, |_| true))
            .map_err(assert_printable);
        if let Ok(verified) = trust.verify(&by_issuer, &chain[1..], Usage::Client, now, |_| true)
            && let Ok(peer) = verified.peer(&by_issuer)
        {
            peer.caveat().iter().for_each(assert_printable);
            let mut uris = peer.identifying_uris();
            assert!(uris.all(|uri| uri.to_ascii_lowercase().contains("example.org")));
            assert_ne!(peer.common_name(), Some("lean"), "an excluded name counts");
        }
    }
    if let Ok(trust) = SITE.trust.clone().with_crl_bytes("input", &by_issuer) {
        admits(&trust.clone().require_crl(true), &chain[0], &chain[1..]);
        admits(&trust, &chain[0], &chain[1..]);
        trust.warnings().iter().for_each(assert_printable);
    }
}

/// The check of our own chain passes without a warning only what a peer accepts.
fn check_own(identity: &Identity) {
    let own = SITE
        .trust
        .check_own(identity, Some(Usage::Client), UnixTime::now());
    let (chain, own) = (identity.chain(), own.map_err(assert_printable));
    match admits(&SITE.trust, &chain[0], &chain[1..]) {
        true => own.unwrap().warnings.iter().for_each(assert_printable),
        false => assert!(!own.is_ok_and(|own| own.warnings.is_empty())),
    }
}

fn sign(key: &PrivateKey, body: &[u8]) -> CertificateDer<'static> {
    const ED25519: &[u8] = &[0x30, 5, 6, 3, 0x2b, 0x65, 0x70];
    let signer = key
        .signing_key()
        .choose_scheme(Algorithm::Ed25519.tls_schemes());
    let signature = [vec![0], signer.unwrap().sign(body).unwrap()].concat();
    der::encode(0x30, &[body, ED25519, &der::encode(3, &signature)].concat()).into()
}

/// Makes a list cover only leaves with a certain distribution point.
fn partial_list(pem: &str) -> String {
    let list = der::from_pem(pem);
    let fields = der::elements(der::elements(&list)[0].1);
    let body = der::elements(fields[0].1);
    let nest = |tags: &[u8], inner: &[u8]| {
        (tags.iter().rev()).fold(inner.to_vec(), |inner, tag| der::encode(*tag, &inner))
    };
    let scope = [
        nest(&[0xa0, 0xa0, 0x86], b"http://ca/1"),
        vec![0x81, 1, 0xff],
    ]
    .concat();
    let extension = [vec![6, 3, 0x55, 0x1d, 28], nest(&[4, 0x30], &scope)].concat();
    let encode = |&(tag, contents): &(u8, &[u8])| der::encode(tag, contents);
    let mut body = Vec::from_iter(body[..body.len() - 1].iter().flat_map(encode));
    body.extend(nest(&[0xa0, 0x30, 0x30], &extension));
    let rest = Vec::from_iter(fields[1..].iter().flat_map(encode));
    der::to_pem(
        "X509 CRL",
        &der::encode(0x30, &[der::encode(0x30, &body), rest].concat()),
    )
}

/// An encrypted key that is quick to refuse: its count of iterations is lowered to one.
fn quick_encrypted_key(key: &PrivateKey, passphrase: &Passphrase) -> String {
    fn lower(der: &[u8]) -> Vec<u8> {
        let each = |(tag, contents): (u8, &[u8])| match tag {
            2 => der::encode(tag, &[1]),
            0x30 => der::encode(tag, &lower(contents)),
            _ => der::encode(tag, contents),
        };
        der::elements(der).into_iter().flat_map(each).collect()
    }
    let der = der::from_pem(&key.to_pem_under(Some(passphrase)).unwrap());
    der::to_pem("ENCRYPTED PRIVATE KEY", &lower(&der))
}

/// The end of PBKDF2's parameters: the count, and the start of the hash's identifier.
const ONE_ITERATION: &[u8] = &[2, 1, 1, 0x30, 12];

fn admits(trust: &Trust, leaf: &CertificateDer<'_>, rest: &[CertificateDer<'_>]) -> bool {
    let verified = trust.verify(leaf, rest, Usage::Client, UnixTime::now(), |_| true);
    verified.map_err(assert_printable).is_ok()
}

struct Site {
    trust: Trust,
    stranger: Trust,
    issuers: [Certificate; 2],
    issuer_keys: [PrivateKey; 2],
    passphrase: Passphrase,
    leaf: Identity,
    key: String,
    /// Each as PEM, and its first block as DER.
    files: Vec<(String, Vec<u8>)>,
}

static SITE: LazyLock<Site> = LazyLock::new(|| {
    // Ed25519, because a second valid ECDSA signature would look like a forgery.
    let folder = tempfile::tempdir().unwrap();
    let [root_path, issuer_path] = ["root", "issuer"].map(|name| folder.path().join(name));
    let limits = CaLimits::default()
        .permit(NameConstraint::uri("example.org").unwrap())
        .permit(NameConstraint::ip("10.0.0.0/8").unwrap())
        .exclude(NameConstraint::dns("lean").unwrap());
    let ca = |name| {
        Request::new(name)
            .algorithm(Algorithm::Ed25519)
            .limits(limits.clone())
    };
    let root = CaDirectory::create(&root_path, &ca("root")).unwrap();
    let issuer = root.intermediate(&ca("issuer"), &issuer_path).unwrap();
    let read = |path: &Path| fs::read_to_string(path).unwrap();
    let request = Request::new("leaf")
        .algorithm(Algorithm::EcdsaP256)
        .ip([10, 0, 0, 1]);
    let request = request
        .uri("spiffe://example.org/leaf")
        .organizational_unit("unit");
    let leaf_path = folder.path().join("leaf");
    issuer
        .issue(&request, &leaf_path, Existing::Refuse)
        .unwrap();
    let leaf = Identity::from_files(leaf_path.join("tls.crt"), leaf_path.join("tls.key")).unwrap();
    let empty_list = read(&issuer_path.join("ca.crl"));
    issuer
        .revoke(&[leaf.leaf().clone()], Default::default())
        .unwrap();
    let passphrase = Passphrase::new("passphrase").unwrap();
    let key = leaf.private_key().unwrap().to_pem().to_string();
    request.write_csr(&folder, None).unwrap();

    let mut files = vec![
        leaf.chain_pem(),
        format!("a comment\r\n{key}{}", leaf.chain_pem()),
        issuer.certificate().to_pem(),
        root.certificate().to_pem(),
        issuer.certificate().to_pem() + &root.certificate().to_pem(),
        read(&issuer_path.join("ca.crl")),
        read(&root_path.join("ca.crl")),
        partial_list(&empty_list),
        quick_encrypted_key(leaf.private_key().unwrap(), &passphrase),
        read(&folder.path().join("tls.csr")),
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
        trust: Trust::from_file(root_path.join("ca.crt")).unwrap(),
        stranger: Authority::generate("stranger", Algorithm::Ed25519)
            .unwrap()
            .trust(),
        issuer_keys: [root_path, issuer_path]
            .map(|it| PrivateKey::from_file(it.join("ca.key")).unwrap()),
        passphrase,
        issuers: [root.certificate().clone(), issuer.certificate().clone()],
        leaf,
        key,
        files: files.into_iter().map(with_der).collect(),
    }
});
