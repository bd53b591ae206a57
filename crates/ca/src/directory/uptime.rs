//! How long the service has run, and when it has not.
//!
//! The wall clock may be wrong, so the replicas also keep a count of the time for which any of them
//! has served. It comes from their monotonic clocks, and never runs ahead of real time. Where the
//! wall clock has moved on further than the count there is a gap: an outage, a restore, or a step.

use std::mem::replace;
use std::ops::Range;
use std::time::Duration;

use weftls_pki::issue::{BACKDATING, DAY};
use weftls_pki::{Certificate, Error};

use super::entry::Entry;
use super::store::{Change, Lock, Session, TOP, UPTIME};
use super::{CaDirectory, issuing};

/// For how long after its expiry in an outage a certificate can still renew.
pub const MAX_OUTAGE: Duration = DAY.saturating_mul(7);

/// Counts are in milliseconds of service, and times in seconds since 1970.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Uptime {
    pub(super) count: u64,
    /// The time by which a replica that is still serving will have written again.
    until: Option<u64>,
    gaps: Vec<Gap>,
    /// The times that the clock has last gone far back over, while that may yet be undone.
    setback: Option<Gap>,
    /// The latest steps forward that undid one, each with the counts for which the clock was behind.
    corrections: Vec<Gap>,
    /// The latest steps back, of any size.
    rewinds: Vec<Rewind>,
    /// The latest restores that have been announced or found, the oldest first.
    pub(super) restores: Vec<Restore>,
    /// The count below which certificates are adopted.
    pub(super) adopts_until: Option<u64>,
    /// The latest [horizon](super::pruning::horizon) of an enrolled certificate that has been pruned, and so was not lost.
    pub(super) pruned: Option<u64>,
}

#[derive(Clone, PartialEq)]
struct Gap {
    times: Range<u64>,
    /// Empty, unless the service ran meanwhile with its clock far out.
    counts: Range<u64>,
}

/// What the service knew when the clock went back, so that this revives no key.
#[derive(Clone, PartialEq)]
struct Rewind {
    /// The times that it went back over.
    step: Gap,
    /// The recent gaps among those.
    gaps: Vec<Gap>,
}

/// The moment at which a restore became known. Whatever is issued later has at least this count.
#[derive(Clone, PartialEq)]
pub(super) struct Restore {
    pub(super) count: u64,
    pub(super) time: u64,
}

impl CaDirectory {
    /// Notes that this replica serves now, and will say so again within `interval`.
    ///
    /// Returns for how long the CA has served in all. A replica that has served without a break
    /// since its last call gives that result, plus the time that has passed, as `served`.
    pub fn heartbeat(
        &self,
        served: Option<Duration>,
        interval: Duration,
    ) -> Result<Duration, Error> {
        let (session, now) = (self.begin(Lock::Spend)?, self.now().as_secs());
        let mut uptime = Uptime::read(&*session)?;
        uptime.advance(now, served.map_or(0, millis));
        uptime.until = Some(now.saturating_add(millis(interval).div_ceil(1000)));
        session.commit(vec![uptime.put()])?;
        Ok(Duration::from_millis(uptime.count))
    }
}

impl Uptime {
    /// What cannot be read counts as never having served, which deletes nothing and excuses nobody.
    pub(super) fn read(session: &dyn Session) -> Result<Self, Error> {
        let entry = Entry::parse_fields(&session.read(TOP, UPTIME)?.unwrap_or_default());
        let text = |field| entry.get::<String>(field).unwrap_or_default();
        Ok(Self {
            count: entry.get("count").unwrap_or(0),
            until: entry.get("until"),
            gaps: Gap::parse_all(&text("gaps")).collect(),
            setback: Gap::parse(&text("setback")),
            corrections: Gap::parse_all(&text("corrections")).collect(),
            rewinds: (text("rewinds").split(';').filter_map(Rewind::parse)).collect(),
            restores: (text("restores").split(' ').filter_map(Restore::parse)).collect(),
            adopts_until: entry.get("adopts-until"),
            pruned: entry.get("pruned"),
        })
    }

    /// As the next heartbeat would leave it, if that came `now`.
    pub(super) fn read_at(session: &dyn Session, now: u64) -> Result<Self, Error> {
        let mut uptime = Self::read(session)?;
        let is_off = |until| until < now || is_step_back(until, now);
        if uptime.until.is_some_and(is_off) {
            uptime.advance(now, 0);
            uptime.until = Some(now);
        }
        Ok(uptime)
    }

    pub(super) fn put(&self) -> Change {
        let rewinds: Vec<_> = self.rewinds.iter().map(Rewind::to_text).collect();
        let restores: Vec<_> = self.restores.iter().map(Restore::to_text).collect();
        let mut entry = Entry::default();
        entry.set("count", Some(self.count));
        entry.set("until", self.until);
        entry.set("gaps", Some(Gap::all_to_text(&self.gaps)));
        entry.set("setback", self.setback.as_ref().map(Gap::to_text));
        let corrections = Some(Gap::all_to_text(&self.corrections));
        entry.set("corrections", corrections.filter(|text| !text.is_empty()));
        entry.set("rewinds", (!rewinds.is_empty()).then(|| rewinds.join(";")));
        entry.set("restores", Some(restores.join(" ")));
        entry.set("adopts-until", self.adopts_until);
        entry.set("pruned", self.pruned);
        entry.put(TOP, UPTIME)
    }

    pub(super) fn has_served(&self) -> bool {
        self.until.is_some()
    }

    pub(super) fn went_back_to(&self, now: u64) -> bool {
        (self.rewinds.last()).is_some_and(|rewind| rewind.step.times.start == now)
    }

    /// The time served since the count was `then`.
    pub(super) fn since(&self, then: u64) -> Duration {
        Duration::from_millis(self.count.saturating_sub(then))
    }

    pub(super) fn after(&self, time: Duration) -> u64 {
        self.count.saturating_add(millis(time))
    }

    /// The time, if every recent gap was a step of the clock.
    pub(super) fn without_gaps(&self, now: u64) -> u64 {
        (self.gaps.iter()).fold(now, |now, gap| now.saturating_sub(gap.length()))
    }

    /// Such a gap may be a clock that is far ahead, whose correction would make it longer.
    pub(super) fn has_long_gap_since(&self, count: u64) -> bool {
        (self.gaps.iter()).any(|gap| count <= gap.counts.start && gap.length() >= FAR_OUT)
    }

    /// Whether the service has run for so long since the count `issued` that the last chance of
    /// `certificate` has passed, whatever the clock says.
    pub(super) fn has_outlasted(
        &self,
        certificate: &Certificate,
        issued: u64,
        grace: Duration,
        now: u64,
    ) -> bool {
        // The backdating is longer than the count lags by.
        let start = certificate.not_before().as_secs();
        let span = deadline(certificate, grace).saturating_sub(start);
        // A host whose clock went back too renews that much later, unless it is now before the start.
        let slack = if now < start { 0 } else { span / 2 };
        self.since(issued).as_secs() > span.saturating_add(slack)
    }

    /// Whether the service had seen the last chance of `certificate` pass before the clock went back.
    ///
    /// A step that may only have undone gaps in its life does not count: it may be a correction.
    pub(super) fn saw_end_of(
        &self,
        certificate: &Certificate,
        issued: u64,
        grace: Duration,
        now: u64,
    ) -> bool {
        let (start, deadline) = (
            certificate.not_before().as_secs(),
            deadline(certificate, grace),
        );
        let is_behind = |time: u64, count: u64| {
            (count.checked_sub(issued)).is_some_and(|age| time < start.saturating_add(age / 1000))
        };
        let saw_it = |Rewind { step, gaps }: &Rewind| {
            let count = step.counts.start;
            step.times.contains(&deadline)
                && is_behind(step.times.start, count)
                && !(gaps.iter()).any(|gap| gap.excuses(certificate, issued, grace, count))
        };
        (deadline < now || is_behind(now, self.count)) && self.rewinds.iter().any(saw_it)
    }

    /// Whether `certificate`, issued at the count `issued`, may renew although its last chance
    /// has passed, because that fell in a gap that has only just ended.
    pub(super) fn excuses(
        &self,
        certificate: &Certificate,
        issued: u64,
        grace: Duration,
        now: u64,
    ) -> bool {
        let excuses = |gap: &Gap| gap.excuses(certificate, issued, grace, self.count);
        now.saturating_sub(deadline(certificate, grace)) <= MAX_OUTAGE.as_secs()
            && self.gaps.iter().any(excuses)
    }

    /// Whether a clock that was behind gave the certificate of `record` its dates, and the
    /// correction has only just ended its last chance.
    ///
    /// Dates cannot tell it from an older one, so only the count on its record does.
    pub(super) fn has_misdated(&self, record: &Entry, grace: Duration, now: u64) -> bool {
        let Some(issued) = record.get(COUNT) else {
            return false;
        };
        // The time since a backup may have passed for a correction, so it is capped as an outage.
        let is_restored = (self.restores.last()).is_some_and(|restore| issued < restore.count);
        let expiry = is_restored.then(|| deadline(record.certificate(), grace));
        self.corrections.iter().any(|Gap { times, counts }| {
            let step = Gap {
                times: times.clone(),
                counts: counts.end..counts.end,
            };
            counts.start <= issued
                && now.saturating_sub(expiry.unwrap_or(times.end)) <= MAX_OUTAGE.as_secs()
                && step.excuses(record.certificate(), issued, grace, self.count)
        })
    }

    /// Whether the service has been away at some time between `first` and `last`.
    pub(super) fn has_gap_between(&self, first: u64, last: u64) -> bool {
        let is_between = |gap: &Gap| first < gap.times.end && gap.times.start <= last;
        first < last && self.gaps.iter().any(is_between)
    }

    /// The count moves on, so that it tells what was issued before from what is issued after.
    pub(super) fn add_restore(&mut self, time: u64) {
        self.count = self.count.saturating_add(1);
        let count = self.count;
        keep_latest(&mut self.restores, Restore { count, time });
    }

    /// The count to put on record for a certificate that was issued at `time`, and then lost.
    pub(super) fn count_at(&self, time: u64) -> u64 {
        let later = self.gaps.iter().find(|gap| time <= gap.times.end);
        later.map_or(self.count, |gap| gap.counts.start)
    }

    /// Takes in proof that the CA served at `time`, after the backup that it was restored from.
    /// Returns the times that had been taken for an outage and were none, and since which count.
    pub(super) fn served_at(&mut self, time: u64) -> Option<(Range<u64>, u64)> {
        let holds = |gap: &&mut Gap| gap.times.start < time && time <= gap.times.end;
        // A correction is a real one if the service had run since the restore was known.
        let known = (self.restore_after(time)).map_or(u64::MAX, |restore| restore.count);
        let correction = (self.corrections.iter_mut().filter(holds))
            .rfind(|correction| correction.counts.end.saturating_sub(known) < LEAST_SERVICE);
        let (start, count) = (self.gaps.iter_mut().find(holds).into_iter())
            .chain(correction)
            .map(|gap| (replace(&mut gap.times.start, time), gap.counts.start))
            .min()?;
        Some((start..time, count))
    }

    fn advance(&mut self, now: u64, count: u64) {
        let count = count.max(self.count);
        let expected = (self.until.unwrap_or(now)).saturating_add((count - self.count) / 1000);
        self.count = count;

        if is_step_back(expected, now) {
            self.note_rewind(now..expected);
        }
        let lost_to_setback = self.note_correction(expected, now);
        for gap in &mut self.gaps {
            gap.times.end = gap.times.end.min(now);
        }
        self.gaps.push(lost_to_setback.unwrap_or(Gap {
            times: expected..now,
            counts: count..count,
        }));

        let is_recent = |gap: &Gap| count.saturating_sub(gap.counts.end) <= millis(MAX_OUTAGE);
        (self.gaps).retain(|gap| !gap.times.is_empty() && is_recent(gap));
        self.setback = self.setback.take().filter(is_recent);
        let shortest = (0..self.gaps.len()).min_by_key(|&place| self.gaps[place].length());
        if let Some(shortest) = shortest.filter(|_| self.gaps.len() > MAX_GAPS) {
            self.gaps.remove(shortest);
        }
    }

    fn note_rewind(&mut self, times: Range<u64>) {
        let matters = |gap: &&Gap| times.start < gap.times.end && self.since(gap.counts.end) <= DAY;
        let gaps = self.gaps.iter().filter(matters).cloned().collect();
        let counts = self.count..self.count;
        let step = Gap { times, counts };
        keep_latest(&mut self.rewinds, Rewind { step, gaps });
    }

    /// No host accepts the certificate of a service whose clock is far out. So when one large step
    /// undoes another, the time between them becomes a gap.
    ///
    /// After a step forward it is returned, since that step only passes over time that was served.
    fn note_correction(&mut self, expected: u64, now: u64) -> Option<Gap> {
        let (step, count) = (expected.abs_diff(now), self.count);
        if step < FAR_OUT {
            return None;
        }
        let is_undone = |first: &Gap| first.length().abs_diff(step) <= HOUR;
        if expected < now {
            let setback = self.setback.take_if(|setback| is_undone(setback))?;
            // The step back had cut these short.
            let rewind = self.rewinds.iter().find(|rewind| rewind.step == setback);
            for whole in rewind.into_iter().flat_map(|rewind| &rewind.gaps) {
                self.gaps.retain(|gap| gap.times.start != whole.times.start);
                self.gaps.push(whole.clone());
            }
            let counts = setback.counts.start..count;
            let correction = Gap {
                times: expected..now,
                counts: counts.clone(),
            };
            keep_latest(&mut self.corrections, correction);
            let times = setback.times.end..now;
            return Some(Gap { times, counts });
        }
        if let Some(gap) = self.gaps.iter_mut().rfind(|gap| is_undone(gap)) {
            (gap.times.end, gap.counts.end) = (now, count);
        } else {
            let (times, counts) = (now..expected, count..count);
            self.setback = Some(Gap { times, counts });
        }
        None
    }
}

impl Restore {
    /// Stands for it among the ledger's enrolments. It is longer than our serial numbers.
    pub(super) fn tag(&self) -> Vec<u8> {
        [
            &[1],
            &self.count.to_be_bytes()[..],
            &self.time.to_be_bytes(),
        ]
        .concat()
    }

    fn parse(text: &str) -> Option<Self> {
        let (count, time) = text.split_once(',')?;
        Some(Self {
            count: count.parse().ok()?,
            time: time.parse().ok()?,
        })
    }

    fn to_text(&self) -> String {
        format!("{},{}", self.count, self.time)
    }
}

impl Rewind {
    fn parse(text: &str) -> Option<Self> {
        let mut gaps = Gap::parse_all(text);
        Some(Self {
            step: gaps.next()?,
            gaps: gaps.collect(),
        })
    }

    fn to_text(&self) -> String {
        Gap::all_to_text([&self.step].into_iter().chain(&self.gaps))
    }
}

impl Gap {
    /// Whether the last chance of `certificate` fell in it, and at `count` it has only just ended.
    fn excuses(&self, certificate: &Certificate, issued: u64, grace: Duration, count: u64) -> bool {
        let life = issuing::lifetime(certificate);
        // Hosts need a moment to find that the service is back.
        let end = (self.times.end).saturating_add(self.length().min(life.as_secs() / 100));
        // A clock that was set back and corrected leaves a gap over time that was served.
        let age = self.counts.start.checked_sub(issued);
        (self.times.start..end).contains(&deadline(certificate, grace))
            && age.is_some_and(|age| age <= millis(life.saturating_add(grace)))
            && count.saturating_sub(self.counts.end) <= millis(life.min(DAY))
    }

    fn parse_all(text: &str) -> impl Iterator<Item = Self> {
        text.split(' ').filter_map(Self::parse)
    }

    fn all_to_text<'a>(gaps: impl IntoIterator<Item = &'a Self>) -> String {
        let texts: Vec<_> = gaps.into_iter().map(Self::to_text).collect();
        texts.join(" ")
    }

    fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split(',').map(|number| number.parse().ok());
        let mut range = || Some(numbers.next()??..numbers.next()??);
        Some(Self {
            times: range()?,
            counts: range()?,
        })
    }

    fn to_text(&self) -> String {
        let Self { times, counts } = self;
        format!(
            "{},{},{},{}",
            times.start, times.end, counts.start, counts.end
        )
    }

    fn length(&self) -> u64 {
        self.times.end.saturating_sub(self.times.start)
    }
}

/// The last second in which `certificate` may renew, outages aside.
pub(super) fn deadline(certificate: &Certificate, grace: Duration) -> u64 {
    (certificate.not_after().as_secs()).saturating_add(grace.as_secs())
}

/// By more than peers' clocks may differ.
fn is_step_back(expected: u64, now: u64) -> bool {
    expected.saturating_sub(now) > BACKDATING.as_secs()
}

fn keep_latest<T>(events: &mut Vec<T>, event: T) {
    events.push(event);
    events.drain(..events.len().saturating_sub(MAX_EVENTS));
}

fn millis(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

/// The field of a record that has the count at its making. Those of format 1 count as zero.
pub(super) const COUNT: &str = "count";
/// A clock that is wrong by this many seconds makes the service's certificate invalid for hosts.
const FAR_OUT: u64 = 12 * HOUR;
/// A count that has moved on by less may have been moved by restores alone.
const LEAST_SERVICE: u64 = 1000;
const MAX_GAPS: usize = 64;
const MAX_EVENTS: usize = 16;
const HOUR: u64 = 60 * 60;
