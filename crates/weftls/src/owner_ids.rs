//! The owner ids of recent peers. Comparing a post-quantum key is far quicker than hashing it.

use std::sync::Mutex;

use weftls_looma::OwnerId;

/// A key's last byte picks its slot, and nobody waits for a slot that is busy.
pub(crate) struct OwnerIds(Box<[Mutex<Option<Entry>>]>);

struct Entry {
    spki: Box<[u8]>,
    id: OwnerId,
}

impl OwnerIds {
    pub(crate) fn new() -> Self {
        Self((0..=u8::MAX).map(|_| Mutex::default()).collect())
    }

    /// The same as [`OwnerId::from_spki`].
    pub(crate) fn of(&self, spki: &[u8]) -> OwnerId {
        let last = spki.last().filter(|_| spki.len() <= MAX_SPKI_LEN);
        let Some(mut slot) = last.and_then(|byte| self.0[usize::from(*byte)].try_lock().ok())
        else {
            return OwnerId::from_spki(spki);
        };
        slot.take_if(|entry| *entry.spki != *spki);
        let entry = slot.get_or_insert_with(|| Entry {
            spki: spki.into(),
            id: OwnerId::from_spki(spki),
        });
        entry.id
    }
}

/// Room for an ML-DSA-87 key, and at most 1 MiB in all.
const MAX_SPKI_LEN: usize = 4 << 10;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_share_a_slot_keep_their_own_ids() {
        let (ids, long) = (OwnerIds::new(), [b'y'; MAX_SPKI_LEN + 1]);
        let keys: [&[u8]; 7] = [b"a key", b"a key", b"b key", b"key", b"", b"a key", &long];
        for spki in keys {
            assert_eq!(ids.of(spki), OwnerId::from_spki(spki));
        }
        let slot = ids.0[usize::from(b'y')].lock().unwrap();
        assert_eq!(&*slot.as_ref().unwrap().spki, b"a key");
        assert_eq!(ids.of(b"b key"), OwnerId::from_spki(b"b key"));
    }
}
