//! Fetches a URL with hyper.

use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let url = std::env::args()
        .nth(1)
        .unwrap_or("https://localhost:8443/".into());
    let endpoint = weftls::Endpoint::from_files("tls.crt", "tls.key", "ca.crt")?;
    let connector = hyper_rustls::HttpsConnectorBuilder::new()
        .with_tls_config(endpoint.client_config())
        .https_only()
        .enable_http1()
        .build();
    let client: Client<_, String> = Client::builder(TokioExecutor::new()).build(connector);

    let body = client.get(url.parse()?).await?.collect().await?.to_bytes();
    print!("{}", String::from_utf8_lossy(&body));
    Ok(())
}
