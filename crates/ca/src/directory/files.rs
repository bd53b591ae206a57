//! The store that needs no server: each entry is a file in the CA's directory.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use weftls_pki::Error;
use weftls_pki::file::{self, Access, Existing, Staged};

use super::parallel;
use super::store::{Change, Found, Lock, REVOKED_KEYS, Session, Store};

#[derive(Debug)]
pub(super) struct Files {
    path: PathBuf,
}

impl Files {
    pub(super) fn new(path: &Path) -> Self {
        let path = path.to_owned();
        Self { path }
    }

    /// Like [`Store::begin`], even if the records have been moved away.
    pub(super) fn hold(&self, lock: Lock) -> Result<Held<'_>, Error> {
        let mut locks = Vec::new();
        if lock == Lock::Spend {
            locks.push(self.lock("lock.tokens", File::lock)?);
        }
        if lock != Lock::None {
            // The system lets new sharers overtake a waiting revoker for ever. So everyone passes
            // through this gate, and a revoker keeps it shut while it waits.
            let _gate = self.lock("lock.gate", File::lock)?;
            locks.push(match lock {
                Lock::Revoke => self.lock("lock", File::lock)?,
                _ => self.lock("lock", File::lock_shared)?,
            });
        }
        Ok(Held {
            path: &self.path,
            _locks: locks,
        })
    }

    fn lock(&self, name: &str, acquire: fn(&File) -> io::Result<()>) -> Result<File, Error> {
        let path = self.path.join(name);
        let mut options = File::options();
        // Whoever can open it can hold up a revocation.
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o660);
        let is_new = !path.exists();
        let created = options.read(true).append(true).create(true).open(&path);
        if is_new {
            give_to_owner(&path, &self.path);
        }
        // The first release left it to whichever user came first. Reading is enough for a lock.
        (created.or_else(|cause| File::open(&path).map_err(|_| cause)))
            .and_then(|lock| acquire(&lock).map(|()| lock))
            .map_err(|cause| Error::io("lock", &path, cause))
    }
}

impl Store for Files {
    fn begin(&self, _ca: &str, lock: Lock) -> Result<Box<dyn Session + '_>, Error> {
        let held = self.hold(lock)?;
        if self.path.join(MOVED).exists() {
            let cause = "its records have been moved to a database; name that with --store";
            return Err(Error::invalid(cause).at(self.path.display()));
        }
        Ok(Box::new(held))
    }
}

pub(super) struct Held<'a> {
    path: &'a Path,
    _locks: Vec<File>,
}

impl Session for Held<'_> {
    fn read(&self, folder: &str, name: &str) -> Result<Option<Vec<u8>>, Error> {
        let path = self.path.join(folder).join(name);
        match metadata(&path)? {
            None => Ok(None),
            Some(found) if found.is_file() => read_if_there(&path, found.len()),
            // Opening a pipe would wait for ever.
            Some(_) => Err(Error::invalid("it is not a regular file").at(path.display())),
        }
    }

    fn read_many(&self, folder: &str, names: &[String]) -> Result<Vec<Found>, Error> {
        let read = |name: &String| Some((name.clone(), self.read(folder, name).transpose()?));
        Ok(parallel::map(names, read).into_iter().flatten().collect())
    }

    fn stamp(&self, folder: &str, name: &str) -> Result<Option<String>, Error> {
        stamp(&self.path.join(folder).join(name))
    }

    /// Leaves out hidden files, which is what unfinished writes are.
    fn names(&self, folder: &str) -> Result<Vec<String>, Error> {
        let path = self.path.join(folder);
        let failed = |cause| Error::io("read", &path, cause);
        let entries = match fs::read_dir(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(failed)?,
        };
        let mut names = Vec::new();
        for entry in entries {
            let entry = entry.map_err(failed)?;
            #[cfg(unix)]
            let inode = std::os::unix::fs::DirEntryExt::ino(&entry);
            #[cfg(not(unix))]
            let inode = 0;
            if let Ok(name) = entry.file_name().into_string()
                && !name.starts_with('.')
                && !entry.file_type().is_ok_and(|kind| kind.is_dir())
            {
                names.push((inode, name));
            }
        }
        // That is roughly their order on the disk, in which they are much quicker to read.
        names.sort_unstable();
        Ok(names.into_iter().map(|(_, name)| name).collect())
    }

    fn place(&self, folder: &str, name: &str) -> String {
        weftls_pki::escape(&self.path.join(folder).join(name).display().to_string())
    }

    fn commit(self: Box<Self>, changes: Vec<Change>) -> Result<(), Error> {
        let path = |change: &Change| self.path.join(change.folder).join(&change.name);
        let stage = |(change, contents): &(&Change, &[u8])| {
            create_folder(self.path, change.folder)?;
            Staged::new(&path(change), contents, Access::Public, Existing::Replace)
        };
        let puts: Vec<_> = (changes.iter())
            .filter_map(|change| Some((change, change.contents.as_deref()?)))
            .collect();
        // Writes that wait for the disk together take little longer than one.
        let staged = parallel::map_in_shares(&puts, puts.len().div_ceil(WRITERS).max(4), stage);
        let mut staged = (staged.into_iter().collect::<Result<Vec<_>, Error>>()?).into_iter();
        // Revoked keys come by the thousand, and their order among themselves does not matter.
        let is_key = |change: &Change| change.folder == REVOKED_KEYS && change.contents.is_some();
        for (place, change) in changes.iter().enumerate() {
            let may_lag = is_key(change) && changes.get(place + 1).is_some_and(is_key);
            match change.contents.as_ref().and_then(|_| staged.next()) {
                Some(file) if may_lag => file.rename()?,
                Some(file) => file.commit()?,
                None => remove(&path(change))?,
            }
        }
        Ok(())
    }
}

pub(super) fn stamp(path: &Path) -> Result<Option<String>, Error> {
    Ok(metadata(path)?.map(|found| {
        let changed = (found.modified().ok())
            .and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        #[cfg(unix)]
        let inode = std::os::unix::fs::MetadataExt::ino(&found);
        #[cfg(not(unix))]
        let inode = 0;
        let changed = changed.unwrap_or_default().as_nanos();
        format!("{} {changed} {inode}", found.len())
    }))
}

pub(super) fn create_folder(directory: &Path, folder: &str) -> Result<(), Error> {
    let path = directory.join(folder);
    if !path.is_dir() {
        file::create_directory(&path)?;
        give_to_owner(&path, directory);
        file::sync_directory(directory);
    }
    Ok(())
}

/// One command run as root must not lock out a service that runs as the owner of the CA's key.
pub(super) fn give_to_owner(path: &Path, directory: &Path) {
    #[cfg(unix)]
    if let Ok(key) = fs::metadata(directory.join("ca.key")) {
        use std::os::unix::fs::{MetadataExt, lchown};
        let _ = lchown(path, Some(key.uid()), Some(key.gid()));
    }
}

pub(super) fn remove(path: &Path) -> Result<(), Error> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
            Err(Error::io("remove", path, cause))
        }
        _ => Ok(()),
    }
}

/// It may have been pruned a moment ago. No entry is secret, so nothing is wiped.
fn read_if_there(path: &Path, length: u64) -> Result<Option<Vec<u8>>, Error> {
    if length > MAX_ENTRY {
        let cause = format!("larger than the limit of {} MiB", MAX_ENTRY >> 20);
        return Err(Error::new(weftls_pki::ErrorKind::TooLarge, cause).at(path.display()));
    }
    let mut contents = Vec::with_capacity(length as usize + 1);
    match File::open(path).and_then(|file| file.take(MAX_ENTRY).read_to_end(&mut contents)) {
        Ok(_) => Ok(Some(contents)),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::io("read", path, cause)),
    }
}

fn metadata(path: &Path) -> Result<Option<fs::Metadata>, Error> {
    match fs::metadata(path) {
        Ok(found) => Ok(Some(found)),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::io("read", path, cause)),
    }
}

const WRITERS: usize = 16;
/// Room for the record of as many revocations as a list can hold.
const MAX_ENTRY: u64 = 64 << 20;
/// The file whose presence says that the records are elsewhere.
pub(super) const MOVED: &str = "moved";
