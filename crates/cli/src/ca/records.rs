//! The commands that look after the records as a whole.

use std::time::Duration;

use rustls::pki_types::UnixTime;
use serde_json::{Value, json};
use weftls_ca::{CaDirectory, Record};
use weftls_pki::ErrorKind;

use super::options::Dir;
use super::report::json_array;
use crate::console::print;
use crate::values::duration;
use crate::wording::{note, rfc3339};

#[derive(clap::Args)]
pub(super) struct List {
    #[command(flatten)]
    dir: Dir,
    /// Include the expired ones
    #[arg(long)]
    all: bool,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

impl List {
    pub(super) fn run(self) -> anyhow::Result<String> {
        let now = UnixTime::now();
        let (mut rows, mut unread, mut pending) = (Vec::new(), 0, false);
        for record in self.dir.open()?.records()? {
            let record = match record {
                Ok(record) => record,
                Err(error) => {
                    note(&error.to_string());
                    // A record that could not be read may be sound, so the list would be incomplete.
                    // A damaged one is only reported.
                    unread += usize::from(matches!(error.kind(), ErrorKind::Io(_)));
                    continue;
                }
            };
            let certificate = record.certificate();
            let (expiry, serial) = (certificate.not_after(), certificate.serial());
            let state = match record.revoked_at() {
                _ if expiry < now && !self.all => continue,
                Some(_) if record.is_unlisted() && now <= expiry => "pending",
                Some(_) => "revoked",
                None if expiry < now => "expired",
                None => "valid",
            };
            pending |= state == "pending";
            let mut subject = certificate.subject();
            if let Some(pod) = record.pod() {
                subject += &format!("  pod {}", weftls_pki::escape(&pod.name));
            }
            let row = match self.json {
                true => describe(&record, state).to_string(),
                false => format!("{serial}  {state:7}  {}  {subject}\n", rfc3339(expiry)),
            };
            rows.push((expiry, serial, row));
        }
        if pending {
            note(
                "ca.crl still admits the pending ones; `weftls ca crl` puts them on it, unless their issuer has been retired",
            );
        }
        rows.sort();
        let rows = rows.into_iter().map(|(.., row)| row);
        let report = match self.json {
            true => json_array(rows),
            false => rows.collect(),
        };
        if unread > 0 {
            print(&report)?;
            anyhow::bail!("the list is incomplete: {unread} record(s) cannot be read");
        }
        Ok(report)
    }
}

fn describe(record: &Record, state: &str) -> Value {
    let certificate = record.certificate();
    let time = |time| rfc3339(time).to_string();
    json!({
        "serial": certificate.serial(),
        "state": state,
        "subject": certificate.subject(),
        "name": certificate.common_name(),
        "dns": certificate.dns_names(),
        "ip": certificate.ip_addresses(),
        "uri": certificate.uris(),
        "issuer": certificate.issuer(),
        "algorithm": certificate.algorithm().name(),
        "not_before": time(certificate.not_before()),
        "not_after": time(certificate.not_after()),
        "revoked_at": record.revoked_at().map(time),
        "enrolment": record.enrolment(),
        "adopted": record.is_adopted(),
        "pod": record.pod().map(|pod| &pod.name),
        "pod_uid": record.pod().map(|pod| &pod.uid),
    })
}

#[derive(clap::Args)]
pub(super) struct Prune {
    #[command(flatten)]
    dir: Dir,
    /// Keep records for this long after they expire [default: while they may still renew]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    keep: Option<Duration>,
    /// Trust this clock, also for time that `ca serve` has not seen pass
    #[arg(long)]
    force: bool,
}

impl Prune {
    pub(super) fn run(self) -> anyhow::Result<String> {
        let pruned = self.dir.open()?.prune(self.keep, self.force)?;
        let (records, tokens) = (pruned.records, pruned.tokens);
        Ok(format!(
            "removed {records} record(s) and {tokens} token(s)\n"
        ))
    }
}

#[derive(clap::Args)]
#[command(mut_arg("store", |arg| arg.required(true).help("Where to: postgres://USER:PASSWORD@HOST/DATABASE")))]
pub(super) struct Migrate {
    #[command(flatten)]
    dir: Dir,
}

impl Migrate {
    pub(super) fn run(self) -> anyhow::Result<String> {
        let count = CaDirectory::migrate(&self.dir.dir, self.dir.options()?)?;
        Ok(format!(
            "moved the records of {count} certificate(s), with all tokens and revocations\n\
             from now on, give --store to every command on {}\n",
            self.dir.dir.display()
        ))
    }
}

#[derive(clap::Args)]
pub(super) struct Recover {
    #[command(flatten)]
    dir: Dir,
    /// For how much of its running time `ca serve` takes hosts back; 0 ends that
    #[arg(long = "for", default_value = "7d", value_name = "DURATION", value_parser = duration)]
    period: Duration,
}

impl Recover {
    pub(super) fn run(self) -> anyhow::Result<String> {
        self.dir.open()?.recover(self.period)?;
        if self.period.is_zero() {
            return Ok("`ca serve` adopts no more certificates\n".into());
        }
        Ok(format!(
            "for the next {} that it runs, `ca serve` adopts enrolled certificates that are not on record\n\
             tokens that were spent or withdrawn after the backup work again; see `weftls ca tokens`\n",
            humantime::format_duration(self.period)
        ))
    }
}

#[derive(clap::Args)]
pub(super) struct Upgrade {
    #[command(flatten)]
    dir: Dir,
}

impl Upgrade {
    pub(super) fn run(self) -> anyhow::Result<String> {
        Ok(match self.dir.open()?.upgrade()? {
            true => "the records now have format 2, which 0.1.1 refuses\n".into(),
            false => "the records already have format 2\n".into(),
        })
    }
}
