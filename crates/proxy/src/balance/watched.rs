//! Tells a pool how a target treated a connection after it had accepted it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::AsyncWrite;

use super::{Lease, Target};
use crate::buffer::Size;
use crate::leg::{Input, Leg, Outlook};

/// The leg that leads to the target of a lease.
pub(crate) struct Watched<'a, L, T> {
    leg: &'a mut L,
    lease: &'a Lease<T>,
    has_sent: bool,
    has_ended: bool,
    has_received: bool,
}

impl<'a, L, T> Watched<'a, L, T> {
    pub(crate) fn new(leg: &'a mut L, lease: &'a Lease<T>) -> Self {
        Self {
            leg,
            lease,
            has_sent: false,
            has_ended: false,
            has_received: false,
        }
    }
}

impl<L: Leg, T: Target> Leg for Watched<'_, L, T> {
    const LARGEST_WRITE: Size = L::LARGEST_WRITE;

    fn poll_input(&mut self, size: Size, cx: &mut Context<'_>) -> Poll<io::Result<Input>> {
        let input = ready!(self.leg.poll_input(size, cx));
        match (&input, self.has_received) {
            (Ok(Input::Bytes(_)), false) => {
                self.has_received = true;
                self.lease.answered();
            }
            (Ok(_), true) => {}
            (Err(_), true) => self.lease.disappointed(),
            // Some services never answer, and none answers a caller that has asked nothing.
            (Ok(_), false) if self.has_ended => {
                if self.has_sent {
                    self.lease.disappointed();
                }
            }
            (_, false) => self.lease.suspect(),
        }
        Poll::Ready(input)
    }

    fn look(&mut self, ending: bool) -> Outlook {
        self.leg.look(ending)
    }

    fn report(&mut self, moved: bool, waiting: bool) {
        self.leg.report(moved, waiting);
    }

    fn upkeep(&mut self, cx: &mut Context<'_>) {
        self.leg.upkeep(cx);
    }
}

impl<L: Leg, T> AsyncWrite for Watched<'_, L, T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.has_sent = true;
        Pin::new(&mut *self.leg).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.leg).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.has_ended = true;
        Pin::new(&mut *self.leg).poll_shutdown(cx)
    }
}
