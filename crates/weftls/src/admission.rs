//! Bounds on open connections, and who gives way when one is reached.
//!
//! A connection is a *stranger* until it has authenticated, and only strangers are evicted. This
//! module serves [`Listener`](crate::Listener) and the proxy, and is not meant for applications.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};
use weftls_os::sync::lock;

/// The connections of one listener.
#[derive(Debug)]
pub struct Admission {
    /// A table that this one shares with others, and in which each connection needs room too.
    parent: Option<Arc<Self>>,
    table: Mutex<Table>,
    /// Signalled when a connection closes or stops being pending.
    changed: Notify,
}

impl Admission {
    /// At most `max_open` connections, of which at most `max_pending` are strangers.
    pub fn new(max_open: usize, max_pending: usize) -> Arc<Self> {
        Self::within(None, max_open, max_pending)
    }

    /// The same inside `parent`, so that strangers here give way to clients of its other tables.
    pub fn within(parent: Option<Arc<Self>>, max_open: usize, max_pending: usize) -> Arc<Self> {
        let admission = Arc::new(Self {
            parent,
            table: Mutex::default(),
            changed: Notify::new(),
        });
        admission.resize(max_open, max_pending);
        admission
    }

    /// Changes the bounds for new connections.
    pub fn resize(&self, max_open: usize, max_pending: usize) {
        let mut table = self.table();
        (table.max_open, table.max_pending) = (max_open, max_pending);
        self.changed.notify_waiters();
    }

    /// Finds room for a new connection, or none if authenticated ones fill the table.
    ///
    /// When strangers are in the way, this waits until one of them finishes or has had its fair
    /// time and is evicted. A burst of real clients thus queues in the kernel and is served.
    pub async fn admit(self: &Arc<Self>, source: Option<SocketAddr>) -> Option<Slot> {
        let source = source.map(network);
        let mut slot = self.admit_here(source).await?;
        if let Some(parent) = &self.parent {
            slot.in_parent = Some(Box::new(parent.admit_here(source).await?));
        }
        Some(slot)
    }

    async fn admit_here(self: &Arc<Self>, source: Option<IpAddr>) -> Option<Slot> {
        loop {
            let changed = self.changed.notified();
            let retry = {
                let mut table = self.table();
                if table.open < table.max_open && table.pending() < table.max_pending {
                    return Some(self.insert(&mut table, source));
                }
                match table.evict_overdue() {
                    // The evicted connection frees its slot when its task next runs.
                    Eviction::Done => Instant::now() + SILENT_PATIENCE,
                    Eviction::NotBefore(time) => time,
                    Eviction::NoStrangers => return None,
                }
            };
            let _ = timeout_at(retry, changed).await;
        }
    }

    /// Evicts one stranger that has had its time, to free a file descriptor.
    pub fn shed(&self) -> bool {
        let evicted = matches!(self.table().evict_overdue(), Eviction::Done);
        evicted || self.parent.as_ref().is_some_and(|parent| parent.shed())
    }

    /// Waits until no connection is open.
    pub async fn emptied(&self) {
        loop {
            let changed = self.changed.notified();
            if self.open() == 0 {
                return;
            }
            changed.await;
        }
    }

    /// How many connections are open, strangers included.
    pub fn open(&self) -> usize {
        self.table().open
    }

    /// How many of them are strangers.
    pub fn pending(&self) -> usize {
        self.table().pending()
    }

    fn insert(self: &Arc<Self>, table: &mut Table, source: Option<IpAddr>) -> Slot {
        let (evict, evicted) = oneshot::channel();
        let id = table.next_id;
        table.next_id += 1;
        table.open += 1;
        let since = Instant::now();
        let queue = match table
            .stallers
            .get(&source)
            .is_some_and(|until| since < *until)
        {
            true => &mut table.suspect,
            false => &mut table.silent,
        };
        queue.insert(
            id,
            Stranger {
                since,
                source,
                _evict: evict,
            },
        );
        Slot {
            admission: self.clone(),
            id,
            evicted: Some(evicted),
            in_parent: None,
        }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        lock(&self.table)
    }
}

/// One connection's place in the table. It starts as a silent stranger.
#[derive(Debug)]
pub struct Slot {
    admission: Arc<Admission>,
    id: u64,
    evicted: Option<oneshot::Receiver<()>>,
    in_parent: Option<Box<Self>>,
}

impl Slot {
    /// Runs `work`, unless the slot is taken away first.
    pub async fn unless_evicted<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let Some(evicted) = &mut self.evicted else {
            return Some(work.await);
        };
        let from_parent = self
            .in_parent
            .as_mut()
            .and_then(|slot| slot.evicted.as_mut());
        tokio::select! {
            biased;
            output = work => Some(output),
            _ = evicted => None,
            Some(_) = async { Some(from_parent?.await) } => None,
        }
    }

    /// The peer has sent something, which earns it more time.
    pub fn heard(&self) {
        self.in_parent.iter().for_each(|slot| slot.heard());
        let mut table = self.admission.table();
        if let Some(stranger) = table.silent.remove(&self.id) {
            table.heard.insert(self.id, stranger);
        }
    }

    /// The peer is known, and can no longer be evicted.
    pub fn trust(&mut self) {
        self.in_parent.iter_mut().for_each(|slot| slot.trust());
        self.evicted = None;
        self.admission.table().forget(self.id);
        self.admission.changed.notify_waiters();
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut table = self.admission.table();
        table.forget(self.id);
        table.open -= 1;
        drop(table);
        self.admission.changed.notify_waiters();
    }
}

#[derive(Debug, Default)]
struct Table {
    max_open: usize,
    max_pending: usize,
    open: usize,
    next_id: u64,
    /// The strangers that have sent nothing yet. Ids grow, so each map has its oldest first.
    silent: BTreeMap<u64, Stranger>,
    /// The strangers that have sent something.
    heard: BTreeMap<u64, Stranger>,
    /// The strangers from a source in `stallers`. They get no more time for sending something.
    suspect: BTreeMap<u64, Stranger>,
    /// The sources of recently evicted connections, and when each stops being suspect.
    stallers: HashMap<Option<IpAddr>, Instant>,
}

impl Table {
    fn pending(&self) -> usize {
        self.silent.len() + self.heard.len() + self.suspect.len()
    }

    fn forget(&mut self, id: u64) {
        self.silent.remove(&id);
        self.heard.remove(&id);
        self.suspect.remove(&id);
    }

    fn evict_overdue(&mut self) -> Eviction {
        let now = Instant::now();
        let mut next = None;
        for (strangers, patience) in [
            (&mut self.suspect, SUSPECT_PATIENCE),
            (&mut self.silent, SILENT_PATIENCE),
            (&mut self.heard, SLOW_PATIENCE),
        ] {
            let Some(oldest) = strangers.first_entry() else {
                continue;
            };
            let due = oldest.get().since + patience;
            if due <= now {
                let source = oldest.remove().source;
                // Even an honest suspect may run out of its short time, so that does not prolong
                // the suspicion.
                if patience != SUSPECT_PATIENCE {
                    if self.stallers.len() >= MAX_STALLERS {
                        self.stallers.clear();
                    }
                    self.stallers.insert(source, now + SUSPICION);
                }
                return Eviction::Done;
            }
            next = Some(next.map_or(due, |other| due.min(other)));
        }
        next.map_or(Eviction::NoStrangers, Eviction::NotBefore)
    }
}

#[derive(Debug)]
struct Stranger {
    since: Instant,
    source: Option<IpAddr>,
    /// Dropping this wakes the connection's task.
    _evict: oneshot::Sender<()>,
}

enum Eviction {
    Done,
    NotBefore(Instant),
    NoStrangers,
}

/// What one host can send from: an IPv4 address, or an IPv6 /64.
fn network(source: SocketAddr) -> IpAddr {
    match source.ip().to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

/// How long a stranger is safe from eviction before its first byte, and after it.
const SILENT_PATIENCE: Duration = Duration::from_millis(500);
const SLOW_PATIENCE: Duration = Duration::from_secs(2);
/// Short enough that a full kernel backlog of suspects drains in a second.
const SUSPECT_PATIENCE: Duration = Duration::from_millis(250);
/// How long a source is suspect after one of its connections was evicted.
const SUSPICION: Duration = Duration::from_secs(30);
const MAX_STALLERS: usize = 16_384;

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test]
    async fn a_silent_stranger_goes_before_an_older_one_that_spoke() {
        let admission = Admission::new(3, 3);
        let mut known = admission.admit(None).await.unwrap();
        known.trust();
        let slow = admission.admit(None).await.unwrap();
        slow.heard();
        let mut silent = admission.admit(None).await.unwrap();

        let victim = async move { silent.unless_evicted(pending::<()>()).await };
        let (newcomer, evicted) = tokio::join!(admission.admit(None), victim);
        assert!(newcomer.is_some() && evicted.is_none());
        assert!(admission.table().heard.contains_key(&slow.id));
        assert_eq!((admission.open(), admission.pending()), (3, 2));
    }

    #[tokio::test]
    async fn a_source_that_has_stalled_gives_way_to_an_older_stranger_from_another() {
        let admission = Admission::new(2, 2);
        let from = |address: &str| admission.admit(address.parse().ok());
        let evicted = |mut slot: Slot| async move { slot.unless_evicted(pending::<()>()).await };
        let first = from("[2001:db8::1]:1").await.unwrap();
        tokio::time::sleep(SILENT_PATIENCE).await;
        let honest = from("192.0.2.1:1").await.unwrap();
        honest.heard();

        let (second, _) = tokio::join!(from("[2001:db8::2]:1"), evicted(first));
        let second = second.unwrap();
        second.heard();
        assert!(admission.table().suspect.contains_key(&second.id));
        let (newcomer, _) = tokio::join!(from("192.0.2.2:1"), evicted(second));
        let newcomer = newcomer.unwrap();
        assert!(admission.table().silent.contains_key(&newcomer.id));
        assert!(admission.table().heard.contains_key(&honest.id));
    }

    #[tokio::test]
    async fn authenticated_connections_are_never_evicted() {
        let admission = Admission::new(1, 1);
        let mut known = admission.admit(None).await.unwrap();
        known.trust();
        assert!(admission.admit(None).await.is_none());
        drop(known);
        admission.emptied().await;
        assert!(admission.admit(None).await.is_some());
    }
}
