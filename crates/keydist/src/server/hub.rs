//! Fan-out: which of this server's subscribers wants which record.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use bytes::Bytes;
use hyper::StatusCode;
use tokio::sync::mpsc;
use weftls_looma::OwnerId;
use weftls_os::sync::lock;

use super::ServerStats;
use super::refusal::Refusal;
use crate::names::{MAX_NAMES, Topic};
use crate::store::{Audience, Entry};

pub(super) struct Hub(Mutex<State>);

/// A frame, and when it was queued.
pub(super) type News = (Bytes, Instant);

#[derive(Default)]
struct State {
    store_error: Option<String>,
    draining: bool,
    queues: HashMap<u64, mpsc::Sender<News>>,
    interests: BTreeSet<(Topic, u64)>,
    usage: HashMap<OwnerId, Usage>,
    joined: u64,
    pushed: u64,
    dropped: u64,
}

/// What one key has taken, so that it cannot crowd the others out.
#[derive(Default)]
struct Usage {
    subscriptions: usize,
    names: usize,
}

impl Hub {
    pub(super) fn new(store_is_up: bool) -> Self {
        let store_error = (!store_is_up).then(|| "not connected yet".to_owned());
        Self(Mutex::new(State {
            store_error,
            ..State::default()
        }))
    }

    pub(super) fn drain(&self) {
        let mut state = lock(&self.0);
        state.queues.clear();
        state.draining = true;
    }

    /// Adds a subscriber. Its queue closes when the hub wants it to start again.
    pub(super) fn join(
        self: &Arc<Self>,
        owner: OwnerId,
    ) -> Result<(Membership, mpsc::Receiver<News>), Refusal> {
        let mut state = lock(&self.0);
        if state.draining {
            return Err(Refusal::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "the service is stopping",
            ));
        }
        if let Some(error) = &state.store_error {
            return Err(Refusal::store_down(error));
        }
        let usage = state.usage.entry(owner).or_default();
        if usage.subscriptions >= MAX_OWNER_SUBSCRIPTIONS {
            let reason = format!("a key has at most {MAX_OWNER_SUBSCRIPTIONS} subscriptions");
            return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, reason));
        }
        usage.subscriptions += 1;
        let (queue, news) = mpsc::channel(MAX_QUEUED);
        state.joined += 1;
        let id = state.joined;
        state.queues.insert(id, queue);
        Ok((
            Membership {
                hub: self.clone(),
                owner,
                id,
                topics: Vec::new(),
            },
            news,
        ))
    }

    pub(super) fn stats(&self) -> ServerStats {
        let state = lock(&self.0);
        ServerStats {
            store_error: state.store_error.clone(),
            subscriptions: state.queues.len(),
            pushed: state.pushed,
            dropped: state.dropped,
            ..ServerStats::default()
        }
    }
}

impl Audience for Hub {
    /// Queues a new record, once, for each subscriber to any of its names.
    fn deliver(&self, entry: &Entry) {
        let state = &mut *lock(&self.0);
        let followers = |topic: &Topic| state.interests.range((*topic, 0)..=(*topic, u64::MAX));
        let mut ids: Vec<_> = entry
            .topics
            .iter()
            .flat_map(followers)
            .map(|(_, id)| id)
            .collect();
        ids.sort_unstable();
        ids.dedup();
        let now = Instant::now();
        for queue in ids.into_iter().filter_map(|id| state.queues.get(id)) {
            match queue.try_send((entry.frame.clone(), now)) {
                Ok(()) => state.pushed += 1,
                Err(_) => state.dropped += 1,
            }
        }
    }

    /// Ends every subscription, so that clients publish again.
    #[cfg(feature = "redis")]
    fn reset(&self, store_error: Option<String>) {
        let mut state = lock(&self.0);
        state.queues.clear();
        state.store_error = store_error;
    }
}

/// One subscriber's place in the hub.
pub(super) struct Membership {
    hub: Arc<Hub>,
    owner: OwnerId,
    id: u64,
    topics: Vec<Topic>,
}

impl Membership {
    /// Says whether the topic is new to this subscriber.
    pub(super) fn follow(&mut self, topic: Topic) -> Result<bool, Refusal> {
        let State {
            interests, usage, ..
        } = &mut *lock(&self.hub.0);
        if interests.contains(&(topic, self.id)) {
            return Ok(false);
        }
        if self.topics.len() >= MAX_NAMES {
            let reason = format!("a subscription has at most {MAX_NAMES} names");
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, reason));
        }
        if interests.len() >= MAX_INTERESTS {
            let reason = format!("this server's subscriptions have {MAX_INTERESTS} names in all");
            return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, reason));
        }
        let usage = usage.entry(self.owner).or_default();
        if usage.names >= MAX_OWNER_NAMES {
            let reason = format!("a key's subscriptions have at most {MAX_OWNER_NAMES} names");
            return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, reason));
        }
        usage.names += 1;
        interests.insert((topic, self.id));
        self.topics.push(topic);
        Ok(true)
    }

    pub(super) fn topics(&self) -> &[Topic] {
        &self.topics
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut state = lock(&self.hub.0);
        state.queues.remove(&self.id);
        let usage = state.usage.entry(self.owner).or_default();
        usage.subscriptions -= 1;
        usage.names -= self.topics.len();
        if usage.subscriptions == 0 {
            state.usage.remove(&self.owner);
        }
        for topic in &self.topics {
            state.interests.remove(&(*topic, self.id));
        }
    }
}

/// About as many frames as a client reads in two seconds. Queues share the records' bytes.
const MAX_QUEUED: usize = 1024;
const MAX_INTERESTS: usize = 1 << 21;
/// Replicas may share a key.
const MAX_OWNER_SUBSCRIPTIONS: usize = 2048;
const MAX_OWNER_NAMES: usize = MAX_INTERESTS / 8;

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: OwnerId = OwnerId::from_bytes([1; 32]);
    const ANOTHER: OwnerId = OwnerId::from_bytes([2; 32]);

    #[test]
    fn one_key_cannot_take_all_the_room() {
        let hub = Arc::new(Hub::new(true));
        let mut greedy =
            Vec::from_iter(std::iter::from_fn(|| Some(hub.join(ONE).ok()?.0)).take(9999));
        assert_eq!(greedy.len(), MAX_OWNER_SUBSCRIPTIONS);
        let topics = || (0u128..999).map(|number| Topic(number.to_be_bytes()));
        let follow_all = |member: &mut Membership| {
            topics()
                .take_while(|topic| member.follow(*topic).is_ok())
                .count()
        };
        assert_eq!(
            greedy.iter_mut().map(follow_all).sum::<usize>(),
            MAX_OWNER_NAMES
        );
        assert_eq!(follow_all(&mut hub.join(ANOTHER).unwrap().0), 999);

        greedy.swap_remove(0);
        assert_eq!(follow_all(&mut hub.join(ONE).unwrap().0), 999);
    }

    #[test]
    fn a_stalled_subscriber_holds_up_nobody_and_leaves_nothing_behind() {
        let hub = Arc::new(Hub::new(true));
        let entry = Entry::fake(1, 1, 1, &["orders", "shop"]);
        let (mut stalled, _unread) = hub.join(ONE).unwrap();
        let (mut brisk, mut news) = hub.join(ONE).unwrap();
        for topic in &entry.topics {
            assert!(stalled.follow(*topic).unwrap() && brisk.follow(*topic).unwrap());
        }
        for _ in 0..MAX_QUEUED + 7 {
            hub.deliver(&entry);
            assert_eq!(news.try_recv().unwrap().0, entry.frame);
            assert!(news.is_empty(), "two names must not bring two copies");
        }
        assert_eq!(hub.stats().dropped, 7);

        drop((stalled, brisk));
        let state = lock(&hub.0);
        assert!(state.interests.is_empty() && state.queues.is_empty() && state.usage.is_empty());
    }
}
