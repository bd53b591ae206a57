//! Lets tonic serve from a [`Listener`], with a [`ConnectionInfo`] in each request's extensions.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::{Accepted, Listener};
use crate::handshake::ConnectionInfo;

impl futures_core::Stream for Listener {
    type Item = Result<Accepted, Infallible>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_accept(context).map(|accepted| Some(Ok(accepted)))
    }
}

impl tonic::transport::server::Connected for Accepted {
    type ConnectInfo = ConnectionInfo;

    fn connect_info(&self) -> ConnectionInfo {
        self.info().clone()
    }
}
