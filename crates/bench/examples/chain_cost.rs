//! Times what a handshake asks of this crate, for an ML-DSA-44 leaf under an ML-DSA-44 root.
//!
//! `cargo run --release -p weftls-bench --example chain_cost`

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use rustls_pki_types::UnixTime;
use weftls_pki::{Algorithm, Authority, Certificate, Identity, PublicKey, Request, Trust, Usage};

const ROUNDS: usize = 201;
const CALLS_PER_ROUND: u32 = 20;

fn main() -> Result<(), Box<dyn Error>> {
    let root = Authority::generate("root", Algorithm::MlDsa44)?;
    let request = Request::new("billing").uri("spiffe://example.org/billing");
    let direct = root.issue(&request)?;
    let indirect = root
        .intermediate(&Request::new("issuing"))?
        .issue(&request)?;

    let others = (0..1000).map(|n| root.issue(&Request::new(format!("host{n}"))));
    let others = others.collect::<Result<Vec<_>, _>>()?;
    let crl = root.crl(&others.iter().map(Identity::leaf).collect::<Vec<_>>())?;

    let (cached, uncached) = (root.trust(), root.trust().without_signature_cache());
    let with_crl = root.trust().with_crl_bytes("list", crl.as_bytes())?;
    let now = UnixTime::now();
    let verify = |trust: &Trust, identity: &Identity| {
        let chain = black_box(identity.chain());
        let verified = trust.verify(
            &chain[0],
            &chain[1..],
            Usage::Client,
            now,
            Algorithm::is_post_quantum,
        );
        verified.is_ok()
    };
    let leaf = || black_box(&direct.chain()[0]);
    let rows: [(&str, &dyn Fn() -> bool); 6] = [
        ("verify, nothing remembered", &|| verify(&uncached, &direct)),
        ("verify, remembered", &|| verify(&cached, &direct)),
        ("  with an intermediate", &|| verify(&cached, &indirect)),
        ("  with 1,000 revocations", &|| verify(&with_crl, &direct)),
        ("Certificate::from_der", &|| {
            black_box(Certificate::from_der(leaf())).is_ok()
        }),
        ("PublicKey::of_certificate", &|| {
            black_box(PublicKey::of_certificate(leaf())).is_ok()
        }),
    ];

    let mut samples = rows.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for ((_, work), samples) in rows.iter().zip(&mut samples) {
            let start = Instant::now();
            assert!((0..CALLS_PER_ROUND).all(|_| work()));
            samples.push(start.elapsed() / CALLS_PER_ROUND);
        }
    }
    for ((name, _), mut samples) in rows.into_iter().zip(samples) {
        samples.sort();
        println!(
            "{name:28} {:7.2} µs",
            samples[ROUNDS / 2].as_secs_f64() * 1e6
        );
    }
    Ok(())
}
