//! Requests that are held until the roots or the lists change (RFC 7240, section 4.3).

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use hyper::header::HeaderMap;
use prometheus_client::metrics::gauge::Gauge;
use tokio::sync::{Notify, Semaphore, SemaphorePermit, watch};
use tokio::time::{Instant, sleep_until};
use weftls::rustls::pki_types::UnixTime;
use weftls_enroll::wire;
use weftls_os::sync::lock;
use weftls_pki::issue::Mark;
use weftls_pki::{Certificate, online};

use super::enrolling::Caller;
use super::view::{View, Views};

/// What the connections of one listener share.
pub(super) struct Room {
    seats: Mutex<Seats>,
    capacity: usize,
    seated: Gauge,
    /// One permit for each byte of the lists that are being handed back.
    uploads: Semaphore,
    /// The holders who have permits.
    uploaders: Mutex<HashSet<Vec<u8>>>,
    pub(super) draining: watch::Receiver<bool>,
}

impl Room {
    pub(super) fn new(capacity: usize, seated: Gauge, draining: watch::Receiver<bool>) -> Self {
        Self {
            seats: Mutex::default(),
            capacity,
            seated,
            uploads: Semaphore::new(2 * wire::MAX_LISTS_BYTES),
            uploaders: Mutex::default(),
            draining,
        }
    }

    /// Makes room for one long list from each holder. A thief whose revocation the CA has lost
    /// could otherwise keep out the lists that have it.
    pub(super) fn upload(&self, leaf: &Certificate, bytes: u32) -> Option<Upload<'_>> {
        let (_permits, holder) = (self.uploads.try_acquire_many(bytes).ok()?, holder(leaf));
        let is_first = lock(&self.uploaders).insert(holder.clone());
        is_first.then(|| Upload {
            room: self,
            holder,
            _permits,
        })
    }

    fn seat(self: &Arc<Self>, holder: &[u8]) -> Option<Seat> {
        let mut seats = lock(&self.seats);
        let own = seats.by_holder.get(holder).copied().unwrap_or(0);
        if seats.taken >= self.capacity || own >= SEATS_PER_HOLDER {
            return None;
        }
        seats.by_holder.insert(holder.to_owned(), own + 1);
        seats.taken += 1;
        self.seated.inc();
        Some(Seat {
            room: self.clone(),
            holder: holder.to_owned(),
        })
    }
}

/// One connection.
pub(super) struct Visit {
    pub(super) caller: Caller,
    pub(super) room: Arc<Room>,
    /// The serial number of the caller's certificate, if a key in use has signed that.
    serial: Option<String>,
    seat: OnceLock<Seat>,
    /// Whether the last answer about the lists said that this replica is cut off.
    pub(super) is_warned: AtomicBool,
    /// Rings when the caller gets a seat, and so may no longer be evicted.
    pub(super) seated: Notify,
    /// Rings when the connection should end after the present request.
    pub(super) dismissed: Notify,
}

impl Visit {
    pub(super) fn new(caller: Caller, room: Arc<Room>, view: &View) -> Self {
        // Whoever has stolen a key that is out of use can make any number of certificates.
        let revoked = (view.published.predecessor.as_ref()).filter(|_| view.revokes_predecessor());
        let issuers = (view.published.current.certificates().iter())
            .filter(|ca| revoked.is_none_or(|revoked| revoked.spki() != ca.spki()));
        let ours = (caller.certificate.as_ref())
            .filter(|leaf| issuers.clone().any(|ca| online::is_signed_by(leaf, ca)));
        Self {
            serial: ours.map(|leaf| leaf.serial()),
            caller,
            room,
            seat: OnceLock::new(),
            is_warned: AtomicBool::new(false),
            seated: Notify::new(),
            dismissed: Notify::new(),
        }
    }

    /// Whether we have issued the caller's certificate, and not revoked it. It may have expired.
    pub(super) fn is_member(&self, view: &View) -> bool {
        (self.serial.as_ref()).is_some_and(|serial| !view.published.revoked.contains(serial))
    }

    /// Takes the seat back from a caller that may no longer wait.
    pub(super) fn review(&self, view: &View) {
        if self.seat.get().is_some() && !self.may_wait(view) {
            self.dismissed.notify_one();
        }
    }

    /// Waits for other roots or lists than `known` has, if the caller may.
    pub(super) async fn hold(&self, wait: Duration, known: Arc<View>, views: &Views) -> Arc<View> {
        if !self.take_seat(&known) {
            return known;
        }
        let (end, mut changes) = (Instant::now() + wait, views.changes());
        let mut draining = self.room.draining.clone();
        loop {
            let view = changes.borrow_and_update().clone();
            if view.crls.tag != known.crls.tag || view.cacerts.tag != known.cacerts.tag {
                return view;
            }
            // A replica that is cut off would hear of nothing, so its hosts had better try another.
            // One that stays although it knows has found none.
            let deadline = match views.is_cut_off() && !self.is_warned.load(Ordering::Relaxed) {
                true => end.min(Instant::now() + OUTAGE_PATIENCE),
                false => end,
            };
            tokio::select! {
                Ok(()) = changes.changed() => continue,
                () = sleep_until(deadline) => {}
                _ = draining.wait_for(|is_draining| *is_draining) => {}
            }
            return view;
        }
    }

    fn may_wait(&self, view: &View) -> bool {
        let leaf = self.caller.certificate.as_ref();
        self.is_member(view) && leaf.is_some_and(|leaf| UnixTime::now() <= leaf.not_after())
    }

    fn take_seat(&self, view: &View) -> bool {
        let Some(leaf) = (self.caller.certificate.as_ref()).filter(|_| self.may_wait(view)) else {
            return false;
        };
        if self.seat.get().is_none()
            && let Some(seat) = self.room.seat(&holder(leaf))
        {
            self.seat.get_or_init(|| seat);
            self.seated.notify_one();
        }
        self.seat.get().is_some()
    }
}

#[derive(Default)]
struct Seats {
    taken: usize,
    by_holder: HashMap<Vec<u8>, usize>,
}

/// The right of one connection to wait, for as long as it lasts.
struct Seat {
    room: Arc<Room>,
    holder: Vec<u8>,
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut seats = lock(&self.room.seats);
        seats.taken -= 1;
        match seats.by_holder.get_mut(&self.holder) {
            Some(own @ 2..) => *own -= 1,
            _ => drop(seats.by_holder.remove(&self.holder)),
        }
        self.room.seated.dec();
    }
}

/// The right of one holder to send a long list.
pub(super) struct Upload<'a> {
    room: &'a Room,
    holder: Vec<u8>,
    _permits: SemaphorePermit<'a>,
}

impl Drop for Upload<'_> {
    fn drop(&mut self) {
        lock(&self.room.uploaders).remove(&self.holder);
    }
}

/// The pod or the enrolment of `leaf`, since either can have as many certificates as it likes.
fn holder(leaf: &Certificate) -> Vec<u8> {
    let Mark { pod, enrolment, .. } = Mark::of(leaf).unwrap_or_default();
    (pod.map(String::into_bytes).or(enrolment)).unwrap_or_else(|| leaf.serial_bytes().to_vec())
}

/// The first `wait` among the preferences, within our bound.
pub(super) fn preferred_wait(headers: &HeaderMap) -> Option<Duration> {
    let values = headers.get_all(wire::PREFER).iter();
    let (_, seconds) = values
        .flat_map(|value| value.to_str().unwrap_or_default().split(','))
        .filter_map(|preference| preference.split(';').next()?.split_once('='))
        .find(|(name, _)| name.trim().eq_ignore_ascii_case("wait"))?;
    let seconds = seconds.trim().trim_matches('"').parse().ok()?;
    Some(Duration::from_secs(seconds).min(LONGEST_WAIT))
}

/// Several processes may share an identity, and a dead connection keeps its seat for a while.
const SEATS_PER_HOLDER: usize = 8;
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// Long enough for a few looks at the store, so that one failure does not send everybody away.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(1);

#[cfg(test)]
mod tests {
    use weftls_pki::{Algorithm, PrivateKey, Request};

    use super::super::metrics::Metrics;
    use super::*;
    use crate::CaDirectory;
    use crate::directory::{Applicant, Terms};

    fn quick(name: &str) -> Request {
        Request::new(name).algorithm(Algorithm::Ed25519)
    }

    fn ask(ca: &CaDirectory, applicant: Applicant) -> Certificate {
        let key = PrivateKey::generate(Algorithm::Ed25519).unwrap();
        let request = online::nameless_request(&key).unwrap();
        let enrolled = ca.enrol(&applicant, &request, &Terms::default(), |_| true);
        enrolled.unwrap().certificate
    }

    fn room() -> Arc<Room> {
        Arc::new(Room::new(100, Gauge::default(), watch::channel(false).1))
    }

    fn visit(leaf: &Certificate, room: &Arc<Room>, view: &View) -> Visit {
        let (source, certificate) = (None, Some(leaf.clone()));
        Visit::new(
            Caller {
                source,
                certificate,
            },
            room.clone(),
            view,
        )
    }

    fn view(ca: CaDirectory) -> Arc<View> {
        Views::new(ca, Vec::new(), Metrics::new())
            .unwrap()
            .current()
    }

    #[test]
    fn renewing_buys_no_more_seats_or_uploads() {
        let scratch = tempfile::tempdir().unwrap();
        let ca = CaDirectory::create(scratch.path(), &quick("root")).unwrap();
        (ca.add_token(
            &[1; 32],
            &quick("web"),
            Duration::from_secs(3600),
            2,
            Duration::ZERO,
        ))
        .unwrap();
        let [first, other] = [(); 2].map(|()| ask(&ca, Applicant::Token([1; 32])));
        let second = ask(&ca, Applicant::Holder(first.clone()));
        let (room, view) = (room(), view(ca));

        let visits = [(); SEATS_PER_HOLDER].map(|()| visit(&first, &room, &view));
        assert!(visits.iter().all(|visit| visit.take_seat(&view)));
        assert!(!visit(&second, &room, &view).take_seat(&view));
        assert!(visit(&other, &room, &view).take_seat(&view));

        let upload = |leaf| room.upload(leaf, wire::MAX_LISTS_BYTES as u32);
        let held = upload(&first).unwrap();
        assert!(upload(&second).is_none() && upload(&other).is_some());
        drop(held);
        assert!(upload(&second).is_some());
    }

    #[test]
    fn a_retired_key_makes_no_members() {
        let scratch = tempfile::tempdir().unwrap();
        let [own, next] = ["own", "next"].map(|name| scratch.path().join(name));
        let root = CaDirectory::create(scratch.path().join("root"), &quick("root")).unwrap();
        root.intermediate(&quick("own"), &own).unwrap();
        root.intermediate(&quick("next"), &next).unwrap();
        let open = || CaDirectory::open(&own).unwrap();
        let leaf = ask(&open(), Applicant::vouched(quick("web")));
        let is_member = |view: Arc<View>| visit(&leaf, &room(), &view).is_member(&view);
        open().rotate(&next, Duration::ZERO).unwrap();
        assert!(is_member(view(open())));
        open().retire(true).unwrap();
        assert!(!is_member(view(open())));
    }

    #[test]
    fn a_wait_is_found_among_other_preferences_and_bounded() {
        for (value, seconds) in [
            ("wait=7", Some(7)),
            (
                "respond-async, x=1; wait=3, Wait = \"9\"; y, wait=2",
                Some(9),
            ),
            ("wait=18446744073709551615", Some(300)),
            ("wait=-1", None),
            ("wait", None),
        ] {
            let mut headers = HeaderMap::new();
            headers.insert(wire::PREFER, value.parse().unwrap());
            let found = preferred_wait(&headers).map(|wait| wait.as_secs());
            assert_eq!(found, seconds, "{value}");
        }
    }

    #[test]
    fn seats_are_bounded_in_all_and_for_each_holder() {
        let room = Arc::new(Room::new(10, Gauge::default(), watch::channel(false).1));
        let take = |holder: &str| {
            (0..20)
                .filter_map(|_| room.seat(holder.as_bytes()))
                .collect::<Vec<_>>()
        };
        let (first, second) = (take("a"), take("b"));
        assert_eq!((first.len(), second.len(), room.seated.get()), (8, 2, 10));
        drop((first, second));
        assert!(lock(&room.seats).by_holder.is_empty());
        assert_eq!(take("a").len(), 8);
    }

    #[test]
    fn a_replaced_key_that_its_root_has_revoked_makes_no_members() {
        let scratch = tempfile::tempdir().unwrap();
        let [top, own, next] = ["root", "own", "next"].map(|name| scratch.path().join(name));
        let root = CaDirectory::create(&top, &quick("root")).unwrap();
        let old = root.intermediate(&quick("own"), &own).unwrap();
        root.intermediate(&quick("next"), &next).unwrap();
        let open = || CaDirectory::open(&own).unwrap();
        let leaf = || ask(&open(), Applicant::vouched(quick("web")));
        let early = leaf();
        old.heartbeat(None, LONGEST_WAIT).unwrap();
        open().rotate(&next, LONGEST_WAIT).unwrap();
        old.heartbeat(Some(LONGEST_WAIT), LONGEST_WAIT).unwrap();
        let leaves = [early, leaf()];

        let members = || {
            let views = Views::new(open(), vec![top.join("ca.crl")], Metrics::new());
            let view = views.unwrap().current();
            (leaves.each_ref()).map(|leaf| visit(leaf, &room(), &view).is_member(&view))
        };
        assert_eq!(members(), [true, true]);
        (root.revoke(&[old.certificate().clone()], Default::default())).unwrap();
        assert_eq!(members(), [false, true]);
    }

    #[tokio::test]
    async fn an_expired_host_gets_no_seat_and_a_revoked_one_is_sent_away() {
        let scratch = tempfile::tempdir().unwrap();
        let at = |seconds| UnixTime::since_unix_epoch(Duration::from_secs(seconds));
        let (start, path) = (at(1_600_000_000), scratch.path().join("ca"));
        let root = quick("root").valid_between(start, at(4_000_000_000));
        let ca = CaDirectory::create(&path, &root).unwrap();
        let request = quick("old").valid_between(start, at(1_700_000_000));
        let out = scratch.path().join("old");
        let expired = ca.issue(&request, out, weftls_pki::file::Existing::Refuse);
        let leaf = ask(&ca, Applicant::vouched(quick("web")));
        let (room, latest) = (room(), || view(CaDirectory::open(&path).unwrap()));
        assert!(!visit(&expired.unwrap(), &room, &latest()).take_seat(&latest()));

        let seated = visit(&leaf, &room, &latest());
        assert!(seated.take_seat(&latest()));
        let is_dismissed = || {
            seated.review(&latest());
            tokio::time::timeout(Duration::ZERO, seated.dismissed.notified())
        };
        assert!(is_dismissed().await.is_err());
        ca.revoke(&[leaf], Default::default()).unwrap();
        assert!(is_dismissed().await.is_ok());
    }
}
