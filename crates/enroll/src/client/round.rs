//! One round with the CA: roots and lists first, then a certificate if one is needed, then the disk.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use hyper::header::HeaderValue;
use tracing::{info, warn};
use weftls::rustls::pki_types::UnixTime;
use weftls_pki::online::{self, Bundle, RevocationList};
use weftls_pki::{Algorithm, Certificate, Identity, PrivateKey, Trust};

use super::anchor::Anchor;
use super::directory::{Directory, Stamp};
use super::error::{Error, Kind};
use super::held::{Held, Trusted, time};
use super::line::Line;
use super::lists::{lost_lists, merge_lists};
use super::options::Options;
use super::secret::Secret;
use super::service::{Location, Served, Service};

/// Why there is a round.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occasion {
    Due,
    /// The operator wants it to look at everything, a new token included.
    Prompted,
    /// The operator also wants a new certificate.
    Forced,
}

pub(super) struct Agent {
    options: Options,
    location: Location,
    directory: Directory,
    held: Option<Arc<Held>>,
    /// The directory as it was last read or written.
    stamp: Option<Stamp>,
    /// Whether it then agreed with `held`.
    is_saved: bool,
    is_first_round: bool,
    /// Kept until it has been used, because it may have come through a pipe.
    token: Option<Secret>,
    /// Why the last request for a certificate failed. It stands until one succeeds.
    failure: Option<Error>,
    history: Bundle,
    served: Served,
    /// When to offer the CA its lost lists again, unless its own have another tag by then.
    offered: Option<(Instant, Option<HeaderValue>)>,
    warned: Vec<String>,
}

impl Agent {
    pub(super) fn open(options: Options) -> Result<Self, Error> {
        let directory = Directory::new(options.directory.clone());
        let stamp = directory.stamp();
        let mut agent = Self {
            location: Location::parse(&options.ca)?,
            held: directory.load()?.map(Arc::new),
            is_saved: stamp.is_some(),
            stamp,
            options,
            directory,
            is_first_round: true,
            token: None,
            failure: None,
            history: Bundle::default(),
            served: Served::default(),
            offered: None,
            warned: Vec::new(),
        };
        if agent.held.is_none() {
            let token = agent.read_token()?;
            agent.anchors(&token)?;
        }
        agent.warn_of_unused_roots();
        Ok(agent)
    }

    pub(super) fn held(&self) -> Option<Arc<Held>> {
        self.held.clone()
    }

    /// Also returns whether it tried to get a certificate, which it does only if it `may_ask`.
    ///
    /// A `line` has just brought the news. It leaves one there on which to wait for more.
    pub(super) async fn round(
        &mut self,
        occasion: Occasion,
        may_ask: bool,
        line: &mut Option<Line>,
    ) -> (bool, Result<(), Error>) {
        // A process that is stuck with the lock must not keep revocations from this one.
        let has_only_news = line.is_some() && !self.needs_certificate();
        let patience = if has_only_news { HASTE } else { LOCK_PATIENCE };
        let lock = self.directory.lock(patience);
        let followed = self.follow_directory();
        if occasion != Occasion::Due {
            self.offered = None;
        }
        let has_joined = self.use_new_token(occasion).await;
        let is_forced = occasion == Occasion::Forced && !has_joined;

        let tag = self.served.lists.tag.clone();
        let (mut asked, mut outcome) = self.exchange(is_forced, may_ask, line).await;
        if outcome.as_ref().is_err_and(Error::is_transient) {
            self.location.rotate();
            // On a slow link, the CA may have hung up while a long list was still on its way.
            if self.served.lists.tag != tag && !asked {
                (asked, outcome) = self.exchange(is_forced, may_ask, line).await;
            }
        }
        if !outcome
            .as_ref()
            .is_err_and(|error| error.kind == Kind::Unreachable)
        {
            self.offer_lost_lists().await;
        }
        line.take_if(|line| !self.held.as_ref().is_some_and(|held| line.serves(held)));
        let saved = lock.and_then(|_lock| self.save());
        (asked, outcome.and(saved).and(followed))
    }

    async fn exchange(
        &mut self,
        is_forced: bool,
        may_ask: bool,
        line: &mut Option<Line>,
    ) -> (bool, Result<(), Error>) {
        let mut outcome = Ok(());
        let mut wanted = is_forced || self.needs_certificate();
        // A renewal fetches too, but one that fails again would leave no line to hear revocations on.
        let has_failed = (self.failure.as_ref()).is_some_and(|error| error.kind != Kind::Clock);
        let needs_fetch = line.is_some() || has_failed || !(wanted && may_ask);
        if let Some(held) = self.held().filter(|_| needs_fetch) {
            outcome = self.fetch(&held, line).await;
            // The news may be that our certificate, or its issuer, has been revoked.
            wanted |= self.needs_certificate();
        }
        let asked = wanted && may_ask;
        if asked {
            outcome = match self.held() {
                // The cluster vouches for a pod each time.
                Some(_) if matches!(self.peek_token(), Some(Ok(Secret::Kubernetes(_)))) => {
                    self.join().await
                }
                Some(held) => self.renew(&held).await,
                None => self.join().await,
            };
        }
        if asked || !wanted {
            self.failure = outcome.clone().err().filter(|_| asked);
        } else if let Some(failure) = &self.failure {
            outcome = Err(failure.clone());
        }
        (asked, outcome)
    }

    fn needs_certificate(&self) -> bool {
        self.held.as_deref().is_none_or(Held::needs_renewal)
    }

    /// Takes over what another process has fetched or renewed, and loses nothing to a restore.
    fn follow_directory(&mut self) -> Result<(), Error> {
        let stamp = self.directory.stamp();
        if stamp.is_some() && stamp == self.stamp {
            return Ok(());
        }
        // If it has been emptied or damaged, what we hold is written again.
        (self.stamp, self.is_saved) = (stamp, false);
        if let Some(disk) = self.directory.load()? {
            let combined = match &self.held {
                Some(held) => held.combine(&disk, self.served.authorities.bundle.certificates())?,
                None => disk.clone(),
            };
            let is_saved = self.stamp.is_some() && combined == disk;
            self.hold(combined);
            (self.is_saved, self.token) = (is_saved, None);
        }
        Ok(())
    }

    fn save(&mut self) -> Result<(), Error> {
        if let Some(held) = self.held.as_ref().filter(|_| !self.is_saved) {
            self.directory.save(held)?;
            (self.stamp, self.is_saved) = (self.directory.stamp(), true);
        }
        Ok(())
    }

    /// Joins again if the token is not the one that this host joined with, or says why it does not.
    async fn use_new_token(&mut self, occasion: Occasion) -> bool {
        let is_first_round = mem::take(&mut self.is_first_round);
        let is_asked = occasion != Occasion::Due;
        let Some(held) = self.held().filter(|_| is_asked || is_first_round) else {
            return false;
        };
        let outcome = match self.peek_token() {
            None => return false,
            Some(Ok(token)) if held.token == Some(token.id()) => return false,
            Some(Ok(Secret::Kubernetes(_))) => self.join().await,
            Some(Ok(_)) if is_asked => self.join().await,
            Some(Err(error)) if is_asked => Err(error),
            Some(Ok(_)) if held.token.is_some() => Err(Error::local(
                "this host has joined with another; send SIGHUP or pass --force to use this one",
            )),
            Some(_) => return false,
        };
        if let Err(error) = &outcome {
            warn!(error = error.to_string(), "the token is not used");
        }
        outcome.is_ok()
    }

    async fn fetch(&mut self, held: &Held, line: &mut Option<Line>) -> Result<(), Error> {
        let mut service = match line.take() {
            Some(line) => {
                self.served = line.served;
                line.service
            }
            None => self.fetch_from_current_replica(held).await?,
        };
        // The connection may outlast a root, which must then vouch for nothing more.
        service.roots = self.take_trust(&service)?.roots;
        *line = Some(Line::new(service, self.served.clone(), held));
        Ok(())
    }

    /// Tries each address until a replica is not stale. If all are, the last has to do.
    async fn fetch_from_current_replica(&mut self, held: &Held) -> Result<Service, Error> {
        let (anchors, mut tried) = ([Anchor::held(held)], 0);
        loop {
            let mut service = self.connect(Some(&held.identity), &anchors).await?;
            service.fetch(&mut self.served).await?;
            tried += 1;
            if !self.served.lists.is_stale || tried >= service.replicas {
                return Ok(service);
            }
            self.take_trust(&service)?;
            self.location.rotate();
        }
    }

    /// Offers the CA each list that says more than its own do, as after it has been restored.
    async fn offer_lost_lists(&mut self) {
        let Served { authorities, lists } = self.served.clone();
        let is_paused = |(until, tag): &(_, _)| *tag == lists.tag && Instant::now() < *until;
        let is_useless = lists.is_stale || self.offered.as_ref().is_some_and(is_paused);
        let Some(held) = self.held().filter(|_| !is_useless) else {
            return;
        };
        let (served, issuers) = (lists.bundle.lists(), authorities.bundle.certificates());
        let mut pause = OFFER_PAUSE;
        for (list, issuer) in lost_lists(&held.trusted.lists, served, issuers) {
            let issuer = issuer.subject();
            match self.hand_back(&held, list).await {
                Ok(()) => info!(issuer, "revocation list handed back to the CA"),
                Err(error) => {
                    pause = if error.is_transient() {
                        OFFER_RETRY
                    } else {
                        pause
                    };
                    let error = error.to_string();
                    warn!(
                        issuer,
                        error, "the CA does not take its revocation list back"
                    );
                }
            }
            self.offered = Some((Instant::now() + pause, lists.tag.clone()));
        }
    }

    /// On a connection of its own, because a CA that refuses may hang up.
    async fn hand_back(&mut self, held: &Held, list: &RevocationList) -> Result<(), Error> {
        let anchors = [Anchor::held(held)];
        let mut service = self.connect(Some(&held.identity), &anchors).await?;
        service.hand_back(list).await?;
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
            Ok(leaf) => {
                let installing = self.install(&mut service, &leaf, &key, held.token.clone());
                installing.await.and(fetched)
            }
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
        let is_new = self.held.is_none();
        (self.install(&mut service, &leaf, &key, Some(token.id()))).await?;
        self.token = None;
        if is_new {
            self.warn_of_unused_roots();
        }
        Ok(())
    }

    async fn install(
        &mut self,
        service: &mut Service,
        leaf: &Certificate,
        key: &PrivateKey,
        token: Option<String>,
    ) -> Result<(), Error> {
        // The CA may have moved to another issuer a moment ago.
        let (chain, trusted) = match self.served.authorities.bundle.chain_of(leaf) {
            Ok(chain) => (chain, self.merge_trust(service)?),
            Err(_) => {
                let trusted = self.fetch_trust(service).await?;
                (self.served.authorities.bundle.chain_of(leaf)?, trusted)
            }
        };
        let root = || (trusted.roots.iter()).find(|root| online::is_signed_by(leaf, root));
        let issuer = chain.get(1).or_else(root);
        let issuer = issuer.ok_or_else(|| {
            let name = leaf.issuer();
            Error::untrusted(format!(
                "the CA issued under \"{name}\", which we do not trust"
            ))
        })?;
        let held = Held {
            identity: online::identity(&chain, key)?,
            received: SystemTime::now(),
            issuer: online::key_hash(issuer),
            token,
            trusted,
        };
        // A reply that was lost long ago comes back expired, and may still be able to renew. But
        // a CA whose clock is behind must not take a certificate that works from us.
        held.verify(
            match self.held.as_deref().is_none_or(|old| !old.is_current()) {
                true => UnixTime::now().min(leaf.not_after()),
                false => UnixTime::now(),
            },
        )?;

        let end = time(held.identity.not_after());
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
        service.fetch(&mut self.served).await?;
        self.take_trust(service)
    }

    fn take_trust(&mut self, service: &Service) -> Result<Trusted, Error> {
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
        let served = &self.served.authorities.bundle;
        let mut roots = served.vouched_roots(&service.roots);
        if roots.is_empty() {
            // An anchor that is not self-signed has been renewed. Ours will do until it expires.
            let is_served = |ours: &&Certificate| {
                (served.certificates().iter()).any(|ca| ca.spki() == ours.spki())
            };
            roots.extend(service.roots.iter().filter(is_served).cloned());
        }
        if roots.is_empty() {
            return Err(Error::untrusted(
                "no root of ours vouches for any of the CA's",
            ));
        }
        let held = self.held.as_deref();
        let (lists, mut warnings) = merge_lists(
            held.map_or(&[], |held| &held.trusted.lists),
            self.served.lists.bundle.lists(),
            served.certificates(),
            held.map_or(Duration::ZERO, Held::life),
        );
        for root in served.roots().iter().filter(|root| !roots.contains(root)) {
            let name = root.subject();
            warnings.push(format!("no root of ours has signed the root \"{name}\""));
        }
        for warning in warnings
            .iter()
            .filter(|warning| !self.warned.contains(warning))
        {
            warn!(warning, "ignoring part of what the CA serves");
        }
        self.warned = warnings;
        Trusted::new(roots, lists, held.map(|held| &held.trusted))
    }

    fn hold(&mut self, held: Held) {
        if self.held.as_deref() != Some(&held) {
            (self.held, self.is_saved) = (Some(Arc::new(held)), false);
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
        let mut anchors: Vec<_> = self.held.iter().map(|held| Anchor::held(held)).collect();
        if anchors.is_empty() {
            if let Some(path) = &self.options.first_roots {
                anchors.push(Anchor::file(path)?);
            }
            let given = self.options.fingerprint;
            anchors.extend(given.map(|hashes| Anchor::fingerprint(hashes, "the fingerprint")));
        }
        anchors
            .extend((token.fingerprint()).map(|hashes| Anchor::fingerprint(hashes, "the token")));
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

    /// What the token's file holds, if it is there and can be read again.
    fn peek_token(&self) -> Option<Result<Secret, Error>> {
        let path = self.options.token_file.as_ref();
        Some(Secret::from_file(path.filter(|path| path.is_file())?))
    }

    /// Whoever put a root in that file may believe that it admits peers.
    fn warn_of_unused_roots(&self) {
        let path = self.options.first_roots.as_ref();
        let Some((held, path)) = self.held.as_ref().zip(path.filter(|path| path.is_file())) else {
            return;
        };
        let given = Trust::from_file(path).map(|trust| trust.roots().to_vec());
        for root in Bundle::of_certificates(given.unwrap_or_default()).roots() {
            let (key, mut ours) = (root.spki(), held.trusted.roots.iter());
            if !ours.any(|ours| ours.spki() == key) && online::key_hash(&root) != held.issuer {
                warn!(
                    file = path.display().to_string(),
                    root = root.subject(),
                    "this root is not trusted: --cacert counts only for joining, \
                     and --extra-cacert adds roots"
                );
            }
        }
    }

    fn algorithm(&self) -> Algorithm {
        let present = self.held.as_ref().map(|held| held.identity.algorithm());
        self.options.algorithm.or(present).unwrap_or_default()
    }
}

/// Longer than another process waits for a CA that does not answer.
const LOCK_PATIENCE: Duration = Duration::from_secs(75);
/// Longer than another process takes to save.
const HASTE: Duration = Duration::from_secs(2);
const OFFER_PAUSE: Duration = Duration::from_secs(60 * 60);
const OFFER_RETRY: Duration = Duration::from_secs(30);
