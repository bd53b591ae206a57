//! How a key spends time and disk. Nothing here changes a signature.

use std::fmt;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread;

use crate::Error;

/// Settings for a [`SigningKey`](crate::SigningKey). None of them changes a signature.
#[derive(Clone, Default)]
#[must_use]
pub struct Options {
    pub(crate) cache_file: Option<PathBuf>,
    pub(crate) cache_level: Option<u8>,
    compute_twice: bool,
    threads: Option<NonZeroUsize>,
    progress: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
}

impl Options {
    /// No cache file, one thread, and every value computed once.
    ///
    /// Without a file, a key keeps its index and up to 4 MiB of shards in memory.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads the cache from this file, and creates, extends and repairs it as needed.
    ///
    /// Any number of processes may share it. A file that is not this key's cache is left alone.
    /// If it cannot be read or written, signing carries on, and
    /// [`SigningKey::cache_error`](crate::SigningKey::cache_error) says why it is slow.
    pub fn cache_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.cache_file = Some(path.into());
        self
    }

    /// The tree level that a new cache stores. An existing file keeps its own.
    ///
    /// Each step up halves the file, and doubles the leaves that every signature recomputes. Q40
    /// allows 0 to 14. At its default of 4 the file has 65 MiB and those leaves are a tenth of the
    /// work. LULA-I has only level 0.
    pub fn cache_level(mut self, level: u8) -> Self {
        self.cache_level = Some(level);
        self
    }

    /// Computes everything twice, and releases or stores nothing unless both results agree.
    ///
    /// A glitch inside a subtree gives a signature that verifies but helps a forger. Turn this on
    /// where someone could induce faults or memory is unreliable. It doubles the time.
    pub fn compute_twice(mut self, enabled: bool) -> Self {
        self.compute_twice = enabled;
        self
    }

    /// The threads that build the index and fill the cache. One signature or shard uses one.
    pub fn threads(mut self, threads: NonZeroUsize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// Calls `report` as the index is built or the cache is filled, from one thread at a time.
    /// It must not use the key.
    pub fn progress(mut self, report: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        self.progress = Some(Arc::new(report));
        self
    }

    /// Runs `compute`, twice if so configured.
    pub(crate) fn checked<T: PartialEq>(
        &self,
        compute: impl Fn() -> Result<T, Error>,
    ) -> Result<T, Error> {
        // Opaque, so that the compiler cannot merge the two runs.
        let run = || std::hint::black_box(&compute as &dyn Fn() -> Result<T, Error>)();
        let first = run()?;
        match self.compute_twice && run()? != first {
            true => Err(Error::Fault),
            false => Ok(first),
        }
    }

    /// Runs `work` on each task, on the configured threads, until one fails.
    pub(crate) fn for_each<T: Send>(
        &self,
        stage: Stage,
        tasks: Vec<T>,
        work: impl Fn(T) -> Result<(), Error> + Sync,
    ) -> Result<(), Error> {
        let progress = Progress {
            stage,
            done: 0,
            total: tasks.len(),
        };
        self.report(progress);
        let threads = self.threads.map_or(1, usize::from).min(tasks.len());
        let shared = Mutex::new((tasks.into_iter(), progress, Ok(())));
        let lock = || weftls_os::sync::lock(&shared);
        let next = || lock().0.next();
        let worker = || {
            while let Some(task) = next() {
                let result = work(task);
                let (tasks, progress, outcome) = &mut *lock();
                if result.is_err() {
                    *tasks = Vec::new().into_iter();
                    *outcome = result;
                } else {
                    progress.done += 1;
                    self.report(*progress);
                }
            }
        };
        thread::scope(|scope| {
            for _ in 1..threads {
                // A thread that cannot start leaves its share to the others.
                let _ = thread::Builder::new().spawn_scoped(scope, worker);
            }
            worker();
        });
        lock().2.clone()
    }

    fn report(&self, progress: Progress) {
        if let Some(report) = &self.progress {
            report(progress);
        }
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("cache_file", &self.cache_file)
            .field("cache_level", &self.cache_level)
            .field("compute_twice", &self.compute_twice)
            .field("threads", &self.threads)
            .finish_non_exhaustive()
    }
}

/// How far a long computation has come. Each stage first reports with nothing done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// What is being computed.
    pub stage: Stage,
    /// The steps finished. All the steps of a stage take about equally long.
    pub done: usize,
    /// The steps in this stage.
    pub total: usize,
}

/// A long computation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// The top tree, for a new key or because the cache does not have it.
    Index,
    /// The shards that the cache is missing.
    Shards,
}
