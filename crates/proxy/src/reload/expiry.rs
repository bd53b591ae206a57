//! Warnings that one of our own certificates is running out.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use tokio::time::{Instant, timeout};
use tracing::warn;
use weftls::rustls::pki_types::UnixTime;

use super::Reloader;
use super::validity::Validity;

impl Reloader {
    /// Warns when a certificate nears its end and when it is out of date, and again every hour.
    pub(crate) async fn warn_of_expiry(&self) -> Infallible {
        let (mut said, mut changes) = (None, self.changes());
        loop {
            let identities = self.0.record().dates.identities.clone();
            let now = SystemTime::now();
            let concerns: Vec<_> = identities.iter().filter_map(concern).collect();
            let is_recent = |(last, at): &(_, Instant)| *last == concerns && at.elapsed() < REPEAT;
            if !said.as_ref().is_some_and(is_recent) {
                for concern in &concerns {
                    match concern {
                        Concern::OutOfDate(error) => warn!(error, "peers will refuse us"),
                        Concern::Soon(error) => warn!(error, "our certificate expires soon"),
                    }
                }
                said = Some((concerns, Instant::now()));
            }
            let turns = identities.iter().flat_map(turning_points);
            let waits = turns.filter_map(|time| time.duration_since(now).ok());
            let _ = timeout(waits.fold(LONGEST_WAIT, Duration::min), changes.changed()).await;
        }
    }

    /// Why peers refuse our main certificate, if it is out of date or revoked.
    pub(crate) fn certificate_error(&self) -> Option<String> {
        let record = self.0.record();
        let chain = record.dates.identities.first()?;
        let out_of_date = chain.check(UnixTime::now()).err();
        (chain.revocation.clone()).or(out_of_date.map(|error| error.to_string()))
    }
}

#[derive(PartialEq)]
enum Concern {
    Soon(String),
    OutOfDate(String),
}

fn concern(chain: &Validity) -> Option<Concern> {
    if let Err(error) = chain.check(UnixTime::now()) {
        return Some(Concern::OutOfDate(error.to_string()));
    }
    (notice_time(chain) < SystemTime::now()).then(|| {
        let end = humantime::format_rfc3339_seconds(chain.not_after);
        Concern::Soon(format!("{}: the certificate expires at {end}", chain.file))
    })
}

/// Renewal is due when a third is left, so at a quarter it has stalled.
fn notice_time(chain: &Validity) -> SystemTime {
    let life = chain.not_after.duration_since(chain.not_before);
    chain.not_after - MAX_NOTICE.min(life.unwrap_or_default() / 4)
}

/// When the [`concern`] changes.
fn turning_points(chain: &Validity) -> [SystemTime; 3] {
    let expired = chain.not_after + Duration::from_secs(1);
    [chain.not_before, notice_time(chain), expired]
}

/// The wall clock may jump, so it is read again this often.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
const MAX_NOTICE: Duration = Duration::from_secs(30 * 86_400);
const REPEAT: Duration = Duration::from_secs(3600);
