//! Bytes arrive once and in order, and each end learns how the other really ended.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread::{self, sleep};
use std::time::Duration;

use rustix::process::Signal;

use crate::support::*;

#[test]
fn concurrent_streams_of_every_size_arrive_intact() {
    let (site, backend) = (Site::new(), Backend::echo());
    let (server, client) = site.pair(&backend, "");
    let sizes = [0, 1, 16_383, 16_384, 16_385, 65_536, 65_537, 6 << 20];
    thread::scope(|scope| {
        for size in sizes {
            let (address, data) = (&client.address, random_bytes(size as u64, size));
            scope.spawn(move || assert!(echo(address, &data).unwrap() == data, "{size}"));
        }
    });
    for proxy in [&server, &client] {
        proxy.await_metric(r#"connections_closed_total{result="clean"}"#, 8.0);
        let total = 2 * sizes.iter().sum::<usize>();
        assert_eq!(proxy.metric("bytes_total"), total as f64);
    }
}

#[test]
fn records_may_be_split_anywhere() {
    let (site, backend) = (Site::new(), Backend::echo());
    let server = site.server(&backend, "--allow-all");
    let network = network(&server, usize::MAX);
    let client = site.client(network.address(), "");
    let data = random_bytes(1, 100_000);
    assert!(echo(&client.address, &data).unwrap() == data);
}

#[test]
fn the_backend_may_speak_first_and_close_first() {
    let (site, (backend, accept)) = (Site::new(), Backend::manual());
    let (_server, client) = site.pair(&backend, "");
    let (mut caller, mut served) = (connect(&client.address), accept());
    served.write_all(b"220 ready").unwrap();
    served.shutdown(Shutdown::Write).unwrap();
    assert_eq!(io::read_to_string(&caller).unwrap(), "220 ready");
    caller.write_all(b"still here").unwrap();
    drop(caller);
    assert_eq!(io::read_to_string(served).unwrap(), "still here");
}

#[test]
fn a_half_closed_stream_lasts_while_it_trickles_and_is_reset_when_silent() {
    let (site, (backend, accept)) = (Site::new(), Backend::manual());
    let server = site.server(&backend, "--allow-all --close-timeout 1s");
    let client = site.client(&server.address, "");
    let (caller, mut served) = (connect(&client.address), accept());
    caller.shutdown(Shutdown::Write).unwrap();
    assert_eq!(served.read(&mut [0]).unwrap(), 0);
    for byte in 0..30 {
        served.write_all(&[byte]).unwrap();
        sleep(Duration::from_millis(40));
    }
    assert_eq!(assert_reset(&caller), (0..30).collect::<Vec<_>>());
    server.log("connection cut", "--close-timeout");
}

#[test]
fn a_reader_that_stalls_holds_the_writer_back_and_loses_nothing() {
    let (site, (backend, accept)) = (Site::new(), Backend::manual());
    let (_server, client) = site.pair(&backend, "");
    let (mut caller, mut served) = (connect(&client.address), accept());

    let block = random_bytes(2, 1 << 20);
    let patience = Duration::from_millis(200);
    served.set_write_timeout(Some(patience)).unwrap();
    let mut sent = 0;
    while let Ok(count) = served.write(&block[sent % block.len()..]) {
        sent += count;
        assert!(sent < 256 << 20, "the proxies buffer without bound");
    }
    drop(served);

    let mut received = Vec::new();
    caller.read_to_end(&mut received).unwrap();
    assert_eq!(received.len(), sent);
    assert!(
        received
            .chunks(block.len())
            .all(|piece| block.starts_with(piece))
    );
}

#[test]
fn a_reset_crosses_both_proxies_in_either_direction() {
    let (site, (backend, accept)) = (Site::new(), Backend::manual());
    let (_server, client) = site.pair(&backend, "");
    for caller_breaks in [true, false] {
        let (caller, served) = (connect(&client.address), accept());
        let (mut breaker, other) = match caller_breaks {
            true => (caller, served),
            false => (served, caller),
        };
        breaker.write_all(b"partial").unwrap();
        reset(breaker);
        assert_eq!(assert_reset(&other), b"partial");
    }
}

#[test]
fn bytes_that_wait_for_a_slow_reader_arrive_before_the_reset() {
    let (site, (backend, accept)) = (Site::new(), Backend::manual());
    let (server, client) = site.pair(&backend, "");
    let (caller, mut served) = (connect(&client.address), accept());
    // More than the caller's receive window, less than the proxy's send buffer.
    let data = random_bytes(3, 160_000);
    served.write_all(&data).unwrap();
    client.await_metric(r#"bytes_total{direction="decrypted"}"#, 160_000.0);
    reset(served);
    server.log("connection cut", "plaintext side");
    assert!(assert_reset(&caller) == data);
}

#[test]
fn an_early_answer_reaches_a_caller_that_is_still_sending() {
    let (site, (backend, accept)) = (Site::new(), Backend::manual());
    let (_server, client) = site.pair(&backend, "");
    let (caller, mut served) = (connect(&client.address), accept());
    thread::scope(|scope| {
        let upload = scope.spawn(|| io::copy(&mut io::repeat(1), &mut &caller));
        served.read_exact(&mut [0]).unwrap();
        served.write_all(b"413").unwrap();
        drop(served);
        let mut answer = [0; 3];
        (&caller).read_exact(&mut answer).unwrap();
        assert_eq!(&answer, b"413");
        let error = upload.join().unwrap().unwrap_err();
        assert_ne!(error.kind(), ErrorKind::WouldBlock, "the caller is told");
    });
}

#[test]
fn a_network_that_ends_the_stream_early_causes_a_reset_at_both_ends() {
    let (site, (backend, accept)) = (Site::new(), Backend::manual());
    let server = site.server(&backend, "--allow-all");
    let network = network(&server, 60_000);
    let client = site.client(network.address(), "");
    let (caller, mut served) = (connect(&client.address), accept());
    let data = random_bytes(4, 60_000);
    served.write_all(&data).unwrap();
    let received = assert_reset(&caller);
    assert!(received.len() < data.len() && data.starts_with(&received));
    assert_reset(&served);
    client.log("connection cut", "close_notify");
}

#[test]
fn a_killed_proxy_leaves_a_reset_at_both_ends() {
    let (site, (backend, accept)) = (Site::new(), Backend::manual());
    let (server, client) = site.pair(&backend, "");
    let (mut caller, mut served) = (connect(&client.address), accept());
    caller.write_all(b"x").unwrap();
    served.read_exact(&mut [0]).unwrap();
    server.process.signal(Signal::KILL);
    assert_reset(&caller);
    assert_reset(&served);
}

#[test]
fn unix_sockets_work_everywhere_and_the_backend_may_start_late() {
    let site = Site::new();
    // As a crashed predecessor would leave it.
    drop(UnixListener::bind(site.path("tls.sock")).unwrap());
    let start = |line: String| Proxy::start(site.weftls(&format!("{line} --log-format json")));
    let server = start(format!(
        "server --listen unix:tls.sock --target unix:app.sock --allow-all {}",
        identity("server")
    ));
    let _client = start(format!(
        "client --listen unix:in.sock --target unix:tls.sock --override-server-name server {}",
        identity("client")
    ));
    let backend = UnixListener::bind(site.path("app.sock")).unwrap();

    let mut caller = UnixStream::connect(site.path("in.sock")).unwrap();
    caller.write_all(b"hello").unwrap();
    drop(caller);
    let (served, _) = backend.accept().unwrap();
    assert_eq!(io::read_to_string(served).unwrap(), "hello");

    server.process.signal(Signal::TERM);
    server.process.finish().success();
    assert!(!site.path("tls.sock").exists());
}

#[test]
fn the_proxy_header_comes_once_and_before_any_data() {
    let (site, (backend, accept)) = (Site::new(), Backend::manual());
    site.issue("client", &named("client").uri("spiffe://td/client"));
    let server = site.server(&backend, "--allow-all --proxy-protocol");
    let client = site.client(&server.address, "--override-server-name server");
    connect(&client.address).write_all(b"data").unwrap();
    let mut received = Vec::new();
    accept().read_to_end(&mut received).unwrap();

    let port = |address: &str| address[10..].parse::<u16>().unwrap().to_be_bytes();
    let source = port(server.log("connection", "")["remote"].as_str().unwrap());
    let expected = [
        b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x6f\x7f\0\0\x01\x7f\0\0\x01".as_slice(),
        &source,
        &port(&server.address),
        b"\x02\0\x06server",
        b"\x20\0\x42\x07\0\0\0\0\x21\0\x07TLSv1.3\x22\0\x06client",
        b"\x23\0\x16TLS_AES_128_GCM_SHA256\x26\0\x0eX25519MLKEM768",
        b"\xe0\0\x12spiffe://td/client",
        b"data",
    ];
    let escaped = |bytes: &[u8]| bytes.escape_ascii().to_string();
    assert_eq!(escaped(&received), escaped(&expected.concat()));

    assert_eq!(server.status().0, 200);
    let health_check = io::read_to_string(accept()).unwrap();
    assert_eq!(health_check, "\r\n\r\n\0\r\nQUIT\n \0\0\0");
}

/// Carries TCP to `server` in pieces of a few bytes. After `limit` bytes in either direction it
/// closes both connections in good order, which only TLS can tell from a real end.
fn network(server: &Proxy, limit: usize) -> Backend {
    let address = server.address.clone();
    Backend::new(move |near| {
        let far = connect(&address);
        let carry = |mut from: &TcpStream, mut to: &TcpStream| {
            let (mut rng, mut piece, mut total) = (fastrand::Rng::with_seed(5), [0; 200], 0);
            while let Ok(count @ 1..) = from.read(&mut piece[..rng.usize(1..200)]) {
                to.write_all(&piece[..count])?;
                total += count;
                if total >= limit {
                    from.shutdown(Shutdown::Write)?;
                    break;
                }
            }
            to.shutdown(Shutdown::Write)
        };
        thread::scope(|scope| {
            scope.spawn(|| carry(&near, &far));
            carry(&far, &near)
        })
    })
}
