//! Joining with a Kubernetes service account's projected token.
//!
//! The token is a JWT that the cluster has signed. It is checked against the cluster's public keys,
//! issuer and audience, and never sent anywhere. So a deleted pod's token works until it expires.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Validation, decode, decode_header};
use serde::Deserialize;
use weftls_pki::Request;

pub use self::keys::KeySource;
use self::keys::Keys;

mod keys;

/// A cluster whose service accounts may join.
#[derive(Debug)]
pub struct Cluster {
    issuer: String,
    audience: String,
    trust_domain: String,
    namespaces: Vec<String>,
    keys: Keys,
}

impl Cluster {
    /// Accepts tokens from `issuer` for `audience`, and names their holders in `trust_domain`.
    ///
    /// A file of keys is read now. A URL is not asked until a token comes.
    pub fn new(
        issuer: impl Into<String>,
        audience: impl Into<String>,
        trust_domain: impl Into<String>,
        keys: KeySource,
    ) -> Result<Self, Error> {
        let (issuer, audience, trust_domain) =
            (issuer.into(), audience.into(), trust_domain.into());
        if issuer.is_empty() || audience.is_empty() {
            return Err(Error::Setting(
                "the issuer and the audience cannot be empty".into(),
            ));
        }
        if !is_segment(&trust_domain) {
            return Err(Error::Setting(format!(
                "{trust_domain:?} is not a trust domain in lower case, such as example.org"
            )));
        }
        Ok(Self {
            issuer,
            audience,
            trust_domain,
            namespaces: Vec::new(),
            keys: Keys::new(keys)?,
        })
    }

    /// Admits this namespace. With none named, all are admitted.
    #[must_use]
    pub fn namespace(mut self, name: impl Into<String>) -> Self {
        self.namespaces.push(name.into());
        self
    }

    /// The names that `token` earns: `spiffe://DOMAIN/ns/NAMESPACE/sa/NAME`, and the common name
    /// `system:serviceaccount:NAMESPACE:NAME`. It blocks while the keys are fetched.
    pub fn check(&self, token: &str) -> Result<Request, Error> {
        let subject = self.verified_subject(token)?;
        let account = subject.strip_prefix("system:serviceaccount:");
        let account = account.and_then(|account| account.split_once(':'));
        let Some((namespace, name)) = account.filter(|(a, b)| is_segment(a) && is_segment(b))
        else {
            return Err(refused("is not a service account's"));
        };
        if !self.namespaces.is_empty() && !self.namespaces.iter().any(|it| it == namespace) {
            return Err(refused(&format!(
                "is from the namespace {namespace}, which may not join"
            )));
        }
        // Whoever can create an account chooses its name, so that alone must not match any rule.
        let uri = format!("spiffe://{}/ns/{namespace}/sa/{name}", self.trust_domain);
        Ok(Request::new(&subject).common_name_only().uri(uri))
    }

    fn verified_subject(&self, token: &str) -> Result<String, Error> {
        let header = decode_header(token).map_err(|_| refused("is not a signed JWT"))?;
        let mut verdict = refused("is not signed by a key of the cluster");
        for key in self.keys.named(header.kid.as_deref())? {
            // The key decides the kind of signature. The token's own header is only a claim.
            let mut rules = Validation::new_for_family(key.family());
            rules.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
            rules.set_issuer(&[&self.issuer]);
            rules.set_audience(&[&self.audience]);
            rules.leeway = 0;
            let error = match decode::<Claims>(token, &key, &rules) {
                Ok(token) if token.claims.is_early() => return Err(refused("is not valid yet")),
                Ok(token) => return Ok(token.claims.sub),
                Err(error) => error,
            };
            verdict = match error.kind() {
                ErrorKind::ExpiredSignature => refused("has expired"),
                ErrorKind::InvalidIssuer => refused("is from another issuer"),
                ErrorKind::InvalidAudience => refused("is for another audience"),
                ErrorKind::MissingRequiredClaim(claim) => {
                    refused(&format!("has no \"{claim}\": use a projected token"))
                }
                ErrorKind::Json(_) | ErrorKind::InvalidClaimFormat(_) => refused("is malformed"),
                _ => continue,
            };
        }
        Err(verdict)
    }
}

/// A cluster could not be set up, or a token was not accepted. No message repeats a token.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is wrong.
    #[error("{0}")]
    Setting(String),
    /// The token does not earn a certificate.
    #[error("the Kubernetes token {0}")]
    Refused(String),
    /// The cluster's keys cannot be had just now.
    #[error("cannot read the cluster's keys: {0}")]
    NoKeys(String),
}

#[derive(Deserialize)]
struct Claims {
    sub: String,
    nbf: Option<u64>,
}

impl Claims {
    /// A pod uses its token at once, and the cluster's clock may be ahead of ours.
    fn is_early(&self) -> bool {
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        self.nbf > Some((now.unwrap_or_default() + CLOCK_SKEW).as_secs())
    }
}

fn refused(fault: &str) -> Error {
    Error::Refused(fault.to_owned())
}

/// Whether `text` can be one part of a SPIFFE ID. Kubernetes allows no other names.
fn is_segment(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.starts_with(is_plain) && text.chars().all(|c| is_plain(c) || "-._".contains(c))
}

const CLOCK_SKEW: Duration = Duration::from_secs(60);
