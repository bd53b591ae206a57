//! Removing what has expired. Bars and revoked keys stay for good.

use std::collections::HashSet;
use std::time::Duration;

use rustls_pki_types::UnixTime;

use super::CaDirectory;
use super::records::{self, ENROLMENT};
use super::store::{BATCH, Change, GRACE, ISSUED, Lock, REVOKED, Session, TOP};
use crate::online::{SERVICE_PURPOSE, has_purpose};
use crate::{Error, file};

/// How much a pruning removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pruned {
    /// Records of certificates.
    pub records: usize,
    /// Tokens.
    pub tokens: usize,
}

#[doc(hidden)]
impl CaDirectory {
    /// Has pruning keep each record for at least `grace` after its expiry, from now on.
    pub fn keep_for(&self, grace: Duration) -> Result<(), Error> {
        if grace.as_secs() <= stored_grace(&*self.begin(Lock::None)?)? {
            return Ok(());
        }
        let session = self.begin(Lock::Spend)?;
        let seconds = grace.as_secs().max(stored_grace(&*session)?);
        session.commit(vec![Change::put(TOP, GRACE, format!("{seconds}\n"))])
    }

    /// Removes expired tokens, and the records of certificates that expired more than `keep` ago.
    /// The default for that is as long as a service has ever allowed for renewal.
    pub fn prune(&self, keep: Option<Duration>) -> Result<Pruned, Error> {
        let keep = match keep {
            Some(keep) => keep.as_secs(),
            None => stored_grace(&*self.begin(Lock::None)?)?,
        };
        self.prune_records(keep, true)
    }

    /// What a service does by itself: it keeps records a day longer, and touches only its own.
    pub fn prune_enrolled(&self) -> Result<Pruned, Error> {
        let grace = stored_grace(&*self.begin(Lock::None)?)?;
        self.prune_records(grace.saturating_add(crate::template::DAY.as_secs()), false)
    }

    fn prune_records(&self, keep: u64, unenrolled_too: bool) -> Result<Pruned, Error> {
        let (session, now) = (self.begin(Lock::None)?, UnixTime::now().as_secs());
        let mut expired = Vec::new();
        records::visit(&*session, &session.names(ISSUED)?, |name, entry| {
            let Ok(entry) = entry.inspect_err(|error| self.note(error)) else {
                return;
            };
            let certificate = entry.certificate();
            let age = now.saturating_sub(certificate.not_after().as_secs());
            let is_own = entry.has(ENROLMENT) || has_purpose(certificate, SERVICE_PURPOSE);
            if age > keep && (is_own || unenrolled_too) {
                expired.push((name, certificate.fields().serial.to_vec(), age));
            }
        })?;
        drop(session);

        let (mut records, mut revoked) = (0, Vec::new());
        for batch in expired.chunks(BATCH) {
            let session = self.begin_indexed(Lock::Issue)?;
            let listed: HashSet<_> = session.names(REVOKED)?.into_iter().collect();
            let mut changes = Vec::new();
            for (name, serial, age) in batch {
                match listed.contains(&hex::encode_upper(serial)) {
                    false => changes.push(Change::remove(ISSUED, name)),
                    true if *age > SLOW_CLOCK => revoked.push((name, serial)),
                    true => {}
                }
            }
            records += changes.len();
            session.commit(changes)?;
        }
        if !revoked.is_empty() {
            // A record goes before its revocation, and without a record nothing can renew.
            let session = self.begin_indexed(Lock::Revoke)?;
            let (mut lists, mut changes) = (self.lists(&*session)?, Vec::new());
            for (name, serial) in &revoked {
                lists.revoked.remove(*serial);
                changes.push(Change::remove(ISSUED, *name));
                changes.push(Change::remove(REVOKED, hex::encode_upper(serial)));
            }
            changes.push(self.sign_lists(&lists, None)?);
            self.publish(session, changes)?;
        }
        Ok(Pruned {
            records: records + revoked.len(),
            tokens: self.prune_tokens()?,
        })
    }
}

fn stored_grace(session: &dyn Session) -> Result<u64, Error> {
    let Some(bytes) = session.read(TOP, GRACE)? else {
        return Ok(0);
    };
    (file::to_text(&bytes).trim().parse())
        .map_err(|_| Error::invalid("expected a number of seconds").at(session.place(TOP, GRACE)))
}

/// For this many seconds after its expiry a certificate stays on the list, for peers that lag.
const SLOW_CLOCK: u64 = 60 * 60;
