//! What the online CA decides: who may join, who may renew, and with which names.

use std::fmt;
use std::time::Duration;

use rustls_pki_types::UnixTime;

use super::entry::Entry;
use super::names::Names;
use super::records::{self, ENROLMENT};
use super::store::{Lock, Session};
use super::{CaDirectory, TokenRecord, issuing, lists};
use crate::csr::Csr;
use crate::name::Name;
use crate::online::{SERVICE_PURPOSE, has_purpose};
use crate::{Algorithm, Certificate, Error, Identity, PrivateKey, PublicKey, Request, text};

/// Who asks for a certificate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Applicant {
    /// The holder of the token with this hash.
    Token([u8; 32]),
    /// Someone whom the caller has found to be entitled to these names.
    Vouched(Request),
    /// Someone who has just signed with this certificate's own key. Its chain need not have been
    /// verified: only a certificate that is on record, byte for byte, can renew.
    Holder(Certificate),
}

/// What the operator of the online CA has chosen.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Terms {
    /// Of each new certificate.
    pub lifetime: Duration,
    /// For how long after its expiry a certificate may renew.
    pub grace: Duration,
    /// Whether certificates that were issued to files may renew too.
    pub renew_unenrolled: bool,
    /// Which keys may be certified.
    pub allowed: fn(Algorithm) -> bool,
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            lifetime: crate::template::DAY,
            grace: Duration::ZERO,
            renew_unenrolled: false,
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

#[doc(hidden)]
impl CaDirectory {
    /// Certifies the key in a PKCS#10 request, in a time that does not grow with the records.
    ///
    /// Before anything is signed, `has_quota` is asked about the enrolment that would grow, or
    /// about the subject if that began by being vouched for, which can be had again and again.
    pub fn enrol(
        &self,
        applicant: &Applicant,
        request: &[u8],
        terms: &Terms,
        has_quota: impl Fn(&str) -> bool,
    ) -> Result<Enrolled, Refusal> {
        let malformed = |error: Error| Refusal::Malformed(error.to_string());
        let csr = Csr::parse(request).map_err(malformed)?;
        let key = PublicKey::from_spki(csr.spki).map_err(malformed)?;

        // First with no lock, so that a stranger costs no signature and a signature holds nobody up.
        let grant = Grant::find(&*self.begin(Lock::None)?, applicant, key, terms)?;
        csr.proven_key().map_err(malformed)?;
        key.check_usual_encoding().map_err(malformed)?;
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
        let account = grant.enrolment.filter(|_| !grant.is_vouched);
        let account = account.unwrap_or_else(|| Name(&grant.names.subject).to_string());
        if grant.token.is_none() && !has_quota(&account) {
            let cause = "this holder has had too many certificates of late";
            return Err(Refusal::Excessive(cause.into()));
        }
        let certificate = match grant.earlier {
            Some(earlier) => earlier,
            None => {
                let chain = (self.authority).certify(&grant.names.template(terms.lifetime), key)?;
                let checked = self.check_leaf(chain);
                (checked.map_err(|error| Refusal::Forbidden(error.to_string()))?).swap_remove(0)
            }
        };

        // A revocation, or another use of the token, may have come in between.
        let session = self.begin_indexed(match applicant {
            Applicant::Token(_) => Lock::Spend,
            _ => Lock::Issue,
        })?;
        Grant::find(&*session, applicant, key, terms)?.record(session, certificate)
    }

    /// Makes a key and a certificate for the service itself, with the purpose that marks it.
    pub fn service_identity(&self, names: &Request, lifetime: Duration) -> Result<Identity, Error> {
        let issuer = self.certificate().algorithm();
        // As strong as the CA's, but one that every client knows and that signs at once.
        let key = PrivateKey::generate(match issuer.security_bits() {
            _ if !issuer.is_post_quantum() => issuer,
            ..=128 => Algorithm::MlDsa44,
            129..=192 => Algorithm::MlDsa65,
            _ => Algorithm::MlDsa87,
        })?;
        let template = Names::of_request(names)?.for_service().template(lifetime);
        let chain = self.certify_leaf(&template, key.public_key())?;
        Identity::assemble(chain, key.signing_key(), Some(key))
    }

    /// Records the leaf of a [`service_identity`](Self::service_identity). That is a step of its
    /// own, since revocation lists must go on being served while the store is full or out of reach.
    pub fn record_service(&self, leaf: &Certificate) -> Result<(), Error> {
        let session = self.begin(Lock::Issue)?;
        let mut changes = Vec::from_iter(self.remember_root(&*session)?);
        changes.push(records::put(&issuing::first_record(leaf)));
        session.commit(changes)
    }
}

/// What an applicant is entitled to.
struct Grant {
    names: Names,
    /// The enrolment that a renewal continues.
    enrolment: Option<String>,
    is_vouched: bool,
    token: Option<TokenRecord>,
    /// What this key got with the token before.
    earlier: Option<Certificate>,
}

impl Grant {
    fn find(
        session: &dyn Session,
        applicant: &Applicant,
        key: PublicKey<'_>,
        terms: &Terms,
    ) -> Result<Self, Refusal> {
        let grant = match applicant {
            Applicant::Token(hash) => Self::by_token(session, hash, key)?,
            Applicant::Holder(old) => Self::by_certificate(session, old, terms)?,
            Applicant::Vouched(request) => {
                let names = Names::of_request(request);
                Self {
                    is_vouched: true,
                    ..Self::new(names.map_err(|it| Refusal::Forbidden(it.to_string()))?)
                }
            }
        };
        forbid(grant.names.objection(session)?)?;
        forbid(lists::key_objection(session, key)?)?;
        Ok(grant)
    }

    fn by_token(
        session: &dyn Session,
        hash: &[u8; 32],
        key: PublicKey<'_>,
    ) -> Result<Self, Refusal> {
        let refuse = |cause: &str| Refusal::Unauthorized(format!("the token {cause}"));
        let token = TokenRecord::read(session, hash)?.ok_or_else(|| {
            refuse("is unknown: it is wrong, or another CA's, or expired some time ago")
        })?;
        let now = UnixTime::now();
        if token.withdrawn {
            return Err(refuse("has been withdrawn"));
        }
        if token.expires < now {
            return Err(refuse(&format!("expired at {}", text::time(token.expires))));
        }
        let earlier = token.bought_by(session, key)?;
        let earlier = earlier.filter(|earlier| now <= earlier.not_after());
        match &earlier {
            Some(earlier) => check_not_revoked(session, earlier)?,
            None if token.used >= token.uses => return Err(refuse("has been spent")),
            None => {}
        }
        Ok(Self {
            earlier,
            token: Some(token.clone()),
            ..Self::new(token.names)
        })
    }

    fn by_certificate(
        session: &dyn Session,
        old: &Certificate,
        terms: &Terms,
    ) -> Result<Self, Refusal> {
        let refuse = |cause: &str| Refusal::Forbidden(format!("the certificate {cause}"));
        if old
            .not_after()
            .as_secs()
            .saturating_add(terms.grace.as_secs())
            < UnixTime::now().as_secs()
        {
            let expiry = text::time(old.not_after());
            let cause =
                format!("expired at {expiry}, too long ago to renew; join with a new token");
            return Err(refuse(&cause));
        }
        // A serial number may be longer than any name in a store.
        let is_plausible = old.fields().serial.len() <= MAX_SERIAL;
        let record = is_plausible.then(|| records::find(session, old));
        let record = record.transpose()?.flatten();
        let record = record.ok_or_else(|| refuse("was not enrolled by this CA"))?;
        check_not_revoked(session, old)?;
        forbid(lists::key_objection(session, old.public_key())?)?;
        if old.is_ca() {
            return Err(refuse("is a CA's, and only leaves are renewed"));
        }
        if has_purpose(old, SERVICE_PURPOSE) {
            return Err(refuse("is the service's own"));
        }
        if !record.has(ENROLMENT) && !terms.renew_unenrolled {
            let cause =
                "was issued to a file and not enrolled; `ca serve --renew-unenrolled` admits such";
            return Err(refuse(cause));
        }
        Ok(Self {
            enrolment: Some(records::enrolment(&record)),
            is_vouched: record.has(VOUCHED),
            ..Self::new(Names::of_certificate(old))
        })
    }

    fn new(names: Names) -> Self {
        Self {
            names,
            enrolment: None,
            is_vouched: false,
            token: None,
            earlier: None,
        }
    }

    fn record(self, session: Box<dyn Session + '_>, new: Certificate) -> Result<Enrolled, Refusal> {
        let is_repeat = self.earlier.is_some();
        let certificate = self.earlier.unwrap_or(new);
        let enrolment = self.enrolment.unwrap_or_else(|| certificate.serial());
        let changes = match self.token {
            Some(token) => {
                let mut changes = token.unfinished(&*session)?;
                if !is_repeat {
                    changes.extend(token.spend(&certificate));
                }
                changes
            }
            None => {
                let mut record = Entry::of(std::slice::from_ref(&certificate));
                record.set(ENROLMENT, Some(&enrolment));
                record.set(VOUCHED, self.is_vouched.then_some("yes"));
                vec![records::put(&record)]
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

fn check_not_revoked(session: &dyn Session, certificate: &Certificate) -> Result<(), Refusal> {
    let is_revoked = lists::is_revoked(session, certificate)?;
    forbid(is_revoked.then(|| "the certificate has been revoked".to_owned()))
}

fn forbid(objection: Option<String>) -> Result<(), Refusal> {
    objection.map_or(Ok(()), |cause| Err(Refusal::Forbidden(cause)))
}

/// The field of a record whose enrolment began with no token.
const VOUCHED: &str = "vouched";
/// RFC 5280's 20 bytes, and a sign.
const MAX_SERIAL: usize = 21;
