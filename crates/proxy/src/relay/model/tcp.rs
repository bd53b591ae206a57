//! A TCP connection in memory, which buffers, ends and resets as Linux's does.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::socket::{Condition, Setting, Wire};

/// One end. Its clones are the same descriptor, which is closed when the original is dropped.
#[derive(Debug)]
pub(super) struct Tcp {
    hosts: Arc<Mutex<[Host; 2]>>,
    index: usize,
    owner: bool,
}

#[derive(Debug, Default)]
struct Host {
    /// The size of each of the two buffers.
    capacity: usize,
    unsent: BytesMut,
    unread: BytesMut,
    acknowledged: usize,
    /// The room that the peer last announced.
    window: usize,
    shut_down: bool,
    got_fin: bool,
    got_reset: bool,
    error: Option<ErrorKind>,
    reset_on_close: bool,
    closed: bool,
    unplugged: bool,
    wakers: [Option<Waker>; 2],
}

impl Tcp {
    pub(super) fn pair(capacity: usize) -> [Self; 2] {
        let host = || Host {
            capacity,
            ..Host::default()
        };
        let hosts = Arc::new(Mutex::new([host(), host()]));
        [0, 1].map(|index| Self {
            hosts: hosts.clone(),
            index,
            owner: true,
        })
    }

    /// Closes with a reset, and says how many bytes had reached the peer's kernel.
    pub(super) fn reset(&self) -> usize {
        self.set(Setting::ResetOnClose(true));
        self.close();
        self.with(|own, _| own.acknowledged)
    }

    pub(super) fn has_fin(&self) -> bool {
        self.with(|own, _| own.got_fin)
    }

    /// Drops every packet from now on.
    pub(super) fn unplug(&self) {
        self.with(|own, peer| (own.unplugged, peer.unplugged) = (true, true));
    }

    fn close(&self) {
        self.with(|own, peer| {
            if !own.closed && (own.reset_on_close || !own.unread.is_empty()) {
                own.send_reset(peer);
            }
            (own.closed, own.shut_down) = (true, true);
        });
    }

    /// Runs `action` on our host and the peer's, and then lets the network do all that it can.
    fn with<T>(&self, action: impl FnOnce(&mut Host, &mut Host) -> T) -> T {
        let mut hosts = self.hosts.lock().unwrap();
        let [own, peer] = hosts
            .get_disjoint_mut([self.index, 1 - self.index])
            .unwrap();
        let result = action(own, peer);
        own.transmit(peer);
        peer.transmit(own);
        result
    }
}

impl Host {
    fn room(&self) -> usize {
        self.capacity - self.unread.len()
    }

    fn is_over(&self) -> bool {
        self.got_reset || (self.got_fin && self.shut_down && self.unsent.is_empty())
    }

    fn transmit(&mut self, peer: &mut Self) {
        if self.got_reset || self.unplugged {
            return;
        }
        // A full window opens again only when there is a good deal of room.
        if !self.unsent.is_empty() && (self.window > 0 || peer.room() >= peer.capacity / 4) {
            if peer.closed {
                return peer.send_reset(self);
            }
            let bytes = self.unsent.split_to(self.unsent.len().min(peer.room()));
            peer.unread.extend_from_slice(&bytes);
            self.acknowledged += bytes.len();
            self.window = peer.room();
            self.wake();
            peer.wake();
        }
        if self.shut_down && self.unsent.is_empty() && !peer.got_fin {
            peer.got_fin = true;
            peer.wake();
        }
    }

    fn send_reset(&mut self, peer: &mut Self) {
        if !self.unplugged && !peer.is_over() {
            peer.got_reset = true;
            peer.error = Some(match peer.got_fin && !peer.shut_down {
                true => ErrorKind::BrokenPipe,
                false => ErrorKind::ConnectionReset,
            });
            peer.wake();
        }
        self.got_reset = true;
    }

    fn wake(&mut self) {
        let wakers = self.wakers.iter_mut().filter_map(Option::take);
        wakers.for_each(Waker::wake);
    }
}

impl Wire for Tcp {
    fn examine(&self) -> Condition {
        self.with(|own, _| Condition {
            has_error: own.error.is_some(),
            closed: own.is_over(),
            mark: (own.acknowledged + own.window) as u64,
            queued: !own.unsent.is_empty(),
            waiting: !own.unsent.is_empty() && !own.got_reset,
            unanswered: 2 * u8::from(own.unplugged && !own.unsent.is_empty()),
        })
    }

    fn take_error(&self) -> Option<io::Error> {
        self.with(|own, _| own.error.take().map(Into::into))
    }

    fn set(&self, setting: Setting) {
        self.with(|own, peer| match setting {
            Setting::ResetOnClose(reset) => own.reset_on_close = reset,
            Setting::AskForWindow if !own.unplugged && !own.is_over() => own.window = peer.room(),
            Setting::StopReading => {
                own.got_reset = true;
                own.wake();
            }
            _ => {}
        });
    }
}

impl AsyncRead for Tcp {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        output: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.with(|own, _| {
            let count = own.unread.len().min(output.remaining());
            output.put_slice(&own.unread.split_to(count));
            if count > 0 || own.got_fin {
                return Poll::Ready(Ok(()));
            }
            if own.got_reset {
                return Poll::Ready(own.error.take().map_or(Ok(()), |kind| Err(kind.into())));
            }
            own.wakers[0] = Some(cx.waker().clone());
            Poll::Pending
        })
    }
}

impl AsyncWrite for Tcp {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.with(|own, _| {
            if own.got_reset || own.shut_down {
                let kind = own.error.take().unwrap_or(ErrorKind::BrokenPipe);
                return Poll::Ready(Err(kind.into()));
            }
            let count = bytes.len().min(own.capacity - own.unsent.len());
            if count == 0 {
                own.wakers[1] = Some(cx.waker().clone());
                return Poll::Pending;
            }
            own.unsent.extend_from_slice(&bytes[..count]);
            Poll::Ready(Ok(count))
        })
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.with(|own, _| own.shut_down = true);
        Poll::Ready(Ok(()))
    }
}

impl Clone for Tcp {
    fn clone(&self) -> Self {
        Self {
            hosts: self.hosts.clone(),
            index: self.index,
            owner: false,
        }
    }
}

impl Drop for Tcp {
    fn drop(&mut self) {
        if self.owner {
            self.close();
        }
    }
}
