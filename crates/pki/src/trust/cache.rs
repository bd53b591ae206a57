//! Remembers the certificate signatures that have verified.
//!
//! webpki checks a path from the root down and stops at the first failure, so only what a trusted
//! CA has signed gets in: a stranger cannot fill the memory.

use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, RwLock};

use rustls_pki_types::{AlgorithmIdentifier, InvalidSignature, SignatureVerificationAlgorithm};

use crate::key::{split_spki, verifiers};
use crate::x509::Cert;

/// Every signature algorithm, as webpki takes them.
pub(super) struct Verifiers(Vec<Remembering>);

impl Verifiers {
    pub(super) fn cached() -> Self {
        Self::new(Some(Arc::new(Memory::new(CAPACITY))))
    }

    pub(super) fn uncached() -> Self {
        Self::new(None)
    }

    pub(super) fn list(&self) -> Vec<&dyn SignatureVerificationAlgorithm> {
        self.0.iter().map(|verifier| verifier as _).collect()
    }

    /// Whether the key of `issuer`, which must lead back to a root, has signed `cert`.
    pub(super) fn has_signed(&self, issuer: &Cert<'_>, cert: &Cert<'_>) -> bool {
        let (signed, (key_id, key)) = (cert.signed, split_spki(issuer.spki).unwrap_or_default());
        self.0.iter().any(|verifier| {
            *verifier.public_key_alg_id() == *key_id
                && *verifier.signature_alg_id() == *signed.algorithm
                && (verifier.verify_signature(key, signed.body, signed.signature)).is_ok()
        })
    }

    fn new(memory: Option<Arc<Memory>>) -> Self {
        let wrap = |(id, inner)| Remembering {
            id,
            inner,
            memory: memory.clone(),
        };
        Self(verifiers().enumerate().map(wrap).collect())
    }
}

struct Remembering {
    id: usize,
    inner: &'static dyn SignatureVerificationAlgorithm,
    memory: Option<Arc<Memory>>,
}

impl SignatureVerificationAlgorithm for Remembering {
    fn verify_signature(
        &self,
        key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let verify = || self.inner.verify_signature(key, message, signature);
        match &self.memory {
            Some(memory) => memory.recall_or(self.id, [key, message, signature], verify),
            None => verify(),
        }
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.inner.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.inner.signature_alg_id()
    }
}

impl fmt::Debug for Remembering {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

struct Memory {
    hasher: RandomState,
    shards: [RwLock<Shard>; SHARDS],
    shard_capacity: usize,
}

/// Aligned so that neighbouring locks do not share a cache line.
#[derive(Default)]
#[repr(align(64))]
struct Shard {
    entries: HashMap<u64, Entry>,
    size: usize,
}

struct Entry {
    algorithm: usize,
    /// Key, message and signature.
    inputs: [Box<[u8]>; 3],
}

impl Memory {
    fn new(capacity: usize) -> Self {
        Self {
            hasher: RandomState::new(),
            shards: Default::default(),
            shard_capacity: capacity / SHARDS,
        }
    }

    fn recall_or(
        &self,
        algorithm: usize,
        inputs: [&[u8]; 3],
        verify: impl FnOnce() -> Result<(), InvalidSignature>,
    ) -> Result<(), InvalidSignature> {
        // The slot is chosen by the start of the signature, which looks random in every algorithm.
        // An entry counts only if all of its inputs are equal. Comparing is quicker than hashing.
        let [.., signature] = inputs;
        let slot = self.hasher.hash_one(&signature[..signature.len().min(32)]);
        let shard = &self.shards[slot as usize % SHARDS];

        // A busy shard counts as a miss, so that a forked child never waits for its parent's thread.
        let is_same = |entry: &Entry| {
            entry.algorithm == algorithm && entry.inputs.each_ref().map(|input| &**input) == inputs
        };
        if shard
            .try_read()
            .is_ok_and(|known| known.entries.get(&slot).is_some_and(is_same))
        {
            return Ok(());
        }

        verify()?;
        let entry = Entry {
            algorithm,
            inputs: inputs.map(Box::from),
        };
        if let Ok(mut shard) = shard.try_write() {
            shard.insert(slot, entry, self.shard_capacity);
        }
        Ok(())
    }
}

impl Shard {
    fn insert(&mut self, slot: u64, entry: Entry, capacity: usize) {
        self.remove(slot);
        // Entries are evicted at random. If the oldest went first, a fleet slightly too large for
        // the memory whose members connect in turn would miss every time.
        while self.size + entry.size() > capacity {
            let position = (slot >> 32) as usize % self.entries.len().max(1);
            let Some(&victim) = self.entries.keys().nth(position) else {
                return;
            };
            self.remove(victim);
        }
        self.size += entry.size();
        self.entries.insert(slot, entry);
    }

    fn remove(&mut self, slot: u64) {
        if let Some(entry) = self.entries.remove(&slot) {
            self.size -= entry.size();
        }
    }
}

impl Entry {
    fn size(&self) -> usize {
        const BOOKKEEPING: usize = 192;
        BOOKKEEPING + self.inputs.iter().map(|input| input.len()).sum::<usize>()
    }
}

/// About 3,000 ML-DSA-44 certificates.
const CAPACITY: usize = 16 << 20;
const SHARDS: usize = 16;

#[cfg(test)]
mod tests {
    use super::*;

    fn recalls(memory: &Memory, algorithm: usize, inputs: [&[u8]; 3]) -> bool {
        memory
            .recall_or(algorithm, inputs, || Err(InvalidSignature))
            .is_ok()
    }

    #[test]
    fn recalls_only_the_exact_inputs_of_a_success() {
        let memory = Memory::new(CAPACITY);
        let signature = [7; 64];
        let mut other_tail = signature;
        other_tail[63] ^= 1;
        let inputs: [&[u8]; 3] = [b"key", b"message", &signature];

        assert!(!recalls(&memory, 0, inputs));
        assert!(!recalls(&memory, 0, inputs), "a failure was remembered");
        memory.recall_or(0, inputs, || Ok(())).unwrap();
        assert!(recalls(&memory, 0, inputs));

        assert!(!recalls(&memory, 1, inputs));
        assert!(!recalls(&memory, 0, [b"kez", b"message", &signature]));
        assert!(!recalls(&memory, 0, [b"key", b"massage", &signature]));
        assert!(!recalls(&memory, 0, [b"keym", b"essage", &signature]));
        assert!(!recalls(&memory, 0, [b"key", b"message", &other_tail]));
        assert!(recalls(&memory, 0, inputs), "a failure evicted a success");
    }

    #[test]
    fn stays_bounded_and_makes_room_for_newcomers() {
        let memory = Memory::new(256 << 10);
        for serial in 0..2000u32 {
            let inputs: [&[u8]; 3] = [b"key", &[0; 1000], &serial.to_be_bytes()];
            memory.recall_or(0, inputs, || Ok(())).unwrap();
            assert!(recalls(&memory, 0, inputs));
        }
        for shard in &memory.shards {
            let shard = shard.read().unwrap();
            assert_eq!(shard.size, shard.entries.values().map(Entry::size).sum());
            assert!((8 << 10..=16 << 10).contains(&shard.size));
        }
    }
}
