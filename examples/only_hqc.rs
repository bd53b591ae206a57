//! Adds HQC to a rustls configuration that keeps its own certificates and verifier.

use std::net::TcpStream;

use weftls::rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use weftls::rustls::{ClientConfig, ClientConnection, RootCertStore, crypto::aws_lc_rs};

fn main() -> anyhow::Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:8443".into());
    let mut provider = aws_lc_rs::default_provider();

    // This line is all that changes, on a server too.
    provider.kx_groups = vec![weftls::Group::X25519_HQC1.kx_group()];

    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file("ca.crt")?)?;
    let chain = CertificateDer::pem_file_iter("tls.crt")?.collect::<Result<_, _>>()?;
    let config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_client_auth_cert(chain, PrivateKeyDer::from_pem_file("tls.key")?)?;

    let mut connection = ClientConnection::new(config.into(), "localhost".try_into()?)?;
    connection.complete_io(&mut TcpStream::connect(address)?)?;
    println!("agreed on {:?}", connection.negotiated_key_exchange_group());
    Ok(())
}
