//! The identity directory, whose files change together or not at all.
//!
//! `tls.crt`, `tls.key`, `ca.crt` and `ca.crl` are links through `current`, which is a link to a
//! folder that is never written again. Renaming a new `current` into place is the only change that
//! a reader, or a restart after a crash, can see.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use weftls_pki::file::{self, Access, Existing, Staged, sync_directory};
use weftls_pki::online::{self, RevocationList};
use weftls_pki::{Algorithm, Certificate, Identity, PrivateKey, Trust};

use super::error::Error;
use super::held::{Held, Trusted};
use crate::wire::Token;

pub(super) struct Directory(PathBuf);

impl Directory {
    pub(super) fn new(path: PathBuf) -> Self {
        Self(path)
    }

    /// Changes whenever any process saves, or a file is written in place. None unless the directory
    /// has the form in which it is saved.
    pub(super) fn stamp(&self) -> Option<Stamp> {
        let written = |name| fs::metadata(self.0.join(name)).ok()?.modified().ok();
        Some(Stamp(self.generation()?, PUBLIC_NAMES.map(written))).filter(|_| self.has_links())
    }

    /// Keeps other processes from changing the directory. Not every file system can.
    pub(super) fn lock(&self, patience: Duration) -> Result<Option<File>, Error> {
        // If this fails then so does saving, which says why.
        let _ = fs::create_dir_all(&self.0);
        // A file of our own, or any user who can read the directory could hold us up.
        let mut options = File::options();
        let options = options.write(true).create(true).truncate(false).mode(0o600);
        let Ok(lock) = options.open(self.0.join(LOCK)) else {
            return Ok(None);
        };
        let started = Instant::now();
        while let Err(TryLockError::WouldBlock) = lock.try_lock() {
            if started.elapsed() > patience {
                let cause = format!("another process keeps {} locked", self.0.display());
                return Err(Error::local(cause));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(Some(lock))
    }

    /// Reads what is there, with no lock. Plain files, as `weftls ca issue` writes, will do.
    pub(super) fn load(&self) -> Result<Option<Held>, Error> {
        // Saving would replace its `ca.crt` and `ca.crl`.
        if self.0.join("ca.key").exists() {
            let cause = "is a CA's directory; give the identity one of its own";
            return Err(Error::local(format!("{} {cause}", self.0.display())));
        }
        loop {
            let before = self.generation();
            let outcome = self.read();
            if self.generation() == before {
                return outcome;
            }
        }
    }

    /// Replaces everything at once. The caller holds the lock.
    pub(super) fn save(&self, held: &Held) -> Result<(), Error> {
        let state = State {
            version: VERSION,
            serial: held.identity.leaf().serial(),
            received_ms: (held.received.duration_since(UNIX_EPOCH))
                .map_or(0, |time| time.as_millis() as u64),
            issuer: hex::encode(held.issuer),
            token: held.token.clone(),
        };
        let state = serde_json::to_vec(&state).map_err(Error::local)?;
        let (chain, key) = (held.identity.chain_pem(), held.key_pem());
        let (roots, lists) = (held.trusted.roots_pem(), held.trusted.lists_pem());
        let has_new_key = !file::read(self.0.join(KEY)).is_ok_and(|old| old == key);
        let saved = self.make_links().and_then(|()| {
            self.swap_in(&[
                (CERTIFICATE, chain.as_bytes()),
                (KEY, &key),
                (ROOTS, roots.as_bytes()),
                (LISTS, lists.as_bytes()),
                (STATE, &state),
            ])
        });
        self.tidy(saved.is_ok() && has_new_key);
        saved
    }

    /// The key to join with under `token`. It is on disk before the token is spent, and stays until
    /// a certificate is, because the CA repeats a lost reply only for the same key.
    pub(super) fn joining_key(
        &self,
        token: &Token,
        algorithm: Algorithm,
    ) -> Result<PrivateKey, Error> {
        let name = format!("{JOINING}{}.key", hex::encode(&token.hash()[..8]));
        let path = self.0.join(name);
        if path.exists() {
            return Ok(PrivateKey::from_file(path)?);
        }
        let key = PrivateKey::generate(algorithm)?;
        fs::create_dir_all(&self.0).map_err(|cause| self.cannot_write(cause))?;
        file::create_secret(path, key.to_pem().as_bytes())?;
        Ok(key)
    }

    fn read(&self) -> Result<Option<Held>, Error> {
        let path = |name| self.0.join(name);
        let is_absent = |name| matches!(path(name).try_exists(), Ok(false));
        if is_absent(CERTIFICATE) && is_absent(KEY) {
            return Ok(None);
        }
        let state = State::read(&path(CURRENT).join(STATE))?;
        let identity = Identity::from_files(path(CERTIFICATE), path(KEY))?;
        let roots = Trust::from_file(path(ROOTS))?.roots().to_vec();
        let mut lists = Vec::new();
        if path(LISTS).metadata().is_ok_and(|file| file.len() > 0) {
            let name = path(LISTS).display().to_string();
            lists = RevocationList::all_in(&name, &file::read(path(LISTS))?)?;
        }

        let leaf = identity.leaf();
        let state = state.filter(|state| state.serial == leaf.serial());
        let token = state.as_ref().and_then(|state| state.token.clone());
        let recorded = state.and_then(|state| {
            let received = UNIX_EPOCH.checked_add(Duration::from_millis(state.received_ms))?;
            Some((received, hex::FromHex::from_hex(state.issuer).ok()?))
        });
        let (received, issuer) = match recorded {
            Some(recorded) => recorded,
            // Something else wrote the certificate.
            None => {
                let above = identity
                    .chain()
                    .iter()
                    .flat_map(|der| Certificate::from_der(der));
                let mut candidates = above.chain(roots.clone());
                let issuer = candidates.find(|ca| online::is_signed_by(leaf, ca));
                let issuer = issuer.ok_or_else(|| {
                    let place = path(CERTIFICATE);
                    Error::local(format!("{}: its issuer is not here", place.display()))
                })?;
                let written = path(CERTIFICATE)
                    .metadata()
                    .and_then(|file| file.modified());
                let received = written.unwrap_or(UNIX_EPOCH).min(SystemTime::now());
                (received, online::key_hash(&issuer))
            }
        };
        Ok(Some(Held {
            identity,
            received,
            issuer,
            token,
            trusted: Trusted::new(roots, lists, None)?,
        }))
    }

    fn generation(&self) -> Option<PathBuf> {
        fs::read_link(self.0.join(CURRENT)).ok()
    }

    fn has_links(&self) -> bool {
        let is_link = |name: &&str| fs::read_link(self.0.join(name)).ok() == Some(target(name));
        PUBLIC_NAMES.iter().all(is_link)
    }

    /// Makes each public name a link through `current`, without changing what it reads as.
    fn make_links(&self) -> Result<(), Error> {
        if fs::symlink_metadata(self.0.join(CURRENT)).is_ok_and(|current| current.is_dir()) {
            (self.remove_copied_current()).map_err(|cause| self.cannot_write(cause))?;
        }
        if self.has_links() {
            return Ok(());
        }
        let mut present = Vec::new();
        for name in PUBLIC_NAMES
            .into_iter()
            .filter(|name| self.0.join(name).exists())
        {
            present.push((name, file::read(self.0.join(name))?));
        }
        if !present.is_empty() {
            let files = present.iter().map(|(name, bytes)| (*name, &bytes[..]));
            self.swap_in(&files.collect::<Vec<_>>())?;
        }
        (PUBLIC_NAMES.iter())
            .try_for_each(|name| self.link(name, &target(name)))
            .map_err(|cause| self.cannot_write(cause))
    }

    /// A copy that followed links has a folder in place of `current`, and no rename replaces that.
    fn remove_copied_current(&self) -> io::Result<()> {
        for path in PUBLIC_NAMES.map(|name| self.0.join(name)) {
            if path.is_symlink() && path.exists() {
                let temporary = self.0.join(unique_name());
                fs::hard_link(fs::canonicalize(&path)?, &temporary)?;
                fs::rename(temporary, path)?;
            }
        }
        fs::rename(self.0.join(CURRENT), self.0.join(unique_name()))
    }

    fn swap_in(&self, files: &[(&str, &[u8])]) -> Result<(), Error> {
        let generation = unique_name();
        let folder = self.0.join(&generation);
        fs::create_dir_all(&folder).map_err(|cause| self.cannot_write(cause))?;
        // Who may read is up to the directory's mode and each file's, and not to the umask of the
        // process that happens to renew. Not every file system has modes.
        let _ = fs::set_permissions(&folder, Permissions::from_mode(0o755));
        for &(name, contents) in files {
            let path = folder.join(name);
            // Starting from the old file keeps its mode and owner, and often saves the write.
            let old = fs::canonicalize(self.0.join(name));
            let (access, existing) = match old.and_then(|old| fs::hard_link(old, &path)) {
                Ok(()) if *file::read(&path)? == contents => continue,
                Ok(()) => (Access::Public, Existing::Replace),
                Err(_) if name == KEY => (Access::Secret, Existing::Refuse),
                Err(_) => (Access::Public, Existing::Refuse),
            };
            Staged::new(&path, contents, access, existing)?.rename()?;
        }
        sync_directory(&folder);
        sync_directory(&self.0);
        let linked = self.link(CURRENT, &generation);
        linked.map_err(|cause| self.cannot_write(cause))?;
        sync_directory(&self.0);
        Ok(())
    }

    fn link(&self, name: &str, target: &Path) -> io::Result<()> {
        let temporary = self.0.join(unique_name());
        fs::create_dir_all(&self.0)?;
        symlink(target, &temporary)?;
        fs::rename(temporary, self.0.join(name))
    }

    /// Removes old keys, and whatever a crash or a full disk has left.
    fn tidy(&self, joined: bool) {
        let current = self.generation();
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let starts = |prefix: &str| name.as_encoded_bytes().starts_with(prefix.as_bytes());
            let is_current = current.as_deref() == Some(Path::new(&name));
            if starts(SCRATCH) && !is_current || starts(JOINING) && joined {
                let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
            }
        }
    }

    fn cannot_write(&self, cause: io::Error) -> Error {
        Error::local(format!("cannot write in {}: {cause}", self.0.display()))
    }
}

/// The target of `current`, and when each file was written.
#[derive(PartialEq)]
pub(super) struct Stamp(PathBuf, [Option<SystemTime>; 4]);

/// What the certificate itself does not say.
#[derive(Deserialize, Serialize)]
struct State {
    version: u32,
    serial: String,
    received_ms: u64,
    issuer: String,
    token: Option<String>,
}

impl State {
    fn read(path: &Path) -> Result<Option<Self>, Error> {
        if !path.exists() {
            return Ok(None);
        }
        let at = |cause: String| Error::local(format!("{}: {cause}", path.display()));
        let damaged = |error: serde_json::Error| at(error.to_string());
        let fields: serde_json::Value =
            serde_json::from_slice(&file::read(path)?).map_err(damaged)?;
        match &fields["version"] {
            version if *version == VERSION => serde_json::from_value(fields).map_err(damaged),
            other => Err(at(format!("version {other} is for another weftls"))),
        }
    }
}

fn target(name: &str) -> PathBuf {
    Path::new(CURRENT).join(name)
}

fn unique_name() -> PathBuf {
    format!("{SCRATCH}{:016x}", fastrand::u64(..)).into()
}

pub(super) const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";
const ROOTS: &str = "ca.crt";
const LISTS: &str = "ca.crl";
const PUBLIC_NAMES: [&str; 4] = [CERTIFICATE, KEY, ROOTS, LISTS];
const STATE: &str = "state.json";
const CURRENT: &str = "current";
const LOCK: &str = ".lock";
const JOINING: &str = ".joining-";
/// Also how `weftls_pki::file` names its temporary files.
const SCRATCH: &str = ".weftls-";
const VERSION: u32 = 1;

#[cfg(test)]
mod tests {
    use super::super::held::tests::{host, root};
    use super::*;

    fn saved() -> (tempfile::TempDir, Directory, Held) {
        let scratch = tempfile::tempdir().unwrap();
        let directory = Directory::new(scratch.path().to_owned());
        let held = host(&root("root"), -1, 1);
        directory.save(&held).unwrap();
        (scratch, directory, held)
    }

    #[test]
    fn a_joining_key_stays_until_a_new_key_is_saved() {
        let (scratch, directory, held) = saved();
        let joining = scratch.path().join(format!("{JOINING}0.key"));
        fs::write(&joining, "").unwrap();
        directory.save(&held).unwrap();
        assert!(joining.exists());

        let (joined, obstacle) = (host(&root("root"), -1, 1), scratch.path().join(LISTS));
        fs::remove_file(&obstacle).unwrap();
        fs::create_dir_all(obstacle.join("full")).unwrap();
        assert!(directory.save(&joined).is_err());
        assert!(joining.exists());

        fs::remove_dir_all(obstacle).unwrap();
        directory.save(&joined).unwrap();
        assert!(!joining.exists());
    }

    #[test]
    fn what_was_saved_is_read_back_and_a_key_alone_is_not_taken_for_nothing() {
        let (scratch, directory, held) = saved();
        let read = directory.load().unwrap().unwrap();
        assert!(read == held && (read.received, &read.token) == (held.received, &held.token));

        fs::write(scratch.path().join(LISTS), "").unwrap();
        assert_eq!(directory.load().unwrap().unwrap().trusted.lists, []);
        for name in [CERTIFICATE, KEY] {
            fs::remove_file(scratch.path().join(name)).unwrap();
            assert!(directory.load().is_err() && directory.stamp().is_none());
            symlink(target(name), scratch.path().join(name)).unwrap();
        }
    }

    #[test]
    fn a_certificate_that_something_else_wrote_has_no_token_on_record() {
        let (scratch, directory, _) = saved();
        let other = host(&root("other"), -1, 1);
        fs::write(scratch.path().join(CERTIFICATE), other.identity.chain_pem()).unwrap();
        fs::write(scratch.path().join(KEY), other.key_pem()).unwrap();
        fs::write(scratch.path().join(ROOTS), other.trusted.roots_pem()).unwrap();
        let read = directory.load().unwrap().unwrap();
        assert_eq!((read.token, read.issuer), (None, other.issuer));
    }

    /// A crash may come between this step and the rest of the save.
    #[test]
    fn making_the_links_changes_nothing_that_a_reader_sees() {
        for has_plain_files in [true, false] {
            let (scratch, directory, held) = saved();
            let path = |name| scratch.path().join(name);
            let generation = fs::canonicalize(path(CURRENT)).unwrap();
            fs::remove_file(path(CURRENT)).unwrap();
            match has_plain_files {
                true => (PUBLIC_NAMES.iter())
                    .for_each(|name| fs::rename(generation.join(name), path(name)).unwrap()),
                false => fs::rename(generation, path(CURRENT)).unwrap(),
            }
            directory.make_links().unwrap();
            assert!(directory.has_links() && directory.load().unwrap() == Some(held));
        }
    }

    /// The CA repeats a lost reply only for the same key.
    #[test]
    fn the_key_for_a_new_token_outlasts_saves_that_bring_no_new_key() {
        let (_scratch, directory, held) = saved();
        let token = Token::generate("ab".repeat(32).parse().unwrap()).unwrap();
        let key = || directory.joining_key(&token, Algorithm::Ed25519).unwrap();
        let first = key();
        directory.save(&held).unwrap();
        assert!(key().public_key() == first.public_key());
        directory.save(&host(&root("other"), -1, 1)).unwrap();
        assert!(key().public_key() != first.public_key());
    }

    #[test]
    fn a_lock_is_not_waited_for_for_ever() {
        let (_scratch, directory, _) = saved();
        let _held = directory.lock(Duration::ZERO).unwrap();
        let error = directory.lock(Duration::ZERO).unwrap_err();
        assert!(error.to_string().contains("locked"));
    }
}
