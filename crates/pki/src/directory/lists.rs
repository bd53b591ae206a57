//! The revocation lists, and the index that spares an issuer from reading them.
//!
//! A revocation takes effect when `ca.crl` is replaced. The entries in `revoked` and
//! `revoked-keys` follow it, and whoever finds them behind brings them up to date before issuing.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::time::Duration;

use rustls_pki_types::UnixTime;

use super::entry::Entry;
use super::store::{self, Change, INDEXED, ISSUERS, LISTS, Lock, Session};
use super::store::{REVOKED, REVOKED_KEYS, ROOTS, TOP};
use super::{CaDirectory, kept_key, key_name, records};
use crate::authority::CRL_LIFETIME;
use crate::crl::{REASONS, Reason, Revocation};
use crate::online::{self, RevocationList};
use crate::{Authority, Certificate, Error, ErrorKind, PublicKey, file, pem, text};

/// All that is known of a CA's revocations.
pub(super) struct Lists {
    /// This CA first, then the others that it has been or become in a rotation.
    pub(super) issuers: Vec<Entry>,
    /// The published lists, each with its place in `issuers`.
    pub(super) signed: Vec<(usize, RevocationList)>,
    /// From both the lists and the entries, since either may know more: a list may be another
    /// tool's, and a restore may have been partial.
    pub(super) revoked: Revocations,
    /// Whether hosts fetch the lists from a service.
    is_online: bool,
    /// From the entries alone. `None` is a damaged one.
    recorded: BTreeMap<Vec<u8>, Option<Revocation>>,
}

pub(super) type Revocations = BTreeMap<Vec<u8>, Revocation>;

impl Lists {
    /// Adds a revocation. An earlier one stands, unless it had spared the key.
    pub(super) fn revoke(&mut self, serial: &[u8], new: Revocation) {
        let known = self.revoked.entry(serial.to_vec()).or_insert(new);
        if spares_key(known) && !spares_key(&new) {
            *known = new;
        }
    }

    /// Whether a peer that has the published lists refuses `certificate`.
    pub(super) fn refuses(&self, certificate: &Certificate) -> bool {
        let fields = certificate.fields();
        self.signed.iter().any(|(issuer, list)| {
            list.crl.revoked.contains_key(fields.serial)
                && fields.looks_issued_by(&self.issuers[*issuer].certificate().fields())
        }) || self
            .retired_issuer(certificate)
            .is_some_and(|it| !self.has_root_of(it))
    }

    /// The issuer of `certificate`, if that signs no list any more but peers still trust its root.
    pub(super) fn unlisted_issuer(&self, certificate: &Certificate) -> Option<&Certificate> {
        let issuer = self.retired_issuer(certificate)?;
        self.has_root_of(issuer).then(|| issuer.certificate())
    }

    /// The issuers that have not been retired, with their places.
    pub(super) fn in_use(&self) -> impl Iterator<Item = (usize, &Entry)> {
        (self.issuers.iter().enumerate()).filter(|(_, issuer)| !issuer.has(RETIRED))
    }

    pub(super) fn signed_by(&self, issuer: usize) -> impl Iterator<Item = &RevocationList> {
        (self.signed.iter()).filter_map(move |(signer, list)| (*signer == issuer).then_some(list))
    }

    fn retired_issuer(&self, certificate: &Certificate) -> Option<&Entry> {
        let issued =
            |it: &&Entry| (certificate.fields()).looks_issued_by(&it.certificate().fields());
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

impl CaDirectory {
    /// Signs a new `ca.crl`, due to be replaced after `lifetime` or else 30 days.
    pub fn refresh_crl(&self, lifetime: Option<Duration>) -> Result<(), Error> {
        let session = self.begin(Lock::Revoke)?;
        let lists = self.sign_lists(&self.lists(&*session)?, lifetime)?;
        self.publish(session, vec![lists])
    }

    pub(super) fn lists(&self, session: &dyn Session) -> Result<Lists, Error> {
        let issuers = self.issuers(session)?;
        let signed = read_lists(session, &issuers)?;
        gather(session, issuers, signed, |text| self.note(text))
    }

    /// For showing the records, which a damaged list must not prevent.
    pub(super) fn lists_as_far_as_readable(&self, session: &dyn Session) -> Result<Lists, Error> {
        let issuers = self.issuers(session)?;
        let signed = read_lists(session, &issuers).inspect_err(|error| self.note(error));
        gather(session, issuers, signed.unwrap_or_default(), |text| {
            self.note(text)
        })
    }

    /// Has each issuer in use sign a list. Each names every revoked serial number, whoever issued
    /// it: those are random, so nothing else is hit, and any one list holds the whole truth.
    pub(super) fn sign_lists(
        &self,
        lists: &Lists,
        lifetime: Option<Duration>,
    ) -> Result<Change, Error> {
        // The clock keeps the number rising even if the last list is lost.
        let numbers = lists.signed.iter().filter_map(|(_, list)| list.crl.number);
        let number = numbers.fold(UnixTime::now().as_secs(), |next, last| {
            next.max(last.saturating_add(1))
        });
        let period = crate::template::starting(UnixTime::now(), lifetime.unwrap_or(CRL_LIFETIME))?;
        let (mut text, mut has_signed) = (String::new(), false);
        for (place, issuer) in lists.in_use() {
            match self.signer(issuer.certificate()) {
                Ok(signer) => {
                    text += &signer.sign_crl(number, period, &lists.revoked, None)?;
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
        Ok(Change::put(TOP, LISTS, text))
    }

    /// Commits changes that include new lists.
    pub(super) fn publish(
        &self,
        session: Box<dyn Session + '_>,
        changes: Vec<Change>,
    ) -> Result<(), Error> {
        session.commit(changes)?;
        self.follow_lists();
        Ok(())
    }

    pub(super) fn follow_lists(&self) {
        self.copy_lists();
        if let Err(cause) = self.index() {
            self.note(format_args!(
                "the list is in force, but nothing can be renewed until the records have caught up with it: {cause}"
            ));
        }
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

    /// Like `begin`, for a session in which the index knows all that the lists do.
    pub(super) fn begin_indexed(&self, lock: Lock) -> Result<Box<dyn Session + '_>, Error> {
        for _ in 0..MAX_ATTEMPTS {
            let session = self.begin(lock)?;
            if unindexed_stamp(&*session)?.is_none() {
                return Ok(session);
            }
            drop(session);
            self.index()?;
        }
        Err(Error::invalid("the revocation list keeps changing"))
    }

    pub(super) fn index(&self) -> Result<(), Error> {
        let session = self.begin(Lock::Revoke)?;
        let Some(stamp) = unindexed_stamp(&*session)? else {
            return Ok(());
        };
        // Whoever made the lists has been told of any damage.
        let issuers = self.issuers(&*session)?;
        let signed = read_lists(&*session, &issuers)?;
        let lists = gather(&*session, issuers, signed, |_| ())?;
        let keys = session.names(REVOKED_KEYS)?;
        let mut keys: HashSet<_> = keys.into_iter().collect();
        let names: Vec<_> = lists.revoked.keys().map(|it| records::name(it)).collect();
        let mut changes = Vec::new();
        records::visit(&*session, &names, |name, entry| {
            let serial = hex::decode(name.trim_end_matches(".crt")).unwrap_or_default();
            let Some(revocation) = lists.revoked.get(&serial) else {
                return;
            };
            let is_behind = |known: Revocation| known.reason != revocation.reason;
            if (lists.recorded.get(&serial)).is_none_or(|known| known.is_some_and(is_behind)) {
                changes.push(put_revocation(&serial, revocation));
            }
            // A damaged record does not tell its key. It is tried again with the next list.
            if let Ok(certificate) = entry.as_ref().map(Entry::certificate)
                && !spares_key(revocation)
                && keys.insert(key_name(certificate))
            {
                let serial = certificate.serial() + "\n";
                changes.push(Change::put(REVOKED_KEYS, key_name(certificate), serial));
            }
        })?;
        changes.push(Change::put(TOP, INDEXED, stamp));
        session.commit(changes)
    }

    /// The authority that signs for one of the issuers, if this directory has its key.
    pub(super) fn signer(&self, issuer: &Certificate) -> Result<Authority, Error> {
        if issuer.spki() == self.certificate().spki() {
            return Ok(self.authority.clone());
        }
        let key = kept_key(&self.path, issuer);
        self.options.authority(&key.with_extension("crt"), &key)
    }

    fn issuers(&self, session: &dyn Session) -> Result<Vec<Entry>, Error> {
        let mut issuers = Entry::read_all(session, ISSUERS)?;
        let is_own = |issuer: &mut Entry| issuer.certificate().spki() == self.certificate().spki();
        let mut own = issuers.extract_if(.., is_own).last().unwrap_or_default();
        own.certificates = self.chain().to_vec();
        issuers.insert(0, own);
        Ok(issuers)
    }
}

fn gather(
    session: &dyn Session,
    issuers: Vec<Entry>,
    signed: Vec<(usize, RevocationList)>,
    note: impl Fn(fmt::Arguments<'_>),
) -> Result<Lists, Error> {
    let mut lists = Lists {
        issuers,
        signed: signed.clone(),
        revoked: BTreeMap::new(),
        is_online: !session.names(ROOTS)?.is_empty(),
        recorded: BTreeMap::new(),
    };
    for (serial, revocation) in signed.iter().flat_map(|(_, list)| &list.crl.revoked) {
        lists.revoke(serial, *revocation);
    }
    for (name, bytes) in store::read_folder(session, REVOKED)? {
        let place = session.place(REVOKED, &name);
        let Ok(serial) = hex::decode(&name) else {
            note(format_args!(
                "{place} is not named by a serial number, and is ignored"
            ));
            continue;
        };
        let revocation = bytes.ok().and_then(|bytes| parse_revocation(&bytes));
        if let Some(revocation) = revocation {
            lists.revoke(&serial, revocation);
        } else {
            note(format_args!(
                "{place} lacks a line such as \"2030-01-31T12:00:00Z key-compromise\", and still counts as a revocation"
            ));
            let (time, reason) = (UnixTime::now(), Reason::Unspecified as u8);
            (lists.revoked.entry(serial.clone())).or_insert(Revocation { time, reason });
        }
        lists.recorded.insert(serial, revocation);
    }
    Ok(lists)
}

/// Why `key` may not be certified, if it may not. Needs an indexed session.
pub(super) fn key_objection(
    session: &dyn Session,
    key: PublicKey<'_>,
) -> Result<Option<String>, Error> {
    let serial = session.read(REVOKED_KEYS, &hex::encode(online::sha256(key.spki())))?;
    Ok(serial.map(|serial| {
        let serial = text::escape(file::to_text(&serial).trim());
        format!("the certificate with serial {serial} had this key and was revoked; make a new key")
    }))
}

/// Whether a certificate that has a record was revoked. Needs an indexed session.
pub(super) fn is_revoked(session: &dyn Session, certificate: &Certificate) -> Result<bool, Error> {
    let name = hex::encode_upper(certificate.fields().serial);
    Ok(session.stamp(REVOKED, &name)?.is_some())
}

fn put_revocation(serial: &[u8], revocation: &Revocation) -> Change {
    let (time, reason) = (text::time(revocation.time), revocation.reason_name());
    Change::put(
        REVOKED,
        hex::encode_upper(serial),
        format!("{time} {reason}\n"),
    )
}

fn spares_key(revocation: &Revocation) -> bool {
    revocation.reason == Reason::Superseded as u8
}

/// The stamp of the lists, unless the index has caught up with them.
fn unindexed_stamp(session: &dyn Session) -> Result<Option<String>, Error> {
    let stamp = session.stamp(TOP, LISTS)?.unwrap_or_default() + "\n";
    let indexed = session.read(TOP, INDEXED)?;
    Ok((indexed.as_deref() != Some(stamp.as_bytes())).then_some(stamp))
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
    let parse = |block: &pem::Block| {
        let list = RevocationList::from_der(&block.der);
        let list = list.map_err(|error| damaged(error.at(block.place(&name))))?;
        match (issuers.iter()).position(|issuer| list.is_signed_by(issuer.certificate())) {
            Some(issuer) => Ok((issuer, list)),
            None => Err(Error::invalid(format!(
                "the list from \"{}\" was not signed by this CA; move it to a file of its own",
                list.crl.issuer()
            ))
            .at(block.place(&name))),
        }
    };
    let blocks = pem::parse(&name, &bytes).map_err(damaged)?;
    blocks.iter().map(parse).collect()
}

fn parse_revocation(bytes: &[u8]) -> Option<Revocation> {
    let line = file::to_text(bytes);
    let (time, reason) = line.trim().split_once(' ')?;
    let since_epoch: Duration = time.parse::<der::DateTime>().ok()?.unix_duration();
    Some(Revocation {
        time: UnixTime::since_unix_epoch(since_epoch),
        reason: REASONS.iter().position(|known| *known == reason)? as u8,
    })
}

/// The field of an issuer that signs nothing any more, not even lists.
pub(super) const RETIRED: &str = "retired";
/// A host takes 15 MiB, and the lists of the CAs above come with these.
const MAX_ONLINE: usize = 12 << 20;
/// Each attempt that fails has met a new revocation.
const MAX_ATTEMPTS: usize = 100;
