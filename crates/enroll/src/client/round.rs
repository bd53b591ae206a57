//! One round with the CA: roots and lists first, then a certificate if one is needed, then the disk.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tracing::{info, warn};
use weftls::rustls::pki_types::UnixTime;
use weftls_pki::online::{self, Bundle};
use weftls_pki::{Algorithm, Certificate, Identity, PrivateKey};

use super::directory::Directory;
use super::held::{Held, Trusted, merge_lists};
use super::service::{Anchor, Cached, Location, Service};
use super::{Builder, Error, Secret};
use crate::wire;

pub(super) struct Agent {
    options: Builder,
    location: Location,
    directory: Directory,
    held: Option<Arc<Held>>,
    /// The directory's generation when it last agreed with `held`. None if it is behind.
    saved_as: Option<PathBuf>,
    /// Kept until it has been used, because it may have come through a pipe.
    token: Option<Secret>,
    /// Why the last request for a certificate failed. It stands until one succeeds.
    failure: Option<Error>,
    history: Bundle,
    authorities: Cached,
    lists: Cached,
    warned: Vec<String>,
}

impl Agent {
    pub(super) fn open(directory: Directory, options: Builder) -> Result<Self, Error> {
        let mut agent = Self {
            location: Location::parse(&options.ca)?,
            saved_as: directory.generation(),
            held: directory.load()?.map(Arc::new),
            options,
            directory,
            token: None,
            failure: None,
            history: Bundle::default(),
            authorities: Cached::default(),
            lists: Cached::default(),
            warned: Vec::new(),
        };
        if agent.held.is_none() {
            let token = agent.read_token()?;
            agent.anchors(&token)?;
        }
        Ok(agent)
    }

    pub(super) fn held(&self) -> Option<Arc<Held>> {
        self.held.clone()
    }

    /// Also returns whether it tried to get a certificate, which it does only if it `may_ask`.
    pub(super) async fn round(&mut self, may_ask: bool, force: bool) -> (bool, Result<(), Error>) {
        // A process that is stuck with the lock must not keep revocations from this one.
        let lock = self.directory.lock();
        let followed = self.follow_directory();
        let is_wanted = |held: Option<Arc<Held>>| force || held.is_none_or(|it| it.needs_renewal());
        let mut outcome = Ok(());
        let mut wanted = is_wanted(self.held());
        if let Some(held) = self.held().filter(|_| !(wanted && may_ask)) {
            outcome = self.fetch(&held).await;
            // The news may be that our certificate, or its issuer, has been revoked.
            wanted |= outcome.is_ok() && is_wanted(self.held());
        }
        let asked = wanted && may_ask;
        if asked {
            outcome = match self.held() {
                Some(held) => self.renew(&held).await,
                None => self.join().await,
            };
        }
        if asked || !wanted {
            self.failure = outcome.clone().err().filter(|_| asked);
        } else if let Some(failure) = &self.failure {
            outcome = Err(failure.clone());
        }
        let saved = lock.and_then(|_lock| self.save());
        (asked, outcome.and(saved).and(followed))
    }

    /// Takes over what another process with the same directory has fetched or renewed.
    fn follow_directory(&mut self) -> Result<(), Error> {
        let generation = self.directory.generation();
        let is_behind = self.held.is_some() && self.saved_as.is_none();
        if generation != self.saved_as && !is_behind {
            // If it has been emptied or damaged, what we hold is written again.
            self.saved_as = None;
            if let Some(held) = self.directory.load()? {
                (self.held, self.saved_as) = (Some(Arc::new(held)), generation);
                self.token = None;
            }
        }
        Ok(())
    }

    fn save(&mut self) -> Result<(), Error> {
        if let (Some(held), None) = (&self.held, &self.saved_as) {
            self.directory.save(held)?;
            self.saved_as = self.directory.generation();
        }
        Ok(())
    }

    async fn fetch(&mut self, held: &Held) -> Result<(), Error> {
        let mut service = self.connect(None, &[Anchor::held(held)]).await?;
        self.fetch_trust(&mut service).await.map(drop)
    }

    async fn renew(&mut self, held: &Held) -> Result<(), Error> {
        let identity = Some(&held.identity);
        let mut service = self.connect(identity, &[Anchor::held(held)]).await?;
        // A failure here is reported, but must not let the certificate expire.
        let fetched = self.fetch_trust(&mut service).await.map(drop);
        // The old certificate can renew until it expires, so a lost reply costs only this key.
        let key = PrivateKey::generate(self.algorithm())?;
        match service.certify(&key, None).await {
            Ok(leaf) => self.install(&mut service, &leaf, &key).await.and(fetched),
            Err(refusal) if refusal.is_refusal() && self.options.token_file.is_some() => {
                self.join().await.map_err(|error| {
                    Error::new(
                        refusal.kind,
                        format!("{refusal}; nor can we join again: {error}"),
                    )
                })
            }
            Err(error) => Err(error),
        }
    }

    async fn join(&mut self) -> Result<(), Error> {
        let token = self.read_token()?;
        let mut service = self.connect(None, &self.anchors(&token)?).await?;
        // Before the token is spent, so that it is not spent on a CA whose roots we would refuse.
        self.fetch_trust(&mut service).await?;
        let key = match &token {
            Secret::Ours(token) => self.directory.joining_key(token, self.algorithm())?,
            Secret::Kubernetes(_) => PrivateKey::generate(self.algorithm())?,
        };
        let leaf = service.certify(&key, Some(&token)).await?;
        self.install(&mut service, &leaf, &key).await?;
        self.token = None;
        Ok(())
    }

    async fn install(
        &mut self,
        service: &mut Service,
        leaf: &Certificate,
        key: &PrivateKey,
    ) -> Result<(), Error> {
        // The CA may have moved to another issuer a moment ago.
        let (chain, trusted) = match self.authorities.bundle.chain_of(leaf) {
            Ok(chain) => (chain, self.merge_trust(service)?),
            Err(_) => {
                let trusted = self.fetch_trust(service).await?;
                (self.authorities.bundle.chain_of(leaf)?, trusted)
            }
        };
        let issuer =
            (chain[1..].iter().chain(&trusted.roots)).find(|it| online::is_signed_by(leaf, it));
        let issuer = issuer.ok_or_else(|| {
            let name = leaf.issuer();
            Error::untrusted(format!(
                "the CA issued under \"{name}\", which we do not trust"
            ))
        })?;
        let pem = String::from_iter(chain.iter().map(Certificate::to_pem));
        let (pem, key) = (pem.as_bytes(), key.to_pem());
        let held = Held {
            identity: Identity::from_bytes("the new chain", pem, "the new key", key.as_bytes())?,
            received: SystemTime::now(),
            issuer: online::key_hash(issuer),
            trusted,
        };
        // A reply that was lost long ago comes back expired, and may still be able to renew.
        held.verify(UnixTime::now().min(leaf.not_after()))?;

        let end = UNIX_EPOCH + Duration::from_secs(held.identity.not_after().as_secs());
        info!(
            subject = leaf.subject(),
            serial = leaf.serial(),
            expires = %humantime::format_rfc3339_seconds(end),
            "certificate received"
        );
        self.hold(held);
        Ok(())
    }

    /// Fetches the roots and lists. They take effect at once, whatever else the round brings.
    async fn fetch_trust(&mut self, service: &mut Service) -> Result<Trusted, Error> {
        service.fetch(wire::CACERTS, &mut self.authorities).await?;
        service.fetch(wire::CRLS, &mut self.lists).await?;
        let trusted = self.merge_trust(service)?;
        if let Some(held) = self.held() {
            self.hold(Held {
                trusted: trusted.clone(),
                ..Held::clone(&held)
            });
        }
        Ok(trusted)
    }

    fn merge_trust(&mut self, service: &Service) -> Result<Trusted, Error> {
        let served = &self.authorities.bundle;
        let mut roots = served.vouched_roots(&service.roots);
        if roots.is_empty() {
            // An anchor that is not self-signed has been renewed. Ours will do until it expires.
            let is_served = |ours: &&Certificate| {
                (served.certificates().iter()).any(|it| it.spki() == ours.spki())
            };
            roots.extend(service.roots.iter().filter(is_served).cloned());
        }
        if roots.is_empty() {
            return Err(Error::untrusted(
                "no root of ours vouches for any of the CA's",
            ));
        }
        let (lists, mut warnings) = merge_lists(
            self.held.as_deref(),
            self.lists.bundle.lists(),
            served.certificates(),
        );
        for root in served.roots().iter().filter(|it| !roots.contains(it)) {
            let name = root.subject();
            warnings.push(format!("no root of ours has signed the root \"{name}\""));
        }
        for warning in warnings.iter().filter(|it| !self.warned.contains(it)) {
            warn!(warning, "ignoring part of what the CA serves");
        }
        self.warned = warnings;
        Trusted::new(roots, lists, self.held.as_ref().map(|held| &held.trusted))
    }

    fn hold(&mut self, held: Held) {
        if self.held.as_deref() != Some(&held) {
            (self.held, self.saved_as) = (Some(Arc::new(held)), None);
        }
    }

    async fn connect(
        &mut self,
        identity: Option<&Identity>,
        anchors: &[Anchor],
    ) -> Result<Service, Error> {
        Service::open(&self.location, identity, anchors, &mut self.history).await
    }

    /// All that a server must satisfy before it sees `token`. The first decides the roots.
    ///
    /// A host that joins again keeps its own, so that an old token cannot bring back an old root.
    fn anchors(&self, token: &Secret) -> Result<Vec<Anchor>, Error> {
        let mut anchors = Vec::from_iter(self.held.as_deref().map(Anchor::held));
        if anchors.is_empty() {
            if let Some(path) = &self.options.first_roots {
                anchors.push(Anchor::file(path)?);
            }
            let given = self.options.fingerprint;
            anchors.extend(given.map(|it| Anchor::fingerprint(it, "the fingerprint")));
        }
        anchors.extend((token.fingerprint()).map(|it| Anchor::fingerprint(it, "the token")));
        match anchors.is_empty() {
            true => Err(Error::local(
                "a Kubernetes token does not name its CA, so it is not sent without the CA's \
                 fingerprint or root (--ca-fingerprint or --cacert)",
            )),
            false => Ok(anchors),
        }
    }

    /// Reads the file each time, because Kubernetes and operators replace it.
    fn read_token(&mut self) -> Result<Secret, Error> {
        let Some(path) = &self.options.token_file else {
            let directory = self.options.directory.display();
            return Err(Error::local(format!(
                "{directory} holds no identity, and there is no token to join with (--token-file)"
            )));
        };
        let token = match &self.token {
            Some(token) if !path.is_file() => token.clone(),
            _ => Secret::from_file(path)?,
        };
        Ok(self.token.insert(token).clone())
    }

    fn algorithm(&self) -> Algorithm {
        let present = self.held.as_ref().map(|held| held.identity.algorithm());
        self.options.algorithm.or(present).unwrap_or_default()
    }
}
