//! `weftls bench renewal`: how many renewals `ca serve` manages, with few records and with many.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use weftls_ca::CaDirectory;
use weftls_ca::directory::{Applicant, Terms};
use weftls_enroll::client::Client;
use weftls_pki::{Algorithm, Certificate, PrivateKey, Request, online};

use self::site::{Service, Site, in_parallel};
use super::report::{Report, Row, Samples};
use crate::console::note;

mod site;
mod traffic;
pub(crate) mod waiting;
pub(crate) mod week;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How many certificates the second CA has on record; each takes 8 KiB in the temporary folder
    #[arg(long, default_value_t = 100_000, value_name = "N")]
    records: usize,
    /// How many hosts renew at once
    #[arg(long, default_value_t = 16, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    hosts: u16,
    /// How many turns of two seconds each CA gets
    #[arg(long, default_value_t = 5, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    turns: u16,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<Report> {
        note(format_args!("issuing {} certificates", self.records));
        let hosts = usize::from(self.hosts);
        let full = Variant::start(self.records, hosts)?;
        let mut variants = [Variant::start(0, hosts)?, full];
        for _ in 0..self.turns {
            variants.iter_mut().try_for_each(Variant::take_turn)?;
        }
        let mut report = Report::default();
        for variant in &variants {
            let row = Row::new(format!("{} records", variant.records), &variant.samples);
            let row = row.with("per_second", variant.rate());
            report.push(row.with("rate_ratio", variant.rate() / variants[0].rate()));
        }
        report.note("A renewal is all that a host and the CA do for one: a handshake, a look at the roots and lists, a new ML-DSA-44 key, and both sides' writes to disk.");
        report.note("The hosts share this machine with the CA. Each renewal adds a record.");
        Ok(report)
    }
}

struct Variant {
    records: usize,
    hosts: Vec<Client>,
    samples: Samples,
    elapsed: Duration,
    _service: Service,
    _site: Site,
}

impl Variant {
    fn start(records: usize, hosts: usize) -> anyhow::Result<Self> {
        let site = Site::new(None)?;
        let key = PrivateKey::generate(Algorithm::MlDsa44)?;
        fill(&CaDirectory::open(site.path("ca"))?, records, &key, |_| {
            None
        })?;
        let service = site.serve("")?;
        let hosts = in_parallel(hosts, |host| {
            Ok(site
                .host(&format!("host-{host}"), &service.address)?
                .start()?)
        })?;
        Ok(Self {
            records,
            hosts,
            samples: Samples::default(),
            elapsed: Duration::ZERO,
            _service: service,
            _site: site,
        })
    }

    fn take_turn(&mut self) -> anyhow::Result<()> {
        let started = Instant::now();
        let times = in_parallel(self.hosts.len(), |host| {
            let mut times = Vec::new();
            while started.elapsed() < TURN {
                let asked = Instant::now();
                self.hosts[host].renew()?;
                times.push(asked.elapsed());
            }
            Ok(times)
        })?;
        self.elapsed += started.elapsed();
        for time in times.concat() {
            self.samples.record(time);
        }
        Ok(())
    }

    fn rate(&self) -> f64 {
        self.samples.count() as f64 / self.elapsed.as_secs_f64()
    }
}

/// Enrols `count` hosts as the service would, without the network. They share a key, to save time.
///
/// Returns the certificates that `keep` does.
fn fill(
    ca: &CaDirectory,
    count: usize,
    key: &PrivateKey,
    keep: fn(Certificate) -> Option<Certificate>,
) -> anyhow::Result<Vec<Certificate>> {
    let request = online::nameless_request(key)?;
    let next = AtomicUsize::new(0);
    // Many at once, because most of the time is spent waiting for the disk.
    let filled = in_parallel(64, |_| {
        let hosts = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let mut kept = Vec::new();
        for host in hosts.take_while(|host| *host < count) {
            let applicant = Applicant::vouched(Request::new(format!("other-{host}")));
            let enrolled = ca.enrol(&applicant, &request, &Terms::default(), |_| true)?;
            kept.extend(keep(enrolled.certificate));
        }
        Ok(kept)
    });
    Ok(filled?.concat())
}

const TURN: Duration = Duration::from_secs(2);
