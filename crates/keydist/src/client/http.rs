//! One HTTP/1.1 connection to a service.

use std::convert::Infallible;
use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1;
use hyper::header::HOST;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::Shared;
use crate::wire::{MAX_REASON_BYTES, printable};

/// Why a link has to start again. It is only ever logged.
pub(super) type Failure = Box<dyn Error + Send + Sync>;

/// Dropping it closes the socket.
pub(super) struct Connection<B> {
    requests: http1::SendRequest<B>,
    host: String,
    _driver: JoinSet<hyper::Result<()>>,
}

impl<B: Body<Data = Bytes, Error = Infallible> + Send + 'static> Connection<B> {
    pub(super) async fn open(shared: &Shared, address: &str) -> Result<Self, Failure> {
        patiently(async {
            let tcp = TcpStream::connect(address).await?;
            tcp.set_nodelay(true)?;
            let connecting = shared.connector.connect(shared.server_name.clone(), tcp);
            let tls = shared.endpoint.handshake().drive_async(connecting).await?;
            let (requests, connection) = http1::Builder::new()
                .max_buf_size(MAX_BUFFER)
                .handshake(TokioIo::new(tls))
                .await?;
            let mut driver = JoinSet::new();
            driver.spawn(connection);
            Ok(Self {
                requests,
                host: address.to_owned(),
                _driver: driver,
            })
        })
        .await
    }

    pub(super) async fn post(
        &mut self,
        path: &str,
        body: B,
    ) -> Result<Response<Incoming>, Failure> {
        let request = Request::post(path).header(HOST, &self.host).body(body)?;
        patiently(async {
            self.requests.ready().await?;
            Ok(self.requests.send_request(request).await?)
        })
        .await
    }
}

/// A refusal's status and the start of its text.
pub(super) async fn reason(mut response: Response<Incoming>) -> String {
    let mut text = Vec::new();
    let _ = timeout(PATIENCE, async {
        while text.len() < MAX_REASON_BYTES
            && let Some(Ok(frame)) = response.frame().await
        {
            text.extend(frame.into_data().unwrap_or_default());
        }
    })
    .await;
    format!("{}: {}", response.status(), printable(&text))
}

/// The error with its causes, which hyper leaves out.
pub(super) fn describe(failure: &Failure) -> String {
    let causes = std::iter::successors(failure.source(), |&cause| cause.source());
    causes.fold(failure.to_string(), |text, cause| {
        format!("{text}: {cause}")
    })
}

async fn patiently<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let outcome = timeout(PATIENCE, work).await;
    outcome.map_err(|_| format!("no answer in {} s", PATIENCE.as_secs()))?
}

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_BUFFER: usize = 32 << 10;
