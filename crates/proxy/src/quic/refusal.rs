//! Finds out that nothing listens on a UDP port, which quinn's unconnected sockets never hear.

use std::io::{self, ErrorKind};
use std::time::Duration;

use tokio::net::UdpSocket;
use tokio::time::{sleep, timeout};

use super::source_for;
use crate::address::Address;
use crate::handshake::ConnectError;

/// Runs `work`, unless the host at `address` first says that the port is closed.
pub(crate) async fn unless_refused<T>(
    address: &Address,
    work: impl Future<Output = Result<T, ConnectError>>,
) -> Result<T, ConnectError> {
    tokio::select! {
        biased;
        outcome = work => outcome,
        Some(refusal) = refusal(address) => Err(ConnectError::Dial(refusal)),
    }
}

/// Sends a byte now and then, which is no QUIC packet, and so gets no answer from a server.
async fn refusal(address: &Address) -> Option<io::Error> {
    // A name may have other addresses that work.
    let &Address::Ip(address) = address else {
        return None;
    };
    // Most work is done by then, and never pays for a socket.
    sleep(FIRST_PAUSE).await;
    let socket = UdpSocket::bind(source_for(address)).await.ok()?;
    socket.connect(address).await.ok()?;
    loop {
        let asking = async {
            socket.send(&[0]).await?;
            socket.recv(&mut [0]).await
        };
        match timeout(PAUSE, asking).await {
            Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => return Some(error),
            Ok(_) => return None,
            Err(_) => {}
        }
    }
}

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const PAUSE: Duration = Duration::from_secs(1);
