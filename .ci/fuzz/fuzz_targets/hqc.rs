//! HQC keys and ciphertexts, at every level and revision, on every back end of this processor.

#![no_main]

use std::sync::LazyLock;

use weftls_fuzz::Script;
use weftls_hqc::{
    Backend, DecapsulationKey, EncapsulationKey, Level, Params, Revision, SharedSecret,
};

libfuzzer_sys::fuzz_target!(init: { LazyLock::force(&SAMPLES); }, |data: &[u8]| {
    let mut script = Script(data);
    let sample = script.choose(&SAMPLES);
    let other = script.choose(&sample.keys);
    match script.byte() % 2 {
        0 => key(other.encapsulation_key(), script),
        _ => ciphertext(sample, other, script),
    }
});

fn key(valid: &EncapsulationKey, script: Script<'_>) {
    let edited = script.edit(valid.as_bytes());
    match EncapsulationKey::from_bytes(valid.params(), &edited) {
        Ok(key) => {
            assert_eq!(key.as_bytes(), edited);
            let (ciphertext, _) = key.encapsulate().unwrap();
            assert_eq!(ciphertext.len(), valid.params().ciphertext_len());
        }
        Err(_) => assert_ne!(edited, valid.as_bytes()),
    }
}

/// Any change gives another secret, and the back ends agree on which.
fn ciphertext(sample: &Sample, other: &DecapsulationKey, script: Script<'_>) {
    let edited = script.edit(&sample.ciphertext);
    let Ok(secret) = sample.keys[0].decapsulate(&edited) else {
        return assert_ne!(edited.len(), sample.ciphertext.len());
    };
    assert_eq!(
        secret.as_bytes() == sample.secret.as_bytes(),
        edited == sample.ciphertext
    );
    assert_eq!(
        secret.as_bytes(),
        other.decapsulate(&edited).unwrap().as_bytes()
    );
}

struct Sample {
    /// The same key on each back end.
    keys: Vec<DecapsulationKey>,
    ciphertext: Vec<u8>,
    secret: SharedSecret,
}

static SAMPLES: LazyLock<Vec<Sample>> = LazyLock::new(|| {
    let mut samples = Vec::new();
    for level in [Level::Hqc1, Level::Hqc3, Level::Hqc5] {
        for revision in [Revision::V5_1, Revision::V2026_02] {
            let keys = Vec::from_iter(Backend::available().iter().map(|backend| {
                let params = Params::new(level, revision).with_backend(*backend);
                DecapsulationKey::from_seed(params, &[7; 32])
            }));
            let (ciphertext, secret) = keys[0].encapsulation_key().encapsulate().unwrap();
            samples.push(Sample {
                keys,
                ciphertext,
                secret,
            });
        }
    }
    samples
});
