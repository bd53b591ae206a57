//! Session stores that decide again, before each resumption, whether the peer is still welcome.
//!
//! A session that no longer passes is not offered or not accepted, so the handshake goes on as a
//! full one and the verifier has the last word.

use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::time_provider::TimeProvider;

pub(crate) use self::client::ClientSessions;
pub(crate) use self::server::ServerSessions;
use crate::endpoint::Shared;
use crate::verifier::Role;

mod client;
mod encoding;
mod server;

/// A reading of both clocks, so that neither a step nor a suspension can stretch an age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment {
    monotonic: Duration,
    wall: UnixTime,
}

impl Moment {
    pub(crate) fn new(shared: &Shared, wall: UnixTime) -> Self {
        let monotonic = shared.instance.clock().monotonic();
        Self { monotonic, wall }
    }

    /// Whether a signature from this moment is too old to stand for the peer at `now`.
    pub(crate) fn is_too_old(self, now: Self, shared: &Shared) -> bool {
        // The wall clock is read in whole seconds, which can add up to one.
        let by_wall = now.wall.as_secs().saturating_sub(self.wall.as_secs() + 1);
        let by_monotonic = now.monotonic.saturating_sub(self.monotonic);
        by_monotonic.max(Duration::from_secs(by_wall)) >= shared.policy.max_auth_age
    }
}

/// What both stores judge a session by.
#[derive(Debug)]
struct Judge {
    shared: Arc<Shared>,
    /// The configuration's, so that sessions and full handshakes go by the same time.
    time: Arc<dyn TimeProvider>,
}

impl Judge {
    fn now(&self) -> Option<Moment> {
        Some(Moment::new(&self.shared, self.time.current_time()?))
    }

    /// A certificate that forbids Looma wants its key to sign for every connection.
    fn may_resume(&self, chain: &[CertificateDer<'_>], role: Role, now: Moment) -> bool {
        let shared = &self.shared;
        chain.split_first().is_some_and(|(leaf, rest)| {
            shared.admit_peer(leaf, rest, role, now.wall).is_ok()
                && shared.leaves.read(leaf).is_ok_and(|it| !it.forbids_looma)
        })
    }
}
