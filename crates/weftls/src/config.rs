//! Assembles rustls configurations from an endpoint's resolver, verifier, codec and session store.

use std::sync::Arc;

use rustls::client::Resumption;
use rustls::compress::CompressionCache;
use rustls::crypto::CryptoProvider;
use rustls::server::NoServerSessionStorage;
use rustls::{ClientConfig, ConfigBuilder, ServerConfig, WantsVerifier};

use crate::endpoint::Endpoint;
use crate::error::Error;
use crate::facts::Role;
#[cfg(feature = "tokio")]
use crate::kept::Dialler;
use crate::kx::{self, Group};
use crate::omission::Lease;
use crate::policy::{Looma, Require};
use crate::resolver::Resolver;
use crate::resumption::{ClientSessions, ServerSessions};
use crate::verifier::Verifier;
use crate::{hello, suites};

impl Endpoint {
    /// A configuration for accepting connections.
    pub fn server_config(&self) -> ServerConfig {
        let groups = self.shared.groups.iter().copied();
        let provider = CryptoProvider {
            kx_groups: groups.map(hello::server_group).collect(),
            ..CryptoProvider::clone(&self.provider)
        };
        let mut config = self.configure_server(
            ServerConfig::builder_with_provider(Arc::new(provider))
                .with_protocol_versions(&[&rustls::version::TLS13])
                .expect("the builder leaves at least one TLS 1.3 suite and group"),
        );
        // Most clients put AES-256 first, and its SHA-384 slows the whole handshake.
        config.ignore_client_order = true;
        config.alpn_protocols = self.alpn.to_vec();
        config
    }

    /// A configuration for making connections.
    pub fn client_config(&self) -> ClientConfig {
        self.client_parts(self.provider.clone()).0
    }

    /// Adds this endpoint's authentication to a server configuration that you build yourself.
    ///
    /// Cipher suites and groups stay yours, whatever the endpoint requires:
    /// [`try_configure_server`](Self::try_configure_server) checks them. The result speaks only
    /// TLS 1.3, with this endpoint's suites and groups if yours have none for that version.
    pub fn configure_server(
        &self,
        builder: ConfigBuilder<ServerConfig, WantsVerifier>,
    ) -> ServerConfig {
        let shared = &self.shared;
        if shared.policy.admit.is_some() && !shared.policy.client_auth {
            tracing::warn!(
                "this server asks for no certificate, so its access rule is never applied"
            );
        }
        let lease = self.lease(Role::Server);
        let verifier = Arc::new(Verifier::new(shared.clone(), lease.clone()));
        let mut config = self
            .only_tls13(builder)
            .with_client_cert_verifier(verifier.clone())
            .with_cert_resolver(Arc::new(Resolver::new(shared.clone(), lease.clone())));
        config.session_storage = Arc::new(NoServerSessionStorage {});
        if shared.resumption {
            let sessions = ServerSessions::new(shared.clone(), config.time_provider.clone());
            config.ticketer = verifier.report_to(sessions);
            config.send_tls13_tickets = ServerSessions::TICKETS;
        } else {
            config.send_tls13_tickets = 0;
        }
        if let Some(lease) = lease {
            config.cert_compressors.insert(0, lease.codec());
            config.cert_decompressors.insert(0, lease.codec());
            config.cert_compression_cache = Arc::new(CompressionCache::Disabled);
        }
        config
    }

    /// Adds this endpoint's authentication to a client configuration that you build yourself.
    ///
    /// Cipher suites and groups stay yours, whatever the endpoint requires:
    /// [`try_configure_client`](Self::try_configure_client) checks them. Allow only TLS 1.3:
    /// a server that chooses TLS 1.2 is refused.
    pub fn configure_client(
        &self,
        builder: ConfigBuilder<ClientConfig, WantsVerifier>,
    ) -> ClientConfig {
        self.authenticate_client(builder).0
    }

    /// Like [`configure_server`](Self::configure_server), but fails if the builder has a group or
    /// a cipher suite that the endpoint's requirement or profile rules out.
    pub fn try_configure_server(
        &self,
        builder: ConfigBuilder<ServerConfig, WantsVerifier>,
    ) -> Result<ServerConfig, Error> {
        self.check_provider(builder.crypto_provider())?;
        Ok(self.configure_server(builder))
    }

    /// Like [`configure_client`](Self::configure_client), but fails if the builder has a group or
    /// a cipher suite that the endpoint's requirement or profile rules out.
    pub fn try_configure_client(
        &self,
        builder: ConfigBuilder<ClientConfig, WantsVerifier>,
    ) -> Result<ClientConfig, Error> {
        self.check_provider(builder.crypto_provider())?;
        Ok(self.configure_client(builder))
    }

    #[cfg(feature = "tokio")]
    pub(crate) fn dialler(&self, provider: Arc<CryptoProvider>) -> Dialler {
        let (config, sessions) = self.client_parts(provider);
        Dialler::new(config, self.shared.resumption.then_some(sessions))
    }

    /// Our own client configuration on `provider`, and its session store.
    fn client_parts(&self, provider: Arc<CryptoProvider>) -> (ClientConfig, Arc<ClientSessions>) {
        let (mut config, sessions) = self.authenticate_client(
            ClientConfig::builder_with_provider(provider)
                .with_protocol_versions(&[&rustls::version::TLS13])
                .expect("the builder leaves at least one TLS 1.3 suite and group"),
        );
        config.kx_selector = &kx::ShareSelector;
        config.alpn_protocols = self.alpn.to_vec();
        (config, sessions)
    }

    fn authenticate_client(
        &self,
        builder: ConfigBuilder<ClientConfig, WantsVerifier>,
    ) -> (ClientConfig, Arc<ClientSessions>) {
        let shared = &self.shared;
        let lease = self.lease(Role::Client);
        let verifier = Arc::new(Verifier::new(shared.clone(), lease.clone()));
        let mut config = builder
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone())
            .with_client_cert_resolver(Arc::new(Resolver::new(shared.clone(), lease.clone())));
        let sessions = ClientSessions::new(shared.clone(), config.time_provider.clone());
        let sessions = verifier.report_to(sessions);
        config.resumption = Resumption::store(sessions.clone());
        if let Some(lease) = lease {
            config.cert_compressors.insert(0, lease.codec());
            config.cert_decompressors.insert(0, lease.codec());
            config.cert_compression_cache = Arc::new(CompressionCache::Disabled);
        }
        (config, sessions)
    }

    /// rustls has TLS 1.2 if any crate in the program asks for it, and then allows it by default. A
    /// server that asks for no certificate has no callback in which to refuse it.
    fn only_tls13(
        &self,
        builder: ConfigBuilder<ServerConfig, WantsVerifier>,
    ) -> ConfigBuilder<ServerConfig, WantsVerifier> {
        let nobody = Arc::new(rustls::server::ResolvesServerCertUsingSni::new());
        let given = builder.with_no_client_auth().with_cert_resolver(nobody);
        let on = |provider: &Arc<CryptoProvider>| {
            ServerConfig::builder_with_details(provider.clone(), given.time_provider.clone())
                .with_protocol_versions(&[&rustls::version::TLS13])
        };
        on(given.crypto_provider())
            .or_else(|_| on(&self.provider))
            .expect("the builder leaves at least one TLS 1.3 suite and group")
    }

    fn lease(&self, own_role: Role) -> Option<Arc<Lease>> {
        let is_hybrid = self.shared.policy.looma == Looma::Hybrid;
        is_hybrid.then(|| Arc::new(Lease::new(self.shared.instance.clone(), own_role)))
    }

    fn check_provider(&self, provider: &CryptoProvider) -> Result<(), Error> {
        let policy = &self.shared.policy;
        for name in provider.kx_groups.iter().map(|group| group.name()) {
            match Group::from_named(name) {
                Some(group) => policy.check_group(group)?,
                None if policy.require == Require::Any => {}
                None => {
                    let reason = format!("group {name:?} is unknown and needs `require any`");
                    return Err(Error::Conflict(reason));
                }
            }
        }
        let Some(profile) = policy.profile else {
            return Ok(());
        };
        let allowed: Vec<_> = suites::for_profile(Some(profile))
            .iter()
            .map(|suite| suite.suite())
            .collect();
        let mut suites = provider.cipher_suites.iter().map(|suite| suite.suite());
        match suites.find(|suite| !allowed.contains(suite)) {
            Some(suite) => Err(Error::Conflict(format!(
                "profile {profile} forbids {suite:?}"
            ))),
            None => Ok(()),
        }
    }
}
