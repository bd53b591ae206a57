//! Files that this version wrote, which every later one must read.
//!
//! All the keys grow from the bytes 0 to 47, and the signatures are of 32 zero bytes.

use fastrand::Rng;

use super::{Honest, Scratch, seed};
use crate::{Options, Set, SigningKey, VerifyingKey};

pub(super) struct Fixture {
    private: &'static str,
    pub(super) public: &'static str,
    pub(super) signature: &'static [u8],
}

pub(super) const Q40: Fixture = Fixture {
    private: include_str!("../../fixtures/q40.key"),
    public: include_str!("../../fixtures/q40.pub"),
    signature: include_bytes!("../../fixtures/q40.sig"),
};

pub(super) const LULA_I: Fixture = Fixture {
    private: include_str!("../../fixtures/lula-i.key"),
    public: include_str!("../../fixtures/lula-i.pub"),
    signature: include_bytes!("../../fixtures/lula-i.sig"),
};

#[test]
fn key_files_read_and_write_back() {
    for (fixture, set, signature_len) in [(Q40, Set::Q40, 5688), (LULA_I, Set::LulaI, 5720)] {
        let key = SigningKey::from_pem(fixture.private, Options::new()).unwrap();
        let public = VerifyingKey::from_pem(fixture.public).unwrap();
        assert_eq!(key.to_bytes()[..48], seed());
        assert_eq!((key.verifying_key(), public.set()), (public, set));
        assert_eq!(*key.to_pem(), fixture.private);
        assert_eq!(public.to_pem(), fixture.public);
        assert_eq!(set.signature_len(), signature_len);
        assert_eq!(set.to_string().to_uppercase().parse::<Set>().unwrap(), set);
    }
}

#[test]
fn a_stored_tiny_cache_is_ready() {
    let file = Scratch::holding(include_bytes!("../../fixtures/tiny.cache"));
    let status = Honest::both()[0]
        .open(file.options())
        .cache_status()
        .unwrap();
    assert_eq!((status.index_ready, status.ready), (true, 8));
}

/// The file holds only the index, which would take minutes to build. The shard is built here.
#[test]
fn a_stored_lula_i_cache_signs() {
    let file = Scratch::holding(include_bytes!("../../fixtures/lula-i.cache"));
    let key = SigningKey::from_pem(LULA_I.private, file.options()).unwrap();
    assert!(key.cache_status().unwrap().index_ready);
    assert!(key.sign_with_context(&[0; 32], b"").unwrap().as_ref() == LULA_I.signature);
    let status = key.cache_status().unwrap();
    assert_eq!((status.ready, status.full_len), (1, 33_620_032));
}

#[test]
fn key_files_survive_editors_and_mail() {
    let text = Q40.private;
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(unit))
    };
    let variants = [
        text.replace('\n', "\r\n").into_bytes(),
        text.replace('\n', "\r").into_bytes(),
        text.replace('\n', " ").into_bytes(),
        text.replace('\n', " \n\n\t").into_bytes(),
        text.replace(' ', "\u{a0}").into_bytes(),
        text.trim_end().into(),
        format!("\u{feff}Clé de signature\n{}{text}notes\n", Q40.public).into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for variant in variants {
        let key = SigningKey::from_pem(variant, Options::new()).unwrap();
        assert_eq!(*key.to_pem(), text);
    }
}

#[test]
fn bad_key_files_name_the_cause() {
    let text = Q40.private;
    let public_file = |base64: &str| {
        format!(
            "-----BEGIN WEFTLS LULA PUBLIC KEY-----{base64}-----END WEFTLS LULA PUBLIC KEY-----"
        )
    };
    let private = |text: &str| SigningKey::from_pem(text, Options::new()).unwrap_err();
    let public = |text: &str| VerifyingKey::from_pem(text).unwrap_err();
    let cases = [
        (private(""), "not a LULA private key"),
        (private(Q40.public), "this is a public key"),
        (public(text), "this is a private key"),
        (private(&text[..100]), "cut short"),
        (private(&text.repeat(2)), "more than one key"),
        (private(&text.replace("AQEAAQID", "AQEAAQIE")), "checksum"),
        (private(&text.replace("AQEAAQID", "AQEA?QID")), "Base64"),
        (public(&public_file("")), "checksum"),
        (public(&public_file("AgEl39Kc")), "format that this version"),
        (
            public(&public_file("AQmsnmHV")),
            "parameter set that this version",
        ),
        (
            public(&public_file("AQGdz5eh")),
            "has 0 bytes, but should have 32",
        ),
    ];
    for (error, cause) in cases {
        assert!(error.to_string().contains(cause), "{error}, not {cause}");
    }
}

#[test]
fn a_mangled_key_file_never_gives_another_key() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..5000 {
        let mut text = Q40.private.as_bytes().to_vec();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..text.len());
            match rng.u8(..3) {
                0 => text[at] = rng.u8(..),
                1 => text.insert(at, rng.u8(..)),
                _ => drop(text.remove(at)),
            }
        }
        if let Ok(key) = SigningKey::from_pem(text, Options::new()) {
            assert_eq!(*key.to_pem(), Q40.private);
        }
    }
}

#[test]
fn generated_keys_differ_and_print_no_secret() {
    let [a, b] = [(); 2].map(|()| SigningKey::generate(Set::DangerTiny, Options::new()).unwrap());
    for part in 0..4 {
        assert_ne!(
            a.to_bytes()[16 * part..][..16],
            b.to_bytes()[16 * part..][..16]
        );
    }
    let public = hex::encode(a.verifying_key().to_bytes());
    let options = Options::new();
    assert_eq!(
        format!("{a:?}"),
        format!(
            "SigningKey {{ public: VerifyingKey(danger-tiny, {public}), options: {options:?}, .. }}"
        )
    );
}
