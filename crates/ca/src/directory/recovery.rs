//! Learning from the hosts what a backup lacks.
//!
//! They hold the later revocations and certificates, under the CA's own signature. Taking back a
//! revocation is safe, so that needs no command. Taking back a certificate would let in one that a
//! thief of the CA's key has forged, so that waits for the operator.

use std::time::Duration;

use weftls_pki::issue::{BACKDATING, Mark, Origin, text};
use weftls_pki::online::{self, RevocationList};
use weftls_pki::{Certificate, Error, Reason};

use super::entry::Entry;
use super::issuing::issued_at;
use super::lists::{Lists, spares_key};
use super::records::{self, ADOPTED, ENROLMENT, LATE, LATE_COUNT};
use super::revoking::{Choice, Revoking};
use super::rotation::REPLACED;
use super::store::{Lock, Session};
use super::uptime::{self, COUNT, Restore, Uptime};
use super::{CaDirectory, MAX_OUTAGE, Refusal, Terms, bars, pruning, token_grace};

impl CaDirectory {
    /// Has the service adopt the enrolled certificates that are not on record, until it has served
    /// for `period` more.
    pub fn recover(&self, period: Duration) -> Result<(), Error> {
        let session = self.begin(Lock::Spend)?;
        let mut uptime = Uptime::read(&*session)?;
        uptime.add_restore(self.now().as_secs());
        uptime.adopts_until = Some(uptime.after(period));
        session.commit(vec![uptime.put()])
    }

    /// Whether a list that `holder` has handed back may be merged, and has anything new. The holder
    /// must have signed with the certificate's own key.
    pub fn has_lost(&self, holder: &Certificate, list: &RevocationList) -> Result<bool, Refusal> {
        let known = self.standing(&*self.begin(Lock::None)?)?;
        self.check_handed_back(&known, holder, list)?;
        Ok(!known.signed_by(0).any(|own| own.supersedes(list)))
    }

    /// Takes in a list if the CA [has lost](Self::has_lost) it, and signs one that supersedes it.
    /// Returns whether it had. A failure may leave a part of the list in force.
    pub fn merge_list(&self, holder: &Certificate, list: &RevocationList) -> Result<bool, Refusal> {
        if !self.has_lost(holder, list)? {
            return Ok(false);
        }

        let known = self.standing(&*self.begin(Lock::None)?)?;
        let (theirs, horizon) = (list.contents(), known.ledger.pruned_through);
        let ledger = theirs.ledger.clone().unwrap_or_default();
        let choose = |record: &Entry| {
            let cert = record.certificate();
            let is_lost = |revocation| {
                !spares_key(revocation) && !known.revoked.contains_key(cert.serial_bytes())
            };
            match ledger.cause(cert) {
                Some(_) => Some(Choice::InLedger),
                None => (theirs.revoked.get(cert.serial_bytes()).is_some_and(is_lost))
                    .then_some(Choice::BySerial),
            }
        };
        let mut revoking = Revoking::begin(self, &choose, true)?;
        revoking.supersede_renewals_since(list)?;
        let lists = &mut revoking.lists;
        for (serial, revocation) in &theirs.revoked {
            if revocation.time.as_secs() > horizon {
                lists.revoke(serial, *revocation);
            }
        }
        // Only a store that had been upgraded can have signed a ledger.
        lists.is_upgraded |= theirs.ledger.is_some();
        lists.last_number = lists.last_number.max(theirs.number.unwrap_or(0));
        revoking
            .changes
            .extend(bars::merge(&mut lists.ledger, &ledger));
        revoking.cover(Reason::Unspecified)?;
        revoking.publish()?;
        self.note_restore(
            theirs
                .this_update
                .as_secs()
                .saturating_add(BACKDATING.as_secs()),
        )?;
        Ok(true)
    }

    /// Learns from the certificate with which a caller has signed. If the CA enrolled it and has no
    /// record of it, then the CA has been restored, and [may adopt it](Self::recover).
    pub fn witness(&self, holder: &Certificate, terms: &Terms) -> Result<(), Error> {
        let Some(mark) = Mark::of(holder).filter(|mark| mark.origin != Origin::File) else {
            return Ok(());
        };
        let (session, now) = (self.begin(Lock::None)?, self.now().as_secs());
        if records::is_taken(&*session, holder)?
            || !self.may_have_lost(&*session, holder, terms, now)?
        {
            return Ok(());
        }
        drop(session);
        self.note_restore(issued_at(holder))?;

        let session = self.begin(Lock::Issue)?;
        let uptime = Uptime::read_at(&*session, now)?;
        // A pod joins again by itself.
        if mark.origin == Origin::Vouched
            || uptime
                .adopts_until
                .is_none_or(|until| until <= uptime.count)
            || self.standing(&*session)?.is_revoked(holder)
        {
            return Ok(());
        }
        let enrolment = mark.enrolment.as_deref().map(text::serial);
        let mut record = Entry::of(std::slice::from_ref(holder));
        record.set(
            ENROLMENT,
            Some(enrolment.unwrap_or_else(|| holder.serial())),
        );
        record.set(COUNT, Some(uptime.count_at(issued_at(holder))));
        record.set(ADOPTED, Some("yes"));
        session.commit(vec![records::put(&record)])
    }

    fn check_handed_back(
        &self,
        known: &Lists,
        holder: &Certificate,
        list: &RevocationList,
    ) -> Result<(), Refusal> {
        let refuse = |cause: &str| Err(Refusal::Forbidden(cause.into()));
        let has_signed =
            |(_, issuer): (_, &Entry)| online::is_signed_by(holder, issuer.certificate());
        if holder.is_ca() || !known.in_use().any(has_signed) {
            return refuse("the certificate is not from this CA");
        }
        if known.is_revoked(holder) {
            return refuse("the certificate has been revoked");
        }
        // Or a thief of an old key could revoke the fleet.
        if known.issuers[0].has(REPLACED) || !list.is_signed_by(self.certificate()) {
            return refuse("the list was not signed by this CA's present key");
        }
        let highest = known.last_number.saturating_add(MAX_JUMP);
        match list.contents().number {
            Some(number) if number <= highest => Ok(()),
            _ => refuse("the list's number is missing or too high"),
        }
    }

    /// Whether a key that issues has signed `holder`, and it is too young to have been pruned.
    fn may_have_lost(
        &self,
        session: &dyn Session,
        holder: &Certificate,
        terms: &Terms,
        now: u64,
    ) -> Result<bool, Error> {
        let (uptime, grace) = (
            Uptime::read_at(session, now)?,
            pruning::stored_grace(session)?,
        );
        let (horizon, grace) = (
            pruning::horizon(holder, grace),
            grace.max(token_grace(holder)),
        );
        let issued = uptime.count_at(issued_at(holder));
        let may_renew =
            now <= uptime::deadline(holder, grace) || uptime.excuses(holder, issued, grace, now);
        // A step back may have removed the gap that dates it, but it is older than the restore.
        let at_the_latest = (uptime.restore_after(issued_at(holder)))
            .or(uptime.restores.last())
            .map_or(issued, |restore| restore.count.min(issued));
        let lists = self.standing(session)?;
        let own = Some(&lists.issuers[0]).filter(|own| !own.has(REPLACED));
        let mut issuers = own
            .into_iter()
            .chain(lists.recent_predecessor(&uptime, terms));
        Ok(may_renew
            && !uptime.saw_end_of(holder, at_the_latest, grace, now)
            && uptime.pruned < Some(horizon)
            && !holder.is_ca()
            && issuers.any(|issuer| online::is_signed_by(holder, issuer.certificate())))
    }

    /// Takes in proof that the CA served at `time`, which its records do not know.
    ///
    /// The time since the backup has passed for an outage until now. So a key that had in truth
    /// expired may have renewed, and what it got is revoked.
    fn note_restore(&self, time: u64) -> Result<(), Error> {
        let now = self.now().as_secs();
        let mut uptime = Uptime::read_at(&*self.begin(Lock::None)?, now)?;
        let (was_known, served) = (uptime.was_restored(), uptime.served_at(time));
        if was_known && served.is_none() {
            return Ok(());
        }
        let choose = |record: &Entry| {
            // The gap that a corrected clock leaves may lie over an earlier outage, which was real.
            let (times, count) = served.as_ref()?;
            let is_unearned =
                times.contains(&record.get(LATE)?) && *count <= record.get(LATE_COUNT)?;
            is_unearned.then_some(Choice::BySerial)
        };
        let mut revoking = Revoking::begin(self, &choose, served.is_some())?;
        let mut uptime = Uptime::read_at(&*revoking.session, now)?;
        uptime.served_at(time);
        if uptime.restore_after(time).is_none() {
            uptime.add_restore(now.max(time));
        }
        revoking.changes.push(uptime.put());
        match revoking.cover(Reason::Superseded)?.is_empty() {
            true => revoking.session.commit(revoking.changes)?,
            false => revoking.publish()?,
        }
        if !was_known {
            self.note(
                "this CA seems to have been restored from a backup; hosts that have joined or \
                 renewed since then cannot renew until `weftls ca recover` has been run",
            );
        }
        Ok(())
    }
}

impl Uptime {
    /// Whether the records are known to lack certificates that may still be in use.
    pub(super) fn was_restored(&self) -> bool {
        self.recent_restores().next().is_some()
    }

    /// The one that has lost what was issued at `time`. The same restore may be announced again.
    pub(super) fn restore_after(&self, time: u64) -> Option<&Restore> {
        self.recent_restores().find(|restore| time <= restore.time)
    }

    fn recent_restores(&self) -> impl Iterator<Item = &Restore> {
        (self.restores.iter()).filter(|restore| self.since(restore.count) <= MAX_OUTAGE)
    }
}

/// Numbers follow the clock, and this is more seconds than any clock can be wrong by. It keeps one
/// list from using them all up.
const MAX_JUMP: u64 = 1 << 38;
