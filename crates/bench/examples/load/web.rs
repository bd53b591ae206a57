//! As little of a web server as wrk needs, so that the backend takes little from the proxies.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub(crate) async fn start() -> anyhow::Result<SocketAddr> {
    crate::traffic::serve(answer).await
}

/// Answers `/bulk` with 64 MiB, and any other path with 100 bytes.
async fn answer(mut stream: TcpStream) -> io::Result<()> {
    static BLOCK: [u8; 256 << 10] = [b'x'; 256 << 10];

    stream.set_nodelay(true)?;
    let mut request = Vec::with_capacity(1024);
    while stream.read_buf(&mut request).await? > 0 {
        if !request.ends_with(b"\r\n\r\n") {
            continue;
        }
        let text = String::from_utf8_lossy(&request);
        let closes = text.contains("Connection: close");
        let (start, blocks) = match text.starts_with("GET /bulk") {
            true => (&[][..], 256),
            false => (&BLOCK[..100], 0),
        };
        let length = start.len() + blocks * BLOCK.len();
        let closing = if closes { "Connection: close\r\n" } else { "" };
        let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n{closing}\r\n");
        stream.write_all(&[head.as_bytes(), start].concat()).await?;
        for _ in 0..blocks {
            stream.write_all(&BLOCK).await?;
        }
        if closes {
            break;
        }
        request.clear();
    }
    Ok(())
}
