//! `bench instructions`: counts under Valgrind's Callgrind, which a busy machine does not change.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::report::{Report, Row};

mod cases;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Fail if a count is over 3% from that in this file, a table from an earlier run
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
    /// Run the operations, and name each. This is the process that Valgrind starts
    #[arg(long, hide = true)]
    inside: bool,
}

impl Args {
    pub(crate) fn run(self) -> Result<Report> {
        let mut report = Report::default();
        if self.inside {
            cases::run_all()?;
            return Ok(report);
        }
        let read = |path| fs::read_to_string(path).with_context(|| format!("cannot read {path:?}"));
        let earlier = self.against.as_ref().map(read).transpose()?;
        let counts = count_under_valgrind()?;
        if let Some(table) = earlier {
            compare(&counts, &table)?;
        }
        for (name, count) in counts {
            report.push(Row::untimed(name).with("instructions", count));
        }
        report.note(
            "Of the calling thread, on the kernels that Valgrind can run: no SHA-NI or AVX-512.",
        );
        Ok(report)
    }
}

fn count_under_valgrind() -> Result<Vec<(String, u64)>> {
    let folder = tempfile::tempdir()?;
    let output = Command::new("valgrind")
        .args(["--quiet", "--tool=callgrind", "--collect-atstart=no"])
        .args(["--toggle-collect", "--dump-after"].map(|flag| format!("{flag}={}", cases::COUNTED)))
        .arg("--callgrind-out-file=counts")
        .arg(std::env::current_exe()?)
        .args(["bench", "instructions", "--inside"])
        .current_dir(&folder)
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run valgrind")?;
    ensure!(
        output.status.success(),
        "valgrind ended with {}",
        output.status
    );

    let printed = String::from_utf8_lossy(&output.stdout);
    let names = printed
        .lines()
        .filter_map(|line| line.strip_prefix(cases::MARK));
    let calls = names.zip(1..).map(|(name, number)| {
        let dump = folder.path().join(format!("counts.{number}"));
        let count =
            total_in(&dump).context("Callgrind counted nothing; is this binary stripped?")?;
        Ok((name, count))
    });
    let calls = calls.collect::<Result<Vec<_>>>()?;
    let cases = calls.chunk_by(|a, b| a.0 == b.0).map(|calls| {
        let counts = Vec::from_iter(calls.iter().map(|(_, count)| *count));
        (calls[0].0.to_owned(), mean_of_middle_half(counts))
    });
    Ok(cases.collect())
}

fn total_in(dump: &Path) -> Option<u64> {
    let text = fs::read_to_string(dump).ok()?;
    let total = text
        .lines()
        .find_map(|line| line.strip_prefix("totals: "))?;
    total.parse().ok().filter(|total| *total > 0)
}

/// Leaves out the calls that refilled a pool or met an empty one. A median would jump by a whole
/// pass of the hash kernel.
fn mean_of_middle_half(mut counts: Vec<u64>) -> u64 {
    counts.sort_unstable();
    let middle = &counts[counts.len() / 4..counts.len() - counts.len() / 4];
    middle.iter().sum::<u64>() / middle.len() as u64
}

/// A gain fails too, since a stale table would hide a later loss.
fn compare(counts: &[(String, u64)], table: &str) -> Result<()> {
    let changes = counts.iter().filter_map(|(name, count)| {
        let earlier = table.lines().find_map(|line| {
            let mut words = line.split_whitespace();
            words.next().filter(|word| word == name)?;
            words.next()?.parse::<u64>().ok()
        });
        match earlier {
            None => Some(format!("{name} is {count}, and is not in the table")),
            Some(earlier) => (count.abs_diff(earlier) > earlier / 100 * TOLERANCE_PERCENT)
                .then(|| format!("{name} went from {earlier} to {count}")),
        }
    });
    let changes = Vec::from_iter(changes);
    ensure!(changes.is_empty(), "{}", changes.join("; "));
    Ok(())
}

const TOLERANCE_PERCENT: u64 = 3;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_may_move_by_three_percent_either_way() {
        let table = "\u{feff}A CPU\r\nname instructions\r\nsign-seed 7000\r\nsign  1000\r\n";
        let complaint = |name: &str, count| {
            let outcome = compare(&[(name.into(), count)], table);
            outcome.err().map(|error| error.to_string())
        };
        assert_eq!(
            [complaint("sign", 970), complaint("sign", 1030)],
            [None, None]
        );
        assert_eq!(
            complaint("sign", 1031).unwrap(),
            "sign went from 1000 to 1031"
        );
        assert_eq!(
            complaint("sign", 969).unwrap(),
            "sign went from 1000 to 969"
        );
        assert_eq!(
            complaint("new", 5).unwrap(),
            "new is 5, and is not in the table"
        );
    }

    #[test]
    fn outliers_do_not_count() {
        assert_eq!(mean_of_middle_half(vec![900, 10, 0, 20]), 15);
        assert_eq!(mean_of_middle_half(vec![7]), 7);
    }
}
