//! A connection to the CA, which exists only once the server has proved to be ours.

use std::path::Path;
use std::time::Duration;

use hyper::body::Bytes;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, ETAG, HOST, HeaderValue, IF_NONE_MATCH};
use hyper::http::request;
use hyper::{Request, Response, StatusCode};
use weftls::rustls::client::verify_server_name;
use weftls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use weftls::rustls::server::ParsedCertificate;
use weftls_http::{Connection, within};
use weftls_pki::online::{self, Bundle};
use weftls_pki::{Certificate, Identity, PrivateKey, Trust, Usage};
use weftls_proxy::Address;

use super::error::Kind;
use super::held::{Held, Trusted};
use super::{Error, Fingerprint, Secret, tls};
use crate::wire;

/// Where the CA is.
#[derive(Clone)]
pub(super) struct Location {
    address: String,
    name: ServerName<'static>,
}

impl Location {
    pub(super) fn parse(text: &str) -> Result<Self, Error> {
        let address = text.to_owned();
        let host = address.parse::<Address>().ok().and_then(|it| it.host());
        match host.and_then(|host| ServerName::try_from(host).ok()) {
            Some(name) => Ok(Self { address, name }),
            None => Err(Error::local(format!("a CA is at HOST:PORT, not {text}"))),
        }
    }
}

/// One way of knowing the CA.
#[derive(Default)]
pub(super) struct Anchor {
    roots: Vec<Certificate>,
    /// Stands for a root that the server will have to show.
    root_hash: Option<[u8; 32]>,
    issuer: Option<[u8; 32]>,
    /// What a host that has joined trusts, and its revocation lists.
    trusted: Option<Trusted>,
    /// Where it came from, for messages.
    origin: String,
}

impl Anchor {
    pub(super) fn held(held: &Held) -> Self {
        Self {
            issuer: Some(held.issuer),
            trusted: Some(held.trusted.clone()),
            ..Self::roots(held.trusted.roots.clone(), "the identity directory")
        }
    }

    /// The roots in a file. If one intermediate stands beside them, that is the issuer.
    pub(super) fn file(path: &Path) -> Result<Self, Error> {
        let all = Trust::from_file(path)?.roots().to_vec();
        let roots = Bundle::of_certificates(all.clone()).roots();
        let below = Vec::from_iter(all.iter().filter(|it| !roots.contains(it)));
        Ok(Self {
            issuer: (below.len() == 1).then(|| online::key_hash(below[0])),
            ..Self::roots(roots, &path.display().to_string())
        })
    }

    fn roots(roots: Vec<Certificate>, origin: &str) -> Self {
        Self {
            roots,
            origin: origin.to_owned(),
            ..Self::default()
        }
    }

    pub(super) fn fingerprint(fingerprint: Fingerprint, origin: &str) -> Self {
        Self {
            root_hash: Some(fingerprint.root),
            issuer: fingerprint.issuer,
            ..Self::roots(Vec::new(), origin)
        }
    }

    /// Checks that `chain` is our CA's, and returns the roots that this anchor leads to.
    ///
    /// Anyone may have sent `history`: only its hashes and signatures count.
    fn judge(
        &self,
        chain: &[CertificateDer<'_>],
        name: Option<&ServerName<'_>>,
        history: &Bundle,
    ) -> Result<Vec<Certificate>, Error> {
        let is_named = |root: &&Certificate| Some(online::fingerprint(root)) == self.root_hash;
        let mut roots = self.roots.clone();
        roots.extend(history.certificates().iter().filter(is_named).cloned());
        if roots.is_empty() {
            return Err(Error::untrusted("it has no root with that fingerprint"));
        }
        let successors = history.vouched_roots(&roots).into_iter();
        let successors = Vec::from_iter(successors.filter(|root| !roots.contains(root)));
        roots.extend(successors);

        let Some((leaf, intermediates)) = chain.split_first() else {
            return Err(Error::untrusted("it has no certificate"));
        };
        let known = self.trusted.as_ref();
        let lists = known.map(|it| it.lists.clone()).unwrap_or_default();
        Trusted::new(roots.clone(), lists, known)?
            .trust
            .verify(leaf, intermediates, Usage::Server, UnixTime::now(), |_| {
                true
            })
            .map_err(Error::untrusted)?;
        if let Some(name) = name {
            let parsed = ParsedCertificate::try_from(leaf).map_err(Error::untrusted)?;
            verify_server_name(&parsed, name).map_err(Error::untrusted)?;
        }
        let known = intermediates
            .iter()
            .flat_map(|it| Certificate::from_der(it));
        let known = Vec::from_iter(known.chain(roots.clone()));
        history.check_service(&Certificate::from_der(leaf)?, &known, self.issuer.as_ref())?;
        Ok(roots)
    }
}

/// The last copy of something that the CA publishes.
#[derive(Default)]
pub(super) struct Cached {
    pub(super) bundle: Bundle,
    tag: Option<HeaderValue>,
}

pub(super) struct Service {
    connection: Connection,
    address: String,
    /// The roots that the first anchor leads to.
    pub(super) roots: Vec<Certificate>,
}

impl Service {
    /// Connects, and demands that the server is our CA by every one of `anchors`.
    pub(super) async fn open(
        location: &Location,
        identity: Option<&Identity>,
        anchors: &[Anchor],
        history: &mut Bundle,
    ) -> Result<Self, Error> {
        let Location { address, name } = location;
        let connecting = tls::connect_unjudged(address, name, identity);
        let connected = within(PATIENCE, connecting).await;
        let (connection, chain) = connected.map_err(|cause| unreachable(address, cause))?;
        // Our issuer gives the service's purpose to nobody else, so with a pin any address will do.
        let is_pinned = anchors.iter().any(|anchor| anchor.issuer.is_some());
        let judge = |history: &Bundle| {
            let verdicts = anchors.iter().map(|anchor| {
                let verdict = anchor.judge(&chain, (!is_pinned).then_some(name), history);
                verdict.map_err(|cause| {
                    let origin = &anchor.origin;
                    Error::untrusted(format!("{address} is not the CA of {origin}: {cause}"))
                })
            });
            let first = verdicts.collect::<Result<Vec<_>, _>>()?.into_iter().next();
            first.ok_or_else(|| Error::local("there is nothing to know the CA by"))
        };

        let mut service = Self {
            connection,
            address: address.clone(),
            roots: Vec::new(),
        };
        service.roots = match judge(history) {
            Ok(roots) => roots,
            Err(doubt) => {
                // An impostor's answer must not be kept: under the real tag it would stay for good.
                let mut fresh = Cached::default();
                let fetched = service.fetch(wire::HISTORY, &mut fresh).await;
                fetched.map_err(|error| Error::new(error.kind, format!("{error}; {doubt}")))?;
                let roots = judge(&fresh.bundle)?;
                *history = fresh.bundle;
                roots
            }
        };
        Ok(service)
    }

    /// Brings `cached` up to date. If nothing has changed, the reply has no body.
    pub(super) async fn fetch(&mut self, path: &str, cached: &mut Cached) -> Result<(), Error> {
        let mut request = Request::get(path);
        if let Some(tag) = &cached.tag {
            request = request.header(IF_NONE_MATCH, tag);
        }
        let reply = self.send(request, Bytes::new()).await?;
        if reply.status() != StatusCode::NOT_MODIFIED {
            cached.bundle = self.bundle_in(&reply)?;
            cached.tag = reply.headers().get(ETAG).cloned();
        }
        Ok(())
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
        let reply = self.send(request, body.into()).await?;
        let bundle = self.bundle_in(&reply)?;
        let ours = (bundle.certificates().iter()).find(|it| it.public_key() == key.public_key());
        ours.cloned()
            .ok_or_else(|| Error::untrusted("the CA's reply has no certificate for our key"))
    }

    async fn send(
        &mut self,
        request: request::Builder,
        body: Bytes,
    ) -> Result<Response<Bytes>, Error> {
        let request = request.header(HOST, &self.address).body(body);
        let sending = (self.connection).send(request.map_err(Error::local)?, MAX_REPLY);
        let reply = within(REPLY_PATIENCE, sending).await;
        reply.map_err(|cause| unreachable(&self.address, cause))
    }

    fn bundle_in(&self, reply: &Response<Bytes>) -> Result<Bundle, Error> {
        let (address, status, body) = (&self.address, reply.status(), reply.body());
        let kind = match status {
            StatusCode::OK => {
                return wire::decode_bundle(body).map_err(|cause| {
                    Error::untrusted(format!("the reply of the CA at {address}: {cause}"))
                });
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Kind::Refused,
            StatusCode::TOO_MANY_REQUESTS => Kind::Throttled,
            StatusCode::REQUEST_TIMEOUT => Kind::Unreachable,
            _ if status.is_server_error() => Kind::Unreachable,
            _ => Kind::Untrusted,
        };
        let reason = String::from_utf8_lossy(&body[..body.len().min(MAX_REASON)]);
        let message = format!("the CA at {address} answered {status}: {}", reason.trim());
        Err(Error::new(kind, message))
    }
}

fn unreachable(address: &str, cause: std::io::Error) -> Error {
    let message = format!("cannot reach the CA at {address}: {cause}");
    Error::new(Kind::Unreachable, message)
}

const PATIENCE: Duration = Duration::from_secs(10);
/// The CA's key may be slow, and a gateway's link too.
const REPLY_PATIENCE: Duration = Duration::from_secs(30);
/// Lists that fit in this fit in a file that we can read back.
const MAX_REPLY: usize = 15 << 20;
const MAX_REASON: usize = 500;
