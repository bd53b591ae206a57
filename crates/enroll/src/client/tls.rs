//! TLS to a server that is yet to be judged, as in RFC 7030, section 4.1.1.
//!
//! A newcomer has only a hash of the root, and a host that has slept has only an old root. So the
//! handshake proves no more than that the server holds its certificate's key. `Service::open`
//! judges that certificate before anything but a public request is sent.
//!
//! There is no Looma and no resumption: a renewal has to prove the certificate's own key.

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};
use weftls::Group;
use weftls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use weftls::rustls::crypto::{CryptoProvider, aws_lc_rs};
use weftls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use weftls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use weftls::rustls::{self, CertificateError, DigitallySignedStruct, SignatureScheme};
use weftls::tokio_rustls::TlsConnector;
use weftls_http::Connection;
use weftls_pki::{Algorithm, Identity, PublicKey};

/// Returns the connection, and the chain that the caller must judge.
pub(super) async fn connect_unjudged(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    name: &ServerName<'static>,
    identity: Option<&Identity>,
) -> io::Result<(Connection, Vec<CertificateDer<'static>>)> {
    let provider = CryptoProvider {
        kx_groups: GROUPS.map(Group::kx_group).into(),
        ..aws_lc_rs::default_provider()
    };
    let builder = rustls::ClientConfig::builder_with_provider(Arc::new(provider))
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(OnlyPossession));
    let mut config = match identity {
        Some(identity) => {
            let key = CertifiedKey::new(identity.chain().to_vec(), identity.signing_key());
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key)))
        }
        None => builder.with_no_client_auth(),
    };
    config.resumption = rustls::client::Resumption::disabled();

    let connector = TlsConnector::from(Arc::new(config));
    let stream = connector.connect(name.clone(), stream).await?;
    let chain = stream.get_ref().1.peer_certificates();
    let chain = chain.unwrap_or_default().to_vec();
    Ok((Connection::over(stream).await?, chain))
}

#[derive(Debug)]
struct OnlyPossession;

impl ServerCertVerifier for OnlyPossession {
    fn verify_server_cert(
        &self,
        _leaf: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _message: &[u8],
        _leaf: &CertificateDer<'_>,
        _signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOfferedOrEnabled.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = PublicKey::of_certificate(leaf).map_err(|_| CertificateError::BadEncoding)?;
        match key.verify(signed.scheme, message, signed.signature()) {
            Ok(()) => Ok(HandshakeSignatureValid::assertion()),
            Err(_) => Err(CertificateError::BadSignature.into()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let schemes = Algorithm::ALL
            .iter()
            .flat_map(|algorithm| algorithm.tls_schemes());
        schemes.copied().collect()
    }
}

/// A token is a secret worth recording, so the key exchange is always post-quantum.
const GROUPS: [Group; 7] = [
    Group::X25519MLKEM768,
    Group::SECP256R1MLKEM768,
    Group::SECP384R1MLKEM1024,
    Group::MLKEM768,
    Group::MLKEM1024,
    Group::X25519_MLKEM768_HQC1,
    Group::X25519_HQC1,
];

#[cfg(test)]
mod tests {
    use weftls::tokio_rustls::TlsAcceptor;
    use weftls_pki::{Authority, Request};

    use super::*;

    /// The service shows its certificate to everyone, so only the signature sets it apart.
    #[tokio::test]
    async fn a_server_has_to_hold_the_key_of_its_certificate() {
        let ca = Authority::generate("root", Algorithm::Ed25519).unwrap();
        let request = Request::new("ca").algorithm(Algorithm::Ed25519);
        let [real, thief] = [(); 2].map(|()| ca.issue(&request).unwrap());
        for (signer, is_accepted) in [(&real, true), (&thief, false)] {
            let key = CertifiedKey::new(real.chain().to_vec(), signer.signing_key());
            let config =
                rustls::ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
                    .with_safe_default_protocol_versions()
                    .unwrap()
                    .with_no_client_auth()
                    .with_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
            let acceptor = TlsAcceptor::from(Arc::new(config));
            let (near, far) = tokio::io::duplex(1 << 16);
            let serving = acceptor.accept(far);
            let name = ServerName::try_from("ca").unwrap();
            let (_server, client) = tokio::join!(serving, connect_unjudged(near, &name, None));
            assert_eq!(client.is_ok(), is_accepted);
        }
    }
}
