//! HTTP/2 through a pair.

use std::sync::Arc;

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use hyper::{HeaderMap, Request, Response};
use rustix::process::Signal;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::{HTTP, field, mirror};
use crate::support::{DEADLINE, Proxy, Site, identity};

type Received = (Request<RecvStream>, SendResponse<Bytes>);

/// A pair in front of a backend that speaks only HTTP/2, and leaves each request to the test.
struct Rig {
    caller: SendRequest<Bytes>,
    requests: mpsc::UnboundedReceiver<Received>,
    server: Proxy,
    _rest: (Proxy, Site),
}

impl Rig {
    async fn new() -> Self {
        Self::with("", 1000).await
    }

    /// `flags` are the server's. The backend takes `streams` requests at once on each connection.
    async fn with(flags: &str, streams: u32) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let target = listener.local_addr().unwrap();
        let (sender, requests) = mpsc::unbounded_channel();
        let sender = Arc::new(sender);
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let sender = sender.clone();
                tokio::spawn(async move {
                    let mut builder = h2::server::Builder::new();
                    builder.max_concurrent_streams(streams);
                    let mut connection = builder.handshake(stream).await.ok()?;
                    while let Ok(request) = connection.accept().await? {
                        sender.send(request).ok()?;
                    }
                    Some(())
                });
            }
        });
        let (site, identity) = (Site::new(), identity("server"));
        let server = site.start(&format!(
            "server --target {target} {identity} --allow-all {HTTP} {flags}"
        ));
        let client = site.client(&server.address, HTTP);
        Self {
            caller: dial(&client).await,
            requests,
            server,
            _rest: (client, site),
        }
    }

    async fn send(&mut self) -> (ResponseFuture, SendStream<Bytes>) {
        let request = Request::post("http://shop/a").header("client-cert", "forged");
        let mut caller = self.caller.clone().ready().await.unwrap();
        caller
            .send_request(request.body(()).unwrap(), false)
            .unwrap()
    }

    async fn receive(&mut self) -> Received {
        soon(self.requests.recv()).await.unwrap()
    }
}

async fn dial(proxy: &Proxy) -> SendRequest<Bytes> {
    let stream = TcpStream::connect(&proxy.address).await.unwrap();
    let mut builder = h2::client::Builder::new();
    builder.initial_connection_window_size(1 << 30);
    let (sender, connection) = builder.handshake(stream).await.unwrap();
    tokio::spawn(connection);
    sender
}

async fn soon<T>(work: impl Future<Output = T>) -> T {
    timeout(DEADLINE, work).await.unwrap()
}

async fn read(body: &mut RecvStream) -> Result<Vec<u8>, h2::Error> {
    let mut all = Vec::new();
    while let Some(bytes) = soon(body.data()).await.transpose()? {
        body.flow_control().release_capacity(bytes.len())?;
        all.extend(bytes);
    }
    Ok(all)
}

#[tokio::test]
async fn a_stream_keeps_its_trailers_and_outlasts_the_start_of_a_shutdown() {
    let mut rig = Rig::new().await;
    let (response, mut upload) = rig.send().await;
    let (mut request, mut respond) = rig.receive().await;
    assert_eq!(request.uri(), "http://shop/a");
    assert!(!request.headers().contains_key("client-cert"));
    assert!(request.headers().contains_key("x-forwarded-client-cert"));
    let mut download = respond.send_response(Response::new(()), false).unwrap();
    let mut response = soon(response).await.unwrap().into_body();

    rig.server.process.signal(Signal::TERM);
    rig.server.log("draining", "");
    upload.send_data("ping".into(), true).unwrap();
    assert_eq!(read(request.body_mut()).await.unwrap(), b"ping");
    let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
    download.send_data("pong".into(), false).unwrap();
    download.send_trailers(trailers.clone()).unwrap();
    assert_eq!(read(&mut response).await.unwrap(), b"pong");
    assert_eq!(response.trailers().await.unwrap(), Some(trailers));
    rig.server.process.finish().success();
}

#[tokio::test]
async fn only_a_refused_stream_is_sent_again() {
    let mut rig = Rig::new().await;
    let (response, mut upload) = rig.send().await;
    upload.send_data("pay".into(), true).unwrap();
    for reason in [Reason::REFUSED_STREAM, Reason::INTERNAL_ERROR] {
        let (mut request, mut respond) = rig.receive().await;
        assert_eq!(read(request.body_mut()).await.unwrap(), b"pay");
        respond.send_reset(reason);
    }
    assert_eq!(soon(response).await.unwrap().status(), 502);
    assert!(rig.requests.is_empty());
}

#[tokio::test]
async fn a_reset_in_either_direction_never_looks_like_an_end() {
    let mut rig = Rig::new().await;
    for reason in [Reason::NO_ERROR, Reason::REFUSED_STREAM, Reason::CANCEL] {
        let passed_on = if reason == Reason::CANCEL {
            reason
        } else {
            Reason::INTERNAL_ERROR
        };
        let (response, mut upload) = rig.send().await;
        upload.send_data(Bytes::new(), true).unwrap();
        let (_request, mut respond) = rig.receive().await;
        let mut download = respond.send_response(Response::new(()), false).unwrap();
        let mut response = soon(response).await.unwrap().into_body();
        download.send_reset(reason);
        assert_eq!(
            read(&mut response).await.unwrap_err().reason(),
            Some(passed_on)
        );

        let (_response, mut upload) = rig.send().await;
        let (mut request, _respond) = rig.receive().await;
        upload.send_reset(reason);
        let reason = read(request.body_mut()).await.unwrap_err().reason();
        assert!(matches!(
            reason,
            Some(Reason::CANCEL | Reason::INTERNAL_ERROR)
        ));
    }
}

#[tokio::test]
async fn stalled_streams_hold_up_no_other_and_share_one_handshake() {
    let (mut rig, mut open) = (Rig::new().await, Vec::new());
    for count in 0..8 {
        let (response, upload) = rig.send().await;
        let (request, mut respond) = rig.receive().await;
        let mut download = respond.send_response(Response::new(()), false).unwrap();
        download
            .send_data(vec![count; 4 << 20].into(), true)
            .unwrap();
        open.push((soon(response).await.unwrap().into_body(), upload, request));
    }
    assert!(read(&mut open[7].0).await.unwrap() == vec![7; 4 << 20]);
    assert_eq!(rig.server.metric("handshakes_total{result=\"ok\""), 1.0);
}

#[tokio::test]
async fn a_backend_without_it_gets_http_1_1() {
    let (site, backend) = (Site::new(), mirror());
    let (_server, client) = site.pair(&backend, HTTP);
    let mut caller = dial(&client).await;
    for _ in 0..2 {
        let request = Request::get("http://shop/a")
            .header("cookie", "a=1")
            .header("cookie", "b=2");
        let (response, _) = caller
            .send_request(request.body(()).unwrap(), true)
            .unwrap();
        let seen = read(soon(response).await.unwrap().body_mut())
            .await
            .unwrap();
        let seen = str::from_utf8(&seen).unwrap();
        assert!(seen.starts_with("GET /a HTTP/1.1\r\n"), "{seen}");
        assert_eq!(
            (field(seen, "host"), field(seen, "cookie")),
            (Some("shop"), Some("a=1; b=2"))
        );
    }
}

#[tokio::test]
async fn a_cancellation_overtakes_an_upload_that_the_backend_does_not_read() {
    let mut rig = Rig::new().await;
    let (response, mut upload) = rig.send().await;
    let (_unread, mut respond) = rig.receive().await;
    let mut download = respond.send_response(Response::new(()), false).unwrap();
    let _response = soon(response).await.unwrap();
    upload.send_data(vec![0; 8 << 20].into(), false).unwrap();
    // By then the server has far more than the backend's window.
    while rig.server.metric("bytes_total{direction=\"decrypted\"}") < 500_000.0 {
        tokio::task::yield_now().await;
    }
    upload.send_reset(Reason::CANCEL);
    let reset = soon(std::future::poll_fn(|cx| download.poll_reset(cx))).await;
    assert_eq!(reset.unwrap(), Reason::CANCEL);
}

#[tokio::test]
async fn further_streams_count_as_connections() {
    let mut rig = Rig::with("--max-concurrent-conns 2", 1000).await;
    let mut open = Vec::new();
    for _ in 0..2 {
        open.push((rig.send().await, rig.receive().await));
    }
    let (response, _upload) = rig.send().await;
    assert_eq!(soon(response).await.unwrap().status(), 503);
}

#[tokio::test]
async fn pings_do_not_keep_an_idle_connection() {
    let site = Site::new();
    let client = site.client("127.0.0.1:1", &format!("{HTTP} --idle-timeout 2s"));
    let stream = TcpStream::connect(&client.address).await.unwrap();
    let (mut caller, mut connection) = h2::client::handshake(stream).await.unwrap();
    let mut pings = connection.ping_pong().unwrap();
    tokio::spawn(connection);
    let request = Request::get("http://shop/").body(()).unwrap();
    soon(caller.send_request(request, true).unwrap().0)
        .await
        .unwrap();
    soon(async {
        while pings.ping(h2::Ping::opaque()).await.is_ok() {
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_burst_gets_more_connections_to_a_backend_that_allows_few_streams() {
    let mut rig = Rig::with("", 2).await;
    // None of them ends, so none may wait for another.
    let (mut sent, mut received) = (Vec::new(), Vec::new());
    for _ in 0..30 {
        sent.push(rig.send().await);
    }
    for _ in &sent {
        received.push(rig.receive().await);
    }
    assert_eq!(rig.server.metric("target_connections_open"), 30.0);
}

#[tokio::test]
async fn an_upload_outlasts_an_early_response() {
    let mut rig = Rig::new().await;
    for length in [100_000, 4 << 20] {
        let (response, mut upload) = rig.send().await;
        upload.send_data(vec![7; length].into(), true).unwrap();
        let (mut request, mut respond) = rig.receive().await;
        respond.send_response(Response::new(()), true).unwrap();
        let _response = soon(response).await.unwrap();
        assert!(read(request.body_mut()).await.unwrap() == vec![7; length]);
    }
}
