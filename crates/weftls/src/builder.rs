//! Collects an endpoint's settings and checks that they agree.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use weftls_looma::{Clock, Instance, Mode, ParameterSet};
use weftls_pki::Certificate;

use crate::credentials::Credentials;
use crate::endpoint::Endpoint;
use crate::error::Error;
use crate::kx::Group;
use crate::policy::{Admit, Looma, Policy, Profile, Require};
use crate::shared::Shared;
use crate::signing::SigningOptions;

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
}

/// The settings of an [`Endpoint`], from [`Endpoint::builder`].
#[must_use]
pub struct Builder {
    keys: Keys,
    looma: Option<Looma>,
    groups: Option<Vec<Group>>,
    require: Require,
    profile: Option<Profile>,
    resumption: bool,
    client_auth: bool,
    check_server_name: bool,
    anonymous: bool,
    announces_close_timeout: bool,
    admit: Option<Admit>,
    admit_is_required: bool,
    defers_client_chain: bool,
    max_auth_age: Duration,
    clock: Option<Arc<dyn Clock>>,
    signing: SigningOptions,
}

impl Builder {
    fn new(keys: Keys) -> Self {
        Self {
            keys,
            looma: None,
            groups: None,
            require: Require::default(),
            profile: None,
            resumption: false,
            client_auth: true,
            check_server_name: true,
            anonymous: false,
            announces_close_timeout: false,
            admit: None,
            admit_is_required: false,
            defers_client_chain: false,
            max_auth_age: Duration::from_secs(60 * 60),
            clock: None,
            signing: SigningOptions::default(),
        }
    }

    /// Sets the Looma mode. The default is [`Looma::Hybrid`].
    pub fn looma(mut self, looma: Looma) -> Self {
        self.looma = Some(looma);
        self
    }

    /// Sets the one-time keys' size. The default is compact under a 128-bit key, and else full.
    pub fn looma_set(mut self, set: ParameterSet) -> Self {
        self.signing.set = Some(set);
        self
    }

    /// Sets the key exchange groups. A client sends a share for the first.
    ///
    /// The default is X25519MLKEM768, then the other standard ML-KEM groups, then, under
    /// [`Require::Any`], the classical ones. A rustls server picks an ML-KEM group whenever both
    /// sides list one, so list none on the client to be sure of HQC.
    pub fn groups(mut self, groups: impl IntoIterator<Item = Group>) -> Self {
        self.groups = Some(groups.into_iter().collect());
        self
    }

    /// Sets how much has to be post-quantum. The default is [`Require::Pq`].
    pub fn require(mut self, require: Require) -> Self {
        self.require = require;
        self
    }

    /// Allows only a profile's algorithms.
    pub fn profile(mut self, profile: Profile) -> Self {
        self.profile = Some(profile);
        self
    }

    /// Allows session resumption, which is off by default.
    ///
    /// A session resumes only while its certificate chain would still be accepted: expiry,
    /// revocation, the roots and [`admit`](Self::admit) are all checked again. It also ends at
    /// [`max_auth_age`](Self::max_auth_age).
    pub fn resumption(mut self, allow: bool) -> Self {
        self.resumption = allow;
        self
    }

    /// Sets how long one handshake signature may stand for a peer. The default is an hour.
    ///
    /// That long after a full handshake, its sessions stop resuming, however often they have been
    /// resumed since, and `quic::Authentication::recheck` fails. Open connections are not closed.
    pub fn max_auth_age(mut self, age: Duration) -> Self {
        self.max_auth_age = age;
        self
    }

    /// Sets whether a server demands client certificates, as it does by default.
    ///
    /// Without them a server admits anyone: [`admit`](Self::admit) has nothing to look at.
    pub fn client_auth(mut self, demand: bool) -> Self {
        self.client_auth = demand;
        self
    }

    /// Sets whether a client checks the server's name, as it does by default.
    ///
    /// SPIFFE certificates have no such name. Without the check, [`admit`](Self::admit) has to
    /// identify the server, and [`build`](Self::build) insists on it.
    pub fn check_server_name(mut self, check: bool) -> Self {
        self.check_server_name = check;
        self
    }

    /// Presents no certificate, even if the credentials hold one. Only a client can do without.
    pub fn anonymous(mut self, anonymous: bool) -> Self {
        self.anonymous = anonymous;
        self
    }

    /// Tells peers that we reset a half-closed connection once our own side of it stalls.
    ///
    /// This is for a proxy, which has to do that itself. A peer that waits on us then needs no
    /// timer of its own. See [`ConnectionInfo::peer_has_close_timeout`](crate::ConnectionInfo).
    pub fn announce_close_timeout(mut self, announce: bool) -> Self {
        self.announces_close_timeout = announce;
        self
    }

    /// Accepts only peers whose certificate passes `rule`, as client and as server.
    ///
    /// The rule runs inside the handshake, after the chain has been checked but before the peer
    /// has proved that it holds the key. It should be quick and have no side effects. A server
    /// with [`client_auth`](Self::client_auth) off never runs it, and logs a warning.
    /// [`admit_only`](Self::admit_only) makes that an error.
    pub fn admit(mut self, rule: impl Fn(&Certificate) -> bool + Send + Sync + 'static) -> Self {
        self.admit = Some(Box::new(rule));
        self
    }

    /// Like [`admit`](Self::admit), but [`build`](Self::build) fails if any peer could get past
    /// the rule, which is when [`client_auth`](Self::client_auth) is off.
    pub fn admit_only(
        mut self,
        rule: impl Fn(&Certificate) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.admit_is_required = true;
        self.admit(rule)
    }

    /// Pins the thread that prepares one-time keys to a core.
    pub fn pin_core(mut self, core: usize) -> Self {
        self.signing.pin_core = Some(core);
        self
    }

    /// Declares that the certificate's key signs slowly, as one in an HSM or a KMS does.
    ///
    /// LULA and SLH-DSA keys always count as slow. Looma keeps a deep reserve of batches for a
    /// slow key. When it has to sign a handshake all the same, because the reserve is dry or the
    /// peer has no Looma, a tokio worker first hands its tasks to another thread. Where tokio
    /// cannot do that, or 32 such signatures are under way, the handshake is refused.
    pub fn slow_key(mut self, slow: bool) -> Self {
        self.signing.slow = slow;
        self
    }

    /// Starts the endpoint, and waits for its first batch of one-time keys.
    ///
    /// That takes some milliseconds, plus one signature by the certificate's key.
    pub fn build(self) -> Result<Endpoint, Error> {
        let looma = match (self.profile, self.looma) {
            (None, looma) => looma.unwrap_or_default(),
            (Some(_), None | Some(Looma::Off)) => Looma::Off,
            (Some(profile), Some(_)) => {
                return conflict(format!("profile {profile} forbids Looma"));
            }
        };
        if let (Some(profile), Require::Any | Require::PqKex) = (self.profile, self.require) {
            return conflict(format!("profile {profile} needs `require pq`"));
        }
        if !self.check_server_name && self.admit.is_none() {
            return conflict("without the server name check, a rule has to identify the server");
        }
        if self.admit_is_required && !self.client_auth {
            return conflict("without client certificates, a server cannot apply the access rule");
        }
        let rests_on_chain = looma != Looma::Off || self.resumption || self.admit.is_some();
        if self.defers_client_chain && rests_on_chain {
            return conflict("Looma, resumption and access rules need the client's chain checked");
        }
        if self.max_auth_age < Duration::from_secs(1) {
            return conflict("a handshake has to count for at least a second");
        }
        let policy = Policy {
            looma,
            require: self.require,
            profile: self.profile,
            client_auth: self.client_auth,
            check_server_name: self.check_server_name,
            anonymous: self.anonymous,
            announces_close_timeout: self.announces_close_timeout,
            admit: self.admit,
            defers_client_chain: self.defers_client_chain,
            max_auth_age: self.max_auth_age,
        };
        let groups = checked_groups(self.groups, &policy)?;
        let shared = match self.keys {
            Keys::Own(credentials) => {
                let mode = match looma {
                    Looma::Hybrid => Mode::Hybrid,
                    Looma::Dual | Looma::Off => Mode::Dual,
                };
                let instance = match self.clock {
                    Some(clock) => Instance::with_clock(mode, clock),
                    None => Instance::new(mode),
                };
                Shared::start(
                    credentials,
                    instance,
                    policy,
                    self.signing,
                    &groups,
                    self.resumption,
                )
            }
            Keys::Of(other) => other.shared.view(policy, &groups, self.resumption),
        };
        shared.map(Endpoint::new)
    }
}

/// Settings that are not for applications.
pub trait BuilderExt {
    /// Makes a server accept a client with any chain or none, and check only its signature.
    ///
    /// This is for a CA, which judges the chain by its own records.
    fn danger_defer_client_chain(self, defer: bool) -> Builder;

    /// Gives Looma, and the ages of sessions, clocks that a test can move.
    fn clock(self, clock: Arc<dyn Clock>) -> Builder;
}

impl BuilderExt for Builder {
    fn danger_defer_client_chain(mut self, defer: bool) -> Builder {
        self.defers_client_chain = defer;
        self
    }

    fn clock(mut self, clock: Arc<dyn Clock>) -> Builder {
        self.clock = Some(clock);
        self
    }
}

fn checked_groups(chosen: Option<Vec<Group>>, policy: &Policy) -> Result<Vec<Group>, Error> {
    let Some(chosen) = chosen else {
        let standard = Group::STANDARD.iter().copied();
        return Ok(standard
            .filter(|group| policy.check_group(*group).is_ok())
            .collect());
    };
    if chosen.is_empty() {
        return conflict("the list of key exchange groups is empty");
    }
    let mut distinct = Vec::new();
    for group in chosen {
        policy.check_group(group)?;
        if !distinct.contains(&group) {
            distinct.push(group);
        }
    }
    Ok(distinct)
}

/// Whether an endpoint loads keys and roots of its own, or shares another's.
enum Keys {
    Own(Credentials),
    Of(Endpoint),
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").finish_non_exhaustive()
    }
}

fn conflict<T>(reason: impl Into<String>) -> Result<T, Error> {
    Err(Error::Conflict(reason.into()))
}
