//! Whatever the cache holds, the signatures stay the same and no one-time key signs twice.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use fastrand::Rng;

use super::{Honest, Scratch, assert_cache_error, seed};
use crate::{Error, Options, Set, SigningKey, Stage};

/// Signs from a cache that holds `bytes`, which must then be whole again. So must a fill make it.
#[track_caller]
fn assert_repairs(honest: &Honest, bytes: &[u8]) {
    let file = Scratch::holding(bytes);
    let key = honest.open(file.options());
    honest.check(&key);
    assert!(key.cache_error().is_none());
    assert!(file.read() == honest.full_cache, "after signing");

    let file = Scratch::holding(bytes);
    honest.open(file.options()).fill().unwrap();
    assert!(file.read() == honest.full_cache, "after filling");
}

#[test]
fn a_full_cache_is_used_and_not_rewritten() {
    for honest in Honest::both() {
        let file = Scratch::holding(&honest.full_cache);
        let key = honest.open(file.options());
        // Building a shard or the index would now fail or leave a trace.
        let params = honest.set.params();
        key.engine.probe.arm(params.top(), 2);
        honest.check(&key);
        assert_eq!(key.fill().unwrap(), 0);
        assert!(key.engine.probe.fault.lock().unwrap().is_some());
        if params.shards_are_signed() {
            assert_eq!(key.engine.probe.times_signed_in(params.top()), 0);
        }
    }
}

#[test]
fn without_a_file_each_shard_is_built_once() {
    let honest = &Honest::both()[0];
    let key = honest.open(Options::new());
    honest.check(&key);
    assert_eq!(key.engine.probe.times_signed_in(3), 8);
    assert!(matches!(key.fill(), Err(Error::NoCacheFile)));
}

#[test]
fn memory_holds_at_most_4_mib_of_shards() {
    let key = SigningKey::from_bytes(Set::Q40, &[1; 64], Options::new()).unwrap();
    let shard = vec![1; 16_676];
    (0..4096).for_each(|number| key.cache().store_shard(number, &shard));
    let kept = (0..4096).filter(|&number| key.cache().shard(number) == shard);
    assert_eq!(kept.count(), (4 << 20) / shard.len());
}

#[test]
fn truncated() {
    for honest in Honest::both() {
        let full = &honest.full_cache;
        for len in [
            0,
            5,
            9,
            50,
            64,
            100,
            honest.shard(3).start + 7,
            full.len() - 1,
        ] {
            assert_repairs(honest, &full[..len]);
        }
    }
}

#[test]
fn randomly_damaged() {
    let mut rng = Rng::with_seed(5);
    for honest in Honest::both() {
        for round in 0..12 {
            let mut bytes = honest.full_cache.clone();
            for _ in 0..=round {
                let start = rng.usize(64..bytes.len());
                let end = bytes.len().min(start + rng.usize(1..200));
                match round % 3 {
                    0 => bytes[start] ^= 1 << rng.u8(..8),
                    1 => bytes[start..end].fill(0),
                    _ => rng.fill(&mut bytes[start..end]),
                }
            }
            assert_repairs(honest, &bytes);
        }
    }
}

#[test]
fn a_damaged_header_is_recognised_by_the_index() {
    for honest in Honest::both() {
        for at in [0, 8, 12, 20, 40, 63] {
            let mut bytes = honest.full_cache.clone();
            bytes[at] ^= 0x40;
            assert_repairs(honest, &bytes);
        }
    }
}

#[test]
fn deliberately_edited() {
    for honest in Honest::both() {
        let params = honest.set.params();
        let full = &honest.full_cache;

        // Each shard is valid, but in another's place.
        let mut rotated = full.clone();
        rotated[honest.shard(0).start..].rotate_left(honest.shard(0).len());
        assert_repairs(honest, &rotated);

        // Nodes of the editor's choice, in the hope that the key will certify their root.
        let mut planted = full.clone();
        for number in 0..params.shards() {
            planted[honest.shard(number)][params.shard_wots_len()..].fill(0xaa);
        }
        assert_repairs(honest, &planted);

        // The consistent index and shards of the editor's own key, under this key's header.
        let mut grafted = cache_of_another_key(honest.set, 0);
        grafted[..64].copy_from_slice(&full[..64]);
        assert_repairs(honest, &grafted);
    }
}

#[test]
fn another_accepted_counter_is_not_taken_from_the_cache() {
    let honest = &Honest::both()[0];
    let (params, key) = (honest.set.params(), honest.open(Options::new()));
    let mut bytes = honest.full_cache.clone();
    for number in 0..params.shards() {
        let position = params.top_leaf(number);
        let (root, smallest) = honest.signed[&position];
        let accepted = |&counter: &u32| {
            let mut digest = [0; 16];
            let hasher = &key.engine.hasher;
            hasher.wots_digests(position.key_address(), &root, counter, &mut digest);
            params.layers[params.top()].digits(&digest).is_some()
        };
        let second = (smallest + 1..).find(accepted).unwrap();
        bytes[honest.shard(number)][..4].copy_from_slice(&second.to_be_bytes());
    }
    assert_repairs(honest, &bytes);
}

#[test]
fn foreign_files_are_left_alone() {
    for honest in Honest::both() {
        let cases = [
            (cache_of_another_key(honest.set, 47), "another key"),
            // A stale cache, from a key that shares even the public seed.
            (cache_of_another_key(honest.set, 0), "another key"),
            (b"a firmware image".to_vec(), "not a LULA cache"),
            // Disk images start with zeros, and a raw key has the header's second half.
            (vec![0; 40_000], "not a LULA cache"),
            (honest.key.clone(), "not a LULA cache"),
        ];
        for (bytes, cause) in cases {
            let file = Scratch::holding(&bytes);
            let key = honest.open(file.options());
            honest.check(&key);
            assert_cache_error(key.cache_error(), &file.path, cause);
            assert_cache_error(key.fill().err().as_ref(), &file.path, cause);
            assert_cache_error(key.cache_status().err().as_ref(), &file.path, cause);
            assert!(file.read() == bytes);
        }
    }
}

#[test]
fn unusable_paths_still_sign() {
    let honest = &Honest::both()[0];
    let file = Scratch::new();
    let folder = file.path.parent().unwrap();
    let cases = [
        (folder.to_owned(), "not a regular file"),
        (folder.join("absent/key.cache"), "No such file"),
    ];
    for (path, cause) in cases {
        let key = honest.open(Options::new().cache_file(&path));
        honest.check(&key);
        assert_cache_error(key.cache_error(), &path, cause);
        assert_cache_error(key.fill().err().as_ref(), &path, cause);
    }
}

/// Permissions do not stop root, so this hands the key a file that is open for reading only.
#[test]
fn a_read_only_cache_is_used_as_far_as_it_goes() {
    let honest = &Honest::both()[0];
    let partial = &honest.full_cache[..honest.shard(5).start];
    let file = Scratch::holding(partial);
    let key = honest.open(file.options());
    key.cache
        .get_or_init(|| key.open_cache(crate::cache::Access::Read));
    honest.check(&key);
    assert_eq!(key.engine.probe.times_signed_in(3), 3);
    assert_cache_error(key.cache_error(), &file.path, "os error");
    assert!(file.read() == partial);
}

#[test]
fn every_level_gives_the_same_signatures() {
    let honest = &Honest::both()[0];
    for level in 0..=4 {
        let file = Scratch::new();
        honest.check(&honest.open(file.options().cache_level(level)));
        assert_eq!(file.read().len(), 64 + 128 + 8 * (292 + (256 >> level)));

        // An existing file keeps its level.
        let key = honest.open(file.options().cache_level((level + 1) % 5));
        honest.check(&key);
        assert_eq!(key.engine.probe.times_signed_in(3), 0);
        assert_eq!(key.cache_status().unwrap().level, level);
        assert_cache_error(key.fill().err().as_ref(), &file.path, "it has level");

        // An edited level is only more damage.
        let mut bytes = honest.full_cache.clone();
        bytes[8] = level;
        honest.check(&honest.open(Scratch::holding(&bytes).options()));
    }
    let refused = SigningKey::from_bytes(honest.set, &honest.key, Options::new().cache_level(5));
    assert!(matches!(refused, Err(Error::CacheLevel { highest: 4, .. })));
}

#[test]
fn while_others_write_and_vandalise_it() {
    for honest in Honest::both() {
        let file = Scratch::new();
        let done = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                let mut rng = Rng::with_seed(7);
                while !done.load(Ordering::Relaxed) {
                    let mut bytes = honest.full_cache.clone();
                    bytes[rng.usize(64..honest.full_cache.len())] ^= 1;
                    fs::write(&file.path, bytes).unwrap();
                    // It may meet a header that is half written, and refuse the file.
                    let _ = honest.open(file.options()).fill();
                }
            });
            let key = Arc::new(honest.open(file.options()));
            let signers = [key.clone(), key, Arc::new(honest.open(file.options()))];
            let signers = signers.map(|key| scope.spawn(move || honest.check(&key)));
            let results = signers.map(|signer| signer.join());
            done.store(true, Ordering::Relaxed);
            assert!(results.iter().all(Result::is_ok));
        });
    }
}

#[test]
fn filling_resumes_and_reports_progress() {
    let honest = &Honest::both()[0];
    let file = Scratch::new();
    let reports = Arc::new(Mutex::new(Vec::new()));
    let log = reports.clone();
    let options = file
        .options()
        .threads(NonZeroUsize::new(3).unwrap())
        .progress(move |now| log.lock().unwrap().push((now.stage, now.done, now.total)));

    assert_eq!(honest.open(options.clone()).fill_at_most(6).unwrap(), 6);
    let mut expected = vec![(Stage::Index, 0, 1), (Stage::Index, 1, 1)];
    expected.extend((0..=6).map(|done| (Stage::Shards, done, 6)));
    assert_eq!(*reports.lock().unwrap(), expected);

    let key = honest.open(options);
    assert_eq!(key.fill().unwrap(), 2);
    assert_eq!(key.engine.probe.times_signed_in(3), 2);
    assert!(file.read() == honest.full_cache);
}

#[test]
fn lula_i_fills_while_generating_and_resumes_its_index() {
    let honest = &Honest::both()[1];
    let file = Scratch::new();
    SigningKey::from_seed(honest.set, &seed(), file.options()).unwrap();
    assert!(file.read() == honest.full_cache);

    // Killed while generating: no root, no index, five shards and a torn one.
    let mut bytes = honest.full_cache[..honest.shard(5).start + 20].to_vec();
    bytes[48..honest.shard(0).start].fill(0);
    let file = Scratch::holding(&bytes);
    let options = file.options().progress(|now| {
        assert_eq!(now.total, if now.stage == Stage::Index { 3 } else { 0 });
    });
    honest.open(options).fill().unwrap();
    assert!(file.read() == honest.full_cache);
}

#[test]
fn status_counts_shards_and_changes_nothing() {
    for honest in Honest::both() {
        let file = Scratch::new();
        assert!(honest.open(file.options()).cache_status().is_err());
        assert!(!file.path.exists());

        let mut bytes = honest.full_cache[..honest.shard(7).start].to_vec();
        bytes[honest.shard(1)].fill(0);
        bytes[honest.shard(2).end - 16..honest.shard(2).end].fill(0);
        for index_ready in [true, false] {
            let file = Scratch::holding(&bytes);
            let status = honest.open(file.options()).cache_status().unwrap();
            assert_eq!((status.shards, status.ready, status.damaged), (8, 5, 1));
            assert_eq!(status.index_ready, index_ready);
            assert_eq!(status.full_len, honest.full_cache.len() as u64);
            assert!(file.read() == bytes);
            bytes[70] ^= 1;
        }
    }
}

/// The full cache of the key whose seed differs in the given byte.
fn cache_of_another_key(set: Set, byte: usize) -> Vec<u8> {
    let (file, mut seed) = (Scratch::new(), seed());
    seed[byte] ^= 1;
    let key = SigningKey::from_seed(set, &seed, file.options()).unwrap();
    key.fill().unwrap();
    file.read()
}
