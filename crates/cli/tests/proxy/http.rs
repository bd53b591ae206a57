//! `--protocol http`. The ends are raw sockets for HTTP/1.1, and the `h2` crate for HTTP/2.

mod bodies;
mod changes;
mod identity;
mod lifetimes;
mod refusals;
mod targets;
mod version_2;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use crate::support::{Backend, Proxy, Site, assert_contains, connect, eventually};

const HTTP: &str = "--protocol http";
const GET: &str = "GET / HTTP/1.1\r\nHost: shop\r\n\r\n";
const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

/// One end of an HTTP/1.1 connection.
struct Wire(BufReader<TcpStream>);

impl Wire {
    fn to(proxy: &Proxy) -> Self {
        Self::new(connect(&proxy.address))
    }

    fn new(stream: TcpStream) -> Self {
        Self(BufReader::new(stream))
    }

    fn send(&mut self, text: impl AsRef<[u8]>) {
        self.0.get_mut().write_all(text.as_ref()).unwrap();
    }

    /// Reads up to and including `end`.
    fn until(&mut self, end: &str) -> io::Result<String> {
        let mut text = String::new();
        while !text.ends_with(end) {
            if self.0.read_line(&mut text)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(text)
    }

    #[track_caller]
    fn head(&mut self) -> String {
        self.until("\r\n\r\n").unwrap()
    }

    /// A head, and as much body as its `Content-Length` says.
    fn message(&mut self) -> io::Result<String> {
        let mut text = self.until("\r\n\r\n")?;
        let length = field(&text, "content-length").map_or(0, |length| length.parse().unwrap());
        match (&mut self.0).take(length).read_to_string(&mut text)? as u64 == length {
            true => Ok(text),
            false => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }

    #[track_caller]
    fn ask(&mut self, request: &str) -> String {
        self.send(request);
        self.message().unwrap()
    }

    /// What is left, and how it ends.
    fn rest(&mut self) -> (String, Result<(), io::ErrorKind>) {
        let mut bytes = Vec::new();
        let end = self.0.read_to_end(&mut bytes).map(drop);
        (
            String::from_utf8(bytes).unwrap(),
            end.map_err(|error| error.kind()),
        )
    }
}

fn field<'a>(message: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = message.lines().take_while(|line| !line.is_empty());
    fields.find_map(|line| {
        let (key, value) = line.split_once(": ")?;
        key.eq_ignore_ascii_case(name).then_some(value)
    })
}

fn body(message: &str) -> &str {
    message.split_once("\r\n\r\n").unwrap().1
}

#[track_caller]
fn assert_status(response: &str, status: u16) {
    assert_eq!(response[9..12].parse(), Ok(status), "{response}");
}

/// Answers each request with that request as the body.
fn mirror() -> Backend {
    Backend::new(|stream| {
        let mut wire = Wire::new(stream);
        loop {
            let request = wire.message()?;
            let length = request.len();
            let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n");
            wire.0.get_mut().write_all((head + &request).as_bytes())?;
        }
    })
}

fn post(body: &str) -> String {
    let length = body.len();
    format!("POST / HTTP/1.1\r\nHost: shop\r\nContent-Length: {length}\r\n\r\n{body}")
}

#[test]
fn short_connections_share_one_handshake_and_are_counted() {
    let (site, backend) = (Site::new(), mirror());
    let (server, client) = site.pair(&backend, HTTP);
    for _ in 0..20 {
        let mut caller = Wire::to(&client);
        caller.send("GET /a?b=%2F HTTP/1.0\r\n\r\n");
        let (response, end) = caller.rest();
        assert_eq!(end, Ok(()));
        assert!(
            body(&response).starts_with("GET /a?b=%2F HTTP/1.1\r\n"),
            "{response}"
        );
    }
    assert_eq!(server.metric("handshakes_total{result=\"ok\""), 1.0);
    assert!(backend.connections() < 10);
    for proxy in [&server, &client] {
        assert_eq!(proxy.metric("http_requests_total{status=\"2xx\"}"), 20.0);
        assert_eq!(proxy.metric("http_requests_total"), 20.0);
        assert_eq!(proxy.metric("http_request_duration_seconds_count"), 20.0);
    }
}

#[test]
fn it_refuses_the_flags_that_cannot_go_with_it() {
    let site = Site::new();
    let identity = crate::support::identity("server");
    let server = format!("server --listen :0 --target 127.0.0.1:1 --allow-all {identity} {HTTP}");
    site.run(&format!("{server} --check")).success();
    for flag in ["--quic", "--proxy-protocol", "--alpn=h2"] {
        let refused = site.run(&format!("{server} {flag} --check"));
        assert_eq!(refused.code, Some(2));
        assert_contains(&refused.stderr, &[HTTP, flag.split('=').next().unwrap()]);
    }
}
