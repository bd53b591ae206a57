//! `weftls ca init`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use weftls_ca::CaDirectory;
use weftls_ca::directory::Lock;
use weftls_pki::{Request, file};

use super::issuing::made;
use super::limits::Limits;
use super::options::{Dir, Key, Lifetime};
use super::report::wrote;

#[derive(clap::Args)]
#[command(mut_arg("valid_for", |arg| arg.default_value("10y")))]
pub(super) struct Init {
    #[command(flatten)]
    dir: Dir,
    /// The root's common name [default: "weftls root" and eight random hex digits]
    #[arg(long)]
    name: Option<String>,
    /// Make no root, but copy ca.key, ca.crt and ca.crl from this directory, such as a mounted secret
    #[arg(long, value_name = "DIR", conflicts_with_all = ["name", "Key", "Lifetime", "Limits"])]
    from: Option<PathBuf>,
    /// Succeed and change nothing if DIR already holds a CA
    #[arg(long)]
    if_absent: bool,
    /// Refuse a key that is not of the CA with this name in the store; the first replica sets the name
    #[arg(long, value_name = "NAME", requires_all = ["from", "store"])]
    replica_of: Option<String>,
    #[command(flatten)]
    key: Key,
    #[command(flatten)]
    lifetime: Lifetime,
    #[command(flatten)]
    limits: Limits,
}

impl Init {
    pub(super) fn run(self) -> Result<String> {
        let path = &self.dir.dir;
        let options = self.dir.options()?;
        let is_kept = self.if_absent && path.join("ca.crt").exists();
        if let (Some(name), Some(source)) = (&self.replica_of, &self.from) {
            CaDirectory::claim_name(if is_kept { path } else { source }, options.clone(), name)?;
        }
        if is_kept {
            let subject = self.dir.open_with(options)?.certificate().subject();
            return Ok(format!("kept the CA {subject} in {}\n", path.display()));
        }
        if let Some(store) = &options.store {
            // A store that is out of reach should not leave a CA half made.
            store.begin("", Lock::None)?;
        }
        let report = match &self.from {
            Some(source) => {
                // The source is only checked, and must not be marked as moved to the store.
                let mut alone = options.clone();
                alone.store = None;
                CaDirectory::open_with(source, alone)?;
                copy(source, path)?
            }
            None => {
                // Peers find a root by its name, so two that share one make for confusing errors.
                let random = || format!("weftls root {:08x}", fastrand::u32(..));
                let request = Request::new(self.name.unwrap_or_else(random));
                let request = self.lifetime.apply(self.key.apply(request));
                let request = request.limits(self.limits.into());
                let ca = CaDirectory::create_with(path, &request, options.clone())?;
                made(ca.certificate(), None) + &wrote(path, &["ca.crt", "ca.key", "ca.crl"])
            }
        };
        if options.store.is_some() {
            self.dir.open_with(options)?;
        }
        Ok(report)
    }
}

/// The CRL is required, because a copy without it would forget the CA's revocations.
fn copy(source: &Path, path: &Path) -> Result<String> {
    let [key, crl, chain] =
        ["ca.key", "ca.crl", "ca.crt"].map(|name| file::read(source.join(name)));
    let (key, crl, chain) = (key?, crl?, chain?);
    fs::create_dir_all(path).with_context(|| format!("cannot create {}", path.display()))?;
    // The key goes first, so that a CA in the way stops the copy at once. The certificate goes last,
    // so that `--if-absent` never takes a copy that was cut short for a whole one.
    file::create_secret(path.join("ca.key"), &*key)?;
    file::create(path.join("ca.crl"), &*crl)?;
    file::create(path.join("ca.crt"), &*chain)?;
    Ok(wrote(path, &["ca.crt", "ca.key", "ca.crl"]))
}
