//! One connection's TLS session, as quinn drives it.
//!
//! quinn's own hides the rustls connection, and with it the suite, the kind of handshake and the
//! cause of a failure. This one runs each step inside a [`Handshake`], and keeps the result.

use std::any::Any;
use std::cell::RefCell;
use std::io;
use std::sync::{Arc, Mutex};

use quinn::crypto::rustls::{HandshakeData, QuicServerConfig};
use quinn::crypto::{
    self, ExportKeyingMaterialError, HeaderKey, KeyPair, Keys, PacketKey, ServerConfig,
};
use quinn::{ConnectionId, Side, TransportErrorCode};
use quinn_proto::TransportError;
use quinn_proto::transport_parameters::TransportParameters;
use rustls::AlertDescription;
use rustls::pki_types::UnixTime;
use rustls::quic::{Connection, KeyChange, Secrets, Space};
use weftls_os::sync::lock;

use super::authentication::Authentication;
use crate::facts::{Auth, Role};
use crate::handshake::Handshake;
use crate::refusal::HandshakeError;
use crate::shared::Shared;
use crate::suites;

pub(super) struct Session {
    shared: Arc<Shared>,
    tls: Connection,
    /// `None` once the handshake has finished.
    handshake: Option<Handshake>,
    certificate_generation: u64,
    outcome: Option<Outcome>,
    initial: Arc<QuicServerConfig>,
    version: u32,
    /// The packet space of the peer's next handshake bytes. quinn refuses new bytes from any other.
    space: Space,
    next_secrets: Option<Secrets>,
    announced: bool,
}

impl Session {
    /// The caller has checked that `initial` supports `version`.
    pub(super) fn start(
        shared: &Arc<Shared>,
        tls: Connection,
        handshake: Handshake,
        initial: &Arc<QuicServerConfig>,
        version: u32,
    ) -> Box<Self> {
        Box::new(Self {
            shared: shared.clone(),
            tls,
            handshake: Some(handshake),
            certificate_generation: shared.certificate_generation(),
            outcome: EXPECTED.take(),
            initial: initial.clone(),
            version,
            space: Space::Initial,
            next_secrets: None,
            announced: false,
        })
    }

    fn read(&mut self, bytes: &[u8]) -> Result<(), HandshakeError> {
        let finished = self.handshake.is_none();
        let mut handshake =
            (self.handshake.take()).unwrap_or_else(|| Handshake::new(self.shared.clone(), None));
        handshake.drive(|| {
            let read = self.tls.read_hs_in_space(bytes, self.space);
            read.map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
            self.check_suite()
        })?;
        if self.tls.is_handshaking() {
            self.handshake = Some(handshake);
        } else if !finished {
            self.finish(handshake)?;
        }
        Ok(())
    }

    fn check_suite(&self) -> io::Result<()> {
        match (
            self.shared.policy.profile,
            self.tls.negotiated_cipher_suite(),
        ) {
            (Some(profile), Some(suite))
                if !suites::for_profile(Some(profile)).contains(&suite) =>
            {
                let suite = suite.suite();
                Err(io::Error::other(format!(
                    "profile {profile} forbids {suite:?}, which the peer wants"
                )))
            }
            _ => Ok(()),
        }
    }

    /// Runs even if nobody expects the outcome, because it checks a resumed session's chain.
    fn finish(&mut self, handshake: Handshake) -> Result<(), HandshakeError> {
        let earlier = handshake.peer_signed_at();
        let info = handshake.finish(&self.tls)?;
        let peer_signed_at = (earlier.filter(|_| info.peer_auth() == Auth::Resumed))
            .unwrap_or_else(|| self.shared.moment(UnixTime::now()));
        if let Some(outcome) = self.outcome.take() {
            outcome.set(Ok(Authentication {
                shared: self.shared.clone(),
                info,
                peer_chain: self.tls.peer_certificates().unwrap_or_default().to_vec(),
                peer_role: match self.side() {
                    Side::Client => Role::Server,
                    Side::Server => Role::Client,
                },
                peer_signed_at,
                certificate_generation: self.certificate_generation,
            }));
        }
        Ok(())
    }

    fn side(&self) -> Side {
        match self.tls {
            Connection::Client(_) => Side::Client,
            Connection::Server(_) => Side::Server,
        }
    }
}

impl crypto::Session for Session {
    fn initial_keys(&self, id: &ConnectionId, side: Side) -> Keys {
        let keys = self.initial.initial_keys(self.version, id);
        let mut keys = keys.expect("the version was accepted before the session started");
        if side.is_client() {
            std::mem::swap(&mut keys.header.local, &mut keys.header.remote);
            std::mem::swap(&mut keys.packet.local, &mut keys.packet.remote);
        }
        keys
    }

    fn handshake_data(&self) -> Option<Box<dyn Any>> {
        let server_name = match &self.tls {
            Connection::Server(server) => server.server_name(),
            Connection::Client(_) => None,
        };
        let data = HandshakeData {
            protocol: self.tls.alpn_protocol().map(Vec::from),
            server_name: server_name.map(String::from),
        };
        self.announced.then(|| Box::new(data) as _)
    }

    fn peer_identity(&self) -> Option<Box<dyn Any>> {
        Some(Box::new(self.tls.peer_certificates()?.to_vec()))
    }

    fn early_crypto(&self) -> Option<(Box<dyn HeaderKey>, Box<dyn PacketKey>)> {
        None
    }

    fn early_data_accepted(&self) -> Option<bool> {
        self.side().is_client().then_some(false)
    }

    fn is_handshaking(&self) -> bool {
        self.tls.is_handshaking()
    }

    fn read_handshake(&mut self, bytes: &[u8]) -> Result<bool, TransportError> {
        if let Err(error) = self.read(bytes) {
            if let Some(outcome) = self.outcome.take() {
                outcome.set(Err(error));
            }
            // As over TCP, the peer learns the alert and nothing of our rules or roots.
            let alert = self
                .tls
                .alert()
                .unwrap_or(AlertDescription::HandshakeFailure);
            return Err(TransportErrorCode::crypto(alert.into()).into());
        }
        // quinn is told once that `handshake_data` is ready. On a client, transport parameters do not
        // show that: a resuming one has its ticket's long before the server has chosen a protocol.
        let known = self.tls.alpn_protocol().is_some()
            || !self.tls.is_handshaking()
            || self.side().is_server() && self.tls.quic_transport_parameters().is_some();
        Ok(known && !std::mem::replace(&mut self.announced, true))
    }

    fn transport_parameters(&self) -> Result<Option<TransportParameters>, TransportError> {
        let encoded = self.tls.quic_transport_parameters();
        let read = encoded.map(|mut bytes| TransportParameters::read(self.side(), &mut bytes));
        Ok(read.transpose()?)
    }

    fn write_handshake(&mut self, output: &mut Vec<u8>) -> Option<Keys> {
        // The space changes here and not in `read`, because quinn goes on delivering bytes under
        // the old keys until it has made this call, which it does after each packet.
        if !self.tls.is_handshaking() {
            self.space = Space::ApplicationData;
        }
        let rustls::quic::Keys { local, remote } = match self.tls.write_hs(output)? {
            KeyChange::Handshake { keys } => {
                self.space = Space::Handshake;
                keys
            }
            KeyChange::OneRtt { keys, next } => {
                self.next_secrets = Some(next);
                keys
            }
        };
        let header = KeyPair::<Box<dyn HeaderKey>> {
            local: Box::new(local.header),
            remote: Box::new(remote.header),
        };
        let packet = packet_keys(local.packet, remote.packet);
        Some(Keys { header, packet })
    }

    fn next_1rtt_keys(&mut self) -> Option<KeyPair<Box<dyn PacketKey>>> {
        let next = self.next_secrets.as_mut()?.next_packet_keys();
        Some(packet_keys(next.local, next.remote))
    }

    fn is_valid_retry(&self, id: &ConnectionId, header: &[u8], payload: &[u8]) -> bool {
        payload.split_last_chunk().is_some_and(|(token, tag)| {
            self.initial
                .retry_tag(self.version, id, &[header, token].concat())
                == *tag
        })
    }

    fn export_keying_material(
        &self,
        output: &mut [u8],
        label: &[u8],
        context: &[u8],
    ) -> Result<(), ExportKeyingMaterialError> {
        let exported = self
            .tls
            .export_keying_material(output, label, Some(context));
        exported.map(drop).or(Err(ExportKeyingMaterialError))
    }
}

/// Where a session leaves the result of its handshake.
#[derive(Clone, Default)]
pub(super) struct Outcome(Arc<Mutex<Option<Result<Authentication, HandshakeError>>>>);

impl Outcome {
    /// Attaches this to the session that `start` makes. quinn does that on the calling thread.
    pub(super) fn expect<T>(&self, start: impl FnOnce() -> T) -> T {
        EXPECTED.set(Some(self.clone()));
        let started = start();
        EXPECTED.take();
        started
    }

    pub(super) fn take(self) -> Option<Result<Authentication, HandshakeError>> {
        lock(&self.0).take()
    }

    fn set(self, result: Result<Authentication, HandshakeError>) {
        *lock(&self.0) = Some(result);
    }
}

fn packet_keys(
    local: Box<dyn rustls::quic::PacketKey>,
    remote: Box<dyn rustls::quic::PacketKey>,
) -> KeyPair<Box<dyn PacketKey>> {
    KeyPair {
        local: Box::new(local),
        remote: Box::new(remote),
    }
}

thread_local! {
    static EXPECTED: RefCell<Option<Outcome>> = const { RefCell::new(None) };
}

#[cfg(test)]
mod tests {
    use quinn::crypto::ClientConfig;
    use weftls_pki::{Algorithm, Authority, Request};

    use super::super::config::{ClientCrypto, ServerCrypto};
    use super::*;
    use crate::{Credentials, Endpoint, Looma};

    type End = Box<dyn crypto::Session>;

    #[test]
    fn a_resuming_client_announces_its_data_only_once_it_has_the_protocol() {
        let start = starter();
        let (mut client, mut server) = start();
        for _ in 0..2 {
            deliver(&mut client, &mut server);
            deliver(&mut server, &mut client);
        }

        let (mut client, mut server) = start();
        deliver(&mut client, &mut server);
        let [hello, rest] = &flights(&mut server)[..2] else {
            unreachable!()
        };
        assert!(rest.len() < 1000, "the session was not resumed");
        assert!(!client.read_handshake(hello).unwrap());
        flights(&mut client);
        assert!(client.read_handshake(rest).unwrap());
        let data = client.handshake_data().unwrap().downcast::<HandshakeData>();
        assert_eq!(data.unwrap().protocol.unwrap(), b"test");
    }

    #[test]
    fn a_message_cannot_start_in_the_packet_of_finished_and_end_under_other_keys() {
        const NEW_SESSION_TICKET: u8 = 4;
        let (mut client, mut server) = starter()();
        deliver(&mut client, &mut server);
        for flight in flights(&mut server) {
            flights(&mut client);
            client.read_handshake(&flight).unwrap();
        }
        assert!(!client.is_handshaking());
        client.read_handshake(&[NEW_SESSION_TICKET]).unwrap();
        flights(&mut client);
        let error = client.read_handshake(&[0]).unwrap_err();
        let alert = AlertDescription::UnexpectedMessage;
        assert_eq!(error.code, TransportErrorCode::crypto(alert.into()));
    }

    #[test]
    fn peers_that_have_met_exchange_at_most_6300_bytes_of_handshake() {
        let ca = Authority::generate("root", Algorithm::MlDsa44).unwrap();
        let issuer = ca.intermediate(&Request::new("issuer")).unwrap();
        let [client, server] = ["billing", "orders"].map(|name| {
            let identity = issuer.issue(&Request::new(name)).unwrap();
            let builder = Endpoint::builder(Credentials::new(ca.trust()).identity(identity));
            builder.build().unwrap()
        });
        let client = Arc::new(ClientCrypto::new(&client, &[b"test"]));
        let server = Arc::new(ServerCrypto::new(&server, &[b"test"]));
        let parameters = TransportParameters::read(Side::Server, &mut &[][..]).unwrap();
        let [first, second] = [(); 2].map(|()| {
            let mut near = client
                .clone()
                .start_session(1, "orders", &parameters)
                .unwrap();
            let mut far = server.clone().start_session(1, &parameters);
            let bytes = deliver(&mut near, &mut far)
                + deliver(&mut far, &mut near)
                + deliver(&mut near, &mut far);
            assert!(!far.is_handshaking());
            // quinn would have had one from the server, and so the next hello is not padded.
            quinn::TokenStore::insert(&*client.tokens, "orders", "token".into());
            bytes
        });
        assert!(first > 26_000 && second <= 6_300, "{first}, {second}");
    }

    /// Each call of the result starts a client and a server, which may resume.
    fn starter() -> impl Fn() -> (End, End) {
        let ca = Authority::generate("root", Algorithm::MlDsa44).unwrap();
        let identity = ca.issue(&Request::new("orders")).unwrap();
        let builder = Endpoint::builder(Credentials::new(ca.trust()).identity(identity));
        let endpoint = builder.looma(Looma::Off).resumption(true).build().unwrap();
        let client = Arc::new(ClientCrypto::new(&endpoint, &[b"test"]));
        let server = Arc::new(ServerCrypto::new(&endpoint, &[b"test"]));
        let parameters = TransportParameters::read(Side::Server, &mut &[][..]).unwrap();
        move || {
            let client = client.clone().start_session(1, "orders", &parameters);
            (
                client.unwrap(),
                server.clone().start_session(1, &parameters),
            )
        }
    }

    /// What a side has to send, for each set of keys. quinn asks for this after every packet.
    fn flights(side: &mut End) -> Vec<Vec<u8>> {
        let mut flights = Vec::new();
        loop {
            let mut flight = Vec::new();
            match side.write_handshake(&mut flight) {
                None if flight.is_empty() => return flights,
                _ => flights.extend((!flight.is_empty()).then_some(flight)),
            }
        }
    }

    fn deliver(from: &mut End, to: &mut End) -> usize {
        let flights = flights(from);
        let bytes = flights.iter().map(Vec::len).sum();
        let mut flights = flights.into_iter().peekable();
        while let Some(flight) = flights.next() {
            to.read_handshake(&flight).unwrap();
            if flights.peek().is_some() {
                // Takes up the next keys. Nothing is ready to send in the middle of a flight.
                to.write_handshake(&mut Vec::new());
            }
        }
        bytes
    }
}
