//! `--exec`: tells another program that the identity directory has changed.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::Command;

/// The command, and what it has been told so far.
pub(super) struct Hook {
    command: Option<String>,
    directory: PathBuf,
    /// The target of the directory's `current` link when the command last succeeded. It is also
    /// kept on disk, or a crash just after a renewal would leave the other program with the old
    /// certificate.
    told: PathBuf,
}

impl Hook {
    pub(super) fn new(command: Option<String>, directory: &Path) -> Self {
        let recorded = fs::read_link(directory.join(TOLD));
        let hook = Self {
            command,
            directory: directory.to_owned(),
            told: recorded.unwrap_or_else(|_| current(directory)),
        };
        if hook.command.is_some() {
            hook.record();
        }
        hook
    }

    pub(super) async fn run_if_changed(&mut self) -> anyhow::Result<()> {
        let current = current(&self.directory);
        let Some(command) = self.command.as_ref().filter(|_| current != self.told) else {
            return Ok(());
        };
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", command]).stdin(Stdio::null());
        shell
            .env("WEFTLS_IDENTITY", &self.directory)
            .process_group(0);
        let mut child = shell.spawn().context("cannot run --exec")?;
        // A command that hangs must not keep the certificate from being renewed.
        let Ok(status) = tokio::time::timeout(PATIENCE, child.wait()).await else {
            if let Some(group) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
                let _ = kill_process_group(group, Signal::KILL);
            }
            bail!("--exec was ended after {} s", PATIENCE.as_secs());
        };
        let status = status?;
        ensure!(status.success(), "--exec failed with {status}");
        self.told = current;
        self.record();
        Ok(())
    }

    /// If the disk is full, the command merely runs once more after a restart.
    fn record(&self) {
        let temporary = self.directory.join(format!("{TOLD}.new"));
        let _ = fs::remove_file(&temporary);
        // A copy that followed links has a folder here, with an old key in it.
        if !self.directory.join(TOLD).is_symlink() {
            let _ = fs::remove_dir_all(self.directory.join(TOLD));
        }
        let _ = fs::create_dir_all(&self.directory)
            .and_then(|()| symlink(&self.told, &temporary))
            .and_then(|()| fs::rename(&temporary, self.directory.join(TOLD)));
    }
}

/// The directory's `current` link has a new target after each change.
fn current(directory: &Path) -> PathBuf {
    fs::read_link(directory.join("current")).unwrap_or_else(|_| "nothing".into())
}

const TOLD: &str = ".exec";
const PATIENCE: Duration = Duration::from_secs(60);
