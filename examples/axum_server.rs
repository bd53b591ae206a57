//! An axum server that greets each caller by the name in its certificate.

use axum::extract::ConnectInfo;
use axum::{Router, routing::get};
use weftls::{ConnectionInfo, Endpoint};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:8443".into());
    let endpoint = Endpoint::from_files("tls.crt", "tls.key", "ca.crt")?;
    let listener = endpoint.listen(tokio::net::TcpListener::bind(address).await?);
    println!("listening on {}", listener.local_addr()?);

    let app = Router::new().route("/", get(greet));
    axum::serve(
        listener,
        app.into_make_service_with_connect_info::<ConnectionInfo>(),
    )
    .await?;
    Ok(())
}

async fn greet(ConnectInfo(info): ConnectInfo<ConnectionInfo>) -> String {
    let name = info
        .peer()
        .and_then(|peer| peer.common_name())
        .unwrap_or("nameless");
    format!("hello {name}, you signed with {}\n", info.peer_auth())
}
