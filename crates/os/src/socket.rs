//! What the kernel knows about the bytes that were written to a socket. Only Linux says.

use std::io;
use std::os::fd::BorrowedFd;

/// How far a TCP connection has got with what was written to it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TcpProgress {
    /// Bytes that the peer has acknowledged.
    pub acknowledged_bytes: u64,
    /// Bytes that have not been sent yet.
    pub unsent_bytes: u32,
    /// Segments that have been sent and not acknowledged.
    pub unacknowledged_segments: u32,
    /// The room that the peer last offered, in bytes. Linux tells from 5.4 on.
    pub peer_window: Option<u32>,
    /// Retransmission timeouts since the peer last acknowledged something new.
    pub retransmissions: u8,
    /// Keep-alives and window probes since the peer last answered.
    pub unanswered_probes: u8,
}

/// Reads `TCP_INFO`.
#[cfg(target_os = "linux")]
pub fn tcp_progress(socket: BorrowedFd<'_>) -> io::Result<TcpProgress> {
    use std::mem::offset_of;
    use std::os::fd::AsRawFd;

    let mut length = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: `tcp_info` is plain integers, and the call writes at most `length` bytes of it.
    let (status, info) = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let (fd, output) = (socket.as_raw_fd(), (&raw mut info).cast());
        let status = libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, output, &mut length);
        (status, info)
    };
    crate::check(status)?;
    let has_window = length as usize > offset_of!(libc::tcp_info, tcpi_snd_wnd);
    Ok(TcpProgress {
        acknowledged_bytes: info.tcpi_bytes_acked,
        unsent_bytes: info.tcpi_notsent_bytes,
        unacknowledged_segments: info.tcpi_unacked,
        peer_window: has_window.then_some(info.tcpi_snd_wnd),
        retransmissions: info.tcpi_retransmits,
        unanswered_probes: info.tcpi_probes,
    })
}

/// The memory taken by what the peer of a unix socket has yet to read, in bytes.
#[cfg(target_os = "linux")]
pub fn unix_backlog(socket: BorrowedFd<'_>) -> io::Result<u32> {
    use std::os::fd::AsRawFd;

    let mut bytes: libc::c_int = 0;
    // SAFETY: on a socket this request is `SIOCOUTQ`, which writes one `int`.
    crate::check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) })?;
    Ok(bytes.cast_unsigned())
}

/// Always fails on this system.
#[cfg(not(target_os = "linux"))]
pub fn tcp_progress(_: BorrowedFd<'_>) -> io::Result<TcpProgress> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Always fails on this system.
#[cfg(not(target_os = "linux"))]
pub fn unix_backlog(_: BorrowedFd<'_>) -> io::Result<u32> {
    Err(io::ErrorKind::Unsupported.into())
}
