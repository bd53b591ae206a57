//! Adds Looma to a rustls configuration that keeps its own provider, suites and groups.

use std::net::TcpStream;

use weftls::rustls::{ClientConfig, ClientConnection, crypto::aws_lc_rs, version::TLS13};

fn main() -> anyhow::Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:8443".into());
    let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_protocol_versions(&[&TLS13])?;

    // These two lines replace `with_root_certificates` and `with_client_auth_cert`.
    let endpoint = weftls::Endpoint::from_files("tls.crt", "tls.key", "ca.crt")?;
    let config = endpoint.configure_client(builder);

    let mut connection = ClientConnection::new(config.into(), "localhost".try_into()?)?;
    let mut handshake = endpoint.handshake();
    handshake.drive(|| connection.complete_io(&mut TcpStream::connect(address)?))?;
    println!(
        "the server signed with {}",
        handshake.finish(&connection)?.peer_auth()
    );
    Ok(())
}
