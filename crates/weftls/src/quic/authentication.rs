//! What a finished handshake established, and whether it still holds.

use std::io;
use std::sync::Arc;

use rustls::pki_types::{CertificateDer, UnixTime};

use crate::facts::Role;
use crate::handshake::{ConnectionInfo, Handshake};
use crate::moment::Moment;
use crate::refusal::HandshakeError;
use crate::shared::Shared;

/// How a QUIC connection was authenticated.
#[derive(Debug)]
pub struct Authentication {
    pub(super) shared: Arc<Shared>,
    pub(super) info: ConnectionInfo,
    pub(super) peer_chain: Vec<CertificateDer<'static>>,
    pub(super) peer_role: Role,
    pub(super) peer_signed_at: Moment,
    pub(super) certificate_generation: u64,
}

impl Authentication {
    /// Who is at the other end, and how the connection was secured.
    pub fn info(&self) -> &ConnectionInfo {
        &self.info
    }

    /// Fails once a new handshake would not give the same result.
    ///
    /// That is when the peer's chain has expired, is revoked, or has lost its root or its access
    /// rule, when our own certificate has been replaced, and when the peer has not signed for
    /// [`max_auth_age`](crate::Builder::max_auth_age). A QUIC connection can outlive all of those,
    /// so call this before each new stream.
    pub fn recheck(&self) -> Result<(), HandshakeError> {
        let shared = &self.shared;
        let now = UnixTime::now();
        Handshake::new(shared.clone(), Some(self.peer_role)).drive(|| {
            if let Some((leaf, rest)) = self.peer_chain.split_first() {
                let checked = shared.admit_and_report(leaf, rest, self.peer_role, now);
                checked.map_err(io::Error::other)?;
                if shared.is_too_old(self.peer_signed_at, shared.moment(now)) {
                    let age = humantime::format_duration(shared.policy.max_auth_age);
                    return Err(io::Error::other(format!(
                        "the last full handshake is over {age} old"
                    )));
                }
            }
            match shared.certificate_generation() == self.certificate_generation {
                true => Ok(()),
                false => Err(io::Error::other("our certificate has been replaced")),
            }
        })
    }
}
