//! Whom a client follows: the names in its configuration, and the peers that it has met lately.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use weftls::rustls::pki_types::CertificateDer;
use weftls_os::sync::lock;

use crate::names::{self, MAX_NAMES, Topic};

#[derive(Default)]
pub(super) struct Interests {
    topics: HashMap<Topic, Interest>,
    /// In the order in which they were added, so that each link can send those that it has not sent yet.
    names: BTreeMap<u64, String>,
    added: u64,
}

struct Interest {
    position: u64,
    /// None for a configured name, which stays for ever.
    last_met: Option<Instant>,
}

impl Interests {
    pub(super) fn new(configured: Vec<String>) -> Self {
        let mut interests = Self::default();
        for name in configured {
            interests.add(name, None);
        }
        interests
    }

    /// Says whether the name was added. An invalid one is not, since no record is published under it.
    pub(super) fn add(&mut self, name: String, met: Option<Instant>) -> bool {
        let topic = Topic::of(&name);
        if let Some(known) = self.topics.get_mut(&topic) {
            known.last_met = known.last_met.and(met);
            return false;
        }
        if self.len() >= MAX_NAMES || !names::is_valid(&name) {
            return false;
        }
        self.added += 1;
        self.names.insert(self.added, name);
        self.topics.insert(
            topic,
            Interest {
                position: self.added,
                last_met: met,
            },
        );
        true
    }

    pub(super) fn age(&mut self, now: Instant) {
        self.topics.retain(|_, interest| {
            let keep = interest.last_met.is_none_or(|met| now < met + MEMORY);
            if !keep {
                self.names.remove(&interest.position);
            }
            keep
        });
    }

    /// The names added since `cursor` was last here, one to a line.
    pub(super) fn lines_since(&self, cursor: &mut u64) -> String {
        let new = self.names.range(*cursor + 1..);
        *cursor = self.added;
        new.flat_map(|(_, name)| [name, "\n"]).collect()
    }

    pub(super) fn includes_any(&self, topics: &[Topic]) -> bool {
        topics.iter().any(|topic| self.topics.contains_key(topic))
    }

    pub(super) fn len(&self) -> usize {
        self.topics.len()
    }
}

/// The part that runs inside handshakes: it passes on only the certificates not seen lately.
pub(super) struct Acquaintances {
    hasher: RandomState,
    seen: Mutex<HashSet<u64>>,
    strangers: mpsc::Sender<CertificateDer<'static>>,
}

impl Acquaintances {
    pub(super) fn new() -> (Self, mpsc::Receiver<CertificateDer<'static>>) {
        let (strangers, receiver) = mpsc::channel(MAX_WAITING);
        (
            Self {
                hasher: RandomState::new(),
                seen: Mutex::default(),
                strangers,
            },
            receiver,
        )
    }

    pub(super) fn meet(&self, leaf: &CertificateDer<'_>) {
        // A certificate ends in its issuer's signature, which tells it from any other.
        let fingerprint = self
            .hasher
            .hash_one(&leaf[leaf.len().saturating_sub(256)..]);
        // In the child of a fork this lock may never be released, and a miss costs only speed.
        let Ok(mut seen) = self.seen.try_lock() else {
            return;
        };
        if seen.len() < MAX_SEEN
            && !seen.contains(&fingerprint)
            && let Ok(room) = self.strangers.try_reserve()
        {
            seen.insert(fingerprint);
            drop(seen);
            room.send(leaf.clone().into_owned());
        }
    }

    /// Forgets who has been seen. Each peer's next handshake then keeps its name from ageing out.
    pub(super) fn forget(&self) {
        lock(&self.seen).clear();
    }
}

pub(super) const AGEING_INTERVAL: Duration = Duration::from_secs(10 * 60);
/// How long a peer is followed after its last handshake.
const MEMORY: Duration = Duration::from_secs(60 * 60);
/// Above the number of names, because replicas with certificates of their own share a name.
const MAX_SEEN: usize = 8 * MAX_NAMES;
const MAX_WAITING: usize = 256;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn met_names_age_out_and_configured_ones_stay() {
        let start = Instant::now();
        let mut interests = Interests::new(vec!["orders".into(), "bad\nname".into()]);
        for name in ["Orders.", "gone", "regular"] {
            interests.add(name.into(), Some(start));
        }
        let mut cursor = 0;
        assert_eq!(
            interests.lines_since(&mut cursor),
            "orders\ngone\nregular\n"
        );

        interests.add("regular".into(), Some(start + MEMORY / 2));
        interests.age(start + MEMORY);
        assert_eq!(interests.lines_since(&mut 0), "orders\nregular\n");
        interests.add("gone".into(), Some(start + MEMORY));
        assert_eq!(interests.lines_since(&mut cursor), "gone\n");
    }

    #[test]
    fn names_are_bounded() {
        let mut interests = Interests::new((0..MAX_NAMES).map(|n| n.to_string()).collect());
        assert!(!interests.add("one more".into(), Some(Instant::now())));
        assert_eq!(interests.len(), MAX_NAMES);
    }

    #[test]
    fn a_peer_that_found_the_queue_full_gets_another_chance() {
        let (acquaintances, mut strangers) = Acquaintances::new();
        let meet = |n: usize| acquaintances.meet(&n.to_be_bytes()[..].into());
        (0..=MAX_WAITING).for_each(meet);
        assert_eq!(
            std::iter::from_fn(|| strangers.try_recv().ok()).count(),
            MAX_WAITING
        );
        (0..=MAX_WAITING).for_each(meet);
        assert_eq!(*strangers.try_recv().unwrap(), MAX_WAITING.to_be_bytes());
        assert!(strangers.is_empty());
    }
}
