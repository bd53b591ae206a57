//! A client's series of tokens, one for each server name.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use rustls::NamedGroup;
use rustls::pki_types::ServerName;
use weftls_looma::{InstanceId, Introduction};
use weftls_os::ForkLocal;
use weftls_os::sync::lock;
use zeroize::Zeroizing;

use super::{Series, Token};

/// The servers that have asked for tokens. No other is sent one.
pub(crate) struct KnownServers(ForkLocal<Mutex<Index>>);

impl KnownServers {
    pub(crate) fn new() -> Self {
        Self(ForkLocal::empty())
    }

    /// What to tell a server that has authenticated as `name`. `now` is on the monotonic clock.
    ///
    /// Keys are replaced here and not in a hello, so that the server learns the new one at once.
    pub(crate) fn introduce(
        &self,
        name: ServerName<'static>,
        own_id: InstanceId,
        now: Duration,
    ) -> Option<Introduction> {
        let mut index = self.index();
        let known = index.servers.get(&name);
        if let Some(known) = known.filter(|known| known.own_id == own_id && now < known.until) {
            return Some(Introduction::new(*known.key, known.next));
        }
        let mut key = Zeroizing::new([0; 16]);
        weftls_os::fill_random(&mut *key).ok()?;
        let introduction = Introduction::new(*key, 0);
        if index.servers.len() >= MAX_NAMES {
            index.servers.clear();
        }
        let known = Known {
            series: Series::new(&key, &own_id),
            key,
            own_id,
            next: 0,
            until: now + KEY_LIFETIME,
        };
        index.servers.insert(name, Box::new(known));
        Some(introduction)
    }

    /// Spends a token on a hello, if its server knows us by the id that we have now.
    pub(crate) fn spend(&self, hello: Draft, own_id: InstanceId) -> Option<Token> {
        let mut index = self.index();
        index.latest = None;
        let share = hello.share?;
        let known = index.servers.get_mut(&hello.name);
        let known = known.filter(|known| known.own_id == own_id)?;
        let (series, number) = (known.series.clone(), known.next);
        known.next = number.checked_add(1)?;
        index.latest = Some(hello.name);
        drop(index);
        Some(series.token(number, &share))
    }

    pub(crate) fn forget(&self, name: &ServerName<'static>) {
        self.index().servers.remove(name);
    }

    /// Forgets the server of the latest hello, if that had a token.
    pub(crate) fn forget_latest(&self) {
        let mut index = self.index();
        if let Some(name) = index.latest.take() {
            index.servers.remove(&name);
        }
    }

    fn index(&self) -> MutexGuard<'_, Index> {
        lock(self.0.get_or_make(|_| Mutex::default()))
    }
}

#[derive(Default)]
struct Index {
    /// Boxed, so that a growing table leaves no copy of a key behind.
    servers: HashMap<ServerName<'static>, Box<Known>>,
    latest: Option<ServerName<'static>>,
}

struct Known {
    key: Zeroizing<[u8; 16]>,
    own_id: InstanceId,
    series: Series,
    next: u32,
    until: Duration,
}

/// The first hello that this thread is writing.
///
/// Within one call, rustls gives the session store the server's name, has the groups make their
/// shares, and asks the verifier for its schemes. Before a retry it does not ask the store.
pub(crate) struct Draft {
    name: ServerName<'static>,
    /// The group that the server chose last time.
    hint: Option<NamedGroup>,
    /// The share that the server is expected to use. Groups that are not ours report none.
    share: Option<Vec<u8>>,
}

impl Draft {
    pub(crate) fn start(name: &ServerName<'_>, hint: Option<NamedGroup>) {
        let (name, share) = (name.to_owned(), None);
        DRAFT.set(Some(Self { name, hint, share }));
    }

    pub(crate) fn add_share(group: NamedGroup, share: &[u8]) {
        DRAFT.with_borrow_mut(|draft| {
            if let Some(draft) = draft
                && (draft.share.is_none() || draft.hint == Some(group))
            {
                draft.share = Some(share.to_vec());
            }
        });
    }

    pub(crate) fn take() -> Option<Self> {
        DRAFT.take()
    }
}

thread_local! {
    static DRAFT: RefCell<Option<Draft>> = const { RefCell::new(None) };
}

/// A stolen key links the hellos that were made with it.
const KEY_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);
/// Past it all are forgotten, and the next handshake with each sends the chains again.
const MAX_NAMES: usize = 16_384;
