//! Lets `axum::serve` take a [`Listener`], and handlers a `ConnectInfo<ConnectionInfo>`.

use std::io;
use std::net::SocketAddr;

use axum::extract::connect_info::Connected;
use axum::serve::IncomingStream;

use super::{Accepted, Listener};
use crate::handshake::ConnectionInfo;

impl axum::serve::Listener for Listener {
    type Io = Accepted;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Accepted, SocketAddr) {
        let accepted = Listener::accept(self).await;
        let address = accepted.peer_addr();
        (accepted, address)
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Listener::local_addr(self)
    }
}

impl Connected<IncomingStream<'_, Listener>> for ConnectionInfo {
    fn connect_info(stream: IncomingStream<'_, Listener>) -> Self {
        stream.io().info().clone()
    }
}
