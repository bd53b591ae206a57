//! Signatures on certificates and revocation lists that have verified before.
//!
//! All that is remembered is that one key's signature over certain bytes was valid. OpenSSL still
//! builds each chain, and checks its times, names, purposes and revocation on every handshake.

use std::collections::HashSet;
use std::mem;
use std::sync::{Mutex, MutexGuard};

use sha2::{Digest, Sha256};
use weftls_os::ForkLocal;

/// A key, a message and a signature.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Fact([u8; 32]);

impl Fact {
    /// `None` unless the message is a DER sequence, as all that X.509 signs is.
    pub(crate) fn about(key_id: &[u8], message: &[u8], signature: &[u8]) -> Option<Self> {
        let mut hash = (message.first() == Some(&0x30)).then(Sha256::new)?;
        for part in [key_id, message, signature] {
            hash.update((part.len() as u64).to_be_bytes());
            hash.update(part);
        }
        Some(Self(hash.finalize().into()))
    }

    pub(crate) fn is_known(self) -> bool {
        memory().recall(self)
    }

    pub(crate) fn remember(self) {
        memory().add(self);
    }
}

/// SHA-256 asks about the processor at its first use, which is slow in a virtual machine.
pub(crate) fn detect_processor() {
    std::hint::black_box(Sha256::digest([]));
}

/// When `recent` is full it becomes `older`, so facts that are in use stay and the rest age out.
#[derive(Default)]
struct Memory {
    recent: HashSet<Fact>,
    older: HashSet<Fact>,
}

impl Memory {
    fn recall(&mut self, fact: Fact) -> bool {
        if self.older.remove(&fact) {
            self.add(fact);
        }
        self.recent.contains(&fact)
    }

    fn add(&mut self, fact: Fact) {
        if self.recent.len() >= GENERATION {
            self.older = mem::take(&mut self.recent);
        }
        self.recent.insert(fact);
    }
}

fn memory() -> MutexGuard<'static, Memory> {
    static MEMORY: ForkLocal<Mutex<Memory>> = ForkLocal::empty();
    let memory = MEMORY.get_or_make(|_| Mutex::default());
    weftls_os::sync::lock(memory)
}

/// Two full sets of this many take about 1 MiB.
const GENERATION: usize = 14_000;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fact_covers_every_byte_and_boundary() {
        Fact::about(b"key", b"0ab", b"cd").unwrap().remember();
        let is_known =
            |key, message, signature| Fact::about(key, message, signature).unwrap().is_known();
        assert!(is_known(b"key", b"0ab", b"cd"));
        assert!(!is_known(b"kex", b"0ab", b"cd"));
        assert!(!is_known(b"key", b"0ac", b"cd"));
        assert!(!is_known(b"key", b"0ab", b"ce"));
        assert!(!is_known(b"key", b"0abc", b"d"));
        assert!(Fact::about(b"key", b" not DER", b"cd").is_none());
    }

    #[test]
    fn a_flood_stays_bounded_and_spares_what_is_in_use() {
        let fact = |number: usize| Fact::about(&number.to_be_bytes(), b"0", b"").unwrap();
        let mut memory = Memory::default();
        memory.add(fact(0));
        for number in 1..3 * GENERATION {
            memory.add(fact(number));
            assert!(number % 1000 != 0 || memory.recall(fact(0)));
        }
        assert!(memory.recent.len() + memory.older.len() <= 2 * GENERATION);
        assert!(!memory.recall(fact(1)));
    }
}
