//! Dialling a name.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::Address;

pub(super) async fn by_name(host: &str, port: u16) -> io::Result<TcpStream> {
    let addresses = tokio::net::lookup_host((host, port)).await?.collect();
    dial_resolved(&Address::Name(host.into(), port), addresses).await
}

async fn dial_resolved(name: &Address, mut addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    if name.is_local() {
        // The plaintext guard took the name's word, and a resolver may say otherwise.
        addresses.retain(|address| Address::Ip(*address).is_local());
    }
    let Some((last, others)) = addresses.split_last() else {
        return Err(io::Error::other("the name has no address"));
    };
    for address in others {
        if let Ok(Ok(stream)) = timeout(TIME_PER_ADDRESS, TcpStream::connect(address)).await {
            return Ok(stream);
        }
    }
    TcpStream::connect(last).await
}

/// So that one unreachable address does not use up the whole connect timeout.
const TIME_PER_ADDRESS: Duration = Duration::from_secs(2);

#[cfg(test)]
mod tests {
    use super::*;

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
        assert_eq!(mixed.unwrap().peer_addr().unwrap(), loopback);
    }
}
