//! Tokens, each kept under its hash.
//!
//! Replacing a token's entry is the one step that both spends a use and records the certificate:
//! the entry holds the last one that it bought. The ordinary record follows, and if a crash comes
//! between the two, the token's next use writes it.

use std::time::Duration;

use rustls_pki_types::UnixTime;
use weftls_pki::issue::{DAY, Mark, Names, text};
use weftls_pki::{Certificate, Error, PublicKey, Request, online};

use super::entry::Entry;
use super::records::{self, ENROLMENT};
use super::store::{self, Change, ISSUED, Lock, SPENT, Session, TOKENS};
use super::uptime::{COUNT, Uptime};
use super::{CaDirectory, bars, key_name};

/// The longest that a token can let its hosts renew after expiry. Their records are kept that long.
pub const MAX_TOKEN_GRACE: Duration = DAY.saturating_mul(30);

/// What a CA knows of a token.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TokenRecord {
    /// The start of its hash, in hex.
    pub id: String,
    /// The last second in which it can be used.
    pub expires: UnixTime,
    /// How many keys may join with it.
    pub uses: u32,
    /// How many have.
    pub used: u32,
    /// Whether it has been withdrawn.
    pub withdrawn: bool,
    /// For how long after their expiry the certificates of its hosts may renew.
    pub grace: Duration,
    pub(super) names: Names,
    name: String,
    entry: Entry,
}

impl TokenRecord {
    /// The subject that it grants, as text that is safe to print.
    pub fn subject(&self) -> String {
        self.names.subject_text()
    }

    /// The DNS names, IP addresses and URIs that it grants.
    pub fn alt_names(&self) -> Vec<String> {
        self.names.alt_name_texts()
    }

    pub(super) fn read(session: &dyn Session, hash: &[u8; 32]) -> Result<Option<Self>, Error> {
        let name = hex::encode(hash);
        let bytes = session.read(TOKENS, &name)?;
        (bytes.map(|bytes| Self::parse(session, name, &bytes))).transpose()
    }

    /// The certificate that `key` has got with this token, unless that has been pruned.
    pub(super) fn bought_by(
        &self,
        session: &dyn Session,
        key: PublicKey<'_>,
    ) -> Result<Option<Certificate>, Error> {
        if let Some(last) = self.last().filter(|last| last.public_key() == key) {
            return Ok(Some(last.clone()));
        }
        let spent = format!("{}.{}", self.name, hex::encode(online::sha256(key.spki())));
        let Some(serial) = session.read(SPENT, &spent)? else {
            return Ok(None);
        };
        let serial = hex::decode(text::decode(&serial).trim()).unwrap_or_default();
        let record = Entry::read(session, ISSUED, &records::name(&serial))?;
        Ok(record.map(|record| record.certificate().clone()))
    }

    /// The count of time served by which it has expired, whatever the clock says. One of format 1
    /// does not tell.
    pub(super) fn last_count(&self) -> Option<u64> {
        self.entry.get(LAST_COUNT)
    }

    /// What a crash left undone of the last use.
    pub(super) fn unfinished(
        &self,
        session: &dyn Session,
        count: u64,
    ) -> Result<Vec<Change>, Error> {
        match self.last() {
            Some(last) if session.stamp(SPENT, &self.spent_name(last))?.is_none() => {
                Ok(self.record_use(last, count).into())
            }
            _ => Ok(Vec::new()),
        }
    }

    pub(super) fn spend(mut self, certificate: &Certificate, count: u64) -> Vec<Change> {
        self.entry.set(USED, Some(self.used + 1));
        self.entry.certificates = vec![certificate.clone()];
        let mut changes = vec![self.entry.put(TOKENS, &self.name)];
        changes.extend(self.record_use(certificate, count));
        changes
    }

    fn record_use(&self, certificate: &Certificate, count: u64) -> [Change; 2] {
        let mut record = Entry::of(std::slice::from_ref(certificate));
        record.set(ENROLMENT, Some(certificate.serial()));
        record.set(COUNT, Some(count));
        let serial = certificate.serial() + "\n";
        [
            records::put(&record),
            Change::put(SPENT, self.spent_name(certificate), serial),
        ]
    }

    fn spent_name(&self, certificate: &Certificate) -> String {
        format!("{}.{}", self.name, key_name(certificate))
    }

    fn last(&self) -> Option<&Certificate> {
        self.entry.certificates.first()
    }

    fn parse(session: &dyn Session, name: String, bytes: &[u8]) -> Result<Self, Error> {
        let place = session.place(TOKENS, &name);
        let mut entry = Entry::parse_fields(bytes);
        if entry.get(USED) != Some(0) {
            entry = Entry::parse(&place, bytes)?;
        }
        let der = |field| hex::decode(entry.get::<String>(field)?).ok();
        let read = || {
            Some(Self {
                id: name.get(..ID_DIGITS)?.to_owned(),
                expires: UnixTime::since_unix_epoch(Duration::from_secs(entry.get(EXPIRES)?)),
                uses: entry.get(USES)?,
                used: entry.get(USED)?,
                withdrawn: entry.has(WITHDRAWN),
                grace: Duration::from_secs(entry.get(GRACE).unwrap_or(0)),
                names: Names {
                    subject: der(SUBJECT)?,
                    extensions: der(EXTENSIONS)?,
                },
                name: name.clone(),
                entry: entry.clone(),
            })
        };
        read().ok_or_else(|| Error::invalid("the token's record is damaged").at(place))
    }
}

impl CaDirectory {
    /// Lets the token with this hash enrol `uses` keys, with the names of `request`. Each
    /// certificate of those enrolments may renew for `grace` after its expiry.
    pub fn add_token(
        &self,
        hash: &[u8; 32],
        request: &Request,
        expires_in: Duration,
        uses: u32,
        grace: Duration,
    ) -> Result<(), Error> {
        if grace > MAX_TOKEN_GRACE {
            let days = MAX_TOKEN_GRACE.as_secs() / DAY.as_secs();
            let cause = format!("a token can allow renewal for at most {days} days after expiry");
            return Err(Error::invalid(cause));
        }
        let names = Names::of_request(request)?;
        // A constraint or an expired CA should show now, and not on the new host.
        let trial = weftls_pki::PrivateKey::generate(weftls_pki::Algorithm::Ed25519)?;
        self.authority.certify_leaf(
            names.template(Duration::from_secs(1)),
            trial.public_key(),
            self.now(),
        )?;

        let session = self.begin(Lock::Spend)?;
        if let Some(cause) = bars::objection(bars::on(&names), &*session)? {
            return Err(Error::invalid(cause));
        }
        if !grace.is_zero() && !self.lists(&*session)?.has_version {
            let cause = "the records have format 1, in which a token cannot allow renewal after \
                         expiry; run `weftls ca upgrade` once nothing runs 0.1.1 on them";
            return Err(Error::invalid(cause));
        }
        let now = self.now().as_secs();
        let expires = now.saturating_add(expires_in.as_secs());
        let mut entry = Entry::default();
        entry.set(EXPIRES, Some(expires.min(END_OF_9999)));
        entry.set(LAST_COUNT, Some(Uptime::read(&*session)?.after(expires_in)));
        entry.set(USES, Some(uses));
        entry.set(USED, Some(0));
        entry.set(GRACE, (!grace.is_zero()).then_some(grace.as_secs()));
        entry.set(SUBJECT, Some(hex::encode(names.subject)));
        entry.set(EXTENSIONS, Some(hex::encode(names.extensions)));
        let mut changes = Vec::from_iter(self.remember_root(&*session)?);
        changes.push(entry.put(TOKENS, hex::encode(hash)));
        session.commit(changes)
    }

    /// Every token that has not been pruned, the soonest to expire first.
    pub fn tokens(&self) -> Result<Vec<TokenRecord>, Error> {
        self.tokens_in(&*self.begin(Lock::None)?)
    }

    /// Ends the token with this id. What has joined with it stays.
    pub fn withdraw(&self, id: &str) -> Result<TokenRecord, Error> {
        let session = self.begin(Lock::Spend)?;
        let mut tokens = self.tokens_in(&*session)?.into_iter();
        let Some(mut token) = tokens.find(|token| token.id.eq_ignore_ascii_case(id.trim())) else {
            let id = text::escape(id);
            let cause = format!("no token has the id \"{id}\"; see `weftls ca tokens`");
            return Err(Error::invalid(cause));
        };
        token.withdrawn = true;
        token.entry.set(WITHDRAWN, Some(self.now().as_secs()));
        session.commit(vec![token.entry.put(TOKENS, &token.name)])?;
        Ok(token)
    }

    /// Removes the tokens that are over, and returns how many.
    pub(super) fn prune_tokens(
        &self,
        is_over: impl Fn(&TokenRecord) -> bool,
    ) -> Result<usize, Error> {
        let session = self.begin(Lock::Spend)?;
        let mut expired = self.tokens_in(&*session)?;
        expired.retain(is_over);
        let expired: std::collections::HashSet<_> = expired.into_iter().map(|it| it.name).collect();
        let mut spent = session.names(SPENT)?;
        spent.retain(|name| {
            name.split('.')
                .next()
                .is_some_and(|it| expired.contains(it))
        });
        let spent = spent.into_iter().map(|name| Change::remove(SPENT, name));
        let tokens = expired.iter().map(|name| Change::remove(TOKENS, name));
        session.commit(spent.chain(tokens).collect())?;
        Ok(expired.len())
    }

    fn tokens_in(&self, session: &dyn Session) -> Result<Vec<TokenRecord>, Error> {
        let mut tokens = Vec::new();
        for (name, bytes) in store::read_folder(session, TOKENS)? {
            match bytes.and_then(|bytes| TokenRecord::parse(session, name, &bytes)) {
                Ok(token) => tokens.push(token),
                Err(error) => self.note(error),
            }
        }
        tokens.sort_by_key(|token| token.expires);
        Ok(tokens)
    }
}

/// How lists and logs refer to the token with this hash.
pub fn token_id(hash: &[u8; 32]) -> String {
    hex::encode(&hash[..ID_DIGITS / 2])
}

/// The grace that `certificate` has from the token of its enrolment.
pub fn token_grace(certificate: &Certificate) -> Duration {
    Mark::of(certificate).map_or(Duration::ZERO, |mark| mark.grace.min(MAX_TOKEN_GRACE))
}

const ID_DIGITS: usize = 16;
/// The last time that can be printed.
const END_OF_9999: u64 = 253_402_300_799;
const EXPIRES: &str = "expires";
const LAST_COUNT: &str = "last-count";
const USES: &str = "uses";
const USED: &str = "used";
const GRACE: &str = "grace";
const WITHDRAWN: &str = "withdrawn";
const SUBJECT: &str = "subject";
const EXTENSIONS: &str = "extensions";
