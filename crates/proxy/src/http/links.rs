//! The connections to one replica that are kept for reuse.

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::time::{Instant, sleep};
use weftls_os::sync::lock;

use super::link::Link;

/// Whose requests a link may carry. A backend that loses track of where one request ends, or that
/// remembers who used a connection, can then confuse only requests of one caller.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Owner {
    /// A client route's callers all go by its certificate.
    Route,
    /// The SHA-256 of a caller's certificate.
    Certificate([u8; 32]),
    /// A number for one connection of a caller that has no certificate.
    Connection(u64),
}

pub(super) struct Links {
    /// For each owner and for HTTP/2 or not, with the most recently used last.
    table: Mutex<Table>,
    max_idle: Duration,
}

#[derive(Default)]
struct Table {
    kept: HashMap<(Owner, bool), Vec<(Link, Instant)>>,
    count: usize,
    is_swept: bool,
}

impl Links {
    pub(super) fn new(max_idle: Duration) -> Arc<Self> {
        let table = Mutex::default();
        Arc::new(Self { table, max_idle })
    }

    /// A link with room for a request. `generation` stands for the certificate that we have now.
    pub(super) fn take(
        self: &Arc<Self>,
        owner: Owner,
        http2: bool,
        generation: u64,
    ) -> Option<Held> {
        let (mut table, now) = (lock(&self.table), Instant::now());
        let kept = table.kept.get_mut(&(owner, http2))?;
        let place = kept.iter().rposition(|(link, used)| {
            link.has_room(generation) && !self.is_over(link, *used, now)
        })?;
        let link = match kept[place].0.share() {
            Some(link) => {
                kept[place].1 = now;
                link
            }
            None => {
                let (link, _) = kept.remove(place);
                table.count -= 1;
                link
            }
        };
        Some(self.held(owner, link))
    }

    /// Takes on a new link, for a first request.
    pub(super) fn adopt(self: &Arc<Self>, owner: Owner, link: Link) -> Held {
        if let Some(shared) = link.share() {
            self.keep(owner, shared);
        }
        self.held(owner, link)
    }

    fn held(self: &Arc<Self>, owner: Owner, link: Link) -> Held {
        Held {
            links: self.clone(),
            owner,
            link: Some(link),
            is_settled: true,
        }
    }

    fn keep(self: &Arc<Self>, owner: Owner, link: Link) {
        let mut table = lock(&self.table);
        if table.count == MAX_KEPT {
            return;
        }
        table.count += 1;
        let kept = table.kept.entry((owner, link.is_http2())).or_default();
        kept.push((link, Instant::now()));
        if !std::mem::replace(&mut table.is_swept, true) {
            tokio::spawn(Self::sweep(Arc::downgrade(self), self.max_idle / 2));
        }
    }

    /// Closes the links that are over, until none is left.
    async fn sweep(links: Weak<Self>, period: Duration) -> Option<()> {
        loop {
            sleep(period).await;
            let (links, now) = (links.upgrade()?, Instant::now());
            let mut table = lock(&links.table);
            table.kept.retain(|_, kept| {
                kept.retain(|(link, used)| !links.is_over(link, *used, now));
                !kept.is_empty()
            });
            table.count = table.kept.values().map(Vec::len).sum();
            if table.count == 0 {
                table.is_swept = false;
                return None;
            }
        }
    }

    fn is_over(&self, link: &Link, used: Instant, now: Instant) -> bool {
        link.is_spent(now) || link.sharers() == 0 && now - used >= self.max_idle
    }
}

/// A link that one request has. Dropping this hands it back.
pub(super) struct Held {
    links: Arc<Links>,
    owner: Owner,
    link: Option<Link>,
    /// False while the target may be waiting for more of a request, or working on it.
    pub(super) is_settled: bool,
}

impl Deref for Held {
    type Target = Link;

    fn deref(&self) -> &Link {
        self.link.as_ref().expect(UNTIL_DROPPED)
    }
}

impl DerefMut for Held {
    fn deref_mut(&mut self) -> &mut Link {
        self.link.as_mut().expect(UNTIL_DROPPED)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        match self.link.take().filter(|link| !link.is_http2()) {
            Some(link) if !self.is_settled => link.abort(),
            Some(link) if !link.is_spent(Instant::now()) => self.links.keep(self.owner, link),
            _ => {}
        }
    }
}

const UNTIL_DROPPED: &str = "only `drop` takes the link";
/// For one replica. Each holds a file descriptor.
const MAX_KEPT: usize = 1024;
