//! An endpoint's connections to the service that distributes its batches.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, Resumption};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, PeerIncompatible, PeerMisbehaved,
    SignatureScheme,
};
use weftls_looma::ParameterSet;
use weftls_pki::Usage;

use crate::endpoint::{Endpoint, Shared};
use crate::resolver::Resolver;
use crate::verifier::{Verdict, Verifier, check_name, check_vouches_for_hosts};

impl Endpoint {
    /// A client configuration with this endpoint's identity, roots and algorithms, but not its access rule.
    ///
    /// The server's certificate must have `uri` if one is given, and else the connection's server
    /// name. Neither side uses Looma, so the service can spend no one-time key and add no batch.
    #[doc(hidden)]
    pub fn service_config(&self, uri: Option<String>) -> ClientConfig {
        let mut config = self.client_config();
        let verifier = ServiceVerifier {
            shared: self.shared.clone(),
            uri,
        };
        config
            .dangerous()
            .set_certificate_verifier(Arc::new(verifier));
        config.client_auth_cert_resolver =
            Arc::new(LongTermResolver(Resolver(self.shared.clone())));
        config.resumption = Resumption::disabled();
        config
    }
}

#[derive(Debug)]
struct ServiceVerifier {
    shared: Arc<Shared>,
    uri: Option<String>,
}

impl ServerCertVerifier for ServiceVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let chain = (self.shared)
            .verify_chain(leaf, intermediates, Usage::Server, now)
            .map_err(|error| Verdict::of_chain(error).report())?;
        match &self.uri {
            None => {
                check_vouches_for_hosts(&chain).map_err(Verdict::report)?;
                check_name(leaf, name)?;
            }
            Some(uri)
                if (chain.peer(leaf))
                    .is_ok_and(|it| it.identifying_uris().any(|own| own == uri)) => {}
            Some(uri) => {
                let reason = format!("the certificate is not for {uri}");
                return Err(Verdict::new(CertificateError::NotValidForName, reason).report());
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _message: &[u8],
        _leaf: &CertificateDer<'_>,
        _signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(PeerIncompatible::Tls12NotOfferedOrEnabled.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if !self.shared.schemes.contains(&signed.scheme) {
            return Err(PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme.into());
        }
        Verifier::new(self.shared.clone(), None).verify_tls13_signature(message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.shared.schemes.clone()
    }
}

/// Presents the usual certificate, with a key that declines Looma.
#[derive(Debug)]
struct LongTermResolver(Resolver);

impl ResolvesClientCert for LongTermResolver {
    fn resolve(&self, _names: &[&[u8]], schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let usual = self.0.resolve(&[], schemes)?;
        let key = Arc::new(LongTermKey(usual.key.clone()));
        Some(Arc::new(CertifiedKey::new(usual.cert.clone(), key)))
    }

    fn has_certs(&self) -> bool {
        self.0.has_certs()
    }
}

#[derive(Debug)]
struct LongTermKey(Arc<dyn rustls::sign::SigningKey>);

impl rustls::sign::SigningKey for LongTermKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn rustls::sign::Signer>> {
        let mut offered = offered.to_vec();
        offered.retain(|scheme| ParameterSet::from_code_point((*scheme).into()).is_none());
        self.0.choose_scheme(&offered)
    }

    fn algorithm(&self) -> rustls::SignatureAlgorithm {
        self.0.algorithm()
    }
}
