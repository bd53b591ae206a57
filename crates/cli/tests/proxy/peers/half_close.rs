//! Clients that send their request, half close, and wait long for a slow backend's answer.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::thread::sleep;
use std::time::Duration;

use weftls::pki::Algorithm;

use super::*;

#[test]
#[ignore = "needs Go"]
fn go_gets_its_whole_answer() {
    let (site, server) = slow_service();
    site.write("upload.go", include_str!("upload.go"));
    let mut build = site.command(go(), "build -o upload upload.go");
    assert!(build.env("CGO_ENABLED", "0").status().unwrap().success());
    let upload = site.command(
        site.path("upload"),
        &format!("{} {REQUEST}", server.address),
    );
    assert_eq!(
        Process::spawn(upload).finish().success(),
        format!("{ANSWER}\n")
    );
}

#[test]
#[ignore = "needs Python on OpenSSL 3.5"]
fn openssl_gets_its_whole_answer() {
    let (site, server) = slow_service();
    site.write("upload.py", include_str!("upload.py"));
    let upload = site.command(
        peer("python"),
        &format!("upload.py {} {REQUEST}", server.address),
    );
    assert_eq!(
        Process::spawn(upload).finish().success(),
        format!("{ANSWER}\n")
    );
}

#[test]
#[ignore = "needs HAProxy"]
fn a_caller_behind_haproxy_gets_its_whole_answer() {
    let (site, server) = slow_service();
    site.write(
        "client.pem",
        site.read("client/tls.crt") + &site.read("client/tls.key"),
    );
    let (socket, address) = (site.path("in.sock"), &server.address);
    let config = format!(
        "listen out\n bind unix@{}\n timeout connect 1m\n timeout client 1m\n timeout server 1m\n \
         server weftls {address} ssl crt client.pem ca-file client/ca.crt\n",
        socket.display()
    );
    site.write("haproxy.cfg", config);
    let _haproxy = Process::spawn(site.command("/usr/sbin/haproxy", "-db -f haproxy.cfg"));
    let mut caller = poll(|| UnixStream::connect(&socket).ok()).expect("HAProxy listens");
    caller.write_all(&[7; REQUEST]).unwrap();
    caller.shutdown(Shutdown::Write).unwrap();
    assert_eq!(
        io::copy(&mut caller, &mut io::sink()).unwrap(),
        ANSWER as u64
    );
}

/// A server proxy whose backend takes two close timeouts to read a request.
fn slow_service() -> (Site, Proxy) {
    let backend = Backend::new(|mut stream: TcpStream| {
        let mut piece = [0; REQUEST / 60];
        for _ in 0..60 {
            stream.read_exact(&mut piece)?;
            sleep(Duration::from_millis(100));
        }
        assert_eq!(stream.read(&mut piece)?, 0);
        stream.write_all(&[7; ANSWER])
    });
    let site = Site::with(Algorithm::EcdsaP256);
    let server = site.server(&backend, "--allow-all --require any --close-timeout 3s");
    (site, server)
}

const REQUEST: usize = 300_000;
const ANSWER: usize = 100_000;
