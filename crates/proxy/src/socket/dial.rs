//! Dialling.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use rustix::io::Errno;
use socket2::{Domain, Type};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;

use super::Socket;
use crate::Address;

impl Socket {
    /// Connects, resolving a name afresh and trying its addresses in turn.
    pub(crate) async fn dial(address: &Address) -> io::Result<Self> {
        match address {
            Address::Ip(address) => connect(*address).await,
            Address::Name(host, port) => by_name(host, *port).await,
            Address::Unix(path) => Ok(UnixStream::connect(path).await?.into()),
            Address::Systemd(_) => Err(io::Error::other("systemd sockets only listen")),
        }
    }
}

/// tokio's own `connect` fails if the peer answers and resets before we have seen it accept, and
/// the answer is then lost. A busy server's "try again later" is often sent that way.
async fn connect(address: SocketAddr) -> io::Result<Socket> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    rustix::io::ioctl_fionbio(&socket, true)?;
    socket.set_tcp_nodelay(true)?;
    match socket.connect(&address.into()) {
        Err(error) if Errno::from_io_error(&error) != Some(Errno::INPROGRESS) => return Err(error),
        _ => {}
    }
    let stream = TcpStream::from_std(socket.into())?;
    stream.writable().await?;
    let failure = match stream.take_error()? {
        None => None,
        // Only a connection that had been established can end in these ways.
        Some(error)
            if matches!(
                error.kind(),
                ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
            ) =>
        {
            Some(error.kind())
        }
        Some(error) => return Err(error),
    };
    Ok(Socket {
        failure,
        ..stream.into()
    })
}

async fn by_name(host: &str, port: u16) -> io::Result<Socket> {
    let addresses = tokio::net::lookup_host((host, port)).await?.collect();
    dial_resolved(&Address::Name(host.into(), port), addresses).await
}

async fn dial_resolved(name: &Address, mut addresses: Vec<SocketAddr>) -> io::Result<Socket> {
    if name.is_local() {
        // The plaintext guard took the name's word, and a resolver may say otherwise.
        addresses.retain(|address| Address::Ip(*address).is_local());
    }
    let Some((last, others)) = addresses.split_last() else {
        return Err(io::Error::other("the name has no address"));
    };
    for address in others {
        if let Ok(Ok(socket)) = timeout(TIME_PER_ADDRESS, connect(*address)).await {
            return Ok(socket);
        }
    }
    connect(*last).await
}

/// So that one unreachable address does not use up the whole connect timeout.
const TIME_PER_ADDRESS: Duration = Duration::from_secs(2);

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::pin::pin;
    use std::task::{Context, Waker};

    use socket2::SockRef;
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn an_answer_and_a_reset_that_overtake_the_dial_are_both_read() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut dialling = pin!(connect(listener.local_addr().unwrap()));
        let started = (dialling.as_mut()).poll(&mut Context::from_waker(Waker::noop()));
        assert!(started.is_pending());
        let (mut served, _) = listener.accept().unwrap();
        served.write_all(b"421 busy").unwrap();
        (SockRef::from(&served).set_linger(Some(Duration::ZERO))).unwrap();
        drop(served);

        let mut answer = Vec::new();
        let end = dialling.await.unwrap().read_to_end(&mut answer).await;
        assert_eq!(end.unwrap_err().kind(), ErrorKind::ConnectionReset);
        assert_eq!(answer, b"421 busy");
    }

    #[tokio::test]
    async fn localhost_is_dialled_on_loopback_whatever_the_resolver_says() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let loopback = listener.local_addr().unwrap();
        // This is no loopback address, and yet it leads only to our own listener.
        let other = SocketAddr::from(([0, 0, 0, 0], loopback.port()));
        let name = |host: &str| Address::Name(host.into(), loopback.port());

        dial_resolved(&name("db"), vec![other]).await.unwrap();
        let refused = dial_resolved(&name("LocalHost"), vec![other]).await;
        assert_eq!(refused.unwrap_err().to_string(), "the name has no address");
        let mixed = dial_resolved(&name("localhost"), vec![other, loopback]).await;
        assert!(format!("{:?}", mixed.unwrap()).contains(&format!("peer: {loopback}")));
    }
}
