//! Every one-time key that any process has logged.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::{FallocateFlags, fallocate};

/// For each batch, which of its keys are spent.
#[derive(Default)]
pub(super) struct Ledger(HashMap<String, [bool; 1024]>);

impl Ledger {
    fn enter(&mut self, fields: &str) -> Result<()> {
        let (batch, index) = fields
            .trim_end()
            .split_once(" index=")
            .context("no index")?;
        let keys = self.0.entry(batch.to_owned()).or_insert([false; 1024]);
        let spent = keys
            .get_mut(index.parse::<usize>()?)
            .context("no such key")?;
        ensure!(!*spent, "key {index} of batch {batch} signed twice");
        *spent = true;
        Ok(())
    }

    pub(super) fn keys(&self) -> usize {
        self.0.values().flatten().filter(|spent| **spent).count()
    }

    pub(super) fn batches(&self) -> usize {
        self.0.len()
    }
}

/// The log of one process, read as it grows. Only its end stays on the disk.
pub(super) struct Log {
    file: BufReader<File>,
    unfinished: String,
    keys: u64,
    /// How many it has had from the online CA.
    pub(super) certificates: u64,
    /// How many of nginx's workers a signal has ended.
    pub(super) deaths: u64,
}

impl Log {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        Ok(Self {
            file: BufReader::with_capacity(1 << 16, file),
            unfinished: String::new(),
            keys: 0,
            certificates: 0,
            deaths: 0,
        })
    }

    /// Enters the new keys, and returns how many the process has logged in all.
    pub(super) fn read_into(&mut self, ledger: &mut Ledger) -> Result<u64> {
        // A hole frees the space with no risk to lines that are being written, as truncating has.
        let stale = self.file.stream_position()?.saturating_sub(KEPT_BYTES);
        if stale > 0 {
            let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            fallocate(self.file.get_ref(), hole, 0, stale).context("cannot shorten a log")?;
        }
        let line = &mut self.unfinished;
        while self.file.read_line(line)? > 0 && line.ends_with('\n') {
            if let Some((_, fields)) = line.split_once("one-time key spent batch=") {
                ledger.enter(fields)?;
                self.keys += 1;
            } else {
                self.certificates += u64::from(line.contains("certificate received"));
                self.deaths += u64::from(line.contains("exited on signal"));
            }
            line.clear();
        }
        Ok(self.keys)
    }
}

/// How much of each log is kept from before the present round, as evidence of a failure.
const KEPT_BYTES: u64 = 16 << 20;
