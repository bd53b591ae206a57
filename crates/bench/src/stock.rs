//! Plain rustls, as the baseline that the benchmarks and the demo compare weftls with.
//!
//! It gets the cipher suite that weftls prefers, and issues no tickets, so that neither costs it.

use std::sync::Arc;

use anyhow::Result;
use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{ALL_KX_GROUPS, cipher_suite, default_provider};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::TLS13;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, ServerConfig, WantsVerifier};
use weftls::{Builder, Group, Looma, Require};
use weftls_pki::{Identity, Trust};

/// A server that demands a client certificate from `clients`, if there are any.
pub(crate) fn server_config(
    identity: &Identity,
    clients: Option<&Trust>,
    group: Group,
) -> Result<ServerConfig> {
    let builder = server_builder(group)?;
    let builder = match clients {
        None => builder.with_no_client_auth(),
        Some(trust) => builder.with_client_cert_verifier(
            WebPkiClientVerifier::builder_with_provider(roots(trust)?, provider(group)).build()?,
        ),
    };
    let mut config = builder.with_cert_resolver(resolver(identity));
    config.send_tls13_tickets = 0;
    Ok(config)
}

pub(crate) fn client_config(
    identity: Option<&Identity>,
    servers: &Trust,
    group: Group,
) -> Result<ClientConfig> {
    let builder = client_builder(group)?.with_root_certificates(roots(servers)?);
    let mut config = match identity {
        None => builder.with_no_client_auth(),
        Some(identity) => builder.with_client_cert_resolver(resolver(identity)),
    };
    config.resumption = Resumption::disabled();
    Ok(config)
}

/// Each handshake issues one ticket, which is the least that keeps the client resuming.
pub(crate) fn allow_resumption(client: &mut ClientConfig, server: &mut ServerConfig) {
    client.resumption = Resumption::default();
    server.send_tls13_tickets = 1;
}

/// Classical TLS with every gain of weftls that is not Looma's, such as remembered chain signatures
/// and prepared key shares.
pub(crate) fn tuned_classical(builder: Builder) -> Builder {
    let classical = builder.require(Require::Any).groups([Group::X25519]);
    classical.looma(Looma::Off)
}

pub(crate) fn server_builder(group: Group) -> Result<ConfigBuilder<ServerConfig, WantsVerifier>> {
    Ok(ServerConfig::builder_with_provider(provider(group)).with_protocol_versions(&[&TLS13])?)
}

pub(crate) fn client_builder(group: Group) -> Result<ConfigBuilder<ClientConfig, WantsVerifier>> {
    Ok(ClientConfig::builder_with_provider(provider(group)).with_protocol_versions(&[&TLS13])?)
}

/// rustls's own version of the group, unless it has none, as with HQC.
fn provider(group: Group) -> Arc<CryptoProvider> {
    let ours = group.kx_group();
    let stock = ALL_KX_GROUPS
        .iter()
        .find(|stock| stock.name() == ours.name());
    Arc::new(CryptoProvider {
        cipher_suites: vec![cipher_suite::TLS13_AES_128_GCM_SHA256],
        kx_groups: vec![stock.copied().unwrap_or(ours)],
        ..default_provider()
    })
}

fn roots(trust: &Trust) -> Result<Arc<RootCertStore>> {
    let mut store = RootCertStore::empty();
    for root in trust.roots() {
        store.add(root.der().clone())?;
    }
    Ok(Arc::new(store))
}

fn resolver(identity: &Identity) -> Arc<SingleCertAndKey> {
    Arc::new(CertifiedKey::new(identity.chain().to_vec(), identity.signing_key()).into())
}
