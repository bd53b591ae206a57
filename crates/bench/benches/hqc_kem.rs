//! Times every back end beside the `hqc-kem` crate, on revision 2026-02, which both implement.
//!
//! `cargo bench -p weftls-bench` builds that crate's portable path. Add `--features hqc-kem/std` for
//! its accelerated one.

use std::hint::black_box;
use std::time::{Duration, Instant};

use hqc_kem::{Hqc128Params, Hqc192Params, Hqc256Params, HqcKem, HqcParams};
use rand_core::UnwrapErr;
use weftls_hqc::{Backend, DecapsulationKey, EncapsulationKey, Level, Params, Revision};

const ROUNDS: usize = 100;

/// Samples of key generation, encapsulation and decapsulation.
type Timings = [Vec<Duration>; 3];

fn main() {
    println!("best time in microseconds, and as a share of hqc-kem's");
    println!("{:20}{:>16}{:>16}{:>16}", "", "keygen", "encaps", "decaps");
    compare::<Hqc128Params>(Level::Hqc1);
    compare::<Hqc192Params>(Level::Hqc3);
    compare::<Hqc256Params>(Level::Hqc5);
}

fn compare<P: HqcParams>(level: Level) {
    let mut rng = UnwrapErr(getrandom::SysRng);
    let mut theirs = Timings::default();
    let mut ours = vec![Timings::default(); Backend::available().len()];
    for _ in 0..ROUNDS {
        let (public, private) = time(&mut theirs[0], || HqcKem::<P>::generate_key(&mut rng));
        let (ciphertext, _) = time(&mut theirs[1], || public.encapsulate(&mut rng));
        time(&mut theirs[2], || private.decapsulate(&ciphertext));

        for (backend, timings) in Backend::available().iter().zip(&mut ours) {
            let params = Params::new(level, Revision::V2026_02).with_backend(*backend);
            let key = time(&mut timings[0], || {
                DecapsulationKey::generate(params).unwrap()
            });
            let (ciphertext, _) = time(&mut timings[1], || {
                let public =
                    EncapsulationKey::from_bytes(params, key.encapsulation_key().as_bytes());
                public.unwrap().encapsulate().unwrap()
            });
            time(&mut timings[2], || key.decapsulate(&ciphertext).unwrap());
        }
    }

    let baseline = theirs.map(best_us);
    let names = Backend::available().iter().map(|backend| backend.name());
    let rows = names.zip(ours.into_iter().map(|timings| timings.map(best_us)));
    for (name, times) in [("hqc-kem", baseline)].into_iter().chain(rows) {
        print!("{level} {name:14}");
        for (time, baseline) in times.iter().zip(baseline) {
            print!("{time:10.1}{:6.2}", time / baseline);
        }
        println!();
    }
}

fn time<T>(samples: &mut Vec<Duration>, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let output = black_box(work());
    samples.push(start.elapsed());
    output
}

/// The slower variants are interrupted more often, which would flatter us in a median.
fn best_us(samples: Vec<Duration>) -> f64 {
    samples.into_iter().min().unwrap_or_default().as_secs_f64() * 1e6
}
