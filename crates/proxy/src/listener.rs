//! Listening sockets: bound here, or inherited from systemd.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{env, fs, io};

use listenfd::ListenFd;
use socket2::{Domain, SockRef, Type};
use tokio::net::{TcpListener, UnixListener, UnixStream};

use crate::Address;
use crate::socket::{Socket, tune};

/// A socket that is ready to accept connections.
#[derive(Debug)]
pub struct Listener {
    socket: ListeningSocket,
    address: Address,
    _file: Option<SocketFile>,
}

impl Listener {
    /// Starts listening. A unix socket that a dead process left behind is replaced.
    pub async fn bind(address: &Address) -> Result<Self, BindError> {
        let listener = match address {
            Address::Ip(address) => bind_ip(*address),
            Address::Name(host, port) => bind_name(host, *port).await,
            Address::Unix(path) => bind_unix(path).await,
            Address::Systemd(name) => inherit(name),
        };
        listener.map_err(|cause| BindError {
            address: address.clone(),
            cause,
        })
    }

    /// The address in use, with the port that the system chose if 0 was asked for.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// The next connection, and its source if that is an IP address.
    pub(crate) async fn accept(&self) -> io::Result<(Socket, Option<SocketAddr>)> {
        match &self.socket {
            ListeningSocket::Tcp(listener) => {
                let (stream, source) = listener.accept().await?;
                let source = SocketAddr::new(source.ip().to_canonical(), source.port());
                Ok((stream.into(), Some(source)))
            }
            ListeningSocket::Unix(listener) => Ok((listener.accept().await?.0.into(), None)),
        }
    }

    fn tcp(listener: std::net::TcpListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?.into();
        tune(SockRef::from(&listener))?;
        Ok(Self {
            address,
            socket: ListeningSocket::Tcp(TcpListener::from_std(listener)?),
            _file: None,
        })
    }

    fn unix(listener: UnixListener, file: Option<SocketFile>) -> io::Result<Self> {
        let address = listener.local_addr()?;
        Ok(Self {
            address: Address::Unix(address.as_pathname().unwrap_or(Path::new("@")).into()),
            socket: ListeningSocket::Unix(listener),
            _file: file,
        })
    }
}

/// An address could not be listened on.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}")]
pub struct BindError {
    pub(crate) address: Address,
    pub(crate) cause: io::Error,
}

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

impl Drop for SocketFile {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|file| file.ino() == self.inode) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn bind_ip(address: SocketAddr) -> io::Result<Listener> {
    let everywhere = address.is_ipv6() && address.ip().is_unspecified();
    let socket = match socket2::Socket::new(Domain::for_address(address), Type::STREAM, None) {
        // This kernel has no IPv6.
        Err(_) if everywhere => return bind_ip((Ipv4Addr::UNSPECIFIED, address.port()).into()),
        socket => socket?,
    };
    if everywhere {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Listener::tcp(socket.into())
}

async fn bind_name(host: &str, port: u16) -> io::Result<Listener> {
    // More clients reach `localhost` as 127.0.0.1 than as ::1.
    let address = tokio::net::lookup_host((host, port))
        .await?
        .min_by_key(SocketAddr::is_ipv6);
    bind_ip(address.ok_or_else(|| io::Error::other("the name has no address"))?)
}

async fn bind_unix(path: &Path) -> io::Result<Listener> {
    let refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    if fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket())
        && UnixStream::connect(path).await.is_err_and(refused)
    {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    let file = SocketFile {
        path: path.into(),
        inode: fs::symlink_metadata(path)?.ino(),
    };
    Listener::unix(listener, Some(file))
}

fn inherit(name: &str) -> io::Result<Listener> {
    static PASSED: LazyLock<Mutex<ListenFd>> = LazyLock::new(|| ListenFd::from_env().into());

    let names = env::var("LISTEN_FDNAMES").unwrap_or_default();
    let missing = || io::Error::other(format!("systemd passed no such socket, only {names:?}"));
    let matching = names.split(':').enumerate().filter(|(_, n)| *n == name);
    let index = match matching.collect::<Vec<_>>()[..] {
        [] => return Err(missing()),
        [(index, _)] => index,
        _ => return Err(io::Error::other("systemd passed several sockets so named")),
    };

    let mut passed = PASSED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Ok(listener) = passed.take_tcp_listener(index) {
        return Listener::tcp(listener.ok_or_else(missing)?);
    }
    let listener = passed.take_unix_listener(index)?.ok_or_else(missing)?;
    listener.set_nonblocking(true)?;
    Listener::unix(UnixListener::from_std(listener)?, None)
}

/// The kernel caps this at `net.core.somaxconn`.
const BACKLOG: i32 = 4096;
