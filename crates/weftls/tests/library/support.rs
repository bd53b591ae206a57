//! A throwaway PKI, and handshakes through memory.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use weftls::pki::{Algorithm, Authority, Identity, Request};
use weftls::rustls::pki_types::UnixTime;
use weftls::rustls::{
    self, ClientConfig, ClientConnection, Connection, ServerConfig, ServerConnection,
};
use weftls::{Auth, Builder, ConnectionInfo, Credentials, Endpoint, Handshake, HandshakeError};

pub(crate) struct Pki {
    pub(crate) ca: Authority,
    algorithm: Algorithm,
}

impl Pki {
    pub(crate) fn new() -> Self {
        Self::of(Algorithm::MlDsa44)
    }

    pub(crate) fn of(algorithm: Algorithm) -> Self {
        let ca = Authority::generate(&format!("root {}", fastrand::u64(..)), algorithm).unwrap();
        Self { ca, algorithm }
    }

    pub(crate) fn identity(&self, name: &str) -> Identity {
        self.ca
            .issue(&Request::new(name).algorithm(self.algorithm))
            .unwrap()
    }

    /// An identity that stops being valid `seconds` from now.
    pub(crate) fn expiring(&self, name: &str, seconds: i64) -> Identity {
        let at = |offset: i64| {
            UnixTime::since_unix_epoch(Duration::from_secs(
                UnixTime::now().as_secs().saturating_add_signed(offset),
            ))
        };
        self.ca
            .issue(&Request::new(name).valid_between(at(-60), at(seconds)))
            .unwrap()
    }

    pub(crate) fn credentials(&self, identity: &Identity) -> Credentials {
        Credentials::new(self.ca.trust()).identity(identity.clone())
    }

    pub(crate) fn builder(&self, name: &str) -> Builder {
        Endpoint::builder(self.credentials(&self.identity(name)))
    }

    pub(crate) fn side(&self, name: &str, settings: impl Fn(Builder) -> Builder) -> Side {
        Side::new(settings(self.builder(name)))
    }

    /// A client and a server with the same settings.
    pub(crate) fn pair(&self, settings: impl Fn(Builder) -> Builder) -> (Side, Side) {
        (
            self.side("client", &settings),
            self.side("server", &settings),
        )
    }
}

/// An endpoint, and the configurations that an application took from it once.
#[derive(Clone)]
pub(crate) struct Side {
    pub(crate) endpoint: Endpoint,
    pub(crate) client: Arc<ClientConfig>,
    pub(crate) server: Arc<ServerConfig>,
}

impl Side {
    pub(crate) fn new(builder: Builder) -> Self {
        let endpoint = builder.build().unwrap();
        Self {
            client: Arc::new(endpoint.client_config()),
            server: Arc::new(endpoint.server_config()),
            endpoint,
        }
    }

    pub(crate) fn of(credentials: Credentials) -> Self {
        Self::new(Endpoint::builder(credentials))
    }
}

/// One end of a connection in progress.
pub(crate) struct End {
    pub(crate) connection: Connection,
    pub(crate) handshake: Handshake,
    error: Option<HandshakeError>,
    sent: usize,
}

impl End {
    pub(crate) fn client(side: &Side, name: &'static str) -> Self {
        Self::new(
            side,
            ClientConnection::new(side.client.clone(), name.try_into().unwrap())
                .unwrap()
                .into(),
        )
    }

    pub(crate) fn server(side: &Side) -> Self {
        Self::new(
            side,
            ServerConnection::new(side.server.clone()).unwrap().into(),
        )
    }

    fn new(side: &Side, connection: Connection) -> Self {
        Self {
            connection,
            handshake: side.endpoint.handshake(),
            error: None,
            sent: 0,
        }
    }

    /// Reads a flight and returns the reply, which may be an alert.
    pub(crate) fn exchange(&mut self, mut flight: &[u8]) -> Vec<u8> {
        while !flight.is_empty() && self.error.is_none() {
            let connection = &mut self.connection;
            let read = || {
                connection.read_tls(&mut flight)?;
                connection.process_new_packets().map_err(io::Error::other)
            };
            self.error = self.handshake.drive(read).err();
        }
        let mut reply = Vec::new();
        while self.connection.wants_write() {
            self.sent += self.connection.write_tls(&mut reply).unwrap();
        }
        reply
    }

    fn finish(self) -> Result<ConnectionInfo, HandshakeError> {
        self.error
            .map_or_else(|| self.handshake.finish(&self.connection), Err)
    }
}

#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) client: Result<ConnectionInfo, HandshakeError>,
    pub(crate) server: Result<ConnectionInfo, HandshakeError>,
    pub(crate) bytes: usize,
    pub(crate) retried: bool,
}

impl Outcome {
    /// Finishes a handshake whose next flight is the client's.
    pub(crate) fn of(mut client: End, mut server: End, mut flight: Vec<u8>) -> Self {
        while !flight.is_empty() {
            flight = client.exchange(&server.exchange(&flight));
        }
        Self {
            bytes: client.sent + server.sent,
            retried: client.connection.handshake_kind()
                == Some(rustls::HandshakeKind::FullWithHelloRetryRequest),
            client: client.finish(),
            server: server.finish(),
        }
    }

    /// How the client and the server authenticated, on which the two must agree.
    #[track_caller]
    pub(crate) fn auths(&self) -> (Auth, Auth) {
        let (Ok(client), Ok(server)) = (&self.client, &self.server) else {
            panic!("{self:?}")
        };
        assert_eq!(
            (client.own_auth(), client.peer_auth()),
            (server.peer_auth(), server.own_auth())
        );
        assert_eq!(client.group(), server.group());
        (client.own_auth(), server.own_auth())
    }

    #[track_caller]
    pub(crate) fn server_refuses(&self, reason: &str) -> &HandshakeError {
        refuses(&self.server, &self.client, reason)
    }

    #[track_caller]
    pub(crate) fn client_refuses(&self, reason: &str) -> &HandshakeError {
        refuses(&self.client, &self.server, reason)
    }
}

#[track_caller]
fn refuses<'a>(
    judge: &'a Result<ConnectionInfo, HandshakeError>,
    judged: &Result<ConnectionInfo, HandshakeError>,
    reason: &str,
) -> &'a HandshakeError {
    let error = judge.as_ref().unwrap_err();
    assert!(error.to_string().contains(reason), "{error}");
    assert!(judged.is_err());
    error
}

pub(crate) fn connect(client: &Side, server: &Side) -> Outcome {
    connect_to(client, server, "server")
}

pub(crate) fn connect_to(client: &Side, server: &Side, name: &'static str) -> Outcome {
    let mut client = End::client(client, name);
    let hello = client.exchange(&[]);
    Outcome::of(client, End::server(server), hello)
}

/// A handshake outside any `Handshake`, which has to succeed. Gives its bytes and both its ends.
#[track_caller]
pub(crate) fn connect_bare(client: &Side, server: &Side) -> (usize, [Connection; 2]) {
    let mut ends = [End::client(client, "server"), End::server(server)].map(|end| end.connection);
    let [near, far] = &mut ends;
    let bytes = (0..3)
        .map(|_| deliver(near, far) + deliver(far, near))
        .sum();
    assert!(!near.is_handshaking() && !far.is_handshaking());
    (bytes, ends)
}

/// Hands over all that one bare connection has to send, and says how much that was.
#[track_caller]
pub(crate) fn deliver(from: &mut Connection, to: &mut Connection) -> usize {
    let mut flight = Vec::new();
    while from.write_tls(&mut flight).unwrap() > 0 {}
    let mut rest = &flight[..];
    while !rest.is_empty() {
        to.read_tls(&mut rest).unwrap();
        to.process_new_packets().unwrap();
    }
    flight.len()
}

#[track_caller]
pub(crate) fn eventually(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub(crate) fn common_name(info: &Result<ConnectionInfo, HandshakeError>) -> &str {
    info.as_ref()
        .unwrap()
        .peer()
        .unwrap()
        .common_name()
        .unwrap()
}

pub(crate) const LOOMA: (Auth, Auth) = (Auth::Looma, Auth::Looma);
pub(crate) const ML_DSA: (Auth, Auth) =
    (Auth::Key(Algorithm::MlDsa44), Auth::Key(Algorithm::MlDsa44));
