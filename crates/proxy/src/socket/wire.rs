//! The system calls on a stream, behind a trait so that tests can simulate the kernel.

use std::fmt::Debug;
use std::io;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

pub(crate) trait Wire: AsyncRead + AsyncWrite + Debug + Unpin + Send + Sync {
    fn examine(&self) -> Condition;

    /// The error that a read or write would meet. They then meet none.
    fn take_error(&self) -> Option<io::Error>;

    /// How many of our bytes wait in the peer's kernel, if that is our kernel too.
    fn peer_unread(&self) -> Option<u32> {
        None
    }

    /// Ignores errors, which arise only on a connection that is already dead.
    fn set(&self, _setting: Setting) {}

    /// Writes bytes that the kernel should send together with the FIN. `None` if it cannot now.
    fn write_held(&self, _bytes: &[u8]) -> Option<io::Result<usize>> {
        None
    }

    fn local_address(&self) -> Option<SocketAddr> {
        None
    }
}

/// What the kernel knows of a connection. Systems other than Linux tell only the first two.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Condition {
    pub(crate) has_error: bool,
    /// Nothing more can arrive or be sent.
    pub(crate) closed: bool,
    /// A number that changes whenever the peer takes more of our bytes.
    pub(crate) mark: u64,
    /// Some of our bytes have never been sent.
    pub(crate) queued: bool,
    /// Some of our bytes have not reached the peer's kernel, and still can.
    pub(crate) waiting: bool,
    /// How many retransmissions or probes in a row have had no answer.
    pub(crate) unanswered: u8,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Setting {
    ResetOnClose(bool),
    /// Notices a peer that has gone while nothing is sent. That happens on loopback too: a closed
    /// socket whose last bytes we do not take is discarded without a word.
    KeepAlive(Duration),
    /// Queues little that cannot be sent at once. The kernel would take megabytes, and then
    /// nothing for a long time, so that a slow reader would look stalled from further upstream.
    ShortQueue,
    /// Sends a keep-alive within a second. The answer carries the peer's window, which grows as
    /// the program there reads what its kernel has already acknowledged.
    AskForWindow,
    /// Makes reads end after the bytes that have arrived.
    StopReading,
}

impl Wire for TcpStream {
    fn examine(&self) -> Condition {
        let condition = readiness(self);
        let Ok(tcp) = weftls_os::tcp_progress(self.as_fd()) else {
            return condition;
        };
        let queued = tcp.unsent_bytes > 0;
        Condition {
            mark: tcp.acknowledged_bytes + u64::from(tcp.peer_window.unwrap_or(0)),
            queued,
            waiting: !condition.closed && (queued || tcp.unacknowledged_segments > 0),
            unanswered: match tcp.peer_window {
                // A peer with no room may drop what we retransmit, and yet be there.
                Some(0) => tcp.unanswered_probes,
                _ => tcp.unanswered_probes.max(tcp.retransmissions),
            },
            ..condition
        }
    }

    fn take_error(&self) -> Option<io::Error> {
        TcpStream::take_error(self).ok()?
    }

    #[cfg(target_os = "linux")]
    fn peer_unread(&self) -> Option<u32> {
        super::neighbour::unread(self.local_addr().ok()?, self.peer_addr().ok()?)
    }

    fn set(&self, setting: Setting) {
        let socket = SockRef::from(self);
        let _ = match setting {
            Setting::ResetOnClose(reset) => socket.set_linger(reset.then_some(Duration::ZERO)),
            Setting::KeepAlive(time) => socket.set_tcp_keepalive(&KEEPALIVE.with_time(time)),
            #[cfg(target_os = "linux")]
            Setting::ShortQueue => socket.set_tcp_notsent_lowat(128 << 10),
            #[cfg(not(target_os = "linux"))]
            Setting::ShortQueue => Ok(()),
            Setting::AskForWindow => {
                socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(1)))
            }
            Setting::StopReading => socket.shutdown(Shutdown::Read),
        };
    }

    #[cfg(target_os = "linux")]
    fn write_held(&self, bytes: &[u8]) -> Option<io::Result<usize>> {
        use rustix::net::{SendFlags, send};

        match send(self, bytes, SendFlags::MORE | SendFlags::NOSIGNAL) {
            Err(rustix::io::Errno::WOULDBLOCK) => None,
            written => Some(written.map_err(Into::into)),
        }
    }

    fn local_address(&self) -> Option<SocketAddr> {
        self.local_addr().ok()
    }
}

impl Wire for UnixStream {
    /// Written bytes are with the peer at once, so none are ever queued or waiting.
    fn examine(&self) -> Condition {
        Condition {
            mark: weftls_os::unix_backlog(self.as_fd()).unwrap_or(0).into(),
            ..readiness(self)
        }
    }

    fn take_error(&self) -> Option<io::Error> {
        UnixStream::take_error(self).ok()?
    }
}

/// Sets the options that a listener's connections inherit.
pub(crate) fn tune(listener: SockRef<'_>) -> io::Result<()> {
    listener.set_tcp_nodelay(true)?;
    listener.set_tcp_keepalive(&KEEPALIVE)
}

fn readiness(socket: &impl AsFd) -> Condition {
    let mut sockets = [PollFd::new(socket, PollFlags::empty())];
    // A failure leaves the flags empty, and the next look tries again.
    let _ = poll(&mut sockets, Some(&Timespec::default()));
    let flags = sockets[0].revents();
    Condition {
        has_error: flags.intersects(PollFlags::ERR),
        closed: flags.intersects(PollFlags::HUP),
        ..Condition::default()
    }
}

pub(super) const KEEPALIVE_TIME: Duration = Duration::from_secs(60);
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(KEEPALIVE_TIME)
    .with_interval(Duration::from_secs(15));
