//! LULA signatures, key files and caches. Signing uses the miniature set, which shares Q40's code.

#![no_main]

use std::fs;
use std::num::NonZeroUsize;
use std::sync::LazyLock;

use base64ct::{Base64, Encoding};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use weftls_fuzz::{Script, assert_printable};
use weftls_lula::{Options, Set, SigningKey, VerifyingKey};

libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&SAMPLES); }, |data: &[u8]| {
    let mut script = Script(data);
    match script.byte() % 4 {
        0 => signature(script),
        1 => key_file(&script.choose(&SAMPLES.key_files).clone(), script),
        2 => key_file_body(script),
        _ => cache(script),
    }
});

fn signature(mut script: Script<'_>) {
    let (key, valid) = script.choose(&SAMPLES.signed);
    let edited = script.edit(valid);
    let verified = key.verify_with_context(MESSAGE, b"", &edited).is_ok();
    assert_eq!(verified, edited == *valid);
}

fn key_file(valid: &str, script: Script<'_>) {
    let edited = script.edit(valid.as_bytes());
    assert!(read_keys(&edited) || edited != valid.as_bytes());
}

/// Edits under the Base64, and mends the checksum.
fn key_file_body(mut script: Script<'_>) {
    let lines = Vec::from_iter(script.choose(&SAMPLES.key_files).lines());
    let [begin, base64 @ .., end] = &lines[..] else {
        unreachable!()
    };
    let body = Base64::decode_vec(&base64.concat()).unwrap();
    let valid = &body[..body.len() - 4];
    let edited = script.edit(valid);
    let base64 = Base64::encode_string(&[&edited, &Sha256::digest(&edited)[..4]].concat());
    assert!(read_keys(format!("{begin}\n{base64}\n{end}\n").as_bytes()) || edited != valid);
}

/// Whether `text` holds a key, which must then survive being written and read again.
fn read_keys(text: &[u8]) -> bool {
    let public = VerifyingKey::from_pem(text).map(|key| {
        assert_eq!(VerifyingKey::from_pem(key.to_pem()).unwrap(), key);
    });
    let private = SigningKey::from_pem(text, Options::new()).map(|key| {
        let again = SigningKey::from_pem(key.to_pem().as_bytes(), Options::new()).unwrap();
        assert_eq!(again.to_bytes(), key.to_bytes());
        assert_eq!(again.verifying_key(), key.verifying_key());
    });
    public.map_err(assert_printable).is_ok() | private.map_err(assert_printable).is_ok()
}

/// Whatever the cache holds, the signature is the same.
fn cache(script: Script<'_>) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, script.edit(&SAMPLES.cache)).unwrap();
    let key = SigningKey::from_pem(&SAMPLES.key_files[0], cached(&file)).unwrap();
    if let Ok(status) = key.cache_status() {
        assert!(status.ready + status.damaged <= status.shards);
    }
    let signature = key.sign_with_context(MESSAGE, b"").unwrap();
    assert_eq!(signature.as_ref(), SAMPLES.signed[0].1);
}

fn cached(file: &NamedTempFile) -> Options {
    Options::new()
        .cache_file(file.path())
        .threads(NonZeroUsize::MIN)
}

/// The miniature key comes first in each list.
struct Samples {
    signed: Vec<(VerifyingKey, Vec<u8>)>,
    key_files: Vec<String>,
    cache: Vec<u8>,
}

macro_rules! fixture {
    ($include:ident, $name:literal) => {
        $include!(concat!("../../../crates/lula/fixtures/", $name))
    };
}

static SAMPLES: LazyLock<Samples> = LazyLock::new(|| {
    let file = NamedTempFile::new().unwrap();
    let key = SigningKey::from_seed(Set::DangerTiny, &[7; 48], cached(&file)).unwrap();
    key.fill().unwrap();
    let signature = key.sign_with_context(MESSAGE, b"").unwrap();
    let stored = |key, signature: &[u8]| (VerifyingKey::from_pem(key).unwrap(), signature.to_vec());
    Samples {
        signed: vec![
            (key.verifying_key(), signature.as_ref().to_vec()),
            stored(
                fixture!(include_str, "q40.pub"),
                fixture!(include_bytes, "q40.sig"),
            ),
            stored(
                fixture!(include_str, "lula-i.pub"),
                fixture!(include_bytes, "lula-i.sig"),
            ),
        ],
        key_files: vec![
            key.to_pem().to_string(),
            fixture!(include_str, "q40.pub").into(),
            fixture!(include_str, "lula-i.key").into(),
        ],
        cache: fs::read(&file).unwrap(),
    }
});

/// What the fixtures sign.
const MESSAGE: &[u8] = &[0; 32];
