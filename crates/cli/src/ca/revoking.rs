//! The commands that take trust away.

use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::ArgGroup;
use weftls_ca::directory::{Bar, Covered, Selection};
use weftls_pki::Certificate;

use super::options::{Dir, Lifetime, Reason};
use super::report::wrote;
use crate::wording::note;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("which").required(true)))]
pub(super) struct Revoke {
    #[command(flatten)]
    dir: Dir,
    /// Revoke the certificate in this file
    #[arg(long, value_name = "FILE", group = "which")]
    cert: Option<PathBuf>,
    /// Revoke the certificate with this serial number
    #[arg(long, value_name = "HEX", group = "which")]
    serial: Option<String>,
    /// Revoke every certificate with this common name, and bar it from joining again
    #[arg(long, group = "which")]
    name: Option<String>,
    /// Revoke every certificate with this URI, and bar it from joining again
    #[arg(long, group = "which")]
    uri: Option<String>,
    /// Revoke the certificates of this Kubernetes pod, and bar its UID from joining again
    #[arg(long, value_name = "NAMESPACE/NAME", group = "which")]
    pod: Option<String>,
    /// Revoke every certificate that stems from one that `ca recover` adopted
    #[arg(long, group = "which")]
    adopted: bool,
    /// Every reason but "superseded" also revokes the other certificates of the same key or enrolment
    #[arg(long, value_enum, default_value = "unspecified")]
    reason: Reason,
}

impl Revoke {
    pub(super) fn run(self) -> anyhow::Result<String> {
        let ca = self.dir.open()?;
        let bar = self.name.map(Bar::Name).or(self.uri.map(Bar::Uri));
        let selection = match (&self.cert, &bar) {
            (Some(path), _) => {
                Selection::Certificates(vec![Certificate::chain_from_file(path)?.swap_remove(0)])
            }
            (None, Some(bar)) => Selection::Named(bar.clone()),
            (None, None) if self.adopted => Selection::Adopted,
            (None, None) => match self.pod {
                Some(name) => Selection::Pod(name),
                None => Selection::Serial(self.serial.unwrap_or_default()),
            },
        };
        let covered = ca.revoke_selected(&selection, self.reason.into())?;
        let line = |Covered {
                        subject, serial, ..
                    }: &Covered| format!("revoked {subject}, serial {serial}\n");
        let mut report: String = covered.iter().map(line).collect();
        if let (true, Selection::Serial(serial)) = (covered.is_empty(), &selection) {
            report += &format!("revoked serial {serial} alone, since its record is damaged\n");
        }
        let mut barred: BTreeSet<_> = bar.iter().map(Bar::to_string).collect();
        if let Selection::Pod(name) = &selection {
            let pods = covered.iter().filter_map(|covered| covered.pod.as_ref());
            let pods = pods.filter(|pod| pod.name == *name);
            barred.extend(pods.map(|pod| Bar::Pod(pod.uid.clone()).to_string()));
        }
        if !barred.is_empty() && !matches!(self.reason, Reason::Superseded) {
            for bar in barred {
                report += &format!("{bar} cannot join at `ca serve` until `ca bar --lift`\n");
            }
            if covered.is_empty() {
                note("no record has that name, so check its spelling; it is revoked all the same");
            }
            if !ca.is_upgraded()? {
                note("until `weftls ca upgrade`, only the certificates on record are revoked");
            }
        }
        Ok(report + &wrote(&self.dir.dir, &["ca.crl"]))
    }
}

#[derive(clap::Args)]
#[command(group(ArgGroup::new("which")))]
pub(super) struct Bars {
    #[command(flatten)]
    dir: Dir,
    /// The common name
    #[arg(long, group = "which")]
    name: Option<String>,
    /// The URI, such as a SPIFFE ID
    #[arg(long, group = "which")]
    uri: Option<String>,
    /// The UID of a Kubernetes pod
    #[arg(long, value_name = "UID", group = "which")]
    pod_uid: Option<String>,
    /// Lift the bar instead of setting it
    #[arg(long, requires = "which")]
    lift: bool,
}

impl Bars {
    pub(super) fn run(self) -> anyhow::Result<String> {
        let ca = self.dir.open()?;
        let barred = |bar: &Bar| format!("{bar} is barred\n");
        let named = self.name.map(Bar::Name).or(self.uri.map(Bar::Uri));
        Ok(match named.or(self.pod_uid.map(Bar::Pod)) {
            None => ca.bars()?.iter().map(barred).collect(),
            Some(bar) if self.lift => ca.lift(&bar).map(|()| format!("{bar} may join again\n"))?,
            Some(bar) => ca.bar(&bar).map(|()| barred(&bar))?,
        })
    }
}

#[derive(clap::Args)]
#[command(mut_arg("valid_for", |arg| arg.default_value("30d").help("When the next list is due")))]
pub(super) struct Crl {
    #[command(flatten)]
    dir: Dir,
    #[command(flatten)]
    lifetime: Lifetime,
}

impl Crl {
    pub(super) fn run(self) -> anyhow::Result<String> {
        self.dir.open()?.refresh_crl(self.lifetime.valid_for)?;
        Ok(wrote(&self.dir.dir, &["ca.crl"]))
    }
}
