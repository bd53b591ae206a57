//! A second client, written from docs/reference/keydist.md alone.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;
use weftls::Endpoint;
use weftls::internal::Record;

pub(crate) fn encode(record: &Record) -> Vec<u8> {
    let field = |bytes: &[u8]| [&(bytes.len() as u16).to_be_bytes(), bytes].concat();
    let mut bytes = [vec![1], field(record.endorsement().as_bytes())].concat();
    bytes.push(record.chain().len() as u8);
    bytes.extend(
        record
            .chain()
            .iter()
            .flat_map(|certificate| field(certificate)),
    );
    bytes
}

/// Publishes over one connection, and insists that every record is taken.
pub(crate) async fn publish(owner: &Endpoint, address: SocketAddr, records: &[Record]) {
    let mut requests = connect(owner, address).await;
    for record in records {
        let response = send(&mut requests, "/v1/records", encode(record)).await;
        assert_eq!(outcome(response).await, (204, String::new()));
    }
}

/// The status and the text of the answer.
pub(crate) async fn post(
    caller: &Endpoint,
    address: SocketAddr,
    path: &str,
    body: Vec<u8>,
) -> (u16, String) {
    outcome(send(&mut connect(caller, address).await, path, body).await).await
}

#[derive(Debug, PartialEq)]
pub(crate) enum Event {
    Record(Vec<u8>),
    CaughtUp,
    Closing(String),
}

pub(crate) struct Subscription {
    body: Incoming,
    buffer: Vec<u8>,
}

impl Subscription {
    /// Also returns the records that were stored already.
    pub(crate) async fn open(
        caller: &Endpoint,
        address: SocketAddr,
        names: &str,
    ) -> (Self, Vec<Vec<u8>>) {
        let mut requests = connect(caller, address).await;
        let response = send(&mut requests, "/v1/subscriptions", names.into()).await;
        assert_eq!(response.status(), 200);
        let mut subscription = Self {
            body: response.into_body(),
            buffer: Vec::new(),
        };
        let mut stored = Vec::new();
        loop {
            match subscription.next().await {
                Event::Record(record) => stored.push(record),
                Event::CaughtUp => return (subscription, stored),
                Event::Closing(reason) => panic!("{reason}"),
            }
        }
    }

    pub(crate) async fn next(&mut self) -> Event {
        let event = async {
            loop {
                self.fill(5).await;
                let length = u32::from_be_bytes(self.buffer[1..5].try_into().unwrap()) as usize;
                self.fill(5 + length).await;
                let frame = Vec::from_iter(self.buffer.drain(..5 + length));
                match (frame[0], frame[5..].to_vec()) {
                    (1, record) => return Event::Record(record),
                    (2, _) => return Event::CaughtUp,
                    (3, reason) => return Event::Closing(String::from_utf8(reason).unwrap()),
                    (kind, _) => assert_eq!(kind, 4),
                }
            }
        };
        tokio::time::timeout(Duration::from_secs(600), event)
            .await
            .unwrap()
    }

    async fn fill(&mut self, length: usize) {
        while self.buffer.len() < length {
            let frame = self
                .body
                .frame()
                .await
                .expect("the subscription ended")
                .unwrap();
            self.buffer.extend_from_slice(frame.data_ref().unwrap());
        }
    }
}

type Requests = http1::SendRequest<Full<Bytes>>;

async fn connect(caller: &Endpoint, address: SocketAddr) -> Requests {
    let tcp = TcpStream::connect(address).await.unwrap();
    tcp.set_nodelay(true).unwrap();
    let (tls, _) = caller
        .connect("keydist".try_into().unwrap(), tcp)
        .await
        .unwrap();
    let (requests, connection) = http1::handshake(TokioIo::new(tls)).await.unwrap();
    tokio::spawn(connection);
    requests
}

async fn send(requests: &mut Requests, path: &str, body: Vec<u8>) -> Response<Incoming> {
    let request = Request::post(path)
        .header("host", "keydist")
        .body(body.into());
    requests.ready().await.unwrap();
    requests.send_request(request.unwrap()).await.unwrap()
}

async fn outcome(response: Response<Incoming>) -> (u16, String) {
    let status = response.status().as_u16();
    assert_ne!(status, 200, "a subscription has no end");
    let text = response.collect().await.unwrap().to_bytes();
    (status, String::from_utf8(text.to_vec()).unwrap())
}
