//! The files that `weftls lula` reads and writes.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use aws_lc_rs::digest;
use weftls_lula::{Options, SigningKey};
use weftls_pki::{Passphrase, PrivateKey, file};
use zeroize::Zeroizing;

use crate::console::print;
use crate::values::usage;

/// The largest message that is held in memory.
const MAX_WHOLE: u64 = 1 << 30;

/// A message that has been opened.
pub(super) struct Input {
    name: String,
    reader: Box<dyn Read>,
    /// Zero for a pipe.
    known_len: u64,
}

impl Input {
    pub(super) fn open(path: &Path) -> anyhow::Result<Self> {
        let Some(path) = named(path) else {
            return Ok(Self {
                name: "standard input".into(),
                reader: Box::new(io::stdin()),
                known_len: 0,
            });
        };
        let opened = File::open(path).and_then(|file| {
            Ok(Self {
                name: path.display().to_string(),
                known_len: file.metadata()?.len(),
                reader: Box::new(file),
            })
        });
        opened.with_context(|| format!("cannot read {}", path.display()))
    }

    /// A private copy, because signing reads the message twice and it must not change in between.
    pub(super) fn whole(self) -> anyhow::Result<Vec<u8>> {
        let read = || {
            let mut message = Vec::new();
            if self.known_len <= MAX_WHOLE {
                message.try_reserve_exact(self.known_len as usize)?;
                if self.reader.take(MAX_WHOLE + 1).read_to_end(&mut message)? as u64 <= MAX_WHOLE {
                    return Ok(message);
                }
            }
            Err(io::Error::other("more than 1 GiB needs --prehash"))
        };
        read().with_context(|| format!("cannot read {}", self.name))
    }

    pub(super) fn sha256(self) -> anyhow::Result<[u8; 32]> {
        let mut hash = digest::Context::new(&digest::SHA256);
        self.for_each_piece(|piece| hash.update(piece))?;
        Ok(hash.finish().as_ref().try_into().expect("it has 32 bytes"))
    }

    pub(super) fn for_each_piece(mut self, mut take: impl FnMut(&[u8])) -> anyhow::Result<()> {
        let mut buffer = vec![0; 1 << 16];
        loop {
            match self.reader.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Ok(len) => take(&buffer[..len]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error).context(format!("cannot read {}", self.name)),
            }
        }
    }
}

/// The path, unless it stands for standard input or output.
pub(super) fn named(path: &Path) -> Option<&Path> {
    (path != Path::new("-")).then_some(path)
}

/// Writes raw bytes to standard output, to a pipe or device, or atomically to a file.
pub(super) fn write(path: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    match named(path) {
        None if io::stdout().is_terminal() => bail!("not writing raw bytes to a terminal"),
        None => print(bytes),
        Some(path) if fs::metadata(path).is_ok_and(|found| !found.is_file()) => {
            fs::write(path, bytes).with_context(|| format!("cannot write {}", path.display()))
        }
        Some(path) => Ok(file::replace(path, bytes)?),
    }
}

/// The passphrase of a private key, if it has one.
#[derive(clap::Args)]
pub(super) struct Lock {
    /// The file whose first line is the passphrase of the private key
    #[arg(long, env = "WEFTLS_LULA_PASSPHRASE_FILE", value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
}

impl Lock {
    pub(super) fn read_key(&self, path: &Path, options: Options) -> anyhow::Result<SigningKey> {
        SigningKey::from_pem(self.open(path)?, options).with_context(|| path.display().to_string())
    }

    /// Also takes the key of a certificate, which may have a cache but does not sign files.
    pub(super) fn read_any_key(&self, path: &Path, options: Options) -> anyhow::Result<SigningKey> {
        let name = path.display().to_string();
        Ok(PrivateKey::lula_from_bytes(
            &name,
            &self.open(path)?,
            options,
        )?)
    }

    pub(super) fn passphrase(&self) -> anyhow::Result<Option<Passphrase>> {
        Ok(self
            .passphrase_file
            .as_ref()
            .map(Passphrase::from_file)
            .transpose()?)
    }

    pub(super) fn flag(&self) -> Flag<'_> {
        ("--passphrase-file", self.passphrase_file.as_deref())
    }

    fn open(&self, path: &Path) -> anyhow::Result<Zeroizing<Vec<u8>>> {
        let name = path.display().to_string();
        Ok(Passphrase::decrypt_lula(
            self.passphrase()?.as_ref(),
            &name,
            file::read(path)?,
        )?)
    }
}

/// Fails now if creating `path` would fail after minutes of work.
pub(super) fn check_creatable(path: &Path) -> anyhow::Result<()> {
    let name = path.display();
    ensure!(
        path.symlink_metadata().is_err(),
        "{name} already exists and was left as it is"
    );
    match tempfile::tempfile_in(folder(path)) {
        Ok(_) => Ok(()),
        // The error's own text names the temporary file.
        Err(error) => bail!("cannot write {name}: {}", error.kind()),
    }
}

/// A flag's name, and the file that it names.
type Flag<'a> = (&'a str, Option<&'a Path>);

/// Refuses to write to a file that has another use too, since that would destroy it.
pub(super) fn check_distinct<'a>(
    read: impl IntoIterator<Item = Flag<'a>>,
    written: impl IntoIterator<Item = Flag<'a>>,
) -> anyhow::Result<()> {
    let resolved = |(flag, path): Flag<'a>| Some((resolve(path?)?, flag));
    let mut seen: HashMap<_, _> = read.into_iter().filter_map(resolved).collect();
    for (path, flag) in written.into_iter().filter_map(resolved) {
        if let Some(other) = seen.insert(path.clone(), flag) {
            let path = path.display();
            return Err(usage(format!(
                "{other} and {flag} are the same file, {path}"
            )));
        }
    }
    Ok(())
}

/// The one name of a regular file, which need not exist yet.
fn resolve(path: &Path) -> Option<PathBuf> {
    match fs::canonicalize(path) {
        Ok(path) => path.is_file().then_some(path),
        Err(_) => Some(fs::canonicalize(folder(path)).ok()?.join(path.file_name()?)),
    }
}

fn folder(path: &Path) -> &Path {
    let parent = path.parent().filter(|parent| *parent != Path::new(""));
    parent.unwrap_or(Path::new("."))
}
