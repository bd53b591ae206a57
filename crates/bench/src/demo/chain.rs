//! Five HTTP services on loopback, each of which calls the next over a new TLS connection.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper::service::service_fn;
use hyper::{Request, Response, header};
use hyper_util::rt::TokioIo;
use rustls::{ClientConfig, ServerConfig};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub(super) const USER: &str = "user";
pub(super) const SERVICES: [&str; 5] = ["gateway", "orders", "billing", "ledger", "audit"];

/// One party's configurations.
pub(super) struct Tls {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
}

impl Tls {
    pub(super) fn new(server: ServerConfig, client: ClientConfig) -> Self {
        Self {
            acceptor: Arc::new(server).into(),
            connector: Arc::new(client).into(),
        }
    }
}

/// The services run until the runtime ends.
pub(super) struct Chain(Hop);

impl Chain {
    /// `tls` supplies the configurations of each service, and of the user.
    pub(super) async fn start(mut tls: impl FnMut(&str) -> Result<Tls>) -> Result<Self> {
        let mut callee = None;
        for name in SERVICES.into_iter().rev() {
            let Tls {
                acceptor,
                connector,
            } = tls(name)?;
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
                .await
                .context("cannot listen on loopback")?;
            let next = callee.replace((name, listener.local_addr()?));
            let next = next.map(|(name, address)| Hop {
                name,
                address,
                connector,
            });
            tokio::spawn(
                Arc::new(Service {
                    name,
                    acceptor,
                    next,
                })
                .run(listener),
            );
        }
        let (name, address) = callee.context("a chain has services")?;
        Ok(Self(Hop {
            name,
            address,
            connector: tls(USER)?.connector,
        }))
    }

    /// Sends one request, and returns the route that the answer says it took.
    pub(super) async fn request(&self) -> Result<String> {
        let route = self.0.call().await?;
        ensure!(
            route == SERVICES.join(" -> "),
            "the request ended at {route}"
        );
        Ok(format!("{USER} -> {route}"))
    }
}

struct Service {
    name: &'static str,
    acceptor: TlsAcceptor,
    next: Option<Hop>,
}

impl Service {
    async fn run(self: Arc<Self>, listener: TcpListener) {
        while let Ok((tcp, _)) = listener.accept().await {
            // A failure here fails the caller's request, which reports it.
            tokio::spawn(self.clone().serve(tcp));
        }
    }

    async fn serve(self: Arc<Self>, tcp: TcpStream) -> Result<()> {
        tcp.set_nodelay(true)?;
        let stream = TokioIo::new(self.acceptor.accept(tcp).await?);
        let answer = service_fn(|_| async { anyhow::Ok(Response::new(self.answer().await)) });
        Ok(hyper::server::conn::http1::Builder::new()
            .serve_connection(stream, answer)
            .await?)
    }

    async fn answer(&self) -> String {
        let Some(next) = &self.next else {
            return self.name.to_owned();
        };
        let rest = next
            .call()
            .await
            .unwrap_or_else(|error| format!("{error:#}"));
        format!("{} -> {rest}", self.name)
    }
}

struct Hop {
    name: &'static str,
    address: SocketAddr,
    connector: TlsConnector,
}

impl Hop {
    async fn call(&self) -> Result<String> {
        let tcp = TcpStream::connect(self.address).await?;
        tcp.set_nodelay(true)?;
        let stream = self.connector.connect(self.name.try_into()?, tcp).await?;
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let request = Request::get("/")
            .header(header::HOST, self.name)
            .header(header::CONNECTION, "close");
        let response = sender
            .send_request(request.body(Empty::<Bytes>::new())?)
            .await?;
        Ok(String::from_utf8(
            response.collect().await?.to_bytes().into(),
        )?)
    }
}
