//! Moving a directory's records into another store.
//!
//! A CA that runs on the wrong records forgets its revocations. So both ends are marked: the store
//! says that it has the CA, and the directory that its own records no longer count.

use std::collections::HashSet;
use std::path::Path;

use weftls_pki::issue::text;
use weftls_pki::online::{self, RevocationList};
use weftls_pki::{Certificate, Error, file};

use super::entry::Entry;
use super::files::{Files, MOVED};
use super::store::{BARS, BATCH, Change, FOLDERS, FORMAT, GRACE, ISSUED, ISSUERS, LISTS, Lock};
use super::store::{REVOCATIONS, REVOKED, REVOKED_KEYS, Session, TOKENS, TOP, UPTIME};
use super::{CaDirectory, Options, VERSION, is_upgraded, key_name, records};

impl CaDirectory {
    /// Adds every record in `path` to the store of `options`, and returns how many certificates
    /// that was. From then on the directory works only with that store. Nothing in the store is
    /// undone, so this can be run again if it is cut short.
    pub fn migrate(path: impl AsRef<Path>, options: Options) -> Result<usize, Error> {
        let mut ca = Self::load(path.as_ref(), options)?;
        ca.follow_alias()?;
        if ca.is_in_store()? && ca.marker() == Some(DONE) {
            let cause = "the store already has this CA's records, and nothing was copied";
            return Err(Error::invalid(cause));
        }
        ca.check_not_moved()?;
        let files = Files::new(&ca.path);
        let source = files.hold(Lock::Revoke)?;
        file::replace(ca.path.join(MOVED), BEGUN)?;
        ca.copy_in(&source)?;
        for issuer in ca.lists(&source)?.issuers {
            ca.add_alias(issuer.certificate())?;
        }
        ca.refresh_crl(None)?;
        file::replace(ca.path.join(MOVED), DONE)?;
        Ok(source.names(ISSUED)?.len())
    }

    /// Fails unless the key in `path` belongs to the CA that the store of `options` knows as `name`.
    /// The first key to ask gives its CA that name.
    pub fn claim_name(path: &Path, options: Options, name: &str) -> Result<(), Error> {
        let mut ca = Self::load(path, options)?;
        ca.follow_alias()?;
        let place = hex::encode(online::sha256(format!("name {name}").as_bytes()));
        let session = ca.store.begin(&place, Lock::Revoke)?;
        match session.read(TOP, ALIAS)? {
            None => session.commit(vec![Change::put(TOP, ALIAS, ca.id.clone())]),
            Some(id) if text::decode(&id).trim() == ca.id => Ok(()),
            Some(_) => Err(Error::invalid(format!(
                "the CA \"{}\" in the store has never had this key, so this would be a separate \
                 CA; first run `weftls ca rotate` to it on a replica of that CA",
                text::escape(name)
            ))
            .at(path.display())),
        }
    }

    /// Makes sure that the store is the one with this CA's records.
    pub(super) fn attach(&mut self) -> Result<(), Error> {
        self.follow_alias()?;
        if self.marker() == Some(DONE) && self.is_in_store()? {
            return Ok(());
        }
        let files = Files::new(&self.path);
        // A directory may be read-only, and then nobody else writes to it either.
        let source = (files.hold(Lock::Revoke)).or_else(|_| files.hold(Lock::None))?;
        let refuse = |cause: &str| Err(Error::invalid(cause).at(self.path.display()));
        let lacking = "it has records that the store lacks; `weftls ca migrate` moves them";
        match (self.is_in_store()?, self.marker()) {
            (_, Some(BEGUN)) => return refuse(lacking),
            // Another replica that shares the directory has been quicker.
            (true, Some(_)) => return Ok(()),
            (true, None) if self.knows_more_than_store(&source)? => return refuse(lacking),
            (true, None) => {}
            (false, _) => {
                self.check_not_moved()?;
                for folder in [ISSUED, REVOKED, TOKENS, BARS, ISSUERS] {
                    if !source.names(folder)?.is_empty() {
                        return refuse(lacking);
                    }
                }
                if source.stamp(TOP, LISTS)?.is_none() {
                    return refuse(
                        "the store does not have this CA, and with no ca.crl this may be a mere \
                         copy of its key; first run `weftls ca migrate` where the records are",
                    );
                }
                self.copy_in(&source)?;
            }
        }
        let _ = file::replace(self.path.join(MOVED), DONE);
        Ok(())
    }

    /// Lets a directory that has only `issuer`'s key and certificate find this CA in the store.
    pub(super) fn add_alias(&self, issuer: &Certificate) -> Result<(), Error> {
        let name = key_name(issuer);
        if self.options.store.is_none() || name == self.id {
            return Ok(());
        }
        let alias = Change::put(TOP, ALIAS, self.id.clone());
        self.store.begin(&name, Lock::Revoke)?.commit(vec![alias])
    }

    fn follow_alias(&mut self) -> Result<(), Error> {
        let alias = self.begin(Lock::None)?.read(TOP, ALIAS)?;
        if let Some(id) = alias {
            self.id = text::decode(&id).to_string();
        }
        Ok(())
    }

    /// Whether the directory has a revoked key, or a certificate that still matters, which the store
    /// lacks. A replica's copy from before the move has neither.
    fn knows_more_than_store(&self, source: &dyn Session) -> Result<bool, Error> {
        let target = self.begin(Lock::None)?;
        if !missing(source, &*target, REVOKED_KEYS)?.is_empty() {
            return Ok(true);
        }
        let (ours, theirs) = (
            self.lists_as_far_as_readable(source)?,
            self.lists(&*target)?,
        );
        let mut names = missing(source, &*target, ISSUED)?;
        for serial in ours.revoked.keys() {
            let lacks_key = ours.keys.contains_key(serial) && !theirs.keys.contains_key(serial);
            if lacks_key || !theirs.revoked.contains_key(serial) {
                names.push(records::name(serial));
            }
        }
        let (now, mut found) = (self.now(), !theirs.ledger.includes(&ours.ledger));
        let matters = |entry: Entry| now <= entry.certificate().not_after();
        records::visit(source, &names, |_, entry| found |= entry.is_ok_and(matters))?;
        Ok(found)
    }

    /// Adds what the store lacks, and replaces nothing.
    fn copy_in(&self, source: &dyn Session) -> Result<(), Error> {
        let copy = |folder: &'static str, names: &[String]| {
            let (target, mut changes) = (self.begin(Lock::Revoke)?, Vec::new());
            let present = target.read_many(folder, names)?;
            for (name, contents) in source.read_many(folder, names)? {
                if present.iter().all(|(known, _)| *known != name) {
                    changes.push(Change::put(folder, name, contents?));
                }
            }
            target.commit(changes)
        };
        for folder in FOLDERS {
            (source.names(folder)?.chunks(BATCH)).try_for_each(|it| copy(folder, it))?;
        }
        copy(TOP, &[GRACE.into(), UPTIME.into()])?;

        // The lists of both stand side by side, until the next signing makes one of them.
        let (target, mut lists, mut revocations) =
            (self.begin(Lock::Revoke)?, Vec::new(), Vec::new());
        for session in [&*target, source] {
            revocations.extend(session.read(TOP, REVOCATIONS)?);
            if let Some(bytes) = session.read(TOP, LISTS)? {
                lists.extend(RevocationList::all_in(&session.place(TOP, LISTS), &bytes)?);
            }
        }
        lists.dedup();
        let text: String = lists.iter().map(RevocationList::to_pem).collect();
        let mut changes = Vec::from_iter((!text.is_empty()).then(|| Change::put(TOP, LISTS, text)));
        changes.push(Change::put(TOP, REVOCATIONS, revocations.join(&b'\n')));
        if target.stamp(TOP, FORMAT)?.is_none() {
            changes.push(Change::put(TOP, FORMAT, format!("{VERSION}\n")));
        }
        target.commit(changes)
    }

    fn is_in_store(&self) -> Result<bool, Error> {
        let session = self.begin(Lock::None)?;
        let Some(version) = session.read(TOP, FORMAT)? else {
            return Ok(false);
        };
        is_upgraded(&version).map_err(|error| error.at(session.place(TOP, FORMAT)))?;
        Ok(true)
    }

    fn check_not_moved(&self) -> Result<(), Error> {
        match self.marker() {
            Some(DONE) => Err(Error::invalid(format!(
                "the records of {} were moved to a database, but not to this one; if that is lost, \
                 removing {} goes back to the directory's older records",
                self.path.display(),
                self.path.join(MOVED).display()
            ))),
            _ => Ok(()),
        }
    }

    fn marker(&self) -> Option<&'static str> {
        let marker = file::read(self.path.join(MOVED)).ok()?;
        let has_begun = text::decode(&marker).trim() == BEGUN.trim();
        Some(if has_begun { BEGUN } else { DONE })
    }
}

/// The names in a folder of `source` that `target` lacks.
fn missing(source: &dyn Session, target: &dyn Session, folder: &str) -> Result<Vec<String>, Error> {
    let mut names = source.names(folder)?;
    if !names.is_empty() {
        let present: HashSet<_> = target.names(folder)?.into_iter().collect();
        names.retain(|name| !present.contains(name));
    }
    Ok(names)
}

/// Under the hash of a name, or of a key that a rotation brought: the id of the CA that has it.
const ALIAS: &str = "alias";
const BEGUN: &str =
    "The records are being moved. If that was cut short, run `weftls ca migrate` again.\n";
const DONE: &str = "The records are in a database. Give every `weftls ca` command --store.\n";
