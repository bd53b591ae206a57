//! `weftls ca`.

mod options;

use std::fmt::Write as _;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::bail;
use clap::{ArgGroup, Subcommand};
use rustls::pki_types::UnixTime;
use weftls_pki::{CaDirectory, Certificate, PrivateKey, Request};

use options::{Destination, Dir, Key, Lifetime, MoreNames, Reason};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make a root: writes DIR/ca.crt and DIR/ca.key
    Init(Init),
    /// Make a key and a certificate: writes tls.crt, tls.key and ca.crt
    Issue(Issue),
    /// Make a CA under this one, so that the root's key can stay offline
    Intermediate(Intermediate),
    /// Make a key and a signing request where the key will be used: writes tls.key and tls.csr
    Csr(Csr),
    /// Sign a request: writes tls.crt and ca.crt
    Sign(Sign),
    /// Extend a certificate in place, keeping its key and names
    Renew(Renew),
    /// Revoke certificates and rewrite DIR/ca.crl
    Revoke(Revoke),
    /// Sign DIR/ca.crl afresh
    Crl(Crl),
    /// List the certificates that this CA has issued
    List(List),
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let report = match self.command {
            Command::Init(command) => command.run(),
            Command::Issue(command) => command.run(),
            Command::Intermediate(command) => command.run(),
            Command::Csr(command) => command.run(),
            Command::Sign(command) => command.run(),
            Command::Renew(command) => command.run(),
            Command::Revoke(command) => command.run(),
            Command::Crl(command) => command.run(),
            Command::List(command) => command.run(),
        }?;
        print(&report)
    }
}

#[derive(clap::Args)]
#[command(mut_arg("valid_for", |arg| arg.default_value("10y")))]
struct Init {
    #[command(flatten)]
    dir: Dir,
    /// The root's common name [default: "weftls root" and eight random hex digits]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    key: Key,
    #[command(flatten)]
    lifetime: Lifetime,
}

impl Init {
    fn run(self) -> anyhow::Result<String> {
        // Peers find a root by its name, so two that share one make for confusing errors.
        let name = self
            .name
            .unwrap_or_else(|| format!("weftls root {:08x}", fastrand::u32(..)));
        let request = self.lifetime.apply(self.key.apply(Request::new(name)));
        let ca = CaDirectory::create(&self.dir.dir, &request)?;
        Ok(made(ca.certificate(), None) + &wrote(&self.dir.dir, &["ca.crt", "ca.key", "ca.crl"]))
    }
}

#[derive(clap::Args)]
#[command(mut_arg("valid_for", |arg| arg.default_value("24h")))]
struct Issue {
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
    fn run(self) -> anyhow::Result<String> {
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
struct Intermediate {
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
}

impl Intermediate {
    fn run(self) -> anyhow::Result<String> {
        let ca = self.dir.open()?;
        let request = self.lifetime.apply(self.key.apply(Request::new(self.name)));
        let below = ca.intermediate(&request, &self.out)?;
        Ok(made(below.certificate(), Some(&ca))
            + &wrote(&self.out, &["ca.crt", "ca.key", "ca.crl"]))
    }
}

#[derive(clap::Args)]
struct Csr {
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
    fn run(self) -> anyhow::Result<String> {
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
struct Sign {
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
    fn run(self) -> anyhow::Result<String> {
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
struct Renew {
    #[command(flatten)]
    dir: Dir,
    /// The file to renew: a leaf's tls.crt, or the ca.crt of an intermediate or of this root
    #[arg(long, value_name = "FILE")]
    cert: PathBuf,
    #[command(flatten)]
    lifetime: Lifetime,
}

impl Renew {
    fn run(self) -> anyhow::Result<String> {
        let ca = self.dir.open()?;
        let renewed = ca.renew(&self.cert, self.lifetime.valid_for)?;
        Ok(format!(
            "{}wrote {}\n",
            made(&renewed, Some(&ca)),
            self.cert.display()
        ))
    }
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("which").required(true)))]
struct Revoke {
    #[command(flatten)]
    dir: Dir,
    /// Revoke the certificate in this file
    #[arg(long, value_name = "FILE", group = "which")]
    cert: Option<PathBuf>,
    /// Revoke the certificate with this serial number
    #[arg(long, value_name = "HEX", group = "which")]
    serial: Option<String>,
    /// Revoke every certificate with this common name
    #[arg(long, group = "which")]
    name: Option<String>,
    /// Every reason but "superseded" also revokes the other certificates for the same key
    #[arg(long, value_enum, default_value = "unspecified")]
    reason: Reason,
}

impl Revoke {
    fn run(self) -> anyhow::Result<String> {
        let ca = self.dir.open()?;
        let chosen = match &self.cert {
            Some(path) => vec![Certificate::chain_from_file(path)?.swap_remove(0)],
            None => self.search(&ca)?,
        };
        let mut report = String::new();
        for certificate in ca.revoke(&chosen, self.reason.into())? {
            writeln!(
                report,
                "revoked {}, serial {}",
                certificate.subject(),
                certificate.serial()
            )?;
        }
        Ok(report + &wrote(&self.dir.dir, &["ca.crl"]))
    }

    fn search(&self, ca: &CaDirectory) -> anyhow::Result<Vec<Certificate>> {
        let digits = |serial: &str| {
            let serial = serial.trim().to_ascii_uppercase().replace(':', "");
            serial
                .trim_start_matches("0X")
                .trim_start_matches('0')
                .to_owned()
        };
        let serial = self.serial.as_deref().map(digits);
        let mut found = Vec::new();
        for record in ca.records()? {
            let certificate = record?.certificate().clone();
            let is_wanted = match &serial {
                Some(serial) => digits(&certificate.serial()) == *serial,
                None => certificate.common_name() == self.name.as_deref(),
            };
            found.extend(is_wanted.then_some(certificate));
        }
        if found.is_empty() {
            let wanted = self.serial.as_ref().or(self.name.as_ref());
            bail!(
                "{} has no record of {:?}; see `weftls ca list --all`, or give the certificate with --cert",
                self.dir.dir.display(),
                wanted.map_or("", String::as_str)
            );
        }
        Ok(found)
    }
}

#[derive(clap::Args)]
#[command(mut_arg("valid_for", |arg| arg.default_value("30d").help("When the next list is due")))]
struct Crl {
    #[command(flatten)]
    dir: Dir,
    #[command(flatten)]
    lifetime: Lifetime,
}

impl Crl {
    fn run(self) -> anyhow::Result<String> {
        self.dir.open()?.refresh_crl(self.lifetime.valid_for)?;
        Ok(wrote(&self.dir.dir, &["ca.crl"]))
    }
}

#[derive(clap::Args)]
struct List {
    #[command(flatten)]
    dir: Dir,
    /// Include the expired ones
    #[arg(long)]
    all: bool,
}

impl List {
    fn run(self) -> anyhow::Result<String> {
        let now = UnixTime::now();
        let mut rows = Vec::new();
        for record in self.dir.open()?.records()? {
            let record = record?;
            let certificate = record.certificate();
            let (expiry, serial) = (certificate.not_after(), certificate.serial());
            let state = match record.revoked_at() {
                _ if expiry < now && !self.all => continue,
                Some(_) => "revoked",
                None if expiry < now => "expired",
                None => "valid",
            };
            let subject = certificate.subject();
            rows.push((
                expiry,
                format!("{serial}  {state:7}  {}  {subject}\n", rfc3339(expiry)),
            ));
        }
        rows.sort();
        Ok(rows.into_iter().map(|(_, row)| row).collect())
    }
}

/// Says what a new certificate holds, and notes on standard error what may come as a surprise.
fn made(certificate: &Certificate, issuer: Option<&CaDirectory>) -> String {
    let algorithm = certificate.algorithm();
    if !algorithm.is_standardised() {
        note(&format!(
            "{algorithm} is not standardised, and only weftls peers accept it"
        ));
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

fn wrote(directory: &Path, files: &[&str]) -> String {
    let paths: Vec<String> = files
        .iter()
        .map(|file| directory.join(file).display().to_string())
        .collect();
    format!("wrote {}\n", paths.join(", "))
}

/// A certificate's alternative names, safe to print.
pub(crate) fn names(certificate: &Certificate) -> String {
    let escape = |name: &String| weftls_pki::escape(name);
    let names: Vec<String> = (certificate.dns_names().iter().map(escape))
        .chain(certificate.ip_addresses().iter().map(ToString::to_string))
        .chain(certificate.uris().iter().map(escape))
        .collect();
    names.join(", ")
}

pub(crate) fn rfc3339(time: UnixTime) -> impl std::fmt::Display {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(time.as_secs()))
}

pub(crate) fn note(text: &str) {
    crate::console::note(format_args!("weftls: note: {text}"));
}

pub(crate) fn print(report: &str) -> anyhow::Result<()> {
    crate::console::print(report)
}
