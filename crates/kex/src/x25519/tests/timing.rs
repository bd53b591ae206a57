//! Times a fixed scalar against random ones, as in "Dude, is my code constant time?" (Reparaz,
//! Balasch and Verbauwhede, 2017).

use std::hint::black_box;
use std::time::Instant;

use super::*;

#[test]
#[ignore = "needs a quiet processor with IFMA, and --release"]
fn on_request_the_time_does_not_depend_on_the_scalar() {
    // One bit of the scalar costs this a few dozen nanoseconds.
    let leaky = |scalar: &Bytes, point: &Bytes| {
        (0..200 * u32::from(scalar[9] & 1)).for_each(|turn| _ = black_box(turn));
        reference(scalar, point)
    };
    assert!(
        largest_t("a deliberate leak", leaky) > LIMIT,
        "too noisy to see a leak"
    );
    assert!(
        largest_t("the reference", reference) < LIMIT,
        "a false alarm"
    );
    let ifma = *Ifma::detect().expect("this processor has no AVX-512 IFMA");
    assert!(largest_t("IFMA", |scalar, point| x25519(ifma, scalar, point)) < LIMIT);
}

/// The fixed scalars swap never, and at every step. Slow runs are mostly noise, so the comparison is
/// repeated on ever smaller shares of the fastest.
fn largest_t(name: &str, x25519: impl Fn(&Bytes, &Bytes) -> Bytes) -> f64 {
    let mut largest = 0.0;
    for fixed in [[0; 32], [0x55; 32]] {
        let runs = sorted_runs(&x25519, fixed);
        let shares = [99, 90, 50, 10].map(|percent| welch_t(&runs[..RUNS * percent / 100]).abs());
        let median = runs[RUNS / 2].0;
        println!(
            "{name}, scalar {:#04x}: median {median} ns, |t| {shares:.1?}",
            fixed[0]
        );
        largest = shares.into_iter().fold(largest, f64::max);
    }
    largest
}

/// Nanoseconds, and whether the scalar was the fixed one.
fn sorted_runs(x25519: impl Fn(&Bytes, &Bytes) -> Bytes, fixed: Bytes) -> Vec<(u128, bool)> {
    let mut random = fastrand::Rng::new();
    let point = random_bytes(&mut random);
    // All inputs are made first, so that making them is in neither class's time.
    let inputs: Vec<_> = (0..RUNS)
        .map(|_| match random.bool() {
            true => (fixed, true),
            false => (random_bytes(&mut random), false),
        })
        .collect();
    let mut runs: Vec<_> = inputs
        .iter()
        .map(|(scalar, is_fixed)| {
            let start = Instant::now();
            black_box(x25519(black_box(scalar), &point));
            (start.elapsed().as_nanos(), *is_fixed)
        })
        .collect();
    // A stable sort keeps equal times in their random order.
    runs.sort_by_key(|(time, _)| *time);
    runs
}

fn welch_t(runs: &[(u128, bool)]) -> f64 {
    let [fixed, random] = [true, false].map(|class| {
        let times: Vec<_> = runs
            .iter()
            .filter(|run| run.1 == class)
            .map(|run| run.0 as f64)
            .collect();
        let count = times.len() as f64;
        let mean = times.iter().sum::<f64>() / count;
        let variance = times.iter().map(|time| (time - mean).powi(2)).sum::<f64>() / (count - 1.0);
        (mean, variance / count)
    });
    (fixed.0 - random.0) / (fixed.1 + random.1).sqrt()
}

const RUNS: usize = 200_000;
/// The usual threshold for evidence of a leak.
const LIMIT: f64 = 4.5;
