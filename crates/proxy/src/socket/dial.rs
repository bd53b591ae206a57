//! Dialling.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use rustix::io::Errno;
use socket2::{Domain, Type};
use tokio::net::{TcpStream, UnixStream};

use super::Socket;
use crate::Address;

impl Socket {
    /// Connects to one address. Names are for a [`Pool`](crate::balance::Pool) to resolve.
    pub(crate) async fn dial(address: &Address) -> io::Result<Self> {
        match address {
            Address::Ip(address) => connect(*address).await,
            Address::Unix(path) => Ok(UnixStream::connect(path).await?.into()),
            Address::Name(..) | Address::Systemd(_) => Err(ErrorKind::InvalidInput.into()),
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

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::pin::pin;
    use std::task::{Context, Waker};
    use std::time::Duration;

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
}
