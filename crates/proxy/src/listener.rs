//! Listening sockets: bound here, taken over from a predecessor, or inherited from systemd.

use std::collections::hash_map::{Entry, HashMap};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};
use std::{env, fs, io, iter};

use listenfd::ListenFd;
use socket2::{Domain, SockAddr, SockRef, Type};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use weftls_os::sync::lock;

use crate::address::Address;
use crate::handover::{Handover, Mark, Place, prefer_successor};
use crate::socket::{Socket, tune};

/// A socket that is ready to accept connections.
#[derive(Debug)]
pub struct Listener {
    socket: ListeningSocket,
    address: Address,
    /// None for a socket that systemd holds.
    place: Option<Place>,
    file: Option<SocketFile>,
    _mark: Option<Mark>,
}

impl Listener {
    /// Starts listening. A unix socket that a dead process left behind is replaced.
    pub async fn bind(address: &Address) -> Result<Self, BindError> {
        Reserved::new(address, &Handover::default()).await?.open()
    }

    /// The address in use, with the port that the system chose if 0 was asked for.
    pub fn address(&self) -> &Address {
        &self.address
    }

    pub(crate) fn place(&self) -> Option<&Place> {
        self.place.as_ref()
    }

    /// The next connection, and its source if that is an IP address.
    pub(crate) async fn accept(&self) -> io::Result<Accepted> {
        match &self.socket {
            ListeningSocket::Tcp(listener) => {
                let (stream, source) = listener.accept().await?;
                Ok((stream.into(), Some(canonical(source))))
            }
            ListeningSocket::Unix(listener) => Ok((listener.accept().await?.0.into(), None)),
        }
    }

    /// Stops listening, and returns the connections in the queue, which closing would reset.
    pub(crate) fn close(mut self) -> Vec<Accepted> {
        // systemd keeps its socket open, and the queue with it.
        if self.place.is_none() {
            return Vec::new();
        }
        drop(self.file.take());
        let queued = iter::from_fn(|| self.accept_now().ok());
        queued.take(BACKLOG as usize).collect()
    }

    /// Asks the kernel itself, since tokio may not have heard of the latest arrivals.
    fn accept_now(&self) -> io::Result<Accepted> {
        let (socket, source) = match &self.socket {
            ListeningSocket::Tcp(listener) => SockRef::from(listener).accept(),
            ListeningSocket::Unix(listener) => SockRef::from(listener).accept(),
        }?;
        socket.set_nonblocking(true)?;
        Ok(match source.as_socket() {
            Some(source) => (
                TcpStream::from_std(socket.into())?.into(),
                Some(canonical(source)),
            ),
            None => (
                UnixStream::from_std(OwnedFd::from(socket).into())?.into(),
                None,
            ),
        })
    }
}

/// An address that is ours, but gets no connections yet.
///
/// A process reserves all of its addresses before it opens any. So one that fails to start takes
/// no connection away from its predecessor.
#[derive(Debug)]
pub(crate) struct Reserved {
    socket: socket2::Socket,
    address: Address,
    place: Option<Place>,
    /// Where a unix socket is for now, which is beside its path if a predecessor has that.
    file: Option<SocketFile>,
    handover: Handover,
}

impl Reserved {
    pub(crate) async fn new(address: &Address, handover: &Handover) -> Result<Self, BindError> {
        let reserving = async {
            let (socket, file) = match address {
                Address::Unix(path) => bind_unix(path, handover).await?,
                Address::Systemd(name) => (inherit(name)?, None),
                _ => (bind_ip(address.resolve().await?[0], handover)?, None),
            };
            let local = socket.local_addr()?;
            let (actual, place) = match (address, local.as_socket()) {
                (Address::Unix(path), _) => (address.clone(), unix_place(path)?),
                (_, Some(ip)) => (ip.into(), Place::new("tcp", ip)),
                (_, None) => {
                    let path = local.as_pathname().unwrap_or(Path::new("@"));
                    (Address::Unix(path.into()), unix_place(path)?)
                }
            };
            Ok(Self {
                socket,
                address: actual,
                place: Some(place).filter(|_| !matches!(address, Address::Systemd(_))),
                file,
                handover: handover.clone(),
            })
        };
        reserving
            .await
            .map_err(|cause| BindError::new(address, cause))
    }

    pub(crate) fn address(&self) -> &Address {
        &self.address
    }

    /// From here on, new connections come to us and not to a predecessor.
    pub(crate) fn open(self) -> Result<Listener, BindError> {
        let address = self.address.clone();
        self.listen()
            .map_err(|cause| BindError::new(&address, cause))
    }

    fn listen(mut self) -> io::Result<Listener> {
        let socket = self.socket;
        socket.set_nonblocking(true)?;
        if self.address.host().is_some() {
            tune(SockRef::from(&socket))?;
        }
        if self.place.is_some() {
            socket.listen(BACKLOG)?;
        }
        let mark = self
            .place
            .as_ref()
            .and_then(|place| self.handover.mark(place));
        let socket = match &self.address {
            Address::Unix(path) => {
                self.file
                    .iter_mut()
                    .try_for_each(|file| file.move_to(path))?;
                ListeningSocket::Unix(UnixListener::from_std(OwnedFd::from(socket).into())?)
            }
            _ => {
                if mark.is_some() {
                    prefer_successor(&socket);
                }
                ListeningSocket::Tcp(TcpListener::from_std(socket.into())?)
            }
        };
        Ok(Listener {
            socket,
            address: self.address,
            place: self.place,
            file: self.file,
            _mark: mark,
        })
    }
}

/// An address could not be listened on.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}")]
pub struct BindError {
    address: Address,
    cause: io::Error,
}

impl BindError {
    pub(crate) fn new(address: &Address, cause: io::Error) -> Self {
        let address = address.clone();
        Self { address, cause }
    }
}

/// A connection, and its source if that is an IP address.
pub(crate) type Accepted = (Socket, Option<SocketAddr>);

#[derive(Debug)]
enum ListeningSocket {
    Tcp(TcpListener),
    Unix(UnixListener),
}

/// Removes a unix socket's file, unless a successor has already put its own there.
#[derive(Debug)]
struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl SocketFile {
    fn move_to(&mut self, path: &Path) -> io::Result<()> {
        if self.path != path {
            fs::rename(&self.path, path)?;
            self.path = path.into();
        }
        Ok(())
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|file| file.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// An IPv4 address in its own form, and not as a dual-stack socket reports it.
pub(crate) fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

fn bind_ip(address: SocketAddr, handover: &Handover) -> io::Result<socket2::Socket> {
    let everywhere = address.is_ipv6() && address.ip().is_unspecified();
    let socket = match socket2::Socket::new(Domain::for_address(address), Type::STREAM, None) {
        // This kernel has no IPv6.
        Err(_) if everywhere => {
            return bind_ip((Ipv4Addr::UNSPECIFIED, address.port()).into(), handover);
        }
        socket => socket?,
    };
    if everywhere {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    handover.bind(&socket, address, &Place::new("tcp", address))?;
    Ok(socket)
}

async fn bind_unix(
    path: &Path,
    handover: &Handover,
) -> io::Result<(socket2::Socket, Option<SocketFile>)> {
    let mut path = path.to_owned();
    let refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    if fs::symlink_metadata(&path).is_ok_and(|file| file.file_type().is_socket()) {
        if handover.may_take(&unix_place(&path)?) {
            // Renaming replaces the old socket in one step.
            path.as_mut_os_string()
                .push(format!(".{:04x}", fastrand::u16(..)));
        } else if UnixStream::connect(&path).await.is_err_and(refused) {
            fs::remove_file(&path)?;
        }
    }
    let socket = socket2::Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(&path)?)?;
    let inode = fs::symlink_metadata(&path)?.ino();
    // Until it listens, the file would look like one that was left behind.
    socket.listen(BACKLOG)?;
    Ok((socket, Some(SocketFile { path, inode })))
}

fn unix_place(path: &Path) -> io::Result<Place> {
    Ok(Place::new("unix", std::path::absolute(path)?.display()))
}

/// A copy of systemd's socket. The original is kept, since a later reload may ask for it again.
fn inherit(name: &str) -> io::Result<socket2::Socket> {
    static PASSED: LazyLock<Mutex<(ListenFd, HashMap<usize, OwnedFd>)>> =
        LazyLock::new(|| Mutex::new((ListenFd::from_env(), HashMap::new())));

    let names = env::var("LISTEN_FDNAMES").unwrap_or_default();
    let missing = || io::Error::other(format!("systemd passed no such socket, only {names:?}"));
    let matching = names.split(':').enumerate().filter(|(_, n)| *n == name);
    let index = match matching.collect::<Vec<_>>()[..] {
        [] => return Err(missing()),
        [(index, _)] => index,
        _ => return Err(io::Error::other("systemd passed several sockets so named")),
    };

    let (passed, taken) = &mut *lock(&PASSED);
    if let Entry::Vacant(entry) = taken.entry(index) {
        let socket = match passed.take_tcp_listener(index) {
            Ok(listener) => listener.map(OwnedFd::from),
            Err(_) => passed.take_unix_listener(index)?.map(OwnedFd::from),
        };
        entry.insert(socket.ok_or_else(missing)?);
    }
    Ok(taken[&index].try_clone()?.into())
}

/// The kernel caps this at `net.core.somaxconn`.
const BACKLOG: i32 = 4096;
