//! Sends an HTTP request over a `std::net` socket, with no async runtime.

use std::io::Write;
use std::net::TcpStream;

use weftls::rustls::{ClientConnection, StreamOwned};

fn main() -> anyhow::Result<()> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:8443".into());
    let endpoint = weftls::Endpoint::from_files("tls.crt", "tls.key", "ca.crt")?;
    let connection =
        ClientConnection::new(endpoint.client_config().into(), "localhost".try_into()?)?;
    let mut stream = StreamOwned::new(connection, TcpStream::connect(address)?);

    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    std::io::copy(&mut stream, &mut std::io::stdout())?;
    Ok(())
}
