//! Revoking: finding all that the chosen certificates take down with them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use rustls_pki_types::UnixTime;
use weftls_pki::issue::{Mark, Revocation, text};
use weftls_pki::online::RevocationList;
use weftls_pki::{Certificate, Error, Reason};

use super::entry::Entry;
use super::lists::Lists;
use super::records::{self, ADOPTED, ENROLMENT, PARENT};
use super::revocations::{KeyId, key_id};
use super::store::{Change, ISSUED, Lock, REVOKED_BY, Session};
use super::uptime::{COUNT, Restore, Uptime};
use super::{Bar, CaDirectory, Pod, issuing};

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
    /// All of the pods that have had this `NAMESPACE/NAME`, whose UIDs are then barred likewise.
    Pod(String),
    /// All that stem from certificates that were adopted after a restore.
    Adopted,
}

/// A certificate that a revocation has covered.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Covered {
    /// Its serial number in hex.
    pub serial: String,
    /// Its subject, as text that is safe to print.
    pub subject: String,
    /// The Kubernetes pod that holds it.
    pub pod: Option<Pod>,
    /// The name of its record.
    name: String,
    issuer: Option<usize>,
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
        let selection = Selection::Certificates(certificates.to_vec());
        let covered = self.revoke_selected(&selection, reason)?;
        let names: Vec<_> = covered.into_iter().map(|covered| covered.name).collect();
        let mut all = certificates.to_vec();
        records::visit(&*self.begin(Lock::None)?, &names, |_, entry| {
            let found = entry.map(|entry| entry.certificate().clone()).ok();
            all.extend(found.filter(|found| !certificates.contains(found)));
        })?;
        Ok(all)
    }

    /// Like [`revoke`](Self::revoke). It is an error if a serial number has no record, or a name
    /// has none and the CA is not known to have been restored.
    pub fn revoke_selected(
        &self,
        selection: &Selection,
        reason: Reason,
    ) -> Result<Vec<Covered>, Error> {
        let spares_keys = reason == Reason::Superseded;
        let choose = |record: &Entry| selection.choose(record);
        let must_search = !spares_keys || !matches!(selection, Selection::Certificates(_));
        let mut revoking = Revoking::begin(self, &choose, must_search)?;
        if let Selection::Certificates(given) = selection {
            given
                .iter()
                .try_for_each(|certificate| revoking.add_given(certificate))?;
        }
        let unread = self.note_damage(&revoking.survey, selection);
        let covered = revoking.cover(reason)?;
        let revocation = revoking.revocation(reason);
        (unread.iter()).for_each(|serial| revoking.lists.revoke(serial, revocation));

        let mut names_the_unknown = false;
        if let (Selection::Named(bar), false) = (selection, spares_keys) {
            revoking.changes.push(bar.set(&mut revoking.lists, true)?);
            names_the_unknown =
                revoking.lists.is_upgraded && Uptime::read(&*revoking.session)?.was_restored();
        }
        if let (Selection::Pod(name), false) = (selection, spares_keys) {
            let pods = covered.iter().filter_map(|covered| covered.pod.as_ref());
            let uids: BTreeSet<_> = (pods.filter(|pod| pod.name == *name))
                .map(|pod| &pod.uid)
                .collect();
            for uid in uids {
                (revoking.changes).push(Bar::Pod(uid.clone()).set(&mut revoking.lists, true)?);
            }
        }
        if covered.is_empty() && unread.is_none() && !names_the_unknown {
            self.check_not_sought(selection)?;
        }
        let operator = self.name_operator(&*revoking.session, revocation.time);
        revoking.changes.extend(operator);
        let unlisted = (covered.iter().filter_map(|covered| covered.issuer))
            .map(|place| revoking.survey.issuers[place].certificate())
            .find(|issuer| revoking.lists.is_unlisted(issuer))
            .cloned();
        revoking.publish()?;
        match unlisted {
            None => Ok(covered),
            Some(issuer) => Err(Error::invalid(format!(
                "the revocation is on record, but peers still admit the certificates from the \
                 retired CA \"{}\" unless its root has revoked serial {}",
                issuer.subject(),
                issuer.serial()
            ))),
        }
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
    fn note_damage(&self, survey: &Survey<'_>, selection: &Selection) -> Option<Vec<u8>> {
        for error in survey.damaged.values().take(MAX_NOTES) {
            self.note(error);
        }
        if !survey.damaged.is_empty() {
            self.note(format_args!(
                "{} damaged record(s) could not be searched; --serial and --cert still revoke them",
                survey.damaged.len()
            ));
        }
        let Selection::Serial(wanted) = selection else {
            return None;
        };
        let mut serials = (survey.damaged.keys()).filter_map(|name| name.strip_suffix(".crt"));
        hex::decode(serials.find(|serial| digits(serial) == digits(wanted))?).ok()
    }

    fn check_not_sought(&self, selection: &Selection) -> Result<(), Error> {
        let (wanted, or) = match selection {
            Selection::Certificates(_) => return Ok(()),
            Selection::Adopted => {
                return Err(Error::invalid(
                    "no record stems from an adopted certificate",
                ));
            }
            Selection::Serial(wanted) | Selection::Pod(wanted) => (wanted, ""),
            Selection::Named(Bar::Name(name) | Bar::Uri(name) | Bar::Pod(name)) => (
                name,
                "; `weftls ca bar` bars a name that has none, and after a restore `weftls ca recover` comes first",
            ),
        };
        Err(Error::invalid(format!(
            "{} has no record of \"{}\"; see `weftls ca list --all`, or give the certificate with --cert{or}",
            self.path.display(),
            text::escape(wanted)
        )))
    }
}

impl Selection {
    fn choose(&self, record: &Entry) -> Option<Choice> {
        let certificate = record.certificate();
        let is_chosen = match self {
            Self::Certificates(given) => given.contains(certificate),
            Self::Serial(serial) => digits(serial) == digits(&certificate.serial()),
            Self::Named(Bar::Name(name)) => certificate.common_name() == Some(name),
            Self::Named(Bar::Uri(uri)) => certificate.uris().contains(uri),
            Self::Named(Bar::Pod(uid)) => Pod::of(record).is_some_and(|pod| pod.uid == *uid),
            Self::Pod(name) => Pod::of(record).is_some_and(|pod| pod.name == *name),
            Self::Adopted => record.has(ADOPTED),
        };
        is_chosen.then_some(match self {
            Self::Named(_) | Self::Pod(_) => Choice::InLedger,
            _ => Choice::BySerial,
        })
    }
}

/// How a record was chosen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Choice {
    /// Its enrolment has to be entered in the ledger.
    BySerial,
    /// The ledger will cover it already. So a name with very many enrolments costs one entry.
    InLedger,
}

/// A revocation that holds the lock, and has not been committed.
pub(super) struct Revoking<'a> {
    ca: &'a CaDirectory,
    pub(super) session: Box<dyn Session + 'a>,
    pub(super) lists: Lists,
    /// These are written before the lists.
    pub(super) changes: Vec<Change>,
    survey: Survey<'a>,
    now: UnixTime,
}

impl<'a> Revoking<'a> {
    pub(super) fn begin(
        ca: &'a CaDirectory,
        choose: &'a dyn Fn(&Entry) -> Option<Choice>,
        must_search: bool,
    ) -> Result<Self, Error> {
        let session = ca.begin(Lock::None)?;
        let mut survey = Survey {
            choose,
            issuers: ca.issuers(&*session)?,
            records: BTreeMap::new(),
            damaged: BTreeMap::new(),
        };
        if must_search {
            // Nearly all the reading is done before anyone has to wait for it. The second pass
            // takes what was issued during the first.
            survey.catch_up(&*session)?;
            survey.catch_up(&*session)?;
        }
        drop(session);
        let session = ca.begin(Lock::Revoke)?;
        if must_search {
            survey.catch_up(&*session)?;
        }
        Ok(Self {
            lists: ca.lists(&*session)?,
            changes: Vec::new(),
            now: ca.now(),
            ca,
            session,
            survey,
        })
    }

    /// Revokes the chosen records, and unless they are only superseded, all that they lead to.
    pub(super) fn cover(&mut self, reason: Reason) -> Result<Vec<Covered>, Error> {
        let (revocation, alone) = (self.revocation(reason), reason == Reason::Superseded);
        let own_key = key_id(self.ca.certificate().spki());
        if alone && self.lists.is_upgraded {
            // Should this be lost, the list will show which restores came before it, by no clock.
            let restores = Uptime::read(&*self.session)?.restores;
            (self.lists.ledger.enrolments).extend(restores.iter().map(Restore::tag));
        }
        let mut covered = Vec::new();
        for (name, found) in self.survey.covered(self.now, alone) {
            if found.key == own_key {
                let cause = "a root cannot be revoked; remove it from the peers' bundles";
                return Err(Error::invalid(cause));
            }
            self.lists.revoke(&found.serial, revocation);
            if !alone {
                self.lists.keys.insert(found.serial.clone(), found.key);
            }
            if !alone
                && !found.is_ca
                && self.lists.is_upgraded
                && found.choice != Some(Choice::InLedger)
            {
                self.lists.ledger.enrolments.insert(found.enrolment.clone());
            }
            covered.push(Covered {
                serial: text::serial(&found.serial),
                subject: found.subject.clone(),
                pod: found.pod.as_deref().cloned(),
                name: name.clone(),
                issuer: found.issuer.filter(|_| self.now <= found.not_after),
            });
        }
        Ok(covered)
    }

    /// Supersedes all that stems from a renewal which a revocation on the `lost` list would have
    /// prevented. The rest of its enrolment stays, since that has the rightful holder.
    pub(super) fn supersede_renewals_since(&mut self, lost: &RevocationList) -> Result<(), Error> {
        let lost = lost.contents();
        let uptime = Uptime::read_at(&*self.session, self.now.as_secs())?;
        let later_restore = lost.ledger.as_ref().and_then(|ledger| {
            (uptime.restores.iter()).find(|restore| !ledger.enrolments.contains(&restore.tag()))
        });
        let is_unearned = |found: &Summary, parent: &[u8]| {
            let is_new = !self.lists.revoked.contains_key(parent);
            let Some(revocation) = lost.revoked.get(parent).filter(|_| is_new) else {
                return false;
            };
            // Until a restore is known there are only dates, and a wrong clock may have given them.
            let (time, parent) = (revocation.time.as_secs(), records::name(parent));
            let is_possible = (self.survey.records.get(&parent)).is_none_or(|it| it.issued <= time);
            later_restore.is_some_and(|restore| restore.count <= found.count)
                || is_possible && uptime.has_gap_between(time, found.issued)
        };
        let (mut unearned, mut by_parent) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for found in self.survey.records.values() {
            match found.parent.as_deref() {
                Some(parent) if is_unearned(found, parent) => {
                    unearned.push(found);
                }
                Some(parent) => by_parent.entry(parent).or_default().push(found),
                None => {}
            }
        }
        let revocation = self.revocation(Reason::Superseded);
        while let Some(found) = unearned.pop() {
            self.lists.revoke(&found.serial, revocation);
            unearned.extend(by_parent.remove(&found.serial[..]).unwrap_or_default());
        }
        Ok(())
    }

    pub(super) fn publish(self) -> Result<(), Error> {
        drop(self.survey);
        self.ca
            .publish_after(self.session, self.changes, &self.lists)
    }

    /// Dated after all that has been pruned even if the clock is behind, or a host that lost it
    /// would take it for pruned.
    fn revocation(&self, reason: Reason) -> Revocation {
        let earliest = self.lists.ledger.pruned_through.saturating_add(1);
        Revocation {
            time: UnixTime::since_unix_epoch(Duration::from_secs(self.now.as_secs().max(earliest))),
            reason: reason as u8,
        }
    }

    /// Makes sure that the survey has `certificate`, and gives it a record if it has none.
    fn add_given(&mut self, certificate: &Certificate) -> Result<(), Error> {
        let record = match self.ca.own_record(&*self.session, certificate)? {
            Some(record) => record,
            None => {
                let mark = Mark::of(certificate).unwrap_or_default();
                let mut record = issuing::first_record(certificate);
                record.set(ENROLMENT, mark.enrolment.as_deref().map(text::serial));
                self.ca.note(format_args!(
                    "serial {} had no record, so some renewals of it under a new key may not be \
                     covered; revoking by name covers those",
                    certificate.serial()
                ));
                self.changes.push(records::put(&record));
                record
            }
        };
        (self.survey).add(records::name(certificate.serial_bytes()), &record);
        Ok(())
    }
}

/// What links the records to one another, by the names of their entries.
struct Survey<'a> {
    choose: &'a dyn Fn(&Entry) -> Option<Choice>,
    issuers: Vec<Entry>,
    records: BTreeMap<String, Summary>,
    damaged: BTreeMap<String, Error>,
}

struct Summary {
    choice: Option<Choice>,
    serial: Vec<u8>,
    subject: String,
    pod: Option<Box<Pod>>,
    key: KeyId,
    enrolment: Vec<u8>,
    parent: Option<Box<[u8]>>,
    /// Its place in the survey's issuers.
    issuer: Option<usize>,
    issued: u64,
    count: u64,
    not_after: UnixTime,
    /// An enrolled certificate may be able to renew after it has expired.
    is_enrolled: bool,
    is_ca: bool,
}

impl Survey<'_> {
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
        let has_issued = |issuer: &Entry| certificate.looks_issued_by(issuer.certificate());
        let summary = Summary {
            choice: (self.choose)(entry),
            serial: certificate.serial_bytes().to_vec(),
            subject: certificate.subject(),
            pod: Pod::of(entry).map(Box::new),
            key: key_id(certificate.spki()),
            enrolment: records::enrolment(entry),
            parent: records::serial_in(entry, PARENT).map(Vec::into_boxed_slice),
            issuer: self.issuers.iter().position(has_issued),
            issued: issuing::issued_at(certificate),
            count: entry.get(COUNT).unwrap_or(0),
            not_after: certificate.not_after(),
            is_enrolled: entry.has(ENROLMENT),
            is_ca: certificate.is_ca(),
        };
        self.damaged.remove(&name);
        self.records.insert(name, summary);
    }

    /// The chosen records and, unless `alone`, all that a key or an enrolment joins them to. A
    /// thief may have renewed from any of those.
    fn covered(&self, now: UnixTime, alone: bool) -> Vec<(&String, &Summary)> {
        let (mut keys, mut enrolments, mut serials) =
            (HashSet::new(), HashSet::new(), HashSet::new());
        let (mut covered, mut rest): (_, Vec<_>) = (Vec::new(), self.records.iter().collect());
        loop {
            let is_reached = |(_, found): &mut (&String, &Summary)| {
                found.choice.is_some()
                    || keys.contains(&found.key)
                    || enrolments.contains(&found.enrolment)
            };
            let reached: Vec<_> = rest.extract_if(.., is_reached).collect();
            if reached.is_empty() {
                return covered;
            }
            for (name, found) in reached {
                if !alone {
                    keys.insert(found.key);
                    enrolments.insert(&found.enrolment);
                }
                let matters = found.choice.is_some() || found.is_enrolled || now <= found.not_after;
                // A record may have been copied under another name.
                if matters && serials.insert(&found.serial) {
                    covered.push((name, found));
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
