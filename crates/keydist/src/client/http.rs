//! One HTTP/1.1 connection to a service.

use std::convert::Infallible;
use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use hyper::header::HOST;
use hyper::{Request, Response};
use tokio::time::timeout;
use weftls_http::within;

use super::Shared;
use crate::wire::{MAX_REASON_BYTES, printable};

/// Why a link has to start again. It is only ever logged.
pub(super) type Failure = Box<dyn Error + Send + Sync>;

/// Dropping it closes the socket.
pub(super) struct Connection<B> {
    http: weftls_http::Connection<B>,
    host: String,
}

impl<B: Body<Data = Bytes, Error = Infallible> + Send + 'static> Connection<B> {
    pub(super) async fn open(shared: &Shared, address: &str) -> Result<Self, Failure> {
        within(PATIENCE, async {
            let tcp = weftls_http::connect(address).await?;
            let connecting = shared.connector.connect(shared.server_name.clone(), tcp);
            let tls = shared.endpoint.handshake().drive_async(connecting).await?;
            Ok(Self {
                http: weftls_http::Connection::over(tls).await?,
                host: address.to_owned(),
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
        Ok(within(PATIENCE, self.http.start(request)).await?)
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

const PATIENCE: Duration = Duration::from_secs(5);
