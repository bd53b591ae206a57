//! Filling a cache file ahead of time, and taking stock of one.

use std::io;

use crate::cache::{Access, Cache, failure};
use crate::key::is_whole;
use crate::{Error, SigningKey, Stage};

/// What a cache file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStatus {
    /// See [`Options::cache_level`](crate::Options::cache_level).
    pub level: u8,
    /// The length of the file in bytes once it is full.
    pub full_len: u64,
    /// Whether the file's index leads to the public key.
    pub index_ready: bool,
    /// The shards in a full cache. A signature needs one of them, chosen uniformly.
    pub shards: usize,
    /// The shards that are present and right.
    pub ready: usize,
    /// The shards that hold something else. The rest have not been written.
    pub damaged: usize,
}

impl SigningKey {
    /// Builds every shard that the cache file lacks or has damaged, and returns how many.
    ///
    /// Each is written as it is finished, so an interrupted fill loses almost nothing, and others
    /// can sign from the file meanwhile. A whole Q40 cache takes 4,096 times as long as a
    /// signature without one: see [`Options::threads`](crate::Options::threads).
    pub fn fill(&self) -> Result<usize, Error> {
        self.fill_at_most(usize::MAX)
    }

    /// [`SigningKey::fill`], stopping after `limit` shards.
    pub fn fill_at_most(&self, limit: usize) -> Result<usize, Error> {
        // A new handle, since the file may have been replaced or made writable.
        let cache = self.open_file(Access::Write)?;
        if let (Some(path), Some(wanted)) = (&self.options.cache_file, self.options.cache_level)
            && usize::from(wanted) != cache.level
        {
            let cause = format!("it has level {}; delete it to change that", cache.level);
            return Err(failure(path, io::Error::other(cause)));
        }
        let index = self.index()?;
        if cache.index() != index.level(0) {
            cache.store_index(index.level(0));
        }

        let lacks = |number: &usize, stored: &[u8]| {
            is_blank(stored)
                || self
                    .valid_root(index, *number, cache.level, stored)
                    .is_none()
        };
        let all = 0..self.engine.params.shards();
        let missing = all.filter(|number| lacks(number, &cache.shard_on_disk(*number)));
        let missing = Vec::from_iter(missing.take(limit));
        let count = missing.len();
        self.options.for_each(Stage::Shards, missing, |number| {
            cache.check()?;
            // Another process may have got here first.
            let stored = cache.shard_on_disk(number);
            if lacks(&number, &stored) {
                cache.store_shard(number, &self.rebuild_shard(index, &cache, number, &stored)?);
            }
            Ok(())
        })?;
        cache.sync()?;
        Ok(count)
    }

    /// Checks the whole cache file, without changing it.
    ///
    /// A LULA-I index takes minutes to rebuild. While that is missing, shards count as ready if
    /// they are completely written.
    pub fn cache_status(&self) -> Result<CacheStatus, Error> {
        let params = self.engine.params;
        let cache = self.open_file(Access::Read)?;
        let mut index = self.check_index(cache.index());
        let mut status = CacheStatus {
            level: cache.level as u8,
            full_len: cache.full_len(),
            index_ready: index.is_some(),
            shards: params.shards(),
            ready: 0,
            damaged: 0,
        };
        if index.is_none() && params.shards_are_signed() {
            index = Some(self.rebuild_index(&cache)?);
        }
        for number in 0..params.shards() {
            let shard = cache.shard_on_disk(number);
            if is_blank(&shard) {
                continue;
            }
            let ready = match &index {
                Some(index) => self
                    .valid_root(index, number, cache.level, &shard)
                    .is_some(),
                None => is_whole(&shard),
            };
            status.ready += usize::from(ready);
            status.damaged += usize::from(!ready);
        }
        cache.check()?;
        Ok(status)
    }

    fn open_file(&self, access: Access) -> Result<Cache, Error> {
        self.options.cache_file.as_ref().ok_or(Error::NoCacheFile)?;
        let cache = self.open_cache(access);
        cache.check()?;
        Ok(cache)
    }
}

fn is_blank(bytes: &[u8]) -> bool {
    bytes.iter().fold(0, |seen, byte| seen | byte) == 0
}
