//! Known answers. Those for Q40 and the tiny set come from a separate model of the specification,
//! and are pinned by their SHA-256.

use std::fs;

use sha2::{Digest, Sha256};
use weftls_hashsig::Backend;

use super::{Honest, Scratch, seed, sha256_hex};
use crate::digest::Message;
use crate::{Options, Set, SigningKey, VerifyingKey, to_node};

/// This and the next use no files, so that they also run on an emulated CPU.
#[test]
fn tiny_on_every_back_end() {
    let long = Vec::from_iter((0..512).map(|at| at as u8));
    #[rustfmt::skip]
    let cases: [(&[u8], &[u8], &str); 5] = [
        (b"", b"", "e6b96ce3e050c5bc9f6362ad77aebb88b4bc975763d58cf7bf87d664c59d7b35"),
        (b"abc", b"", "96617e6485dbca476816d3efead59e7d159254357fdfebdf237acbeea5fe912c"),
        (b"abc", b"ctx", "257ec7ae6556af24283aa12e97225c302b9915a2af542ad9d9895b4821f435a3"),
        (&long, &[255; 255], "31d0aa9ca9d9a4c2cac9cf6a63cd419f93849cc2c2de9aefd69d1052eee65236"),
        (&[0; 32], b"", "b3246346d553c21f116b9ce0a5cebd83e021d76c9f10c5c848692d9a263b66de"),
    ];
    let prehashed = "3453c97c4b7942ea71c53d059cff7065ffead9f493818a00255159e166163b1a";
    let root = hex::decode("7a9b15f5a05bcc94bca9b71344bac529").unwrap();
    let bytes = [&seed()[..], &root].concat();

    for backend in Backend::available() {
        let key = on(backend, Set::DangerTiny, &bytes, Options::new());
        let public = key.verifying_key();
        for (message, context, expected) in cases {
            let signature = key.sign_with_context(message, context).unwrap();
            assert_eq!(sha256_hex(&signature), expected, "{backend:?}");
            public
                .verify_with_context(message, context, signature.as_ref())
                .unwrap();
        }
        let digest = Sha256::digest(b"abc").into();
        let signature = key.sign_prehashed(&digest, b"ctx").unwrap();
        assert_eq!(sha256_hex(&signature), prehashed, "{backend:?}");
        public
            .verify_prehashed(&digest, b"ctx", signature.as_ref())
            .unwrap();
    }
}

#[test]
fn stored_signatures_on_every_back_end() {
    use super::formats::{LULA_I, Q40};
    assert_eq!(sha256_hex(Q40.signature), Q40_SIGNATURE);
    for fixture in [Q40, LULA_I] {
        let public = VerifyingKey::from_pem(fixture.public).unwrap();
        verify_everywhere(&public, &[0; 32], fixture.signature);
    }
}

#[test]
fn tiny_cache() {
    assert_eq!(
        sha256_hex(&Honest::both()[0].full_cache),
        "52c54220f98fa5cd3c597a2978f0a2303359901ec4cab12577e37b44a5362315"
    );
}

/// The index and the shard take seconds on the slower back ends, so here only the best one builds
/// them. CI repeats this test under each `WEFTLS_BACKEND`.
#[test]
fn q40() {
    let file = Scratch::new();
    let key = SigningKey::from_seed(Set::Q40, &seed(), file.options()).unwrap();
    assert_eq!(
        hex::encode(key.verifying_key().to_bytes()),
        "202122232425262728292a2b2c2d2e2fb941bdf09f9fbadd6ea6bcc0e9a24f8c"
    );
    assert_eq!(
        sha256_hex(&file.read()[64..]),
        "234af7c1993cffa494c0f922b4cf58afc2495bc73332172c29501bd350b0c27d"
    );
    let signature = key.sign_with_context(&[0; 32], b"").unwrap();
    assert_eq!(sha256_hex(&signature), Q40_SIGNATURE);
    let status = key.cache_status().unwrap();
    assert_eq!((status.ready, status.full_len), (1, 68_370_496));

    for backend in Backend::available() {
        let key = on(backend, Set::Q40, &key.to_bytes(), file.options());
        assert!(key.sign_with_context(&[0; 32], b"").unwrap() == signature);
        assert_eq!(key.engine.probe.times_signed_in(4), 0, "it is stored");
    }
}

/// The authors publish no seeds, so this is the one part of LULA I that their signature, which
/// verifies with any `R`, does not check.
#[test]
fn lula_i_randomizer() {
    let expected = Sha256::digest([&seed()[16..], &[0; 32]].concat());
    assert_eq!(super::formats::LULA_I.signature[..16], expected[..16]);
}

#[test]
#[ignore = "needs ../shared/vectors"]
fn lula_i_signature_by_its_authors() {
    let path = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../../shared/vectors/lula-i.json"
    );
    let json = fs::read_to_string(path).unwrap();
    let field = |name| {
        let mut after = json.split('"').skip_while(|&text| text != name);
        hex::decode(after.nth(2).unwrap()).unwrap()
    };
    let public = VerifyingKey::from_bytes(Set::LulaI, &field("public_key")).unwrap();
    verify_everywhere(&public, &field("message"), &field("signature"));
}

fn verify_everywhere(public: &VerifyingKey, message: &[u8], signature: &[u8]) {
    public.verify_with_context(message, b"", signature).unwrap();
    assert!(
        public
            .verify_with_context(b"other", b"", signature)
            .is_err()
    );
    let message = Message::pure(public.set, message, b"").unwrap();
    let digest = message.digest(public, &to_node(signature));
    for backend in Backend::available() {
        let hasher = public.hasher().with_backend(backend);
        assert!(public.accepts(&hasher, &digest, signature), "{backend:?}");
    }
}

fn on(backend: Backend, set: Set, bytes: &[u8], options: Options) -> SigningKey {
    let mut key = SigningKey::from_bytes(set, bytes, options).unwrap();
    key.engine.hasher = key.public.hasher().with_backend(backend);
    key
}

const Q40_SIGNATURE: &str = "0eac221dd97b32ff077f830ec1cdd3fcf8a5ad712cefd01de6ee7666aaacac22";
