//! A plain accept loop, for a service inside another program.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream, ToSocketAddrs};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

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

    async fn accept_all(self, listener: TcpListener) -> Infallible {
        let mut connections = JoinSet::new();
        loop {
            let accepted = listener.accept().await;
            while connections.try_join_next().is_some() {}
            match accepted {
                Ok(_) if connections.len() >= MAX_CONNECTIONS => {}
                Ok((tcp, _)) => drop(connections.spawn(self.clone().authenticate_and_serve(tcp))),
                Err(error) => {
                    // Out of descriptors, an instant retry would spin.
                    warn!(error = error.to_string(), "cannot accept");
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    async fn authenticate_and_serve(self, tcp: TcpStream) {
        let handshake = Box::pin(async {
            tcp.set_nodelay(true)?;
            io::Result::Ok(timeout(HANDSHAKE_TIMEOUT, self.shared.endpoint.accept(tcp)).await??)
        });
        match handshake.await {
            Ok((stream, info)) => self.serve(stream, &info).await,
            Err(error) => debug!(error = error.to_string(), "handshake failed"),
        }
    }
}

const MAX_CONNECTIONS: usize = 16_384;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
