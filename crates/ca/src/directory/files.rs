//! The store that needs no server: each entry is a file in the CA's directory.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use weftls_pki::Error;
use weftls_pki::file::{self, Access, Existing, Staged};

use super::store::{Change, Lock, Session, Store};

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

    fn stamp(&self, folder: &str, name: &str) -> Result<Option<String>, Error> {
        stamp(&self.path.join(folder).join(name))
    }

    /// Leaves out hidden files, which is what unfinished writes are.
    fn names(&self, folder: &str) -> Result<Vec<String>, Error> {
        let path = self.path.join(folder);
        match fs::read_dir(&path).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
            Ok(entries) => Ok((entries.iter())
                .filter(|entry| !entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .filter_map(|entry| entry.file_name().into_string().ok())
                .filter(|name| !name.starts_with('.'))
                .collect()),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            Err(cause) => Err(Error::io("read", &path, cause)),
        }
    }

    fn place(&self, folder: &str, name: &str) -> String {
        weftls_pki::escape(&self.path.join(folder).join(name).display().to_string())
    }

    fn commit(self: Box<Self>, changes: Vec<Change>) -> Result<(), Error> {
        let mut steps = Vec::new();
        for change in changes {
            let path = self.path.join(change.folder).join(change.name);
            let stage = |contents: Vec<u8>| {
                create_folder(self.path, change.folder)?;
                Staged::new(&path, &contents, Access::Public, Existing::Replace)
            };
            steps.push((change.contents.map(stage).transpose()?, path));
        }
        steps.into_iter().try_for_each(|step| match step {
            (Some(staged), _) => staged.commit(),
            (None, path) => remove(&path),
        })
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
        let _ = File::open(directory).and_then(|directory| directory.sync_all());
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

/// Room for the record of as many revocations as a list can hold.
const MAX_ENTRY: u64 = 64 << 20;
/// The file whose presence says that the records are elsewhere.
pub(super) const MOVED: &str = "moved";
