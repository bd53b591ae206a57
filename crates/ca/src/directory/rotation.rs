//! Replacing a CA's key, and perhaps its root, while the records stay.
//!
//! The old key goes on signing revocation lists for its leaves until it is retired. At the service
//! it also issues for a while longer, so that every host has the new key's list before it meets the
//! new key's first certificate.

use std::path::Path;
use std::time::Duration;

use rustls_pki_types::UnixTime;
use weftls_pki::file::{self, Access, Existing, Staged};
use weftls_pki::issue::text;
use weftls_pki::online::{self, Bundle};
use weftls_pki::{Authority, Certificate, Error};

use super::entry::Entry;
use super::lists::{Lists, RETIRED};
use super::published::{self, ANNOUNCED, entry_name};
use super::store::{Change, ISSUED, ISSUERS, LINKS, Lock, ROOTS, Session, Store, TOP};
use super::uptime::{COUNT, Uptime};
use super::{CaDirectory, Options, Terms, files, issuing, kept_key, key_name, records, to_pem};

impl CaDirectory {
    /// As a root, vouches for the root in the file `successor`. Writes it and the link to `out`.
    pub fn link(&self, successor: &Path, out: &Path) -> Result<Certificate, Error> {
        if !self.certificate().is_self_signed() {
            let cause = "only a root can vouch for a new root; use the root's directory";
            return Err(Error::invalid(cause).at(self.path.display()));
        }
        let root = Certificate::chain_from_file(successor)?.pop();
        let is_new = |root: &Certificate| root.spki() != self.certificate().spki();
        let root = root
            .filter(|it| it.may_issue() && online::is_signed_by(it, it) && is_new(it))
            .ok_or_else(|| Error::invalid("it holds no new root").at(successor.display()))?;
        let link = self.authority.link_root(&root)?;
        file::create(out, to_pem(&[root.clone(), link]))?;
        Ok(root)
    }

    /// Has the service hand out the new root in a file from [`link`](Self::link), and returns it.
    pub fn announce(&self, path: &Path) -> Result<Certificate, Error> {
        let name = path.display().to_string();
        let given = Bundle::of_certificates(Certificate::all_in(&name, &file::read(path)?)?);
        let session = self.begin(Lock::Revoke)?;
        let (lists, roots) = (self.lists(&*session)?, Entry::read_all(&*session, ROOTS)?);
        let trusted = published::in_use(&lists, &roots);
        let links = given.certificates().iter().filter(|it| it.is_root_link());
        let is_linked = |root: &Certificate| links.clone().any(|it| it.spki() == root.spki());
        let Some(root) = given.vouched_roots(&trusted).into_iter().find(is_linked) else {
            let cause = "it holds no new root that a root of this CA has vouched for; `weftls ca link` makes such a file";
            return Err(Error::invalid(cause).at(name));
        };

        let mut changes = Vec::from_iter(self.remember_root(&*session)?);
        changes.extend(links.clone().map(put_link));
        if !trusted.contains(&root) {
            let mut entry = Entry::of(std::slice::from_ref(&root));
            entry.set(ANNOUNCED, Some(self.now().as_secs()));
            changes.push(entry.put(ROOTS, entry_name(&root)));
        }
        changes.extend(self.sign_lists(&lists, None)?);
        self.publish(session, changes)?;
        Ok(root)
    }

    /// Takes over the key and chain of the unused CA in `successor`, and returns its certificate.
    ///
    /// A new root must have been announced at least `notice` ago. The service issues with the old
    /// key for that long too, up to ten minutes.
    pub fn rotate(&self, successor: &Path, notice: Duration) -> Result<Certificate, Error> {
        let options = Options {
            store: None,
            ..self.options.clone()
        };
        let next = Self::load(successor, options)?;
        let new = next.certificate().clone();
        if new.spki() == self.certificate().spki() {
            self.note("this CA already has that key");
            return Ok(new);
        }
        // If another replica has rotated to it, it may have served as this CA since.
        let issuers = self.lists(&*self.begin(Lock::None)?)?.issuers;
        if (issuers.iter()).all(|known| known.certificate().spki() != new.spki()) {
            next.check_fit_to_succeed(&*self.store)?;
        }
        if self.certificate().loses_constraints_to(&new) {
            self.note("the new key does not have the same name constraints as the old one");
        }

        let files = self.stage_successor(&next)?;
        let held = file::lock_directories(&files);
        if self.is_outdated()? {
            return Err(Error::invalid("another command has just changed this CA"));
        }
        let session = self.begin(Lock::Revoke)?;
        let mut lists = self.lists(&*session)?;
        let no_longer_announced = self.check_root_known(&*session, &lists, &next, notice)?;
        let mut changes = Vec::from_iter(self.remember_root(&*session)?);
        changes.extend(next.remember_root(&*session)?);
        let uptime = Uptime::read(&*session)?;
        if uptime.has_served() && !notice.is_zero() && !lists.issuers[0].has(REPLACED) {
            lists.issuers[0].set(NOTICE_FROM, Some(uptime.count));
            lists.issuers[0].set(NOTICE, Some(notice.min(MAX_NOTICE).as_secs()));
        }
        changes.extend(self.succeed(&mut lists, &next)?);
        changes.extend(no_longer_announced);

        file::replace(self.path.join("id"), format!("{}\n", self.id))?;
        self.keep_key_in(&self.path)?;
        next.keep_key_in(&self.path)?;
        changes.extend(self.sign_lists(&lists, None)?);
        session.commit(changes)?;
        self.add_alias(&new)?;
        files.into_iter().try_for_each(Staged::commit)?;
        drop(held);
        self.copy_lists();
        Ok(new)
    }

    /// Deletes the keys that rotations have replaced, and returns their certificates. Their lists
    /// and roots are no longer served. Unless `at_once`, all their leaves must have expired.
    pub fn retire(&self, at_once: bool) -> Result<Vec<Certificate>, Error> {
        let session = self.begin(Lock::Revoke)?;
        let mut lists = self.lists(&*session)?;
        if lists.issuers[0].has(REPLACED) {
            let cause = "its own key has been replaced; run `weftls ca rotate` here first";
            return Err(Error::invalid(cause).at(self.path.display()));
        }
        if let Some(last) = last_expiry(&*session, &lists, self.now())? {
            let mut fact = format!(
                "certificates of the old key are valid until {}",
                text::time(last)
            );
            if last < self.now() {
                fact += ", and `ca serve` has not seen that time pass, so the clock may be ahead";
            }
            if !at_once {
                return Err(Error::invalid(format!(
                    "{fact}; wait until then, or give --force"
                )));
            }
            self.note(format_args!(
                "{fact}, and no list covers them any more, not even the revoked ones; if its root \
                 is still in use, revoke the old intermediate there"
            ));
        }
        let (mut changes, mut retired) = (Vec::new(), Vec::new());
        for issuer in lists.issuers.iter_mut().filter(|it| it.has(REPLACED)) {
            issuer.set(RETIRED, Some(self.now().as_secs()));
            changes.push(put_issuer(issuer));
            retired.push(issuer.certificate().clone());
        }
        changes.extend(self.sign_lists(&lists, None)?);
        self.publish(session, changes)?;
        for key in retired.iter().map(|issuer| kept_key(&self.path, issuer)) {
            for extension in ["key", "key.cache", "crt"] {
                files::remove(&key.with_extension(extension))?;
            }
        }
        Ok(retired)
    }

    /// Who signs for the service: this CA's key, or during the notice the one that it replaced.
    pub(super) fn issuer<'a>(
        &'a self,
        lists: &'a Lists,
        uptime: &Uptime,
        terms: &Terms,
    ) -> &'a Authority {
        let during_notice = || {
            let old = lists.predecessor().filter(|_| terms.notice)?;
            let notice = Duration::from_secs(old.get(NOTICE)?).min(terms.lifetime / 3);
            let lasts = |ca: &Certificate| {
                self.now().as_secs() + notice.as_secs() < ca.not_after().as_secs()
            };
            let mut passed = uptime.since(old.get(NOTICE_FROM)?);
            // The backup that follows a rotation must not put the old key back in use.
            if uptime.was_restored() {
                let by_the_clock = self.now().as_secs().saturating_sub(old.get(REPLACED)?);
                passed = passed.max(Duration::from_secs(by_the_clock));
            }
            if passed >= notice || !old.certificates.iter().all(lasts) {
                return None;
            }
            let key = (lists.predecessor_key).get_or_init(|| self.signer(old.certificate()).ok());
            key.as_ref()
        };
        during_notice().unwrap_or(&self.authority)
    }

    fn check_fit_to_succeed(&self, store: &dyn Store) -> Result<(), Error> {
        let files = files::Files::new(&self.path);
        let session = files.hold(Lock::None)?;
        let in_store = session.stamp(TOP, files::MOVED)?.is_some()
            && !store.begin(&self.id, Lock::None)?.names(ISSUED)?.is_empty();
        if in_store
            || !session.names(ISSUED)?.is_empty()
            || !self.lists(&session)?.revoked.is_empty()
        {
            let cause = "it has records of its own, which would be lost; make a new CA for this";
            return Err(Error::invalid(cause).at(self.path.display()));
        }
        // This fails if it has expired, or is not valid yet.
        let trial = weftls_pki::Request::new("trial");
        let issued = self
            .authority
            .issue(&trial.algorithm(weftls_pki::Algorithm::Ed25519));
        issued.map(drop).map_err(|it| it.at(self.path.display()))
    }

    /// Fails unless the fleet has had time to learn `next`'s root. Returns the change that ends its
    /// announcement, since from now on it is served as the root of an issuer.
    fn check_root_known(
        &self,
        session: &dyn Session,
        lists: &Lists,
        next: &Self,
        notice: Duration,
    ) -> Result<Option<Change>, Error> {
        let is_root = |known: &Certificate| {
            known.spki() == next.root().spki() && known.subject() == next.root().subject()
        };
        if (lists.in_use()).any(|(_, issuer)| issuer.certificates.last().is_some_and(is_root)) {
            return Ok(None);
        }
        let label = next.root().label();
        let mut roots = Entry::read_all(session, ROOTS)?.into_iter();
        let Some(mut root) = roots.find(|it| it.has(ANNOUNCED) && is_root(it.certificate())) else {
            return Err(Error::invalid(format!(
                "the fleet does not know the root {label}; `weftls ca link` and `weftls ca announce` come first"
            )));
        };
        let ready = (root.get::<u64>(ANNOUNCED).unwrap_or(0)).saturating_add(notice.as_secs());
        if self.now().as_secs() < ready {
            let ready = text::time(UnixTime::since_unix_epoch(Duration::from_secs(ready)));
            return Err(Error::invalid(format!(
                "the root {label} may not have reached everyone; wait until {ready}, or give a shorter --notice"
            )));
        }
        root.set(ANNOUNCED, None::<u64>);
        Ok(Some(root.put(ROOTS, entry_name(root.certificate()))))
    }

    /// Makes `next` the one issuer in `lists` that has not been replaced.
    fn succeed(&self, lists: &mut Lists, next: &Self) -> Result<Vec<Change>, Error> {
        let is_next = |issuer: &Entry| issuer.certificate().spki() == next.certificate().spki();
        match lists.issuers.iter().find(|issuer| is_next(issuer)) {
            Some(known) if known.has(REPLACED) => {
                let cause = "that key was replaced in an earlier rotation; make a new CA for this";
                return Err(Error::invalid(cause).at(next.path.display()));
            }
            // Another replica has rotated, or an earlier attempt was cut short.
            Some(_) if lists.issuers[0].has(REPLACED) => return Ok(Vec::new()),
            Some(_) => {}
            None if lists.issuers[0].has(REPLACED) => {
                let cause = "another rotation has replaced its key; first rotate it to the same CA";
                return Err(Error::invalid(cause).at(self.path.display()));
            }
            None => lists.issuers.push(Entry::of(next.chain())),
        }
        lists.issuers[0].set(REPLACED, Some(self.now().as_secs()));
        Ok(vec![
            put_link(&self.authority.link_issuer(next.certificate())?),
            put_issuer(&Entry::of(next.chain())),
            put_issuer(&lists.issuers[0]),
        ])
    }

    /// `ca.crt` goes last, since it says which key counts.
    fn stage_successor(&self, next: &Self) -> Result<Vec<Staged>, Error> {
        let stage = |name: &str, contents: &[u8], access| {
            Staged::new(&self.path.join(name), contents, access, Existing::Replace)
        };
        let key = file::read(next.path.join("ca.key"))?;
        let mut files = vec![stage("ca.key", &key, Access::Secret)?];
        if let Ok(cache) = file::read(next.path.join("ca.key.cache")) {
            files.push(stage("ca.key.cache", &cache, Access::Public)?);
        }
        files.push(stage(
            "ca.crt",
            to_pem(next.chain()).as_bytes(),
            Access::Public,
        )?);
        Ok(files)
    }

    /// Copies the key as it is stored, with its chain, to where `directory` keeps such.
    fn keep_key_in(&self, directory: &Path) -> Result<(), Error> {
        let key = kept_key(directory, self.certificate());
        files::create_folder(directory, "keys")?;
        file::replace(key.with_extension("crt"), to_pem(self.chain()))?;
        if !key.exists() {
            if let Ok(cache) = file::read(self.path.join("ca.key.cache")) {
                file::replace(key.with_extension("key.cache"), cache)?;
            }
            file::create_secret(&key, file::read(self.path.join("ca.key"))?)?;
            files::give_to_owner(&key, directory);
        }
        Ok(())
    }
}

impl Lists {
    /// The issuer that was replaced last, if that came with a notice and it has not been retired.
    pub(super) fn predecessor(&self) -> Option<&Entry> {
        let replaced = self.issuers.iter().filter(|issuer| issuer.has(REPLACED));
        let last =
            replaced.max_by_key(|issuer| (issuer.get::<u64>(REPLACED), !issuer.has(NOTICE)))?;
        Some(last).filter(|last| last.has(NOTICE) && !last.has(RETIRED))
    }

    /// That issuer, for as long as what it issued during the notice may be in use. After that, or
    /// if the notice is off because it has been revoked, only a thief has news from it.
    pub(super) fn recent_predecessor(&self, uptime: &Uptime, terms: &Terms) -> Option<&Entry> {
        let old = self.predecessor().filter(|_| terms.notice)?;
        let in_use = terms.lifetime.saturating_add(terms.grace);
        (uptime.since(old.get(NOTICE_FROM)?) <= in_use.saturating_add(MAX_NOTICE)).then_some(old)
    }
}

/// When the last certificate of a replaced key expires, unless all have. Time that the service has
/// not seen pass does not count.
fn last_expiry(
    session: &dyn Session,
    lists: &Lists,
    now: UnixTime,
) -> Result<Option<UnixTime>, Error> {
    let replaced = lists.in_use().filter(|(_, issuer)| issuer.has(REPLACED));
    let replaced: Vec<_> = replaced.map(|(_, it)| it.certificate()).collect();
    let (uptime, mut last) = (Uptime::read_at(session, now.as_secs())?, None);
    let has_expired = |record: &Entry| {
        let leaf = record.certificate();
        let is_served_out = |issued| issuing::lifetime(leaf) < uptime.since(issued);
        leaf.not_after().as_secs() < uptime.without_gaps(now.as_secs())
            || leaf.not_after() < now && record.get(COUNT).is_some_and(is_served_out)
    };
    records::visit(session, &session.names(ISSUED)?, |_, entry| {
        if let Ok(leaf) = entry.as_ref().map(Entry::certificate)
            && !leaf.is_service()
            && !leaf.is_self_signed()
            && !entry.as_ref().is_ok_and(has_expired)
            && replaced.iter().any(|it| leaf.looks_issued_by(it))
        {
            last = last.max(Some(leaf.not_after()));
        }
    })?;
    Ok(last)
}

fn put_issuer(issuer: &Entry) -> Change {
    issuer.put(ISSUERS, key_name(issuer.certificate()) + ".crt")
}

fn put_link(link: &Certificate) -> Change {
    Entry::of(std::slice::from_ref(link)).put(LINKS, entry_name(link))
}

/// The field of an issuer that has a successor.
pub(super) const REPLACED: &str = "replaced";
/// The fields of such an issuer that say for how many seconds it goes on issuing, and from which count.
const NOTICE: &str = "notice";
const NOTICE_FROM: &str = "notice-from";
/// Twice the longest time between two fetches of a host of 0.1.1.
const MAX_NOTICE: Duration = Duration::from_secs(10 * 60);
