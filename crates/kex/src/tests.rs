use crate::algorithm::Algorithm;
use crate::backend::choose;
use crate::part::{Curve, MLKEM768, MlKem, X25519};
use crate::{Error, Group};

#[cfg(target_os = "linux")]
mod remains;

const INVALID: Option<Error> = Some(Error::InvalidShare);

#[test]
fn every_group_agrees_with_itself_at_its_stated_lengths() {
    for &group in Group::ALL {
        let offer = group.offer().unwrap();
        assert_eq!(offer.share().len(), group.offer_len());
        let (answer, secret) = group.answer(offer.share()).unwrap();
        assert_eq!(answer.len(), group.answer_len());
        assert_eq!(secret.len(), group.secret_len());
        assert_eq!(offer.finish(&answer).unwrap(), secret, "{group}");
        assert_eq!(Group::from_code(group.code()), Some(group));
    }
}

#[test]
fn a_hybrid_is_as_strong_as_its_strongest_part() {
    let groups = [
        Group::X25519_HQC1,
        Group::X25519MLKEM768,
        Group::HQC3,
        Group::P521_HQC5,
    ];
    assert_eq!(groups.map(Group::security_bits), [128, 192, 192, 256]);
}

#[test]
fn a_share_of_the_wrong_length_is_invalid() {
    for group in Group::ALL {
        let offer = group.offer().unwrap().share().to_vec();
        let answer = group.answer(&offer).unwrap().0;
        let wrong = |share: &[u8]| [vec![], share[1..].to_vec(), [share, &[0]].concat()];
        for offer in wrong(&offer) {
            assert_eq!(group.answer(&offer).err(), INVALID);
        }
        for answer in wrong(&answer) {
            assert_eq!(group.offer().unwrap().finish(&answer).err(), INVALID);
        }
    }
}

#[test]
fn each_part_of_the_triple_hybrid_reaches_the_secret() {
    let group = Group::X25519_MLKEM768_HQC1;
    for (offset, part) in [(1, 0), (40, 1), (2000, 2)] {
        let offer = group.offer().unwrap();
        let (mut answer, sent) = group.answer(offer.share()).unwrap();
        answer[offset] ^= 1;
        let received = offer.finish(&answer).unwrap();
        let differs = received
            .chunks(32)
            .zip(sent.chunks(32))
            .map(|(a, b)| a != b);
        assert_eq!(
            differs.collect::<Vec<_>>(),
            [part == 0, part == 1, part == 2]
        );
    }
}

#[test]
fn degenerate_points_are_invalid() {
    assert_eq!(Group::X25519.answer(&[0; 32]).err(), INVALID);
    for form in [6, 7] {
        let mut point = Group::SECP256R1.offer().unwrap().share().to_vec();
        point[0] = form;
        assert_eq!(Group::SECP256R1.answer(&point).err(), INVALID);
    }
}

/// Where graviola runs, nothing else in these tests reaches the code for other processors.
#[test]
fn aws_lc_agrees_with_whichever_library_is_in_use() {
    for (part, key) in [
        (X25519, Curve::X25519.generate()),
        (MLKEM768, MlKem::K768.generate()),
    ] {
        let (key, [mut answer, mut sent, mut received]) = (key.unwrap(), <[Vec<u8>; 3]>::default());
        let in_use = choose(&part);
        in_use
            .answer(&key.public, &|| in_use.generate(), &mut answer, &mut sent)
            .unwrap();
        key.private.finish(&answer, &mut received).unwrap();
        assert_eq!((received.len(), received), (32, sent));
    }
}

/// The tests of `weftls` ask the same of the library in use, which may be graviola.
#[test]
fn aws_lc_refuses_a_coefficient_out_of_range_and_a_point_of_small_order() {
    for set in [MlKem::K768, MlKem::K1024] {
        for (coefficient, expected) in [(3328u16, None), (3329, INVALID)] {
            let mut offer = set.generate().unwrap().public;
            offer[..2].copy_from_slice(&coefficient.to_le_bytes());
            offer[2] = 0;
            let by_aws_lc =
                set.answer(&offer, &|| unreachable!(), &mut Vec::new(), &mut Vec::new());
            assert_eq!(by_aws_lc.err(), expected);
        }
    }
    for low_byte in [0, 1] {
        let mut point = [0; 32];
        point[0] = low_byte;
        let key = Curve::X25519.generate().unwrap().private;
        assert_eq!(key.finish(&point, &mut Vec::new()).err(), INVALID);
    }
}

/// RFC 7748, section 5: the top bit is ignored, and a value past the modulus is reduced.
#[test]
fn x25519_takes_every_encoding_of_a_point() {
    let mut nine = [0; 32];
    nine[0] = 9;
    let (mut top_bit_set, mut past_modulus) = (nine, [0xff; 32]);
    top_bit_set[31] = 0x80;
    (past_modulus[0], past_modulus[31]) = (0xed + 9, 0x7f);
    for base_point in [nine, top_bit_set, past_modulus] {
        let (answer, secret) = Group::X25519.answer(&base_point).unwrap();
        assert_eq!(*secret, answer);
    }
}
