//! Storage for the index and the shards. It judges nothing: whatever it returns is untrusted.
//!
//! Every honest writer puts the same bytes at the same offsets, so there are no file locks. Reads
//! copy into private memory, where the bytes cannot change between their check and their use.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use crate::{Error, N, Options, VerifyingKey};

const MAGIC: &[u8; 8] = b"CHS1CACH";
const HEADER_LEN: usize = 64;
const LEVEL_AT: usize = 8;
const ROOT_AT: usize = HEADER_LEN - N;

/// The most that is kept in memory for want of a file. Routes are uniform, so evicting one shard
/// for another would gain nothing.
const MEMORY_LIMIT: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    Write,
}

pub(crate) struct Cache {
    public: VerifyingKey,
    pub(crate) level: usize,
    file: Option<(PathBuf, File)>,
    memory: Mutex<HashMap<usize, Vec<u8>>>,
    /// The first thing that went wrong with the file.
    error: OnceLock<Error>,
}

impl Cache {
    /// Opens the file that `options` names, if it can be this key's, and completes its header.
    ///
    /// The root of `public` is zero while the key is being generated. `is_index` recognises the
    /// key's cache by its index when the header is damaged.
    pub(crate) fn open(
        public: &VerifyingKey,
        options: &Options,
        access: Access,
        is_index: impl Fn(Vec<u8>) -> bool,
    ) -> Self {
        let default_level = public.set.params().default_cache_level;
        let mut cache = Self {
            public: *public,
            level: options.cache_level.unwrap_or(default_level).into(),
            file: None,
            memory: Mutex::default(),
            error: OnceLock::new(),
        };
        if let Some(path) = &options.cache_file
            && let Err(cause) = cache.attach(path, access, is_index)
        {
            cache.error = failure(path, cause).into();
        }
        cache
    }

    fn attach(
        &mut self,
        path: &Path,
        access: Access,
        is_index: impl Fn(Vec<u8>) -> bool,
    ) -> io::Result<()> {
        // Opening a pipe would block, and a device should not be written to.
        if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            return Err(io::Error::other("not a regular file"));
        }
        let mut writable = File::options();
        writable.read(true).write(true).create(true).truncate(false);
        let (file, write_error) = match (access == Access::Write).then(|| writable.open(path)) {
            None => (File::open(path)?, None),
            Some(Ok(file)) => (file, None),
            Some(Err(cause)) => match File::open(path) {
                Ok(file) => (file, Some(cause)),
                Err(_) => return Err(cause),
            },
        };

        let mut found = [0; HEADER_LEN];
        let len = read_at(&file, &mut found, 0)?;
        let found = &found[..len];
        if !self.owns(found) {
            let mut index = vec![0; self.index_len()];
            read_at(&file, &mut index, HEADER_LEN as u64)?;
            if !is_index(index) {
                return Err(io::Error::other(match found.starts_with(MAGIC) {
                    true => "it belongs to another key; delete it or choose another path",
                    false => "not a LULA cache; delete it or choose another path",
                }));
            }
        }
        let highest = self.public.set.params().highest_cache_level;
        if let Some(&level) = found.get(LEVEL_AT)
            && found.starts_with(MAGIC)
            && level <= highest
        {
            self.level = level.into();
        }

        self.file = Some((path.to_owned(), file));
        if let Some(cause) = write_error {
            return Err(cause);
        }
        if access == Access::Write && found != self.header() {
            self.write(&self.header(), 0);
        }
        Ok(())
    }

    /// Whether `found` is this key's header at some level, or the start of one. Either root may
    /// be zero, for a key that is or was being generated.
    fn owns(&self, found: &[u8]) -> bool {
        let expected = self.header();
        let rootless = self.public.root == [0; N] || found.get(ROOT_AT..) == Some(&[0; N]);
        let compared = if rootless { ROOT_AT } else { HEADER_LEN };
        let mut pairs = found.iter().zip(expected).take(compared).enumerate();
        pairs.all(|(at, (&found, expected))| at == LEVEL_AT || found == expected)
    }

    fn header(&self) -> [u8; HEADER_LEN] {
        let mut header = [0; HEADER_LEN];
        header[..LEVEL_AT].copy_from_slice(MAGIC);
        header[LEVEL_AT] = self.level as u8;
        header[16..32].copy_from_slice(&self.public.set.params().label);
        header[32..].copy_from_slice(&self.public.to_bytes());
        header
    }

    pub(crate) fn error(&self) -> Option<&Error> {
        self.error.get()
    }

    /// The length of the file when it is full.
    pub(crate) fn full_len(&self) -> u64 {
        self.shard_offset(self.public.set.params().shards())
    }

    pub(crate) fn index(&self) -> Vec<u8> {
        self.read(self.index_len(), HEADER_LEN as u64)
    }

    pub(crate) fn store_index(&self, index: &[u8]) {
        self.write(index, HEADER_LEN as u64);
    }

    pub(crate) fn shard(&self, number: usize) -> Vec<u8> {
        let kept = self.memory().get(&number).cloned();
        kept.unwrap_or_else(|| self.shard_on_disk(number))
    }

    pub(crate) fn shard_on_disk(&self, number: usize) -> Vec<u8> {
        let len = self.public.set.params().shard_len(self.level);
        self.read(len, self.shard_offset(number))
    }

    pub(crate) fn store_shard(&self, number: usize, shard: &[u8]) {
        let written = self.write(shard, self.shard_offset(number));
        let mut memory = self.memory();
        memory.remove(&number);
        if !written && (memory.len() + 1) * shard.len() <= MEMORY_LIMIT {
            memory.insert(number, shard.to_vec());
        }
    }

    /// Waits for the disk, which may only now report that it is full.
    pub(crate) fn sync(&self) -> Result<(), Error> {
        self.with_file(File::sync_all);
        self.check()
    }

    /// Fails if anything has gone wrong with the file.
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.error().cloned().map_or(Ok(()), Err)
    }

    /// Bytes that are absent or unreadable come back as zeros.
    fn read(&self, len: usize, offset: u64) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.with_file(|file| read_at(file, &mut bytes, offset));
        bytes
    }

    fn write(&self, bytes: &[u8], offset: u64) -> bool {
        self.with_file(|file| file.write_all_at(bytes, offset))
    }

    /// Whether there is a file and `operation` succeeded on it.
    fn with_file<T>(&self, operation: impl FnOnce(&File) -> io::Result<T>) -> bool {
        self.file.as_ref().is_some_and(|(path, file)| {
            let note = |cause| self.error.get_or_init(|| failure(path, cause));
            operation(file).map_err(note).is_ok()
        })
    }

    fn index_len(&self) -> usize {
        self.public.set.params().shards() * N
    }

    fn shard_offset(&self, number: usize) -> u64 {
        let shard_len = self.public.set.params().shard_len(self.level);
        (HEADER_LEN + self.index_len()) as u64 + number as u64 * shard_len as u64
    }

    fn memory(&self) -> MutexGuard<'_, HashMap<usize, Vec<u8>>> {
        weftls_os::sync::lock(&self.memory)
    }
}

pub(crate) fn failure(path: &Path, cause: io::Error) -> Error {
    Error::Cache {
        path: path.to_owned(),
        cause: Arc::new(cause),
    }
}

/// Reads until `buffer` is full or the file ends, and returns how much it read.
fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    let mut len = 0;
    while len < buffer.len() {
        match file.read_at(&mut buffer[len..], offset + len as u64) {
            Ok(0) => break,
            Ok(read) => len += read,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(len)
}
