//! A cluster's public keys, as a JWKS (RFC 7517) from a file or a URL.

use std::error::Error as StdError;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fmt, io};

use hyper::body::Bytes;
use hyper::header::{AUTHORIZATION, HOST, HeaderValue};
use hyper::{Request, Uri};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey};
use serde::Deserialize;
use tracing::warn;
use weftls::rustls::crypto::aws_lc_rs;
use weftls::rustls::pki_types::ServerName;
use weftls::rustls::{ClientConfig, RootCertStore};
use weftls::tokio_rustls::TlsConnector;
use weftls_http::{self as http, Connection};
use weftls_pki::{Trust, escape, file};
use weftls_proxy::Address;
use zeroize::Zeroizing;

use super::Error;

/// Where a cluster's keys come from.
#[derive(Clone, Debug)]
#[must_use]
pub struct KeySource {
    place: Place,
    roots: Option<PathBuf>,
    token_file: Option<PathBuf>,
}

impl KeySource {
    /// A file, as `kubectl get --raw /openid/v1/jwks` prints it. Changes to it are followed.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::at(Place::File(path.into()))
    }

    /// An `https://` URL, or an `http://` one on loopback. Redirects are not followed.
    pub fn url(text: &str) -> Result<Self, Error> {
        let wrong = |cause: &str| Error::Setting(format!("the URL of the cluster's keys {cause}"));
        let url: Uri = text.trim().parse().map_err(|_| wrong("is malformed"))?;
        let (secure, usual_port) = match url.scheme_str() {
            Some("https") => (true, 443),
            Some("http") => (false, 80),
            _ => return Err(wrong("has to start with https://")),
        };
        let (host, port) = (url.host().unwrap_or_default(), url.port_u16());
        let address = format!("{host}:{}", port.unwrap_or(usual_port)).parse::<Address>();
        let address = address.map_err(|_| wrong("has no usable host"))?;
        if url.authority().is_some_and(|it| it.as_str().contains('@')) {
            return Err(wrong("cannot hold a user or a password"));
        }
        if !secure && !address.is_local() {
            return Err(wrong(
                "needs https://, or anyone on the way could swap them",
            ));
        }
        Ok(Self::at(Place::Url {
            url,
            address,
            secure,
        }))
    }

    /// Trusts the roots in this file for the URL, in place of the system's.
    pub fn roots(mut self, path: impl Into<PathBuf>) -> Self {
        self.roots = Some(path.into());
        self
    }

    /// Sends the bearer token in this file to the URL, as an API server demands by default.
    pub fn token_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.token_file = Some(path.into());
        self
    }

    fn at(place: Place) -> Self {
        Self {
            place,
            roots: None,
            token_file: None,
        }
    }

    fn load(&self) -> Result<Vec<Key>, Error> {
        let (name, bytes) = match &self.place {
            Place::File(path) => {
                let bytes = file::read(path).map_err(|cause| Error::NoKeys(cause.to_string()))?;
                (path.display().to_string(), Ok(bytes.to_vec()))
            }
            Place::Url {
                url,
                address,
                secure,
            } => {
                let get = async {
                    self.get(url, address, *secure)
                        .await
                        .map_err(io::Error::other)
                };
                let fetched = http::block_on(http::within(PATIENCE, get));
                (url.to_string(), fetched.and_then(|reply| reply))
            }
        };
        let keys = bytes.map_err(Failure::from).and_then(|bytes| parse(&bytes));
        keys.map_err(|cause| Error::NoKeys(escape(&format!("{name}: {cause}"))))
    }

    async fn get(&self, url: &Uri, address: &Address, secure: bool) -> Result<Vec<u8>, Failure> {
        let path = url.path_and_query().map_or("/", |it| it.as_str());
        let host = url.authority().map_or("", |it| it.as_str());
        let mut request = Request::get(path).header(HOST, host);
        if let Some(path) = &self.token_file {
            let bytes = file::read(path)?;
            let (token, _, _) = encoding_rs::UTF_8.decode(&bytes);
            let value = Zeroizing::new(["Bearer ", token.trim()].concat());
            let mut value = HeaderValue::from_maybe_shared(Bytes::from_owner(value))?;
            value.set_sensitive(true);
            request = request.header(AUTHORIZATION, value);
        }
        let tcp = http::connect(address.to_string()).await?;
        let mut connection = match secure {
            true => {
                let name = ServerName::try_from(address.host().unwrap_or_default())?;
                Connection::over(self.connector()?.connect(name, tcp).await?).await?
            }
            false => Connection::over(tcp).await?,
        };
        let request = request.body(Bytes::new())?;
        let reply = connection.send(request, MAX_SIZE).await?;
        match reply.status().is_success() {
            true => Ok(reply.into_body().into()),
            false => Err(format!("the answer is {}", reply.status()).into()),
        }
    }

    /// Ordinary TLS, because no cluster has post-quantum certificates.
    fn connector(&self) -> Result<TlsConnector, Failure> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.roots {
            Some(path) => Vec::from_iter(
                Trust::from_file(path)?
                    .roots()
                    .iter()
                    .map(|it| it.der().clone()),
            ),
            None => rustls_native_certs::load_native_certs().certs,
        });
        let config = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Arc::new(config).into())
    }
}

#[derive(Clone, Debug)]
enum Place {
    File(PathBuf),
    Url {
        url: Uri,
        address: Address,
        secure: bool,
    },
}

/// The keys as last seen.
pub(super) struct Keys {
    source: KeySource,
    cache: Mutex<Cache>,
    /// Held while loading, so that a burst of pods causes one fetch.
    loading: Mutex<()>,
}

impl Keys {
    pub(super) fn new(source: KeySource) -> Result<Self, Error> {
        if let Some(roots) = &source.roots {
            Trust::from_file(roots).map_err(|error| Error::NoKeys(error.to_string()))?;
        }
        let mut cache = Cache::default();
        if let Place::File(_) = source.place {
            (cache.keys, cache.loaded) = (source.load()?, Some(Instant::now()));
        }
        Ok(Self {
            source,
            cache: Mutex::new(cache),
            loading: Mutex::default(),
        })
    }

    /// The keys with this id, or all if a token names none.
    pub(super) fn named(&self, id: Option<&str>) -> Result<Vec<DecodingKey>, Error> {
        let is_down = lock(&self.cache).failure.is_some();
        if self.should_load(id) {
            // The callers are the workers that renewals need, so only one waits for a dead source.
            let turn = match is_down {
                true => self.loading.try_lock().ok(),
                false => Some(lock(&self.loading)),
            };
            if turn.is_some() && self.should_load(id) {
                self.load();
            }
        }
        let cache = lock(&self.cache);
        let found = Vec::from_iter(cache.named(id).cloned());
        match &cache.failure {
            Some(error) if found.is_empty() || !is_newer(cache.loaded, USABLE) => {
                Err(error.clone())
            }
            _ => Ok(found),
        }
    }

    fn should_load(&self, id: Option<&str>) -> bool {
        let cache = lock(&self.cache);
        let pause = cache.failure.as_ref().map_or(PAUSE, |_| PATIENCE);
        // An unknown id may be a new key. Strangers choose ids too, hence the pause.
        let suffices = is_newer(cache.loaded, FRESH) && cache.named(id).next().is_some();
        matches!(self.source.place, Place::File(_)) || !suffices && !is_newer(cache.tried, pause)
    }

    fn load(&self) {
        let loaded = self.source.load();
        let (mut cache, now) = (lock(&self.cache), Some(Instant::now()));
        cache.tried = now;
        match loaded {
            Ok(keys) => (cache.keys, cache.loaded, cache.failure) = (keys, now, None),
            Err(error) => {
                warn!(
                    error = error.to_string(),
                    "Kubernetes keys are out of reach"
                );
                cache.failure = Some(error);
            }
        }
    }
}

impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}

#[derive(Default)]
struct Cache {
    keys: Vec<Key>,
    loaded: Option<Instant>,
    tried: Option<Instant>,
    /// Why the last attempt failed, if it did.
    failure: Option<Error>,
}

impl Cache {
    fn named(&self, id: Option<&str>) -> impl Iterator<Item = &DecodingKey> {
        let keys = (self.keys.iter()).filter(move |key| id.is_none() || key.id.as_deref() == id);
        keys.map(|key| &key.key)
    }
}

struct Key {
    id: Option<String>,
    key: DecodingKey,
}

/// Takes the public signing keys, and skips others as RFC 7517 asks.
fn parse(bytes: &[u8]) -> Result<Vec<Key>, Failure> {
    #[derive(Deserialize)]
    struct Set {
        keys: Vec<serde_json::Value>,
    }

    let set: Set = serde_json::from_str(&encoding_rs::UTF_8.decode(bytes).0)?;
    let keys = Vec::from_iter(set.keys.into_iter().filter_map(|fields| {
        let jwk: Jwk = serde_json::from_value(fields).ok()?;
        let key = DecodingKey::from_jwk(&jwk).ok()?;
        let signs = matches!(
            jwk.common.public_key_use,
            None | Some(PublicKeyUse::Signature)
        );
        // A published HMAC key would let every reader sign.
        let id = jwk.common.key_id;
        (signs && key.family() != AlgorithmFamily::Hmac).then_some(Key { id, key })
    }));
    match keys.len() {
        0 => Err("it holds no public signing key".into()),
        1..=MAX_KEYS => Ok(keys),
        _ => Err(format!("it holds more than {MAX_KEYS} keys").into()),
    }
}

fn is_newer(time: Option<Instant>, age: Duration) -> bool {
    time.is_some_and(|time| time.elapsed() < age)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

type Failure = Box<dyn StdError + Send + Sync>;

/// After this long a URL is asked again, so that a withdrawn key stops working.
const FRESH: Duration = Duration::from_secs(60);
/// How long old keys serve while their source is out of reach.
const USABLE: Duration = Duration::from_secs(3600);
const PAUSE: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_SIZE: usize = 1 << 20;
const MAX_KEYS: usize = 64;

#[cfg(test)]
mod tests {
    use super::*;

    fn loaded(source: KeySource, ago: Duration) -> Keys {
        let key = DecodingKey::from_secret(&[0; 32]).unwrap();
        Keys {
            source,
            cache: Mutex::new(Cache {
                keys: vec![Key { id: None, key }],
                loaded: Instant::now().checked_sub(ago),
                ..Cache::default()
            }),
            loading: Mutex::default(),
        }
    }

    #[test]
    fn a_url_is_asked_again_even_for_a_known_key() {
        let url = KeySource::url("http://127.0.0.1/jwks").unwrap();
        assert!(loaded(url, FRESH).should_load(None));
    }

    #[test]
    fn keys_outlast_their_source_only_for_a_time() {
        let named = |ago| loaded(KeySource::file(""), ago).named(None);
        assert_eq!(named(Duration::ZERO).unwrap().len(), 1);
        assert!(matches!(named(USABLE), Err(Error::NoKeys(_))));
    }
}
