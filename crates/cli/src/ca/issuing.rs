//! The commands that make certificates in files.

use std::path::PathBuf;

use weftls_ca::CaDirectory;
use weftls_pki::{Certificate, PrivateKey, Request};

use super::limits::Limits;
use super::options::{Destination, Dir, Key, Lifetime, MoreNames};
use super::report::wrote;
use crate::wording::{names, note, rfc3339};

#[derive(clap::Args)]
#[command(mut_arg("valid_for", |arg| arg.default_value("24h")))]
pub(super) struct Issue {
    #[command(flatten)]
    dir: Dir,
    /// The common name, which is also a DNS name or IP address if it has that form
    #[arg(long)]
    name: String,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    key: Key,
    #[command(flatten)]
    more_names: MoreNames,
    #[command(flatten)]
    lifetime: Lifetime,
}

impl Issue {
    pub(super) fn run(self) -> anyhow::Result<String> {
        let ca = self.dir.open()?;
        let request = self
            .lifetime
            .apply(self.key.apply(self.more_names.request(self.name)));
        let leaf = self
            .destination
            .write(|out, existing| ca.issue(&request, out, existing))?;
        let files = wrote(&self.destination.out, &["tls.crt", "tls.key", "ca.crt"]);
        Ok(made(&leaf, Some(&ca)) + &files)
    }
}

#[derive(clap::Args)]
#[command(mut_arg("valid_for", |arg| arg.default_value("5y")))]
pub(super) struct Intermediate {
    #[command(flatten)]
    dir: Dir,
    /// The intermediate's common name
    #[arg(long)]
    name: String,
    /// The directory of the new CA
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    key: Key,
    #[command(flatten)]
    lifetime: Lifetime,
    #[command(flatten)]
    limits: Limits,
}

impl Intermediate {
    pub(super) fn run(self) -> anyhow::Result<String> {
        let ca = self.dir.open()?;
        let request = self.lifetime.apply(self.key.apply(Request::new(self.name)));
        let below = ca.intermediate(&request.limits(self.limits.into()), &self.out)?;
        Ok(made(below.certificate(), Some(&ca))
            + &wrote(&self.out, &["ca.crt", "ca.key", "ca.crl"]))
    }
}

#[derive(clap::Args)]
pub(super) struct Csr {
    /// The common name, which is also a DNS name or IP address if it has that form
    #[arg(long)]
    name: String,
    /// The directory for the files
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Use this key instead of making one
    #[arg(long = "key", value_name = "FILE", conflicts_with = "algorithm")]
    existing_key: Option<PathBuf>,
    #[command(flatten)]
    key: Key,
    #[command(flatten)]
    more_names: MoreNames,
}

impl Csr {
    pub(super) fn run(self) -> anyhow::Result<String> {
        let key = self.existing_key.map(PrivateKey::from_file).transpose()?;
        let request = self.key.apply(self.more_names.request(self.name));
        request.write_csr(&self.out, key.as_ref())?;
        let files: &[&str] = if key.is_some() {
            &["tls.csr"]
        } else {
            &["tls.csr", "tls.key"]
        };
        Ok(wrote(&self.out, files))
    }
}

#[derive(clap::Args)]
#[command(mut_arg("valid_for", |arg| arg.default_value("24h")))]
pub(super) struct Sign {
    #[command(flatten)]
    dir: Dir,
    /// The request, PEM or DER
    #[arg(long, value_name = "FILE")]
    csr: PathBuf,
    #[command(flatten)]
    destination: Destination,
    /// Certify this name, and those of the options below, instead of what the request asks for
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    more_names: MoreNames,
    #[command(flatten)]
    lifetime: Lifetime,
}

impl Sign {
    pub(super) fn run(self) -> anyhow::Result<String> {
        let ca = self.dir.open()?;
        let names = self.name.map(|name| self.more_names.request(name));
        let leaf = self.destination.write(|out, existing| {
            ca.sign(
                &self.csr,
                names.as_ref(),
                self.lifetime.valid_for,
                out,
                existing,
            )
        })?;
        Ok(made(&leaf, Some(&ca)) + &wrote(&self.destination.out, &["tls.crt", "ca.crt"]))
    }
}

#[derive(clap::Args)]
#[command(mut_arg("valid_for", |arg| arg.help("How long from now, such as 12h or 90d [default: the longest that it has had]")))]
pub(super) struct Renew {
    #[command(flatten)]
    dir: Dir,
    /// The file to renew: a leaf's tls.crt, or the ca.crt of an intermediate or of this root
    #[arg(long, value_name = "FILE")]
    cert: PathBuf,
    #[command(flatten)]
    lifetime: Lifetime,
}

impl Renew {
    pub(super) fn run(self) -> anyhow::Result<String> {
        let ca = self.dir.open()?;
        let renewed = ca.renew(&self.cert, self.lifetime.valid_for)?;
        Ok(made(&renewed, Some(&ca)) + &format!("wrote {}\n", self.cert.display()))
    }
}

/// Says what a new certificate holds, and notes on standard error what may come as a surprise.
pub(super) fn made(certificate: &Certificate, issuer: Option<&CaDirectory>) -> String {
    let algorithm = certificate.algorithm();
    if !algorithm.is_standardised() {
        note(&format!(
            "{algorithm} is not standardised, and only weftls peers accept it"
        ));
    }
    if let Some(caveat) = issuer.and_then(|issuer| issuer.caveat(certificate)) {
        note(&format!("for access rules, {caveat}"));
    }
    if let Some(issuer) = issuer.map(CaDirectory::certificate) {
        if certificate.not_after() == issuer.not_after() {
            note("the certificate expires with its CA, and cannot outlast it");
        }
        if algorithm.is_post_quantum() && !issuer.algorithm().is_post_quantum() {
            note(&format!(
                "the chain is not post-quantum, because the CA uses {}",
                issuer.algorithm()
            ));
        } else if algorithm.security_bits() < issuer.algorithm().security_bits() {
            note(&format!(
                "{algorithm} is weaker than the CA's {}; --algorithm chooses a new key's",
                issuer.algorithm()
            ));
        }
    }

    let (subject, serial) = (certificate.subject(), certificate.serial());
    let expiry = rfc3339(certificate.not_after());
    let mut report = format!("{subject}: {algorithm}, serial {serial}, valid until {expiry}\n");
    let names = names(certificate);
    if !names.is_empty() {
        report += &format!("names: {names}\n");
    }
    report
}
