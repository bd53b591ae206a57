//! A plain accept loop, for a service inside another program.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;

use tokio::net::{TcpListener, ToSocketAddrs};
use tokio::task::JoinSet;

use super::Server;

/// A [`Server`] on a TCP port. Dropping it closes the port and every connection.
#[derive(Debug)]
#[must_use = "the service stops when it is dropped"]
pub struct Listening {
    address: SocketAddr,
    _accepting: JoinSet<Infallible>,
}

impl Listening {
    /// The address in use, with the port that the system chose if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Server {
    /// Serves up to 16,384 connections at `address`, in tasks of the current runtime.
    pub async fn listen(&self, address: impl ToSocketAddrs) -> io::Result<Listening> {
        let listener = TcpListener::bind(address).await?;
        let address = listener.local_addr()?;
        let mut accepting = JoinSet::new();
        accepting.spawn(self.clone().accept_all(listener));
        Ok(Listening {
            address,
            _accepting: accepting,
        })
    }

    async fn accept_all(self, tcp: TcpListener) -> Infallible {
        let mut listener = self.shared.endpoint.listen(tcp);
        let mut connections = JoinSet::new();
        loop {
            let accepted = listener.accept().await;
            while connections.try_join_next().is_some() {}
            if connections.len() < MAX_CONNECTIONS {
                let (server, info) = (self.clone(), accepted.info().clone());
                connections.spawn(async move { server.serve(accepted, &info).await });
            }
        }
    }
}

const MAX_CONNECTIONS: usize = 16_384;
