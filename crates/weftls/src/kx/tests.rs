use rustls::crypto::aws_lc_rs::kx_group;

use super::*;

#[cfg(target_os = "linux")]
mod remains;

fn agree(client: &dyn SupportedKxGroup, server: &dyn SupportedKxGroup) -> usize {
    let offer = client.start().unwrap();
    let answer = server.start_and_complete(offer.pub_key()).unwrap();
    let secret = offer.complete(&answer.pub_key).unwrap();
    assert_eq!(
        secret.secret_bytes(),
        answer.secret.secret_bytes(),
        "{client:?}"
    );
    secret.secret_bytes().len()
}

#[test]
fn every_group_agrees_with_itself_and_has_its_own_name_and_code() {
    for group in Group::ALL {
        assert!(agree(group.0, group.0) <= empty_secret().capacity());
        assert_eq!(
            group.name().to_uppercase().parse::<Group>().unwrap().name(),
            group.name()
        );
        assert_eq!(
            Group::from_named(group.0.name()).unwrap().name(),
            group.name()
        );
    }
}

#[test]
fn standard_groups_agree_with_rustls() {
    use kx_group::*;
    let stock = [
        X25519MLKEM768,
        SECP256R1MLKEM768,
        SECP384R1MLKEM1024,
        MLKEM768,
        MLKEM1024,
        X25519,
        SECP256R1,
        SECP384R1,
    ];
    for (ours, stock) in Group::STANDARD.iter().zip(stock) {
        assert_eq!(ours.kx_group().name(), stock.name());
        agree(ours.0, stock);
        agree(stock, ours.0);
    }
}

#[test]
fn a_share_of_the_wrong_length_is_invalid() {
    for group in Group::ALL {
        let offer = group.0.start().unwrap().pub_key().to_vec();
        let answer = group.0.start_and_complete(&offer).unwrap().pub_key;
        let wrong = |share: &[u8]| [vec![], share[1..].to_vec(), [share, &[0]].concat()];
        for offer in wrong(&offer) {
            assert_eq!(
                group.0.start_and_complete(&offer).err(),
                Some(INVALID_SHARE)
            );
        }
        for answer in wrong(&answer) {
            assert_eq!(
                group.0.start().unwrap().complete(&answer).err(),
                Some(INVALID_SHARE)
            );
        }
    }
}

#[test]
fn each_part_of_the_triple_hybrid_reaches_the_secret() {
    let group = Group::X25519_MLKEM768_HQC1.0;
    for (offset, part) in [(1, 0), (40, 1), (2000, 2)] {
        let offer = group.start().unwrap();
        let mut answer = group.start_and_complete(offer.pub_key()).unwrap();
        answer.pub_key[offset] ^= 1;
        let secret = offer.complete(&answer.pub_key).unwrap();
        let ours = secret.secret_bytes().chunks(32);
        let differs = Vec::from_iter(
            ours.zip(answer.secret.secret_bytes().chunks(32))
                .map(|(a, b)| a != b),
        );
        assert_eq!(differs, [part == 0, part == 1, part == 2]);
    }
}

#[test]
fn degenerate_points_are_invalid() {
    assert_eq!(
        Group::X25519.0.start_and_complete(&[0; 32]).err(),
        Some(INVALID_SHARE)
    );
    for form in [6, 7] {
        let mut point = Group::SECP256R1.0.start().unwrap().pub_key().to_vec();
        point[0] = form;
        assert_eq!(
            Group::SECP256R1.0.start_and_complete(&point).err(),
            Some(INVALID_SHARE)
        );
    }
}

#[test]
fn a_classical_hint_never_displaces_the_post_quantum_share() {
    let groups = [
        Group::HQC1,
        Group::MLKEM768,
        Group::X25519,
        Group::SECP256R1,
    ]
    .map(Group::kx_group);
    let select = |hint, count| ShareSelector.select_key_shares(hint, &groups[..count]);
    let only = |index| KeyShareSelection::new().with(index);
    assert_eq!(select(None, 2), only(0));
    assert_eq!(select(None, 4), only(0).with(2));
    assert_eq!(select(Some(1), 4), only(1));
    assert_eq!(select(Some(3), 4), only(0).with(3));
}

/// Where graviola runs, nothing else in these tests reaches the code for other processors.
#[test]
fn aws_lc_agrees_with_whichever_library_is_in_use() {
    for (part, key) in [
        (X25519, Curve::X25519.generate()),
        (MLKEM768, MlKem::K768.generate()),
    ] {
        let (key, [mut answer, mut sent, mut received]) = (key.unwrap(), <[Vec<u8>; 3]>::default());
        let own_key = || part.generate();
        part.answer(&key.public, own_key, &mut answer, &mut sent)
            .unwrap();
        key.finish(&answer, &mut received).unwrap();
        assert_eq!((received.len(), received), (32, sent));
    }
}

/// `tests/library/assumptions.rs` asks the same of the library in use, which may be graviola.
#[test]
fn aws_lc_refuses_a_coefficient_out_of_range_and_a_point_of_small_order() {
    for set in [MlKem::K768, MlKem::K1024] {
        for (coefficient, expected) in [(3328u16, None), (3329, Some(INVALID_SHARE))] {
            let mut offer = set.generate().unwrap().public;
            offer[..2].copy_from_slice(&coefficient.to_le_bytes());
            offer[2] = 0;
            let by_aws_lc = set.encapsulate(&offer, &mut Vec::new(), &mut Vec::new());
            assert_eq!(by_aws_lc.err(), expected);
        }
    }
    for low_byte in [0, 1] {
        let mut point = [0; 32];
        point[0] = low_byte;
        let key = Curve::X25519.generate().unwrap();
        assert_eq!(key.finish(&point, &mut Vec::new()), Err(INVALID_SHARE));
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
        let answer = Group::X25519.0.start_and_complete(&base_point).unwrap();
        assert_eq!(answer.secret.secret_bytes(), answer.pub_key);
    }
}
