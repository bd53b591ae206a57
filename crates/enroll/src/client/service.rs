//! A connection to the CA, which exists only once the server has proved to be ours.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use hyper::body::Bytes;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, ETAG, HOST, HeaderValue, IF_NONE_MATCH};
use hyper::http::request;
use hyper::http::uri::Authority;
use hyper::{Request, Response, StatusCode};
use tokio::net::{TcpStream, lookup_host};
use weftls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use weftls_http::{Connection, race, within};
use weftls_pki::online::{self, Bundle, RevocationList};
use weftls_pki::{Certificate, Identity, PrivateKey, Usage};

use super::anchor::Anchor;
use super::error::{Error, Kind};
use super::held::Trusted;
use super::progress::Progress;
use super::secret::Secret;
use super::tls;
use crate::wire;

/// Where the CA is.
pub(super) struct Location {
    address: String,
    name: ServerName<'static>,
    /// Which of the name's addresses is tried first.
    turn: usize,
}

impl Location {
    pub(super) fn parse(text: &str) -> Result<Self, Error> {
        let authority = text.parse::<Authority>().ok();
        let name = (authority.filter(|parsed| parsed.port().is_some() && !text.contains('@')))
            .and_then(|parsed| {
                parsed
                    .host()
                    .trim_matches(['[', ']'])
                    .to_owned()
                    .try_into()
                    .ok()
            });
        Ok(Self {
            name: name.ok_or_else(|| Error::local(format!("a CA is at HOST:PORT, not {text}")))?,
            address: text.to_owned(),
            turn: 0,
        })
    }

    /// Has the next connection start with another replica.
    pub(super) fn rotate(&mut self) {
        self.turn = self.turn.wrapping_add(1);
    }

    async fn connect(&self, identity: Option<&Identity>) -> io::Result<Service> {
        let found = within(PATIENCE, lookup_host(&self.address)).await?;
        let mut addresses: Vec<SocketAddr> = found.collect();
        let first = self.turn % addresses.len().max(1);
        addresses.rotate_left(first);
        self.connect_among(addresses, identity).await
    }

    /// Shakes hands with the first address that accepts, or with the next if that one then fails.
    async fn connect_among(
        &self,
        mut addresses: Vec<SocketAddr>,
        identity: Option<&Identity>,
    ) -> io::Result<Service> {
        let (mut failure, replicas) = (None, addresses.len());
        loop {
            let dial = |&address| async move { Ok((address, TcpStream::connect(address).await?)) };
            let dialled = within(PATIENCE, race(addresses.iter().map(dial).collect())).await;
            let (address, tcp) = dialled.map_err(|cause| failure.take().unwrap_or(cause))?;
            tcp.set_nodelay(true)?;
            let (progress, tcp) = Progress::of(tcp);
            let handshake = tls::connect_unjudged(tcp, &self.name, identity);
            match progress.bound(PATIENCE, handshake).await {
                Ok((connection, chain)) => {
                    return Ok(Service {
                        connection,
                        progress,
                        address: self.address.clone(),
                        chain,
                        opened: UnixTime::now(),
                        roots: Vec::new(),
                        replicas,
                    });
                }
                Err(cause) => failure = Some(cause),
            }
            addresses.retain(|other| *other != address);
        }
    }
}

/// The last copies of what the CA publishes.
#[derive(Clone, Default)]
pub(super) struct Served {
    pub(super) authorities: Cached,
    pub(super) lists: Cached,
}

#[derive(Clone, Default)]
pub(super) struct Cached {
    pub(super) bundle: Bundle,
    pub(super) tag: Option<HeaderValue>,
    /// Whether the replica has said that others may have a newer one.
    pub(super) is_stale: bool,
}

pub(super) struct Service {
    connection: Connection,
    progress: Progress,
    address: String,
    chain: Vec<CertificateDer<'static>>,
    opened: UnixTime,
    /// The roots that the first anchor leads to.
    pub(super) roots: Vec<Certificate>,
    /// How many addresses the CA's name has.
    pub(super) replicas: usize,
}

impl Service {
    /// Connects, and demands that the server is our CA by every one of `anchors`.
    pub(super) async fn open(
        location: &Location,
        identity: Option<&Identity>,
        anchors: &[Anchor],
        history: &mut Bundle,
    ) -> Result<Self, Error> {
        let Location { address, name, .. } = location;
        let connected = location.connect(identity).await;
        let mut service = connected.map_err(|cause| unreachable(address, cause))?;
        // Our issuer gives the service's purpose to nobody else, so with a pin any address will do.
        let name = (!anchors.iter().any(Anchor::pins_issuer)).then_some(name);
        let chain = service.chain.clone();
        let judge = |history: &Bundle| {
            let verdicts = anchors.iter().map(|anchor| {
                anchor.judge(&chain, name, history).map_err(|cause| {
                    let origin = &anchor.origin;
                    match cause.kind {
                        Kind::Clock => Error::clock(cause.clock_lag, format!("{address}: {cause}")),
                        _ => Error::untrusted(format!(
                            "{address} is not the CA of {origin}: {cause}"
                        )),
                    }
                })
            });
            let first = verdicts.collect::<Result<Vec<_>, _>>()?.into_iter().next();
            first.ok_or_else(|| Error::local("there is nothing to know the CA by"))
        };

        service.roots = match judge(history) {
            Err(doubt) if doubt.kind != Kind::Clock => {
                let mut fresh = Cached::default();
                let fetched = service.get(wire::HISTORY, &mut fresh, Duration::ZERO).await;
                fetched.map_err(|error| Error::new(error.kind, format!("{error}; {doubt}")))?;
                let verdict = judge(&fresh.bundle);
                // An impostor's answer is not kept. One that only a clock spoils saves bytes.
                if verdict
                    .as_ref()
                    .err()
                    .is_none_or(|doubt| doubt.kind == Kind::Clock)
                {
                    *history = fresh.bundle;
                }
                verdict?
            }
            verdict => verdict?,
        };
        Ok(service)
    }

    /// Whether the server would have been accepted under these roots and lists.
    pub(super) fn is_trusted_by(&self, trusted: &Trusted) -> bool {
        (trusted.verify(&self.chain, Usage::Server, self.opened)).is_ok()
    }

    /// Brings `served` up to date. The lists come first, so that the signer of each is known.
    pub(super) async fn fetch(&mut self, served: &mut Served) -> Result<(), Error> {
        self.fetch_lists(served, Duration::ZERO).await?;
        self.fetch_authorities(served).await.map(drop)
    }

    /// Lets the CA hold its answer for up to `wait`. Returns whether the lists have changed.
    pub(super) async fn fetch_lists(
        &mut self,
        served: &mut Served,
        wait: Duration,
    ) -> Result<bool, Error> {
        self.get(wire::CRLS, &mut served.lists, wait).await
    }

    /// Returns whether the roots and intermediates have changed.
    pub(super) async fn fetch_authorities(&mut self, served: &mut Served) -> Result<bool, Error> {
        (self.get(wire::CACERTS, &mut served.authorities, Duration::ZERO)).await
    }

    /// Gives the CA one of its own lists, with revocations that it has lost.
    pub(super) async fn hand_back(&mut self, list: &RevocationList) -> Result<(), Error> {
        let request = Request::post(wire::CRLS).header(CONTENT_TYPE, wire::CRLS_ONLY);
        let body = wire::encode(&Bundle::of_lists(vec![list.clone()]).to_der());
        let reply = self.send(request, body.into(), Duration::ZERO).await?;
        match reply.status().is_success() {
            true => Ok(()),
            false => Err(self.denial(&reply)),
        }
    }

    /// Asks for a certificate for `key`: with a token, or else as the identity that connected.
    pub(super) async fn certify(
        &mut self,
        key: &PrivateKey,
        token: Option<&Secret>,
    ) -> Result<Certificate, Error> {
        let mut request = Request::post(token.map_or(wire::REENROLL, |_| wire::ENROLL));
        if let Some(token) = token {
            // The header borrows these bytes, so they are wiped with it.
            let bytes = Bytes::from_owner(token.authorization());
            let mut value = HeaderValue::from_maybe_shared(bytes).map_err(Error::local)?;
            value.set_sensitive(true);
            request = request.header(AUTHORIZATION, value);
        }
        let request = request.header(CONTENT_TYPE, wire::PKCS10);
        let body = wire::encode(&online::nameless_request(key)?);
        let reply = self.send(request, body.into(), Duration::ZERO).await?;
        let bundle = self.bundle_in(&reply)?;
        let ours =
            (bundle.certificates().iter()).find(|leaf| leaf.public_key() == key.public_key());
        ours.cloned()
            .ok_or_else(|| Error::untrusted("the CA's reply has no certificate for our key"))
    }

    /// If nothing has changed, the reply has no body.
    async fn get(
        &mut self,
        path: &str,
        cached: &mut Cached,
        wait: Duration,
    ) -> Result<bool, Error> {
        let mut request = Request::get(path);
        if let Some(tag) = &cached.tag {
            request = request.header(IF_NONE_MATCH, tag);
        }
        if wait.as_secs() > 0 {
            request = request.header(wire::PREFER, format!("wait={}", wait.as_secs()));
        }
        let reply = self.send(request, Bytes::new(), wait).await?;
        cached.is_stale = reply.headers().contains_key(wire::STALE);
        if reply.status() == StatusCode::NOT_MODIFIED {
            return Ok(false);
        }
        cached.bundle = self.bundle_in(&reply)?;
        let tag = reply.headers().get(ETAG).cloned();
        Ok(std::mem::replace(&mut cached.tag, tag) != cached.tag)
    }

    async fn send(
        &mut self,
        request: request::Builder,
        body: Bytes,
        wait: Duration,
    ) -> Result<Response<Bytes>, Error> {
        let request = request.header(HOST, &self.address).body(body);
        let sending = (self.connection).send(request.map_err(Error::local)?, wire::MAX_LISTS_BYTES);
        let reply = self.progress.bound(wait + REPLY_PATIENCE, sending).await;
        reply.map_err(|cause| unreachable(&self.address, cause))
    }

    fn bundle_in(&self, reply: &Response<Bytes>) -> Result<Bundle, Error> {
        if reply.status() != StatusCode::OK {
            return Err(self.denial(reply));
        }
        wire::decode_bundle(reply.body()).map_err(|cause| {
            Error::untrusted(format!("the reply of the CA at {}: {cause}", self.address))
        })
    }

    fn denial(&self, reply: &Response<Bytes>) -> Error {
        let (address, status, body) = (&self.address, reply.status(), reply.body());
        let kind = match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Kind::Refused,
            StatusCode::TOO_MANY_REQUESTS => Kind::Throttled,
            StatusCode::REQUEST_TIMEOUT => Kind::Unreachable,
            _ if status.is_server_error() => Kind::Unreachable,
            _ => Kind::Untrusted,
        };
        let reason = String::from_utf8_lossy(&body[..body.len().min(MAX_REASON)]);
        let message = format!("the CA at {address} answered {status}: {}", reason.trim());
        Error::new(kind, message)
    }
}

fn unreachable(address: &str, cause: io::Error) -> Error {
    let message = format!("cannot reach the CA at {address}: {cause}");
    Error::new(Kind::Unreachable, message)
}

/// For a lookup, for connecting, and for silence in a handshake.
const PATIENCE: Duration = Duration::from_secs(10);
/// For silence after a request. The CA's key may be slow.
const REPLY_PATIENCE: Duration = Duration::from_secs(30);
const MAX_REASON: usize = 500;

#[cfg(test)]
mod tests {
    use tokio::net::{TcpListener, TcpSocket};
    use weftls::{Credentials, Endpoint, Looma};
    use weftls_pki::Algorithm;

    use super::*;

    #[test]
    fn a_ca_is_at_a_host_and_a_port() {
        for text in ["ca.internal:1", "127.0.0.1:8443", "[::1]:8443", "a_b:2"] {
            assert!(Location::parse(text).is_ok(), "{text}");
        }
        for text in ["ca", ":1", "ca:65536", "a@ca:1", "unix:/a", "https://ca:1"] {
            assert!(Location::parse(text).is_err(), "{text}");
        }
    }

    #[tokio::test]
    async fn a_replica_is_reached_behind_one_that_drops_packets_and_one_that_hangs_up() {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        // Once its queue is full, the kernel ignores further attempts.
        let silent = socket.listen(0).unwrap();
        let _queued = TcpStream::connect(silent.local_addr().unwrap()).await;
        let rude = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let good = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addresses = [&silent, &rude, &good].map(|listener| listener.local_addr().unwrap());

        let ca = weftls_pki::Authority::generate("root", Algorithm::MlDsa44).unwrap();
        let identity = ca.issue(&weftls_pki::Request::new("ca")).unwrap();
        let server = Endpoint::builder(Credentials::new(ca.trust()).identity(identity.clone()));
        let server = server.looma(Looma::Off).client_auth(false).build().unwrap();
        tokio::spawn(async move {
            drop(rude.accept().await);
            let _accepted = server.accept(good.accept().await.unwrap().0).await;
            std::future::pending::<()>().await;
        });
        let location = Location::parse("ca:1").unwrap();
        let service = location.connect_among(addresses.into(), None).await;
        assert_eq!(service.unwrap().chain, identity.chain());
    }
}
