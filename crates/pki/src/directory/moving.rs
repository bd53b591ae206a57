//! Moving a directory's records into another store.
//!
//! A CA that runs on the wrong records forgets its revocations. So both ends are marked: the store
//! says that it has them all, and the directory that it no longer does.

use std::path::Path;

use super::files::{Files, MOVED};
use super::store::{BARS, BATCH, Change, FOLDERS, GRACE, ISSUED, ISSUERS, LISTS, Lock};
use super::store::{REVOKED, Session, TOKENS, TOP};
use super::{CaDirectory, Options, VERSION, check_version};
use crate::{Error, file};

impl CaDirectory {
    /// Copies every record in `path` to the store of `options`, and returns how many certificates
    /// that was. From then on the directory works only with that store. If this is cut short, it
    /// can be run again.
    #[doc(hidden)]
    pub fn migrate(path: impl AsRef<Path>, options: Options) -> Result<usize, Error> {
        let ca = Self::load(path.as_ref(), options)?;
        if ca.is_in(&*ca.begin(Lock::None)?)? {
            let cause = "the store already has this CA's records, and nothing was copied";
            return Err(Error::invalid(cause));
        }
        ca.check_not_moved()?;
        let files = Files::new(&ca.path);
        let source = files.hold(Lock::Revoke)?;
        file::replace(ca.path.join(MOVED), BEGUN)?;
        ca.copy_in(&source)?;
        file::replace(ca.path.join(MOVED), DONE)?;
        Ok(source.names(ISSUED)?.len())
    }

    /// Makes sure that the store is the one with this CA's records.
    pub(super) fn attach(&self) -> Result<(), Error> {
        if !self.is_in(&*self.begin(Lock::None)?)? {
            let files = Files::new(&self.path);
            // A directory may be read-only, and then nobody else writes to it either.
            let source = files
                .hold(Lock::Revoke)
                .or_else(|_| files.hold(Lock::None))?;
            // Another replica that shares the directory may have been quicker.
            if !self.is_in(&*self.begin(Lock::None)?)? {
                self.check_not_moved()?;
                for folder in [ISSUED, REVOKED, TOKENS, BARS, ISSUERS] {
                    if !source.names(folder)?.is_empty() {
                        let cause =
                            "it has records that the store lacks; `weftls ca migrate` moves them";
                        return Err(Error::invalid(cause).at(self.path.display()));
                    }
                }
                self.copy_in(&source)?;
            }
        }
        if !self.has_moved() {
            let _ = file::replace(self.path.join(MOVED), DONE);
        }
        Ok(())
    }

    /// Stops early if the store turns out to have the CA already, so as to undo nothing there.
    fn copy_in(&self, source: &dyn Session) -> Result<(), Error> {
        let copy = |folder: &'static str, names: &[String], last: Option<Change>| {
            let mut changes = Vec::new();
            for (name, contents) in source.read_many(folder, names)? {
                changes.push(Change::put(folder, name, contents?));
            }
            changes.extend(last);
            let target = self.begin(Lock::Revoke)?;
            match self.is_in(&*target)? {
                true => Ok(()),
                false => target.commit(changes),
            }
        };
        for folder in FOLDERS {
            (source.names(folder)?.chunks(BATCH)).try_for_each(|it| copy(folder, it, None))?;
        }
        let complete = Change::put(TOP, COMPLETE, format!("{VERSION}\n"));
        copy(TOP, &[LISTS.into(), GRACE.into()], Some(complete))
    }

    fn is_in(&self, session: &dyn Session) -> Result<bool, Error> {
        let Some(version) = session.read(TOP, COMPLETE)? else {
            return Ok(false);
        };
        check_version(&version).map_err(|error| error.at(session.place(TOP, COMPLETE)))?;
        Ok(true)
    }

    fn check_not_moved(&self) -> Result<(), Error> {
        match self.has_moved() {
            false => Ok(()),
            true => Err(Error::invalid(format!(
                "the records of {} were moved to a database, but not to this one; if that is lost, \
                 removing {} goes back to the directory's older records",
                self.path.display(),
                self.path.join(MOVED).display()
            ))),
        }
    }

    fn has_moved(&self) -> bool {
        file::read(self.path.join(MOVED)).is_ok_and(|marker| *marker != BEGUN.as_bytes())
    }
}

/// The entry that a store gets last.
const COMPLETE: &str = "version";
const BEGUN: &str =
    "The records are being moved. If that was cut short, run `weftls ca migrate` again.\n";
const DONE: &str = "The records are in a database. Give every `weftls ca` command --store.\n";
