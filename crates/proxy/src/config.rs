//! Everything that a process is asked to do, as plain data. Flags and files both produce it.

use std::sync::Arc;
use std::time::Duration;

use weftls::{Builder, Endpoint, Group, Looma, ParameterSet, Profile, Require};

use crate::access::Rule;
use crate::address::Address;
use crate::limits::Limits;
use crate::reload::{CredentialFiles, LoadError, Reloader};
use crate::server::Backend;
use crate::shared::{Kind, Protocol};
use crate::upstream::Upstream;

/// What a [`Supervisor`](crate::Supervisor) runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The identity and the roots that all routes share.
    pub credentials: Arc<CredentialFiles>,
    /// How that identity signs.
    pub signing: Signing,
    /// The policy for connections that belong to no route, such as those to KeyDist.
    pub policy: Policy,
    /// The listeners, and where each leads.
    pub routes: Vec<Route>,
    /// Where to serve health and metrics.
    pub status: Option<Address>,
    /// How often to reload without a signal.
    pub timed_reload: Option<Duration>,
    /// How long a drain waits for open connections. The default is five minutes.
    pub shutdown_timeout: Duration,
    /// What this process has in common with its successors, such as the path of its file.
    ///
    /// On Linux, a process of the same user and service may start on its addresses while it runs,
    /// and any may while it drains. With none, its addresses are its own until it exits.
    pub service: Option<String>,
    /// Takes addresses over from a running weftls of the same user, whatever its `service`.
    pub take_over: bool,
}

impl Config {
    /// No routes yet, and the default settings.
    pub fn new(credentials: impl Into<Arc<CredentialFiles>>) -> Self {
        Self {
            credentials: credentials.into(),
            signing: Signing::default(),
            policy: Policy::default(),
            routes: Vec::new(),
            status: None,
            timed_reload: None,
            shutdown_timeout: Duration::from_secs(300),
            service: None,
            take_over: false,
        }
    }

    /// Whether a reload from `other` to this would change nothing.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        let times = |it: &Self| (it.timed_reload, it.shutdown_timeout);
        Arc::ptr_eq(&self.credentials, &other.credentials)
            && times(self) == times(other)
            && self.routes.len() == other.routes.len()
            && self
                .routes
                .iter()
                .zip(&other.routes)
                .all(|(a, b)| a.is_same(b))
    }

    /// Reads the credentials, and starts the endpoint whose keys the routes share.
    pub fn load(&self) -> Result<Reloader, LoadError> {
        Reloader::new(CredentialFiles::clone(&self.credentials), |credentials| {
            (self.policy).build(self.signing.apply(Endpoint::builder(credentials)))
        })
    }
}

/// The settings that go with a process's keys. Those left out have [`Builder`]'s defaults.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Signing {
    /// See [`Builder::profile`].
    pub profile: Option<Profile>,
    /// See [`Builder::looma`].
    pub looma: Option<Looma>,
    /// See [`Builder::looma_set`].
    pub looma_set: Option<ParameterSet>,
    /// See [`Builder::pin_core`].
    pub pin_core: Option<usize>,
    /// See [`weftls::clones::declare_never_cloned`].
    pub never_cloned: bool,
}

impl Signing {
    fn apply(&self, builder: Builder) -> Builder {
        if self.never_cloned {
            weftls::clones::declare_never_cloned();
        }
        let builder = self.profile.into_iter().fold(builder, Builder::profile);
        let builder = self.looma.into_iter().fold(builder, Builder::looma);
        let builder = self.looma_set.into_iter().fold(builder, Builder::looma_set);
        self.pin_core.into_iter().fold(builder, Builder::pin_core)
    }
}

/// Which peers and algorithms a route accepts. The default is any peer under the roots, with
/// everything post-quantum.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Policy {
    /// A peer has to match one of these, so an empty list admits nobody. `None` admits anyone.
    pub rules: Option<Vec<Rule>>,
    /// A server asks for no certificate, and so admits anyone.
    pub admit_anonymous: bool,
    /// A client presents no certificate.
    pub anonymous: bool,
    /// A client lets `rules` alone identify the server, whatever its name.
    pub ignore_server_name: bool,
    /// See [`Builder::require`].
    pub require: Require,
    /// See [`Builder::groups`]. With none, the default ones are used.
    pub groups: Vec<Group>,
    /// See [`Builder::resumption`].
    pub resumption: bool,
    /// See [`Builder::max_auth_age`].
    pub max_auth_age: Option<Duration>,
    /// See [`Endpoint::with_alpn`].
    pub alpn: Vec<String>,
}

impl Policy {
    pub(crate) fn build(&self, builder: Builder) -> Result<Endpoint, weftls::Error> {
        let mut builder = builder
            .client_auth(!self.admit_anonymous)
            .anonymous(self.anonymous)
            .check_server_name(!self.ignore_server_name)
            .require(self.require)
            .resumption(self.resumption);
        builder = self
            .max_auth_age
            .into_iter()
            .fold(builder, Builder::max_auth_age);
        if !self.groups.is_empty() {
            builder = builder.groups(self.groups.clone());
        }
        if let Some(rules) = self.rules.clone() {
            builder = builder.admit(move |peer| rules.iter().any(|rule| rule.matches(peer)));
        }
        Ok(builder.build()?.with_alpn(&self.alpn))
    }
}

/// One listener, and where its connections go.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Route {
    /// Tells it from the others of its role in logs, status and metrics. A lone route needs none.
    pub name: Option<String>,
    /// Where it listens.
    pub listen: Address,
    /// Which side is encrypted, and the targets.
    pub role: Role,
    /// What it understands of the bytes that it carries.
    pub protocol: Protocol,
    /// Which peers it accepts.
    pub policy: Policy,
    /// Its timeouts and bounds.
    pub limits: Limits,
    /// Resets open connections whose peer a reload has revoked or left without a rule or a root.
    pub disconnect_revoked: bool,
    /// Where it was written, such as a file and a line. Its errors start with this.
    pub origin: Option<String>,
}

impl Route {
    /// A route with the default policy and limits.
    pub fn new(listen: Address, role: Role) -> Self {
        Self {
            name: None,
            listen,
            role,
            protocol: Protocol::Tcp,
            policy: Policy::default(),
            limits: Limits::default(),
            disconnect_revoked: true,
            origin: None,
        }
    }

    /// Its view of the endpoint that holds the `keys`.
    pub(crate) fn endpoint(&self, keys: &Endpoint) -> Result<Endpoint, weftls::Error> {
        match self.protocol {
            Protocol::Tcp => self.policy.build(keys.view().announce_close_timeout(true)),
            #[cfg(feature = "http")]
            Protocol::Http => Ok(self
                .policy
                .build(keys.view())?
                .with_alpn(["h2", "http/1.1"])),
        }
    }

    /// Whether the two differ at most in where they were written.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        let origin = other.origin.clone();
        Self {
            origin,
            ..self.clone()
        } == *other
    }

    /// How a message names it.
    pub(crate) fn title(&self) -> String {
        match &self.name {
            Some(name) => format!("[{}.{name}]", self.role.kind().role()),
            None => "the route".into(),
        }
    }
}

/// What a [`Route`] does with a connection, and the targets over which it spreads them.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Role {
    /// Accepts TLS and forwards plaintext.
    Server(Vec<Backend>),
    /// Accepts QUIC and forwards each stream as plaintext.
    QuicServer(Vec<Backend>),
    /// Accepts plaintext on loopback or a unix socket, and forwards it encrypted.
    Client(Vec<Upstream>),
    /// The same on any address, so that plaintext may cross the network.
    ExposedClient(Vec<Upstream>),
}

impl Role {
    pub(crate) fn kind(&self) -> Kind {
        match self {
            Self::Server(_) => Kind::Server,
            Self::QuicServer(_) => Kind::QuicServer,
            Self::Client(_) | Self::ExposedClient(_) => Kind::Client,
        }
    }
}

/// How many routes a process may have.
pub const MAX_ROUTES: usize = 4096;
