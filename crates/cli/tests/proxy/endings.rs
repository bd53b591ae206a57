//! Slow and stalled readers, and peers that leave rudely, on the real kernel.
//!
//! The proxy crate's model covers many more mixes. These check what it assumes of Linux.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread::{self, sleep};
use std::time::Duration;

use socket2::SockRef;

use crate::support::*;

#[test]
fn an_upload_that_drains_slowly_outlasts_the_close_timeout() {
    let site = &Site::new();
    thread::scope(|scope| {
        for flags in ["--close-timeout 3s", "--close-timeout 3s --quic"] {
            scope.spawn(move || {
                let (backend, accept) = Backend::manual();
                let (_server, client) = site.pair(&backend, flags);
                let answer = scope.spawn(move || echo(&client.address, &[7; UPLOAD]));
                answer_slowly(accept());
                assert_eq!(answer.join().unwrap().unwrap(), b"stored", "{flags}");
            });
        }
        let backend = UnixListener::bind(site.path("app.sock")).unwrap();
        let server = site.start(&format!(
            "server --target unix:app.sock --allow-all --close-timeout 3s {}",
            identity("server")
        ));
        let client = site.client(&server.address, "--close-timeout 3s");
        let answer = scope.spawn(move || echo(&client.address, &[7; UPLOAD]));
        answer_slowly(backend.accept().unwrap().0);
        assert_eq!(answer.join().unwrap().unwrap(), b"stored");
    });
}

#[test]
fn a_peer_that_goes_while_the_backend_is_not_reading_frees_both_slots() {
    let site = &Site::new();
    thread::scope(|scope| {
        for flags in ["", "--quic"] {
            scope.spawn(move || {
                let (backend, accept) = Backend::manual();
                let (server, client) = site.pair(&backend, flags);
                let (caller, _stalled) = (connect(&client.address), accept());
                fill(&caller);
                reset(caller);
                for proxy in [&client, &server] {
                    proxy.await_metric(r#"connections_closed_total{result="cut"}"#, 1.0);
                    proxy.await_metric("connections_open", 0.0);
                }
            });
        }
        // A unix socket cannot be reset, so its caller can only be seen to have closed.
        let (backend, accept) = Backend::manual();
        let server = site.server(&backend, "--allow-all");
        let _client = Proxy::start(site.weftls(&format!(
            "client --listen unix:in.sock --target {} --close-timeout 1s --log-format json {}",
            server.address,
            identity("client")
        )));
        let (caller, _stalled) = (UnixStream::connect(site.path("in.sock")).unwrap(), accept());
        fill(&caller);
        drop(caller);
        server.await_metric("connections_open", 0.0);
    });
}

#[test]
fn an_end_without_close_notify_is_quiet_and_is_a_half_close_only_if_allowed() {
    for flag in ["", "--allow-unclean-close"] {
        let (site, (backend, accept)) = (Site::new(), Backend::manual());
        let server = site.server(&backend, &format!("--allow-all {flag}"));
        let (network, next) = Backend::manual();
        let client = site.client(network.address(), "");
        let (mut caller, near, far) = (connect(&client.address), next(), connect(&server.address));
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &near, &mut &far));
            scope.spawn(|| io::copy(&mut &far, &mut &near));
            let mut served = accept();
            caller.write_all(b"question").unwrap();
            served.peek(&mut [0]).unwrap();
            far.shutdown(Shutdown::Write).unwrap();
            if flag.is_empty() {
                assert_eq!(assert_reset(&served), b"question");
            } else {
                assert_eq!(io::read_to_string(&served).unwrap(), "question");
                served.write_all(b"answer").unwrap();
                drop(served);
                assert_eq!(io::read_to_string(&caller).unwrap(), "answer");
            }
            near.shutdown(Shutdown::Read).unwrap();
        });
        server.await_metric(r#"connections_closed_total{result="unclean"}"#, 1.0);
        assert_eq!(server.metric("connections_closed_total"), 1.0);
        assert!(server.logs("connection cut").is_empty());
    }
}

#[test]
fn stalled_downloads_leave_a_tunnel_working_and_small() {
    let backend = Backend::new(|mut stream| {
        SockRef::from(&stream).set_send_buffer_size(16 << 10)?;
        let mut request = [0];
        stream.read_exact(&mut request)?;
        match &request {
            b"E" => stream.write_all(&request),
            _ => io::copy(&mut io::repeat(7), &mut stream).map(drop),
        }
    });
    let site = Site::new();
    let (server, client) = site.pair(&backend, "--quic --connect-timeout 60s");
    let download = |_| {
        let mut caller = connect(&client.address);
        caller.write_all(b"D").unwrap();
        caller.read_exact(&mut [0]).unwrap();
        caller
    };
    let _stalled: Vec<TcpStream> = (0..60).map(download).collect();
    let mut sent = 0.0;
    eventually("the downloads stall", || {
        sleep(Duration::from_millis(300));
        std::mem::replace(&mut sent, server.metric("bytes_total")) == sent
    });
    assert_eq!(echo(&client.address, b"E").unwrap(), b"E");
    // What the server has sent and the client has not passed on is in the client's memory.
    let held = sent - client.metric("bytes_total");
    assert!(held <= f64::from(60 * (128 << 10) + (32 << 20)), "{held}");
}

/// Takes five seconds to read an upload that all fits in the buffers on its way.
fn answer_slowly(mut stream: impl Read + Write) {
    let (mut piece, mut total) = ([0; UPLOAD / 50], 0);
    while let count @ 1.. = stream.read(&mut piece).unwrap() {
        total += count;
        sleep(Duration::from_millis(100) * count as u32 / piece.len() as u32);
    }
    assert_eq!(total, UPLOAD);
    stream.write_all(b"stored").unwrap();
}

/// Writes until nothing more is taken.
fn fill(stream: &impl AsFd) {
    let socket = SockRef::from(stream);
    (socket.set_write_timeout(Some(Duration::from_millis(500)))).unwrap();
    while socket.send(&[7; 64 << 10]).is_ok() {}
}

const UPLOAD: usize = 600_000;
