//! Joining with a Kubernetes service account's projected token.
//!
//! The token is a JWT that the cluster has signed. It is checked against the cluster's public keys,
//! issuer and audience first, so that strangers cannot load the API server. Then that server is
//! asked, if there is one, because only it knows that a pod or an account has been deleted.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};
use std::{fmt, thread};

use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use serde::Deserialize;
use tracing::{info, warn};
use weftls_os::sync::lock;
use weftls_pki::escape;

use self::jwt::Jwt;
use self::keys::Keys;
use self::names::{Account, Naming, is_name};
pub use self::source::Source;
use self::source::Verdict;
use crate::directory::{Pod, Workload};

mod jwt;
mod keys;
mod names;
mod source;

/// What the operator says of a [`Cluster`].
#[derive(Clone, Debug)]
pub struct Settings {
    /// Where its keys come from.
    pub source: Source,
    /// The `iss` that tokens must have. An API server can tell it.
    pub issuer: Option<String>,
    /// The `aud` that tokens must have.
    pub audience: String,
    /// An account gets the URI `spiffe://DOMAIN/ns/NAMESPACE/sa/NAME`.
    pub trust_domain: String,
    /// Those that may join. With none named, all may.
    pub namespaces: Vec<String>,
    /// Templates for a pod's DNS names, such as `{account}.{namespace}.svc`.
    pub dns_templates: Vec<String>,
    /// The CA's own DNS names, which no pod gets.
    pub reserved_names: Vec<String>,
}

impl Settings {
    /// Admits all namespaces for the audience `weftls`, and gives no DNS names.
    pub fn new(source: Source, trust_domain: impl Into<String>) -> Self {
        Self {
            source,
            issuer: None,
            audience: "weftls".into(),
            trust_domain: trust_domain.into(),
            namespaces: Vec::new(),
            dns_templates: Vec::new(),
            reserved_names: Vec::new(),
        }
    }
}

/// A cluster whose service accounts may join.
pub struct Cluster {
    source: Source,
    issuer: Option<String>,
    audience: String,
    namespaces: Vec<String>,
    naming: Naming,
    keys: Keys,
    /// Why the last review failed, if it did.
    review_fault: Mutex<Option<Error>>,
    /// Held by the one caller that tries a server that has failed.
    retrying: Mutex<()>,
    is_up: Gauge,
}

impl Cluster {
    /// A file of keys is read now. Nothing is asked over the network.
    pub fn new(settings: Settings) -> Result<Self, Error> {
        let Settings {
            source,
            issuer,
            audience,
            ..
        } = settings;
        if issuer.as_deref() == Some("") || audience.is_empty() {
            let cause = "the issuer and the audience cannot be empty";
            return Err(Error::Setting(cause.into()));
        }
        if issuer.is_none() && !source.is_api_server() {
            let cause = "without the API server, the issuer has to be given";
            return Err(Error::Setting(cause.into()));
        }
        let naming = Naming::new(
            settings.trust_domain,
            settings.dns_templates,
            settings.reserved_names,
        )?;
        source.check_files()?;
        let keys = Keys::default();
        if source.is_file() {
            keys.get(&source, None)?;
        }
        Ok(Self {
            review_fault: Mutex::new(None),
            retrying: Mutex::default(),
            is_up: Gauge::default(),
            namespaces: settings.namespaces,
            source,
            issuer,
            audience,
            naming,
            keys,
        })
    }

    /// Who holds `token`, and the names that it earns. This blocks while the cluster is asked.
    pub fn check(&self, token: &str) -> Result<Workload, Error> {
        let claims = self.verified_claims(token)?;
        let subject = claims.sub.ok_or_else(|| lacks("sub"))?;
        let account = Account::parse(&subject);
        let account = account.ok_or_else(|| refused("is not a service account's"))?;
        let namespace = account.namespace;
        if !self.namespaces.is_empty() && !self.namespaces.iter().any(|name| name == namespace) {
            return Err(refused(format!(
                "is from the namespace {namespace}, which may not join"
            )));
        }
        let pod = claims.bound_to.and_then(|objects| objects.pod);
        if (pod.as_ref()).is_some_and(|pod| !is_name(&pod.name) || !is_name(&pod.uid)) {
            return Err(refused("has a malformed pod"));
        }
        if let Some(verdict) = self.review(Some(token))? {
            if !verdict.authenticated {
                let cause = quote(&verdict.error.replace(token, "..."));
                return Err(refused(format!("is rejected by the API server: {cause}")));
            }
            if verdict.user.username != subject || !verdict.audiences.contains(&self.audience) {
                return Err(refused(
                    "has another account or audience, says the API server",
                ));
            }
        }
        Ok(Workload {
            names: self.naming.request(&account),
            pod: pod.map(|Object { name, uid }| Pod {
                name: format!("{namespace}/{name}"),
                uid,
            }),
            account: subject.clone(),
        })
    }

    /// What keeps it from checking tokens, if anything does.
    pub fn fault(&self) -> Option<String> {
        let fault = (self.keys.fault()).or_else(|| lock(&self.review_fault).clone());
        fault.map(|error| error.to_string())
    }

    /// Starts a thread that keeps [`fault`](Self::fault) current while no token comes.
    pub(crate) fn watch(self: &Arc<Self>) {
        let (cluster, mut due) = (Arc::downgrade(self), Instant::now());
        let watch = move || {
            while let Some(cluster) = cluster.upgrade() {
                if due <= Instant::now() || cluster.fault().is_some() {
                    // The review comes first, so that a new cluster is not ready before it.
                    let _ = cluster.review(None);
                    let _ = cluster.keys.get(&cluster.source, None);
                    due = Instant::now() + PROBE_INTERVAL;
                }
                cluster.is_up.set(cluster.fault().is_none().into());
                drop(cluster);
                thread::sleep(TICK);
            }
        };
        thread::spawn(watch);
    }

    pub(crate) fn register(&self, registry: &mut Registry) {
        let help = "Whether Kubernetes tokens can be checked";
        registry.register("ca_kubernetes_up", help, self.is_up.clone());
    }

    fn verified_claims(&self, token: &str) -> Result<Claims, Error> {
        let jwt = Jwt::parse(token).ok_or_else(|| refused("is not a signed JWT"))?;
        let claims: Claims = jwt.claims().ok_or_else(|| refused("is malformed"))?;
        let published = self.keys.get(&self.source, jwt.key_id())?;
        // Before the signature, since for another cluster's token this is the more useful cause.
        let issuer = claims.iss.as_ref().ok_or_else(|| lacks("iss"))?;
        if Some(issuer) != self.issuer.as_ref().or(published.issuer.as_ref()) {
            return Err(refused(format!(
                "is from another issuer, {}",
                quote(issuer)
            )));
        }
        if !(published.named(jwt.key_id())).any(|key| jwt.is_signed_by(key)) {
            let id = quote(jwt.key_id().unwrap_or_default());
            return Err(refused(format!(
                "is not signed by a key of the cluster (its key id is {id})"
            )));
        }

        let audiences = match claims.aud.as_ref().ok_or_else(|| lacks("aud"))? {
            Audience::One(name) => std::slice::from_ref(name),
            Audience::Several(names) => names,
        };
        if !audiences.contains(&self.audience) {
            let (seen, ours) = (quote(&audiences.join(", ")), quote(&self.audience));
            return Err(refused(format!(
                "is for another audience, {seen}, and not for {ours}"
            )));
        }
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        let now = now.unwrap_or_default().as_secs_f64();
        let late = now - claims.exp.ok_or_else(|| lacks("exp"))?;
        let early = claims.nbf.unwrap_or(now) - now;
        if late >= 0.0 {
            return Err(refused(format!(
                "expired {late:.0} s ago by the CA's clock"
            )));
        }
        // A pod uses its token at once, and the cluster's clock may be ahead of ours.
        if early > CLOCK_SKEW.as_secs_f64() {
            return Err(refused(format!(
                "is not valid yet, for {early:.0} s by the CA's clock"
            )));
        }
        Ok(claims)
    }

    fn review(&self, token: Option<&str>) -> Result<Option<Verdict>, Error> {
        // The callers are the workers that all hosts need, so only one waits for a dead server.
        let fault = lock(&self.review_fault).clone();
        let turn = fault.map(|fault| self.retrying.try_lock().map_err(|_| fault));
        let _turn = turn.transpose()?;
        let verdict = self.source.review(token, &self.audience);
        let fault = verdict.as_ref().err();
        match std::mem::replace(&mut *lock(&self.review_fault), fault.cloned()) {
            before if before.as_ref() == fault => {}
            _ if fault.is_none() => info!("the API server reviews tokens again"),
            _ => warn!(
                error = fault.map(Error::to_string),
                "the API server reviews no tokens"
            ),
        }
        verdict
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cluster").field(&self.source).finish()
    }
}

/// A cluster could not be set up, or a token was not accepted. No message repeats a token.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A setting is wrong.
    #[error("{0}")]
    Setting(String),
    /// The token does not earn a certificate.
    #[error("the Kubernetes token {0}")]
    Refused(String),
    /// The cluster's keys, or its review, cannot be had just now.
    #[error("cannot check Kubernetes tokens: {0}")]
    Unavailable(String),
}

#[derive(Deserialize)]
struct Claims {
    iss: Option<String>,
    sub: Option<String>,
    aud: Option<Audience>,
    exp: Option<f64>,
    nbf: Option<f64>,
    #[serde(rename = "kubernetes.io")]
    bound_to: Option<Objects>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Audience {
    One(String),
    Several(Vec<String>),
}

#[derive(Deserialize)]
struct Objects {
    pod: Option<Object>,
}

#[derive(Deserialize)]
struct Object {
    name: String,
    uid: String,
}

fn refused(fault: impl Into<String>) -> Error {
    Error::Refused(fault.into())
}

fn lacks(claim: &str) -> Error {
    refused(format!("has no \"{claim}\": use a projected token"))
}

/// Another's text, made short and safe.
fn quote(text: &str) -> String {
    format!("\"{:.200}\"", escape(text))
}

type Failure = Box<dyn std::error::Error + Send + Sync>;

const CLOCK_SKEW: Duration = Duration::from_secs(60);
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_secs(1);
