//! Warnings that one of our own certificates is running out.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep};
use tracing::warn;
use weftls::rustls::pki_types::UnixTime;

use super::Reloader;
use super::validity::Validity;

impl Reloader {
    /// Warns when a certificate nears its end and when it is out of date, and again every hour.
    pub(crate) async fn warn_of_expiry(&self) -> Infallible {
        let mut said = None;
        loop {
            let identities = self.0.record().dates.identities.clone();
            let concerns = Vec::from_iter(identities.iter().filter_map(concern));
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
            // The wall clock may jump, so it is read afresh rather than slept towards.
            sleep(Duration::from_secs(1)).await;
        }
    }

    /// Why peers refuse our main certificate, if it is out of date.
    pub(crate) fn certificate_error(&self) -> Option<String> {
        let record = self.0.record();
        let checked = record.dates.identities.first()?.check(UnixTime::now());
        checked.err().map(|error| error.to_string())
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
    let until_end = |time| chain.not_after.duration_since(time).unwrap_or_default();
    // Renewal is due when a third is left, so at a quarter it has stalled.
    let notice = MAX_NOTICE.min(until_end(chain.not_before) / 4);
    (until_end(SystemTime::now()) < notice).then(|| {
        let end = humantime::format_rfc3339_seconds(chain.not_after);
        Concern::Soon(format!("{}: the certificate expires at {end}", chain.file))
    })
}

const MAX_NOTICE: Duration = Duration::from_secs(30 * 86_400);
const REPEAT: Duration = Duration::from_secs(3600);
