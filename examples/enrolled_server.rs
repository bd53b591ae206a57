//! A server whose certificate comes from `weftls ca serve`, and is renewed for as long as it runs.
//!
//! Its arguments are the CA's address, a token file and the address to listen on.

use axum::Router;
use axum::routing::get;
use weftls_enroll::client::Client;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [ca, token, address] = &arguments[..] else {
        anyhow::bail!("usage: enrolled_server CA TOKEN_FILE LISTEN");
    };
    let ca = Client::builder(ca, "identity").token_file(token).start()?;
    let endpoint = weftls::Endpoint::builder(ca.credentials()?).build()?;
    let _renewal = ca.keep_fresh(&endpoint)?;

    let listener = endpoint.listen(tokio::net::TcpListener::bind(address).await?);
    println!("listening on {}", listener.local_addr()?);
    axum::serve(
        listener,
        Router::new().route("/", get("hello from the fleet\n")),
    )
    .await?;
    Ok(())
}
