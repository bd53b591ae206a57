//! Tells the kernel which of the sockets that share a port gets each packet.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

/// Sets the classic BPF program of the `SO_REUSEPORT` group that `socket` is in.
///
/// Each instruction is its operation, its two jump offsets and its operand. The program returns
/// a socket's place in the group. If there is no such place, the kernel chooses by hash.
pub fn steer_port(socket: BorrowedFd<'_>, program: &[(u16, u8, u8, u32)]) -> io::Result<()> {
    let instruction = |&(code, jt, jf, k)| libc::sock_filter { code, jt, jf, k };
    let mut instructions: Vec<_> = program.iter().map(instruction).collect();
    let program = libc::sock_fprog {
        len: instructions.len().try_into().map_err(io::Error::other)?,
        filter: instructions.as_mut_ptr(),
    };
    // SAFETY: `program` and the instructions that it points to outlive the call, and both
    // lengths are true. The kernel checks the instructions and keeps a copy of its own.
    crate::check(unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_ATTACH_REUSEPORT_CBPF,
            (&raw const program).cast(),
            size_of_val(&program) as libc::socklen_t,
        )
    })
}
