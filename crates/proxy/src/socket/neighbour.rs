//! Asks Linux how much a peer on this host has yet to read, through sock_diag(7).
//!
//! TCP shows reading only as the window opens, which on loopback takes 64 KiB or more. A slow
//! reader would look stalled in between, and the plaintext side is nearly always on this host.

use std::net::{IpAddr, SocketAddr};

use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send, socket_with,
};

/// The unread bytes at the `peer` end of our connection. `None` if the kernel does not say.
pub(super) fn unread(own: SocketAddr, peer: SocketAddr) -> Option<u32> {
    if peer.ip() != own.ip() && !peer.ip().to_canonical().is_loopback() {
        return None;
    }
    let kernel = socket_with(
        AddressFamily::NETLINK,
        SocketType::DGRAM,
        SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
        Some(netlink::SOCK_DIAG),
    );
    let (kernel, mut reply) = (kernel.ok()?, [0; UNREAD_AT + 4]);
    // The kernel has answered by the time that this returns.
    send(&kernel, &request(own, peer), SendFlags::empty()).ok()?;
    let (length, _) = recv(&kernel, &mut reply, RecvFlags::empty()).ok()?;
    // If the peer has gone, the reply is an error, or describes a listener on its port.
    let is_found = length == reply.len()
        && reply[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes()
        && reply[STATE_AT] != LISTENING;
    let unread = u32::from_ne_bytes(*reply.last_chunk()?);
    is_found.then_some(unread)
}

/// A `nlmsghdr` and an `inet_diag_req_v2` for the one socket whose source is `peer`.
fn request(own: SocketAddr, peer: SocketAddr) -> Vec<u8> {
    let family = match peer {
        SocketAddr::V4(_) => AddressFamily::INET,
        SocketAddr::V6(_) => AddressFamily::INET6,
    };
    let octets = |address: SocketAddr| match address.ip() {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    };
    let (sequence_and_sender, any_state, any_interface, no_cookie) =
        ([0; 8], [0xff; 4], [0; 4], [0xff; 8]);
    [
        &REQUEST_LENGTH.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &sequence_and_sender,
        &[family.as_raw() as u8, IPPROTO_TCP, 0, 0],
        &any_state,
        &peer.port().to_be_bytes(),
        &own.port().to_be_bytes(),
        &octets(peer),
        &octets(own),
        &any_interface,
        &no_cookie,
    ]
    .concat()
}

const REQUEST_LENGTH: u32 = 72;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const IPPROTO_TCP: u8 = 6;
const LISTENING: u8 = 10;
/// Where a reply has `idiag_state` and `idiag_rqueue`.
const STATE_AT: usize = 17;
const UNREAD_AT: usize = 72;

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};

    use tokio::io::AsyncWriteExt;

    use crate::Socket;
    use crate::leg::Leg;

    #[tokio::test]
    async fn one_byte_that_a_local_peer_reads_is_progress() {
        for we_listen in [false, true] {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let dialled = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            let (mut ours, mut peer) = (dialled, listener.accept().unwrap().0);
            if we_listen {
                (ours, peer) = (peer, ours);
            }
            ours.set_nonblocking(true).unwrap();
            let mut ours = Socket::from(tokio::net::TcpStream::from_std(ours).unwrap());
            ours.write_all(b"abc").await.unwrap();
            peer.peek(&mut [0]).unwrap();
            // This carries the acknowledgement, which would otherwise move the mark later.
            peer.write_all(b"x").unwrap();
            assert!(ours.has_input().await);

            let [_, before, unchanged] = [(); 3].map(|()| ours.look(true).mark);
            assert_eq!(before, unchanged);
            peer.read_exact(&mut [0]).unwrap();
            assert_ne!(ours.look(true).mark, before);
        }
    }
}
