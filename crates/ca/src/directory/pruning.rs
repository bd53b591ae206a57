//! Removing what has expired. Bars, revoked enrolments and revoked keys stay for good.

use std::time::Duration;

use weftls_pki::issue::{DAY, text};
use weftls_pki::{Certificate, Error};

use super::entry::Entry;
use super::lists::spares_key;
use super::records::{self, ENROLMENT};
use super::store::{Change, GRACE, ISSUED, Lock, REVOKED, REVOKED_KEYS, Session, TOP};
use super::uptime::{COUNT, Uptime, deadline};
use super::{CaDirectory, MAX_OUTAGE, TokenRecord, issuing, key_name, token_grace};

/// How much a pruning removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pruned {
    /// Records of certificates.
    pub records: usize,
    /// Tokens.
    pub tokens: usize,
}

impl CaDirectory {
    /// Has pruning keep each record for at least `grace` after its expiry, from now on.
    pub fn keep_for(&self, grace: Duration) -> Result<(), Error> {
        if grace.as_secs() <= stored_grace(&*self.begin(Lock::None)?)?.as_secs() {
            return Ok(());
        }
        let session = self.begin(Lock::Spend)?;
        let seconds = grace.max(stored_grace(&*session)?).as_secs();
        session.commit(vec![Change::put(TOP, GRACE, format!("{seconds}\n"))])
    }

    /// Removes expired tokens, and the records of certificates that expired more than `keep` ago.
    ///
    /// By default it keeps what may still renew, and it always keeps what a token lets renew. Unless
    /// it `trusts_clock`, time that the service has not seen pass does not count.
    pub fn prune(&self, keep: Option<Duration>, trusts_clock: bool) -> Result<Pruned, Error> {
        let (session, now) = (self.begin(Lock::None)?, self.now().as_secs());
        let (uptime, grace) = (Uptime::read_at(&*session, now)?, stored_grace(&*session)?);
        drop(session);
        let believed = match trusts_clock {
            true => now,
            false => uptime.without_gaps(now),
        };
        let is_over = |record: &Entry| {
            let (certificate, issued) = (record.certificate(), record.get(COUNT).unwrap_or(0));
            let grace = keep.unwrap_or(grace).max(token_grace(certificate));
            let is_excused = || {
                uptime.excuses(certificate, issued, grace, now)
                    || uptime.has_misdated(record, grace, now)
            };
            deadline(certificate, grace) < believed && (keep.is_some() || !is_excused())
        };
        Ok(Pruned {
            records: self.prune_records(grace, is_over)?,
            tokens: self.prune_tokens(|token| token.expires.as_secs() < believed)?,
        })
    }

    /// What a service does by itself: it keeps records a day longer, and touches only its own.
    /// That time must have passed both by the clock and by the count of time served.
    pub fn prune_enrolled(&self) -> Result<Pruned, Error> {
        let (session, now) = (self.begin(Lock::None)?, self.now());
        let (uptime, grace) = (
            Uptime::read_at(&*session, now.as_secs())?,
            stored_grace(&*session)?,
        );
        drop(session);
        let is_over = |record: &Entry| {
            let (certificate, issued) = (record.certificate(), record.get(COUNT).unwrap_or(0));
            let keep = grace.max(token_grace(certificate)).saturating_add(DAY);
            (record.has(ENROLMENT) || certificate.is_service())
                && deadline(certificate, keep) < now.as_secs()
                && issuing::lifetime(certificate).saturating_add(keep) < uptime.since(issued)
                && !uptime.has_long_gap_since(issued)
        };
        let has_expired = |token: &TokenRecord| {
            let is_served_out = (token.last_count())
                .map_or(uptime.since(0) > MAX_OUTAGE, |last| last < uptime.count);
            token.expires < now && is_served_out
        };
        Ok(Pruned {
            records: self.prune_records(grace, is_over)?,
            tokens: self.prune_tokens(has_expired)?,
        })
    }

    fn prune_records(
        &self,
        grace: Duration,
        is_over: impl Fn(&Entry) -> bool,
    ) -> Result<usize, Error> {
        let (session, now) = (self.begin(Lock::None)?, self.now());
        let (mut expired, mut latest) = (Vec::new(), None);
        records::visit(
            &*session,
            &session.names(ISSUED)?,
            |name, entry| match entry {
                Ok(entry) if is_over(&entry) => {
                    let certificate = entry.certificate();
                    let may_be_admitted = now.as_secs() <= deadline(certificate, SLOW_CLOCK);
                    let serial = certificate.serial_bytes().to_vec();
                    latest = latest.max(entry.has(ENROLMENT).then(|| horizon(certificate, grace)));
                    expired.push((name, serial, key_name(certificate), may_be_admitted));
                }
                Ok(_) => {}
                Err(error) => self.note(error),
            },
        )?;
        drop(session);

        // Or a clock that is set back would make these look like certificates to adopt.
        if latest.is_some() {
            let session = self.begin(Lock::Spend)?;
            let mut uptime = Uptime::read(&*session)?;
            uptime.pruned = uptime.pruned.max(latest);
            session.commit(vec![uptime.put()])?;
        }

        // A record goes after its key has been noted, and before its revocation.
        let (mut count, mut unlisted) = (0, Vec::new());
        for batch in expired.chunks(AT_A_TIME) {
            let session = self.begin(Lock::Issue)?;
            let lists = self.standing(&*session)?;
            let (mut changes, mut removals) = (Vec::new(), Vec::new());
            for (name, serial, key, may_be_admitted) in batch {
                if let Some(revocation) = lists.revoked.get(serial) {
                    // A date in the future would make later revocations look pruned.
                    if *may_be_admitted || now < revocation.time {
                        continue;
                    }
                    if !spares_key(revocation) {
                        changes.push(Change::put(REVOKED_KEYS, key, text::serial(serial) + "\n"));
                    }
                    removals.push(Change::remove(REVOKED, hex::encode_upper(serial)));
                    unlisted.push(serial);
                }
                removals.push(Change::remove(ISSUED, name));
                count += 1;
            }
            changes.extend(removals);
            session.commit(changes)?;
        }
        if !unlisted.is_empty() {
            let session = self.begin(Lock::Revoke)?;
            let mut lists = self.lists(&*session)?;
            unlisted.into_iter().for_each(|serial| lists.forget(serial));
            let changes = self.sign_lists(&lists, None)?;
            self.publish(session, changes)?;
        }
        Ok(count)
    }
}

/// Orders certificates as they are pruned: the expiry, put off by what its token adds to `grace`.
pub(super) fn horizon(certificate: &Certificate, grace: Duration) -> u64 {
    deadline(certificate, token_grace(certificate).saturating_sub(grace))
}

pub(super) fn stored_grace(session: &dyn Session) -> Result<Duration, Error> {
    let Some(bytes) = session.read(TOP, GRACE)? else {
        return Ok(Duration::ZERO);
    };
    (text::decode(&bytes).trim().parse().map(Duration::from_secs))
        .map_err(|_| Error::invalid("expected a number of seconds").at(session.place(TOP, GRACE)))
}

/// For this long after its expiry a certificate stays on the list, for peers that lag.
const SLOW_CLOCK: Duration = Duration::from_secs(60 * 60);
/// Few, since a revoker waits for them, and every renewal waits for that.
const AT_A_TIME: usize = 64;
