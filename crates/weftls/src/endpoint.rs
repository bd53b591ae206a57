//! The handle that an application holds.

use std::sync::Arc;
use std::{fmt, io};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, UnixTime};
use weftls_looma::Stats;
use weftls_pki::Usage;

use crate::credentials::Credentials;
use crate::error::Error;
use crate::facts::Role;
use crate::handshake::Handshake;
#[cfg(feature = "tokio")]
use crate::kept::Configs;
use crate::refusal::HandshakeError;
use crate::shared::Shared;
use crate::{kx, suites};

/// One party to post-quantum TLS, as server, as client or both.
///
/// Make one for each identity in a process and clone it freely. Clones, and the configurations
/// made from them, share the one-time keys and caches, and follow every [`reload`](Self::reload).
/// Background work stops when the last of them is dropped.
#[derive(Clone)]
pub struct Endpoint {
    pub(crate) shared: Arc<Shared>,
    pub(crate) provider: Arc<CryptoProvider>,
    pub(crate) alpn: Arc<[Vec<u8>]>,
    #[cfg(feature = "tokio")]
    pub(crate) configs: Arc<Configs>,
}

impl Endpoint {
    pub(crate) fn new(shared: Shared) -> Self {
        let provider = CryptoProvider {
            cipher_suites: suites::for_profile(shared.policy.profile),
            kx_groups: shared.groups.iter().map(|group| group.kx_group()).collect(),
            ..rustls::crypto::aws_lc_rs::default_provider()
        };
        Self {
            shared: Arc::new(shared),
            provider: Arc::new(provider),
            alpn: Arc::default(),
            #[cfg(feature = "tokio")]
            configs: Arc::default(),
        }
    }

    /// A clone whose configurations and connections negotiate these application protocols.
    #[must_use]
    pub fn with_alpn(&self, protocols: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        Self {
            alpn: protocols
                .into_iter()
                .map(|protocol| protocol.as_ref().to_vec())
                .collect(),
            #[cfg(feature = "tokio")]
            configs: Arc::default(),
            ..self.clone()
        }
    }

    /// Starts watching a handshake that you drive yourself, to learn how it was authenticated.
    pub fn handshake(&self) -> Handshake {
        Handshake::new(self.shared.clone(), None)
    }

    /// Replaces the certificates, keys, roots and revocation lists, together or not at all.
    ///
    /// Every configuration made from this endpoint follows, and open connections stay. With a
    /// new key this blocks as [`Builder::build`](crate::Builder::build) does, while the old key
    /// goes on serving.
    pub fn reload(&self, credentials: Credentials) -> Result<(), Error> {
        self.shared.reload(credentials)
    }

    /// A number that grows when a reload replaces our own certificates, and not for other changes.
    ///
    /// A connection that was made under an earlier one still speaks for the old certificate.
    pub fn certificate_generation(&self) -> u64 {
        self.shared.certificate_generation()
    }

    /// Fails unless the present roots, revocation lists and access rule admit a peer's chain.
    ///
    /// Use it after a reload, to find the open connections that should end. `usage` is the peer's
    /// role, and `time` is when the chain has to be valid. The server's name is not checked.
    pub fn recheck_peer(
        &self,
        chain: &[CertificateDer<'_>],
        usage: Usage,
        time: UnixTime,
    ) -> Result<(), HandshakeError> {
        let role = if usage == Usage::Client {
            Role::Client
        } else {
            Role::Server
        };
        let checked = || match chain.split_first() {
            Some((leaf, rest)) => self.shared.admit_and_report(leaf, rest, role, time),
            None if usage == Usage::Client && !self.shared.policy.client_auth => Ok(()),
            None => Err(rustls::Error::NoCertificatesPresented),
        };
        self.handshake()
            .drive(|| checked().map_err(io::Error::other))
    }

    /// Drops every one-time key and prepared key share.
    pub fn discard_keys(&self) {
        self.shared.instance.discard_keys();
        kx::discard_prepared();
    }

    /// Looma's counters and the depth of its pool.
    pub fn stats(&self) -> Stats {
        self.shared.instance.stats()
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shared.fmt(f)
    }
}
