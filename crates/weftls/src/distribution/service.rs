//! An endpoint's connections to the service that distributes its batches.

use std::sync::Arc;

use rustls::client::Resumption;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, PeerIncompatible, SignatureScheme,
};
use weftls_pki::{PublicKey, Usage};

use crate::checks::{Verdict, check_name, check_vouches_for_hosts};
use crate::endpoint::Endpoint;
use crate::facts::{Auth, note};
use crate::resolver::Resolver;
use crate::shared::Shared;

pub(super) fn client_config(endpoint: &Endpoint, uri: Option<String>) -> ClientConfig {
    let mut config = endpoint.client_config();
    let verifier = ServiceVerifier {
        shared: endpoint.shared.clone(),
        uri,
    };
    config
        .dangerous()
        .set_certificate_verifier(Arc::new(verifier));
    config.client_auth_cert_resolver = Arc::new(Resolver::without_looma(endpoint.shared.clone()));
    config.resumption = Resumption::disabled();
    config.cert_compressors.clear();
    config.cert_decompressors.clear();
    config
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
            .verify_path(leaf, intermediates, Usage::Server, now)
            .map_err(|error| Verdict::of_chain(error).report())?;
        match &self.uri {
            None => {
                check_vouches_for_hosts(&chain).map_err(Verdict::report)?;
                check_name(leaf, name)?;
            }
            Some(uri)
                if (chain.peer(leaf))
                    .is_ok_and(|peer| peer.identifying_uris().any(|own| own == uri)) => {}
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
        (self.shared.check_plain_signature(message, leaf, signed)).map_err(Verdict::report)?;
        let key = PublicKey::of_certificate(leaf).ok();
        note(|facts| facts.peer_auth = key.map_or(Auth::None, |key| Auth::Key(key.algorithm())));
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.shared.schemes.clone()
    }
}
