//! What the online CA tells everyone: its roots, its history and its revocation lists.

use std::collections::BTreeSet;
use std::ops::Range;

use rustls_pki_types::UnixTime;
use weftls_pki::issue::text;
use weftls_pki::online::{self, Bundle, RevocationList};
use weftls_pki::{Certificate, Error};

use super::entry::Entry;
use super::lists::{Lists, RETIRED};
use super::store::{Change, ISSUED, LINKS, LISTS, Lock, REVOKED_BY, ROOTS, Session, TOP};
use super::{CaDirectory, records};

/// The public state of a CA at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Published {
    /// The roots to trust, the intermediates in use, and the unexpired links between roots.
    pub current: Bundle,
    /// Every root and issuing CA that there has been, and every link.
    pub history: Bundle,
    /// One for each issuing key in use.
    pub lists: Vec<RevocationList>,
    /// The serial numbers on those lists.
    pub revoked: BTreeSet<String>,
    /// Whether this directory's key has been retired, through a store that it shares.
    pub is_retired: bool,
    /// Whether the records have the present format, or will at the next signing.
    pub is_upgraded: bool,
    /// The issuer that was replaced last, if it may still be issuing.
    pub predecessor: Option<Certificate>,
    /// The times at which the lists that this directory has keys for need no signing.
    fresh: Range<u64>,
    /// The times at which the same certificates have expired.
    lasts: Range<u64>,
    /// Of the lists, and of `ca.crt`.
    stamps: [Option<String>; 2],
}

/// What is on record of a revocation, as text that is safe to print.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Revoked {
    /// The certificate's subject.
    pub subject: Option<String>,
    /// The reason that was given.
    pub reason: Option<&'static str>,
    /// Who asked for it.
    pub by: Option<String>,
}

impl Published {
    /// Whether a list is missing, lacks a revocation, has passed half its time, or lies in the future.
    pub fn needs_signing(&self, now: UnixTime) -> bool {
        !self.is_retired && !self.fresh.contains(&now.as_secs())
    }
}

impl CaDirectory {
    /// Whether `known` is still the public state, which costs next to nothing to find out.
    /// Whatever changes that state also signs the lists anew or replaces `ca.crt`.
    pub fn is_current(&self, known: &Published) -> Result<bool, Error> {
        Ok(self.stamps(&*self.begin(Lock::None)?)? == known.stamps
            && known.lasts.contains(&self.now().as_secs()))
    }

    /// Reads the public state.
    pub fn published(&self) -> Result<Published, Error> {
        let session = self.begin(Lock::None)?;
        let stamps = self.stamps(&*session)?;
        let lists = self.standing(&*session)?;
        let roots = Entry::read_all(&*session, ROOTS)?;
        let links = Entry::read_all(&*session, LINKS)?;
        drop(session);
        self.copy_lists();

        let now = self.now();
        let certificates = |entries: &[Entry]| {
            Vec::from_iter(entries.iter().flat_map(|it| it.certificates.clone()))
        };
        let root_links = certificates(&links)
            .into_iter()
            .filter(Certificate::is_root_link);
        let (others, expired): (Vec<_>, Vec<_>) =
            (in_use(&lists, &roots).into_iter().chain(root_links))
                .partition(|certificate| now <= certificate.not_after());
        let end = |certificate: &Certificate| certificate.not_after().as_secs() + 1;
        let lasts = expired.iter().map(end).max().unwrap_or(0)
            ..others.iter().map(end).min().unwrap_or(u64::MAX);
        let history = [&lists.issuers, &roots, &links].map(|entries| certificates(entries));
        let serials = (lists.signed.iter()).flat_map(|(_, list)| list.contents().revoked.keys());
        Ok(Published {
            revoked: serials.map(|serial| text::serial(serial)).collect(),
            current: Bundle::of_certificates(self.chain().iter().cloned().chain(others)),
            history: Bundle::of_certificates(history.concat()),
            lists: lists.signed.iter().map(|(_, list)| list.clone()).collect(),
            is_retired: lists.issuers[0].has(RETIRED),
            is_upgraded: lists.is_upgraded,
            predecessor: lists.predecessor().map(|old| old.certificate().clone()),
            fresh: self.fresh(&lists),
            lasts,
            stamps,
        })
    }

    /// As much as can be read about one of the serial numbers that `published` revokes.
    pub fn revocation(&self, published: &Published, serial: &str) -> Revoked {
        let (Ok(session), Ok(number)) = (self.begin(Lock::None), hex::decode(serial)) else {
            return Revoked::default();
        };
        let record = Entry::read(&*session, ISSUED, &records::name(&number));
        let entry = (published.lists.iter()).find_map(|list| list.contents().revoked.get(&number));
        let by = entry.and_then(|it| {
            session
                .read(REVOKED_BY, &it.time.as_secs().to_string())
                .ok()?
        });
        Revoked {
            subject: (record.unwrap_or_default()).map(|it| it.certificate().subject()),
            reason: entry.map(|entry| entry.reason_name()),
            by: by.map(|by| text::escape(&text::decode(&by).trim().replace('\n', " or "))),
        }
    }

    /// Fails unless the store takes something as large as a record.
    pub fn probe(&self) -> Result<(), Error> {
        const HIDDEN: &str = ".probe";
        let written = Change::put(ISSUED, HIDDEN, self.certificate().to_pem());
        self.begin(Lock::Issue)?.commit(vec![written])?;
        (self.begin(Lock::Issue)?).commit(vec![Change::remove(ISSUED, HIDDEN)])
    }

    fn stamps(&self, session: &dyn Session) -> Result<[Option<String>; 2], Error> {
        Ok([session.stamp(TOP, LISTS)?, self.stamp.clone()])
    }

    /// Puts the root in the history, where a token that carries its hash will find it.
    pub(super) fn remember_root(&self, session: &dyn Session) -> Result<Option<Change>, Error> {
        let name = entry_name(self.root());
        let is_new = session.stamp(ROOTS, &name)?.is_none();
        Ok(is_new.then(|| Entry::of(std::slice::from_ref(self.root())).put(ROOTS, name)))
    }

    fn fresh(&self, lists: &Lists) -> Range<u64> {
        let first_half = |list: &RevocationList| {
            let crl = list.contents();
            let has_ledger = (crl.ledger.as_ref()).is_some_and(|own| own.includes(&lists.ledger));
            let is_whole = (has_ledger || !lists.is_upgraded)
                && (lists.revoked.keys()).all(|serial| crl.revoked.contains_key(serial));
            let (start, end) = (
                crl.this_update.as_secs(),
                crl.next_update.filter(|_| is_whole)?,
            );
            Some(start..start.midpoint(end.as_secs()))
        };
        (lists.in_use())
            .filter(|(_, issuer)| self.signer(issuer.certificate()).is_ok())
            .map(|(place, _)| {
                lists
                    .signed_by(place)
                    .filter_map(first_half)
                    .max_by_key(|half| half.end)
            })
            .map(Option::unwrap_or_default)
            .fold(0..u64::MAX, |all, one| {
                all.start.max(one.start)..all.end.min(one.end)
            })
    }
}

/// The chains of the issuers in use, and the roots that have been announced.
pub(super) fn in_use(lists: &Lists, roots: &[Entry]) -> Vec<Certificate> {
    let announced = roots.iter().filter(|root| root.has(ANNOUNCED));
    (lists.in_use().map(|(_, issuer)| issuer).chain(announced))
        .flat_map(|entry| entry.certificates.clone())
        .collect()
}

/// The name of a root or a link.
pub(super) fn entry_name(certificate: &Certificate) -> String {
    hex::encode(online::fingerprint(certificate)) + ".crt"
}

/// The field of a root that is served but not yet used: since when, in seconds since 1970.
pub(super) const ANNOUNCED: &str = "announced";
