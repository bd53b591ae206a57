//! What the online CA decides: who may join, who may renew, and with which names.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use rustls_pki_types::UnixTime;
use weftls_pki::issue::{BACKDATING, Csr, Mark, Names, Origin, text};
use weftls_pki::{Algorithm, Certificate, Error, Identity, PublicKey, Request};

use super::entry::Entry;
use super::lists::Lists;
use super::records::{self, ADOPTED, ENROLMENT, LATE, LATE_COUNT, PARENT, VOUCHED};
use super::store::{Lock, Session};
use super::uptime::{self, COUNT, Uptime};
use super::{CaDirectory, TokenRecord, Workload, bars, issuing, token_grace};

/// Who asks for a certificate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Applicant {
    /// The holder of the token with this hash.
    Token([u8; 32]),
    /// Someone whom the caller has found to be entitled to these names. That may end at any time,
    /// so the certificate does not renew: its holder has to be vouched for again.
    Vouched(Box<Workload>),
    /// Someone who has just signed with this certificate's own key. Its chain need not have been
    /// verified: only a certificate that is on record, byte for byte, can renew.
    Holder(Certificate),
}

impl Applicant {
    /// Someone who is entitled to `names`, and is no particular pod.
    pub fn vouched(names: Request) -> Self {
        Self::Vouched(Box::new(Workload {
            account: names.name().to_owned(),
            names,
            pod: None,
        }))
    }
}

/// What the operator of the online CA has chosen.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Terms {
    /// Of each new certificate.
    pub lifetime: Duration,
    /// For how long after its expiry a certificate may renew, unless its token allows more.
    pub grace: Duration,
    /// Whether certificates that were issued to files may renew too.
    pub renew_unenrolled: bool,
    /// Whether a key that has just been replaced goes on issuing until hosts have its successor's list.
    pub notice: bool,
    /// Which keys may be certified.
    pub allowed: fn(Algorithm) -> bool,
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            lifetime: weftls_pki::issue::DAY,
            grace: Duration::ZERO,
            renew_unenrolled: false,
            notice: true,
            allowed: |_| true,
        }
    }
}

/// A certificate that is on record.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Enrolled {
    /// The leaf.
    pub certificate: Certificate,
    /// The serial number of the first certificate of its enrolment.
    pub enrolment: String,
    /// Whether the same token and key had got it before.
    pub is_repeat: bool,
}

/// Why no certificate was issued. Nothing has changed, and the text is safe to print.
#[derive(Clone, Debug)]
pub enum Refusal {
    /// The request cannot be understood.
    Malformed(String),
    /// The applicant has shown nothing that counts.
    Unauthorized(String),
    /// The applicant is known, and may not have this.
    Forbidden(String),
    /// The applicant has to wait for its quota.
    Excessive(String),
    /// The fault is the CA's, and a later attempt may succeed.
    Failed(String),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Malformed(cause)
        | Self::Unauthorized(cause)
        | Self::Forbidden(cause)
        | Self::Excessive(cause)
        | Self::Failed(cause)) = self;
        f.write_str(cause)
    }
}

impl std::error::Error for Refusal {}

impl CaDirectory {
    /// Certifies the key in a PKCS#10 request, in a time that does not grow with the records.
    ///
    /// Before anything is signed, `has_quota` is asked about the enrolment that would grow, or
    /// about the subject of one who is vouched for, which can be had again and again.
    pub fn enrol(
        &self,
        applicant: &Applicant,
        request: &[u8],
        terms: &Terms,
        has_quota: impl Fn(&str) -> bool,
    ) -> Result<Enrolled, Refusal> {
        let malformed = |error: Error| Refusal::Malformed(error.to_string());
        let csr = Csr::parse(request).map_err(malformed)?;
        let key = csr.claimed_key().map_err(malformed)?;

        if let Applicant::Holder(old) = applicant {
            self.witness(old, terms)?;
        }
        // First with no lock, so that a stranger costs no signature and a signature holds nobody up.
        let (grant, state) = self.grant(&*self.begin(Lock::None)?, applicant, key, terms)?;
        csr.key_to_certify().map_err(malformed)?;
        if let Some(excess) = grant.names.excess(&csr) {
            return Err(Refusal::Forbidden(format!(
                "the request asks for {excess}, which was not granted; ask for no names to get those that were"
            )));
        }
        if !(terms.allowed)(key.algorithm()) {
            let cause = format!("this CA certifies no {} key", key.algorithm());
            return Err(Refusal::Forbidden(cause));
        }
        if self.chain().iter().any(|above| above.public_key() == key) {
            return Err(Refusal::Forbidden("that is the key of a CA".into()));
        }
        let enrolment = grant.mark.enrolment.as_deref().map(text::serial);
        let account = enrolment.unwrap_or_else(|| grant.names.subject_text());
        if grant.token.is_none() && !has_quota(&account) {
            let cause = "this holder has had too many certificates of late";
            return Err(Refusal::Excessive(cause.into()));
        }
        let certificate = match grant.earlier {
            Some(earlier) => earlier,
            None => {
                let mut template = grant.names.template(terms.lifetime);
                template.now = Some(state.now);
                issuing::add_mark(&mut template, grant.mark, &state.lists);
                let issuer = self.issuer(&state.lists, &state.uptime, terms);
                let checked = issuer.check_leaf(issuer.certify(&template, key)?, state.now);
                (checked.map_err(|error| Refusal::Forbidden(error.to_string()))?).swap_remove(0)
            }
        };

        // The step has misdated this certificate, and may be undone before the next heartbeat.
        if state.uptime.went_back_to(state.now.as_secs()) {
            self.heartbeat(None, Duration::ZERO)?;
        }

        // A revocation, or another use of the token, may have come in between.
        let session = self.begin(match applicant {
            Applicant::Token(_) => Lock::Spend,
            _ => Lock::Issue,
        })?;
        let (grant, state) = self.grant(&*session, applicant, key, terms)?;
        if state.lists.is_revoked(&certificate) {
            return Err(Refusal::Failed("the name was revoked meanwhile".into()));
        }
        grant.commit(session, certificate, state.uptime.count)
    }

    /// Makes a key and a certificate for the service itself, with the purpose that marks it.
    pub fn service_identity(&self, names: &Request, lifetime: Duration) -> Result<Identity, Error> {
        // The service must outlast a clock that is far out, so that it is there when that is set.
        let within = |now: UnixTime, ca: &Certificate| now.max(ca.not_before()).min(ca.not_after());
        let now = self.chain().iter().fold(self.now(), within);
        self.authority.service_identity(names, lifetime, now)
    }

    /// Records the leaf of a [`service_identity`](Self::service_identity). That is a step of its
    /// own, since revocation lists must go on being served while the store is full or out of reach.
    pub fn record_service(&self, leaf: &Certificate) -> Result<(), Error> {
        let session = self.begin(Lock::Issue)?;
        let mut changes = Vec::from_iter(self.remember_root(&*session)?);
        let mut record = issuing::first_record(leaf);
        record.set(COUNT, Some(Uptime::read(&*session)?.count));
        changes.push(records::put(&record));
        session.commit(changes)
    }

    fn grant(
        &self,
        session: &dyn Session,
        applicant: &Applicant,
        key: PublicKey<'_>,
        terms: &Terms,
    ) -> Result<(Grant, State), Refusal> {
        let now = self.now();
        let state = State {
            now,
            lists: self.standing(session)?,
            uptime: Uptime::read_at(session, now.as_secs())?,
        };
        let grant = match applicant {
            Applicant::Token(hash) => Grant::by_token(session, &state, hash, key)?,
            Applicant::Holder(old) => Grant::by_certificate(session, &state, old, terms)?,
            Applicant::Vouched(workload) => Grant::by_word(session, workload)?,
        };
        forbid(bars::objection(bars::on(&grant.names), session)?)?;
        forbid(state.lists.key_objection(session, key)?)?;
        Ok((grant, state))
    }
}

/// What a request is judged by.
struct State {
    now: UnixTime,
    lists: Arc<Lists>,
    uptime: Uptime,
}

/// What an applicant is entitled to.
struct Grant {
    names: Names,
    /// It has the enrolment that a renewal continues.
    mark: Mark,
    /// The fields of the new record, unless a token makes that.
    record: Entry,
    token: Option<TokenRecord>,
    /// What this key got with the token before.
    earlier: Option<Certificate>,
}

impl Grant {
    fn by_token(
        session: &dyn Session,
        state: &State,
        hash: &[u8; 32],
        key: PublicKey<'_>,
    ) -> Result<Self, Refusal> {
        let refuse = |cause: &str| Refusal::Unauthorized(format!("the token {cause}"));
        let token = TokenRecord::read(session, hash)?.ok_or_else(|| {
            refuse("is unknown: it is wrong, or another CA's, or expired some time ago")
        })?;
        if token.withdrawn {
            return Err(refuse("has been withdrawn"));
        }
        if token.expires < state.now {
            return Err(refuse(&format!("expired at {}", text::time(token.expires))));
        }
        // The backdating is longer than the count lagged by when the token was made.
        if (token.last_count()).is_some_and(|last| state.uptime.since(last) > BACKDATING) {
            return Err(refuse(
                "has expired, although the CA's clock says otherwise",
            ));
        }
        let earlier = token.bought_by(session, key)?;
        let earlier = earlier.filter(|earlier| state.now <= earlier.not_after());
        match &earlier {
            Some(earlier) => check_not_revoked(&state.lists, earlier)?,
            None if token.used >= token.uses => return Err(refuse("has been spent")),
            None => {}
        }
        let mut grant = Self::new(token.names.clone(), Origin::Token);
        grant.mark.grace = token.grace;
        Ok(Self {
            earlier,
            token: Some(token),
            ..grant
        })
    }

    fn by_word(session: &dyn Session, workload: &Workload) -> Result<Self, Refusal> {
        forbid(bars::objection(workload.bars(), session)?)?;
        let names = Names::of_request(&workload.names);
        let names = names.map_err(|error| Refusal::Forbidden(error.to_string()))?;
        let mut grant = Self::new(names, Origin::Vouched);
        grant.record.set(VOUCHED, Some("yes"));
        if let Some(pod) = &workload.pod {
            pod.add_to(&mut grant.record);
            grant.mark.pod = Some(pod.uid.clone());
        }
        Ok(grant)
    }

    fn by_certificate(
        session: &dyn Session,
        state: &State,
        old: &Certificate,
        terms: &Terms,
    ) -> Result<Self, Refusal> {
        let refuse = |cause: &str| Refusal::Forbidden(format!("the certificate {cause}"));
        let record = records::find(session, old)?;
        let grace = terms.grace.max(token_grace(old));
        let (now, deadline) = (state.now.as_secs(), uptime::deadline(old, grace));
        let issued = match &record {
            Some(record) => record.get(COUNT).unwrap_or(0),
            None => state.uptime.count_at(old.not_before().as_secs()),
        };
        // A clock that is behind must not revive a key. Records of the first release have no count.
        let has_count = record.as_ref().is_some_and(|record| record.has(COUNT));
        let is_late =
            deadline < now || has_count && state.uptime.has_outlasted(old, issued, grace, now);
        let is_excused = state.uptime.excuses(old, issued, grace, now)
            || (record.as_ref())
                .is_some_and(|record| state.uptime.has_misdated(record, grace, now));
        if is_late && !is_excused || has_count && state.uptime.saw_end_of(old, issued, grace, now) {
            let expiry = text::time(old.not_after());
            let cause =
                format!("expired at {expiry}, too long ago to renew; join with a new token");
            return Err(refuse(&cause));
        }
        check_not_revoked(&state.lists, old)?;
        let record = record.ok_or_else(|| {
            refuse("was not enrolled by this CA; if that was restored from a backup, run `weftls ca recover` there")
        })?;
        forbid(state.lists.key_objection(session, old.public_key())?)?;
        if old.is_ca() {
            return Err(refuse("is a CA's, and only leaves are renewed"));
        }
        if old.is_service() {
            return Err(refuse("is the service's own"));
        }
        if !record.has(ENROLMENT) && !terms.renew_unenrolled {
            let cause =
                "was issued to a file and not enrolled; `ca serve --renew-unenrolled` admits such";
            return Err(refuse(cause));
        }
        if record.has(VOUCHED) {
            return Err(refuse(
                "is a pod's, and a pod shows its token each time (--token-file)",
            ));
        }

        let mut grant = Self::new(Names::of_certificate(old), Origin::Token);
        grant.mark.enrolment = Some(records::enrolment(&record));
        grant.mark.grace = token_grace(old);
        // A restored CA may not know all the revocations that it postdates.
        grant.mark.postdates = Mark::of(old).unwrap_or_default().postdates;
        grant.record.set(PARENT, Some(old.serial()));
        grant.record.set(ADOPTED, record.get::<String>(ADOPTED));
        for (field, value) in [(LATE, deadline), (LATE_COUNT, state.uptime.count)] {
            (grant.record).set(field, is_late.then_some(value).or(record.get(field)));
        }
        Ok(grant)
    }

    fn new(names: Names, origin: Origin) -> Self {
        Self {
            names,
            mark: Mark {
                origin,
                ..Mark::default()
            },
            record: Entry::default(),
            token: None,
            earlier: None,
        }
    }

    fn commit(
        mut self,
        session: Box<dyn Session + '_>,
        new: Certificate,
        count: u64,
    ) -> Result<Enrolled, Refusal> {
        let is_repeat = self.earlier.is_some();
        let certificate = self.earlier.unwrap_or(new);
        let enrolment = self.mark.enrolment.as_deref().map(text::serial);
        let enrolment = enrolment.unwrap_or_else(|| certificate.serial());
        let changes = match self.token {
            Some(token) => {
                let mut changes = token.unfinished(&*session, count)?;
                if !is_repeat {
                    changes.extend(token.spend(&certificate, count));
                }
                changes
            }
            None => {
                self.record.certificates = vec![certificate.clone()];
                self.record.set(ENROLMENT, Some(&enrolment));
                self.record.set(COUNT, Some(count));
                vec![records::put(&self.record)]
            }
        };
        session.commit(changes)?;
        Ok(Enrolled {
            certificate,
            enrolment,
            is_repeat,
        })
    }
}

fn check_not_revoked(lists: &Lists, certificate: &Certificate) -> Result<(), Refusal> {
    forbid((lists.is_revoked(certificate)).then(|| "the certificate has been revoked".to_owned()))
}

fn forbid(objection: Option<String>) -> Result<(), Refusal> {
    objection.map_or(Ok(()), |cause| Err(Refusal::Forbidden(cause)))
}
