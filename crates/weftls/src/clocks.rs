//! What peers' clocks say: a warning for the operator, and the time that our hellos state.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::{Duration, SystemTime};

use rustls::pki_types::CertificateDer;
use weftls_looma::{Clock, Instance, OwnerId, may_borrow_clock};
use weftls_pki::Certificate;

/// Times are in seconds of our monotonic clock. A lost update costs nothing, so there is no lock.
pub(crate) struct PeerClocks {
    /// When the next warning is due. Peers are spread over the slots by their keys, so that a busy
    /// one does not hide the others.
    warnings: [AtomicU64; 64],
    /// How far ahead of the monotonic clock a peer's is. Of recent peers, it is the one nearest to
    /// our time of day, so one wrong peer among right ones changes nothing.
    nearest: AtomicI64,
    nearest_heard: AtomicU64,
}

impl PeerClocks {
    pub(crate) fn new() -> Self {
        Self {
            warnings: [const { AtomicU64::new(0) }; _],
            nearest: AtomicI64::new(NOT_HEARD),
            nearest_heard: AtomicU64::new(0),
        }
    }

    /// The time to state in a hello, which anyone can read.
    ///
    /// A clock's error would mark all of its hellos. So we state our peers' time if it is near
    /// enough to ours for Looma. If not, a time in the far future makes servers sign with
    /// their certificates' keys.
    pub(crate) fn for_hello(&self, instance: &Instance) -> SystemTime {
        let clock = instance.clock();
        let (ours, lead) = (clock.wall(), self.nearest.load(Relaxed));
        if lead == NOT_HEARD {
            return ours;
        }
        let theirs = clock.monotonic().as_secs().saturating_add_signed(lead);
        let theirs = SystemTime::UNIX_EPOCH + Duration::from_secs(theirs);
        match may_borrow_clock(ours, theirs) {
            true if instance.accepts_looma() => theirs,
            // We have just had to refuse a batch, perhaps for having stated a time that is not ours.
            true => ours,
            false => SystemTime::UNIX_EPOCH + WITHHELD,
        }
    }

    /// Notes the clock of a peer that has authenticated.
    pub(crate) fn hear(&self, clock: &dyn Clock, theirs: SystemTime) {
        let now = clock.monotonic().as_secs();
        let lead = |time: SystemTime| {
            let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH);
            since_1970.unwrap_or_default().as_secs() as i64 - now as i64
        };
        let (ours, theirs) = (lead(clock.wall()), lead(theirs));
        let is_nearer = ours.abs_diff(theirs) < ours.abs_diff(self.nearest.load(Relaxed));
        if is_nearer || now >= self.nearest_heard.load(Relaxed) + RECENT_SECONDS {
            self.nearest.store(theirs, Relaxed);
            self.nearest_heard.store(now, Relaxed);
        }
    }

    /// Tells the operator if a peer's clock is far from ours. `leaf` is its verified certificate.
    pub(crate) fn warn(
        &self,
        clock: &dyn Clock,
        theirs: SystemTime,
        leaf: Option<&CertificateDer<'_>>,
    ) {
        let ours = clock.wall();
        let (apart, direction) = match theirs.duration_since(ours) {
            Ok(apart) => (apart, "ahead of"),
            Err(behind) => (behind.duration(), "behind"),
        };
        if apart < WORTH_A_WARNING {
            return;
        }
        let peer = leaf.and_then(|leaf| Certificate::from_der(leaf).ok());
        let owner = OwnerId::from_spki(peer.as_ref().map_or(&[], Certificate::spki));
        let slot = &self.warnings[usize::from(owner.as_bytes()[0]) % self.warnings.len()];
        let now = clock.monotonic().as_secs();
        let postpone = |due| (due <= now).then_some(now + INTERVAL_SECONDS);
        if slot.fetch_update(Relaxed, Relaxed, postpone).is_ok() {
            tracing::warn!(
                peer = peer.map(|peer| peer.subject()),
                peer_clock = utc(theirs),
                own_clock = utc(ours),
                "the peer's clock is {} s {direction} ours; check both clocks, because Looma \
                 is used only while they are within about three minutes",
                apart.as_secs(),
            );
        }
    }
}

/// Whether a hello's time only says that its client's clock is wrong.
pub(crate) fn is_withheld(stated: SystemTime) -> bool {
    stated >= SystemTime::UNIX_EPOCH + WITHHELD
}

fn utc(time: SystemTime) -> String {
    const YEAR_10000: Duration = Duration::from_secs(253_402_300_800);
    match time.duration_since(SystemTime::UNIX_EPOCH) {
        Ok(since) if since < YEAR_10000 => humantime::format_rfc3339_seconds(time).to_string(),
        _ => "out of range".to_owned(),
    }
}

/// The least difference at which a signer may fall back on its certificate's key.
const WORTH_A_WARNING: Duration = Duration::from_secs(180);
const INTERVAL_SECONDS: u64 = 60;
const RECENT_SECONDS: u64 = 60 * 60;
const NOT_HEARD: i64 = i64::MIN;
/// In the year 2225. It is the same for every client, so it tells none from another.
const WITHHELD: Duration = Duration::from_secs(60 << 27);
