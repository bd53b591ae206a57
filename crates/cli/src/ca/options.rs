//! Options that several `ca` commands share.

use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use weftls_ca::CaDirectory;
use weftls_ca::directory::Options;
use weftls_ca::postgres::Postgres;
use weftls_pki::file::Existing;
use weftls_pki::{Algorithm, Certificate, Error, ErrorKind, Passphrase, Request, Trust};

use crate::values::usage;
use crate::wording::note;

#[derive(clap::Args)]
pub(super) struct Dir {
    /// The CA's directory
    #[arg(long)]
    pub(super) dir: PathBuf,
    /// The file whose first line is the passphrase of the CA's key; it encrypts new CA keys too
    #[arg(long, env = "WEFTLS_CA_PASSPHRASE_FILE", value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
    /// Keep the records in PostgreSQL: postgres://USER:PASSWORD@HOST/DATABASE [default: in DIR]
    #[arg(
        long,
        env = "WEFTLS_CA_STORE",
        hide_env_values = true,
        value_name = "URL"
    )]
    store: Option<String>,
    /// The roots for a store that is reached over TLS [default: the system's]
    #[arg(long, value_name = "FILE", requires = "store")]
    store_cacert: Option<PathBuf>,
}

impl Dir {
    pub(super) fn open(&self) -> anyhow::Result<CaDirectory> {
        self.open_with(self.options()?)
    }

    pub(super) fn open_with(&self, options: Options) -> anyhow::Result<CaDirectory> {
        CaDirectory::open_with(&self.dir, options).map_err(|error| match self.dir.exists() {
            true if self.dir.join("ca.csr").exists() && !self.dir.join("ca.crt").exists() => {
                anyhow!("{error}; `weftls ca install` takes the outside CA's answer")
            }
            true => error.into(),
            false => anyhow!("{error}; `weftls ca init` makes a CA"),
        })
    }

    pub(super) fn options(&self) -> anyhow::Result<Options> {
        let mut options = Options::default();
        options.notes = Some(note);
        options.operator = Some(operator());
        if let Some(url) = &self.store {
            let trust = self
                .store_cacert
                .as_ref()
                .map(Trust::from_file)
                .transpose()?;
            let store = Postgres::new(url, trust.as_ref().map(Trust::roots)).map_err(usage)?;
            options.store = Some(Arc::new(store));
        }
        if let Some(path) = &self.passphrase_file {
            options.passphrase = Some(Passphrase::from_file(path)?.into());
        }
        Ok(options)
    }
}

/// Who runs this command, as far as the system says. Under sudo, that is who ran sudo.
fn operator() -> String {
    let mut names = ["SUDO_USER", "USER", "LOGNAME"]
        .into_iter()
        .flat_map(std::env::var);
    let uid = rustix::process::getuid().as_raw();
    names
        .next()
        .map_or(format!("uid {uid}"), |name| format!("{name}, uid {uid}"))
}

#[derive(clap::Args)]
pub(super) struct Destination {
    /// The directory for the files
    #[arg(long, value_name = "DIR")]
    pub(super) out: PathBuf,
    /// Replace an earlier tls.crt, and its tls.key if a new key is made
    #[arg(long)]
    force: bool,
}

impl Destination {
    pub(super) fn write(
        &self,
        write: impl FnOnce(&Path, Existing) -> Result<Certificate, Error>,
    ) -> anyhow::Result<Certificate> {
        let existing = if self.force {
            Existing::Replace
        } else {
            Existing::Refuse
        };
        write(&self.out, existing).map_err(|error| match error.kind() {
            ErrorKind::Io(io::ErrorKind::AlreadyExists) if self.out.is_dir() => {
                anyhow!("{error}; --force replaces it, and `weftls ca renew` extends a certificate")
            }
            _ => error.into(),
        })
    }
}

#[derive(clap::Args)]
pub(super) struct Key {
    /// The algorithm of the new key; lula and fn-dsa-512 are not standardised
    #[arg(long, value_name = "ALG", default_value_t, ignore_case = true, value_parser = algorithms())]
    algorithm: Algorithm,
}

impl Key {
    pub(super) fn apply(&self, request: Request) -> Request {
        request.algorithm(self.algorithm)
    }
}

fn algorithms() -> impl TypedValueParser<Value = Algorithm> {
    let names = Algorithm::ALL.iter().map(|algorithm| algorithm.name());
    PossibleValuesParser::new(names).try_map(|name| name.parse::<Algorithm>())
}

#[derive(clap::Args)]
#[group(requires = "name")]
pub(super) struct MoreNames {
    /// Add a DNS name (repeatable)
    #[arg(long, value_name = "NAME")]
    dns: Vec<String>,
    /// Add an IP address (repeatable)
    #[arg(long, value_name = "ADDRESS")]
    ip: Vec<IpAddr>,
    /// Add a URI, such as a SPIFFE ID (repeatable)
    #[arg(long)]
    uri: Vec<String>,
    /// Add an organizational unit to the subject (repeatable)
    #[arg(long, value_name = "UNIT")]
    ou: Vec<String>,
    /// Do not make NAME a DNS name or IP address, as for a SPIFFE workload
    #[arg(long)]
    common_name_only: bool,
    /// Forbid Looma under this certificate, so that its key must sign every handshake
    #[arg(long)]
    no_looma: bool,
}

impl MoreNames {
    pub(super) fn request(self, name: String) -> Request {
        let mut request = Request::new(name).no_looma(self.no_looma);
        request = self.dns.into_iter().fold(request, Request::dns);
        request = self.ip.into_iter().fold(request, Request::ip);
        request = self.uri.into_iter().fold(request, Request::uri);
        request = self
            .ou
            .into_iter()
            .fold(request, Request::organizational_unit);
        match self.common_name_only {
            true => request.common_name_only(),
            false => request,
        }
    }
}

#[derive(clap::Args)]
pub(super) struct Lifetime {
    /// How long from now, such as 12h or 90d; never beyond the issuer's expiry
    #[arg(long, value_name = "DURATION", value_parser = lifetime)]
    pub(super) valid_for: Option<Duration>,
}

impl Lifetime {
    pub(super) fn apply(&self, request: Request) -> Request {
        self.valid_for.into_iter().fold(request, Request::valid_for)
    }
}

pub(super) fn lifetime(text: &str) -> anyhow::Result<Duration> {
    let lifetime = humantime::parse_duration(text)?;
    anyhow::ensure!(lifetime.as_secs() > 0, "it must be at least a second");
    Ok(lifetime)
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Reason {
    Unspecified,
    KeyCompromise,
    Superseded,
    CessationOfOperation,
}

impl From<Reason> for weftls_pki::Reason {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::Unspecified => Self::Unspecified,
            Reason::KeyCompromise => Self::KeyCompromise,
            Reason::Superseded => Self::Superseded,
            Reason::CessationOfOperation => Self::CessationOfOperation,
        }
    }
}
