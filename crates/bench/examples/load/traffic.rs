//! The backend and its callers. A request is a length and that many bytes; the reply is the length.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

pub(crate) async fn start_backend() -> Result<SocketAddr> {
    serve(answer).await
}

/// Runs `answer` for each connection to a free port.
pub(crate) async fn serve<F>(answer: fn(TcpStream) -> F) -> Result<SocketAddr>
where
    F: Future<Output = std::io::Result<()>> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(answer(stream));
        }
    });
    Ok(address)
}

/// Makes one connection, which sends a request and sees a clean close.
pub(crate) async fn call(entry: SocketAddr) -> Result<()> {
    let mut stream = request(entry, SMALL).await?;
    stream.shutdown().await?;
    ensure!(stream.read(&mut [0]).await? == 0, "the reply is too long");
    Ok(())
}

/// Makes `count` calls, several at a time.
pub(crate) async fn calls(entry: SocketAddr, count: usize) -> Result<()> {
    let started = Arc::new(AtomicUsize::new(0));
    let mut callers = JoinSet::new();
    for _ in 0..CALLERS {
        let started = started.clone();
        callers.spawn(async move {
            while started.fetch_add(1, Ordering::Relaxed) < count {
                call(entry).await?;
            }
            Ok(())
        });
    }
    let outcomes = callers.join_all().await.into_iter();
    outcomes
        .collect::<Result<()>>()
        .context("a connection failed")
}

/// Opens `count` connections, and leaves each idle after a request of several TLS records.
pub(crate) async fn hold(entry: SocketAddr, count: u64) -> Result<Vec<TcpStream>> {
    let mut held = Vec::new();
    for _ in 0..count {
        held.push(request(entry, 40_000).await?);
    }
    Ok(held)
}

async fn request(entry: SocketAddr, length: u64) -> Result<TcpStream> {
    static BODY: [u8; BLOCK] = [0x5a; BLOCK];

    let mut stream = TcpStream::connect(entry).await?;
    stream.set_nodelay(true)?;
    let mut sent = length.min(SMALL);
    let head = [&length.to_be_bytes(), &BODY[..sent as usize]].concat();
    stream.write_all(&head).await?;
    while sent < length {
        let count = (length - sent).min(BLOCK as u64);
        stream.write_all(&BODY[..count as usize]).await?;
        sent += count;
    }
    ensure!(stream.read_u64().await? == length, "bytes were lost");
    Ok(stream)
}

async fn answer(mut stream: TcpStream) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    loop {
        let length = stream.read_u64().await?;
        let capacity = length.clamp(1, BLOCK as u64) as usize;
        let mut body = BufReader::with_capacity(capacity, (&mut stream).take(length));
        let received = tokio::io::copy_buf(&mut body, &mut tokio::io::sink()).await?;
        drop(body);
        stream.write_u64(received).await?;
    }
}

const CALLERS: usize = 16;
const SMALL: u64 = 64;
const BLOCK: usize = 256 << 10;
