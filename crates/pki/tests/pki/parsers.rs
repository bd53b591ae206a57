//! Seeded mutations of every kind of input.

use weftls_pki::{Certificate, PrivateKey, PublicKey, describe};

use super::*;

fn mutate(random: &mut fastrand::Rng, original: &[u8]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for _ in 0..random.usize(1..=3) {
        let at = random.usize(..bytes.len());
        match random.u8(..8) {
            0 => bytes.truncate(at + 1),
            1 => bytes.insert(at, random.u8(..)),
            2 => {
                bytes[at] = random
                    .choice([0, 0x30, 0x7f, 0x80, 0x84, 0xff, b'-', b'\n'])
                    .unwrap()
            }
            _ => bytes[at] ^= 1 << random.u8(..8),
        }
    }
    bytes
}

#[test]
fn mutated_inputs_never_panic_or_print_control_characters() {
    let ca = Authority::generate("root", Algorithm::Ed25519).unwrap();
    let request = Request::new("leaf")
        .ip([10, 0, 0, 1])
        .uri("spiffe://a/b")
        .organizational_unit("unit");
    let request = request.algorithm(Algorithm::EcdsaP256);
    let identity = ca.issue(&request).unwrap();
    let directory = tempfile::tempdir().unwrap();
    request.write_csr(&directory, None).unwrap();
    let key = |algorithm| {
        PrivateKey::generate(algorithm)
            .unwrap()
            .to_pem()
            .to_string()
    };
    let samples = [
        identity.chain_pem(),
        ca.root().to_pem(),
        ca.crl(&[identity.leaf()]).unwrap(),
        std::fs::read_to_string(directory.path().join("tls.csr")).unwrap(),
        key(Algorithm::EcdsaP256),
        key(Algorithm::MlDsa44),
        key(Algorithm::FnDsa512),
    ];

    let (trust, mut random) = (ca.trust(), fastrand::Rng::with_seed(2));
    let printable = |text: &str| assert!(!text.contains(char::is_control), "{text:?}");
    for original in samples
        .iter()
        .flat_map(|pem| [to_der(pem), pem.clone().into_bytes()])
    {
        for _ in 0..300 {
            let bytes = mutate(&mut random, &original);
            match describe("input", &bytes) {
                Ok(items) => items
                    .iter()
                    .flat_map(|item| item.fields())
                    .for_each(|(_, value)| printable(value)),
                Err(error) => printable(&error.to_string()),
            }
            if let Ok(loaded) = Trust::from_bytes("input", &bytes) {
                loaded
                    .warnings()
                    .iter()
                    .for_each(|warning| printable(warning));
                let _ = verify(&loaded, &identity);
            }
            let _ = trust.clone().with_crl_bytes("input", &bytes);

            let der = rustls_pki_types::CertificateDer::from(bytes);
            if let Ok(certificate) = Certificate::from_der(&der) {
                printable(&certificate.subject());
                assert_eq!(
                    PublicKey::of_certificate(&der).unwrap(),
                    certificate.public_key()
                );
            }
            match trust.verify(
                &der,
                identity.chain(),
                Usage::Client,
                UnixTime::now(),
                |_| true,
            ) {
                Ok(_) => assert_eq!(der, identity.chain()[0]),
                Err(error) => printable(&error.to_string()),
            }
        }
    }
}
