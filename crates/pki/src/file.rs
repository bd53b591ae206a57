//! Bounded reads and atomic writes, with errors that name the file.
//!
//! A write goes to a temporary file in the same directory, reaches the disk, and only then takes
//! its name. So a reader, a crash or a full disk never meets half a file.

use std::fs::{self, File};
use std::io::{self, Read, Write};
#[cfg(unix)]
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};
use zeroize::Zeroizing;

use crate::{Error, ErrorKind};

/// Reads a whole file of at most 16 MiB. The contents are wiped when dropped.
pub fn read(path: impl AsRef<Path>) -> Result<Zeroizing<Vec<u8>>, Error> {
    let path = path.as_ref();
    let failed = |cause| Error::io("read", path, cause);
    let file = File::open(path).map_err(failed)?;
    // A buffer that grew would leave a copy of a key behind. A pipe reports no length, so
    // the buffer always starts with room for any key.
    let length = file.metadata().map_err(failed)?.len().min(MAX_SIZE as u64) as usize;
    let mut contents = Zeroizing::new(Vec::with_capacity(length.max(32 << 10) + 1));
    let mut bounded = file.take(MAX_SIZE as u64 + 1);
    bounded.read_to_end(&mut contents).map_err(failed)?;
    check_size(&path.display().to_string(), contents.len())?;
    Ok(contents)
}

/// The text of a file, which is UTF-8 unless a byte-order mark says otherwise. It is wiped when
/// dropped.
pub fn to_text(bytes: &[u8]) -> Zeroizing<String> {
    Zeroizing::new(encoding_rs::UTF_8.decode(bytes).0.into_owned())
}

/// Writes a new file. Fails if `path` exists.
pub fn create(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<(), Error> {
    Staged::new(
        path.as_ref(),
        contents.as_ref(),
        Access::Public,
        Existing::Refuse,
    )?
    .commit()
}

/// Writes a new file that only its owner can read. Fails if `path` exists.
pub fn create_secret(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<(), Error> {
    Staged::new(
        path.as_ref(),
        contents.as_ref(),
        Access::Secret,
        Existing::Refuse,
    )?
    .commit()
}

/// Writes a file that may exist. If it does, its mode and owner stay, and so does a link to it.
///
/// Fails on a symbolic link that belongs neither to this user nor to the owner of its target.
pub fn replace(path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<(), Error> {
    Staged::new(
        path.as_ref(),
        contents.as_ref(),
        Access::Public,
        Existing::Replace,
    )?
    .commit()
}

/// Who may read a new file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Whoever the umask allows.
    Public,
    /// Its owner, and a group with which the file that it replaces was shared.
    Secret,
}

/// What to do about a file that is in the way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Existing {
    /// Fail, and leave it as it is.
    Refuse,
    /// Replace it atomically.
    Replace,
}

/// Contents that are on the disk but not yet under their name. Staging a set of files before
/// committing any keeps a full disk from leaving part of the set.
#[derive(Debug)]
pub struct Staged {
    temporary: TempPath,
    path: PathBuf,
    existing: Existing,
}

impl Staged {
    /// Writes `contents` beside `path`.
    pub fn new(
        path: &Path,
        contents: &[u8],
        access: Access,
        existing: Existing,
    ) -> Result<Self, Error> {
        if existing == Existing::Refuse {
            check_absent(path)?;
        }
        let failed = |cause| Error::io("write", path, cause);
        let target = follow_links(path).map_err(failed)?;
        let temporary = write_beside(&target, contents, access).map_err(failed)?;
        Ok(Self {
            temporary: temporary.into_temp_path(),
            path: target,
            existing,
        })
    }

    /// Gives it its name.
    pub fn commit(self) -> Result<(), Error> {
        let directory = parent(&self.path).to_owned();
        self.rename()?;
        sync_directory(&directory);
        Ok(())
    }

    /// Gives it its name, which a crash can undo until [`sync_directory`] has been called.
    pub fn rename(self) -> Result<(), Error> {
        let renamed = match self.existing {
            Existing::Refuse => self.temporary.persist_noclobber(&self.path),
            Existing::Replace => self.temporary.persist(&self.path),
        };
        renamed.map_err(|failure| match failure.error.kind() {
            io::ErrorKind::AlreadyExists => exists(&self.path),
            _ => Error::io("write", &self.path, failure.error),
        })
    }
}

/// Makes the names in a directory last. A failure is ignored, since some file systems cannot.
pub fn sync_directory(path: &Path) {
    let _ = File::open(path).and_then(|directory| directory.sync_all());
}

/// The file that `path` stands for, or `path` itself if there is none.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    const MAX_LINKS: usize = 40;
    let (mut target, mut links) = (path.to_owned(), Vec::new());
    while let Ok(found) = target.symlink_metadata() {
        if !found.is_symlink() {
            // Otherwise a user who can write to a service's directory could plant a link there,
            // and have us overwrite a file that they cannot, such as the CA's key.
            #[cfg(unix)]
            let trusted = [found.uid(), rustix::process::geteuid().as_raw()];
            #[cfg(unix)]
            if let Some(owner) =
                (links.iter().map(MetadataExt::uid)).find(|uid| !trusted.contains(uid))
            {
                let cause = format!("user {owner} has linked it to a file that is not theirs");
                return Err(io::Error::new(io::ErrorKind::PermissionDenied, cause));
            }
            return Ok(target);
        }
        if links.len() == MAX_LINKS {
            return Err(io::Error::other("too many levels of symbolic links"));
        }
        links.push(found);
        target = parent(&target).join(fs::read_link(&target)?);
    }
    Ok(path.to_owned())
}

fn write_beside(path: &Path, contents: &[u8], access: Access) -> io::Result<NamedTempFile> {
    let old = fs::metadata(path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut builder = tempfile::Builder::new();
    // Opening it here keeps the temporary name out of the error.
    let mut temporary = builder.prefix(".weftls-").make_in(parent(path), |path| {
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(
            &mut options,
            if access == Access::Secret || old.is_some() {
                0o600
            } else {
                0o644
            },
        );
        options.write(true).create_new(true).open(path)
    })?;
    #[cfg(unix)]
    if let Some(old) = old {
        let mask = match access {
            Access::Public => 0o777,
            // A key that was shared with one group and nobody else was shared on purpose.
            Access::Secret if old.mode() & 0o007 == 0 => 0o660,
            Access::Secret => 0o600,
        };
        let mode = old.mode() & mask;
        // The group matters only if it has other rights than everyone else.
        if let Err(cause) = fchown(&temporary, None, Some(old.gid()))
            && (mode >> 3) & 0o7 != mode & 0o7
            && temporary.as_file().metadata()?.gid() != old.gid()
        {
            let message = format!("its group {} cannot be kept: {cause}", old.gid());
            return Err(io::Error::new(cause.kind(), message));
        }
        // Only root can give a file away, and anyone else would have owned a new one anyway.
        let _ = fchown(&temporary, Some(old.uid()), None);
        let permissions = fs::Permissions::from_mode(mode);
        temporary.as_file().set_permissions(permissions)?;
    }
    temporary.as_file_mut().write_all(contents)?;
    temporary.as_file().sync_all()?;
    Ok(temporary)
}

/// Names a set of files, in order, while no other process names any in their directories.
pub fn commit_all(files: Vec<Staged>) -> Result<(), Error> {
    check_distinct(&files)?;
    let _held = lock_directories(&files);
    files.into_iter().try_for_each(Staged::commit)
}

/// Waits for the directories that `files` go to. Where those cannot be locked, each file is still
/// atomic.
pub fn lock_directories(files: &[Staged]) -> Vec<File> {
    // Each once and in one order, so that no two callers wait for each other.
    let directories: std::collections::BTreeSet<PathBuf> = (files.iter())
        .filter_map(|file| fs::canonicalize(parent(&file.path)).ok())
        .collect();
    (directories.iter().filter_map(|path| File::open(path).ok()))
        .filter(|directory| directory.lock().is_ok())
        .collect()
}

/// Links can lead two names to one file, where the second write would undo the first.
pub fn check_distinct(files: &[Staged]) -> Result<(), Error> {
    let mut seen = Vec::new();
    for file in files {
        let real = fs::canonicalize(&file.path).unwrap_or_else(|_| file.path.clone());
        if seen.contains(&real) {
            let cause = "links lead two of the new files here; give each a file of its own";
            return Err(Error::invalid(cause).at(real.display()));
        }
        seen.push(real);
    }
    Ok(())
}

/// Makes it, and those above it.
pub fn create_directory(path: &Path) -> Result<(), Error> {
    fs::create_dir_all(path).map_err(|cause| Error::io("create", path, cause))
}

/// Fails if anything has that name.
pub fn check_absent(path: &Path) -> Result<(), Error> {
    match path.symlink_metadata() {
        Ok(_) => Err(exists(path)),
        Err(_) => Ok(()),
    }
}

/// Fails if a file of that size could not be read back.
pub fn check_size(name: &str, size: usize) -> Result<(), Error> {
    if size > MAX_SIZE {
        let message = format!("{name}: larger than the limit of {} MiB", MAX_SIZE >> 20);
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    Ok(())
}

fn exists(path: &Path) -> Error {
    Error::new(
        ErrorKind::Io(io::ErrorKind::AlreadyExists),
        format!("{} already exists and was left as it is", path.display()),
    )
}

fn parent(path: &Path) -> &Path {
    match path.parent() {
        Some(parent) if parent != Path::new("") => parent,
        _ => Path::new("."),
    }
}

const MAX_SIZE: usize = 16 << 20;
