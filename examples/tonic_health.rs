//! A gRPC service that sees who calls it, and a client for it.

use tonic::service::InterceptorLayer;
use tonic::transport::{Channel, Server};
use tonic::{Request, Status};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use weftls::{ConnectionInfo, Endpoint};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let endpoint = Endpoint::from_files("tls.crt", "tls.key", "ca.crt")?;

    let tcp = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("https://localhost:{}", tcp.local_addr()?.port());
    let server = Server::builder()
        .layer(InterceptorLayer::new(log_caller))
        .add_service(tonic_health::server::health_reporter().1);
    tokio::spawn(server.serve_with_incoming(endpoint.with_alpn(["h2"]).listen(tcp)));

    let connector = hyper_rustls::HttpsConnectorBuilder::new()
        .with_tls_config(endpoint.client_config())
        .https_only()
        .enable_http2()
        .build();
    let channel = Channel::from_shared(url)?
        .connect_with_connector(connector)
        .await?;
    let reply = HealthClient::new(channel)
        .check(HealthCheckRequest::default())
        .await?;
    println!("status {:?}", reply.get_ref().status());
    Ok(())
}

fn log_caller(request: Request<()>) -> Result<Request<()>, Status> {
    let peer = request.extensions().get().and_then(ConnectionInfo::peer);
    println!(
        "called by {}",
        peer.ok_or(Status::unauthenticated("no certificate"))?
            .subject()
    );
    Ok(request)
}
