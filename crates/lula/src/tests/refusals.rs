//! What must not verify.

use fastrand::Rng;
use signature::hazmat::{PrehashSigner, PrehashVerifier};
use signature::{SignatureEncoding, Signer, Verifier};

use super::Honest;
use super::formats::{LULA_I, Q40};
use crate::{Error, Options, Set, Signature, VerifyingKey};

/// Calls `check` with each bit of `bytes` flipped in turn.
fn each_flip(bytes: &[u8], check: impl Fn(&[u8]) -> Result<(), Error>) {
    flips(bytes, 0..8 * bytes.len(), check);
}

fn flips(
    bytes: &[u8],
    bits: impl Iterator<Item = usize>,
    check: impl Fn(&[u8]) -> Result<(), Error>,
) {
    check(bytes).unwrap();
    for bit in bits {
        let mut changed = bytes.to_vec();
        changed[bit / 8] ^= 1 << (bit % 8);
        let refused = matches!(check(&changed), Err(Error::InvalidSignature));
        assert!(refused, "bit {bit}");
    }
}

#[test]
fn any_changed_bit_of_a_tiny_signature_or_its_inputs() {
    let key = Honest::both()[0].open(Options::new());
    let public = key.verifying_key();
    let (message, context) = (b"message", b"context");
    let signature = key.sign_with_context(message, context).unwrap().to_vec();
    each_flip(&signature, |signature| {
        public.verify_with_context(message, context, signature)
    });
    each_flip(message, |message| {
        public.verify_with_context(message, context, &signature)
    });
    each_flip(context, |context| {
        public.verify_with_context(message, context, &signature)
    });
    each_flip(&public.to_bytes(), |bytes| {
        VerifyingKey::from_bytes(public.set(), bytes)?
            .verify_with_context(message, context, &signature)
    });
}

#[test]
fn a_changed_bit_in_any_word_of_a_real_signature() {
    let mut rng = Rng::with_seed(1);
    for fixture in [Q40, LULA_I] {
        let public = VerifyingKey::from_pem(fixture.public).unwrap();
        let bits = (0..fixture.signature.len() / 4).map(|word| 32 * word + rng.usize(..32));
        flips(fixture.signature, bits, |signature| {
            public.verify_with_context(&[0; 32], b"", signature)
        });
        each_flip(&public.to_bytes(), |bytes| {
            let public = VerifyingKey::from_bytes(public.set(), bytes)?;
            public.verify_with_context(&[0; 32], b"", fixture.signature)
        });
    }
}

#[test]
fn other_lengths_and_random_bytes() {
    let mut rng = Rng::with_seed(2);
    for fixture in [Q40, LULA_I] {
        let public = VerifyingKey::from_pem(fixture.public).unwrap();
        let longer = [fixture.signature, &[0; 40]].concat();
        for len in (0..=longer.len()).filter(|&len| len != fixture.signature.len()) {
            let refused = public.verify_with_context(&[0; 32], b"", &longer[..len]);
            assert!(matches!(refused, Err(Error::Length { found, .. }) if found == len));
        }
        for _ in 0..200 {
            // A genuine start lets the random part reach the later checks.
            let mut random = fixture.signature.to_vec();
            let start = rng.usize(..random.len() - 16);
            rng.fill(&mut random[start..]);
            let refused = public.verify_with_context(&[0; 32], b"", &random);
            assert!(matches!(refused, Err(Error::InvalidSignature)));
        }
    }
    for len in [0, 31, 33, 64] {
        assert!(VerifyingKey::from_bytes(Set::Q40, &vec![0; len]).is_err());
        assert!(Signature::try_from(&vec![0; len][..]).is_err());
    }
}

/// Changing a signature changes its hashes, which hides whether these conditions are tested.
#[test]
fn digests_outside_the_code() {
    let [bottom, .., top] = Set::Q40.params().layers else {
        unreachable!()
    };
    let accepts = |layer: &crate::set::Layer, digest: u128| layer.digits(&digest.to_be_bytes());
    let sum_232 = 0xffff_ffff_ffff_fff7_0000_0000_0000_0000;
    assert_eq!(accepts(bottom, sum_232).unwrap()[14..17], [15, 7, 0]);
    for wrong in [
        sum_232 + (1 << 64),
        sum_232 - (1 << 64),
        sum_232 | 1,
        sum_232 | 8,
    ] {
        assert_eq!(accepts(bottom, wrong), None);
    }
    let sum_1500 = (0..15).fold(0, |digest, digit| digest | 100 << (2 + 7 * digit));
    assert_eq!(accepts(top, sum_1500).unwrap()[2..4], [0, 100]);
    assert_eq!(accepts(top, sum_1500 | 2), None);
}

#[test]
fn modes_and_contexts_stay_apart() {
    let key = Honest::both()[0].open(Options::new());
    let public = key.verifying_key();
    let (pure, prehashed) = (key.sign(&[7; 32]), key.sign_prehash(&[7; 32]).unwrap());
    public.verify(&[7; 32], &pure).unwrap();
    public.verify_prehash(&[7; 32], &prehashed).unwrap();
    assert!(public.verify(&[7; 32], &prehashed).is_err());
    assert!(public.verify_prehash(&[7; 32], &pure).is_err());
    assert!(key.sign_prehash(&[7; 64]).is_err());
    assert!(pure == key.sign_with_context(&[7; 32], b"").unwrap());
    assert!(pure == Signature::try_from(&pure.to_bytes()[..]).unwrap());

    let signature = key.sign_with_context(b"bc", b"a").unwrap().to_vec();
    assert!(public.verify_with_context(b"c", b"ab", &signature).is_err());
    let too_long = |error| matches!(error, Error::ContextTooLong(256));
    assert!(key.sign_with_context(b"", &[0; 256]).is_err_and(too_long));
    let refused = public.verify_with_context(b"", &[0; 256], &signature);
    assert!(refused.is_err_and(too_long));
}

#[test]
fn lula_i_has_no_context_or_prehash() {
    let key = Honest::both()[1].open(Options::new());
    let unsupported = |error| matches!(error, Error::BareMessagesOnly(_));
    assert!(key.sign_with_context(b"", b"ctx").is_err_and(unsupported));
    assert!(key.sign_prehashed(&[0; 32], b"").is_err_and(unsupported));
    let public = VerifyingKey::from_pem(LULA_I.public).unwrap();
    let refused = public.verify_with_context(&[0; 32], b"ctx", LULA_I.signature);
    assert!(refused.is_err_and(unsupported));
}
