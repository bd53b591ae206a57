//! The resident memory of the processes that live throughout.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::Pid;

use crate::median;
use crate::process::resident_kib;

pub(super) struct Memory {
    watched: Vec<(&'static str, Pid)>,
    /// How far into the run, and the MiB of each process.
    samples: Vec<(Duration, Vec<f64>)>,
}

impl Memory {
    pub(super) fn new(watched: Vec<(&'static str, Pid)>) -> Self {
        let samples = Vec::new();
        Self { watched, samples }
    }

    /// Returns the sum for all processes.
    pub(super) fn sample(&mut self, elapsed: Duration) -> Result<f64> {
        let sizes = self.watched.iter();
        let sizes = sizes.map(|&(name, id)| Ok(resident_kib(id).context(name)? / 1024.0));
        let sizes: Vec<f64> = sizes.collect::<Result<_>>()?;
        let sum = sizes.iter().sum();
        self.samples.push((elapsed, sizes));
        Ok(sum)
    }

    /// Prints the median of each quarter, and compares the last with the second. In the first,
    /// pools fill. If the verifiers' tables were full by half time, the third is compared too.
    pub(super) fn conclude(&self) -> Result<()> {
        let count = self.samples.len();
        let quarters = [0, 1, 2, 3].map(|n| &self.samples[count * n / 4..count * (n + 1) / 4]);
        let were_full = quarters[2][0].0 >= BATCH_LIFE;
        let mut grown = Vec::new();
        println!("MiB resident, by quarter:");
        for (n, (name, _)) in self.watched.iter().enumerate() {
            let typical = quarters.map(|it| median(it.iter().map(|(_, mib)| mib[n]).collect()));
            let [first, second, third, last] = typical;
            println!("{first:7.1}{second:7.1}{third:7.1}{last:7.1}  {name}");
            if last - second > MAX_GROWTH_MIB || were_full && last - third > MAX_LATE_GROWTH_MIB {
                grown.push(*name);
            }
        }
        if !were_full {
            println!("the verifiers' tables were still filling at half time");
        }
        ensure!(grown.is_empty(), "memory grew: {}", grown.join(", "));
        Ok(())
    }
}

/// How long a verifier holds a batch.
const BATCH_LIFE: Duration = Duration::from_secs(20 * 60);
const MAX_GROWTH_MIB: f64 = 4.0;
const MAX_LATE_GROWTH_MIB: f64 = 1.0;
