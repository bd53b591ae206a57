//! Tells the operator about a peer whose clock is far from ours.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use rustls::pki_types::CertificateDer;
use weftls_looma::{Clock, OwnerId};
use weftls_pki::Certificate;

/// When the next warning is due, in seconds of the monotonic clock. Peers are spread over the
/// slots by their keys, so that a busy one does not hide the others.
pub(crate) struct ClockWarnings([AtomicU64; 64]);

impl ClockWarnings {
    pub(crate) fn new() -> Self {
        Self([const { AtomicU64::new(0) }; _])
    }

    /// `leaf` is the peer's verified certificate, if it has one.
    pub(crate) fn check(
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
        let slot = &self.0[usize::from(owner.as_bytes()[0]) % self.0.len()];
        let now = clock.monotonic().as_secs();
        let postpone = |due| (due <= now).then_some(now + INTERVAL_SECONDS);
        if slot.fetch_update(Relaxed, Relaxed, postpone).is_ok() {
            tracing::warn!(
                peer = peer.map(|it| it.subject()),
                peer_clock = utc(theirs),
                own_clock = utc(ours),
                "the peer's clock is {} s {direction} ours; check both clocks, because Looma \
                 is used only while they are within about three minutes",
                apart.as_secs(),
            );
        }
    }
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
