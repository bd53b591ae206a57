//! The tokio listener.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use weftls::Endpoint;

use crate::support::*;

/// Serves each client its own name.
async fn greeter(endpoint: &Endpoint) -> std::net::SocketAddr {
    let mut listener = endpoint.listen(TcpListener::bind("127.0.0.1:0").await.unwrap());
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        loop {
            let mut accepted = listener.accept().await;
            let name = accepted
                .info()
                .peer()
                .unwrap()
                .common_name()
                .unwrap()
                .to_owned();
            accepted.write_all(name.as_bytes()).await.unwrap();
            accepted.shutdown().await.unwrap();
        }
    });
    address
}

async fn greeting(endpoint: &Endpoint, address: std::net::SocketAddr) -> std::io::Result<String> {
    let tcp = TcpStream::connect(address).await?;
    let (mut stream, _) = endpoint.connect("server".try_into().unwrap(), tcp).await?;
    let mut text = String::new();
    stream.read_to_string(&mut text).await.map(|_| text)
}

#[tokio::test]
async fn refused_and_idle_clients_keep_nobody_out() {
    let pki = Pki::new();
    let (client, server) = pki.pair(|builder| builder);
    let address = greeter(&server.endpoint).await;
    let foreign = Side::of(pki.credentials(&Pki::new().identity("client")));
    assert!(greeting(&foreign.endpoint, address).await.is_err());
    let mut idle = Vec::new();
    for _ in 0..100 {
        idle.push(TcpStream::connect(address).await.unwrap());
    }
    assert_eq!(greeting(&client.endpoint, address).await.unwrap(), "client");
    assert!(
        idle[0].try_read(&mut [0]).is_err(),
        "it has not timed out yet"
    );
}

#[tokio::test]
async fn application_protocols_belong_to_the_clone_that_set_them() {
    let (client, server) = Pki::new().pair(|builder| builder);
    let address = greeter(&server.endpoint.with_alpn(["h2"])).await;
    assert!(
        greeting(&client.endpoint.with_alpn(["h2"]), address)
            .await
            .is_ok()
    );
    assert!(
        greeting(&client.endpoint.with_alpn(["imap"]), address)
            .await
            .is_err()
    );
    assert!(greeting(&client.endpoint, address).await.is_ok());
}
