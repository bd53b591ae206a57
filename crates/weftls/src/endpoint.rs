//! The handle that an application holds, and the state that its configurations share.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, io};

use arc_swap::ArcSwap;
use rustls::SignatureScheme;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, UnixTime};
use weftls_looma::{Instance, Stats};
use weftls_os::ForkLocal;
use weftls_pki::Usage;

use crate::builder::{Builder, Keys};
use crate::clocks::PeerClocks;
use crate::credentials::{Credentials, Loaded, check_presentable};
use crate::distribution::Subscribers;
use crate::error::{Error, HandshakeError};
use crate::handshake::Handshake;
use crate::hints::Hints;
use crate::kx::{self, Group};
use crate::leaves::Leaves;
use crate::policy::Policy;
use crate::signing::SigningOptions;
use crate::suites;
use crate::token::client::KnownServers;
use crate::token::server::KnownClients;
use crate::verifier::{self, Role};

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
    pub(crate) configs: Arc<crate::stream::Configs>,
}

impl Endpoint {
    /// An endpoint with the default settings: mutual TLS that is post-quantum throughout.
    pub fn from_files(
        cert: impl AsRef<Path>,
        key: impl AsRef<Path>,
        roots: impl AsRef<Path>,
    ) -> Result<Self, Error> {
        Self::builder(Credentials::from_files(cert, key, roots)?).build()
    }

    /// Starts on an endpoint with other settings.
    pub fn builder(credentials: Credentials) -> Builder {
        Builder::new(Keys::Own(credentials))
    }

    /// Starts on an endpoint that shares this one's certificates, roots and one-time keys, but
    /// has rules of its own. It costs no thread and little memory.
    ///
    /// The Looma settings and the profile are this endpoint's, and cannot be changed. **All else
    /// starts from the defaults,** the access rule included. A [`reload`](Self::reload) of either
    /// endpoint reaches both. A session made with one never resumes with the other.
    pub fn view(&self) -> Builder {
        let policy = &self.shared.policy;
        let builder = Builder::new(Keys::Of(self.clone())).looma(policy.looma);
        policy.profile.into_iter().fold(builder, Builder::profile)
    }

    pub(crate) fn start(
        credentials: Credentials,
        instance: Arc<Instance>,
        policy: Policy,
        signing: SigningOptions,
        groups: &[Group],
        resumption: bool,
    ) -> Result<Self, Error> {
        let loaded = Loaded::new(credentials, &policy, &signing, &instance, None)?;
        Ok(Self::new(Shared {
            schemes: verifier::long_term_schemes(&policy),
            policy,
            groups: groups.to_vec(),
            resumption,
            instance,
            loaded: Arc::new(ArcSwap::from_pointee(loaded)),
            hints: Arc::default(),
            known_servers: Arc::new(KnownServers::new()),
            known_clients: Arc::new(KnownClients::new()),
            leaves: Arc::new(Leaves::new()),
            peer_clocks: Arc::new(PeerClocks::new()),
            subscribers: Arc::default(),
            signing: Arc::new(signing),
            reloading: Arc::new(ForkLocal::new(Mutex::default())),
        }))
    }

    pub(crate) fn start_view(
        &self,
        policy: Policy,
        groups: &[Group],
        resumption: bool,
    ) -> Result<Self, Error> {
        let base = &self.shared;
        if (policy.looma, policy.profile) != (base.policy.looma, base.policy.profile) {
            let reason = "a view cannot change the Looma mode or the profile";
            return Err(Error::Conflict(reason.into()));
        }
        check_presentable(&base.loaded.load().presenters, &policy)?;
        Ok(Self::new(Shared {
            schemes: verifier::long_term_schemes(&policy),
            policy,
            groups: groups.to_vec(),
            resumption,
            instance: base.instance.clone(),
            loaded: base.loaded.clone(),
            hints: base.hints.clone(),
            known_servers: base.known_servers.clone(),
            known_clients: base.known_clients.clone(),
            leaves: base.leaves.clone(),
            peer_clocks: base.peer_clocks.clone(),
            subscribers: base.subscribers.clone(),
            signing: base.signing.clone(),
            reloading: base.reloading.clone(),
        }))
    }

    fn new(shared: Shared) -> Self {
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
                .map(|it| it.as_ref().to_vec())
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
    /// new key this blocks as [`Builder::build`] does, while the old key goes on serving.
    pub fn reload(&self, credentials: Credentials) -> Result<(), Error> {
        let shared = &self.shared;
        let _one_at_a_time = shared
            .reloading
            .get(|_| Mutex::default())
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let previous = shared.loaded.load_full();
        let loaded = Loaded::new(
            credentials,
            &shared.policy,
            &shared.signing,
            &shared.instance,
            Some(&previous),
        )?;
        shared.loaded.store(Arc::new(loaded));
        shared
            .subscribers
            .tell(|subscriber| subscriber.records_changed());
        Ok(())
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

    /// Drops every one-time key and prepared key share. Call it after restoring a memory snapshot.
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

/// What an endpoint's verifiers, resolvers and session stores have in common.
pub(crate) struct Shared {
    pub(crate) policy: Policy,
    pub(crate) groups: Vec<Group>,
    /// The long-term signature schemes that the policy accepts.
    pub(crate) schemes: Vec<SignatureScheme>,
    pub(crate) resumption: bool,

    // The rest is shared with every view.
    pub(crate) instance: Arc<Instance>,
    pub(crate) loaded: Arc<ArcSwap<Loaded>>,
    pub(crate) hints: Arc<Hints>,
    pub(crate) known_servers: Arc<KnownServers>,
    pub(crate) known_clients: Arc<KnownClients>,
    pub(crate) leaves: Arc<Leaves>,
    pub(crate) peer_clocks: Arc<PeerClocks>,
    pub(crate) subscribers: Arc<Subscribers>,
    signing: Arc<SigningOptions>,
    reloading: Arc<ForkLocal<Mutex<()>>>,
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("looma", &self.policy.looma)
            .field("require", &self.policy.require)
            .finish_non_exhaustive()
    }
}
