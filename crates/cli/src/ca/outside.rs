//! The commands that fit a CA under an outside one, or above it.

use std::path::PathBuf;

use weftls_ca::CaDirectory;
use weftls_pki::Certificate;

use super::issuing::made;
use super::limits::Limits;
use super::options::{Dir, Key, Lifetime};
use super::report::wrote;
use crate::wording::note;

#[derive(clap::Args)]
pub(super) struct Request {
    #[command(flatten)]
    dir: Dir,
    /// The intermediate's common name
    #[arg(long)]
    name: String,
    #[command(flatten)]
    key: Key,
    #[command(flatten)]
    limits: Limits,
}

impl Request {
    pub(super) fn run(self) -> anyhow::Result<String> {
        let request = self.key.apply(weftls_pki::Request::new(self.name));
        let request = request.limits(self.limits.into());
        CaDirectory::request(&self.dir.dir, &request, &self.dir.options()?)?;
        Ok(wrote(&self.dir.dir, &["ca.key", "ca.csr"]))
    }
}

#[derive(clap::Args)]
pub(super) struct Install {
    #[command(flatten)]
    dir: Dir,
    /// The outside CA's answer, and the certificates above it; repeatable
    #[arg(long, value_name = "FILE", required = true)]
    cert: Vec<PathBuf>,
}

impl Install {
    pub(super) fn run(self) -> anyhow::Result<String> {
        let ca = CaDirectory::install(&self.dir.dir, &self.cert, self.dir.options()?)?;
        let root = ca.root();
        if !root.is_self_signed() {
            let subject = root.subject();
            note(&format!(
                "no root was given, so peers will trust \"{subject}\" by itself"
            ));
        }
        let is_classical = |above: &&Certificate| !above.algorithm().is_post_quantum();
        if let Some(classical) = ca.chain().iter().find(is_classical) {
            note(&format!(
                "peers need --require pq-kex, because \"{}\" uses {}",
                classical.subject(),
                classical.algorithm()
            ));
        }
        Ok(made(ca.certificate(), None) + &wrote(&self.dir.dir, &["ca.crt"]))
    }
}

#[derive(clap::Args)]
#[command(mut_arg("valid_for", |arg| arg.default_value("5y")))]
#[command(mut_arg("path_length", |arg| arg.default_value("0")))]
pub(super) struct SignIntermediate {
    #[command(flatten)]
    dir: Dir,
    /// The outside CA's request, PEM or DER
    #[arg(long, value_name = "FILE")]
    csr: PathBuf,
    /// The file to write: the new certificate, and those above it
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    lifetime: Lifetime,
    #[command(flatten)]
    limits: Limits,
}

impl SignIntermediate {
    pub(super) fn run(self) -> anyhow::Result<String> {
        let (ca, limits) = (self.dir.open()?, self.limits.into());
        let signed =
            ca.sign_intermediate(&self.csr, &limits, self.lifetime.valid_for, &self.out)?;
        Ok(made(&signed, Some(&ca)) + &format!("wrote {}\n", self.out.display()))
    }
}
