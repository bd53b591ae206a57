//! What reading keys relies on in aws-lc-rs, which does the checking.

use weftls_pki::{PrivateKey, PublicKey};

use crate::*;

#[test]
fn a_private_key_with_the_public_half_of_another_is_refused() {
    for (algorithm, point_len) in [
        (Algorithm::EcdsaP256, 65),
        (Algorithm::EcdsaP384, 97),
        (Algorithm::EcdsaP521, 133),
    ] {
        let [ours, theirs] = [(); 2].map(|()| PrivateKey::generate(algorithm).unwrap());
        let (ours, theirs) = (to_der(&ours.to_pem()), to_der(&theirs.to_pem()));
        let point = ours.len() - point_len;
        assert_eq!(ours[point - 1..=point], [0, 4], "no point ends the key");
        let mixed = [&ours[..point], &theirs[point..]].concat();
        refused(PrivateKey::from_bytes("tls.key", &mixed), &["damaged"]);
    }
}

/// Keys are compared by their bytes, so a key must give one public half however it was saved.
#[test]
fn an_ec_key_saved_with_a_compressed_point_or_none_gives_the_same_public_key() {
    let key = PrivateKey::generate(Algorithm::EcdsaP256).unwrap();
    let (der, spki) = (to_der(&key.to_pem()), key.public_key().spki());
    let (id, point, scalar) = (&spki[2..23], &spki[26..], &der[36..68]);
    let compressed = [&[2 + point[64] % 2], &point[1..33]].concat();
    for public in [Vec::new(), element(0xa1, &bits(&compressed))] {
        let sec1 = sequence(&[&[2, 1, 1], &element(4, scalar), &public]);
        let pkcs8 = sequence(&[&[2, 1, 0], id, &element(4, &sec1)]);
        let loaded = PrivateKey::from_bytes("tls.key", &pkcs8).unwrap();
        assert_eq!(loaded.public_key().spki(), spki);
    }
}

/// A CA refuses the other encodings that verify: a compressed point, and a key wrapped twice.
#[test]
fn a_public_key_with_a_byte_more_or_less_verifies_nothing() {
    for (algorithm, header_len, id_start) in [
        (Algorithm::MlDsa44, 22, 4),
        (Algorithm::EcdsaP256, 26, 2),
        (Algorithm::Ed25519, 12, 2),
    ] {
        let key = PrivateKey::generate(algorithm).unwrap();
        let spki = key.public_key().spki();
        let id = &spki[id_start..][..2 + usize::from(spki[id_start + 1])];
        let bytes = &spki[header_len..];
        assert!(verifies(&key, id, bytes));
        for other in [
            [bytes, &[0]].concat(),
            [&[0], bytes].concat(),
            bytes[..bytes.len() - 1].to_vec(),
        ] {
            assert!(!verifies(&key, id, &other), "{algorithm}");
        }
    }
}

#[test]
fn an_rsa_key_verifies_only_in_strict_der_and_is_checked_when_loaded() {
    let key = PrivateKey::generate(Algorithm::Rsa).unwrap();
    let spki = key.public_key().spki();
    let (id, modulus) = (&spki[4..19], &spki[32..32 + 385]);
    let encode = |modulus: &[u8], exponent: &[u8]| sequence(&[&element(2, modulus), exponent]);
    let exponent = [2, 3, 1, 0, 1];
    assert!(verifies(&key, id, &encode(modulus, &exponent)));
    for other in [
        [encode(modulus, &exponent), vec![0]].concat(),
        encode(&[&[0], modulus].concat(), &exponent),
        encode(&modulus[1..], &exponent),
        encode(modulus, &[2, 4, 0, 1, 0, 1]),
        encode(modulus, &[2, 0x81, 3, 1, 0, 1]),
        encode(modulus, &[2, 3, 1, 0, 1, 5, 0]),
    ] {
        assert!(!verifies(&key, id, &other));
    }

    let damaged = flip_last_bit(&to_der(&key.to_pem()));
    refused(PrivateKey::from_bytes("tls.key", &damaged), &["damaged"]);
}

/// Whether a signature by `key` verifies under the public key with this identifier and these bytes.
fn verifies(key: &PrivateKey, id: &[u8], bytes: &[u8]) -> bool {
    let schemes = key.algorithm().tls_schemes();
    let signer = key.signing_key().choose_scheme(schemes).unwrap();
    let signature = signer.sign(b"message").unwrap();
    let spki = sequence(&[id, &bits(bytes)]);
    let public = PublicKey::from_spki(&spki).unwrap();
    (public.verify(signer.scheme(), b"message", &signature)).is_ok()
}
