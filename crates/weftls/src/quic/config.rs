//! The parts of quinn's configurations that start a TLS session for each connection.

use std::sync::Arc;

use quinn::crypto::rustls::QuicServerConfig;
use quinn::crypto::{self, Keys, UnsupportedVersion};
use quinn::{ConnectError, ConnectionId, TokenMemoryCache, TokenStore};
use quinn_proto::transport_parameters::TransportParameters;
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256;
use rustls::pki_types::ServerName;
use rustls::quic::{ClientConnection, ServerConnection, Version};
use rustls::version::TLS13;

use super::padding::Padding;
use super::session::Session;
use crate::endpoint::Endpoint;
use crate::facts::Role;
use crate::handshake::Handshake;
use crate::kept::Dialler;
use crate::shared::Shared;

pub(super) struct ServerCrypto {
    shared: Arc<Shared>,
    tls: Arc<rustls::ServerConfig>,
    initial: Arc<QuicServerConfig>,
}

impl ServerCrypto {
    pub(super) fn new(endpoint: &Endpoint, protocols: &[&[u8]]) -> Self {
        let mut tls = server_tls(endpoint);
        // Under a profile our own order has to win. A client lists AES-128 because rustls makes it,
        // but will refuse that suite if we choose it.
        tls.ignore_client_order = endpoint.shared.policy.profile.is_some();
        tls.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
        Self {
            shared: endpoint.shared.clone(),
            tls: Arc::new(tls),
            initial: initial_protection(endpoint),
        }
    }
}

impl crypto::ServerConfig for ServerCrypto {
    fn initial_keys(&self, version: u32, id: &ConnectionId) -> Result<Keys, UnsupportedVersion> {
        self.initial.initial_keys(version, id)
    }

    fn retry_tag(&self, version: u32, id: &ConnectionId, packet: &[u8]) -> [u8; 16] {
        self.initial.retry_tag(version, id, packet)
    }

    fn start_session(
        self: Arc<Self>,
        version: u32,
        parameters: &TransportParameters,
    ) -> Box<dyn crypto::Session> {
        let tls =
            ServerConnection::new(self.tls.clone(), KEY_LABELS, encode(parameters)).expect(USABLE);
        let handshake = Handshake::new(self.shared.clone(), Some(Role::Client));
        Session::start(&self.shared, tls.into(), handshake, &self.initial, version)
    }
}

pub(super) struct ClientCrypto {
    shared: Arc<Shared>,
    dialler: Dialler,
    initial: Arc<QuicServerConfig>,
    padding: Padding,
    pub(super) tokens: Arc<TokenMemoryCache>,
}

impl ClientCrypto {
    pub(super) fn new(endpoint: &Endpoint, protocols: &[&[u8]]) -> Self {
        let provider = with_aes_128(&endpoint.provider);
        Self {
            shared: endpoint.shared.clone(),
            padding: Padding::new(&provider.kx_groups),
            dialler: endpoint.with_alpn(protocols).dialler(provider),
            initial: initial_protection(endpoint),
            tokens: Arc::default(),
        }
    }

    /// Whether quinn will send a token. Its store cannot peek, so this takes one and puts it back.
    fn has_token(&self, server_name: &str) -> bool {
        let token = self.tokens.take(server_name);
        token
            .map(|token| self.tokens.insert(server_name, token))
            .is_some()
    }
}

impl crypto::ClientConfig for ClientCrypto {
    fn start_session(
        self: Arc<Self>,
        version: u32,
        server_name: &str,
        parameters: &TransportParameters,
    ) -> Result<Box<dyn crypto::Session>, ConnectError> {
        crypto::ServerConfig::initial_keys(&*self.initial, version, &ConnectionId::new(&[]))?;
        let name = ServerName::try_from(server_name.to_owned())
            .map_err(|_| ConnectError::InvalidServerName(server_name.to_owned()))?;
        let mut parameters = encode(parameters);
        if !self.has_token(server_name) {
            self.padding.append(&self.shared, &mut parameters);
        }
        let mut handshake = Handshake::new(self.shared.clone(), Some(Role::Server));
        let config = self.dialler.next_config();
        // Only making a key share can fail, and quinn has no error for that.
        let tls = handshake
            .watch(|| ClientConnection::new(config, KEY_LABELS, name, parameters))
            .map_err(|_| ConnectError::EndpointStopping)?;
        Ok(Session::start(
            &self.shared,
            tls.into(),
            handshake,
            &self.initial,
            version,
        ))
    }
}

/// quinn's own protection of Initial and Retry packets, which both sides borrow.
///
/// It is AES-128 under keys that anyone can work out, so it is outside any profile's rules.
fn initial_protection(endpoint: &Endpoint) -> Arc<QuicServerConfig> {
    Arc::new(server_tls(endpoint).try_into().expect(USABLE))
}

fn server_tls(endpoint: &Endpoint) -> rustls::ServerConfig {
    let provider = with_aes_128(endpoint.server_config().crypto_provider());
    let builder = rustls::ServerConfig::builder_with_provider(provider);
    endpoint.configure_server(builder.with_protocol_versions(&[&TLS13]).expect(USABLE))
}

/// rustls starts no QUIC connection unless this suite is listed. Where a profile has left it out,
/// it comes last, and the session refuses to go on if it is chosen.
fn with_aes_128(provider: &CryptoProvider) -> Arc<CryptoProvider> {
    let mut provider = provider.clone();
    if !provider.cipher_suites.contains(&TLS13_AES_128_GCM_SHA256) {
        provider.cipher_suites.push(TLS13_AES_128_GCM_SHA256);
    }
    Arc::new(provider)
}

fn encode(parameters: &TransportParameters) -> Vec<u8> {
    let mut encoded = Vec::new();
    parameters.write(&mut encoded);
    encoded
}

const USABLE: &str = "the configuration has TLS 1.3, AES-128, a group and no early data";
/// The versions that quinn speaks differ only in their Initial and Retry packets.
const KEY_LABELS: Version = Version::V1;
