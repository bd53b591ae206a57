//! Bad input, the traits, and the promises that the types make.

use std::collections::HashSet;

use fastrand::Rng;
use weftls_hqc::kem::{Decapsulate, Encapsulate, KeyExport, KeyInit, TryKeyInit};
use weftls_hqc::typed::{self, ParameterSet};
use weftls_hqc::{DecapsulationKey, EncapsulationKey, Error, Level, Params, Revision};

use crate::answers::ANSWERS;
use crate::every_params;

#[test]
fn every_wrong_length_is_an_error() {
    let bytes = vec![0; 15_000];
    for params in ANSWERS.map(|answers| answers.params) {
        let key = DecapsulationKey::from_seed(params, &[1; 32]);
        for actual in 0..=bytes.len() {
            let expected = params.ciphertext_len();
            let refusal =
                (actual != expected).then_some(Error::CiphertextLength { expected, actual });
            assert_eq!(key.decapsulate(&bytes[..actual]).err(), refusal);

            let expected = params.encapsulation_key_len();
            let refusal = (actual != expected).then_some(Error::KeyLength { expected, actual });
            assert_eq!(
                EncapsulationKey::from_bytes(params, &bytes[..actual]).err(),
                refusal
            );
        }
    }
}

#[test]
fn only_padding_bits_make_a_key_invalid() {
    for (level, used_bits) in [(Level::Hqc1, 5), (Level::Hqc3, 3), (Level::Hqc5, 5)] {
        let params = Params::new(level, Revision::V5_1);
        let mut bytes = vec![255; params.encapsulation_key_len()];
        for bit in 0..8 {
            *bytes.last_mut().unwrap() = 1 << bit;
            let result =
                EncapsulationKey::from_bytes(params, &bytes).and_then(|key| key.encapsulate());
            assert_eq!(
                result.err(),
                (bit >= used_bits).then_some(Error::KeyPadding)
            );
        }
    }
}

#[test]
fn any_damage_gives_a_fresh_repeatable_secret() {
    let mut rng = Rng::with_seed(1);
    for params in every_params() {
        let key = DecapsulationKey::from_seed(params, &std::array::from_fn(|_| rng.u8(..)));
        let (mut ciphertext, sent) = key.encapsulation_key().encapsulate().unwrap();
        let mut seen = HashSet::from([*sent.as_bytes()]);
        for bytes in [1, 1, 1, 10, 100, 1000, 20_000] {
            for _ in 0..bytes {
                let offset = rng.usize(..ciphertext.len());
                ciphertext[offset] ^= rng.u8(1..);
            }
            let secret = *key.decapsulate(&ciphertext).unwrap().as_bytes();
            assert!(seen.insert(secret), "{params:?}");
            assert_eq!(key.decapsulate(&ciphertext).unwrap().as_bytes(), &secret);
        }
    }
}

#[test]
fn generated_keys_differ_and_come_back_from_their_seeds() {
    for params in every_params() {
        let (seed, encoded) = DecapsulationKey::generate_encoded(params).unwrap();
        let loaded = DecapsulationKey::from_seed(params, &seed);
        assert_eq!(loaded.encapsulation_key().as_bytes(), encoded);
        assert_ne!(
            DecapsulationKey::generate(params).unwrap().seed(),
            loaded.seed()
        );

        let public = loaded.encapsulation_key();
        assert_ne!(
            public.encapsulate().unwrap().0,
            public.encapsulate().unwrap().0
        );
    }
}

#[test]
fn the_traits_agree_with_the_run_time_api() {
    fn check<P>(level: Level, revision: Revision)
    where
        P: ParameterSet<DecapsulationKey: Decapsulate + KeyInit + KeyExport>,
    {
        let mut rng = rand_core::UnwrapErr(getrandom::SysRng);
        let (private, public) = P::generate_keypair_from_rng(&mut rng);
        let seed = private.to_bytes();
        let twin =
            DecapsulationKey::from_seed(Params::new(level, revision), seed[..].try_into().unwrap());
        assert_eq!(&public.to_bytes()[..], twin.encapsulation_key().as_bytes());

        let parsed = <P::EncapsulationKey as TryKeyInit>::new(&public.to_bytes()).unwrap();
        assert_eq!(parsed, public);
        let (ciphertext, sent) = parsed.encapsulate_with_rng(&mut rng);
        assert_eq!(twin.decapsulate(&ciphertext).unwrap().as_bytes(), &sent.0);
        assert_eq!(
            <P::DecapsulationKey as KeyInit>::new(&seed).decapsulate(&ciphertext),
            sent
        );
    }
    check::<typed::Hqc1>(Level::Hqc1, Revision::V5_1);
    check::<typed::Hqc3>(Level::Hqc3, Revision::V5_1);
    check::<typed::Hqc5>(Level::Hqc5, Revision::V5_1);
    check::<typed::Hqc1V2026_02>(Level::Hqc1, Revision::V2026_02);
    check::<typed::Hqc3V2026_02>(Level::Hqc3, Revision::V2026_02);
    check::<typed::Hqc5V2026_02>(Level::Hqc5, Revision::V2026_02);
}

#[test]
fn debug_output_does_not_depend_on_secrets() {
    let describe = |seed| {
        let key = DecapsulationKey::from_seed(ANSWERS[0].params, seed);
        format!(
            "{key:?} {:?}",
            key.encapsulation_key().encapsulate().unwrap().1
        )
    };
    assert_eq!(describe(&[1; 32]), describe(&[2; 32]));
}

/// The key crosses threads here, so this also needs it to be `Send` and `Sync`.
#[test]
fn every_operation_fits_256_kib_of_stack() {
    for params in every_params() {
        let small = || std::thread::Builder::new().stack_size(256 << 10);
        let key = small()
            .spawn(move || DecapsulationKey::generate(params))
            .unwrap()
            .join()
            .unwrap()
            .unwrap();
        std::thread::scope(|scope| {
            let exchange = || {
                let public =
                    EncapsulationKey::from_bytes(params, key.encapsulation_key().as_bytes())
                        .unwrap();
                let (ciphertext, sent) = public.encapsulate().unwrap();
                assert_eq!(
                    key.decapsulate(&ciphertext).unwrap().as_bytes(),
                    sent.as_bytes()
                );
            };
            small().spawn_scoped(scope, exchange).unwrap();
        });
    }
}
