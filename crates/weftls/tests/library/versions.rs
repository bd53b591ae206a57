//! TLS 1.3 alone, even in a program whose rustls has TLS 1.2.

use std::sync::Arc;

use weftls::pki::{Algorithm, Authority, Request};
use weftls::rustls::crypto::aws_lc_rs::default_provider;
use weftls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use weftls::rustls::version::TLS12;
use weftls::rustls::{ClientConfig, ProtocolVersion, RootCertStore, ServerConfig};
use weftls::{Credentials, Endpoint, Looma, Require};

use crate::support::{End, Side, connect_bare};

#[test]
fn no_configuration_of_ours_speaks_tls_1_2() {
    // With classical keys and no demands, nothing but the version stands in the way.
    let ca = Authority::generate("root", Algorithm::EcdsaP256).unwrap();
    let request = Request::new("server").algorithm(Algorithm::EcdsaP256);
    let identity = ca.issue(&request).unwrap();
    let key = CertifiedKey::new(identity.chain().to_vec(), identity.signing_key());
    let builder = Endpoint::builder(Credentials::new(ca.trust()).identity(identity));
    let ours = Side::new((builder.require(Require::Any).looma(Looma::Off)).client_auth(false));

    let provider = Arc::new(default_provider());
    let client = || ClientConfig::builder_with_provider(provider.clone());
    let server = || ServerConfig::builder_with_provider(provider.clone());
    let mut roots = RootCertStore::empty();
    roots.add(ca.root().der().clone()).unwrap();
    let old = Side {
        client: (client().with_protocol_versions(&[&TLS12]).unwrap())
            .with_root_certificates(roots)
            .with_no_client_auth()
            .into(),
        server: (server().with_protocol_versions(&[&TLS12]).unwrap())
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(key)))
            .into(),
        ..ours.clone()
    };
    let configured = Side {
        client: (ours.endpoint)
            .configure_client(client().with_safe_default_protocol_versions().unwrap())
            .into(),
        server: (ours.endpoint)
            .configure_server(server().with_safe_default_protocol_versions().unwrap())
            .into(),
        ..ours.clone()
    };

    let version = |side| connect_bare(side, side).1[0].protocol_version();
    assert_eq!(version(&old), Some(ProtocolVersion::TLSv1_2));
    for side in [&ours, &configured] {
        assert_eq!(version(side), Some(ProtocolVersion::TLSv1_3));
        for (client, server) in [(side, &old), (&old, side)] {
            let (mut client, mut server) = (End::client(client, "server"), End::server(server));
            let mut flight = client.exchange(&[]);
            while !flight.is_empty() {
                flight = client.exchange(&server.exchange(&flight));
            }
            assert!(client.connection.is_handshaking() && server.connection.is_handshaking());
        }
    }
}
