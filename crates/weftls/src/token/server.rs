//! The tags that a server expects from the clients that it has met.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use weftls_looma::{InstanceId, Introduction};
use weftls_os::ForkLocal;
use weftls_os::sync::lock;

use super::{Series, Token};

/// Forgetting a client breaks no promise. It introduces itself again in its next signature.
pub(crate) struct KnownClients(ForkLocal<Mutex<Index>>);

impl KnownClients {
    pub(crate) fn new() -> Self {
        Self(ForkLocal::empty())
    }

    /// Files the tags that a verified signature has announced. `now` is on the monotonic clock.
    pub(crate) fn meet(&self, instance: InstanceId, introduction: &Introduction, now: Duration) {
        let series = Series::new(introduction.key(), &instance);
        let id = series.id();
        let mut index = self.index();
        if !index.clients.contains_key(&id) {
            index.make_room(now);
        }
        let Index { clients, tags, .. } = &mut *index;
        let client = clients.entry(id).or_insert_with(|| {
            Box::new(Client {
                instance,
                series,
                filed: VecDeque::with_capacity(AHEAD as usize + BEHIND),
                end: 0,
                last_signed: now,
            })
        });
        client.last_signed = now;
        client.file_from(introduction.next(), id, tags);
    }

    /// The client whose token this is, if it was made for this key share. No tag serves twice.
    pub(crate) fn recognise(&self, token: Token, share: &[u8]) -> Option<InstanceId> {
        let mut index = self.index();
        let Index { clients, tags, .. } = &mut *index;
        let (id, number) = tags.remove(&token.tag)?;
        let client = clients.get_mut(&id)?;
        client.file_from(number + 1, id, tags);
        let (instance, series) = (client.instance, client.series.clone());
        drop(index);
        series.proves(token, number, share).then_some(instance)
    }

    #[cfg(test)]
    pub(super) fn sizes(&self) -> (usize, usize) {
        let index = self.index();
        (index.clients.len(), index.tags.len())
    }

    fn index(&self) -> MutexGuard<'_, Index> {
        lock(self.0.get_or_make(|_| Mutex::default()))
    }
}

impl fmt::Debug for KnownClients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KnownClients").finish_non_exhaustive()
    }
}

#[derive(Default)]
struct Index {
    /// By the id of the series. A client has one for each of our names.
    clients: HashMap<u64, Box<Client>>,
    tags: Tags,
    next_sweep: Duration,
}

/// For each unspent tag, the id of its series and its number there.
type Tags = HashMap<u64, (u64, u32)>;

impl Index {
    /// Forgets silent clients now and then. A full table also loses its quietest eighth, so that
    /// one scan serves many newcomers.
    fn make_room(&mut self, now: Duration) {
        let is_full = self.clients.len() >= MAX_CLIENTS;
        if !is_full && now < self.next_sweep {
            return;
        }
        self.next_sweep = now + SWEEP_INTERVAL;
        let clients = self.clients.iter();
        let mut by_age: Vec<_> = clients
            .map(|(id, known)| (known.last_signed, *id))
            .collect();
        by_age.sort_unstable();
        let silent = by_age.partition_point(|(last_signed, _)| *last_signed + SILENCE <= now);
        let surplus = if is_full { MAX_CLIENTS / 8 } else { 0 };
        for (_, id) in &by_age[..silent.max(surplus)] {
            for tag in self.clients.remove(id).iter().flat_map(|gone| &gone.filed) {
                self.tags.remove(tag);
            }
        }
    }
}

struct Client {
    instance: InstanceId,
    series: Series,
    /// The latest tags, spent or not, oldest first.
    filed: VecDeque<u64>,
    /// No number below this is filed again, so a spent tag stays spent.
    end: u32,
    last_signed: Duration,
}

impl Client {
    fn file_from(&mut self, next: u32, id: u64, tags: &mut Tags) {
        for number in next.max(self.end)..next.saturating_add(AHEAD) {
            if self.filed.len() == AHEAD as usize + BEHIND
                && let Some(oldest) = self.filed.pop_front()
            {
                tags.remove(&oldest);
            }
            let tag = self.series.tag(number);
            self.filed.push_back(tag);
            tags.insert(tag, (id, number));
            self.end = number + 1;
        }
    }
}

/// How many hellos in a row may go to other replicas.
const AHEAD: u32 = 32;
/// How many later hellos may overtake one.
const BEHIND: usize = 32;
/// As many as there is room for the chains of.
pub(super) const MAX_CLIENTS: usize = 16_384;
/// By then we no longer hold the client's chain.
const SILENCE: Duration = Duration::from_secs(24 * 60 * 60);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60 * 60);
