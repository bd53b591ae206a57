//! Files that the first release wrote. Every later one must still open them.

use std::fs;
use std::path::Path;

use weftls_pki::PrivateKey;

use super::*;

/// No standard holds these two in place, and the `fn-dsa` crate will follow one when it comes.
#[test]
fn keys_and_signatures_of_the_unstandardised_algorithms_keep_their_form() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let path = |name| fixtures.join("lula-and-fn-dsa").join(name);
    let trust = Trust::from_file(path("root.crt")).unwrap();
    let identity = Identity::from_files(path("leaf.pem"), path("leaf.pem")).unwrap();
    assert_eq!(identity.algorithm(), Algorithm::Lula);
    assert_eq!(
        identity.leaf().signature_algorithm(),
        Some(Algorithm::FnDsa512)
    );
    verify(&trust, &identity).unwrap();
    let root = PrivateKey::from_file(path("root.key")).unwrap();
    assert_eq!(root.public_key(), trust.roots()[0].public_key());

    // The context string is part of the format.
    let scheme = rustls::SignatureScheme::Unknown(0xfe30);
    let signature = identity
        .signing_key()
        .choose_scheme(&[scheme])
        .unwrap()
        .sign(b"fixture")
        .unwrap();
    let bytes = fs::read(path("leaf.pem")).unwrap();
    let bare =
        PrivateKey::lula_from_bytes("leaf.pem", &bytes, weftls_lula::Options::new()).unwrap();
    bare.verifying_key()
        .verify_with_context(b"fixture", b"weftls-pki", &signature)
        .unwrap();
}
