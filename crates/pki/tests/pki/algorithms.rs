use std::collections::HashSet;

use aws_lc_rs::encoding::AsRawBytes;
use aws_lc_rs::signature::{ML_DSA_44_SIGNING, PqdsaKeyPair};
use rustls::SignatureScheme;
use weftls_pki::{PrivateKey, PublicKey};

use super::*;

#[test]
fn names_and_code_points_are_distinct_and_parse_back() {
    let mut schemes = HashSet::new();
    for &algorithm in Algorithm::ALL {
        assert_eq!(algorithm.name().parse::<Algorithm>().unwrap(), algorithm);
        for &scheme in algorithm.tls_schemes() {
            assert!(schemes.insert(u16::from(scheme)), "{algorithm}");
            assert_eq!(u16::from(scheme) >= 0xfe00, !algorithm.is_standardised());
        }
    }
    refused(
        "dilithium".parse::<Algorithm>(),
        &["dilithium", "ml-dsa-44"],
    );
}

/// The slower SLH-DSA sets are checked against OpenSSL instead.
#[test]
fn each_family_signs_certificates_lists_and_handshakes() {
    use Algorithm::*;
    let all_schemes: Vec<_> = Algorithm::ALL
        .iter()
        .flat_map(|a| a.tls_schemes())
        .copied()
        .collect();
    for algorithm in [
        MlDsa44,
        MlDsa65,
        MlDsa87,
        FnDsa512,
        Lula,
        SlhDsaSha2_128f,
        EcdsaP256,
        EcdsaP384,
        EcdsaP521,
        Ed25519,
        Rsa,
    ] {
        let ca = Authority::generate("root", algorithm).unwrap();
        let issued = ca
            .issue(&Request::new("leaf").algorithm(algorithm))
            .unwrap();
        let (chain, key) = (issued.chain_pem(), key_pem(&issued));
        let identity =
            Identity::from_bytes("crt", chain.as_bytes(), "key", key.as_bytes()).unwrap();
        assert_eq!(identity.algorithm(), algorithm);
        assert_eq!(identity.leaf().signature_algorithm(), Some(algorithm));
        assert_eq!(identity.is_post_quantum(), algorithm.is_post_quantum());

        let trust = ca
            .trust()
            .with_crl_bytes("crl", ca.crl(&[]).unwrap().as_bytes())
            .unwrap();
        assert_eq!(
            verify(&trust, &identity).unwrap().is_post_quantum(),
            algorithm.is_post_quantum()
        );

        let public = PublicKey::of_certificate(&identity.chain()[0]).unwrap();
        assert_eq!(public.spki(), identity.leaf().spki());
        for &scheme in algorithm.tls_schemes() {
            let signer = identity.signing_key().choose_scheme(&[scheme]).unwrap();
            let signature = signer.sign(b"transcript").unwrap();
            assert!(public.verify(scheme, b"transcripT", &signature).is_err());
            assert!(
                public
                    .verify(scheme, b"transcript", &flip_last_bit(&signature))
                    .is_err()
            );
            assert!(
                public
                    .verify(scheme, b"transcript", &signature[1..])
                    .is_err()
            );
            for &claimed in &all_schemes {
                let verified = public.verify(claimed, b"transcript", &signature).is_ok();
                assert_eq!(verified, claimed == scheme, "{algorithm} as {claimed:?}");
            }
        }
        // TLS 1.3 forbids this padding, though the key can make it.
        if let Some(signer) = identity
            .signing_key()
            .choose_scheme(&[SignatureScheme::RSA_PKCS1_SHA256])
        {
            assert!(
                public
                    .verify(signer.scheme(), b"", &signer.sign(b"").unwrap())
                    .is_err()
            );
        }
    }
}

#[test]
fn ml_dsa_keys_load_in_all_three_forms_and_are_written_as_seeds() {
    let element = |tag: u8, contents: &[u8]| match contents.len() {
        short @ ..128 => [&[tag, short as u8], contents].concat(),
        long => [&[tag, 0x82], &(long as u16).to_be_bytes()[..], contents].concat(),
    };
    let pkcs8 = |choice: &[u8]| {
        let header = hex::decode("020100300b0609608648016503040311").unwrap();
        element(0x30, &[header, element(4, choice)].concat())
    };
    let load = |choice: &[u8]| PrivateKey::from_bytes("tls.key", &pkcs8(choice));
    let both = |seed: &[u8], expanded: &[u8]| {
        element(0x30, &[element(4, seed), element(4, expanded)].concat())
    };

    let seed = [7; 32];
    let pair = PqdsaKeyPair::from_seed(&ML_DSA_44_SIGNING, &seed).unwrap();
    let expanded = pair.private_key().as_raw_bytes().unwrap().as_ref().to_vec();
    let from_seed = load(&element(0x80, &seed)).unwrap();
    let from_both = load(&both(&seed, &expanded)).unwrap();
    let from_expanded = load(&element(4, &expanded)).unwrap();
    assert_eq!(from_both.public_key(), from_seed.public_key());
    assert_eq!(from_expanded.public_key(), from_seed.public_key());
    assert_eq!(to_der(&from_both.to_pem()), pkcs8(&element(0x80, &seed)));
    assert_eq!(
        to_der(&from_expanded.to_pem()),
        pkcs8(&element(4, &expanded))
    );
    assert_eq!(
        to_der(&PrivateKey::generate(Algorithm::MlDsa44).unwrap().to_pem()).len(),
        54
    );

    refused(load(&both(&[8; 32], &expanded)), &["tls.key", "disagree"]);
    // Byte 40 is in K, on which the public key does not depend.
    let mut other_k = expanded.clone();
    other_k[40] ^= 1;
    refused(load(&both(&seed, &other_k)), &["disagree"]);
    refused(
        load(&element(4, &flip_last_bit(&expanded))),
        &["tls.key", "damaged"],
    );
    refused(load(&element(0x80, &seed[3..])), &["damaged"]);
}

#[test]
fn a_damaged_hash_based_key_is_refused_when_loaded() {
    for algorithm in [Algorithm::Lula, Algorithm::SlhDsaSha2_128f] {
        let mut der = to_der(&PrivateKey::generate(algorithm).unwrap().to_pem());
        let seed = der.len() - 64;
        der[seed] ^= 1;
        refused(
            PrivateKey::from_bytes("tls.key", &der),
            &[algorithm.name(), "damaged"],
        );
    }
}

#[test]
fn debug_output_has_no_key_material() {
    let identity = leaf(&root("root"), "leaf");
    assert_eq!(
        format!("{:?}", identity.private_key().unwrap()),
        "PrivateKey(MlDsa44)"
    );
    let key = PrivateKey::generate(Algorithm::FnDsa512).unwrap();
    assert_eq!(format!("{:?}", key.signing_key()), "SigningKey(FnDsa512)");
}
