//! The plaintext ends: backends, and callers.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use socket2::SockRef;

use super::DEADLINE;

/// A TCP server on a free port, with a thread for each connection.
pub(crate) struct Backend {
    address: String,
    connections: Arc<AtomicUsize>,
}

impl Backend {
    pub(crate) fn new(serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let connections = Arc::new(AtomicUsize::new(0));
        let (serve, count) = (Arc::new(serve), connections.clone());
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                count.fetch_add(1, Ordering::SeqCst);
                let serve = serve.clone();
                thread::spawn(move || serve(with_deadline(stream)));
            }
        });
        Self {
            address,
            connections,
        }
    }

    /// Sends back what it gets, and closes when the caller has.
    pub(crate) fn echo() -> Self {
        Self::new(|stream| io::copy(&mut &stream, &mut &stream).map(drop))
    }

    /// Answers an HTTP request with `hello`.
    pub(crate) fn http() -> Self {
        Self::new(|mut stream| {
            let (mut head, mut byte) = (Vec::new(), [0]);
            while !head.ends_with(b"\r\n\r\n") {
                stream.read_exact(&mut byte)?;
                head.push(byte[0]);
            }
            stream.write_all(b"HTTP/1.0 200 OK\r\nContent-Length: 5\r\n\r\nhello")
        })
    }

    /// Leaves each connection to the test, which gets the next by calling the function.
    pub(crate) fn manual() -> (Self, impl Fn() -> TcpStream) {
        let (sender, streams): (_, Receiver<TcpStream>) = mpsc::channel();
        let backend = Self::new(move |stream| sender.send(stream).map_err(io::Error::other));
        (backend, move || streams.recv_timeout(DEADLINE).unwrap())
    }

    pub(crate) fn address(&self) -> &str {
        &self.address
    }

    pub(crate) fn connections(&self) -> usize {
        self.connections.load(Ordering::SeqCst)
    }
}

pub(crate) fn connect(address: &str) -> TcpStream {
    with_deadline(TcpStream::connect(address).unwrap())
}

/// Sends `data` and closes that direction, while reading the answer to its end.
pub(crate) fn echo(address: &str, data: &[u8]) -> io::Result<Vec<u8>> {
    let stream = with_deadline(TcpStream::connect(address)?);
    thread::scope(|scope| {
        let sent = scope.spawn(|| {
            (&stream).write_all(data)?;
            stream.shutdown(Shutdown::Write)
        });
        let mut answer = Vec::new();
        (&stream).read_to_end(&mut answer)?;
        sent.join().unwrap().map(|()| answer)
    })
}

/// Sends one byte through an open connection to an echo backend, and gets it back.
#[track_caller]
pub(crate) fn ping(stream: &mut TcpStream) {
    stream.write_all(b"x").unwrap();
    stream.read_exact(&mut [0]).unwrap();
}

/// Returns the status code and the body.
pub(crate) fn http_get(address: &str, path: &str) -> (u16, String) {
    let mut stream = connect(address);
    let request = format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    let response = io::read_to_string(stream).unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), body.into())
}

/// Breaks a connection, as a crash with unread data would.
pub(crate) fn reset(stream: TcpStream) {
    let socket = SockRef::from(&stream);
    socket.set_linger(Some(Duration::ZERO)).unwrap();
}

/// Reads until the stream ends, which must be by a reset, and returns what came before.
#[track_caller]
pub(crate) fn assert_reset(mut stream: &TcpStream) -> Vec<u8> {
    let mut received = Vec::new();
    let end = stream.read_to_end(&mut received).map_err(|e| e.kind());
    assert_eq!(end, Err(ErrorKind::ConnectionReset));
    received
}

pub(crate) fn random_bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

fn with_deadline(stream: TcpStream) -> TcpStream {
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream.set_write_timeout(Some(DEADLINE)).unwrap();
    // This fails on some systems if the peer has already reset the connection.
    let _ = stream.set_nodelay(true);
    stream
}
