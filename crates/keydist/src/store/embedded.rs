//! The store in the server's own memory.

use std::collections::btree_map::Entry::Occupied;
use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::time::SystemTime;

use bytes::Bytes;
use weftls_looma::OwnerId;
use weftls_os::sync::lock;

use super::{Entry, MAX_INSTANCE_RECORDS, MAX_NAME_OWNERS, MAX_OWNER_RECORDS, StoreError};
use crate::names::Topic;

pub(super) struct Embedded {
    max_bytes: usize,
    tables: Mutex<Tables>,
}

#[derive(Default)]
struct Tables {
    /// Oldest first.
    records: HashMap<OwnerId, Vec<Entry>>,
    index: Index,
}

impl Embedded {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self {
            max_bytes,
            tables: Mutex::default(),
        }
    }

    /// Says whether the record is new. The same batch under a renewed chain replaces the old one.
    pub(super) fn put(&self, entry: Entry) -> Result<bool, StoreError> {
        let Tables { records, index } = &mut *lock(&self.tables);
        let held = records.get(&entry.owner).map_or(&[][..], Vec::as_slice);
        let same_batch = held.iter().position(|old| old.batch == entry.batch);
        if same_batch.is_some_and(|at| held[at].frame == entry.frame) {
            return Ok(false);
        }
        let is_sibling = |old: &Entry| old.instance == entry.instance;
        let displaced =
            same_batch.or_else(|| match held.iter().filter(|old| is_sibling(old)).count() {
                MAX_INSTANCE_RECORDS.. => held.iter().position(is_sibling),
                _ => (held.len() >= MAX_OWNER_RECORDS).then_some(0),
            });
        let freed = displaced.map_or(0, |at| footprint(&held[at]));
        if index.bytes - freed + footprint(&entry) > self.max_bytes {
            return Err(StoreError::Full);
        }
        let held = records.entry(entry.owner).or_default();
        if let Some(at) = displaced {
            index.remove(&held.remove(at));
        }
        index.add(&entry);
        held.push(entry);
        Ok(true)
    }

    pub(super) fn owners(&self, topic: Topic) -> Vec<OwnerId> {
        let [first, last] = [0, u8::MAX].map(|byte| (topic, OwnerId::from_bytes([byte; 32])));
        let tables = lock(&self.tables);
        let owners = tables.index.names.range(first..=last);
        owners
            .take(MAX_NAME_OWNERS)
            .map(|((_, owner), _)| *owner)
            .collect()
    }

    pub(super) fn frames(&self, owner: OwnerId, now: SystemTime) -> Vec<Bytes> {
        let tables = lock(&self.tables);
        let held = tables.records.get(&owner).into_iter().flatten();
        held.filter(|entry| now < entry.expires)
            .map(|entry| entry.frame.clone())
            .collect()
    }

    pub(super) fn expire(&self, now: SystemTime) {
        let Tables { records, index } = &mut *lock(&self.tables);
        records.retain(|_, held| {
            held.extract_if(.., |entry| entry.expires <= now)
                .for_each(|entry| index.remove(&entry));
            !held.is_empty()
        });
    }

    pub(super) fn bytes(&self) -> usize {
        lock(&self.tables).index.bytes
    }
}

#[derive(Default)]
struct Index {
    /// How many records each owner has under each name.
    names: BTreeMap<(Topic, OwnerId), usize>,
    bytes: usize,
}

impl Index {
    fn add(&mut self, entry: &Entry) {
        self.bytes += footprint(entry);
        for topic in &entry.topics {
            *self.names.entry((*topic, entry.owner)).or_default() += 1;
        }
    }

    fn remove(&mut self, entry: &Entry) {
        self.bytes -= footprint(entry);
        for topic in &entry.topics {
            if let Occupied(mut count) = self.names.entry((*topic, entry.owner)) {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                }
            }
        }
    }
}

/// The record's bytes, and an estimate of its share of the tables.
fn footprint(entry: &Entry) -> usize {
    entry.frame.len() + 2 * size_of::<Entry>() + 128 * entry.topics.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_store_refuses_until_records_expire() {
        let entry = |number| Entry::fake(number, number, number, &["orders"]);
        let store = Embedded::new(2 * footprint(&entry(1)));
        assert!(store.put(entry(1)).unwrap() && store.put(entry(2)).unwrap());
        assert!(matches!(store.put(entry(3)), Err(StoreError::Full)));
        assert!(!store.put(entry(2)).unwrap(), "a repeat needs no room");

        store.expire(entry(1).expires);
        assert!(store.put(entry(3)).unwrap());
        assert_eq!(
            store.owners(Topic::of("orders")),
            [entry(2).owner, entry(3).owner]
        );

        store.expire(entry(3).expires);
        let tables = lock(&store.tables);
        assert!(tables.records.is_empty() && tables.index.names.is_empty());
        assert_eq!(tables.index.bytes, 0);
    }
}
