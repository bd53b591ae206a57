//! A QUIC echo server that knows who is speaking, and a client for it.

use anyhow::{Context, Result};
use weftls::{Endpoint, quic::quinn};

#[tokio::main]
async fn main() -> Result<()> {
    let endpoint = Endpoint::from_files("tls.crt", "tls.key", "ca.crt")?;
    let any_port = "127.0.0.1:0".parse()?;
    let server = quinn::Endpoint::server(endpoint.quic_server_config(&[b"echo"]), any_port)?;
    let address = server.local_addr()?;
    tokio::spawn(echo_once(endpoint.clone(), server));

    let config = endpoint.quic_client_config(&[b"echo"]);
    let socket = std::net::UdpSocket::bind(any_port)?;
    let runtime = std::sync::Arc::new(quinn::TokioRuntime);
    let client = quinn::Endpoint::new(
        weftls::quic::client_endpoint_config(),
        None,
        socket,
        runtime,
    )?;
    let connection = client.connect_with(config, address, "localhost")?.await?;
    let (mut send, mut receive) = connection.open_bi().await?;
    send.write_all(b"hello").await?;
    send.finish()?;
    println!("{}", String::from_utf8(receive.read_to_end(1024).await?)?);
    Ok(())
}

async fn echo_once(endpoint: Endpoint, server: quinn::Endpoint) -> Result<()> {
    let (connection, authentication) = endpoint
        .quic_accept(server.accept().await.context("closed")?)
        .await?;
    let name = authentication
        .info()
        .peer()
        .and_then(|peer| peer.common_name());
    let (mut send, mut receive) = connection.accept_bi().await?;
    send.write_all(format!("{} said: ", name.unwrap_or("someone")).as_bytes())
        .await?;
    tokio::io::copy(&mut receive, &mut send).await?;
    send.finish()?;
    connection.closed().await;
    Ok(())
}
