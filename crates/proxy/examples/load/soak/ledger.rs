//! Every one-time key that any process has logged.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, ensure};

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

/// The log of one process, read as it grows.
pub(super) struct Log {
    file: BufReader<File>,
    unfinished: String,
    keys: u64,
}

impl Log {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let file = BufReader::new(File::open(path)?);
        Ok(Self {
            file,
            unfinished: String::new(),
            keys: 0,
        })
    }

    /// Enters the new keys, and returns how many the process has logged in all.
    pub(super) fn read_into(&mut self, ledger: &mut Ledger) -> Result<u64> {
        let line = &mut self.unfinished;
        while self.file.read_line(line)? > 0 && line.ends_with('\n') {
            if let Some((_, fields)) = line.split_once("one-time key spent batch=") {
                ledger.enter(fields)?;
                self.keys += 1;
            }
            line.clear();
        }
        Ok(self.keys)
    }
}
