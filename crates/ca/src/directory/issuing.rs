//! Issuing and renewing certificates in files.
//!
//! Signing can take seconds, so it comes first, with no lock. The lock covers only the last check
//! and the record.

use std::path::Path;
use std::time::Duration;

use weftls_pki::file::{self, Access, Existing, Staged};
use weftls_pki::issue::{BACKDATING, Csr, Mark, Template, keeping_key};
use weftls_pki::{Certificate, Error, PrivateKey, PublicKey, Request, online};
use zeroize::Zeroizing;

use super::entry::Entry;
use super::lists::Lists;
use super::records::{self, ADOPTED, ENROLMENT, VOUCHED};
use super::store::{ISSUED, Lock, Session};
use super::uptime::{COUNT, Uptime};
use super::{CaDirectory, Options, check_vacant, to_pem};

impl CaDirectory {
    /// Makes an intermediate in `out`, which from then on works without this directory.
    pub fn intermediate(&self, request: &Request, out: impl AsRef<Path>) -> Result<Self, Error> {
        let out = out.as_ref();
        check_vacant(out)?;
        let options = Options {
            store: None,
            ..self.options.clone()
        };
        let created = Self::new(out, self.authority.intermediate(request)?, options);
        let record = first_record(created.certificate());
        self.hand_out(self.begin(Lock::Issue)?, &record, created.stage_self()?)?;
        Ok(created)
    }

    /// Makes a key and a leaf, and writes them as [`Authority::export`](weftls_pki::Authority::export)
    /// does.
    pub fn issue(
        &self,
        request: &Request,
        out: impl AsRef<Path>,
        existing: Existing,
    ) -> Result<Certificate, Error> {
        let template = Template::leaf(request)?;
        let key = PrivateKey::generate(request.key_algorithm())?;
        let chain = self.certify_for_file(template, Mark::default(), key.public_key())?;
        let staged = self
            .authority
            .stage(&to_pem(&chain), Some(&key), out.as_ref(), existing)?;
        self.hand_out(self.begin(Lock::Issue)?, &first_record(&chain[0]), staged)
    }

    /// Makes a leaf for the key in a signing request, and writes `tls.crt` and `ca.crt` in `out`.
    ///
    /// With `names`, the request supplies only the key. Without, it gets the subject and the names
    /// that it asks for. If a `tls.crt` that is replaced holds the private key, that stays in it.
    pub fn sign(
        &self,
        csr: impl AsRef<Path>,
        names: Option<&Request>,
        lifetime: Option<Duration>,
        out: impl AsRef<Path>,
        existing: Existing,
    ) -> Result<Certificate, Error> {
        let in_csr = |error: Error| error.at(csr.as_ref().display());
        let der = Csr::read_file(csr.as_ref())?;
        let csr = Csr::parse(&der).map_err(in_csr)?;
        let key = csr.key_to_certify().map_err(in_csr)?;
        let template = match (names, lifetime) {
            (Some(names), Some(lifetime)) => Template::leaf(&names.clone().valid_for(lifetime))?,
            (Some(names), None) => Template::leaf(names)?,
            (None, _) => csr.template(lifetime).map_err(in_csr)?,
        };
        let chain = self.certify_for_file(template, Mark::default(), key)?;
        let path = out.as_ref().join("tls.crt");
        let read = || match existing == Existing::Replace && path.is_file() {
            true => file::read(&path),
            false => Ok(Zeroizing::default()),
        };
        self.rewrite(&path, read, |old| {
            let contents = keeping_key(&path.display().to_string(), old, &chain)?;
            let staged = (self.authority).stage(&contents, None, out.as_ref(), existing)?;
            let check = |session: &dyn Session| self.check_key(session, key).map_err(in_csr);
            Ok((first_record(&chain[0]), staged, check))
        })
        .map(|record| record.certificate().clone())
    }

    /// Replaces a file that holds a certificate of this CA with one for the same key and names, by
    /// default for as long as the longest that they have had.
    ///
    /// One rename makes the change, so a reader never sees a key and a certificate that differ.
    pub fn renew(
        &self,
        path: impl AsRef<Path>,
        lifetime: Option<Duration>,
    ) -> Result<Certificate, Error> {
        let (path, name) = (path.as_ref(), path.as_ref().display().to_string());
        let read = || file::read(path);
        let record = self.rewrite(path, read, |contents| {
            let old_chain = Certificate::chain_in(&name, contents)?;
            let old = &old_chain[0];
            let found = self.own_record(&*self.begin(Lock::None)?, old);
            let found = found.map_err(|error| error.at(&name))?;
            let spans = self.spans(old, found.as_ref())?;
            let span = Duration::from_secs(spans.longest);
            let mut chain = self.certify_again(old, found.as_ref(), lifetime, span)?;

            // Keep a root that the file held, since another program may need it.
            let had_root = (old_chain[1..].iter()).any(|above| above.is_self_signed());
            if had_root && !chain.contains(self.root()) {
                chain.push(self.root().clone());
            }
            let renewed = keeping_key(&name, contents, &chain)?;
            let staged = Staged::new(path, renewed.as_bytes(), Access::Public, Existing::Replace)?;

            let mut record = spans.record(&chain[0]);
            if let Some(found) = found.filter(|found| found.has(ENROLMENT)) {
                for field in [ENROLMENT, VOUCHED, ADOPTED] {
                    record.set(field, found.get::<String>(field));
                }
                record.set(COUNT, Some(Uptime::read(&*self.begin(Lock::None)?)?.count));
            }
            let old = old.clone();
            let check = move |session: &dyn Session| {
                (self.check_renewable(session, &old)).map_err(|error| error.at(path.display()))
            };
            Ok((record, vec![staged], check))
        })?;
        self.note_lengthening(&record, lifetime.is_some());
        Ok(record.certificate().clone())
    }

    /// Fails if `key` has been revoked.
    pub(super) fn check_key(&self, session: &dyn Session, key: PublicKey<'_>) -> Result<(), Error> {
        let objection = self.standing(session)?.key_objection(session, key)?;
        objection.map_or(Ok(()), |cause| Err(Error::invalid(cause)))
    }

    /// The operator may issue under a name that was revoked, so the mark says that it came later.
    fn certify_for_file(
        &self,
        mut template: Template,
        mark: Mark,
        key: PublicKey<'_>,
    ) -> Result<Vec<Certificate>, Error> {
        let session = self.begin(Lock::None)?;
        match self.standing(&*session) {
            Ok(lists) => add_mark(&mut template, mark, &lists),
            Err(_) => add_mark(
                &mut template,
                mark,
                &self.lists_as_far_as_readable(&*session)?,
            ),
        }
        drop(session);
        self.authority.certify_leaf(template, key, self.now())
    }

    /// Records a certificate, and then names its files.
    pub(super) fn hand_out(
        &self,
        session: Box<dyn Session + '_>,
        record: &Entry,
        files: Vec<Staged>,
    ) -> Result<Certificate, Error> {
        file::check_distinct(&files)?;
        session.commit(vec![records::put(record)])?;
        file::commit_all(files)?;
        Ok(record.certificate().clone())
    }

    /// The readable record of `certificate`. Without one, this CA's key must have signed it.
    pub(super) fn own_record(
        &self,
        session: &dyn Session,
        certificate: &Certificate,
    ) -> Result<Option<Entry>, Error> {
        let record = records::find(session, certificate).inspect_err(|error| self.note(error));
        let record = record.unwrap_or_default();
        if record.is_some() || online::is_signed_by(certificate, self.certificate()) {
            return Ok(record);
        }
        Err(Error::invalid(format!(
            "the certificate {} was not signed by the CA in {}; its issuer is \"{}\"",
            certificate.label(),
            self.path.display(),
            certificate.issuer()
        )))
    }

    /// Hands out the record and the files that `prepare` makes of a file's contents, if its check
    /// passes under the lock. It starts again if another command has replaced the file meanwhile,
    /// since the new one may go with a new key.
    fn rewrite<Check: Fn(&dyn Session) -> Result<(), Error>>(
        &self,
        path: &Path,
        read: impl Fn() -> Result<Zeroizing<Vec<u8>>, Error>,
        prepare: impl Fn(&[u8]) -> Result<(Entry, Vec<Staged>, Check), Error>,
    ) -> Result<Entry, Error> {
        for _ in 0..MAX_ATTEMPTS {
            let old = read()?;
            let (record, files, check) = prepare(&old)?;
            file::check_distinct(&files)?;
            // Before the CA's lock, or whoever owns that directory could hold up a revocation.
            let _held = file::lock_directories(&files);
            if read()? == old {
                let session = self.begin(Lock::Issue)?;
                check(&*session)?;
                session.commit(vec![records::put(&record)])?;
                files.into_iter().try_for_each(Staged::commit)?;
                return Ok(record);
            }
        }
        Err(Error::invalid("other commands keep replacing it").at(path.display()))
    }

    fn certify_again(
        &self,
        old: &Certificate,
        record: Option<&Entry>,
        lifetime: Option<Duration>,
        span: Duration,
    ) -> Result<Vec<Certificate>, Error> {
        let key = old.public_key();
        let mut template = Template::renewal(old, lifetime, span);
        template.now = Some(self.now());
        let mut mark = Mark::of(old).unwrap_or_default();
        if let Some(record) = record.filter(|record| record.has(ENROLMENT)) {
            mark.enrolment = Some(records::enrolment(record));
        }
        match (old.is_self_signed(), old.is_ca()) {
            (true, _) if key != self.certificate().public_key() => {
                Err(Error::invalid("that root has been replaced"))
            }
            (true, _) => Ok(vec![self.authority.certify_itself(&template)?]),
            (false, true) => self.authority.certify(&template, key),
            (false, false) => self.certify_for_file(template, mark, key),
        }
    }

    fn check_renewable(&self, session: &dyn Session, old: &Certificate) -> Result<(), Error> {
        self.check_key(session, old.public_key())?;
        match self.standing(session)?.is_revoked(old) {
            true => Err(Error::invalid("the certificate was revoked")),
            false => Ok(()),
        }
    }

    fn spans(&self, old: &Certificate, record: Option<&Entry>) -> Result<Spans, Error> {
        let mut spans = Spans::of(old);
        let Some(record) = record else {
            return Ok(spans);
        };
        if let (Some(first), Some(longest)) = (record.get(FIRST_SPAN), record.get(LONGEST_SPAN)) {
            return Ok(Spans { first, longest });
        }
        if record.has(ENROLMENT) {
            return Ok(spans);
        }
        // The first release noted none, so they are found once, from all the records.
        let session = self.begin(Lock::None)?;
        let mut earliest = old.not_before();
        records::visit(&*session, &session.names(ISSUED)?, |_, entry| {
            let Ok(other) = entry.as_ref().map(Entry::certificate) else {
                return;
            };
            if other.has_holder_of(old) {
                spans.longest = spans.longest.max(span(other));
                if (other.not_before(), span(other)) < (earliest, spans.first) {
                    (earliest, spans.first) = (other.not_before(), span(other));
                }
            }
        })?;
        Ok(spans)
    }

    fn note_lengthening(&self, record: &Entry, was_asked: bool) {
        let [first, longest] = [FIRST_SPAN, LONGEST_SPAN].map(|it| record.get(it).unwrap_or(0));
        if longest <= first {
            return;
        }
        let (first, longest) = (lifetime_text(first), lifetime_text(longest));
        let which = if was_asked { "later" } else { "this and later" };
        self.note(format_args!(
            "by default, {which} renewals last {longest}, the longest lifetime that this key has \
             been given, and not the {first} that it was first issued for; give --valid-for each \
             time to keep to a shorter one"
        ));
    }
}

/// The seconds from start to end of the certificates that one key and subject have had. The last
/// alone will not do for a renewal, since its issuer's expiry may have cut it short.
struct Spans {
    first: u64,
    longest: u64,
}

impl Spans {
    fn of(certificate: &Certificate) -> Self {
        let first = span(certificate);
        let longest = first;
        Self { first, longest }
    }

    fn record(&self, new: &Certificate) -> Entry {
        let mut record = Entry::of(std::slice::from_ref(new));
        record.set(FIRST_SPAN, Some(self.first));
        record.set(LONGEST_SPAN, Some(self.longest.max(span(new))));
        record
    }
}

pub(super) fn first_record(certificate: &Certificate) -> Entry {
    Spans::of(certificate).record(certificate)
}

/// Gives a leaf `mark`, unless the store still has the first format.
pub(super) fn add_mark(template: &mut Template, mark: Mark, lists: &Lists) {
    if lists.is_upgraded {
        template.add_mark(mark, &lists.ledger);
    }
}

/// For how long a certificate was issued, without the backdating.
pub(super) fn lifetime(certificate: &Certificate) -> Duration {
    let span = Duration::from_secs(span(certificate));
    span.checked_sub(BACKDATING).unwrap_or(span)
}

/// When a certificate was issued, in seconds since 1970.
pub(super) fn issued_at(certificate: &Certificate) -> u64 {
    (certificate.not_before().as_secs()).saturating_add(BACKDATING.as_secs())
}

fn span(certificate: &Certificate) -> u64 {
    (certificate.not_after().as_secs()).saturating_sub(certificate.not_before().as_secs())
}

/// The lifetime that was asked for, in the largest unit that divides it.
fn lifetime_text(span: u64) -> String {
    let seconds = span.saturating_sub(BACKDATING.as_secs());
    let units = [
        (YEAR, "year"),
        (86_400, "day"),
        (3600, "hour"),
        (60, "minute"),
    ];
    let whole = units
        .into_iter()
        .find(|(size, _)| seconds.is_multiple_of(*size));
    let (size, unit) = whole.unwrap_or((1, "second"));
    let plural = if seconds == size { "" } else { "s" };
    format!("{} {unit}{plural}", seconds / size)
}

/// 365.25 days, which is what `--valid-for 1y` gives.
const YEAR: u64 = 31_557_600;
const FIRST_SPAN: &str = "first-span";
const LONGEST_SPAN: &str = "longest-span";
/// Each attempt that fails has lost to another command, which then is done.
const MAX_ATTEMPTS: usize = 100;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lifetime_is_written_in_words() {
        for (asked, written) in [
            ("20y", "20 years"),
            ("90d", "90 days"),
            ("24h", "1 day"),
            ("1h30m", "90 minutes"),
            ("9s", "9 seconds"),
        ] {
            let span = humantime::parse_duration(asked).unwrap() + BACKDATING;
            assert_eq!(lifetime_text(span.as_secs()), written);
        }
    }
}
