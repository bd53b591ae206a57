//! Lets a successor listen beside its predecessor, so that a restart refuses no connection.
//!
//! The kernel lets two sockets of one user share a port if both set `SO_REUSEPORT`. Set always,
//! that would also let two unrelated proxies share one by mistake. So each process marks its
//! addresses, and a newcomer shares one only if the mark is its own service's, or says that the
//! holder is draining. A mark is a name in Linux's abstract socket namespace, and so ends with
//! its process. On other systems nothing is shared.

use std::io;
use std::net::SocketAddr;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use socket2::Socket;

/// Which addresses in use a process may take over.
#[derive(Clone, Debug, Default)]
pub(crate) struct Handover {
    /// What a process has in common with its successors. With none, nothing is shared.
    pub(crate) service: Option<Arc<str>>,
    /// Take over from any weftls of the same user.
    pub(crate) forced: bool,
}

impl Handover {
    /// Whether `place` may be taken from whoever holds it.
    pub(crate) fn may_take(&self, place: &Place) -> bool {
        let Some(service) = &self.service else {
            return false;
        };
        self.forced || place.holders(service) > 0 || place.holders(DRAINING) > 0
    }

    /// Tells successors that `place` is this service's, for as long as the result is kept.
    pub(crate) fn mark(&self, place: &Place) -> Option<Mark> {
        place.mark(self.service.as_ref()?, SLOTS)
    }

    /// Binds `socket`, beside the present holder if that is allowed, and opens it to successors.
    pub(crate) fn bind(
        &self,
        socket: &Socket,
        address: SocketAddr,
        place: &Place,
    ) -> io::Result<()> {
        if !cfg!(target_os = "linux") || self.service.is_none() {
            return socket.bind(&address.into());
        }
        // With the option set, "any port" could be one that is in use.
        socket.set_reuse_port(address.port() != 0 && self.may_take(place))?;
        socket.bind(&address.into())?;
        socket.set_reuse_port(true)
    }
}

/// Something that is listened on, such as `tcp 127.0.0.1:8443`.
#[derive(Clone, Debug)]
pub(crate) struct Place(String);

impl Place {
    pub(crate) fn new(kind: &str, address: impl std::fmt::Display) -> Self {
        Self(format!("{kind} {address}"))
    }

    /// Lets any successor in, whatever its service.
    pub(crate) fn mark_draining(&self) -> Option<Mark> {
        self.mark(DRAINING, SLOTS)
    }

    /// Takes the first free one of `seats` numbers, by which the holders tell one another apart.
    pub(crate) fn take_seat(&self, seats: u8) -> Option<Mark> {
        self.mark(SEATED, seats)
    }

    /// How many seats are taken.
    pub(crate) fn seated(&self) -> usize {
        self.holders(SEATED)
    }

    fn mark(&self, label: &str, slots: u8) -> Option<Mark> {
        (0..slots).find_map(|slot| {
            let _socket = UnixDatagram::bind_addr(&self.name(label, slot).ok()?).ok()?;
            // Only the name matters, so nobody may queue anything on it.
            let _ = _socket.shutdown(std::net::Shutdown::Read);
            Some(Mark { slot, _socket })
        })
    }

    fn holders(&self, label: &str) -> usize {
        let Ok(caller) = UnixDatagram::unbound() else {
            return 0;
        };
        let is_held = |slot: &u8| {
            let name = self.name(label, *slot);
            name.and_then(|name| caller.connect_addr(&name)).is_ok()
        };
        (0..SLOTS).filter(is_held).count()
    }

    /// Different versions meet in a restart, so this has to stay as it is.
    fn name(&self, label: &str, slot: u8) -> io::Result<std::os::unix::net::SocketAddr> {
        let user = rustix::process::geteuid().as_raw();
        let hash = hex::encode(Sha256::digest(format!("{user}\0{}\0{label}", self.0)));
        system::abstract_name(&format!("weftls/1/{hash}/{slot}"))
    }
}

/// A name that this process holds.
#[derive(Debug)]
pub(crate) struct Mark {
    pub(crate) slot: u8,
    _socket: UnixDatagram,
}

/// Sends new connections to the second of two listeners on a port, which is the later one.
///
/// The earlier one's queue is then empty by the time it closes. A lone listener gets them all.
pub(crate) fn prefer_successor(listener: &Socket) {
    system::steer(listener, &[(RETURN, 0, 0, 1)]);
}

/// Sends new QUIC connections to the later of two sockets on a port, and leaves the earlier one
/// those that it has.
///
/// `socket` has to be the later one. Its connection ids are [`ID_LENGTH`] long, and the lowest bit
/// of their first byte is `seat`. The id in a client's first packets is its own, and longer.
pub(crate) fn steer_by_connection_id(socket: &Socket, seat: u8) {
    // A jump skips as many instructions as its first number if true, and its second if false.
    let program = [
        (LOAD_BYTE, 0, 0, 0),
        (JUMP_IF_ANY_BIT, 2, 0, 0x80),
        // A short header: the id follows at once.
        (LOAD_BYTE, 0, 0, 1),
        (JUMP, 0, 0, 3),
        // A long header: the version and the id's length come first.
        (LOAD_BYTE, 0, 0, 5),
        (JUMP_IF_EQUAL, 0, 3, ID_LENGTH as u32),
        (LOAD_BYTE, 0, 0, 6),
        // Either way, whose id is it?
        (AND, 0, 0, 1),
        (JUMP_IF_EQUAL, 0, 1, seat.into()),
        (RETURN, 0, 0, 1),
        (RETURN, 0, 0, 0),
    ];
    system::steer(socket, &program);
}

#[cfg(target_os = "linux")]
mod system {
    use std::os::fd::AsFd;
    use std::os::linux::net::SocketAddrExt;

    pub(super) fn abstract_name(name: &str) -> std::io::Result<std::os::unix::net::SocketAddr> {
        std::os::unix::net::SocketAddr::from_abstract_name(name)
    }

    pub(super) fn steer(socket: &socket2::Socket, program: &[(u16, u8, u8, u32)]) {
        // Without it the kernel chooses by hash, which matters only during a restart.
        if let Err(error) = weftls_os::steer_port(socket.as_fd(), program) {
            tracing::debug!(error = error.to_string(), "cannot steer a shared port");
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub(super) fn abstract_name(_: &str) -> std::io::Result<std::os::unix::net::SocketAddr> {
        Err(std::io::ErrorKind::Unsupported.into())
    }

    pub(super) fn steer(_: &socket2::Socket, _: &[(u16, u8, u8, u32)]) {}
}

pub(crate) const ID_LENGTH: usize = 8;
/// How many generations of one service can hold a mark at a time.
pub(crate) const SLOTS: u8 = 8;
const DRAINING: &str = "\0draining";
const SEATED: &str = "\0seated";

// Operations of classic BPF.
const LOAD_BYTE: u16 = 0x30;
const AND: u16 = 0x54;
const JUMP: u16 = 0x05;
const JUMP_IF_EQUAL: u16 = 0x15;
const JUMP_IF_ANY_BIT: u16 = 0x45;
const RETURN: u16 = 0x06;
