//! The state that an endpoint's configurations share.

use std::fmt;
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwap;
use rustls::SignatureScheme;
use rustls::pki_types::UnixTime;
use weftls_looma::Instance;
use weftls_os::ForkLocal;
use weftls_os::sync::lock;

use crate::clocks::PeerClocks;
use crate::credentials::{Credentials, Loaded, check_presentable};
use crate::error::Error;
use crate::hints::Hints;
use crate::kx::Group;
use crate::leaves::Leaves;
use crate::moment::Moment;
use crate::policy::Policy;
use crate::signing::SigningOptions;
use crate::subscribers::Subscribers;
use crate::token::client::KnownServers;
use crate::token::server::KnownClients;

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

impl Shared {
    pub(crate) fn start(
        credentials: Credentials,
        instance: Arc<Instance>,
        policy: Policy,
        signing: SigningOptions,
        groups: &[Group],
        resumption: bool,
    ) -> Result<Self, Error> {
        let loaded = Loaded::new(credentials, &policy, &signing, &instance, None)?;
        Ok(Self {
            schemes: policy.long_term_schemes(),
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
        })
    }

    pub(crate) fn view(
        &self,
        policy: Policy,
        groups: &[Group],
        resumption: bool,
    ) -> Result<Self, Error> {
        if (policy.looma, policy.profile) != (self.policy.looma, self.policy.profile) {
            let reason = "a view cannot change the Looma mode or the profile";
            return Err(Error::Conflict(reason.into()));
        }
        check_presentable(&self.loaded.load().presenters, &policy)?;
        Ok(Self {
            schemes: policy.long_term_schemes(),
            policy,
            groups: groups.to_vec(),
            resumption,
            instance: self.instance.clone(),
            loaded: self.loaded.clone(),
            hints: self.hints.clone(),
            known_servers: self.known_servers.clone(),
            known_clients: self.known_clients.clone(),
            leaves: self.leaves.clone(),
            peer_clocks: self.peer_clocks.clone(),
            subscribers: self.subscribers.clone(),
            signing: self.signing.clone(),
            reloading: self.reloading.clone(),
        })
    }

    pub(crate) fn reload(&self, credentials: Credentials) -> Result<(), Error> {
        let _one_at_a_time = lock(self.reloading.get(|_| Mutex::default()));
        let previous = self.loaded.load_full();
        let loaded = Loaded::new(
            credentials,
            &self.policy,
            &self.signing,
            &self.instance,
            Some(&previous),
        )?;
        self.loaded.store(Arc::new(loaded));
        self.subscribers
            .tell(|subscriber| subscriber.records_changed());
        Ok(())
    }

    pub(crate) fn certificate_generation(&self) -> u64 {
        self.loaded.load().generation
    }

    pub(crate) fn moment(&self, wall: UnixTime) -> Moment {
        let monotonic = self.instance.clock().monotonic();
        Moment { monotonic, wall }
    }

    /// Whether a signature is too old to stand for its peer.
    pub(crate) fn is_too_old(&self, signed_at: Moment, now: Moment) -> bool {
        signed_at.age_at(now) >= self.policy.max_auth_age
    }
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("looma", &self.policy.looma)
            .field("require", &self.policy.require)
            .finish_non_exhaustive()
    }
}
