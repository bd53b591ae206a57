//! The commands that replace an intermediate or a root under a running fleet.

use std::path::PathBuf;
use std::time::Duration;

use weftls_pki::Certificate;

use super::options::Dir;

#[derive(clap::Args)]
pub(super) struct Link {
    #[command(flatten)]
    dir: Dir,
    /// The new root's certificate
    #[arg(long, value_name = "FILE")]
    root: PathBuf,
    /// The file to write, for `weftls ca announce`
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

impl Link {
    pub(super) fn run(self) -> anyhow::Result<String> {
        let root = self.dir.open()?.link(&self.root, &self.out)?.subject();
        Ok(format!(
            "vouched for {root}\nwrote {}\n",
            self.out.display()
        ))
    }
}

#[derive(clap::Args)]
pub(super) struct Announce {
    #[command(flatten)]
    dir: Dir,
    /// The file from `weftls ca link`
    #[arg(long, value_name = "FILE")]
    link: PathBuf,
}

impl Announce {
    pub(super) fn run(self) -> anyhow::Result<String> {
        let root = self.dir.open()?.announce(&self.link)?.subject();
        Ok(format!("the fleet now gets the root {root} too\n"))
    }
}

#[derive(clap::Args)]
pub(super) struct Rotate {
    #[command(flatten)]
    dir: Dir,
    /// The directory of a CA that has issued nothing; its key is copied
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
    /// How long ago a new root must have been announced; `ca serve` also keeps to the old key for this long, up to 10m
    #[arg(long, default_value = "24h", value_name = "DURATION", value_parser = humantime::parse_duration)]
    notice: Duration,
}

impl Rotate {
    pub(super) fn run(self) -> anyhow::Result<String> {
        let issuer = self.dir.open()?.rotate(&self.to, self.notice)?.subject();
        let (dir, to) = (self.dir.dir.display(), self.to.display());
        let later = match self.notice.is_zero() {
            true => "",
            false => {
                "`ca serve` hands out its revocation list at once, and its certificates within ten minutes\n"
            }
        };
        Ok(format!(
            "{dir} now issues as {issuer}\n{later}delete {to} once every replica has rotated\n"
        ))
    }
}

#[derive(clap::Args)]
pub(super) struct Retire {
    #[command(flatten)]
    dir: Dir,
    /// Do not wait until the certificates that those keys signed have expired
    #[arg(long)]
    force: bool,
}

impl Retire {
    pub(super) fn run(self) -> anyhow::Result<String> {
        let retired = self.dir.open()?.retire(self.force)?;
        anyhow::ensure!(!retired.is_empty(), "no rotation has replaced a key");
        let line = |issuer: &Certificate| format!("retired {}\n", issuer.subject());
        Ok(retired.iter().map(line).collect())
    }
}
