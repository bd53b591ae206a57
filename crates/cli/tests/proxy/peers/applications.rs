//! gRPC, psql, Python, Node and Mosquitto, all with ML-DSA certificates.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use super::*;

#[test]
#[ignore = "needs grpcio"]
fn grpc_is_a_client() {
    let site = Site::new();
    let plain = greeter(&site, "serve");
    let (target, identity) = (plain.announced("listening "), identity("server"));
    let line = format!("server --target {target} --allow-cn client {identity}");

    let server = site.start(&format!("{line} --alpn h2"));
    let call = |server: &Proxy| greeter(&site, &format!("call {} client", server.address)).finish();
    assert_eq!(call(&server).success(), "hello\n");
    assert_eq!(server.log("connection", "h2")["post_quantum"], true);

    assert_contains(&call(&site.start(&line)).stderr, &["ALPN"]);
}

#[test]
#[ignore = "needs grpcio"]
fn grpc_is_a_server() {
    let site = Site::new();
    let server = greeter(&site, "serve server");
    let client = site.client(&server.announced("listening "), "--alpn h2");
    let call = greeter(&site, &format!("call {}", client.address));
    assert_eq!(call.finish().success(), "hello client\n");
    assert_eq!(client.log("connection", "h2")["post_quantum"], true);
}

#[test]
#[ignore = "needs psql 17"]
fn psql_negotiates_tls_directly() {
    let (site, backend) = (site_with_a_private_key(), Backend::new(answer_one_query));
    let psql = |server: &Proxy| {
        let url = format!(
            "postgresql://me@{}/db?sslnegotiation=direct&sslmode=verify-full&gssencmode=disable\
             &sslrootcert=client/ca.crt&sslcert=client/tls.crt&sslkey=client/tls.key",
            server.address
        );
        Process::spawn(site.command(peer("psql"), &format!("-X -c CHECKPOINT {url}"))).finish()
    };
    let server = site.server(&backend, "--allow-cn client --alpn postgresql");
    assert_eq!(psql(&server).success(), "CHECKPOINT\n");
    assert_eq!(server.log("connection", "postgresql")["post_quantum"], true);

    let without = site.server(&backend, "--allow-cn client");
    assert_contains(&psql(&without).stderr, &["ALPN"]);
}

#[test]
#[ignore = "needs Python, Node and Mosquitto on OpenSSL 3.5"]
fn python_node_and_mosquitto_are_post_quantum() {
    let site = Site::new();
    // MQTT's CONNACK, for whoever speaks.
    let backend = Backend::new(|mut stream| {
        stream.read_exact(&mut [0])?;
        stream.write_all(b"\x20\x02\0\0")?;
        stream.read_to_end(&mut Vec::new()).map(drop)
    });
    let python = "import socket, ssl, sys
tls = ssl.create_default_context(cafile='client/ca.crt')
tls.load_cert_chain('client/tls.crt', 'client/tls.key')
tcp = socket.create_connection(('127.0.0.1', sys.argv[1]))
stream = tls.wrap_socket(tcp, server_hostname='server')
stream.send(b'x')
assert stream.recv(1) == b' '";
    let node = "const read = name => require('fs').readFileSync('client/' + name);
const files = { ca: read('ca.crt'), cert: read('tls.crt'), key: read('tls.key') };
require('tls').connect(+process.argv[2], '127.0.0.1', files).end('x').resume();";
    site.write("client.py", python);
    site.write("client.js", node);
    let mosquitto = "-h 127.0.0.1 -t topic -m text --cafile client/ca.crt \
                     --cert client/tls.crt --key client/tls.key -p";

    for (program, line) in [
        ("python", "client.py"),
        ("node", "client.js"),
        ("mosquitto_pub", mosquitto),
    ] {
        let server = site.server(&backend, "--allow-cn client");
        let (_, port) = server.address.split_once(':').unwrap();
        let command = site.command(peer(program), &format!("{line} {port}"));
        Process::spawn(command).finish().success();
        assert_eq!(server.log("connection", "client")["post_quantum"], true);
    }
}

fn greeter(site: &Site, line: &str) -> Process {
    script(site, "python", "greeter.py", line)
}

/// libpq refuses a key that others can read.
fn site_with_a_private_key() -> Site {
    let site = Site::new();
    let owner_only = std::os::unix::fs::PermissionsExt::from_mode(0o600);
    std::fs::set_permissions(site.path("client/tls.key"), owner_only).unwrap();
    site
}

/// As much of PostgreSQL's protocol as lets a client in and echoes one command as completed.
fn answer_one_query(mut stream: TcpStream) -> io::Result<()> {
    fn message(stream: &mut TcpStream) -> io::Result<Vec<u8>> {
        let mut length = [0; 4];
        stream.read_exact(&mut length)?;
        let mut body = vec![0; u32::from_be_bytes(length) as usize - 4];
        stream.read_exact(&mut body)?;
        Ok([&length[..], &body].concat())
    }
    const READY: &[u8] = b"Z\0\0\0\x05I";

    message(&mut stream)?;
    stream.write_all(&[b"R\0\0\0\x08\0\0\0\0", READY].concat())?;
    stream.read_exact(&mut [0])?;
    let query = message(&mut stream)?;
    stream.write_all(&[b"C", &query[..], READY].concat())?;
    stream.read_to_end(&mut Vec::new()).map(drop)
}
