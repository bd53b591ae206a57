//! As little of a web server as wrk and h2load need, so that the backend takes little from the proxies.

use std::io;
use std::net::SocketAddr;

use bytes::Bytes;
use hyper::{HeaderMap, Response};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub(crate) async fn start() -> anyhow::Result<SocketAddr> {
    crate::traffic::serve(answer).await
}

/// Answers `/bulk` with 64 MiB, and any other path with 100 bytes.
async fn answer(mut stream: TcpStream) -> io::Result<()> {
    static BLOCK: [u8; 256 << 10] = [b'x'; 256 << 10];

    stream.set_nodelay(true)?;
    let mut first = [0; 3];
    if stream.peek(&mut first).await? == 3 && first == *b"PRI" {
        return answer_grpc(stream).await.map_err(io::Error::other);
    }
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

/// Answers each call with one message and a status.
async fn answer_grpc(stream: TcpStream) -> Result<(), h2::Error> {
    let status = HeaderMap::from_iter([("grpc-status".parse().expect("a name"), 0.into())]);
    let mut connection = h2::server::handshake(stream).await?;
    while let Some((request, mut respond)) = connection.accept().await.transpose()? {
        let (mut call, status) = (request.into_body(), status.clone());
        tokio::spawn(async move {
            while let Some(bytes) = call.data().await.transpose()? {
                call.flow_control().release_capacity(bytes.len())?;
            }
            let mut reply = respond.send_response(Response::new(()), false)?;
            reply.send_data(Bytes::from_static(&GRPC_MESSAGE), false)?;
            reply.send_trailers(status)
        });
    }
    Ok(())
}

/// A flag, a length of 100, and that many bytes.
pub(crate) static GRPC_MESSAGE: [u8; 105] = {
    let mut message = [0; 105];
    message[4] = 100;
    message
};
