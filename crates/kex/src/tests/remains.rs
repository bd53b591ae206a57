//! Searches this process's memory for private keys, as a reader of its core dump would.

use std::any::Any;
use std::fs::{self, File};
use std::hint::black_box;
use std::os::unix::fs::FileExt;
use std::sync::mpsc;
use std::thread;

use aws_lc_rs::agreement;
use weftls_os::SecretBox;

use super::*;
use crate::algorithm::KeyPair;
use crate::backend::aws_lc::MlKemKey;
use crate::part::{MLKEM1024, P256};

#[test]
fn a_core_dump_holds_no_key_that_may_be_prepared() {
    let mut parts = Vec::new();
    for part in Group::ALL.iter().flat_map(|group| group.parts) {
        if choose(part).may_be_prepared() && !parts.contains(part) {
            parts.push(*part);
        }
    }
    // The keys that aws-lc keeps show that the search can find one.
    let control = P256;
    assert!(!choose(&control).may_be_prepared() && parts.len() >= 8);

    thread::scope(|scope| {
        // Each maker stays alive, as the pool's thread does, with its stack as it left it.
        let makers: Vec<_> = parts
            .iter()
            .chain([&control])
            .map(|part| {
                let (keys, made) = mpsc::channel();
                let (_release, released) = mpsc::channel::<()>();
                scope.spawn(move || {
                    keys.send(below_a_gap(|| choose(part).generate().unwrap()))
                        .unwrap();
                    released.recv().unwrap_err();
                });
                (part, made.recv().unwrap(), _release)
            })
            .collect();
        let dump = dumpable_memory();
        for (index, (part, key, _)) in makers.iter().enumerate() {
            let found = samples(key).iter().any(|sample| holds(&dump, sample));
            assert_eq!(found, **part == control, "part {index}");
        }
    });
}

/// The depths that are wiped are estimates, which a new compiler or graviola could outgrow.
#[test]
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn graviola_leaves_nothing_on_the_stack() {
    let supported = crate::backend::graviola::is_supported();
    for part in [X25519, MLKEM768].into_iter().filter(|_| supported) {
        let empty_secret = || Vec::with_capacity(32);
        let (mut answer, mut sent, mut received) = (Vec::new(), empty_secret(), empty_secret());
        let mut key = None;
        let generating = stack_after(|| key = choose(&part).generate().ok());
        let (key, own_key) = (key.unwrap(), || choose(&part).generate());
        let mut secrets = samples(&key);
        let stacks = [
            generating,
            stack_after(|| {
                choose(&part)
                    .answer(&key.public, &own_key, &mut answer, &mut sent)
                    .unwrap()
            }),
            stack_after(|| key.private.finish(&answer, &mut received).unwrap()),
        ];
        secrets.push(sent[..16].to_vec());
        assert!(!secrets.iter().any(|secret| holds(&stacks, secret)));
        assert!(stacks.iter().all(|stack| is_blank_far_down(stack)));
    }
    let careless = stack_after(|| _ = black_box(&[1u8; 16 << 10].map(black_box)));
    assert!(!is_blank_far_down(&careless));
}

#[test]
fn a_new_key_leaves_no_copy_on_the_stack() {
    for part in [MLKEM1024, Group::HQC1.parts[0], Group::HQC5_OQS.parts[0]] {
        let mut key = None;
        let stack = [stack_after(|| key = choose(&part).generate().ok())];
        assert!(
            !samples(&key.unwrap())
                .iter()
                .any(|sample| holds(&stack, sample))
        );
    }
}

/// Pieces of the private half of a key.
fn samples(key: &KeyPair) -> Vec<Vec<u8>> {
    // FIPS 203 puts the secret vector first, and the secret for rejections last.
    let ends = |key: &[u8]| vec![key[32..48].to_vec(), key[key.len() - 16..].to_vec()];
    let key: &dyn Any = &*key.private;
    if let Some(key) = key.downcast_ref::<agreement::PrivateKey>() {
        use aws_lc_rs::encoding::{AsBigEndian, EcPrivateKeyBin};
        let scalar: EcPrivateKeyBin<'_> = key.as_be_bytes().unwrap();
        // aws-lc keeps a scalar in little-endian words.
        return vec![
            scalar.as_ref()[..8]
                .iter()
                .rev()
                .copied()
                .collect::<Vec<_>>(),
        ];
    }
    if let Some(key) = key.downcast_ref::<MlKemKey>() {
        return ends(&key.encoded);
    }
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    {
        use graviola::key_agreement::{mlkem768, x25519};
        if let Some(key) = key.downcast_ref::<SecretBox<x25519::StaticPrivateKey>>() {
            return vec![key.as_bytes()[8..24].to_vec()];
        }
        if let Some(key) = key.downcast_ref::<SecretBox<mlkem768::DecapKey>>() {
            return ends(&key.as_bytes());
        }
    }
    #[cfg(target_arch = "x86_64")]
    if let Some(key) = key.downcast_ref::<crate::backend::ifma::Key>() {
        return vec![key.scalar.as_bytes()[8..24].to_vec()];
    }
    let key: &weftls_hqc::DecapsulationKey = key.downcast_ref().unwrap();
    vec![key.seed()[8..24].to_vec()]
}

fn holds(regions: &[Vec<u8>], sample: &[u8]) -> bool {
    let finder = memchr::memmem::Finder::new(sample);
    regions.iter().any(|region| finder.find(region).is_some())
}

/// A copy of each writable mapping that lacks the "do not dump" flag.
fn dumpable_memory() -> Vec<Vec<u8>> {
    let memory = File::open("/proc/self/mem").unwrap();
    let (mut regions, mut range) = (Vec::new(), 0..0);
    for line in fs::read_to_string("/proc/self/smaps").unwrap().lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        if let Some((start, end)) = words[0].split_once('-') {
            let address = |hex| u64::from_str_radix(hex, 16).unwrap();
            range = address(start)..address(end);
        } else if words[0] == "VmFlags:" && words.contains(&"wr") && !words.contains(&"dd") {
            let mut region = vec![0; (range.end - range.start) as usize];
            // Another test's thread may have ended meanwhile, and then this reads less.
            let _ = memory.read_at(&mut region, range.start);
            regions.push(region);
        }
    }
    regions
}

/// What `work` leaves on the stack of a thread of its own, deepest first.
fn stack_after(work: impl FnOnce() + Send) -> Vec<u8> {
    let look = || {
        // A thread's first draw sets its generator up, which goes deep but touches no key.
        aws_lc_rs::rand::fill(&mut [0]).unwrap();
        let mut used = vec![0; 768 << 10];
        let start = std::ptr::from_ref(&used).addr() - used.len();
        // The system reuses stacks.
        zeroize::zeroize_stack::<{ 800 << 10 }>();
        below_a_gap(work);
        let memory = File::open("/proc/self/mem").unwrap();
        memory.read_exact_at(&mut used, start as u64).unwrap();
        used
    };
    thread::scope(|scope| scope.spawn(look).join().unwrap())
}

/// Whether all is zero below the gap and the frames that do the wiping.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn is_blank_far_down(stack: &[u8]) -> bool {
    let far_down = &stack[..stack.len() - GAP - (8 << 10)];
    // The call that wipes leaves a few words of its own at the bottom.
    far_down.iter().filter(|byte| **byte != 0).count() < 128
}

/// Runs `work` so deep in the stack that the caller's next calls do not overwrite its traces.
#[inline(never)]
fn below_a_gap<T>(work: impl FnOnce() -> T) -> T {
    let gap = [0u8; GAP];
    black_box(&gap);
    let output = work();
    black_box(&gap);
    output
}

const GAP: usize = 32 << 10;
