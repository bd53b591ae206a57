//! Whether a session's peer is still welcome.

use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::time_provider::TimeProvider;

use crate::facts::Role;
use crate::moment::Moment;
use crate::shared::Shared;

/// What both stores judge a session by.
#[derive(Debug)]
pub(super) struct Judge {
    pub(super) shared: Arc<Shared>,
    /// The configuration's, so that sessions and full handshakes go by the same time.
    pub(super) time: Arc<dyn TimeProvider>,
}

impl Judge {
    pub(super) fn now(&self) -> Option<Moment> {
        Some(self.shared.moment(self.time.current_time()?))
    }

    /// A certificate that forbids Looma wants its key to sign for every connection.
    pub(super) fn may_resume(&self, chain: &[CertificateDer<'_>], role: Role, now: Moment) -> bool {
        let shared = &self.shared;
        chain.split_first().is_some_and(|(leaf, rest)| {
            shared.admit_peer(leaf, rest, role, now.wall).is_ok()
                && shared
                    .leaves
                    .read(leaf)
                    .is_ok_and(|leaf| !leaf.forbids_looma)
        })
    }
}
