//! Signing requests from someone who holds the key, and so can sign whatever they write.

#![no_main]

use std::fs;
use std::sync::LazyLock;

use tempfile::TempDir;
use weftls::rustls::SignatureScheme;
use weftls::rustls::pki_types::UnixTime;
use weftls_ca::CaDirectory;
use weftls_fuzz::{Script, assert_printable, der};
use weftls_pki::file::Existing;
use weftls_pki::{Algorithm, PrivateKey, Request, Trust, Usage};

libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&SITE); }, |data: &[u8]| {
    let mut script = Script(data);
    let (body, algorithm) = script.choose(&SITE.requests);
    let edited = der::edit(body, script);
    let signer = SITE.key.signing_key().choose_scheme(&[SignatureScheme::ED25519]).unwrap();
    let signature = [&[0], &signer.sign(&edited).unwrap()[..]].concat();
    let parts = [&edited[..], algorithm, &der::encode(BIT_STRING, &signature)];
    let path = SITE.folder.path().join("edited.csr");
    fs::write(&path, der::encode(SEQUENCE, &parts.concat())).unwrap();

    let out = SITE.folder.path().join("out");
    let issued = SITE.ca.sign(&path, None, None, out, Existing::Replace);
    let Ok(leaf) = issued.map_err(assert_printable) else {
        return assert_ne!(edited, *body);
    };
    assert_eq!(leaf.public_key(), SITE.key.public_key());
    assert_printable(leaf.subject());
    (leaf.dns_names().iter().chain(leaf.uris())).for_each(assert_printable);
    // webpki refuses a CA in the place of a leaf, so this also shows that it is none.
    for usage in [Usage::Client, Usage::Server] {
        SITE.trust.verify(leaf.der(), &[], usage, UnixTime::now(), |_| true).unwrap();
    }
    fs::remove_file(SITE.folder.path().join(format!("ca/issued/{}.crt", leaf.serial()))).unwrap();
});

struct Site {
    folder: TempDir,
    ca: CaDirectory,
    trust: Trust,
    key: PrivateKey,
    /// The signed part of each, and its signature's AlgorithmIdentifier.
    requests: [(Vec<u8>, Vec<u8>); 3],
}

static SITE: LazyLock<Site> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let root = Request::new("root").algorithm(Algorithm::Ed25519);
    let ca = CaDirectory::create(folder.path().join("ca"), &root).unwrap();
    let key = PrivateKey::generate(Algorithm::Ed25519).unwrap();
    let full = Request::new("leaf").dns("*.example.org").ip([10, 0, 0, 1]);
    let full = full.uri("spiffe://example.org/leaf");
    let requests = [
        Request::new("leaf"),
        Request::new("leaf").common_name_only(),
        full.organizational_unit("unit"),
    ];
    let requests = requests.map(|request| {
        request.write_csr(&folder, Some(&key)).unwrap();
        let csr = der::from_pem(&fs::read_to_string(folder.path().join("tls.csr")).unwrap());
        let parts = der::elements(der::elements(&csr)[0].1);
        let part = |index: usize| der::encode(SEQUENCE, parts[index].1);
        (part(0), part(1))
    });
    Site {
        trust: Trust::from_file(folder.path().join("ca/ca.crt")).unwrap(),
        folder,
        ca,
        key,
        requests,
    }
});

const BIT_STRING: u8 = 0x03;
const SEQUENCE: u8 = 0x30;
