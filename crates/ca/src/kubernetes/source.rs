//! Where the CA learns about a cluster: its API server, or else a file or URL with its keys.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Bytes;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST, HeaderValue};
use hyper::{Method, Request, Uri};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weftls::internal::stock_provider;
use weftls::rustls::pki_types::ServerName;
use weftls::rustls::{ClientConfig, RootCertStore};
use weftls::tokio_rustls::TlsConnector;
use weftls_http::{Connection, block_on, connect, within};
use weftls_pki::{Trust, escape, file};
use zeroize::Zeroizing;

use super::jwt::Key;
use super::{Error, Failure};

/// Where a cluster's keys come from, and whether it can be asked about a token.
#[derive(Clone, Debug)]
#[must_use]
pub struct Source {
    place: Place,
    roots: Option<PathBuf>,
    token_file: Option<PathBuf>,
}

impl Source {
    /// The API server at an `https://` URL. It tells the issuer and the keys, and reviews each token.
    pub fn api_server(url: &str) -> Result<Self, Error> {
        parse_url("the API server", url).map(|url| Self::at(Place::Api(url)))
    }

    /// A file, as `kubectl get --raw /openid/v1/jwks` prints it. Changes to it are followed.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::at(Place::File(path.into()))
    }

    /// The same at an `https://` URL, or an `http://` one on loopback. Redirects are not followed.
    pub fn url(url: &str) -> Result<Self, Error> {
        parse_url("the cluster's keys", url).map(|url| Self::at(Place::Url(url)))
    }

    /// Trusts the roots in this file for the URL, in place of the system's.
    pub fn roots(mut self, path: impl Into<PathBuf>) -> Self {
        self.roots = Some(path.into());
        self
    }

    /// Sends the bearer token in this file to the URL. The file is read each time.
    pub fn token_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.token_file = Some(path.into());
        self
    }

    pub(super) fn is_file(&self) -> bool {
        matches!(self.place, Place::File(_))
    }

    pub(super) fn is_api_server(&self) -> bool {
        matches!(self.place, Place::Api(_))
    }

    /// Finds what is wrong with its files, without the network.
    pub(super) fn check_files(&self) -> Result<(), Error> {
        let roots = self
            .roots
            .iter()
            .try_for_each(|path| Trust::from_file(path).map(drop));
        roots.map_err(|error| Error::Unavailable(error.to_string()))
    }

    pub(super) fn load(&self) -> Result<Published, Error> {
        let keys = |url: &Uri| self.ask(url, None, Key::all_in);
        let (issuer, keys) = match &self.place {
            Place::File(path) => {
                let bytes = file::read(path);
                let bytes = bytes.map_err(|cause| Error::Unavailable(cause.to_string()))?;
                let keys = Key::all_in(&bytes).map_err(|cause| failed(path.display(), cause));
                (None, keys?)
            }
            Place::Url(url) => (None, keys(url)?),
            Place::Api(base) => {
                let issuer = self.ask(&under(base, DISCOVERY)?, None, |body| {
                    let document: Value = serde_json::from_slice(body)?;
                    Ok(document["issuer"]
                        .as_str()
                        .ok_or("it names no issuer")?
                        .to_owned())
                })?;
                // Its `jwks_uri` may be another host's, which must not get our token.
                (Some(issuer), keys(&under(base, KEYS)?)?)
            }
        };
        Ok(Published { issuer, keys })
    }

    /// What the API server says of `token`, or of our own. None if there is no server to ask.
    pub(super) fn review(
        &self,
        token: Option<&str>,
        audience: &str,
    ) -> Result<Option<Verdict>, Error> {
        #[derive(Serialize)]
        struct Spec<'a> {
            token: &'a str,
            audiences: &'a [&'a str],
        }
        #[derive(Deserialize)]
        struct Review {
            status: Verdict,
        }

        let Place::Api(base) = &self.place else {
            return Ok(None);
        };
        let url = under(base, REVIEWS)?;
        let own = self.token_file.as_deref().filter(|_| token.is_none());
        let own = (own.map(read_token).transpose()).map_err(|cause| failed(&url, cause))?;
        let spec = Spec {
            token: token
                .or(own.as_deref().map(String::as_str))
                .unwrap_or("none"),
            // Our own token is for the API server, which is the default.
            audiences: &[audience][..token.iter().len()],
        };
        // With room enough, it never moves and so leaves no copy of the token.
        let mut body = Zeroizing::new(Vec::with_capacity(2 * spec.token.len() + 1024));
        body.extend(br#"{"apiVersion":"authentication.k8s.io/v1","kind":"TokenReview","spec":"#);
        serde_json::to_writer(&mut *body, &spec).map_err(|cause| failed(&url, cause.into()))?;
        body.push(b'}');
        self.ask(&url, Some(Bytes::from_owner(body)), |reply| {
            // The library's message might quote the token, which the reply repeats.
            let review = serde_json::from_slice::<Review>(reply);
            Ok(Some(
                review.map_err(|_| "the answer is no TokenReview")?.status,
            ))
        })
    }

    fn at(place: Place) -> Self {
        Self {
            place,
            roots: None,
            token_file: None,
        }
    }

    /// Gets `url`, or posts `body` to it, and parses the answer.
    fn ask<T>(
        &self,
        url: &Uri,
        body: Option<Bytes>,
        parse: impl FnOnce(&[u8]) -> Result<T, Failure>,
    ) -> Result<T, Error> {
        let reply = block_on(within(PATIENCE, self.exchange(url, body)));
        let reply = reply.unwrap_or_else(|cause| Err(cause.into()));
        (reply.and_then(|reply| parse(&reply))).map_err(|cause| failed(url, cause))
    }

    async fn exchange(&self, url: &Uri, body: Option<Bytes>) -> Result<Bytes, Failure> {
        let path = url.path_and_query().map_or("/", |path| path.as_str());
        let authority = url.authority().map_or("", |authority| authority.as_str());
        let mut request = Request::get(path).header(HOST, authority);
        if body.is_some() {
            request = (request.method(Method::POST)).header(CONTENT_TYPE, "application/json");
        }
        if let Some(path) = &self.token_file {
            let value = Zeroizing::new(["Bearer ", &read_token(path)?].concat());
            let mut value = HeaderValue::from_maybe_shared(Bytes::from_owner(value))?;
            value.set_sensitive(true);
            request = request.header(AUTHORIZATION, value);
        }
        let is_secure = url.scheme_str() == Some("https");
        let port = url.port_u16().unwrap_or(if is_secure { 443 } else { 80 });
        let tcp = connect((host(url), port)).await?;
        let mut connection = match is_secure {
            true => {
                let name = ServerName::try_from(host(url).to_owned())?;
                Connection::over(self.connector()?.connect(name, tcp).await?).await?
            }
            false => Connection::over(tcp).await?,
        };
        let request = request.body(body.unwrap_or_default())?;
        let reply = connection.send(request, MAX_SIZE).await?;
        match reply.status().is_success() {
            true => Ok(reply.into_body()),
            false => Err(format!("the answer is {}", reply.status()).into()),
        }
    }

    /// Ordinary TLS 1.2 or 1.3, because no cluster has post-quantum certificates.
    fn connector(&self) -> Result<TlsConnector, Failure> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.roots {
            Some(path) => (Trust::from_file(path)?.roots().iter())
                .map(|root| root.der().clone())
                .collect(),
            None => rustls_native_certs::load_native_certs().certs,
        });
        let config = ClientConfig::builder_with_provider(Arc::new(stock_provider()))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Arc::new(config).into())
    }
}

#[derive(Clone, Debug)]
enum Place {
    Api(Uri),
    File(PathBuf),
    Url(Uri),
}

pub(super) struct Published {
    /// Only an API server tells it.
    pub(super) issuer: Option<String>,
    pub(super) keys: Vec<Key>,
}

impl Published {
    /// The keys with this id, or all if a token names none.
    pub(super) fn named(&self, id: Option<&str>) -> impl Iterator<Item = &Key> {
        (self.keys.iter()).filter(move |key| id.is_none() || key.id.as_deref() == id)
    }
}

/// The status of a TokenReview.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Verdict {
    pub(super) authenticated: bool,
    pub(super) user: User,
    pub(super) audiences: Vec<String>,
    pub(super) error: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct User {
    pub(super) username: String,
}

fn parse_url(what: &str, text: &str) -> Result<Uri, Error> {
    let wrong = |cause: &str| Err(Error::Setting(format!("the URL of {what} {cause}")));
    let Ok(url) = text.trim().parse::<Uri>() else {
        return wrong("is malformed");
    };
    let authority = url.authority().map_or("", |authority| authority.as_str());
    let is_local =
        host(&url) == "localhost" || host(&url).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    match url.scheme_str() {
        _ if authority.contains('@') => wrong("cannot hold a user or a password"),
        Some("http") if !is_local => wrong("needs https://, or anyone on the way could forge it"),
        Some("http" | "https") => {
            let has_bad_port = url.port().is_none() && Some(authority) != url.host();
            match has_bad_port || ServerName::try_from(host(&url)).is_err() {
                true => wrong("has no usable host and port"),
                false => Ok(url),
            }
        }
        _ => wrong("has to start with https://"),
    }
}

fn under(base: &Uri, path: &str) -> Result<Uri, Error> {
    let url = format!("{}{path}", base.to_string().trim_end_matches('/'));
    Uri::try_from(url).map_err(|cause| failed(base, cause.into()))
}

fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

fn read_token(path: &Path) -> Result<Zeroizing<String>, Failure> {
    let bytes = file::read(path)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.trim().to_owned().into())
}

fn failed(place: impl std::fmt::Display, cause: Failure) -> Error {
    Error::Unavailable(escape(&format!("{place}: {cause}")))
}

const DISCOVERY: &str = "/.well-known/openid-configuration";
const KEYS: &str = "/openid/v1/jwks";
const REVIEWS: &str = "/apis/authentication.k8s.io/v1/tokenreviews";
pub(super) const PATIENCE: Duration = Duration::from_secs(5);
const MAX_SIZE: usize = 1 << 20;
