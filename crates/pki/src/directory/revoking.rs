//! Revoking: finding all that the chosen certificates take down with them.

use std::collections::{BTreeMap, HashSet};

use rustls_pki_types::UnixTime;

use super::entry::Entry;
use super::records::{self, ENROLMENT};
use super::store::{Change, ISSUED, Lock, REVOKED_BY, Session};
use super::{Bar, CaDirectory, issuing};
use crate::crl::{Reason, Revocation};
use crate::{Certificate, Error, online, text};

/// Which certificates to revoke.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Selection {
    /// These, whether or not they have a record.
    Certificates(Vec<Certificate>),
    /// The one with this serial number, in hex.
    Serial(String),
    /// All that have this name, which is then barred unless they are only superseded.
    Named(Bar),
}

impl CaDirectory {
    /// Revokes certificates of this CA, signs a new `ca.crl`, and returns all that it covered.
    ///
    /// Unless the reason is [`Reason::Superseded`], that includes every unexpired certificate for
    /// the same keys, since renewal leaves several, and every one of the same enrolments at the
    /// online CA. Those keys are never certified again.
    pub fn revoke(
        &self,
        certificates: &[Certificate],
        reason: Reason,
    ) -> Result<Vec<Certificate>, Error> {
        self.revoke_selected(&Selection::Certificates(certificates.to_vec()), reason)
    }

    /// Like [`revoke`](Self::revoke). It is an error if a serial number or name has no record.
    #[doc(hidden)]
    pub fn revoke_selected(
        &self,
        selection: &Selection,
        reason: Reason,
    ) -> Result<Vec<Certificate>, Error> {
        let spares_keys = reason == Reason::Superseded;
        let must_search = !spares_keys || !matches!(selection, Selection::Certificates(_));
        let mut survey = Survey::new(selection);
        if must_search {
            // Nearly all the reading is done before anyone has to wait for it.
            survey.catch_up(&*self.begin(Lock::None)?)?;
        }
        let session = self.begin(Lock::Revoke)?;
        if must_search {
            survey.catch_up(&*session)?;
        }

        let (mut changes, mut covered) = (Vec::new(), Vec::new());
        if let Selection::Certificates(given) = selection {
            for certificate in given {
                if self.own_record(&*session, certificate)?.is_none() {
                    self.note(format_args!(
                        "serial {} had no record, so any renewal of it under a new key is not \
                         covered; revoking by name covers those",
                        certificate.serial()
                    ));
                    let record = issuing::first_record(certificate);
                    changes.push(records::put(&record));
                    survey.add(records::name(certificate.fields().serial), &record);
                }
            }
            covered.clone_from(given);
        }
        let unread = self.note_damage(&survey);
        let time = UnixTime::now();
        let mut names = survey.covered(time, spares_keys);
        names.retain(|name| changes.iter().all(|unwritten| unwritten.name != *name));
        let mut seen: HashSet<_> = covered.iter().map(Certificate::serial).collect();
        let mut found = Vec::new();
        records::visit(&*session, &names, |_, entry| found.push(entry))?;
        for entry in found {
            let entry = entry?;
            let certificate = entry.certificate();
            if seen.insert(certificate.serial()) {
                // The index looks for it by serial number, and someone may have renamed the file.
                let name = records::name(certificate.fields().serial);
                changes.extend((!survey.records.contains_key(&name)).then(|| records::put(&entry)));
                covered.push(certificate.clone());
            }
        }
        if covered.is_empty() && unread.is_none() {
            self.check_not_sought(selection)?;
        }
        if (covered.iter()).any(|it| it.public_key() == self.certificate().public_key()) {
            let cause = "a root cannot be revoked; remove it from the peers' bundles";
            return Err(Error::invalid(cause));
        }

        let mut lists = self.lists(&*session)?;
        let reason = reason as u8;
        let serials = covered.iter().map(|it| it.fields().serial);
        for serial in serials.chain(unread.as_deref()) {
            lists.revoke(serial, Revocation { time, reason });
        }
        if let (Selection::Named(bar), false) = (selection, spares_keys) {
            changes.push(bar.put());
        }
        changes.extend(self.name_operator(&*session, time));
        match self.sign_lists(&lists, None) {
            Ok(signed) => changes.push(signed),
            // A bar at least stops the holder from adding more.
            Err(error) => return session.commit(changes).and(Err(error)),
        }
        self.publish(session, changes)?;
        let unexpired = covered.iter().filter(|it| time <= it.not_after());
        if let Some(issuer) = unexpired.flat_map(|it| lists.unlisted_issuer(it)).next() {
            return Err(Error::invalid(format!(
                "the revocation is on record, but peers still admit the certificates from the \
                 retired CA \"{}\" unless its root has revoked serial {}",
                issuer.subject(),
                issuer.serial()
            )));
        }
        Ok(covered)
    }

    /// Adds the operator to the entry for the revocations of this second.
    fn name_operator(&self, session: &dyn Session, time: UnixTime) -> Option<Change> {
        let (operator, name) = (self.options.operator.as_ref()?, time.as_secs().to_string());
        let earlier = session.read(REVOKED_BY, &name).unwrap_or_default();
        let (earlier, line) = (earlier.unwrap_or_default(), format!("{operator}\n"));
        (!earlier.ends_with(line.as_bytes()))
            .then(|| Change::put(REVOKED_BY, name, [earlier, line.into()].concat()))
    }

    /// Tells of the records that cannot be read. Returns the chosen serial number if it is one.
    fn note_damage(&self, survey: &Survey<'_>) -> Option<Vec<u8>> {
        for error in survey.damaged.values().take(MAX_NOTES) {
            self.note(error);
        }
        if !survey.damaged.is_empty() {
            self.note(format_args!(
                "{} damaged record(s) could not be searched; --serial and --cert still revoke them",
                survey.damaged.len()
            ));
        }
        let Selection::Serial(wanted) = survey.selection else {
            return None;
        };
        let mut serials = (survey.damaged.keys()).filter_map(|name| name.strip_suffix(".crt"));
        hex::decode(serials.find(|serial| digits(serial) == digits(wanted))?).ok()
    }

    fn check_not_sought(&self, selection: &Selection) -> Result<(), Error> {
        let (wanted, or) = match selection {
            Selection::Certificates(_) => return Ok(()),
            Selection::Serial(serial) => (serial, ""),
            Selection::Named(Bar::Name(name) | Bar::Uri(name)) => {
                (name, "; `weftls ca bar` bars a name that has none")
            }
        };
        Err(Error::invalid(format!(
            "{} has no record of \"{}\"; see `weftls ca list --all`, or give the certificate with --cert{or}",
            self.path.display(),
            text::escape(wanted)
        )))
    }
}

/// What links the records to one another, by the names of their entries.
struct Survey<'a> {
    selection: &'a Selection,
    records: BTreeMap<String, Summary>,
    damaged: BTreeMap<String, Error>,
}

struct Summary {
    is_chosen: bool,
    key: [u8; 32],
    enrolment: String,
    /// An enrolled certificate may be able to renew after it has expired.
    matters_until: Option<UnixTime>,
}

impl<'a> Survey<'a> {
    fn new(selection: &'a Selection) -> Self {
        Self {
            selection,
            records: BTreeMap::new(),
            damaged: BTreeMap::new(),
        }
    }

    /// Reads the records that it has not read yet. A record never changes.
    fn catch_up(&mut self, session: &dyn Session) -> Result<(), Error> {
        let mut names = session.names(ISSUED)?;
        names.retain(|name| !self.records.contains_key(name));
        self.damaged.clear();
        records::visit(session, &names, |name, entry| match entry {
            Ok(entry) => self.add(name, &entry),
            Err(error) => drop(self.damaged.insert(name, error)),
        })
    }

    fn add(&mut self, name: String, entry: &Entry) {
        let certificate = entry.certificate();
        let summary = Summary {
            is_chosen: match self.selection {
                Selection::Certificates(given) => given.contains(certificate),
                Selection::Serial(serial) => digits(serial) == digits(&certificate.serial()),
                Selection::Named(Bar::Name(name)) => certificate.common_name() == Some(name),
                Selection::Named(Bar::Uri(uri)) => certificate.uris().contains(uri),
            },
            key: online::key_hash(certificate),
            enrolment: records::enrolment(entry),
            matters_until: (!entry.has(ENROLMENT)).then(|| certificate.not_after()),
        };
        self.damaged.remove(&name);
        self.records.insert(name, summary);
    }

    /// The chosen records and, unless `alone`, all that a key or an enrolment joins them to. A
    /// thief may have renewed from any of those.
    fn covered(&self, now: UnixTime, alone: bool) -> Vec<String> {
        let (mut keys, mut enrolments) = (HashSet::new(), HashSet::new());
        let (mut covered, mut rest) = (Vec::new(), Vec::from_iter(&self.records));
        loop {
            let is_reached = |(_, it): &mut (&String, &Summary)| {
                it.is_chosen || keys.contains(&it.key) || enrolments.contains(&it.enrolment)
            };
            let reached: Vec<_> = rest.extract_if(.., is_reached).collect();
            if reached.is_empty() {
                return covered;
            }
            for (name, it) in reached {
                if !alone {
                    keys.insert(it.key);
                    enrolments.insert(&it.enrolment);
                }
                if it.is_chosen || it.matters_until.is_none_or(|end| now <= end) {
                    covered.push(name.clone());
                }
            }
        }
    }
}

/// A serial number however it was written.
fn digits(serial: &str) -> String {
    let serial = serial.trim().to_ascii_uppercase().replace(':', "");
    (serial.trim_start_matches("0X").trim_start_matches('0')).to_owned()
}

const MAX_NOTES: usize = 10;
