//! The `certificate_authorities` list, which in hybrid mode also names our Looma instance.

use std::cell::Cell;
use std::collections::HashSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustls::DistinguishedName;
use rustls::pki_types::ServerName;
use weftls_looma::InstanceId;
use weftls_os::ForkLocal;

pub(crate) struct Hints {
    /// Every list that an endpoint has made. rustls borrows a list for as long as it likes, so none
    /// is ever freed. A new one is added only when the key, the roots or the instance id change.
    lists: boxcar::Vec<List>,
    /// The servers that have a use for our id. It links our connections, so no other is shown it.
    hybrid_servers: ForkLocal<Mutex<HashSet<ServerName<'static>>>>,
}

impl Default for Hints {
    fn default() -> Self {
        Self {
            lists: boxcar::Vec::new(),
            hybrid_servers: ForkLocal::empty(),
        }
    }
}

impl Hints {
    /// The roots' names, then the instance's. Past either bound it is empty, and nothing is left
    /// out of the handshake: a list with only some of the roots would mislead the peer.
    pub(crate) fn list(
        &self,
        roots: &[DistinguishedName],
        instance: Option<InstanceId>,
    ) -> &[DistinguishedName] {
        let latest = self
            .lists
            .count()
            .checked_sub(1)
            .and_then(|last| self.lists.get(last));
        if let Some(list) = latest.filter(|list| list.is(roots, instance)) {
            return &list.names;
        }
        let bytes: usize = roots.iter().map(|name| name.as_ref().len()).sum();
        let stored = latest.map_or(0, |list| list.stored) + bytes + LIST_OVERHEAD;
        if bytes > MAX_ROOT_BYTES || stored > MAX_STORED_BYTES {
            return &[];
        }
        let index = self.lists.push(List {
            names: roots
                .iter()
                .cloned()
                .chain(instance.map(instance_name))
                .collect(),
            instance,
            stored,
        });
        &self.lists[index].names
    }

    /// Notes what the signature of the server behind `name` has shown.
    pub(crate) fn note_server(&self, name: ServerName<'static>, wants_our_id: bool) {
        let mut servers = self.hybrid_servers();
        if !wants_our_id {
            servers.remove(&name);
        } else if !servers.contains(&name) {
            if servers.len() >= MAX_SERVER_NAMES {
                servers.clear();
            }
            servers.insert(name);
        }
    }

    pub(crate) fn has_met_a_hybrid_server(&self) -> bool {
        !self.hybrid_servers().is_empty()
    }

    fn hybrid_servers(&self) -> MutexGuard<'_, HashSet<ServerName<'static>>> {
        let servers = self.hybrid_servers.get_or_make(|_| Mutex::default());
        servers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Tells a client's verifier whether the hello that is being written should show our id.
///
/// Only the session store learns the server's name in time. rustls asks it just before the first
/// hello, in the same call, and does not ask it again before a retry.
#[derive(Default)]
pub(crate) struct Dialling {
    latest: AtomicBool,
}

impl Dialling {
    pub(crate) fn start(&self, hints: &Hints, name: &ServerName<'static>) {
        let shows_id = hints.hybrid_servers().contains(name);
        FIRST_HELLO.set(Some(shows_id));
        self.latest.store(shows_id, Relaxed);
    }

    /// A retry most likely belongs to the configuration's latest connection.
    pub(crate) fn shows_id(&self) -> bool {
        FIRST_HELLO
            .take()
            .unwrap_or_else(|| self.latest.load(Relaxed))
    }
}

thread_local! {
    static FIRST_HELLO: Cell<Option<bool>> = const { Cell::new(None) };
}

struct List {
    names: Vec<DistinguishedName>,
    instance: Option<InstanceId>,
    /// The size of this list and all before it.
    stored: usize,
}

impl List {
    fn is(&self, roots: &[DistinguishedName], instance: Option<InstanceId>) -> bool {
        let own_roots = &self.names[..self.names.len() - usize::from(self.instance.is_some())];
        self.instance == instance
            && own_roots
                .iter()
                .map(AsRef::<[u8]>::as_ref)
                .eq(roots.iter().map(AsRef::as_ref))
    }
}

/// The instance that a peer says it is. Nothing has verified this.
pub(crate) fn claimed_instance<'a>(
    mut names: impl Iterator<Item = &'a [u8]>,
) -> Option<InstanceId> {
    names.find_map(|name| {
        let digits: &[u8; 64] = name.strip_prefix(NAME_PREFIX)?.try_into().ok()?;
        let mut id = [0; 32];
        for (byte, pair) in id.iter_mut().zip(digits.chunks(2)) {
            let value = |digit: u8| char::from(digit).to_digit(16);
            *byte = (value(pair[0])? * 16 + value(pair[1])?) as u8;
        }
        Some(InstanceId::from_bytes(id))
    })
}

fn instance_name(instance: InstanceId) -> DistinguishedName {
    let digits = instance
        .as_bytes()
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15]);
    let digits = digits.map(|digit| b"0123456789abcdef"[usize::from(digit)]);
    Vec::from_iter(NAME_PREFIX.iter().copied().chain(digits)).into()
}

/// The DER of `O=looma-v1, CN=` up to the 64 hex digits of the id. OpenSSL aborts a handshake
/// over a name that is not well formed, and a common name may not be longer.
const NAME_PREFIX: &[u8] = b"\x30\x5e\
    \x31\x11\x30\x0f\x06\x03\x55\x04\x0a\x0c\x08looma-v1\
    \x31\x49\x30\x47\x06\x03\x55\x04\x03\x0c\x40";

/// Well under the 32 KiB at which Java gives up.
const MAX_ROOT_BYTES: usize = 4096;
/// With a few roots, enough for a new key every hour for three years.
const MAX_STORED_BYTES: usize = 8 << 20;
const LIST_OVERHEAD: usize = 224;
/// Past it all are forgotten, and the next handshake with each sends a chain again.
const MAX_SERVER_NAMES: usize = 16_384;

#[cfg(test)]
mod tests {
    use super::*;

    fn claimed(names: &[DistinguishedName]) -> Option<InstanceId> {
        claimed_instance(names.iter().map(AsRef::as_ref))
    }

    fn root(bytes: usize) -> Vec<DistinguishedName> {
        vec![vec![7; bytes].into()]
    }

    #[test]
    fn an_id_survives_the_trip_beside_every_root() {
        let id = InstanceId::from_bytes(std::array::from_fn(|i| (i * 9) as u8));
        let hints = Hints::default();
        let list = hints.list(&root(20), Some(id));
        assert_eq!(list[0].as_ref(), [7; 20]);
        assert_eq!(list[1].as_ref().len(), 2 + 0x5e);
        assert_eq!(claimed(list), Some(id));
        assert_eq!(claimed(hints.list(&root(20), None)), None);
    }

    #[test]
    fn an_unchanged_list_is_stored_once() {
        let hints = Hints::default();
        for _ in 0..3 {
            hints.list(&root(20), Some(InstanceId::from_bytes([1; 32])));
        }
        assert_eq!(hints.lists.count(), 1);
        assert_eq!(
            hints.list(&root(21), Some(InstanceId::from_bytes([1; 32])))[0]
                .as_ref()
                .len(),
            21
        );
    }

    #[test]
    fn past_a_bound_there_is_no_list_at_all() {
        let hints = Hints::default();
        assert!(
            hints
                .list(
                    &root(MAX_ROOT_BYTES + 1),
                    Some(InstanceId::from_bytes([1; 32]))
                )
                .is_empty()
        );
        for round in 0..3000_u32 {
            hints.list(
                &root(MAX_ROOT_BYTES),
                Some(InstanceId::from_bytes([round as u8; 32])),
            );
        }
        assert_eq!(
            hints.lists.count(),
            MAX_STORED_BYTES / (MAX_ROOT_BYTES + LIST_OVERHEAD)
        );
    }

    #[test]
    fn a_damaged_name_is_another_id_or_none() {
        let id = InstanceId::from_bytes([0x5a; 32]);
        let name = instance_name(id).as_ref().to_vec();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut damaged = name.clone();
            match random.bool() {
                true => damaged.truncate(random.usize(..name.len())),
                false => {
                    damaged[random.usize(..name.len())] ^=
                        1 << random.choice([0, 1, 2, 3, 4, 6, 7]).unwrap()
                }
            }
            assert_ne!(claimed_instance([&damaged[..]].into_iter()), Some(id));
        }
    }
}
