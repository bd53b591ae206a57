//! Where to listen and what to dial.

use std::collections::HashSet;
use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use dns_lookup::{AddrInfoHints, LookupErrorKind, SockType, getaddrinfo};
use tokio::task::spawn_blocking;

/// One end of a proxy, written `HOST:PORT`, `unix:PATH` or `systemd:NAME`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Address {
    /// A TCP port on a numeric address.
    Ip(SocketAddr),
    /// A TCP port on a host whose name is resolved at each use.
    Name(String, u16),
    /// A unix stream socket.
    Unix(PathBuf),
    /// A listening socket that systemd passed under this `FileDescriptorName`.
    Systemd(String),
}

impl Address {
    /// Whether traffic to this address is sure to stay on this machine.
    ///
    /// A systemd socket can only be judged by [`Listener::address`](crate::Listener::address).
    pub fn is_local(&self) -> bool {
        match self {
            Self::Ip(address) => address.ip().to_canonical().is_loopback(),
            Self::Name(host, _) => host.eq_ignore_ascii_case("localhost"),
            Self::Unix(_) => true,
            Self::Systemd(_) => false,
        }
    }

    /// The host part, which a server's certificate would name.
    pub fn host(&self) -> Option<String> {
        match self {
            Self::Ip(address) => Some(address.ip().to_string()),
            Self::Name(host, _) => Some(host.clone()),
            Self::Unix(_) | Self::Systemd(_) => None,
        }
    }

    pub(crate) fn port(&self) -> Option<u16> {
        match self {
            Self::Ip(address) => Some(address.port()),
            Self::Name(_, port) => Some(*port),
            Self::Unix(_) | Self::Systemd(_) => None,
        }
    }

    /// At least one IP address. IPv4 comes first, since that is how most reach `localhost`.
    ///
    /// The error is [`ErrorKind::NotFound`] if DNS answers that there is none.
    pub(crate) async fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        match self.clone() {
            Self::Ip(address) => Ok(vec![address]),
            Self::Name(host, port) => spawn_blocking(move || look_up(&host, port)).await?,
            _ => Err(io::Error::other("this needs a host and a port")),
        }
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self::Ip(address)
    }
}

impl FromStr for Address {
    type Err = InvalidAddress;

    fn from_str(text: &str) -> Result<Self, InvalidAddress> {
        if let Ok(address) = text.parse() {
            return Ok(Self::Ip(address));
        }
        match text.split_once(':') {
            Some(("unix", "")) => return Err(InvalidAddress("the path after unix: is missing")),
            Some(("unix", path)) => return Ok(Self::Unix(path.into())),
            Some(("systemd", "")) => {
                return Err(InvalidAddress("the name after systemd: is missing"));
            }
            Some(("systemd", name)) => return Ok(Self::Systemd(name.into())),
            _ if text.contains("://") => return Err(InvalidAddress("this is a URL")),
            _ => {}
        }

        let (host, port) = text
            .rsplit_once(':')
            .ok_or(InvalidAddress("the port is missing"))?;
        if host.contains([':', '[', ']']) {
            return Err(InvalidAddress("an IPv6 address looks like [::1]:8443"));
        }
        let port = port
            .parse()
            .map_err(|_| InvalidAddress("the port is not a number from 0 to 65535"))?;
        let is_name = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        match host.parse::<IpAddr>() {
            Ok(ip) => Ok(Self::Ip((ip, port).into())),
            // `:8443` means every interface, as it does in Go.
            Err(_) if host.is_empty() => Ok(Self::Ip((Ipv6Addr::UNSPECIFIED, port).into())),
            Err(_) if host.bytes().all(is_name) => Ok(Self::Name(host.into(), port)),
            Err(_) => Err(InvalidAddress("the host is not a name or an IP address")),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => write!(f, "{address}"),
            Self::Name(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
            Self::Systemd(name) => write!(f, "systemd:{name}"),
        }
    }
}

/// The standard library's lookup does not tell a name that is gone from a resolver that is down.
fn look_up(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let hints = AddrInfoHints {
        socktype: SockType::Stream.into(),
        ..AddrInfoHints::default()
    };
    let found = getaddrinfo(Some(host), Some(&port.to_string()), Some(hints));
    let found = found.map_err(|error| match error.kind() {
        LookupErrorKind::NoName | LookupErrorKind::NoData => {
            io::Error::new(ErrorKind::NotFound, error)
        }
        _ => io::Error::other(error),
    })?;
    let mut seen = HashSet::new();
    let mut addresses: Vec<_> = (found.flatten().map(|info| info.sockaddr))
        .filter(|address| seen.insert(*address))
        .collect();
    addresses.sort_by_key(SocketAddr::is_ipv6);
    match addresses.is_empty() {
        true => Err(io::Error::new(
            ErrorKind::NotFound,
            "the name has no address",
        )),
        false => Ok(addresses),
    }
}

/// Why some text is not an [`Address`].
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("{0}; expected HOST:PORT, unix:PATH or systemd:NAME")]
pub struct InvalidAddress(&'static str);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_and_unix_sockets_are_local() {
        for (text, local) in [
            ("127.0.0.1:80", true),
            ("127.9.9.9:80", true),
            ("[::1]:80", true),
            ("[::ffff:127.0.0.1]:80", true),
            ("LocalHost:80", true),
            ("unix:/run/a:b.sock", true),
            ("0.0.0.0:80", false),
            (":80", false),
            ("192.0.2.1:80", false),
            ("localhost.example:80", false),
            ("127.0.0.1.example:80", false),
            ("systemd:web", false),
        ] {
            assert_eq!(text.parse::<Address>().unwrap().is_local(), local, "{text}");
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (text, cause) in [
            ("db", "port is missing"),
            ("db:65536", "not a number"),
            ("::1:80", "IPv6"),
            ("https://db:443", "URL"),
            ("d b:1", "not a name"),
            ("unix:", "path"),
            ("systemd:", "name after"),
        ] {
            let error = text.parse::<Address>().unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn whatever_parses_survives_printing() {
        let pieces = [
            "unix", "systemd", ":", "::1", "[", "]", "80", "10.0.0.1", "db", "/", "é", "+",
        ];
        let mut rng = fastrand::Rng::with_seed(1);
        let mut parsed = 0;
        for _ in 0..20_000 {
            let text: String = (0..rng.usize(..6))
                .map(|_| pieces[rng.usize(..pieces.len())])
                .collect();
            if let Ok(address) = text.parse::<Address>() {
                assert_eq!(address.to_string().parse::<Address>().unwrap(), address);
                parsed += 1;
            }
        }
        assert!(parsed > 100);
    }
}
