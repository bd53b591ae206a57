//! The revocation lists, and all that a CA knows of its revocations.
//!
//! A revocation takes effect when `ca.crl` is replaced. The CA's own record follows in the same
//! commit, and whatever either of them says counts.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use weftls_os::sync::lock;
use weftls_pki::issue::{Ledger, Revocation, text};
use weftls_pki::online::{self, RevocationList};
use weftls_pki::{Authority, Certificate, Error, ErrorKind, PublicKey, Reason, file};

use super::entry::Entry;
use super::revocations::{self, KeyId, key_id};
use super::store::{Change, FORMAT, ISSUERS, LISTS, Lock, REVOKED_KEYS, ROOTS, Session, TOP};
use super::{CaDirectory, VERSION, is_upgraded, kept_key};

/// All that is known of a CA's revocations.
#[derive(Default)]
pub(super) struct Lists {
    /// This CA first, then the others that it has been or become in a rotation.
    pub(super) issuers: Vec<Entry>,
    /// The published lists, each with its place in `issuers`.
    pub(super) signed: Vec<(usize, RevocationList)>,
    /// From both the lists and the entries, since either may know more: a list may be another
    /// tool's, and a restore may have been partial.
    pub(super) revoked: BTreeMap<Vec<u8>, Revocation>,
    /// The keys that were revoked with those serial numbers. Pruning moves them to `revoked-keys`.
    pub(super) keys: BTreeMap<Vec<u8>, KeyId>,
    pub(super) ledger: Ledger,
    /// The next list is numbered above this.
    pub(super) last_number: u64,
    /// Whether lists get the ledger, and certificates their marks. A shared store waits for the
    /// operator, since a replica of 0.1.1 that is still running would keep up neither.
    pub(super) is_upgraded: bool,
    /// The key that was replaced last, once it has been needed.
    pub(super) predecessor_key: OnceLock<Option<Authority>>,
    /// Whether the stored version is the present one.
    pub(super) has_version: bool,
    /// Whether hosts fetch the lists from a service.
    is_online: bool,
    serials_by_key: OnceLock<HashMap<KeyId, Vec<u8>>>,
}

impl Lists {
    /// Adds a revocation. An earlier one stands, unless it had spared the key.
    pub(super) fn revoke(&mut self, serial: &[u8], new: Revocation) {
        let known = self.revoked.entry(serial.to_vec()).or_insert(new);
        if spares_key(known) && !spares_key(&new) {
            *known = new;
        }
    }

    /// Prunes a revocation, and has the ledger say that it was not lost.
    pub(super) fn forget(&mut self, serial: &[u8]) {
        self.keys.remove(serial);
        if let Some(revocation) = self.revoked.remove(serial) {
            let horizon = &mut self.ledger.pruned_through;
            *horizon = revocation.time.as_secs().max(*horizon);
        }
    }

    /// Takes in another copy of this CA's own ledger.
    pub(super) fn add_ledger(&mut self, ledger: &Ledger) {
        self.ledger.merge(ledger);
        self.ledger.pruned_through = self.ledger.pruned_through.max(ledger.pruned_through);
    }

    /// Whether a certificate of this CA was revoked, by serial number, enrolment or name.
    pub(super) fn is_revoked(&self, certificate: &Certificate) -> bool {
        self.revoked.contains_key(certificate.serial_bytes())
            || self.ledger.cause(certificate).is_some()
    }

    /// Why `key` may not be certified, if it may not.
    pub(super) fn key_objection(
        &self,
        session: &dyn Session,
        key: PublicKey<'_>,
    ) -> Result<Option<String>, Error> {
        let invert = || {
            self.keys
                .iter()
                .map(|(serial, key)| (*key, serial.clone()))
                .collect()
        };
        let serial = match self
            .serials_by_key
            .get_or_init(invert)
            .get(&key_id(key.spki()))
        {
            Some(serial) => Some(text::serial(serial)),
            None => (session.read(REVOKED_KEYS, &hex::encode(online::sha256(key.spki())))?)
                .map(|serial| text::escape(text::decode(&serial).trim())),
        };
        Ok(serial.map(|serial| {
            format!(
                "the certificate with serial {serial} had this key and was revoked; make a new key"
            )
        }))
    }

    /// Whether a peer that has the published lists refuses `certificate`.
    pub(super) fn refuses(&self, certificate: &Certificate) -> bool {
        self.signed.iter().any(|(issuer, list)| {
            list.contents()
                .revoked
                .contains_key(certificate.serial_bytes())
                && certificate.looks_issued_by(self.issuers[*issuer].certificate())
        }) || self
            .retired_issuer(certificate)
            .is_some_and(|it| !self.has_root_of(it))
    }

    /// Whether `issuer` signs no list any more, although peers still trust its root.
    pub(super) fn is_unlisted(&self, issuer: &Certificate) -> bool {
        let is_it = |known: &&Entry| known.certificate().spki() == issuer.spki();
        (self.issuers.iter().find(is_it))
            .is_some_and(|known| known.has(RETIRED) && self.has_root_of(known))
    }

    /// The issuers that have not been retired, with their places.
    pub(super) fn in_use(&self) -> impl Iterator<Item = (usize, &Entry)> {
        (self.issuers.iter().enumerate()).filter(|(_, issuer)| !issuer.has(RETIRED))
    }

    pub(super) fn signed_by(&self, issuer: usize) -> impl Iterator<Item = &RevocationList> {
        (self.signed.iter()).filter_map(move |(signer, list)| (*signer == issuer).then_some(list))
    }

    fn retired_issuer(&self, certificate: &Certificate) -> Option<&Entry> {
        let issued = |it: &&Entry| certificate.looks_issued_by(it.certificate());
        self.issuers
            .iter()
            .find(issued)
            .filter(|it| it.has(RETIRED))
    }

    fn has_root_of(&self, issuer: &Entry) -> bool {
        let root = issuer.certificates.last().map(Certificate::spki);
        (self.in_use()).any(|(_, it)| it.certificates.last().map(Certificate::spki) == root)
    }
}

impl fmt::Debug for Lists {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lists").finish_non_exhaustive()
    }
}

impl CaDirectory {
    /// Signs a new `ca.crl`, due to be replaced after `lifetime` or else 30 days.
    pub fn refresh_crl(&self, lifetime: Option<Duration>) -> Result<(), Error> {
        let session = self.begin(Lock::Revoke)?;
        let changes = self.sign_lists(&self.lists(&*session)?, lifetime)?;
        self.publish(session, changes)
    }

    /// Moves the records to the present format, which 0.1.1 refuses. Returns whether they had an
    /// older one. A directory's own records are moved by the next signing of a list.
    pub fn upgrade(&self) -> Result<bool, Error> {
        let session = self.begin(Lock::Revoke)?;
        let mut lists = self.lists(&*session)?;
        lists.is_upgraded = true;
        self.publish(session, self.sign_lists(&lists, None)?)?;
        Ok(!lists.has_version)
    }

    /// False for a shared store that is waiting for [`upgrade`](Self::upgrade).
    pub fn is_upgraded(&self) -> Result<bool, Error> {
        let marker = self.begin(Lock::None)?.read(TOP, FORMAT)?;
        Ok(self.options.store.is_none() || is_upgraded(&marker.unwrap_or_default())?)
    }

    /// Reads the revocations afresh, and tells of any damage.
    pub(super) fn lists(&self, session: &dyn Session) -> Result<Lists, Error> {
        let issuers = self.issuers(session)?;
        let signed = read_lists(session, &issuers)?;
        self.gather(session, issuers, signed, &|text| self.note(text))
    }

    /// For what a damaged list must not prevent.
    pub(super) fn lists_as_far_as_readable(&self, session: &dyn Session) -> Result<Lists, Error> {
        let issuers = self.issuers(session)?;
        let signed = read_lists(session, &issuers).inspect_err(|error| self.note(error));
        self.gather(session, issuers, signed.unwrap_or_default(), &|text| {
            self.note(text)
        })
    }

    /// The revocations, which are read again only when the lists have changed.
    pub(super) fn standing(&self, session: &dyn Session) -> Result<Arc<Lists>, Error> {
        let stamp = session.stamp(TOP, LISTS)?;
        let mut kept = lock(&self.standing);
        if let Some((_, lists)) = kept
            .as_ref()
            .filter(|(known, _)| Some(known) == stamp.as_ref())
        {
            return Ok(lists.clone());
        }
        *kept = None;
        let issuers = self.issuers(session)?;
        let signed = read_lists(session, &issuers)?;
        // Whoever made the lists has been told of any damage.
        let lists = Arc::new(self.gather(session, issuers, signed, &|_| ())?);
        *kept = stamp.map(|stamp| (stamp, lists.clone()));
        Ok(lists)
    }

    /// Has each issuer in use sign a list. Each names every revoked serial number, whoever issued
    /// it: those are random, so nothing else is hit, and any one list holds the whole truth.
    pub(super) fn sign_lists(
        &self,
        lists: &Lists,
        lifetime: Option<Duration>,
    ) -> Result<Vec<Change>, Error> {
        // The clock keeps the number rising even if the last list is lost.
        let now = self.now();
        let number = now.as_secs().max(lists.last_number.saturating_add(1));
        let ledger = lists.is_upgraded.then_some(&lists.ledger);
        let (mut text, mut has_signed) = (String::new(), false);
        for (place, issuer) in lists.in_use() {
            match self.signer(issuer.certificate()) {
                Ok(signer) => {
                    text += &signer.sign_crl(number, now, lifetime, &lists.revoked, ledger)?;
                    has_signed = true;
                }
                Err(cause) => {
                    self.note(format_args!(
                        "the list of \"{}\" stays as it was until a CA with its key signs it: {cause}",
                        issuer.certificate().subject()
                    ));
                    text.extend(lists.signed_by(place).map(RevocationList::to_pem));
                }
            }
        }
        if !has_signed {
            let cause = "this CA has been retired; use the directory that has its successor";
            return Err(Error::invalid(cause).at(self.path.display()));
        }
        if lists.is_online && text.len() > MAX_ONLINE {
            let cause = "the lists would be larger than the 12 MiB that hosts can fetch; \
                         `weftls ca prune` removes what has expired";
            return Err(Error::new(ErrorKind::TooLarge, cause));
        }
        file::check_size(LISTS, text.len())?;
        let version = (lists.is_upgraded && !lists.has_version)
            .then(|| Change::put(TOP, FORMAT, format!("{VERSION}\n")));
        let lists = [Change::put(TOP, LISTS, text), revocations::put(lists)];
        Ok(version.into_iter().chain(lists).collect())
    }

    /// Commits changes that include new lists.
    pub(super) fn publish(
        &self,
        session: Box<dyn Session + '_>,
        changes: Vec<Change>,
    ) -> Result<(), Error> {
        session.commit(changes)?;
        self.copy_lists();
        Ok(())
    }

    /// Commits `changes` and new lists. If those cannot be signed it still commits the changes,
    /// since a bar at least stops its holder from adding more. If they are too long it still
    /// publishes the ledger, so that no thief escapes by having very many certificates.
    pub(super) fn publish_after(
        &self,
        session: Box<dyn Session + '_>,
        mut changes: Vec<Change>,
        lists: &Lists,
    ) -> Result<(), Error> {
        let error = match self.sign_lists(lists, None) {
            Ok(signed) => {
                changes.extend(signed);
                return self.publish(session, changes);
            }
            Err(error) => error,
        };
        let with_ledger_alone = || {
            let mut shorter = self.lists(&*session).ok()?;
            let is_news = !shorter.ledger.includes(&lists.ledger);
            shorter.add_ledger(&lists.ledger);
            is_news.then(|| self.sign_lists(&shorter, None).ok())?
        };
        let Some(signed) = with_ledger_alone() else {
            return session.commit(changes).and(Err(error));
        };
        changes.extend(signed);
        self.publish(session, changes)?;
        let cause = format!("{error}; until this is done again, only weftls 0.2 or later obeys it");
        Err(Error::new(error.kind(), cause))
    }

    /// Keeps the directory's `ca.crl` in step with a store that is elsewhere.
    pub(super) fn copy_lists(&self) {
        let path = self.path.join(LISTS);
        let copy = || {
            // Under the lock, so that an older copy cannot land after a newer one.
            let session = self.begin(Lock::Issue)?;
            match session.read(TOP, LISTS)? {
                Some(lists) if !file::read(&path).is_ok_and(|old| *old == lists) => {
                    file::replace(&path, lists)
                }
                _ => Ok(()),
            }
        };
        if let Some(Err(cause)) = self.options.store.is_some().then(copy) {
            self.note(format_args!(
                "the store has the current lists, but the directory's copy is old: {cause}"
            ));
        }
    }

    /// The authority that signs for one of the issuers, if this directory has its key.
    pub(super) fn signer(&self, issuer: &Certificate) -> Result<Authority, Error> {
        if issuer.spki() == self.certificate().spki() {
            return Ok(self.authority.clone());
        }
        let key = kept_key(&self.path, issuer);
        self.options.authority(&key.with_extension("crt"), &key)
    }

    pub(super) fn issuers(&self, session: &dyn Session) -> Result<Vec<Entry>, Error> {
        let mut issuers = Entry::read_all(session, ISSUERS)?;
        let is_own = |issuer: &mut Entry| issuer.certificate().spki() == self.certificate().spki();
        let mut own = issuers.extract_if(.., is_own).last().unwrap_or_default();
        own.certificates = self.chain().to_vec();
        issuers.insert(0, own);
        Ok(issuers)
    }

    fn gather(
        &self,
        session: &dyn Session,
        issuers: Vec<Entry>,
        signed: Vec<(usize, RevocationList)>,
        note: &dyn Fn(fmt::Arguments<'_>),
    ) -> Result<Lists, Error> {
        let version = session
            .read(TOP, FORMAT)?
            .map(|marker| is_upgraded(&marker))
            .transpose();
        let has_version =
            version.map_err(|error| error.at(session.place(TOP, FORMAT)))? == Some(true);
        let mut lists = Lists {
            issuers,
            is_upgraded: has_version || self.options.store.is_none(),
            has_version,
            is_online: !session.names(ROOTS)?.is_empty(),
            ..Lists::default()
        };
        for crl in signed.iter().map(|(_, list)| list.contents()) {
            lists.last_number = lists.last_number.max(crl.number.unwrap_or(0));
            crl.ledger
                .iter()
                .for_each(|ledger| lists.add_ledger(ledger));
            for (serial, revocation) in &crl.revoked {
                lists.revoke(serial, *revocation);
            }
        }
        lists.signed = signed;
        revocations::read(session, &mut lists, self.now(), note)?;
        Ok(lists)
    }
}

pub(super) fn spares_key(revocation: &Revocation) -> bool {
    revocation.reason == Reason::Superseded as u8
}

fn read_lists(
    session: &dyn Session,
    issuers: &[Entry],
) -> Result<Vec<(usize, RevocationList)>, Error> {
    let Some(bytes) = session.read(TOP, LISTS)? else {
        return Ok(Vec::new());
    };
    let name = session.place(TOP, LISTS);
    // Signing over it unasked could drop revocations that only another tool's list knew of.
    let damaged = |error: Error| {
        let remedy = "restore the list, or remove it to have it rebuilt from the records";
        Error::new(error.kind(), format!("{error}; {remedy}"))
    };
    let attribute = |(place, list): (String, RevocationList)| match (issuers.iter())
        .position(|issuer| list.is_signed_by(issuer.certificate()))
    {
        Some(issuer) => Ok((issuer, list)),
        None => Err(Error::invalid(format!(
            "the list from \"{}\" was not signed by this CA; move it to a file of its own",
            list.issuer()
        ))
        .at(place)),
    };
    let lists = RevocationList::with_places(&name, &bytes).map_err(damaged)?;
    lists.into_iter().map(attribute).collect()
}

/// The field of an issuer that signs nothing any more, not even lists.
pub(super) const RETIRED: &str = "retired";
/// A host takes 15 MiB, and the lists of the CAs above come with these.
const MAX_ONLINE: usize = if cfg!(test) { 1 << 10 } else { 12 << 20 };

#[cfg(test)]
mod tests {
    use weftls_pki::{Algorithm, PrivateKey, Request, Trust, Usage};

    use super::*;
    use crate::directory::{Applicant, Terms};

    #[test]
    fn an_enrolment_with_too_many_certificates_for_a_list_is_still_revoked() {
        let scratch = tempfile::tempdir().unwrap();
        let names = Request::new("any").algorithm(Algorithm::Ed25519);
        let ca = CaDirectory::create(scratch.path(), &names).unwrap();
        (ca.add_token(
            &[1; 32],
            &Request::new("thief"),
            Duration::from_secs(3600),
            1,
            Duration::ZERO,
        ))
        .unwrap();
        let ask = |applicant| {
            let key = PrivateKey::generate(Algorithm::Ed25519).unwrap();
            let request = online::nameless_request(&key).unwrap();
            let enrolled = ca.enrol(&applicant, &request, &Terms::default(), |_| true);
            enrolled.map(|enrolled| enrolled.certificate)
        };
        let first = ask(Applicant::Token([1; 32])).unwrap();
        let renew = |old| ask(Applicant::Holder(old));
        let last = (0..16).fold(first.clone(), |old, _| renew(old).unwrap());

        let error = ca.revoke(&[first], Reason::KeyCompromise).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TooLarge);
        let pem = ca.root().to_pem() + &ca.published().unwrap().lists[0].to_pem();
        let trust = Trust::from_bytes("served", pem.as_bytes()).unwrap();
        let verdict = trust.verify(last.der(), &[], Usage::Client, ca.now(), |_| true);
        assert!(verdict.unwrap_err().to_string().contains("revoked"));
        assert!(renew(last).unwrap_err().to_string().contains("revoked"));
    }
}
